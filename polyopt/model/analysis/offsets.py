"""Checked subscripts that are a column past an offset, such as `start[r] + j` or `i * (i + 1) // 2 + j`.

Instances with one offset meet only if their columns are equal. Where data gives the offset and it is written
between two instances, their dependences on that write keep them in order anyway. An offset that grows from
row to row by more than the columns differ, as in a packed triangle, keeps the rows apart too.
"""

from __future__ import annotations

from dataclasses import dataclass

import islpy as isl

from polyopt.model.analysis.flat_subscripts import exact
from polyopt.model.expr import (
    ONE,
    ZERO,
    Checked,
    Const,
    Expr,
    Load,
    Op,
    Var,
    all_of,
    any_of,
    const,
    loads,
    op,
    substitute,
)
from polyopt.model.linear import Linear, constant_value, linear, simplify, step_along
from polyopt.model.polyhedra.affine import IN, OUT, Scope
from polyopt.model.statement import Statement


@dataclass(frozen=True)
class _Subscript:
    offset: Linear  # what is not affine, with the terms in the same iterators
    column: Expr
    rows: tuple[str, ...]  # those iterators

    @staticmethod
    def of(statement: Statement, index: Checked) -> _Subscript:
        form = linear(exact(index.position))
        moving = frozenset().union(*(t.variables for t in form.terms if statement.scope.value(t) is None))
        rows = tuple(name for name in statement.iterators if name in moving)
        offset = Linear(
            {
                t: c
                for t, c in form.terms.items()
                if statement.scope.value(t) is None or t in set(map(Var, rows))
            }
        )
        return _Subscript(offset, (form - offset).expr(), rows)


def with_equal_offsets(
    pairs: isl.Map, first: Statement, one: Load, second: Statement, other: Load
) -> isl.Map:
    """The pairs of instances, without those in which the two elements are sure to differ."""
    for ours, theirs in zip(one.indices, other.indices, strict=True):
        if type(ours) is not Checked or type(theirs) is not Checked:
            continue
        a, b = _Subscript.of(first, ours), _Subscript.of(second, theirs)
        is_moving = not (a.column.variables | b.column.variables).isdisjoint(
            first.iterators + second.iterators
        )
        if not is_moving or not a.offset.terms or (a.offset, a.rows) != (b.offset, b.rows):
            continue
        # The second instance's variables get other names, so that one condition can speak of both.
        twins: dict[str, Expr] = {name: Var(f"{name}$") for name in second.iterators}
        scope = Scope("", (*first.iterators, *(f"{name}$" for name in second.iterators)))
        wraps = ours.wraps or theirs.wraps
        apart = scope.where(_are_apart(a, b, twins, ours.extent if wraps else None, first))
        if apart is not None:
            relation = isl.Map.from_range(apart).move_dims(IN, 0, OUT, 0, len(first.iterators))
            relation = relation.set_tuple_id(IN, first.domain.get_tuple_id())
            pairs = pairs.subtract(relation.set_tuple_id(OUT, second.domain.get_tuple_id()))
    return pairs


def _are_apart(
    a: _Subscript, b: _Subscript, twins: dict[str, Expr], period: Expr | None, first: Statement
) -> Expr:
    """With a `period`, a negative subscript is another name for the element so much further on."""
    gap = a.column - substitute(b.column, twins)
    same_row = all_of(*(op("eq", Var(name), twins[name]) for name in a.rows), op("ne", gap, ZERO))
    growth = _growth(a.offset, a.rows[0]) if len(a.rows) == 1 else None
    if growth is None or first.scope.value(growth) is None:
        return same_row if period is None else all_of(same_row, op("lt", op("abs", gap), period))
    (name,) = a.rows
    row, other = Var(name), twins[name]

    def grows(low: Expr, high: Expr) -> Expr:
        """From one row up to another. The growth is affine, so its ends tell."""
        return all_of(*(op("ge", substitute(growth, {name: end}), ZERO) for end in (low, high - 1)))

    def is_before(low: Expr, high: Expr, ahead: Expr) -> Expr:
        return all_of(op("lt", low, high), grows(low, high), op("lt", ahead, substitute(growth, {name: low})))

    def is_forward(at: Expr, column: Expr) -> Expr:
        least = first.domain.dim_min_val(first.iterators.index(name))
        origin = const(least.to_python()) if least.is_int() else ZERO
        start = simplify(substitute(a.offset.expr(), {name: origin}))
        is_past_start = any_of(op("eq", at, origin), all_of(op("gt", at, origin), grows(origin, at)))
        return all_of(is_past_start, op("ge", start + column, ZERO))

    apart = any_of(same_row, is_before(row, other, gap), is_before(other, row, -gap))
    if period is None:
        return apart
    return all_of(apart, is_forward(row, a.column), is_forward(other, substitute(b.column, twins)))


def rising_rows(statement: Statement, index: Checked) -> tuple[Var, Expr, Expr] | None:
    """The row, the offset and the column of a subscript into a packed triangle, if later rows start later."""
    found = _Subscript.of(statement, index)
    growth = _growth(found.offset, found.rows[0]) if len(found.rows) == 1 else None
    rises = growth and statement.scope.where(op("ge", growth, ZERO))
    if rises is None or not statement.domain.is_subset(rises):
        return None
    return Var(found.rows[0]), found.offset.expr(), found.column


def _growth(offset: Linear, row: str) -> Expr | None:
    """How much further on the next row starts, if the offset has a triangular number in it."""
    total, is_triangular = Linear({}), False
    for term, coefficient in offset.terms.items():
        step: Expr | None = None
        match term:
            case _ if loads(term):
                return None
            case Var():
                step = ONE
            case Op("floordiv" | "truncdiv", (Op("mul", (one, other)), Const(2))):
                difference = constant_value(other - one)
                if difference in (1, -1) and (slope := step_along(one, row)) in (1, -1):
                    least = one if difference == 1 else other  # the term is least * (least + 1) / 2
                    step, is_triangular = least + 1 if slope == 1 else -least, True
            case Op("mul", args):
                for moving, fixed in args, args[::-1]:
                    if row not in fixed.variables and (slope := step_along(moving, row)):
                        step = fixed * slope
        if step is None:
            return None
        total += linear(step) * coefficient
    return total.expr() if is_triangular else None
