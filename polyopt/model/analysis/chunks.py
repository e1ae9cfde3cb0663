"""Finds the chunk of an axis that one run of a body keeps to, so that a loop over chunks can be parallel.

let p = c * w
for j in range(p, min(p + w, n)):        touches only the `w` elements from `c * w`
    out[j] = ...
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import islpy as isl

from polyopt.model.analysis.flat_subscripts import exact, row_lengths
from polyopt.model.expr import ZERO, Checked, Expr, Load, Var, all_of, const, loads, op
from polyopt.model.linear import linear, simplify
from polyopt.model.polyhedra.affine import SET, value_expr
from polyopt.model.program import Program
from polyopt.model.statement import ControlKind, Statement


def chunk_of(
    program: Program, members: Sequence[Statement], elements: Sequence[Load], axis: int
) -> tuple[Expr, ...]:
    """Its start and its length, or nothing. The first member is the body's header."""
    uses = [
        (member, index.position if isinstance(index := load.indices[axis], Checked) else index)
        for member in members
        for load in loads(*member.expressions)
        if load in elements
    ]
    for variable, product, length in _products(program, members):
        offset = _least_offset(program, *uses[0], variable)
        for first in dict.fromkeys([ZERO, offset or ZERO]):
            if all(_is_inside(program, *use, variable, product, first, length) for use in uses):
                return simplify(product + first), length
    return ()


def _products(program: Program, members: Sequence[Statement]) -> Iterator[tuple[Var, Expr, Expr]]:
    """The variables that hold a multiple of some length, and do so for a whole run."""
    header = members[0]
    for member in members:
        if member.control and member.control.kind is ControlKind.LET and not loads(*member.values):
            product = exact(member.values[0])
            if product.variables <= {*header.iterators, *program.sizes}:
                steps = (linear(product).terms.get(Var(name), 0) for name in header.iterators)
                for length in (*row_lengths(header, product), *(const(step) for step in steps if step > 1)):
                    yield Var(member.control.variable), product, length


def _column(statement: Statement, index: Expr, variable: Var, product: Expr) -> Expr:
    """How far the subscript is past the product, which it may have written out."""
    beyond = simplify(exact(index) - product)
    is_written_out = statement.scope.value(beyond) is not None and statement.scope.value(index) is None
    return beyond if is_written_out or variable.name not in statement.iterators else exact(index) - variable


def _is_inside(
    program: Program,
    statement: Statement,
    index: Expr,
    variable: Var,
    product: Expr,
    first: Expr,
    length: Expr,
) -> bool:
    column = _column(statement, index, variable, product)
    # A negative subscript would count from the end.
    is_forward = (
        op("ge", column + variable, ZERO) if variable.name in statement.iterators else op("ge", index, ZERO)
    )
    inside = statement.scope.where(
        all_of(op("ge", column, first), op("lt", column, first + length), is_forward)
    )
    return inside is not None and bool(statement.domain.intersect_params(program.context).is_subset(inside))


def _least_offset(program: Program, statement: Statement, index: Expr, variable: Var) -> Expr | None:
    """The least distance of the subscript from the variable, as an expression of sizes."""
    offset = statement.scope.value(exact(index) - variable) if variable.name in statement.iterators else None
    if offset is None:
        return None
    offsets = statement.domain.intersect_params(program.context).apply(isl.Map.from_pw_aff(offset))
    offsets = offsets.remove_divs()  # a constraint on a remainder is no bound
    return value_expr(offsets.dim_min(0)) if offsets.dim_has_lower_bound(SET, 0) else None
