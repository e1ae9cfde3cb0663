"""Checking one candidate of a search, and timing it in turns with the automatic schedule."""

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
from polyopt.runtime.call.binder import Call, bind_names
from polyopt.schedule.schedule import Schedule
from polyopt.tools.bench import WORK
from polyopt.tools.check.comparison import Results, Tolerance
from polyopt.tools.check.driver import AS_WRITTEN, Checker
from polyopt.tools.check.samples import Values, call_form
from polyopt.tools.check.sizing import Given
from polyopt.tools.timing import Trial

_SHORTEST_SAMPLE = 100e-6  # seconds; shorter calls are timed in batches
_HOPELESS = 2.0  # times auto's time, past which more rounds would tell nothing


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
class _Answers:
    """What the source gives on some data, and on disturbed copies of it."""

    values: Values | None = None
    expected: Results = field(default_factory=dict)
    disturbed: list[Results] = field(default_factory=list)


class _Referee(Checker):
    """The source is slow, so its answers are worked out once for all the candidates."""

    def __init__(self, compiled: Compiled, job: Job, answers: _Answers) -> None:
        super().__init__(compiled, job.sizes, job.seed)
        self._answers = answers

    def _expected(self, source: Callable[..., Any], values: Values, must_be_finite: bool) -> Results:
        answers = self._answers
        if answers.values is not values:
            answers.expected = super()._expected(source, values, must_be_finite)
            answers.values, answers.disturbed = values, []
        return answers.expected

    def _disturbed(
        self, source: Callable[..., Any], values: Values, expected: Results, tolerance: Tolerance
    ) -> Iterator[Results]:
        known = self._answers.disturbed
        yield from list(known)
        for results in itertools.islice(
            super()._disturbed(source, values, expected, tolerance), len(known), None
        ):
            known.append(results)
            yield results


class Stand:
    """The data, the source's answer and auto's code, ready for candidates."""

    def __init__(self, job: Job) -> None:
        start = time.perf_counter()
        self._job, self._answers = job, _Answers()
        auto = compile(job.as_written.apply(job.auto_script), job.threads)
        compiled_at = time.perf_counter()
        referee = _Referee(auto, job, self._answers)
        self._source = referee.as_written
        self._sizes, self._values = self._checked_data(auto, referee)
        self.sizes = referee.sizer.shown(self._sizes)
        source_seconds = time.perf_counter() - compiled_at
        args, self._keywords = call_form(job.as_written.program, self._values)
        self._trial = Trial(args)
        self._auto: Callable[..., Any] = functools.partial(auto, **self._keywords)
        auto_seconds = min(self._trial.run(self._auto) for _ in range(2))
        self._calls = min(math.ceil(_SHORTEST_SAMPLE / max(auto_seconds, 1e-8)), 100)
        self._compile_limit = 10 + 10 * (compiled_at - start)
        self._check_limit = 10 + 20 * source_seconds
        self._call_limit = job.timeout or 1 + 5 * (source_seconds if job.keeps_slow else auto_seconds)

    def _checked_data(self, auto: Compiled, referee: _Referee) -> tuple[dict[str, int], Values]:
        if not self._job.args:
            sizes = referee.sizer.resolve(self._job.sizes, WORK)
            if notes := referee.notes(sizes):
                raise ArgumentError(f"nothing can be tuned at these sizes; {notes[0]}")
            return sizes, referee.on_sample(AS_WRITTEN, sizes)[1]
        call = Call(auto.contract, bind_names(auto.contract, self._job.args, referee.sizer.named))
        names = {parameter.name for parameter in self._job.as_written.program.parameters}
        values = {name: value for name, value in call.values.items() if name in names}
        referee._compare(AS_WRITTEN, dict(call.sizes), values, "these arguments")
        return dict(call.sizes), values

    def measure(self, request: Request) -> Outcome:
        """Past a time limit this ends the process, so call it in one that can be spared."""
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
                referee = _Referee(compiled, self._job, self._answers)
                if notes := referee.notes(self._sizes):
                    return Outcome("refused", notes[0])
                referee.as_written = self._source
                referee._compare(AS_WRITTEN, self._sizes, self._values, "the tuning data")
            return Outcome("ok", turns=self._turns(candidate, request))
        except ScheduleError as error:
            return Outcome("refused", str(error))
        except CheckFailed as error:
            return Outcome("wrong", str(error))

    def _turns(self, candidate: Callable[..., Any], request: Request) -> tuple[tuple[float, float], ...]:
        """Taking turns cancels drift in the machine's speed, and the difference between machines."""
        turns: list[tuple[float, float]] = []
        deadline = time.perf_counter() + request.seconds
        while len(turns) < request.rounds or time.perf_counter() < deadline:
            pair = [candidate, self._auto] if len(turns) % 2 else [self._auto, candidate]
            with _limit(self._check_limit + self._call_limit):
                seconds = {function: self._trial.run(function, self._calls) for function in pair}
            turns.append((seconds[candidate], seconds[self._auto]))
            is_late = time.perf_counter() > deadline
            if is_late and not self._job.keeps_slow and all(own > _HOPELESS * auto for own, auto in turns):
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
