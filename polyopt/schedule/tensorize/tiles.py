"""A nest seen as equal tiles: boxes of fixed extents, in which subscripts move by constant steps."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

import islpy as isl

from polyopt.errors import ScheduleError
from polyopt.model import tree
from polyopt.model.expr import Expr
from polyopt.model.polyhedra.affine import IN, OUT, SET, tuple_map
from polyopt.model.polyhedra.lexopt import as_function, extreme
from polyopt.model.statement import Statement
from polyopt.model.tree import Loop, Node
from polyopt.schedule.data.staging import iteration_map, united
from polyopt.schedule.nest import Nest

Vector = tuple[int, ...]


class Box:
    """The instances of one statement in each iteration of the `outer` loops.

    An instance has an offset, from 0, along each of `loops`: the inner ones that have several iterations.
    """

    def __init__(self, nest: Nest, statement: Statement, outer: Sequence[Loop]) -> None:
        self.statement, self._nest, self._outer = statement, nest, tuple(outer)
        self.depth = len(outer)
        self._domain = statement.domain.intersect_params(nest.program.context)
        inner = {loop: self._offset(loop) for loop in nest.paths[statement.name][len(outer) :]}
        extents = {loop: self._extent(loop, offset) for loop, offset in inner.items()}
        self.loops = tuple(loop for loop in inner if extents[loop] > 1)
        self.extents = tuple(extents[loop] for loop in self.loops)
        self.offsets = tuple(inner[loop] for loop in self.loops)
        self._tile = iteration_map(statement, outer).intersect_domain(self._domain)
        self.tiles = self._tile.range()
        self._offsets = tuple_map(self._domain, self.offsets)
        self.steps, self.origin = cache(self._steps), cache(self._origin)

    def _offset(self, loop: Loop) -> isl.PwAff:
        statements = (self._nest.program.by_name[name] for name in loop.statements)
        values = united(iteration_map(each, (*self._outer, loop)).range() for each in statements)
        values = values.intersect_params(self._nest.program.context)
        lowest = extreme(isl.Map.from_range(values).move_dims(IN, 0, OUT, 0, self.depth), greatest=False)
        start = as_function(iteration_map(self.statement, self._outer).apply_range(lowest)).get_pw_aff(0)
        return loop.positions[self.statement.name].sub(start)

    def _extent(self, loop: Loop, offset: isl.PwAff) -> int:
        most = tuple_map(self._domain, (offset,)).range().dim_max_val(0)
        if not most.is_int():
            raise ScheduleError(f"the loop {loop.name!r} has no fixed extent")
        return int(most.to_python()) + 1

    def partial_loop(self) -> Loop | None:
        """A loop along which some tile is not full."""
        points = self._tile.flat_range_product(self._offsets).range()
        full = self.tiles
        for depth, (loop, extent) in enumerate(zip(self.loops, self.extents, strict=True), self.depth + 1):
            full = full.flat_product(isl.Set(f"{{ [t] : 0 <= t < {extent} }}"))
            if not full.is_subset(points.project_out(SET, depth, points.dim(SET) - depth)):
                return loop
        return None

    def _values(self, indices: tuple[Expr, ...]) -> isl.Map:
        return tuple_map(self._domain, map(self.statement.scope.value, indices))

    def _steps(self, indices: tuple[Expr, ...]) -> tuple[Vector | None, ...]:
        """How affine subscripts change with one iteration of each loop, where that is constant."""
        values = self._values(indices).apply_domain(self._tile.flat_range_product(self._offsets))
        names = [f"t{n}" for n in range(values.dim(IN))]
        steps = []
        for depth in range(self.depth, len(names)):
            moved = [*names[:depth], f"{names[depth]} + 1", *names[depth + 1 :]]
            step = isl.Map(f"{{ [{', '.join(names)}] -> [{', '.join(moved)}] }}")
            steps.append(only_point(step.apply_domain(values).apply_range(values).deltas()))
        return tuple(steps)

    def footprint(self, indices: tuple[Expr, ...]) -> isl.Map:
        """The map from each tile to the values that the subscripts take in it."""
        return self._values(indices).apply_domain(self._tile)

    def _origin(self, indices: tuple[Expr, ...]) -> isl.Map:
        """The map from each tile to the subscripts in its first instance."""
        first = self._offsets.intersect_range(isl.Set(f"{{ [{', '.join('0' * len(self.loops))}] }}")).domain()
        return self._values(indices).intersect_domain(first).apply_domain(self._tile)


def boxes(nest: Nest, node: Node, outer: Sequence[Loop]) -> list[Box]:
    for name in node.statements:
        if nest.program.domains[name].intersect_params(nest.program.context).is_empty():
            raise ScheduleError(f"{name} never runs")
    return [Box(nest, nest.program.by_name[name], outer) for name in tree.paths(node)]


def only_point(points: isl.Set) -> Vector | None:
    """The one point that a set has at all sizes, if there is just one."""
    ends = [(points.dim_min_val(n), points.dim_max_val(n)) for n in range(points.dim(SET))]
    if all(low.is_int() and low.eq(high) for low, high in ends):
        return tuple(int(low.to_python()) for low, _ in ends)
    return None
