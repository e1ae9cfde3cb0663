"""Timing a schedule beside the program as written, once their results are known to agree."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from polyopt.compiled import Compiled
from polyopt.tools.check.driver import AS_WRITTEN, Checker, Comparison, Report
from polyopt.tools.check.samples import Values, call_form
from polyopt.tools.check.sizing import Given, Sizes
from polyopt.tools.counting import counts_at
from polyopt.tools.timing import Trial

WORK = 200_000_000  # statement instances, where the sizes are ours to choose
_WORK_THAT_DATA_DECIDES = WORK // 20  # it is a guess, and often too low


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


def checked_data(checker: Checker, given: Given, args: tuple[Any, ...]) -> tuple[Sizes, Values, Comparison]:
    """What to time a schedule on: `args`, or else made-up data. Raises CheckFailed if it is wrong."""
    if args:
        call, values = checker.bind(args)
        sizes = dict(call.sizes)
        return sizes, values, checker.on_values(AS_WRITTEN, sizes, values, "these arguments")
    attempt = functools.partial(checker.on_sample, AS_WRITTEN)
    sizes, (comparison, values) = checker.at_sizes_near(attempt, timed_sizes(checker, given))
    return sizes, values, comparison


def timed_sizes(checker: Checker, given: Given) -> Sizes:
    return checker.sizer.resolve(
        given, _WORK_THAT_DATA_DECIDES if checker.sizer.program.has_control else WORK
    )


def bench(
    compiled: Compiled, given: Given = None, seconds: float = 1.0, seed: int = 0, args: tuple[Any, ...] = ()
) -> Timing:
    """Each side is run for about `seconds`, and its best time counts. Raises CheckFailed."""
    program = compiled.schedule.program
    checker = Checker(compiled, given, seed)
    sizes, values, comparison = checked_data(checker, given, args)
    positional, keywords = call_form(program, values)
    before, after = (
        Trial(positional, not program.has_control).best(functools.partial(function, **keywords), seconds)
        for function in (checker.as_written, compiled)
    )
    counts = counts_at(program, sizes)
    return Timing(
        comparison.sizes,
        Report((comparison,), checker.notes(sizes) + checker.unreached_notes()),
        before,
        after,
        compiled.threads,
        counts.flops if counts.exact else None,
        compiled.workspace_bytes(*positional, **keywords),
    )
