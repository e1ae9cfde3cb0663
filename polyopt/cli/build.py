"""Write an object file, and a C header beside it. They link with only libm and pthreads."""

from __future__ import annotations

import argparse
from pathlib import Path

from polyopt.cli.loading import load
from polyopt.cli.options import UsageError, add_shared_options
from polyopt.cli.output import message, print_json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", dest="output", required=True, metavar="OUT.o", help="the object file")
    parser.add_argument("--name", help="the name of the C function (default: the program's)")
    add_shared_options(parser)


def run(options: argparse.Namespace) -> None:
    from polyopt.tools.export import HEADER_SIGN, export

    output = Path(options.output)
    if output.suffix != ".o":
        raise UsageError(f"{output} must end in .o")
    header = output.with_suffix(".h")
    if header.exists() and HEADER_SIGN not in header.read_text(encoding="utf-8", errors="replace"):
        raise UsageError(f"{header} would be overwritten, and polyopt did not write it; choose another -o")
    subject = load(options.file, options)
    exported = export(subject.schedule, options.name, options.threads or subject.own_threads)
    output.write_bytes(exported.object_code)
    header.write_text(exported.header, encoding="utf-8")
    if options.json:
        written = {"object": str(output), "header": str(header), "function": exported.name}
        print_json(**subject.heading(), script=subject.schedule.script, **written)
    else:
        message(f"wrote {output} and {header}")
