"""Bounds such as `c * width`, which are not affine but have affine limits.

If `c < n // width`, then `c * width` lies from 0 to `n - width`. A slice from there needs no clamping.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from polyopt.frontends.python.emit.emitter import Emitter
from polyopt.frontends.python.values.python_numbers import PythonOp, unmarked
from polyopt.model.expr import ONE, ZERO, Const, Expr, Op, Select, Var, all_of, const, op, replace_nodes
from polyopt.model.linear import linear, simplify


@dataclass(frozen=True)
class Chunk:
    """`product` is a row's number times a length. Its limits are affine, and the upper may be unknown."""

    product: Expr
    low: Expr
    high: Expr | None
    lengths: frozenset[str] = frozenset()  # the sizes that say how the whole is divided


class Bound:
    """An integer as a sum of affine terms and chunks, and perhaps of others."""

    def __init__(self, out: Emitter, value: Expr) -> None:
        self._out = out
        self.chunks: list[Chunk] = []
        self.value = self._multiplied_out(value)

    def _multiplied_out(self, value: Expr) -> Expr:
        builder = self._out.builder
        if (affine := builder.affine(value, self._out.location)) is not None:
            return affine
        if isinstance(value, Op) and value.name in ("add", "sub", "min", "max"):
            return value.with_children(tuple(map(self._multiplied_out, value.args)))
        if not (isinstance(value, Op) and value.name == "mul"):
            return value
        row, length = (builder.affine(arg, self._out.location) for arg in value.args)
        if row is None or length is None:
            return value
        row, length = (length, row) if builder.is_of_sizes(row) else (row, length)
        first = linear(row).constant
        row = simplify(row - first)
        if (chunk := _chunk(self._out, value.with_children((row, length)), row, length)) is None:
            return value
        self.chunks.append(chunk)
        return chunk.product + length * first if first else chunk.product

    def limit(self, is_upper: bool) -> Expr | None:
        """An affine one, if it is a sum."""
        form = linear(self.value)
        for chunk in dict.fromkeys(self.chunks):
            factor = form.terms.get(chunk.product, 0)
            if (end := chunk.high if is_upper == (factor > 0) else chunk.low) is None:
                return None
            form = form.without(chunk.product) + linear(end) * factor
        return limit if self._out.builder.is_affine(limit := form.expr()) else None

    def stays_below(self, extent: Expr) -> bool:
        """Whether it is at most the extent. A limit that a last, short chunk would pass is not assumed."""
        if (high := self.limit(is_upper=True)) is None:
            return False
        is_ragged = any(high.variables & chunk.lengths for chunk in self.chunks)
        return (self._out.builder.holds if is_ragged else self._out.try_assume)(op("le", high, extent))

    def affine(self, name: str) -> Expr:
        """With a variable for each part that is not affine."""
        variables = {chunk.product: self._variable(chunk, name) for chunk in self.chunks}
        return self._out.affine(replace_nodes(self.value, variables), name)

    def _variable(self, chunk: Chunk, name: str) -> Expr:
        def limits(start: Var) -> Expr:
            return all_of(op("ge", start, chunk.low), op("le", start, chunk.high or start))

        return self._out.let(chunk.product, name, lambda start: simplify(limits(start)))


def _chunk(out: Emitter, product: Expr, row: Expr, length: Expr) -> Chunk | None:
    builder = out.builder
    if not (builder.holds(op("ge", row, ZERO)) and out.try_assume(op("ge", length, ZERO))):
        return None
    low = length if builder.holds(op("ge", row, ONE)) else ZERO
    for total, rows, sizes in _divisions(out, length):
        for spare in 1, 0:
            if builder.holds(op("le", row + spare, rows)):
                return Chunk(product, low, simplify(total - length * spare), sizes)
    return Chunk(product, low, None) if isinstance(product, PythonOp) else None  # NumPy's may wrap round


def _divisions(out: Emitter, length: Expr) -> Iterator[tuple[Expr, Expr, frozenset[str]]]:
    """Each total that is known to hold some number of rows of this length, and the sizes in those two."""
    match unmarked(length):
        case Op("floordiv", (total, Const(count))) if count > 0 and linear(total).constant <= 0:
            yield total, const(count), frozenset()
    for name, value in list(out.builder.derived.items()):
        match unmarked(value):
            case Select(_, Op("floordiv", (total, divisor)), Const(0)):
                factors = [Var(name), simplify(divisor)]
            case Op("mul", args):
                total, divisor, factors = Var(name), ONE, [simplify(arg) for arg in args]
            case _:
                continue
        if length in factors and all(map(out.builder.is_affine, (total, *factors))):
            rows = factors[1 - factors.index(length)]
            if out.try_assume(op("gt", divisor, ZERO)):
                yield total, rows, rows.variables | length.variables
