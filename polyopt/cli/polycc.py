"""Stand in for Pluto's polycc: take its flags, read its tile.sizes, and write NAME.pluto.c.

The regions between #pragma scop and #pragma endscop are rewritten. One that cannot be is kept as it is, with
a warning. Flags that only steer Pluto's internals are accepted, with a note.
"""

from __future__ import annotations

import argparse
import re
import time
from importlib.metadata import version
from pathlib import Path

from polyopt.cli import cc, pluto_flags
from polyopt.cli import options as shared
from polyopt.cli.loading import existing_file
from polyopt.cli.options import UsageError
from polyopt.cli.output import message
from polyopt.errors import SourceError
from polyopt.frontends.c import Assume


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="IN.c", help="the C file")
    parser.add_argument(
        "-o", dest="output", metavar="OUT.c", help="default: IN.pluto.c, in the current folder"
    )
    parser.add_argument("--silent", "-q", action="store_true", help="print only warnings and errors")
    parser.add_argument("--debug", action="store_true", help="also print why each schedule was chosen")
    parser.add_argument("--moredebug", action="store_true", help="and its loops")
    parser.add_argument("--time", action="store_true", help="print the time taken (the default)")
    parser.add_argument("--readscop", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("--version", "-v", action="version", version=f"polyopt {version('polyopt')}")
    cc.add_tuning_options(parser)
    pluto_flags.add_arguments(parser)


def run(options: argparse.Namespace) -> None:
    from polyopt.frontends.c.headers import nearby_folders
    from polyopt.tools.cc.rewrite import Rewritten, rewrite_c

    def say(text: str) -> None:
        if not options.silent:
            print(f"[polyopt] {text}")

    if options.readscop or options.file == "stdin":
        raise UsageError("polyopt does not read OpenScop; give it the C file that the description came from")
    start = time.perf_counter()
    path, name = existing_file(options.file)
    output = cc.output_path(options.output or Path(path).name.removesuffix(".c") + ".pluto.c", path)
    scheduler = cc.Recorder(options, reads_files=True)
    for note in options.notes:
        say(f"note: {note}")
    flags = shared.c_flags(options)
    for header, folder in nearby_folders(path, **flags).items():
        say(f"note: {header} is taken from {folder}")
        flags["include_dirs"] = [*flags["include_dirs"], folder]
    try:
        result = rewrite_c(path, scheduler, name, keep_refused=True, assume=Assume.SIZES, **flags)
    except SourceError as error:  # Pluto reads only the regions, so other code must not stop the build
        if not _is_beside_regions(error, path):
            raise
        result = Rewritten(Path(path).read_bytes(), (), (f"{path} is left as written: {error}",))
    for note in scheduler.notes:
        say(f"note: {note}")
    for warning in (*scheduler.warnings, *result.notes):
        message(f"warning: {warning}")
    for place, script in result.scripts:
        say(f"{place}: {script or 'as written'}")
    for schedule in scheduler.schedules if options.debug or options.moredebug else ():
        print(*schedule.reasons, *[schedule.emit("loops")] * options.moredebug, sep="\n")
    output.write_bytes(result.text)
    say(f"wrote {output} in {time.perf_counter() - start:.1f} s")


def _is_beside_regions(error: SourceError, path: str) -> bool:
    lines = Path(path).read_text(errors="replace").split("\n")
    markers = {
        n: m[1] for n, line in enumerate(lines, 1) if (m := re.match(r"\s*#\s*pragma\s+(\w*)scop", line))
    }
    earlier = [word for n, word in markers.items() if error.file == path and n <= (error.line or 0)]
    return bool(markers) and error.file is not None and error.line not in markers and earlier[-1:] != [""]
