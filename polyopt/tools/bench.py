"""Timing a schedule beside the program as written, once their results are known to agree."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import dataclass

from polyopt.compiled import Compiled
from polyopt.tools.check.driver import AS_WRITTEN, Checker, Report
from polyopt.tools.check.samples import call_form
from polyopt.tools.check.sizing import Given
from polyopt.tools.counting import counts_at
from polyopt.tools.timing import Trial

WORK = 200_000_000  # statement instances, where the sizes are ours to choose


@dataclass(frozen=True)
class Timing:
    sizes: Mapping[str, int]
    report: Report
    as_written_seconds: float
    seconds: float
    threads: int
    flops: int | None  # None if it depends on the data
    workspace_bytes: int

    @property
    def speedup(self) -> float:
        return self.as_written_seconds / self.seconds


def bench(compiled: Compiled, given: Given = None, seconds: float = 1.0, seed: int = 0) -> Timing:
    """Each side is run for about `seconds`, and its best time counts. Raises CheckFailed."""
    program = compiled.schedule.program
    checker = Checker(compiled, given, seed)
    sizes = checker.sizer.resolve(given, WORK)
    comparison, values = checker.on_sample(AS_WRITTEN, sizes)
    args, keywords = call_form(program, values)
    before, after = (
        Trial(args).best(functools.partial(function, **keywords), seconds)
        for function in (checker.as_written, compiled)
    )
    counts = counts_at(program, sizes)
    return Timing(
        comparison.sizes,
        Report((comparison,), checker.notes(sizes)),
        before,
        after,
        compiled.threads,
        counts.flops if counts.exact else None,
        compiled.workspace_bytes(*args, **keywords),
    )
