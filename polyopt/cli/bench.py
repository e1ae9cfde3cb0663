"""Check the transformed program, then time it beside the original.

The original is compiled as written: in source order, on one thread, without vectors. A file with several
kernels has each of them timed.
"""

from __future__ import annotations

import argparse
import time
from typing import Any

from polyopt.cli.check import print_report
from polyopt.cli.loading import load_all
from polyopt.cli.options import add_shared_options, seconds
from polyopt.cli.output import columns, message, print_json, styled
from polyopt.tools.bench import Timing, bench
from polyopt.tools.timing import format_seconds


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--seconds", type=seconds, default=1.0, metavar="S", help="how long to keep running each (default 1)"
    )
    add_shared_options(parser, files="+")


def run(options: argparse.Namespace) -> None:
    results: list[dict[str, Any]] = []
    for subject in (subject for spec in options.file for subject in load_all(spec, options)):
        start = time.perf_counter()
        compiled = subject.compile()
        compile_seconds = time.perf_counter() - start
        message(
            f"compiled {subject.program.name} in {format_seconds(compile_seconds)}; checking and timing it"
        )
        timing = bench(compiled, subject.sizes, options.seconds, args=subject.args)
        if options.json:
            figures = {name: value for name, value in vars(timing).items() if name != "report"}
            figures |= {"speedup": timing.speedup, **vars(timing.report), "compile_seconds": compile_seconds}
            results.append({**subject.heading(), "script": subject.schedule.script, **figures})
        else:
            _print_timing(subject.program.name, timing)
    if options.json:
        print_json(results=results)


def _print_timing(name: str, timing: Timing) -> None:
    def row(label: str, seconds: float, remark: str) -> list[str]:
        rate = f"{timing.flops / seconds / 1e9:7.1f} GFLOP/s" if timing.flops else ""
        return [label, format_seconds(seconds).rjust(8), rate, remark]

    print_report(name, timing.report)
    threads = f"up to {timing.threads} threads" if timing.threads > 1 else "1 thread"
    verdict = styled(f"{timing.speedup:.{1 + (timing.speedup < 2)}f} times as fast", "bold")
    scratch = f", {timing.workspace_bytes:,} bytes of scratch" * bool(timing.workspace_bytes)
    before = row("as written", timing.as_written_seconds, "")
    print(columns([before, row("transformed", timing.seconds, f"{verdict} ({threads}{scratch})")]))
