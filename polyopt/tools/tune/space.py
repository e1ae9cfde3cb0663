"""Where the candidates of a search come from: the neighbours of auto's schedule, or the user's grid."""

from __future__ import annotations

import inspect
import itertools
import json
import math
import random
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from polyopt.auto.driver import Options, optimise
from polyopt.errors import Error, FallbackWarning, ScheduleError
from polyopt.model import tree
from polyopt.model.tree import LoopKind
from polyopt.schedule.bodies import aimed_at, nests
from polyopt.schedule.names import loop_names
from polyopt.schedule.schedule import Schedule
from polyopt.schedule.script import Step
from polyopt.tools.tune.log import Trial

Parameters = dict[str, Any]

# The parameters that are not auto's named choices. REORDER holds steps that are taken after auto's.
HINTS, TILE, FUSE, REORDER = "use sizes", "use tiles", "use fusion", "then"
_REACH = 16  # how many times larger than its default a choice may be
_WORTH_A_MOVE = 1.02  # a smaller gain is likely to be noise


@dataclass(frozen=True)
class Candidate:
    parameters: Mapping[str, Any]
    script: str = ""
    intrinsics: Mapping[str, object] = field(default_factory=dict)
    refusal: str = ""


class Grid:
    """Every combination of the user's parameters, in order."""

    def __init__(
        self, space: Callable[..., Schedule] | None, grid: Mapping[str, Iterable[Any]] | None
    ) -> None:
        if not callable(space) or not isinstance(grid, Mapping):
            raise Error(
                "space is a function from parameters to a Schedule, and grid their values, as in "
                'space=lambda n: s.split("i", n), grid={"n": [8, 16, 32]}; give both'
            )
        self._space, self._axes = space, {}
        for name, values in grid.items():
            if isinstance(values, str) or not isinstance(values, Iterable) or not (axis := list(values)):
                raise Error(f"grid[{name!r}] must be a list of values to try, not {values!r}")
            self._axes[name] = axis
        try:
            inspect.signature(space).bind(**self._axes)
        except TypeError as error:
            raise Error(f"space cannot be called with the grid's names as keywords: {error}") from None
        self.size = math.prod(map(len, self._axes.values()))

    def candidates(self) -> Iterator[Candidate]:
        for values in itertools.product(*self._axes.values()):
            parameters = dict(zip(self._axes, values, strict=True))
            recorded = json.loads(json.dumps(parameters, default=_plain))
            try:
                schedule = self._space(**parameters)
            except ScheduleError as error:
                yield Candidate(recorded, refusal=str(error))
                continue
            if not isinstance(schedule, Schedule):
                raise Error(f"space must return a Schedule, but for {recorded} it returned {schedule!r}")
            yield Candidate(recorded, schedule.script, schedule.intrinsics)


def _plain(value: object) -> object:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    return getattr(value, "name", None) or getattr(value, "__name__", None) or str(value)


class Neighbourhood:
    """A local search: change one thing in the best schedule so far that has changes left to try."""

    def __init__(self, auto: Schedule, sizes: Mapping[str, int], seed: int) -> None:
        self._auto, self._random = auto, random.Random(seed)
        self._options = Options(auto.strict_fp, auto.target, sizes)
        self._visited = {"{}"}

    def candidates(self, trials: Mapping[str, Trial]) -> Iterator[Candidate | None]:
        """`trials`, by script, grows meanwhile. None is a pause, for the caller to look at the clock."""
        scripts = {self._auto.script}
        points = {self._auto.script: self._moves({})}
        finished: set[str] = set()

        def promise(script: str) -> float:
            if script == self._auto.script:
                return 1.0
            return (trials[script].speedup or 0) / _WORTH_A_MOVE ** len(trials[script].parameters)

        while True:
            timed = [self._auto.script, *(script for script, trial in trials.items() if trial.speedup)]
            best = max((script for script in timed if script not in finished), key=promise, default=None)
            if best is None:
                return
            if best not in points:
                points[best] = self._moves(dict(trials[best].parameters))
            parameters = next(points[best], None)
            if parameters is None:
                finished.add(best)
            elif (key := json.dumps(parameters, sort_keys=True)) not in self._visited:
                self._visited.add(key)
                schedule = self._schedule(parameters)
                if schedule is None or schedule.script in scripts or schedule.script in trials:
                    yield None
                else:
                    scripts.add(schedule.script)
                    yield Candidate(parameters, schedule.script)

    def _schedule(self, parameters: Parameters) -> Schedule | None:
        if not parameters:
            return self._auto
        options = replace(
            self._options,
            sizes=self._options.sizes if parameters.get(HINTS) else {},
            tile=bool(parameters.get(TILE, 1)),
            fuse=bool(parameters.get(FUSE, 1)),
            choices={name: value for name, value in parameters.items() if isinstance(value, int)},
        )
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", FallbackWarning)
                schedule = optimise(self._auto.program, options)
            return schedule.apply(parameters.get(REORDER, ""))
        except (Error, ArithmeticError):  # auto does not expect every value of every choice, such as 0
            return None

    def _moves(self, here: Parameters) -> Iterator[Parameters]:
        """Coarse changes first. Names that auto does not ask for, as from an old log, are left behind."""
        schedule = self._schedule(here)
        if schedule is None:
            return
        defaults: Parameters = {**schedule.choices, HINTS: 0, TILE: 1, FUSE: 1, REORDER: ""}
        usable = {name: value for name, value in here.items() if type(value) is type(defaults.get(name))}
        current: Parameters = {**defaults, **usable}

        def changed(changes: list[tuple[str, Any]]) -> Iterator[Parameters]:
            self._random.shuffle(changes)
            for name, value in changes:
                yield {key: each for key, each in (current | {name: value}).items() if each != defaults[key]}

        def resized(values: Callable[[int], list[int]]) -> Iterator[Parameters]:
            changes = [(name, value) for name in schedule.choices for value in values(current[name])]
            least = {name: int(default > 1) for name, default in schedule.choices.items()}
            return changed([(n, v) for n, v in changes if least[n] <= v <= _REACH * max(defaults[n], 1)])

        yield from changed([(HINTS, 1 - current[HINTS])])
        yield from resized(lambda value: [value // 2, max(2 * value, 1)])
        yield from changed([(name, 1 - current[name]) for name in (TILE, FUSE)])
        yield from resized(lambda n: [n - 1, n + 1] if n < 16 else [n * 3 // 4, n * 3 // 2])
        swaps = (f"{current[REORDER]}.{swap}".lstrip(".") for swap in _swaps(schedule))
        yield from changed([(REORDER, steps) for steps in swaps])
        yield from resized(lambda value: [value // 4, 4 * value])


def _swaps(schedule: Schedule) -> Iterator[str]:
    """The legal interchanges of a loop with the one round it, outside register tiles and copies."""
    for route, nest in nests(schedule.nest):
        names = loop_names(nest)
        for loop, outer in tree.loops(nest.order):
            if outer and not (nest.copies | nest.rare).issuperset(loop.statements):
                is_free = all(each.kind in (LoopKind.SERIAL, LoopKind.PARALLEL) for each in (loop, outer[-1]))
                step = str(aimed_at(Step("reorder", (names[loop], names[outer[-1]])), route))
                if is_free and schedule.is_legal(step):
                    yield step
