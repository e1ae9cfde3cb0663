"""Rewrite a C file with its loop nests optimised, as C with OpenMP.

The regions between #pragma scop and #pragma endscop are rewritten or, if there are none, every loop nest that
can be. All other text is kept. Give the -D, -U and -I flags that the result will be compiled with.
"""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

from polyopt.auto.driver import Options, optimise
from polyopt.cli import options as shared
from polyopt.cli.loading import existing_file
from polyopt.cli.options import UsageError
from polyopt.cli.output import message, print_json
from polyopt.model.program import Program
from polyopt.schedule.schedule import Schedule


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="IN.c", help="the C file; IN.c:NAME rewrites only that function")
    parser.add_argument(
        "-o", dest="output", metavar="OUT.c", help="where to write (default: standard output)"
    )
    parser.add_argument("--json", action="store_true", help="print what was done as JSON; needs -o")
    shared.add_preprocessor_options(parser)
    group = shared.add_schedule_options(parser)
    group.add_argument("--size", action="append", default=[], metavar="[NAME=]N", help="a size to tune for")
    group.add_argument("--threads", type=shared.natural, metavar="N", help="1 means --noparallel")
    for name, what in ("tile", "tile loops"), ("parallel", "use OpenMP threads"):
        group.add_argument(f"--{name}", action="store_true", default=True, help=f"{what} (the default)")
        group.add_argument(
            f"--no{name}", f"--no-{name}", dest=name, action="store_false", help=f"do not {what}"
        )
    group.add_argument("--parallelize", dest="parallel", action="store_true", help=argparse.SUPPRESS)


def run(options: argparse.Namespace) -> None:
    from polyopt.tools.cc.rewrite import rewrite_c

    path, name = existing_file(options.file)
    output = None if options.output in (None, "-") else Path(options.output)
    if output is not None and output.exists() and output.samefile(path):
        raise UsageError(f"{output} is the input file; write the result to another")
    if output is None and options.json:
        raise UsageError("--json needs -o, since the C would go to standard output too")
    result = rewrite_c(path, lambda each: _schedule(each, options), name, **shared.c_flags(options))
    for note in result.notes:
        message(f"note: {note}")
    if output is None:
        sys.stdout.buffer.write(result.text)
        return
    output.write_bytes(result.text)
    if options.json:
        nests = [{"line": place.line, "script": text} for place, text in result.scripts]
        print_json(output=str(output), nests=nests, notes=result.notes)


def _schedule(program: Program, options: argparse.Namespace) -> Schedule:
    asked = shared.script(options)
    if asked is not None:
        return Schedule(program, options.strict_fp, options.target).apply(asked)
    given = shared.given_sizes(options, program.sizes) or {}
    named = dict.fromkeys(program.sizes, given) if isinstance(given, int) else given
    sizes = {name: named[name] for name in program.sizes if name in named}  # the others are for other nests
    threads = options.parallel and options.threads != 1
    return optimise(
        program,
        Options(
            options.strict_fp, options.target, sizes, tile=options.tile, threads=threads, instructions=False
        ),
    )
