"""The course of a search: candidates go out to workers, trials come back, and the best are timed again."""

from __future__ import annotations

import itertools
import math
import statistics
import time
import uuid
import warnings
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from dataclasses import replace
from typing import Any

from tqdm import tqdm

from polyopt.errors import Error
from polyopt.model.pickling import dumps
from polyopt.tools.tune.log import Log, Trial
from polyopt.tools.tune.measure import Job, Outcome, Request
from polyopt.tools.tune.space import Candidate, Grid, Neighbourhood
from polyopt.tools.tune.worker import ask, dismiss

_FINALISTS = 3
_FINAL_ROUNDS = 9
_LEAST_GAIN = 1.02
_ATTEMPTS = 2  # when a worker is lost
_LOST = "lost"


class Runner:
    """Hands requests to an executor or, with none, to one worker of this process."""

    def __init__(self, job: Job, executor: Executor | None) -> None:
        if executor is not None and not isinstance(executor, Executor):
            hint = ": pass client.get_executor()" if hasattr(executor, "get_executor") else ""
            raise Error(
                f"executor must be a concurrent.futures.Executor, not {type(executor).__name__}{hint}"
            )
        self._job, self._executor, self._search = dumps(job), executor, uuid.uuid4().hex

    def __enter__(self) -> Runner:
        return self

    def __exit__(self, *_: object) -> None:
        dismiss(self._search)

    @property
    def width(self) -> int:
        """How many requests can run at once. Executors have no public way to say."""
        if client := getattr(self._executor, "_client", None):  # Dask's
            return max(len(client.nthreads()), 1)
        return int(getattr(self._executor, "_max_workers", 1))

    def submit(self, request: Request | None) -> Future[Any]:
        # The last argument differs each time, since Dask would answer an equal call from memory.
        task = ask, self._search, self._job, dumps(request), uuid.uuid4().hex
        if self._executor is not None:
            try:
                return self._executor.submit(*task)
            except RuntimeError as error:
                raise Error(
                    f"the executor takes no more work ({error}); a search resumes from its log"
                ) from None
        future: Future[Any] = Future()
        try:
            future.set_result(ask(*task[1:]))
        except Exception as error:
            future.set_exception(error)
        return future

    def answer(self, future: Future[Any], request: Request | None) -> Any:
        """The result, from another attempt if the worker was lost."""
        for attempt in range(_ATTEMPTS):
            try:
                return (self.submit(request) if attempt else future).result()
            except Error:
                raise
            except Exception as error:
                reason = str(error) or type(error).__name__
        return Outcome(_LOST, reason)

    def sizes(self) -> Mapping[str, int]:
        answer: Mapping[str, int] | Outcome = self.answer(self.submit(None), None)
        if isinstance(answer, Outcome):
            raise Error(f"the search could not start: {answer.reason}")
        return answer


class Search:
    def __init__(self, runner: Runner, log: Log, earlier: list[Trial], max_trials: int | None) -> None:
        self._runner, self._log = runner, log
        self._allowance = math.inf if max_trials is None else max_trials
        # A refusal is not remembered: it is quick to repeat, and the next polyopt may accept the script.
        self._known = {trial.script: trial for trial in earlier if trial.status not in (_LOST, "refused")}
        self._running: dict[Future[Any], tuple[Request, list[Candidate]]] = {}
        self.trials: list[Trial] = []
        self.intrinsics: dict[str, object] = {}

    def explore(self, given: list[Candidate], neighbourhood: Neighbourhood, deadline: float) -> None:
        self.trials += self._known.values()
        for candidate in given:
            self.intrinsics |= candidate.intrinsics
        new = [candidate for candidate in given if candidate.script not in self._known]
        started = time.monotonic()
        seconds = max(deadline - started, 0.001)
        layout = "tuning {percentage:3.0f}%|{bar}| {elapsed}{postfix}" if seconds < math.inf else None
        with tqdm(total=seconds, bar_format=layout, leave=False, disable=None) as bar:
            candidates = itertools.chain(new, neighbourhood.candidates(self._known))
            # Long calls make the final timing long, so the search ends sooner.
            in_time = itertools.takewhile(
                lambda _: time.monotonic() + min(self._final_seconds(), seconds / 2) < deadline, candidates
            )
            for _ in self._run(in_time, deadline):
                bar.n = min(time.monotonic() - started, seconds)
                bar.set_postfix_str(self._summary())

    def sweep(self, grid: Grid, deadline: float) -> None:
        points: list[Mapping[str, Any]] = []

        def noted() -> Iterator[Candidate]:
            for candidate in grid.candidates():
                points.append(candidate.parameters)
                yield candidate

        with tqdm(total=grid.size, desc="tuning", unit="trial", leave=False, disable=None) as bar:
            for _ in self._run(noted(), deadline):
                bar.n = len(self.trials)
                bar.set_postfix_str(self._summary())
        place = {id(parameters): n for n, parameters in enumerate(points)}
        self.trials.sort(key=lambda trial: place[id(trial.parameters)])
        if len(self.trials) < grid.size:
            warnings.warn(
                f"the search stopped after {len(self.trials)} of the grid's {grid.size} points; "
                "raise its budget, or run it again with the same log",
                stacklevel=3,
            )

    def _summary(self) -> str:
        best = max([1.0, *(trial.speedup or 0 for trial in self.trials)])
        return f"{len(self.trials)} tried, best {best:.2f} times auto"

    def _run(self, candidates: Iterable[Candidate | None], deadline: float) -> Iterator[None]:
        """Yields whenever there is progress to show."""
        remaining = iter(candidates)
        while self._allowance > 0 and time.monotonic() < deadline:
            try:
                candidate = next(remaining)
            except StopIteration:
                break
            if candidate is not None:
                self._start(candidate)
            elif self._running:
                self._collect(timeout=0)
            while self._running and len(self._running) >= self._runner.width:
                self._collect()
            yield
        while self._running:
            self._collect()
            yield

    def _start(self, candidate: Candidate) -> None:
        self.intrinsics |= candidate.intrinsics
        twins = (waiting for request, waiting in self._running.values() if request.script == candidate.script)
        if candidate.refusal:
            self.trials.append(Trial("", candidate.parameters, "refused", reason=candidate.refusal))
            self._log.add(self.trials[-1])
        elif candidate.script in self._known:
            self.trials.append(replace(self._known[candidate.script], parameters=candidate.parameters))
        elif waiting := next(twins, None):
            waiting.append(candidate)
        else:
            request = Request(candidate.script, candidate.intrinsics)
            self._running[self._runner.submit(request)] = request, [candidate]
            self._allowance -= 1

    def _collect(self, timeout: float | None = None) -> None:
        for future in wait(self._running, timeout, FIRST_COMPLETED).done:
            request, candidates = self._running.pop(future)
            outcome = self._runner.answer(future, request)
            for candidate in candidates:
                trial = self._known[request.script] = _trial(request.script, candidate.parameters, outcome)
                self.trials.append(trial)
                self._log.add(trial)

    def _finalists(self) -> list[Trial]:
        hopeful = {trial.script: trial for trial in self.trials if (trial.speedup or 0) > 1}
        return sorted(hopeful.values(), key=lambda trial: -(trial.speedup or 0))[:_FINALISTS]

    def _final_seconds(self) -> float:
        return sum(2 * _FINAL_ROUNDS * (trial.auto_seconds or 0) for trial in self._finalists())

    def final(self, auto_script: str, seconds: float) -> Trial:
        """The best of many noisy times flatters itself, so the winner is decided by new ones."""
        winners, auto_times = [], []
        for finalist in self._finalists():
            request = Request(
                finalist.script, self.intrinsics, _FINAL_ROUNDS, min(seconds / _FINALISTS / 3, 1)
            )
            outcome = self._runner.answer(self._runner.submit(request), request)
            trial = _trial(finalist.script, finalist.parameters, outcome)
            self._log.add(trial, "final")
            auto_times += [auto for _, auto in outcome.turns]
            winners += [trial] if is_clearly_faster(outcome.turns) and trial.script != auto_script else []
        best = min(auto_times) if auto_times else self._auto_seconds(auto_script)
        automatic = Trial(auto_script, {}, "ok", best, best)
        winner = max(winners, key=lambda trial: trial.speedup or 0, default=automatic)
        self._log.add(winner, "result")
        return winner

    def _auto_seconds(self, script: str) -> float:
        request = Request(script)
        outcome: Outcome = self._runner.answer(self._runner.submit(request), request)
        if not outcome.turns:
            raise Error(f"the automatic schedule could not be timed: {outcome.reason}")
        return min(map(min, outcome.turns))


def is_clearly_faster(turns: tuple[tuple[float, float], ...]) -> bool:
    """At its best and typically, and in more turns than chance would give it (a sign test, two sigma)."""
    if not turns:
        return False
    own, auto = map(min, zip(*turns, strict=True))
    gains = [before / after for after, before in turns]
    wins = sum(gain > 1 for gain in gains)
    is_steady = wins >= len(turns) / 2 + math.sqrt(len(turns))
    return is_steady and min(auto / own, statistics.median(gains)) >= _LEAST_GAIN


def _trial(script: str, parameters: Mapping[str, Any], outcome: Outcome) -> Trial:
    if not outcome.turns:
        return Trial(script, parameters, outcome.status, reason=outcome.reason)
    own, auto = map(min, zip(*outcome.turns, strict=True))
    return Trial(script, parameters, outcome.status, own, auto)
