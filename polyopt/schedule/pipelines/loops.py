"""The statements and loops of a pipeline.

for strip:                  each has buffers of its own, and computes the overlap again
  for tile:                 of columns, likewise
    for step:               every stage makes its next rows
      for x: a border       with clamps and tests
      for x: the interior   without; interleaved channels are one run
      for x: a border
      for x: the margins
      ... the next stage
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

from polyopt import limits
from polyopt.model import tree
from polyopt.model.expr import (
    ZERO,
    Expr,
    Load,
    Unfollowed,
    Var,
    all_of,
    cast,
    const,
    negation,
    op,
    replace_nodes,
    rewrite,
    walk,
)
from polyopt.model.linear import constant_value, linear, simplify, step_along
from polyopt.model.program import Array, Role, fresh_name
from polyopt.model.statement import Statement
from polyopt.model.tree import Leaf, Loop, Node
from polyopt.schedule.data.staging import domain_of
from polyopt.schedule.pipelines.formulas import Formula, Use, uses_in
from polyopt.schedule.pipelines.indices import Span, at, in_interior, is_index, where
from polyopt.schedule.pipelines.pictures import CHANNEL, COLUMN, ROW
from polyopt.schedule.pipelines.stages import Margin, Stage, Stages, values_in

LINE_BYTES = 64


@dataclass(frozen=True)
class _Buffer:
    array: Array
    stage: Stage
    origin: Expr  # the column that is stored first
    padding: int  # elements in front of that, so that vectors are stored on whole lines
    interleaved: int  # channels, or 0 if each has a row of its own

    def subscripts(self, place: Mapping[str, Expr]) -> list[Expr]:
        stage, column = self.stage, place[COLUMN] - self.origin
        indices = [place[ROW] % stage.kept_rows] * (stage.kept_rows > 1)
        if self.interleaved:
            column = column * self.interleaved + place[CHANNEL]
        elif len(indices) + 1 < len(self.array.shape):
            indices.append(place[CHANNEL] - stage.spans[CHANNEL].low)
        return list(map(simplify, (*indices, column + self.padding)))


@dataclass(frozen=True)
class _Row:
    """A row that a step makes, with the loops round it and what they must satisfy."""

    index: Expr
    iterators: tuple[str, ...]
    conditions: tuple[Expr, ...]


class Loops:
    def __init__(self, stages: Stages, rows: int, columns: int | None) -> None:
        self.stages, self.pictures, self.sizes = stages, stages.pictures, stages.sizes
        program = self.pictures.nest.program
        self._arrays = program.arrays
        self._steps = -(-rows // stages.scale)
        self._columns = columns and columns + -columns % stages.tile_unit
        taken = {*program.arrays, *program.sizes, *self.pictures.stages}
        self._strip, self._tile, self._step, self._y, self._x, self._c = (
            Var(fresh_name(name, taken)) for name in ("strip", "tile", "step", "y", "x", "c")
        )
        self._batch = {v: Var(fresh_name(f"plane{v[6:].strip('0')}", taken)) for v in self.pictures.batch}
        self._leading = (*self._batch.values(), self._strip, *[self._tile] * bool(columns))
        self._taken = set(program.by_name).difference(self.pictures.statements)
        self._buffers: dict[Formula, _Buffer] = {}
        self._owners: dict[str, Statement] = {}
        for statement in map(program.by_name.__getitem__, self.pictures.statements):
            self._owners |= dict.fromkeys(statement.arrays_written, statement)
        self._shifts = _alignments(stages)
        self.statements: dict[str, Statement] = {}
        self.interiors: list[Loop] = []
        order = tree.sequence([node for group in _groups(stages) for node in self._group(group)])
        self.outer: list[Loop] = []
        for variable in reversed((*self._leading, self._step)):
            order = self._loop(variable, order)
            self.outer.insert(0, order)

    @property
    def buffers(self) -> list[Array]:
        return [buffer.array for buffer in self._buffers.values()]

    def _loop(self, variable: Var, body: Node) -> Loop:
        positions = {name: self.statements[name].scope.value(variable) for name in body.statements}
        return Loop(variable.name, positions, body)

    @cached_property
    def _outer_conditions(self) -> list[Expr]:
        conditions = [span.contains(self._batch[v]) for v, span in self.pictures.batch.items()]
        conditions += [op("ge", self._strip, ZERO), op("lt", self._step, (self._strip + 1) * self._steps)]
        conditions += [op("ge", self._tile, ZERO)] * bool(self._columns)
        results = [stage for stage in self.stages.all if stage.target]
        for variable, number in ((ROW, self._strip), (COLUMN, self._tile))[: 1 + bool(self._columns)]:
            # No strip or tile starts past the end of the results.
            lasts = [simplify(s.spans[variable].high // self._length(s, variable)) for s in results]
            bounds = (
                last for last in lasts if all(self.sizes.holds(op("ge", last, other)) for other in lasts)
            )
            conditions += [op("le", number, last) for last in bounds][:1]
        return conditions

    def _length(self, stage: Stage, variable: str) -> int:
        """Of a strip or a tile, without the overlap."""
        whole = self._steps * self.stages.scale if variable == ROW else self._columns or 0
        return int(stage.rates[variable] * whole)

    def _window(self, stage: Stage) -> Span:
        length, (first, last) = self._length(stage, COLUMN), stage.reach[COLUMN]
        return Span(self._tile * length + first, self._tile * length + (length - 1 + last))

    def _in_tile(self, stage: Stage, column: Expr) -> list[Expr]:
        return [self._window(stage).contains(column)] if self._columns else []

    def _group(self, group: list[Stage]) -> Iterator[Node]:
        first = group[0]
        count, period = self.stages.rows_per_step(first), first.periods[ROW]
        start = self._strip * self._length(first, ROW) + first.reach[ROW].first
        for offset in range(period):
            index = self._step * count + (first.reach[ROW].last + offset)
            iterators, conditions = [*self._leading, self._step], list(self._outer_conditions)
            if count > period:
                index += self._y * period
                iterators.append(self._y)
                conditions.append(Span(ZERO, const(count // period - 1)).contains(self._y))
            conditions += [op("ge", index, start), first.spans[ROW].contains(index)]
            row = _Row(simplify(index), tuple(each.name for each in iterators), tuple(conditions))
            body = tree.sequence([*self._one_row(group, row), *self._margins(group, row)])
            if body.statements:
                yield self._loop(self._y, body) if count > period else body

    def _one_row(self, group: list[Stage], row: _Row) -> Iterator[Node]:
        first, x = group[0], self._x
        span, period, channels = first.spans[COLUMN], first.periods[COLUMN], first.spans.get(CHANNEL)
        values = [
            self.sizes.decided(at(stage.value, {**self._batch, ROW: row.index}), COLUMN, span)
            for stage in group
        ]
        # The interior counts whole periods.
        phases = [Var(COLUMN) * period + phase for phase in range(period)]
        whole = Span(simplify((span.low + (period - 1)) // period), simplify((span.high + 1) // period - 1))
        inner, slacks = {}, [Var(COLUMN) - whole.low, whole.high - Var(COLUMN)]
        for (n, value), phase in product(enumerate(values), phases):
            inner[n, phase], tests = in_interior(at(value, {COLUMN: phase}), COLUMN, whole, self.sizes.names)
            slacks += tests
        lows, highs = self._tightest(slacks)
        count = len(values_in(channels)) if channels else 0
        is_run = (
            period == 1
            and count > 1
            and all(self._is_one_run(s, inner[n, phases[0]], count) for n, s in enumerate(group))
        )
        for stage in group:
            if stage.formula and stage.formula not in self._buffers:
                self._buffers[stage.formula] = self._buffer(stage, lows[0] * period, count if is_run else 0)

        def assignments(
            column: Expr, channel: Expr, formulas: Iterable[Expr], at_column: Expr
        ) -> list[tuple[Expr, Expr]]:
            place = {**self._batch, ROW: row.index, COLUMN: column, CHANNEL: channel}
            return [
                (at(self._own(stage), place), at(value, {COLUMN: at_column, CHANNEL: channel}))
                for stage, value in zip(group, formulas, strict=True)
            ]

        def border(suffix: str, *conditions: Expr) -> Iterator[Node]:
            inside = [span.contains(x), *conditions, *self._in_tile(first, x)]
            inside += [channels.contains(self._c)] if channels else []
            pairs = assignments(x, self._c, values, x)
            return self._nest(first, suffix, row, (x, self._c)[: 1 + bool(channels)], inside, pairs)

        after_left = all_of(*(op("ge", x, simplify(low * period)) for low in lows))
        before_right = all_of(*(op("lt", x, simplify((high + 1) * period)) for high in highs))
        yield from border("_left", negation(after_left))
        if is_run:
            pairs = assignments(
                x // count, x % count, (inner[n, phases[0]] for n in range(len(group))), x // count
            )
            inside = [op("ge", x, low * count) for low in lows] + [
                op("lt", x, (e + 1) * count) for e in highs
            ]
            if self._columns:
                low, high = self._window(first)
                inside.append(Span(low * count, (high + 1) * count - 1).contains(x))
        else:
            pairs = [
                pair
                for phase in phases
                for channel in (values_in(channels) if channels else (0,))
                for pair in assignments(
                    at(phase, {COLUMN: x}), const(channel), (inner[n, phase] for n in range(len(group))), x
                )
            ]
            inside = [op("ge", x, low) for low in lows] + [op("le", x, high) for high in highs]
            inside += self._in_tile(first, x * period)
        for interior in self._nest(first, "", row, (x,), inside, pairs):
            self.interiors.append(interior)
            yield interior
        yield from border("_right", after_left, negation(before_right))

    def _tightest(self, slacks: Iterable[Expr]) -> tuple[list[Expr], list[Expr]]:
        """The lower and the upper bounds on the column under which no slack is negative."""
        sides: tuple[list[Expr], list[Expr]] = [], []
        for slack in dict.fromkeys(slacks):
            factor, rest = linear(slack).terms[Var(COLUMN)], linear(slack).without(Var(COLUMN)).expr()
            bound = simplify(-(rest // factor) if factor > 0 else rest // -factor)
            kept, tighter = (sides[0], "ge") if factor > 0 else (sides[1], "le")
            if not any(self.sizes.holds(op(tighter, other, bound)) for other in kept):
                kept[:] = [
                    *(other for other in kept if not self.sizes.holds(op(tighter, bound, other))),
                    bound,
                ]
        return sides

    def _margins(self, group: list[Stage], row: _Row) -> Iterator[Node]:
        sharing: dict[Margin, list[Stage]] = {}
        for stage in group:
            for margin in stage.margins:
                sharing.setdefault(margin, []).append(stage)
        for margin, stages in sharing.items():
            first, source = stages[0], at(margin.source, {COLUMN: self._x})
            if self._columns:  # a column that no reader in this tile needs may have its source outside
                low, high = self._window(first)
                source = op("min", op("max", source, low), high)
            place = {**self._batch, ROW: row.index, CHANNEL: self._c}
            pairs = [tuple(at(self._own(s), place | {COLUMN: x}) for x in (self._x, source)) for s in stages]
            inside = [margin.span.contains(self._x), *self._in_tile(first, self._x)]
            inside += [channels.contains(self._c)] if (channels := first.spans.get(CHANNEL)) else []
            yield from self._nest(
                first, "_margin", row, (self._x, self._c)[: 1 + bool(channels)], inside, pairs
            )

    def _own(self, stage: Stage) -> Expr:
        if stage.formula:
            return self.stages.own_use(stage.formula)
        assert stage.target
        return stage.target

    def _nest(
        self,
        stage: Stage,
        suffix: str,
        row: _Row,
        variables: Sequence[Var],
        conditions: Iterable[Expr],
        assignments: Sequence[Sequence[Expr]],
    ) -> Iterator[Loop]:
        iterators = (*row.iterators, *(variable.name for variable in variables))
        points = where(iterators, all_of(*row.conditions, *conditions))
        points = points.intersect_params(self.pictures.has_elements)
        if points.intersect_params(self.sizes.context).is_empty():
            return
        name = fresh_name(stage.name + suffix, self._taken)
        self._taken.add(name)
        targets = tuple(self._element(target, is_target=True) for target, _ in assignments)
        values = tuple(
            cast(self._stored(pair[1]), t.dtype) for pair, t in zip(assignments, targets, strict=True)
        )
        domain = domain_of(name, iterators, points.coalesce().remove_redundancies())
        owner = self._owners.get(stage.formula.owner if stage.formula else stage.name)
        self.statements[name] = Statement(
            name, iterators, domain, targets, values, location=owner.location if owner else None
        )
        node: Node = Leaf(name)
        for variable in reversed(variables):
            node = self._loop(variable, node)
        assert isinstance(node, Loop)
        yield node

    def _is_one_run(self, stage: Stage, value: Expr, count: int) -> bool:
        """Whether `count * x + c` is all that matters of the column and the channel."""
        elements = [
            node for node in walk(value) if isinstance(node, Load | Use) and all(map(is_index, node.children))
        ]
        rest = replace_nodes(value, {element: const(0, element.dtype) for element in elements})
        steps = [self._steps_of(element) for element in (*elements, *filter(None, [stage.target]))]
        is_alike = rest.variables.isdisjoint((COLUMN, CHANNEL)) and set(steps) <= {(0, 0), (count, 1)}
        return is_alike and (count, 1) in steps and stage.spans[CHANNEL].low == ZERO

    def _steps_of(self, element: Load | Use) -> tuple[int | None, ...]:
        """How far it moves in memory with the column and with the channel."""
        if isinstance(element, Use):
            place, count = self.stages.place(element), self._buffers[element.formula].interleaved
            strides = [{COLUMN: count or 1, CHANNEL: int(count > 0)}.get(variable, 0) for variable in place]
            indices = tuple(place.values())
        else:
            strides, indices = list(self._arrays[element.array].known_strides), element.indices

        def step(variable: str) -> int | None:
            moves = [
                (step_along(i, variable), n)
                for i, n in zip(indices, strides, strict=True)
                if variable in i.variables
            ]
            return sum((move or 0) * n for move, n in moves) if all(move and n for move, n in moves) else None

        return step(COLUMN), step(CHANNEL)

    def _buffer(self, stage: Stage, first_vector: Expr, interleaved: int) -> _Buffer:
        assert stage.formula
        dtype, count = stage.formula.stored_type, interleaved or 1
        low, high = self._window(stage) if self._columns else stage.columns
        line = LINE_BYTES // dtype.itemsize
        padding = 0 if self._columns else -(constant_value(first_vector - low) or 0) * count % line
        if (shift := self._shifts.get(stage.formula)) is not None:
            padding = (shift + linear(low).constant) % line
        length = simplify(((high - low + 1) * count + (padding + line - 1)) // line * line)
        planes = len(values_in(stage.spans[CHANNEL])) if CHANNEL in stage.spans and not interleaved else 1
        shape = (*(const(n) for n in (stage.kept_rows, planes) if n > 1), length)
        array = Array(stage.name, dtype, shape, Role.TEMPORARY, expanded=len(self._leading), is_buffer=True)
        if dtype.is_integer:
            array = replace(array, values=stage.formula.values[:2])
        return _Buffer(array, stage, low, padding, interleaved)

    def _stored(self, value: Expr) -> Expr:
        def rule(node: Expr) -> Expr:
            return cast(self._element(node), node.dtype) if isinstance(node, Load | Use) else node

        return rewrite(value, rule)

    def _element(self, node: Expr, is_target: bool = False) -> Load:
        """Later proofs need only the subscripts of results, and the columns that are stored.

        They do not follow the others, whose clamps and wraps would take them long.
        """
        if isinstance(node, Load):
            array, indices, leading = self._arrays[node.array], list(node.indices), self._leading[:0]
            exact = len(indices) if is_target else 0
        else:
            assert isinstance(node, Use)
            buffer, leading, exact = self._buffers[node.formula], self._leading, int(is_target)
            array, indices = buffer.array, buffer.subscripts(self.stages.place(node))
        for n, (index, extent) in enumerate(zip(indices[: len(indices) - exact], array.shape, strict=False)):
            if is_index(index) and index.variables:
                indices[n] = Unfollowed(index, extent, False, array.name)
        return array.at(*leading, *indices)


def _alignments(stages: Stages) -> dict[Formula, int]:
    """Where each stage's column 0 lies in a cache line, so that most of its loads are aligned.

    It is for elements of four bytes or more, whose vectors `align_rows` moves to the starts of lines.
    """
    shifts: dict[Formula, int] = {}
    votes: dict[Formula, Counter[int]] = {}
    for stage in stages.all:
        own = 0
        if stage.formula in votes and stage.formula.stored_type.itemsize >= 4 and CHANNEL not in stage.spans:
            counts = votes[stage.formula]
            middle = (min(counts) + max(counts)) / 2
            own = shifts[stage.formula] = max(
                (n, -abs(shift - middle), shift) for shift, n in counts.items()
            )[2]
        for use in uses_in(stage.value):
            if (offset := constant_value(stages.place(use)[COLUMN] - Var(COLUMN))) is not None:
                votes.setdefault(use.formula, Counter())[own - offset] += 1
    return shifts


def _groups(stages: Stages) -> list[list[Stage]]:
    """Stages over the same elements share a loop, and with it their common parts. Producers come first."""
    pictures = stages.pictures
    groups: list[list[Stage]] = []

    def extent(stage: Stage) -> tuple[Mapping[str, object], ...]:
        return stage.spans, stage.reach, stage.periods, {v: stage.rates[v] for v in (ROW, COLUMN)}

    for stage in reversed(stages.all):
        stage, uses = replace(stage), list(uses_in(stage.value))
        for group in reversed(groups):
            members = {member.formula: member for member in group}
            read = [use for use in uses if use.formula in members]
            is_pointwise = all(index == Var(v) for use in read for v, index in stages.place(use).items())
            if extent(group[0]) == extent(stage) and is_pointwise:
                value = replace_nodes(stage.value, {use: members[use.formula].value for use in read})
                if (
                    value.depth <= limits.MAX_EXPRESSION_DEPTH
                    and value.size <= limits.MAX_EXPRESSION_NODES // 4
                ):
                    stage.value = value
                    group.append(stage)
                    break
            if read:
                groups.append([stage])
                break
        else:
            groups.append([stage])
    needed = {use.formula for group in groups for stage in group for use in uses_in(stage.value)}
    needed |= pictures.required
    return [[stage for stage in group if stage.target or stage.formula in needed] for group in groups]
