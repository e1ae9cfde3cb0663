"""Treats a one-dimensional argument that is subscripted like `A[i * n + j]` as the matrix that it holds."""

from __future__ import annotations

from collections.abc import Container, Sequence
from dataclasses import replace

from polyopt.frontends.blocks import Region
from polyopt.frontends.delinearize import Use, column_in_range, row_lengths, split
from polyopt.model.analysis.conditions import byte_stride
from polyopt.model.expr import Checked, Expr, Load, Var, loads, negation, replace_nodes, walk
from polyopt.model.linear import linear
from polyopt.model.polyhedra.affine import Scope, set_expr, size_names
from polyopt.model.program import Array, Program, Role
from polyopt.model.statement import Statement

_MOST_FIELDS = 4  # elements that one iteration takes


def with_rows(program: Program, kept: Container[str] = (), closed_forms: bool = False) -> Program:
    """The program with affine subscripts in place of checked ones, where added `conditions` allow that.

    The `kept` arguments stay as they are. If subscripts are `closed_forms`, the source has said nothing of
    rows, and they are assumed only where a counter plainly runs along one.
    """
    returned = {*program.results, *(each.array for some in program.alternatives.values() for each in some)}
    for array in program.arrays.values():
        if (
            array.role is Role.ARGUMENT
            and array.rank == 1
            and not array.strides
            and array.name not in returned
            and array.name not in kept
            and byte_stride(array, 0) not in program.derived.values()
        ):
            program = _delinearised(program, array, closed_forms) or program
    return program


def _delinearised(program: Program, array: Array, closed_forms: bool) -> Program | None:
    references = [
        (s, load) for s in program.statements for load in loads(*s.expressions) if load.array == array.name
    ]
    if not any(isinstance(load.indices[0], Checked) for _, load in references):
        return None
    uses = [Use(_unchecked(load.indices[0]), _region(statement)) for statement, load in references]
    if any(loads(use.index) for use in uses):
        return None
    lengths = row_lengths(uses)
    if not lengths or any(Scope().value(length) is None for length in lengths):
        return None
    conditions: list[Expr] = []
    elements: dict[str, dict[Load, Load]] = {statement.name: {} for statement in program.statements}
    for (statement, load), use in zip(references, uses, strict=True):
        elements[statement.name][load] = element = array.at(*_subscripts(use, lengths, conditions))
        if closed_forms and not _runs_along_row(element.indices[-1], statement):
            return None
    result = replace(
        program,
        arrays={**program.arrays, array.name: replace(array, shape=(*array.shape, *lengths), flat=True)},
        statements=tuple(_rewritten(s, elements[s.name]) for s in program.statements),
        conditions=tuple(dict.fromkeys([*program.conditions, *conditions])),
    )
    # The array's own size now counts rows, so nothing may take it for the length.
    return None if _uses_length(result, array) else result


def _runs_along_row(column: Expr, statement: Statement) -> bool:
    """Any other size or a large number in it is where the counter starts, which may be anywhere."""
    known = {*statement.iterators, *size_names(statement.domain)}
    is_moving = not column.variables.isdisjoint(statement.iterators)
    return is_moving and column.variables <= known and abs(linear(column).constant) <= _MOST_FIELDS


def _unchecked(index: Expr) -> Expr:
    return index.index if isinstance(index, Checked) else index


def _region(statement: Statement) -> Region:
    return Region(statement.iterators, statement.domain.reset_tuple_id())


def _subscripts(use: Use, lengths: Sequence[Expr], conditions: list[Expr]) -> list[Expr]:
    index, columns = use.index, []
    for length in reversed(lengths):
        parts = split(Use(index, use.region), length)
        assert parts is not None
        index, column = parts
        strays = use.region.where(negation(column_in_range(column, length))).points.params()
        if not strays.is_empty():
            conditions.append(set_expr(strays.complement()))
        columns.append(column)
    return [index, *reversed(columns)]


def _rewritten(statement: Statement, elements: dict[Load, Load]) -> Statement:
    return statement.rewritten(lambda expr: replace_nodes(expr, elements)) if elements else statement


def call_expressions(program: Program) -> list[Expr]:
    """What a call evaluates outside the statements, apart from shapes."""
    exprs = [*program.derived.values(), *program.conditions, *(r.condition for r in program.requirements)]
    return exprs + [e for some in program.alternatives.values() for each in some for e in each.expressions]


def _uses_length(program: Program, array: Array) -> bool:
    (size,) = array.shape
    assert isinstance(size, Var)
    exprs = call_expressions(program)
    exprs += [
        extent for other in program.arrays.values() if other.name != array.name for extent in other.shape
    ]
    exprs += [*program.arrays[array.name].shape[1:], *(e for s in program.statements for e in s.expressions)]
    return size in walk(*exprs) or any(size.name in size_names(s.domain) for s in program.statements)
