"""Bounds inference: which part of each stored stage is computed, and how far ahead of its readers.

Every stage is taken as a function of all integers, by clamping its reads of the inputs. A box round what the
readers need can then always be computed. Whatever lies outside the source's own domain reaches no result.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

import islpy as isl

from polyopt import limits
from polyopt.model.expr import (
    ONE,
    ZERO,
    Const,
    Expr,
    Load,
    Op,
    Var,
    all_of,
    const,
    op,
    replace_nodes,
    rewrite,
    select,
    walk,
)
from polyopt.model.linear import constant_value, linear, simplify
from polyopt.model.polyhedra.affine import Scope, tuple_map
from polyopt.schedule.data.staging import united
from polyopt.schedule.pipelines.formulas import Formula, Use, has_fault, uses_in
from polyopt.schedule.pipelines.indices import (
    Span,
    Unsupported,
    at,
    common_part,
    in_interior,
    indices_in,
    is_index,
    is_straight,
)
from polyopt.schedule.pipelines.pictures import (
    CHANNEL,
    COLUMN,
    LONGEST_SHORT_AXIS,
    ROW,
    Pictures,
    is_batch,
)

LONGEST_PERIOD = 8  # of tests and subscripts such as `x % 2` and `x // 2`, for which an axis is unrolled


class Unstorable(Unsupported):
    def __init__(self, stage: Stage, reason: str) -> None:
        super().__init__(f"{stage.name} cannot be stored, since {reason}")
        self.formula = stage.formula


class Reach(NamedTuple):
    """Where a strip or a tile of a stage starts and ends, beside the place of the same one of the results."""

    first: int = 0
    last: int = 0


class Margin(NamedTuple):
    """Columns beside a stage that hold copies, so that its readers need no clamp."""

    span: Span
    source: Expr  # the column that each is a copy of


@dataclass(eq=False)
class Stage:
    name: str
    value: Expr  # of the stage's variables. Its only uses are of stored stages.
    spans: dict[str, Span]
    rates: Mapping[str, Fraction]
    formula: Formula | None = None  # if it is stored in a buffer
    target: Load | None = None  # if it is a result
    periods: dict[str, int] = field(default_factory=dict)
    reach: dict[str, Reach] = field(default_factory=dict)
    kept_rows: int = 0
    margins: list[Margin] = field(default_factory=list)
    # Each reader, with the rows or the columns that it needs.
    reads: dict[str, dict[tuple[Stage, Expr], None]] = field(default_factory=dict)

    @property
    def columns(self) -> Span:
        """With the margins."""
        spans = [self.spans[COLUMN], *(margin.span for margin in self.margins)]
        lows, highs = zip(*spans, strict=True)
        return Span(min(lows, key=lambda e: linear(e).constant), max(highs, key=lambda e: linear(e).constant))


class Stages:
    """With the readers before what they read. A step of the pipeline makes `rate * scale` rows of each."""

    def __init__(self, pictures: Pictures, stored: Collection[Formula], has_tiles: bool) -> None:
        self.pictures, self.sizes = pictures, pictures.sizes
        self._origins: dict[Formula, dict[str, int]] = {}
        names = {formula: name for name, formula in pictures.stages.items()}
        self.all = [
            Stage(r.target.array, self._expanded(r.value, stored), dict(r.spans), r.rates, target=r.target)
            for r in pictures.results
        ]
        for stage in self.all:
            self._finish(stage)
        for formula in (formula for formula in pictures.formulas if formula in stored):
            reads = [(s, use) for s in self.all for use in uses_in(s.value) if use.formula is formula]
            if reads:
                self.all.append(self._stored(names[formula], formula, stored, reads))
        for formula in pictures.required.intersection(pictures.formulas).difference(stored):
            raise Unsupported(
                f"{names.get(formula, formula.owner)} must be stored, since it may raise an error"
            )
        self.scale = math.lcm(*((s.rates[ROW] / s.periods[ROW]).denominator for s in self.all))
        self.tile_unit = math.lcm(*((s.rates[COLUMN] / s.periods[COLUMN]).denominator for s in self.all))
        for stage in self.all:
            for variable in (ROW, COLUMN)[: 1 + has_tiles]:
                self._find_reach(stage, variable)

    def own_use(self, formula: Formula) -> Use:
        """A stored formula at the variables of its stage."""
        shifted = {variable: Var(variable) + shift for variable, shift in self._origins[formula].items()}
        use = self.pictures.own_use(formula)
        return use.with_children(tuple(at(index, shifted) for index in use.indices))

    def place(self, use: Use) -> dict[str, Expr]:
        """The values of those variables that a use stands for."""
        origin = self._origins[use.formula]
        return {v: simplify(index - origin.get(v, 0)) for v, index in self.pictures.place(use).items()}

    def rows_per_step(self, stage: Stage) -> int:
        return int(stage.rates[ROW] * self.scale)

    def _expanded(self, value: Expr, stored: Collection[Formula]) -> Expr:
        value = self.pictures.graph.expanded(value, stored)
        if value.depth > limits.MAX_EXPRESSION_DEPTH or value.size > limits.MAX_EXPRESSION_NODES:
            raise Unsupported("a stage would pass the limits on an expression; store more of them")
        return value

    def _stored(
        self, name: str, formula: Formula, stored: Collection[Formula], reads: list[tuple[Stage, Use]]
    ) -> Stage:
        pictures, axes = self.pictures, self.pictures.axes[formula]
        rates = {axis.variable: axis.rate / axis.step for axis in axes}
        stage = Stage(name, ZERO, dict(pictures.batch), rates, formula)
        places = [(reader, pictures.place(use)) for reader, use in reads]
        origin = self._origins[formula] = {}
        for variable in (axis.variable for axis in axes if not is_batch(axis.variable)):
            indices = [(reader, place[variable]) for reader, place in places]
            spans = ((i, variable, r.spans.get(variable, Span(ZERO, ZERO))) for r, i in indices)
            if (span := self.sizes.hull(spans)) is None:
                raise Unstorable(stage, "its readers have unrelated sizes")
            # Every stage starts at zero, so that those of one size can share a loop.
            shift = origin[variable] = linear(span.low).constant if variable != CHANNEL else 0
            stage.spans[variable] = Span(*(simplify(end - shift) for end in span))
            stage.reads[variable] = dict.fromkeys(
                (reader, simplify(index - shift)) for reader, index in indices
            )
        stage.value = value = self._expanded(pictures.graph.opened(self.own_use(formula)), stored)
        if (channels := stage.spans.get(CHANNEL)) and not (
            all(isinstance(end, Const) for end in channels) and len(values_in(channels)) <= LONGEST_SHORT_AXIS
        ):
            raise Unstorable(stage, "it has too many channels")
        if has_fault(value) and not self._is_all_evaluated(stage, formula):
            raise Unstorable(stage, "it may raise an error at an element that the source does not compute")
        self._add_margins(stage, reads)
        self._finish(stage)
        return stage

    def _finish(self, stage: Stage) -> None:
        value = stage.value
        for variable in (variable for variable in stage.spans if variable != COLUMN):
            value = self.sizes.decided(value, variable, stage.spans[variable])
        stage.value = rewrite(value, lambda n: self._within_bounds(stage, n) if isinstance(n, Load) else n)
        interior, _ = in_interior(stage.value, COLUMN, stage.spans[COLUMN], self.sizes.names)
        stage.periods = {ROW: period(stage.value, ROW), COLUMN: period(interior, COLUMN)}

    def _within_bounds(self, stage: Stage, load: Load) -> Expr:
        def may_be_negative(index: Expr) -> bool:
            variable, *others = index.variables & stage.spans.keys() or [ROW]
            span = stage.spans[variable]
            return bool(others) or not self.sizes.is_never_negative(simplify(index), variable, span)

        indices, tests = [], []
        shape = self.pictures.nest.program.arrays[load.array].shape
        for index, extent in zip(load.indices, shape, strict=True):
            clamped = op("max", index, ZERO) if is_index(index) and may_be_negative(index) else index
            if is_index(index) and may_be_negative(extent - 1 - clamped):
                clamped = op("min", clamped, simplify(extent - 1))
            if clamped is not index and not self.sizes.holds(op("ge", extent, ONE)):
                tests.append(op("ge", extent, ONE))
            indices.append(clamped)
        return select(all_of(*tests), load.with_children(tuple(indices)), const(0, load.dtype))

    def _is_all_evaluated(self, stage: Stage, formula: Formula) -> bool:
        def places(use: Use, condition: Expr) -> Iterator[isl.Set]:
            scope = Scope("", sorted((use.variables | condition.variables) - self.sizes.names))
            where, values = scope.where(condition), list(map(scope.value, use.indices))
            if where is not None and not any(value is None for value in values):
                yield tuple_map(where, values).range()

        box = all_of(*(span.contains(Var(variable)) for variable, span in stage.spans.items()))
        (needed,) = places(self.own_use(formula), box)
        known = [each for pair in self.pictures.evaluated.get(formula, ()) for each in places(*pair)]
        return bool(known and needed.intersect_params(self.sizes.context).is_subset(united(known)))

    def _add_margins(self, stage: Stage, reads: list[tuple[Stage, Use]]) -> None:
        """If all the readers clamp, reflect or wrap alike, copies beside the stage do that for them."""
        sizes, core, column = self.sizes, stage.spans[COLUMN], Var(COLUMN)
        bent = {}
        for reader, index in (read for read in stage.reads[COLUMN] if not is_straight(read[1], COLUMN)):
            straight, (bend,) = common_part([index], COLUMN, may_bend=False)
            shift = constant_value(in_interior(bend, COLUMN, core, sizes.names)[0] - column)
            if (
                shift is None
                or sizes.decided(bend := at(bend, {COLUMN: column - shift}), COLUMN, core) != column
            ):
                return
            straight = simplify(straight + shift)
            if (span := sizes.hull([(straight, COLUMN, reader.spans[COLUMN])])) is None:
                return
            bent[reader, index] = straight, bend, span
        margins = []
        for side in (0, 1) if bent else ():
            gaps = [constant_value((span[side] - core[side]) * (2 * side - 1)) for *_, span in bent.values()]
            width = max(gap or 0 for gap in gaps)
            ends = (core.high + 1, core.high + width) if side else (core.low - width, core.low - 1)
            span = Span(*map(simplify, ends))
            bends = (bend for (_, bend, _), gap in zip(bent.values(), gaps, strict=True) if (gap or 0) > 0)
            sources = {sizes.decided(bend, COLUMN, span) for bend in set(bends)}
            if None in gaps or len(sources) > 1:
                return
            margins += [Margin(span, source) for source in sources]
        stage.margins = margins
        changes: dict[Stage, dict[Use, Expr]] = {}
        for reader, use in reads:
            place = self.place(use)
            if found := bent.get((reader, place[COLUMN])):
                own = self.own_use(use.formula)
                changes.setdefault(reader, {})[use] = at(own, place | {COLUMN: found[0]})
                stage.reads[COLUMN][reader, found[0]] = None
        for reader, new in changes.items():
            reader.value = replace_nodes(reader.value, new)

    def _find_reach(self, stage: Stage, variable: str) -> None:
        firsts, lasts, oldest = [], [], []
        for reader, index in stage.reads.get(variable, ()):
            rate, (first, last) = stage.rates[variable] / reader.rates[variable], reader.reach[variable]
            ends = self.sizes.deviation(index, variable, reader.spans[variable], rate) if rate > 0 else ()
            if not ends:
                raise Unstorable(
                    stage, f"{reader.name} reads {variable[1:]}s of it that are far from its own"
                )
            firsts.append(math.ceil(rate * first + ends[0]))
            lasts.append(math.floor(rate * (last - 1) + ends[1]) + 1)
            oldest.append(math.ceil(rate * last + ends[0]))
        first, last = min(firsts, default=0), max(lasts, default=0)
        if variable == ROW:
            stage.kept_rows = self.rows_per_step(stage) + max(last - min(oldest, default=0), 0)
        else:  # a tile holds whole periods
            first, last = first - first % stage.periods[COLUMN], last + -last % stage.periods[COLUMN]
        stage.reach[variable] = Reach(first, last)


def values_in(span: Span) -> range:
    low, high = (linear(end).constant for end in span)
    return range(low, high + 1)


def period(value: Expr, variable: str) -> int:
    """After so many rows or columns the remainders repeat, and quotients of columns step evenly."""
    total = 1
    while any(map(_has_divisions, indices_in(value))):
        # A subscript of a row is computed once for the row, so it may be anything.
        nodes = walk(value) if variable == COLUMN else _outside_subscripts(value)
        divisors = (
            divisor // math.gcd(divisor, linear(node.args[0]).terms[Var(variable)])
            for node in nodes
            if isinstance(node, Op) and node.name in ("floordiv", "mod") and is_index(node)
            if Var(variable) in linear(node.args[0]).terms and (divisor := constant_value(node.args[1]))
        )
        factor = math.lcm(*(each for each in divisors if total * each <= LONGEST_PERIOD))
        if factor == 1 or total * factor > LONGEST_PERIOD:
            return total
        total *= factor
        value = at(value, {variable: Var(variable) * factor})
    return total


@lru_cache(maxsize=1 << 12)
def _has_divisions(index: Expr) -> bool:
    is_own = isinstance(index, Op) and index.name in ("floordiv", "mod") and isinstance(index.args[1], Const)
    return is_own or any(map(_has_divisions, index.children))


def _outside_subscripts(value: Expr) -> Iterator[Expr]:
    elements = (
        node for node in walk(value) if isinstance(node, Load | Use) and all(map(is_index, node.children))
    )
    return walk(replace_nodes(value, {element: const(0, element.dtype) for element in elements}))
