"""`tune`: search for a schedule that beats the automatic one, by measuring."""

from __future__ import annotations

import csv
import numbers
import os
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from polyopt.auto.driver import auto
from polyopt.errors import ArgumentError, Error
from polyopt.kernel import Kernel
from polyopt.model.budgets.lock import locked
from polyopt.model.program import Program
from polyopt.runtime.call.adapter import flattened
from polyopt.runtime.call.binder import Call, bind_names
from polyopt.runtime.call.contract import Contract
from polyopt.runtime.pool.limits import check_threads, default_threads
from polyopt.schedule.schedule import Schedule
from polyopt.tools.check.sizing import Given, sizer_for, sizes_text
from polyopt.tools.timing import format_seconds
from polyopt.tools.tune.log import Log, Trial, setting_of
from polyopt.tools.tune.measure import Job
from polyopt.tools.tune.space import Candidate, Grid, Neighbourhood

if TYPE_CHECKING:
    from concurrent.futures import Executor

_FINAL_SHARE = 0.15  # of the budget, kept for timing the best few again


@dataclass(frozen=True, repr=False)
class Tuning:
    """What a search found. `schedule` is auto's, unless another was clearly faster when timed again."""

    schedule: Schedule
    parameters: Mapping[str, Any]
    seconds: float
    auto_seconds: float
    sizes: Mapping[str, int]
    trials: tuple[Trial, ...]

    @property
    def script(self) -> str:
        return self.schedule.script

    @property
    def speedup(self) -> float:
        return self.auto_seconds / self.seconds

    def to_csv(self, path: str | os.PathLike[str]) -> None:
        """Write a row for each trial: its parameters, then its results."""
        names = list(dict.fromkeys(name for trial in self.trials for name in trial.parameters))
        results = ["status", "seconds", "auto_seconds", "speedup", "script", "reason"]
        with open(path, "w", newline="", encoding="utf-8") as file:
            writer = csv.writer(file)
            writer.writerow(names + results)
            for trial in self.trials:
                writer.writerow([*map(trial.parameters.get, names), *(getattr(trial, r) for r in results)])

    def __repr__(self) -> str:
        where = f" at {sizes_text(self.sizes)}" * bool(self.sizes)
        dropped = sum(trial.status != "ok" for trial in self.trials)
        count = f"{len(self.trials)} trial{'s' * (len(self.trials) != 1)}"
        count += f" ({dropped} dropped)" * bool(dropped)
        own, before = format_seconds(self.seconds), format_seconds(self.auto_seconds)
        verdict = f"{own}, {self.speedup:.2f} times as fast as auto's {before}"
        if self.speedup == 1:
            verdict = f"none was clearly faster than auto's {before}"
        return f"{self.schedule.program.name}{where}, {count}: {verdict}"


def tune(
    s: Program | Schedule | Kernel,
    *args: Any,
    budget: float = 60,
    sizes: Given = None,
    space: Callable[..., Schedule] | None = None,
    grid: Mapping[str, Iterable[Any]] | None = None,
    log: str | os.PathLike[str] | None = None,
    executor: Executor | None = None,
    threads: int | None = None,
    max_trials: int | None = None,
    timeout: float | None = None,
    seed: int = 0,
) -> Tuning:
    """Search for about `budget` seconds for a schedule that beats auto's. The result has its `.script`.

    Candidates run in a worker process, or through `executor`, on copies of `args`, or else on data made at
    `sizes`. Each is checked and then timed; one that is wrong, dies, or takes more than `timeout` seconds for
    a call is dropped. With `space` and `grid`, they are `space(**parameters)` for every combination in the
    grid. Trials are added to the file `log`, and those already in it are not run again. A Schedule, or a
    kernel's own, gives `strict_fp` and the target, and is a candidate too.
    """
    started = time.monotonic()
    from polyopt.tools.tune.search import Runner, Search  # `import polyopt` need not load these

    _check_numbers(budget, timeout, max_trials)
    check_threads(threads)
    start = _starting_schedule(s, args)
    sizer = sizer_for(start.program, sizes)
    threads = threads or (s.threads if isinstance(s, Kernel) else None) or default_threads()
    own = None if space is None and grid is None else Grid(space, grid)
    if args:
        _check_arguments(start, args, sizer.named)
    records = Log(log)
    automatic = auto(start.program, start.strict_fp, start.target)
    bare = Schedule(_bare(start.program), start.strict_fp, start.target)
    job = Job(bare, automatic.script, args, sizes, threads, seed, timeout, keeps_slow=own is not None)
    with Runner(job, executor) as runner:
        shown = runner.sizes()
        search = Search(runner, records, records.resume(setting_of(start, shown, threads)), max_trials)
        deadline = started + budget * (1 - _FINAL_SHARE)
        if own is None:
            given = [Candidate({}, start.script, start.intrinsics)] if start.script else []
            search.explore(given, Neighbourhood(automatic, shown, seed), deadline)
        else:
            search.sweep(own, deadline)
        winner = search.final(automatic.script, budget * _FINAL_SHARE)
    as_written = Schedule(start.program, start.strict_fp, start.target)
    is_auto = winner.script == automatic.script
    schedule = automatic if is_auto else as_written.apply(winner.script, search.intrinsics)
    assert winner.seconds and winner.auto_seconds
    return Tuning(
        schedule, winner.parameters, winner.seconds, winner.auto_seconds, shown, tuple(search.trials)
    )


def _check_numbers(budget: float, timeout: float | None, max_trials: int | None) -> None:
    if not (isinstance(budget, numbers.Real) and budget >= 0):
        raise Error(f"budget must be a number of seconds, not {budget!r}")
    if timeout is not None and not (isinstance(timeout, numbers.Real) and 0 < timeout < 1e8):
        raise Error(f"timeout must be a positive number of seconds, not {timeout!r}")
    if max_trials is not None and not (isinstance(max_trials, numbers.Integral) and max_trials >= 0):
        raise Error(f"max_trials must be a whole number, not {max_trials!r}")


@locked
def _check_arguments(s: Schedule, args: tuple[Any, ...], sizes: Mapping[str, int]) -> None:
    """This runs here and not in the worker, since pickled arrays no longer overlap."""
    contract = Contract.of(s.nest.program, s.program)
    values = bind_names(contract, args, sizes, s.program.convention)
    if not Call(contract, flattened(s.program.convention, values)).meets_assumptions():
        raise ArgumentError(
            "nothing can be tuned on these arguments: they overlap, or a subscript can be negative or "
            "out of bounds, so every schedule runs in source order"
        )


def _starting_schedule(s: Program | Schedule | Kernel, args: tuple[Any, ...]) -> Schedule:
    if isinstance(s, Kernel) and args:
        return Schedule(s.program(*args), s.strict_fp).apply(s.script or "")
    if not isinstance(s, Program | Schedule):
        hint = " without example arguments" if isinstance(s, Kernel) else ""
        raise Error(
            f"tune takes a Program, a Schedule, or a kernel and its arguments, not {type(s).__name__}{hint}"
        )
    return s if isinstance(s, Schedule) else Schedule(s)


def _bare(program: Program) -> Program:
    """The source's Python function stays behind, since loading it would import the user's module."""
    stepwise = program.stepwise
    return replace(program, reference=None, fallback=None, stepwise=stepwise and (lambda: _bare(stepwise())))
