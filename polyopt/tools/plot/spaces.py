"""A two-dimensional slice of an iteration space, small enough to draw."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import groupby
from types import MappingProxyType

import islpy as isl

from polyopt.errors import ArgumentError, IllegalTransform
from polyopt.model.analysis.members import loop_label, why_serial
from polyopt.model.analysis.outlining import outlined
from polyopt.model.body import affine_parts, run_of
from polyopt.model.expr import Expr, Op, Var
from polyopt.model.linear import evaluate, linear
from polyopt.model.polyhedra.affine import IN, SET, fix_sizes, size_names, value_expr
from polyopt.model.program import Program
from polyopt.model.statement import Statement
from polyopt.model.tree import Loop, Node, items, paths
from polyopt.schedule.bodies import Route, nest_at
from polyopt.schedule.legality.check import find_violation
from polyopt.schedule.schedule import Schedule
from polyopt.schedule.script import Step
from polyopt.tools.check.sizing import Given, Sizer, sizer_for
from polyopt.tools.points import count_points

_DEFAULT_LENGTH = 8
_MOST_VALUES = 24  # along each axis

Instance = tuple[str, tuple[int, ...]]


@dataclass(frozen=True)
class Point:
    statement: str  # of the source
    row: int
    column: int
    tile: tuple[object, ...]  # the same for the points of one tile; empty where nothing is tiled


@dataclass(frozen=True)
class Space:
    """The points in the order that they run. An arrow is a pair of positions in that order."""

    title: str
    points: Sequence[Point]
    arrows: Sequence[tuple[int, int]]
    broken: Sequence[tuple[int, int]] = ()


class Window:
    """The instances that are drawn: two loops vary, and each other loop stays at one value.

    They are those of one nest. A loop that data decides is one point, or else lies round the nest.
    """

    def __init__(
        self,
        program: Program,
        given: Given = None,
        axes: Sequence[str] | None = None,
        route: Route | None = None,
    ) -> None:
        sizer, length = sizer_for(program, given), given if isinstance(given, int) else _DEFAULT_LENGTH
        self._sizes = sizer.near(length)
        self.sizes = sizer.shown(self._sizes)
        levels = dict(_levels(program))
        self._route = _fullest_level(program, levels, axes) if route is None else route
        self.program, around = outlined(levels[self._route]), {}
        if self._route:
            inner = Sizer(levels[self._route], self._sizes).near(length)
            used = {name for each in self.program.statements for name in size_names(each.domain)}
            around = {
                name: value for name, value in inner.items() if name in used and name not in self._sizes
            }
            self._sizes = inner
        deepest = sorted(self.program.statements, key=lambda each: (-len(each.iterators), not run_of(each)))
        if not deepest or not deepest[0].iterators:
            but = ": data decides how long each of its loops runs" * program.has_control
            raise ArgumentError(f"{program.name} has no loops to draw{but}")
        self.axes = tuple(axes or deepest[0].iterators[:2])
        main = next((s for s in deepest if set(self.axes) <= set(s.iterators)), None)
        if main is None or len(set(self.axes)) != len(self.axes) or len(self.axes) > 2:
            nests = "; ".join(
                dict.fromkeys(",".join(s.iterators) for s in _statements(levels) if s.iterators)
            )
            raise ArgumentError(f"the axes must be one or two loops round one statement: {nests}")
        points = fix_sizes(main.domain, self._sizes)
        if points.is_empty():
            raise ArgumentError(f"{main.name} never runs at these sizes, so there is nothing to draw")
        self._first = {name: points.dim_min_val(main.iterators.index(name)).to_python() for name in self.axes}
        self.is_cropped = not points.is_subset(self._cropped(main))
        self.fixed = around | self._fullest_slice(main)

    def _cropped(self, statement: Statement) -> isl.Set:
        points = fix_sizes(statement.domain, self._sizes)
        for name, first in self._first.items():
            axis = statement.iterators.index(name)
            points = points.lower_bound_val(SET, axis, first).upper_bound_val(
                SET, axis, first + _MOST_VALUES - 1
            )
        return points

    def _fullest_slice(self, statement: Statement) -> dict[str, int]:
        """The values of the other loops: the first or the last, whichever leaves more to see."""
        points, fixed = self._cropped(statement), {}
        for axis, name in enumerate(statement.iterators):
            if name not in self.axes:
                ends = points.dim_min_val(axis), points.dim_max_val(axis)
                counts = [count_points(points.fix_val(SET, axis, end)) for end in ends]
                fixed[name] = ends[counts[1] > counts[0]].to_python()
                points = points.fix_val(SET, axis, fixed[name])
        return fixed

    def _visible(self, statement: Statement) -> isl.Set:
        points = self._cropped(statement)
        for axis, name in enumerate(statement.iterators):
            if name not in self.axes and not points.is_empty():
                points = points.fix_val(SET, axis, self.fixed.get(name, points.dim_min_val(axis)))
        return points

    def source_space(self) -> Space:
        return self._space("as written", self.program, self.program.order)

    def scheduled_space(self, schedule: Schedule) -> Space:
        nest = nest_at(schedule.nest, self._route)
        return self._space(schedule.script, nest.program, nest.order, nest.origins)

    def refused_space(self, schedule: Schedule, step: Step) -> Space:
        """What a step that is illegal after `schedule` would do."""
        title = f"refused: {step}"
        try:
            nest = schedule.candidate(step)
        except IllegalTransform:  # it could not even be built
            return replace(self.scheduled_space(schedule), title=f"before the step that was {title}")
        violation = find_violation(nest, nest_at(schedule.nest, self._route))
        broken = [(violation.first.name, violation.second.name, violation.pairs)] if violation else []
        return self._space(title, nest.program, nest.order, nest.origins, broken)

    def _space(
        self,
        title: str,
        program: Program,
        order: Node,
        origins: Mapping[str, str] = MappingProxyType({}),
        broken: Iterable[tuple[str, str, isl.Map]] = (),
    ) -> Space:
        own = (s for s in program.statements if origins.get(s.name, s.name) in self.program.by_name)
        visible = {s.name: self._visible(s) for s in own if set(self.axes) <= set(s.iterators)}
        instances = [(name, values) for name, points in visible.items() for values in _points(points)]
        timeline = _Timeline(program, order, self._sizes)
        ranks = {instance: n for n, instance in enumerate(timeline.in_order(order, instances))}

        def point(instance: Instance) -> Point:
            name, values = instance
            iterators = program.by_name[name].iterators
            *row, column = (values[iterators.index(axis)] for axis in self.axes)
            return Point(
                origins.get(name, name), row[0] if row else 0, column, timeline.tile(instance, self.axes)
            )

        def arrows(relations: Iterable[tuple[str, str, isl.Map]]) -> list[tuple[int, int]]:
            found = set()
            for source, sink, relation in relations:
                if source in visible and sink in visible:
                    pairs = fix_sizes(relation, self._sizes).intersect_domain(visible[source])
                    cut = relation.dim(IN)
                    for both in _points(pairs.intersect_range(visible[sink]).wrap()):
                        found.add((ranks[source, both[:cut]], ranks[sink, both[cut:]]))
            return sorted(found)

        needed = arrows((each.source, each.sink, each.relation) for each in program.dependences())
        offending = arrows(broken)
        # Every other offending pair follows from those that are direct dependences, if there are any.
        direct = [pair for pair in offending if pair in set(needed)]
        return Space(title, list(map(point, ranks)), needed, direct or offending[:1])


def _levels(program: Program, route: Route = ()) -> Iterator[tuple[Route, Program]]:
    yield route, program
    for part in (part for statement in outlined(program).statements for part in affine_parts(statement)):
        yield from _levels(part.program, (*route, part.name))


def _statements(levels: Mapping[Route, Program]) -> Iterator[Statement]:
    for program in levels.values():
        yield from sorted(outlined(program).statements, key=lambda statement: -len(statement.iterators))


def _fullest_level(program: Program, levels: Mapping[Route, Program], axes: Sequence[str] | None) -> Route:
    """The first nest with the deepest statement that has the axes."""

    def depth(route: Route) -> int:
        inside = (each.iterators for each in outlined(levels[route]).statements)
        return max((len(names) for names in inside if set(axes or ()).issubset(names)), default=0)

    route = max(levels, key=depth)
    for header in () if depth(route) else program.statements:
        if header.control and header.control.repeats and loop_label(header) in (axes or ()):
            raise ArgumentError(
                f"the loop {loop_label(header)} cannot be drawn, since {why_serial(program, header)}"
            )
    return route


class _Timeline:
    """When each instance runs."""

    def __init__(self, program: Program, order: Node, sizes: Mapping[str, int]) -> None:
        self._program, self._paths, self._sizes = program, paths(order), sizes
        self._position = cache(self._position_expr)

    def _position_expr(self, loop: Loop, name: str) -> Expr:
        return value_expr(loop.time(name), [Var(each) for each in self._program.by_name[name].iterators])

    def _time(self, loop: Loop, instance: Instance) -> int:
        name, values = instance
        known = dict(zip(self._program.by_name[name].iterators, values, strict=True))
        return evaluate(self._position(loop, name), {**self._sizes, **known})

    def in_order(self, node: Node, instances: Sequence[Instance]) -> Iterator[Instance]:
        for item in items(node):
            inside = [instance for instance in instances if instance[0] in item.statements]
            if isinstance(item, Loop):
                times = {instance: self._time(item, instance) for instance in inside}
                for _, together in groupby(sorted(inside, key=times.__getitem__), times.__getitem__):
                    yield from self.in_order(item.body, list(together))
            else:
                yield from inside

    def tile(self, instance: Instance, axes: Sequence[str]) -> tuple[object, ...]:
        """The loops that step over blocks of the axes, with their values."""
        name = instance[0]

        def is_blocked(loop: Loop) -> bool:
            terms = linear(self._position(loop, name)).terms
            drawn = [term for term in terms if not term.variables.isdisjoint(axes)]
            return bool(drawn) and all(isinstance(term, Op) and term.name == "floordiv" for term in drawn)

        return tuple(
            (loop.name, self._time(loop, instance)) for loop in self._paths[name] if is_blocked(loop)
        )


def _points(points: isl.Set) -> list[tuple[int, ...]]:
    found: list[tuple[int, ...]] = []
    axes = range(points.dim(SET))
    points.foreach_point(
        lambda p: found.append(tuple(p.get_coordinate_val(SET, n).to_python() for n in axes))
    )
    return found
