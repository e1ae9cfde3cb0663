"""Computes on complex numbers, and other pairs, as they lie in memory where both parts are worked out alike.

    z[2i], z[2i + 1] = a * c - b * d, a * d + b * c      ->      z[2i..] = ab * cc + ba * (-d)d

Taking the parts apart and weaving them together again moves elements across the whole register. A copy or a
swap within each pair costs less, and often none is needed.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace

from polyopt.codegen import ir
from polyopt.codegen.backend import Backend
from polyopt.codegen.lanes import distance
from polyopt.model.expr import ZERO, Cast, Const, Expr, Load, Op, const, loads, may_fault, op, walk
from polyopt.model.linear import linear
from polyopt.model.program import Array

_ARITHMETIC = ("add", "sub", "mul", "div", "muladd", "neg")
_COST_OF_WEAVING = 3  # operations, for the two registers of a load or a store


class _Unlike(Exception):
    pass


def keep_pairs_interleaved(function: ir.Function, backend: Backend) -> ir.Block:
    def in_block(block: ir.Block) -> ir.Block:
        return tuple(_joined(tuple(map(visit, block)), function.arrays))

    def visit(node: ir.Stmt) -> ir.Stmt:
        is_masked = ir.is_masked(node) or (isinstance(node, ir.While) and node.lanes > 1)
        return node if is_masked else ir.map_blocks(node, in_block)

    return in_block(function.body)


def _joined(block: ir.Block, arrays: Mapping[str, Array]) -> Iterator[ir.Stmt]:
    pending = list(reversed(block))
    while pending:
        node = pending.pop()
        if not isinstance(node, ir.Assign) or node.targets[0].lanes == 1:
            yield node
        elif len(node.targets) == 2:
            yield _interleaved(node, arrays) or node
        elif pending and (both := _at_once(node, pending[-1])) and (new := _interleaved(both, arrays)):
            pending.pop()
            yield new
        else:
            yield node


def _at_once(first: ir.Assign, second: ir.Stmt) -> ir.Assign | None:
    if not isinstance(second, ir.Assign) or len(first.targets) + len(second.targets) != 2:
        return None
    (target,) = first.targets
    read = (each for each in loads(*second.values) if each not in second.targets)
    if not isinstance(target, Load) or any(each.array == target.array for each in read):
        return None
    return replace(first, targets=first.targets + second.targets, values=first.values + second.values)


def _interleaved(step: ir.Assign, arrays: Mapping[str, Array]) -> ir.Assign | None:
    even, odd = step.targets
    if not (isinstance(even, Load) and isinstance(odd, Load) and even.dtype.is_float) or may_fault(
        *step.values
    ):
        return None
    pairs = _Pairs([each for each in loads(even, odd, *step.values) if each.lanes > 1], arrays)
    try:
        if pairs.place(even) != (even, 0) or pairs.place(odd) != (even, 1):
            return None
        target, value = pairs.joined(even, odd), pairs.joined(*step.values)
    except _Unlike:
        return None
    woven = 1 + len({pairs.place(each)[0] for each in loads(*step.values) if each.lanes > 1})
    if 2 * _operations(value) > _operations(*step.values) + _COST_OF_WEAVING * woven:
        return None
    return replace(step, targets=(target,), values=(value,), reduction=None)


def _operations(*values: Expr) -> int:
    """On data in vectors."""
    nodes = (
        node for node in walk(*values) if isinstance(node, Op | Cast | ir.Shuffle) and node.dtype.is_float
    )
    return sum(any(each.lanes > 1 for each in loads(node)) for node in nodes)


class _Pairs:
    """Both elements of a pair must be among those used, so that nothing more is read."""

    def __init__(self, elements: list[Load], arrays: Mapping[str, Array]) -> None:
        self._arrays, self._lanes = arrays, elements[0].lanes
        self._places: dict[Load, tuple[Load, int]] = {}
        self._done: dict[tuple[Expr, Expr], Expr | None] = {}
        strided = [each for each in elements if self._is_strided(each)]
        for one in sorted(strided, key=lambda each: linear(each.indices[-1]).constant):
            free = (each for each in strided if each not in self._places)
            other = next((each for each in free if distance(one, each, arrays[one.array]) == 1), None)
            if other is not None and one not in self._places:
                self._places |= {one: (one, 0), other: (one, 1)}

    def _is_strided(self, element: Load) -> bool:
        *rows, column = element.indices
        form, lanes = linear(column), ir.Lanes(self._lanes)
        is_last = self._arrays[element.array].contiguous_axis == len(rows)
        others = (*rows, *form.without(lanes).terms)
        return is_last and form.terms.get(lanes) == 2 and all(each.lanes == 1 for each in others)

    def place(self, element: Load) -> tuple[Load, int]:
        """The first of its pair, and which of the two it is."""
        if element not in self._places:
            raise _Unlike
        return self._places[element]

    def joined(self, even: Expr, odd: Expr) -> Expr:
        """One vector of twice the lanes, which are these two's in turn."""
        if (even, odd) not in self._done:
            self._done[even, odd] = None
            self._done[even, odd] = self._joined(even, odd)
        if (found := self._done[even, odd]) is None:
            raise _Unlike
        return found

    def _joined(self, even: Expr, odd: Expr) -> Expr:
        if even.dtype is not odd.dtype or not even.dtype.is_float:
            raise _Unlike
        if even.lanes == odd.lanes == 1:
            is_even = op("eq", op("and", ir.Lanes(2 * self._lanes), const(1)), ZERO)
            return even if even == odd else ir.Blend(is_even, even, odd)
        match even, odd:
            case Load() as one, Load() as other:
                return self._loaded(one, other)
            case Op("add", terms), Op("add", others):
                return self._cheaper_sum(terms, others)
            case Op(name, args), Op(other_name, others) if name == other_name and name in _ARITHMETIC:
                return even.with_children(tuple(map(self.joined, args, others)))
            case (Op("sub", _), Op("add", _)) | (Op("add", _), Op("sub", _)):
                return self.joined(_as_sum(even), _as_sum(odd))
            case Op("neg", (value,)), _:
                return self.joined(value, odd) * self.joined(const(-1, odd.dtype), const(1, odd.dtype))
            case _, Op("neg", (value,)):
                return self.joined(even, value) * self.joined(const(1, odd.dtype), const(-1, odd.dtype))
            case Cast(one), Cast(other):
                return even.with_children((self.joined(one, other),))
        raise _Unlike

    def _cheaper_sum(self, terms: tuple[Expr, ...], others: tuple[Expr, ...]) -> Expr:
        sums = []
        for order in others, others[::-1]:
            with suppress(_Unlike):
                sums.append(op("add", *map(self.joined, terms, order)))
        if not sums:
            raise _Unlike
        return min(sums, key=_operations)

    def _loaded(self, even: Load, odd: Load) -> Expr:
        (first, one), (second, other) = self.place(even), self.place(odd)
        if first != second:
            raise _Unlike
        start = linear(first.indices[-1]).without(ir.Lanes(self._lanes)).expr()
        whole = first.with_children((*first.indices[:-1], start + ir.Lanes(2 * self._lanes)))
        chosen = tuple(2 * n + part for n in range(self._lanes) for part in (one, other))
        return whole if (one, other) == (0, 1) else ir.Shuffle((whole,), chosen)


def _as_sum(value: Expr) -> Expr:
    match value:
        case Op("sub", (first, second)):
            return first + _negated(second)
    return value


def _negated(value: Expr) -> Expr:
    """A scalar factor takes the sign for nothing. Adding -0.0 is how a product is kept from being fused."""
    match value:
        case Op("mul", (x, y, *rest)) | Op("muladd", (x, y, *rest)) if 1 in (x.lanes, y.lanes):
            if all(isinstance(each, Const) and str(each.value) == "-0.0" for each in rest):
                return value.with_children((-x, y, *rest) if x.lanes == 1 else (x, -y, *rest))
    return -value
