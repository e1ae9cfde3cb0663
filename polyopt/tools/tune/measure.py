"""Checking one candidate of a search, and timing it alternately with the automatic schedule."""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
import signal
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from polyopt.compiled import Compiled, compile
from polyopt.errors import ArgumentError, CheckFailed, ScheduleError
from polyopt.schedule.schedule import Schedule
from polyopt.tools.bench import checked_data, timed_sizes
from polyopt.tools.check.comparison import Results, Tolerance
from polyopt.tools.check.driver import AS_WRITTEN, Checker
from polyopt.tools.check.samples import Values, call_form
from polyopt.tools.check.sizing import Given
from polyopt.tools.timing import Trial

_SHORTEST_SAMPLE = 100e-6  # seconds; shorter calls are timed in batches
_CUTOFF = 2.0  # times auto's time, past which more rounds would tell nothing


@dataclass(frozen=True)
class Job:
    """What all the candidates of one search share."""

    as_written: Schedule
    auto_script: str
    args: tuple[Any, ...]
    sizes: Given
    threads: int
    seed: int
    timeout: float | None  # for one call
    keeps_slow: bool  # whether a candidate that is far behind auto is still of interest


@dataclass(frozen=True)
class Request:
    """Time a script in at least `rounds` turns, and for at least `seconds`."""

    script: str
    intrinsics: Mapping[str, object] = field(default_factory=dict)
    rounds: int = 3
    seconds: float = 0.15


@dataclass(frozen=True)
class Outcome:
    status: str
    reason: str = ""
    turns: tuple[tuple[float, float], ...] = ()  # the seconds of the candidate, and of auto next to it


@dataclass
class _SourceResults:
    """What the source gives on some data, and on perturbed copies of it."""

    values: Values | None = None
    expected: Results = field(default_factory=dict)
    perturbed: list[Results] = field(default_factory=list)


class _CachingChecker(Checker):
    """The source is slow, so its results are computed once for all the candidates."""

    def __init__(self, compiled: Compiled, job: Job, answers: _SourceResults) -> None:
        super().__init__(compiled, job.sizes, job.seed)
        self._answers = answers

    def _expected(self, source: Callable[..., Any], values: Values, must_be_finite: bool) -> Results:
        answers = self._answers
        if answers.values is not values:
            answers.expected = super()._expected(source, values, must_be_finite)
            answers.values, answers.perturbed = values, []
        return answers.expected

    def _perturbed(
        self, source: Callable[..., Any], values: Values, expected: Results, tolerance: Tolerance
    ) -> Iterator[Results]:
        known = self._answers.perturbed
        yield from list(known)
        runs = super()._perturbed(source, values, expected, tolerance)
        for results in itertools.islice(runs, len(known), None):
            known.append(results)
            yield results


class Harness:
    """The data, the source's results and auto's code, against which candidates are measured."""

    def __init__(self, job: Job) -> None:
        start = time.perf_counter()
        self._job, self._answers = job, _SourceResults()
        auto = compile(job.as_written.apply(job.auto_script), job.threads)
        compiled_at = time.perf_counter()
        checker = _CachingChecker(auto, job, self._answers)
        self._source = checker.as_written
        self._sizes, self._values = self._checked_data(checker)
        self.sizes = checker.sizer.shown(self._sizes)
        source_seconds = time.perf_counter() - compiled_at
        args, self._keywords = call_form(job.as_written.program, self._values)
        self._trial = Trial(args, not job.as_written.program.has_control)
        self._auto: Callable[..., Any] = functools.partial(auto, **self._keywords)
        auto_seconds = min(self._trial.run(self._auto) for _ in range(2))
        self._calls = min(math.ceil(_SHORTEST_SAMPLE / max(auto_seconds, 1e-8)), 100)
        self._compile_limit = 10 + 10 * (compiled_at - start)
        self._check_limit = 10 + 20 * source_seconds
        self._call_limit = job.timeout or 1 + 5 * (source_seconds if job.keeps_slow else auto_seconds)

    def _checked_data(self, checker: _CachingChecker) -> tuple[dict[str, int], Values]:
        job = self._job
        if not job.args and (notes := checker.notes(timed_sizes(checker, job.sizes))):
            raise ArgumentError(f"nothing can be tuned at these sizes; {notes[0]}")
        return checked_data(checker, job.sizes, job.args)[:2]

    def measure(self, request: Request) -> Outcome:
        """Past a time limit this ends the process, so call it in a child."""
        try:
            with _limit(self._compile_limit):
                schedule = self._job.as_written.apply(request.script, request.intrinsics)
                compiled = compile(schedule, self._job.threads)
            candidate = functools.partial(compiled, **self._keywords)
            with _limit(self._check_limit):
                self._trial.run(self._auto)  # the first run in a process pays for its pages and threads
            with _limit(self._check_limit if request.script == self._job.auto_script else self._call_limit):
                self._trial.run(candidate)
            with _limit(self._check_limit + self._call_limit):
                checker = _CachingChecker(compiled, self._job, self._answers)
                if notes := checker.notes(self._sizes):
                    return Outcome("refused", notes[0])
                checker.as_written = self._source
                checker.on_values(AS_WRITTEN, self._sizes, self._values, "the tuning data")
            return Outcome("ok", turns=self._turns(candidate, request))
        except ScheduleError as error:
            return Outcome("refused", str(error))
        except CheckFailed as error:
            return Outcome("wrong", str(error))

    def _turns(self, candidate: Callable[..., Any], request: Request) -> tuple[tuple[float, float], ...]:
        """Alternating cancels drift in the machine's speed, and the difference between machines."""
        turns: list[tuple[float, float]] = []
        deadline = time.perf_counter() + request.seconds
        while len(turns) < request.rounds or time.perf_counter() < deadline:
            pair = [candidate, self._auto] if len(turns) % 2 else [self._auto, candidate]
            with _limit(self._check_limit + self._call_limit):
                seconds = {function: self._trial.run(function, self._calls) for function in pair}
            turns.append((seconds[candidate], seconds[self._auto]))
            is_late = time.perf_counter() > deadline
            if is_late and not self._job.keeps_slow and all(own > _CUTOFF * auto for own, auto in turns):
                break
        return tuple(turns)


@contextlib.contextmanager
def _limit(seconds: float) -> Iterator[None]:
    """SIGALRM's default action stops machine code and isl too, which no Python handler could."""
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
