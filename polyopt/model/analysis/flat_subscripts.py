"""Checked subscripts such as `i * n + j`, which are not affine but tell instances apart all the same.

If `i * n + j == p * n + q` and `j` is less than `n` from `q`, then `i == p` and `j == q`. Each pair of
references is read as a matrix of its own, so one array may have other rows in another nest.
"""

from __future__ import annotations

import operator
from collections.abc import Iterator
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
from polyopt.model.statement import Statement


def with_equal_rows(pairs: isl.Map, first: Statement, one: Load, second: Statement, other: Load) -> isl.Map:
    """The pairs of instances, without those in which the two elements are sure to differ."""
    for ours, theirs in zip(one.indices, other.indices, strict=True):
        if not (isinstance(ours, Checked) or isinstance(theirs, Checked)) or loads(ours, theirs):
            continue
        a, b = (_plain(each) for each in (ours, theirs))
        if (equal := _equal(first, a, second, b)) is None:
            continue
        # A negative subscript is another name for an element.
        is_forward = [
            statement.scope.where(_is_forward(statement, plain) if getattr(index, "wraps", False) else TRUE)
            for statement, index, plain in ((first, ours, a), (second, theirs, b))
        ]
        pairs = pairs.subtract(isl.Map.from_domain_and_range(*is_forward).subtract(equal))
    return pairs


def _plain(index: Expr) -> Expr:
    index = index.index if isinstance(index, Checked) else index
    return rewrite(index, lambda n: n.plain if isinstance(n, Raising) and n.may_wrap == FALSE else n)


def _equal(first: Statement, a: Expr, second: Statement, b: Expr) -> isl.Map | None:
    """At least the pairs of instances at which the two are equal. None if that is not known."""
    here, there = first.scope.value(a), second.scope.value(b)
    if here is not None and there is not None:
        return here.eq_map(there)
    for length in (*_lengths(first, a), *_lengths(second, b)):
        (row, column), (other_row, other_column) = _split(a, length), _split(b, length)
        here, there = first.scope.value(column), second.scope.value(other_column)
        if (
            here is None
            or there is None
            or not length.variables.isdisjoint(first.iterators + second.iterators)
        ):
            continue
        if (rows := _equal(first, row, second, other_row)) is not None:
            reach = first.scope.value(length)
            is_far = here.add(reach).le_map(there).union(here.sub(reach).ge_map(there))
            return rows.intersect(here.eq_map(there)).union(is_far)
    return None


def _is_forward(statement: Statement, index: Expr) -> Expr:
    """An affine condition under which the subscript is not negative."""
    if statement.scope.value(index) is not None:
        return op("ge", index, ZERO)
    for length in _lengths(statement, index):
        row, column = _split(index, length)
        if statement.scope.value(column) is not None:
            return all_of(_is_forward(statement, row), op("ge", length, ZERO), op("ge", column, ZERO))
    return FALSE


def _lengths(statement: Statement, index: Expr) -> Iterator[Expr]:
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
