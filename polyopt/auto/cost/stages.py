"""Chooses which stages of a pipeline to store, by an estimate of the cycles for each pixel.

Inlining a stage repeats its arithmetic and its loads for each use. Storing it takes a store, a load for each
use, and rows in the cache.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from functools import cache, lru_cache
from itertools import product
from typing import NamedTuple

from polyopt import limits
from polyopt.model.budgets.work import check_time
from polyopt.model.dtypes import BOOL
from polyopt.model.expr import COMPARISONS, Cast, Expr, Load, Op, Raising, Select, Var, const, walk
from polyopt.model.linear import linear
from polyopt.model.operators import OPERATORS
from polyopt.schedule.pipelines.formulas import Formula, Use, uses_in
from polyopt.schedule.pipelines.indices import SHORT_INDEX, at, indices_in, is_index, is_straight
from polyopt.schedule.pipelines.pictures import CHANNEL, COLUMN, ROW, Pictures
from polyopt.schedule.pipelines.stages import LONGEST_PERIOD, period, values_in

# In cycles for a vector register.
OPERATION, LOAD, STORE = 0.3, 0.6, 1.0
FETCH = 0.5  # of a row, which is seldom still in the first cache
SHUFFLE, CONVERSION, GATHERED_LANE = 0.5, 0.5, 0.8
# In cycles for a row.
LOOP, SCALAR_NODE = 40, 0.5
NESTED_INDEX = 10.0  # cycles for a pixel. It stands for the time to compile a reflection of a reflection.
MOST_NODES = 2000


class _Node(NamedTuple):
    """One operation, or one load, at some indices."""

    cycles: float
    operands: tuple[Use, ...]
    rows: frozenset[tuple[object, int]]  # those that it loads from, with the bytes of an element
    bends: frozenset[Expr]  # clamps and tests of columns
    periods: tuple[int, int]  # along rows and columns


class _Loop(NamedTuple):
    cycles: float
    inlined: frozenset[Formula]
    read: frozenset[Formula]


class StageCosts:
    def __init__(self, pictures: Pictures, vector_bytes: int, width: int) -> None:
        self._pictures, self._vector_bytes, self._width = pictures, vector_bytes, width
        self._operation, self._read = cache(self._operation_node), cache(self._read_node)
        self._known: dict[object, list[_Loop]] = {}
        channels = (len(values_in(r.spans[CHANNEL])) for r in pictures.results if CHANNEL in r.spans)
        self._channels = max(channels, default=3)

    def best(self, allowed: Collection[Formula], required: Collection[Formula]) -> frozenset[Formula]:
        """From storing everything, the changes that gain most come first, until none gains."""
        stored = frozenset(allowed)
        free = [formula for formula in allowed if formula not in required]
        least = self.total(stored)
        while True:
            gains = [(self.total(stored ^ {formula}), n) for n, formula in enumerate(free)]
            promising = [(cycles, n) for cycles, n in sorted(gains) if cycles < least]
            if not promising:
                return self._loops(stored)[1]
            # The largest gains seldom interfere, but a small one may be for a stage that is about to go.
            for _, n in promising[: -(-len(promising) // 3)]:
                if (cycles := self.total(stored ^ {free[n]})) < least:
                    stored, least = stored ^ {free[n]}, cycles

    def total(self, stored: frozenset[Formula]) -> float:
        """For each pixel of the first result."""
        check_time()
        return self._loops(stored)[0]

    def is_too_large(self, stored: frozenset[Formula]) -> bool:
        values = [*(result.value for result in self._pictures.results), *(formula.body for formula in stored)]
        done: dict[Formula, tuple[int, int]] = {}
        return any(_excess(*self._extent(value, stored, done)) for value in values)

    def _loops(self, stored: frozenset[Formula]) -> tuple[float, frozenset[Formula]]:
        pictures, cycles, read = self._pictures, 0.0, set[Formula]()
        for result in pictures.results:
            loop = self._loop(result, result.value, stored)
            cycles += loop.cycles * float(result.rates[ROW] * result.rates[COLUMN])
            read |= loop.read
        for formula in sorted(stored, key=lambda formula: -formula.number):
            if formula in read:
                loop = self._loop(formula, None, stored)
                axes = (axis for axis in pictures.axes[formula] if axis.variable in (ROW, COLUMN))
                cycles += loop.cycles * math.prod(abs(float(axis.rate)) / axis.step for axis in axes)
                read |= loop.read
        return cycles, frozenset(read)

    def _loop(self, stage: object, value: Expr | None, stored: frozenset[Formula]) -> _Loop:
        known = self._known.setdefault(stage, [])
        for loop in known:
            if loop.read <= stored and loop.inlined.isdisjoint(stored):
                return loop
        size = 0
        if isinstance(stage, Formula):
            value, size = self._pictures.own_use(stage), stage.stored_type.itemsize
        assert value is not None
        channels = [const(n) for n in range(self._channels if CHANNEL in value.variables else 1)]
        own = stored - {stage}
        loop, periods = self._estimate(value, own, channels, (1, 1))
        if periods != (1, 1):
            phased, _ = self._estimate(value, own, channels, periods)
            loop = _Loop(phased.cycles, loop.inlined | phased.inlined, loop.read | phased.read)
        cycles = (
            loop.cycles + (STORE + FETCH) * size * len(channels) / self._vector_bytes + LOOP / self._width
        )
        known.append(_Loop(cycles, loop.inlined - {stage}, loop.read))
        return known[-1]

    def _estimate(
        self, value: Expr, stored: frozenset[Formula], channels: Sequence[Expr], periods: tuple[int, int]
    ) -> tuple[_Loop, tuple[int, int]]:
        """The columns of a period and the channels share what they can. Rows share nothing."""
        cycles, inlined, read, found = 0.0, set[Formula](), set[Formula](), [1, 1]
        for row in range(periods[0]):
            places = (
                {
                    ROW: Var(ROW) * periods[0] + row,
                    COLUMN: Var(COLUMN) * periods[1] + column,
                    CHANNEL: channel,
                }
                for column, channel in product(range(periods[1]), channels)
            )
            stack = list(uses_in(*(at(value, place) for place in places)))
            seen, rows, bends = set(stack), set[tuple[object, int]](), set[Expr]()
            while stack and len(seen) < MOST_NODES:
                use = stack.pop()
                node = self._read(use) if use.formula in stored else self._operation(use)
                (read if use.formula in stored else inlined).add(use.formula)
                cycles += node.cycles
                rows |= node.rows
                bends |= node.bends
                if node.periods != (1, 1):
                    found = [
                        min(math.lcm(a, b), LONGEST_PERIOD) for a, b in zip(found, node.periods, strict=True)
                    ]
                stack += (each for each in node.operands if each not in seen)
                seen.update(node.operands)
            cycles += FETCH * sum(size for _, size in rows) / self._vector_bytes + len(stack)
            # About one column runs as scalars for each clamp.
            cycles += len(bends) * len(seen) * SCALAR_NODE / self._width
        cycles += _excess(*self._extent(value, stored, {}))
        return _Loop(cycles / math.prod(periods), frozenset(inlined), frozenset(read)), (found[0], found[1])

    def _extent(
        self, value: Expr, stored: frozenset[Formula], done: dict[Formula, tuple[int, int]]
    ) -> tuple[int, int]:
        """About the nodes and the depth of the expression as a tree, in which nothing is shared."""
        parts = [(0, 8)]
        for formula in (use.formula for use in uses_in(value)):
            if formula not in done:
                done[formula] = (1, 1) if formula in stored else self._extent(formula.body, stored, done)
            parts.append(done[formula])
        return 1 + sum(size for size, _ in parts), 1 + max(depth for _, depth in parts)

    def _read_node(self, use: Use) -> _Node:
        place, size = self._pictures.place(use), use.formula.stored_type.itemsize
        row = use.formula, place[ROW], place.get(CHANNEL)
        cycles = self._load_cycles(place[COLUMN], size)
        periods = 1, period(place[COLUMN], COLUMN)
        return _Node(cycles, (), frozenset({(row, size)}), frozenset(), periods)

    def _load_cycles(self, column: Expr, size: int) -> float:
        step = max(map(abs, linear(column).terms.values()), default=1)
        return (LOAD + SHUFFLE * (step > 1)) * size / self._vector_bytes

    def _operation_node(self, use: Use) -> _Node:
        if _has_long_index(use) and _has_long_index(use.formula.body):
            return _Node(NESTED_INDEX, (), frozenset(), frozenset(), (1, 1))
        formula, body = use.formula, self._pictures.graph.opened(use)
        operands = tuple(uses_in(body))
        if COLUMN not in body.variables:  # it is computed outside the loop
            return _Node(0, operands, frozenset(), frozenset(), (period(body, ROW), 1))
        size = max(each.stored_type.itemsize for each in (formula, *(u.formula for u in operands)))
        cycles, rows = 0.0, set()
        match body:
            case Load(array, indices) if all(map(is_index, indices)):
                axis = next(n for n, index in enumerate(indices) if COLUMN in index.variables)
                stride = self._pictures.nest.program.arrays[array].known_strides[axis]
                # Where channels are shuffled apart is not known yet, so that is not counted.
                cycles += self._load_cycles(indices[axis], size) if stride else GATHERED_LANE
                rows.add(((array, *(i for i in indices if COLUMN not in i.variables)), size))
            case Load():
                cycles += GATHERED_LANE
            case Op(name) | Raising(name) if name in OPERATORS:
                cycles += OPERATION * OPERATORS[name].cost * size / self._vector_bytes
            case Select():
                cycles += 2 * OPERATION * size / self._vector_bytes
            case Cast(value, dtype) if not (value.dtype.is_integer and dtype.is_integer):
                cycles += CONVERSION * size / self._vector_bytes
        # An integer is widened where it meets wider ones, wherever the source says so.
        widened = (u for u in operands if u.formula.stored_type.itemsize < size and COLUMN in u.variables)
        cycles += (
            sum(1 for each in widened if each.dtype is not BOOL) * CONVERSION * size / self._vector_bytes
        )
        own = (index for index in indices_in(body) if not any(index in each.indices for each in operands))
        bends = frozenset(bend for index in own for bend in _bends(index))
        return _Node(cycles, operands, frozenset(rows), bends, (period(body, ROW), period(body, COLUMN)))


@lru_cache(maxsize=1 << 10)
def _bends(index: Expr) -> list[Expr]:
    if is_straight(index, COLUMN) or period(index, COLUMN) > 1:
        return []
    tests = [n for n in walk(index) if isinstance(n, Op) and n.name in COMPARISONS and COLUMN in n.variables]
    return [*tests[:2]] or [index]


def _has_long_index(expr: Expr) -> bool:
    return any(index.size > SHORT_INDEX for index in indices_in(expr))


def _excess(size: int, depth: int) -> float:
    """Cycles that stand for passing the limits on an expression, which its subscripts make larger still."""
    return max(math.log(16 * size / limits.MAX_EXPRESSION_NODES), 0) + max(
        depth - limits.MAX_EXPRESSION_DEPTH, 0
    )
