"""How often each loop round a statement runs in a typical call."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from polyopt.auto.analysis.strides import is_short, iterators, position
from polyopt.auto.plan import Plan
from polyopt.model.analysis.extents import trip_counts
from polyopt.model.expr import Expr, Op, Var
from polyopt.model.linear import Interval, interval, linear
from polyopt.model.tree import Loop, LoopKind

USUAL_EXTENT, USUAL_WINDOW = 1000, 5  # where the sizes are not known


@dataclass(frozen=True)
class Level:
    """A loop, and the iterator that it steps through: one by one, or else by tiles."""

    loop: Loop
    iterator: str
    trips: float
    is_tile: bool
    variables: frozenset[str]  # all that its value depends on

    @property
    def is_straight_line(self) -> bool:
        kind = self.loop.kind
        return kind is LoopKind.UNROLLED or (kind is LoopKind.VECTOR and self.trips <= self.loop.width)


@dataclass(frozen=True)
class Trips:
    levels: tuple[Level, ...]  # one for each loop round the statement
    extents: dict[str, float]  # of its iterators

    @property
    def instances(self) -> float:
        return math.prod(self.extents.values())

    def spans(self, depth: int) -> dict[str, float]:
        """How many values each iterator takes while the loops outside `depth` stand still. Lanes count."""
        spans = dict.fromkeys(self.extents, 1.0)
        for n, level in enumerate(self.levels):
            if level.iterator and (n >= depth or level.loop.kind is LoopKind.VECTOR):
                spans[level.iterator] *= level.trips if n >= depth else min(level.trips, level.loop.width)
        held = frozenset().union(*(level.variables for level in self.levels[:depth]))
        return {name: min(n, spans[name]) if name in held else n for name, n in self.extents.items()}

    def executions(self, depth: int) -> float:
        """How often the loop at `depth` is entered."""
        return self.instances / math.prod(self.spans(depth).values())


def trips(plan: Plan, name: str) -> Trips:
    objects = (plan.statement(name), plan.nest.paths[name])
    return plan.nest.memory.recall("trips", (plan, *objects), lambda: _trips(plan, name))


def _trips(plan: Plan, name: str) -> Trips:
    statement, moved = plan.statement(name), iterators(plan, name)
    windows = {iterator for loop, iterator in moved.items() if is_short(plan, loop) and not plan.extent(loop)}
    extents: dict[str, float] = {}
    for iterator, count in zip(statement.iterators, trip_counts(statement), strict=True):
        typical = plan.typical_value(count)
        usual = USUAL_WINDOW if iterator in windows else USUAL_EXTENT
        extents[iterator] = usual if typical is None else max(typical, 1)
    levels, is_wavefront = [], False
    for loop in plan.nest.paths[name]:
        value = position(plan, loop, statement)
        iterator = moved.get(loop) or next((i for i in statement.iterators[::-1] if i in value.variables), "")
        most = min(
            extents[iterator] if loop in moved else _values(value, extents), plan.extent(loop) or math.inf
        )
        levels.append(Level(loop, iterator, most, loop not in moved, value.variables))
        is_wavefront |= sum(isinstance(atom, Op) for atom in linear(value).terms) > 1 and loop not in moved
    if is_wavefront:
        # A wave crosses only some of the rows of tiles: as many as leave the right number of instances.
        excess = max(math.prod(level.trips for level in levels) / math.prod(extents.values()), 1)
        levels = [
            replace(level, trips=max(level.trips / excess, 1))
            if level.loop.kind is LoopKind.PARALLEL
            else level
            for level in levels
        ]
    else:
        # A part of a partition, or a stage that is computed in strips, has tighter bounds than its source.
        for iterator in moved.values():
            own = (level.trips for level in levels if level.iterator == iterator)
            extents[iterator] = min(extents[iterator], math.prod(own))
    return Trips(tuple(levels), extents)


def _values(value: Expr, extents: dict[str, float]) -> float:
    ranges: dict[Expr, Interval] = {Var(name): (0, int(extents.get(name, 1)) - 1) for name in value.variables}
    low, high = interval(value, ranges)
    return high - low + 1 if math.isfinite(high - low) else USUAL_EXTENT
