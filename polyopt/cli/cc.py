"""Rewrite a C file with its loop nests optimised, as C with OpenMP.

The regions between #pragma scop and #pragma endscop are rewritten or, if there are none, every loop nest that
can be. All other text is kept. Give the -D, -U and -I flags that the result will be compiled with.
"""

from __future__ import annotations

import argparse
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from polyopt.auto.driver import Options
from polyopt.auto.plan import WARNING
from polyopt.cli import options as shared
from polyopt.cli import pluto_flags
from polyopt.cli.loading import existing_file
from polyopt.cli.options import UsageError
from polyopt.cli.output import message, print_json
from polyopt.frontends.c import Assume
from polyopt.schedule.schedule import Schedule

if TYPE_CHECKING:
    from polyopt.frontends.c.lowering import Lowered


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="IN.c", help="the C file; IN.c:NAME rewrites only that function")
    parser.add_argument(
        "-o", dest="output", metavar="OUT.c", help="where to write (default: standard output)"
    )
    parser.add_argument("--json", action="store_true", help="print what was done as JSON; needs -o")
    parser.add_argument("--silent", "-q", action="store_true", help="print no notes")
    add_tuning_options(parser)
    pluto_flags.add_arguments(parser)


def add_tuning_options(parser: argparse.ArgumentParser) -> None:
    shared.add_preprocessor_options(parser)
    group = shared.add_schedule_options(parser)
    group.add_argument("--size", action="append", default=[], metavar="[NAME=]N", help="a size to tune for")
    group.add_argument("--threads", type=shared.natural, metavar="N", help="1 means --noparallel")


def run(options: argparse.Namespace) -> None:
    from polyopt.tools.cc.rewrite import rewrite_c

    path, name = existing_file(options.file)
    output = None if options.output in (None, "-") else output_path(options.output, path)
    if output is None and options.json:
        raise UsageError("--json needs -o, since the C would go to standard output too")
    scheduler = Recorder(options, reads_files=False)
    only_gains = shared.script(options) is None
    result = rewrite_c(
        path, scheduler, name, only_gains=only_gains, assume=Assume.EMBEDDED, **shared.c_flags(options)
    )
    notes = [*options.notes, *scheduler.notes, *scheduler.warnings, *result.notes]
    for note in () if options.silent else notes:
        message(f"note: {note}")
    if output is None:
        sys.stdout.buffer.write(result.text)
        return
    output.write_bytes(result.text)
    if options.json:
        nests = [{"line": place.line, "script": text} for place, text in result.scripts]
        print_json(output=str(output), nests=nests, notes=notes)


def output_path(name: str, source: str) -> Path:
    if Path(name).exists() and Path(name).samefile(source):
        raise UsageError(f"{name} is the input file; write the result to another")
    return Path(name)


class Recorder:
    """Schedules each region as the command line says, and keeps what the user should be told."""

    def __init__(self, options: argparse.Namespace, reads_files: bool) -> None:
        self.schedules: list[Schedule] = []
        self.notes: dict[str, None] = {}
        self._options = options
        self._directions = pluto_flags.directions(options, reads_files)

    @property
    def warnings(self) -> list[str]:
        reasons = (reason for schedule in self.schedules for reason in schedule.reasons)
        return [each.removeprefix(WARNING) for each in dict.fromkeys(reasons) if each.startswith(WARNING)]

    def __call__(self, lowered: Lowered) -> list[Schedule]:
        from polyopt.tools.cc.scheduling import Scheduler

        options, assumed = self._options, lowered.context.unit.source.assumed
        if text := assumed.description():
            self.notes[f"assuming {text}; the new loops run only if that holds"] = None
        if (asked := shared.script(options)) is not None:
            return [Schedule(lowered.program, options.strict_fp, options.target).apply(asked)]
        threads = (options.parallel or bool(options.multipar)) and options.threads != 1
        scheduler = Scheduler(
            Options(options.strict_fp, options.target, tile=options.tile, threads=threads),
            shared.given_sizes(options, lowered.program.sizes),
            self._directions,
            None if options.codegen_context == -1 else options.codegen_context,
            options.cache_size,
            options.data_element_size,
        )
        for flag in () if scheduler.is_directed else filter(vars(options).get, ("rar", "iss")):
            self.notes[f"--{flag} changes nothing: the automatic schedule does that where it pays"] = None
        self.schedules += (found := scheduler(lowered))
        return found
