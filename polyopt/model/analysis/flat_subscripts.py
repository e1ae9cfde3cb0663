"""Checked subscripts such as `i * n + j`, which are not affine but tell instances apart all the same.

If `i * n + j == p * n + q` and `j` is less than `n` from `q`, then `i == p` and `j == q`. Each pair of
references is read as a matrix of its own, so one array may have other rows in another nest.
"""

from __future__ import annotations

import operator
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce

import islpy as isl

from polyopt.model.expr import (
    FALSE,
    ONE,
    TRUE,
    ZERO,
    Checked,
    Expr,
    Load,
    Op,
    Raising,
    all_of,
    loads,
    op,
    operands,
    rewrite,
)
from polyopt.model.linear import linear, simplify
from polyopt.model.polyhedra.affine import Scope
from polyopt.model.statement import Hole, Statement

_ITSELF = "{ [x] -> [(x)] }"


def with_equal_rows(pairs: isl.Map, first: Statement, one: Load, second: Statement, other: Load) -> isl.Map:
    """The pairs of instances, without those in which the two elements are sure to differ."""
    for ours, theirs in zip(one.indices, other.indices, strict=True):
        if not (isinstance(ours, Checked) or isinstance(theirs, Checked)) or loads(ours, theirs):
            continue
        a, b = _Subscript.of(first, ours), _Subscript.of(second, theirs)
        if (equal := _equal(a, b)) is None:
            continue
        # A negative subscript is another name for an element.
        is_forward = [
            each.statement.scope.where(_is_forward(each.statement, each.first) if wraps else TRUE)
            for each, wraps in ((a, getattr(ours, "wraps", False)), (b, getattr(theirs, "wraps", False)))
        ]
        pairs = pairs.subtract(isl.Map.from_domain_and_range(*is_forward).subtract(equal))
    return pairs


def exact(index: Expr) -> Expr:
    """Without the tests for overflow, which leave no result that has wrapped round."""
    return rewrite(index, lambda n: n.plain if isinstance(n, Raising) and n.may_wrap == FALSE else n)


@dataclass(frozen=True)
class _Subscript:
    """It is one of `count` values from `first`."""

    statement: Statement
    first: Expr
    count: Expr = ONE

    @staticmethod
    def of(statement: Statement, index: Expr) -> _Subscript:
        index = index.position if isinstance(index, Checked) else index
        return _Subscript(
            statement, *map(exact, index.chunk if isinstance(index, Hole) and index.chunk else [index])
        )

    @property
    def values(self) -> isl.Map | None:
        """From each instance, if they are affine."""
        first, count = map(self.statement.scope.value, (self.first, self.count))
        if first is None or count is None:
            return None
        value = isl.PwAff(_ITSELF)
        return first.le_map(value).intersect(first.add(count).gt_map(value))

    def split(self, length: Expr) -> tuple[_Subscript, _Subscript]:
        row, column = _split(self.first, length)
        return _Subscript(self.statement, row), _Subscript(self.statement, column, self.count)


def _equal(a: _Subscript, b: _Subscript) -> isl.Map | None:
    """At least the pairs of instances at which the two are equal. None if that is not known."""
    if (here := a.values) is not None and (there := b.values) is not None:
        return here.apply_range(there.reverse())
    for length in (*row_lengths(a.statement, a.first), *row_lengths(b.statement, b.first)):
        (row, column), (other_row, other_column) = a.split(length), b.split(length)
        here, there = column.values, other_column.values
        is_fixed = length.variables.isdisjoint(a.statement.iterators + b.statement.iterators)
        if (
            here is not None
            and there is not None
            and is_fixed
            and (rows := _equal(row, other_row)) is not None
        ):
            x, reach = isl.PwAff(_ITSELF), Scope("", ("$column",)).value(length)
            is_far = x.add(reach).le_map(x).union(x.sub(reach).ge_map(x))
            same = rows.intersect(here.apply_range(there.reverse()))
            return same.union(here.apply_range(is_far).apply_range(there.reverse()))
    return None


def _is_forward(statement: Statement, index: Expr) -> Expr:
    """An affine condition under which the subscript is not negative."""
    if statement.scope.value(index) is not None:
        return op("ge", index, ZERO)
    for length in row_lengths(statement, index):
        row, column = _split(index, length)
        if statement.scope.value(column) is not None:
            return all_of(_is_forward(statement, row), op("ge", length, ZERO), op("ge", column, ZERO))
    return FALSE


def row_lengths(statement: Statement, index: Expr) -> Iterator[Expr]:
    """The factors that no loop changes, of the first term that is not affine."""
    scope = statement.scope
    term = next((term for term in linear(index).terms if scope.value(term) is None), None)
    for factor in operands(term, "mul") if isinstance(term, Op) and term.name == "mul" else ():
        if (
            factor.variables
            and factor.variables.isdisjoint(statement.iterators)
            and scope.value(factor) is not None
        ):
            yield factor


def _split(index: Expr, length: Expr) -> tuple[Expr, Expr]:
    """As `row * length + column`."""
    form = linear(index)
    row: Expr = ZERO
    for term, coefficient in linear(index).terms.items():
        if length in (factors := operands(term, "mul")) and len(factors) > 1:
            factors.remove(length)
            form, row = form.without(term), row + reduce(operator.mul, factors, ONE) * coefficient
    return simplify(row), form.expr()
