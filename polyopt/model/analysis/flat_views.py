"""Makes one axis of two, where a loop walks them as one and so would divide for each element.

    A[k // n, k % n]      ->      A[0, k]                  A[i, j]      ->      A[0, i * n + j]

As with collapsed loops, the result is a program on views of the same memory, if the rows have no gaps.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from polyopt.model.analysis.conditions import stride_of
from polyopt.model.analysis.ranges import LARGEST_OPTIMISED_SIZE
from polyopt.model.expr import (
    ONE,
    ZERO,
    Checked,
    Const,
    Expr,
    Load,
    Op,
    Proven,
    Raising,
    Var,
    all_of,
    any_of,
    const,
    loads,
    op,
    rewrite,
    walk,
)
from polyopt.model.linear import simplify
from polyopt.model.program import Array, Program, Role, fresh_name
from polyopt.model.statement import Statement


def with_flat_views(program: Program) -> tuple[Program, list[Expr]]:
    """The program with such axes merged, and the conditions on the sizes and strides of a call to it."""
    conditions: list[Expr] = []
    for name in program.arrays:
        array = program.arrays[name]
        for outer in (
            range(array.rank - 1) if array.contiguous_axis == array.rank - 1 and not array.flat else ()
        ):
            if lengths := _row_lengths(program, program.arrays[name], outer):
                program, needed = _merged(program, program.arrays[name], outer, lengths)
                conditions += needed
    return program, conditions


def _references(program: Program, array: Array) -> Iterator[tuple[Statement, Load]]:
    return (
        (s, load) for s in program.statements for load in loads(*s.expressions) if load.array == array.name
    )


def _unchecked(index: Expr) -> Expr:
    index = index.position if isinstance(index, Checked) else index
    return index.plain if isinstance(index, Raising) else index


def _position(load: Load, outer: int) -> tuple[Expr, Expr] | None:
    """The `k` and the `n` of subscripts `k // n` and `k % n`."""
    row, column = map(_unchecked, load.indices[outer : outer + 2])
    match column:
        case Op("mod", (_, Const(length) as divisor)) if not loads(row, column):
            position = simplify(row * length + column)
            is_whole = not any(isinstance(node, Op) and node.name == "mod" for node in walk(position))
            return (position, divisor) if is_whole else None
        case Op("mod", args) if isinstance(row, Op) and (row.name, row.args) == ("floordiv", args):
            return args[0], args[1]
    return None


def _row_lengths(program: Program, array: Array, outer: int) -> set[Expr]:
    """The divisors, if the statements that divide do as much work as any other that uses the array."""
    lengths, dividing, others = set(), 0, 0
    for statement, load in _references(program, array):
        found = _position(load, outer)
        if found and found[1].variables <= {*program.sizes} and not loads(found[1]):
            lengths.add(found[1])
            dividing = max(dividing, len(statement.iterators))
        else:
            others = max(others, len(statement.iterators))
    is_fixed = all(extent.variables <= {*program.sizes} for extent in array.shape)
    is_light = others <= max(dividing + array.rank - 1, array.rank)
    return lengths if is_fixed and is_light and not array.expanded else set()


def _merged(program: Program, array: Array, outer: int, lengths: set[Expr]) -> tuple[Program, list[Expr]]:
    rows, columns = array.shape[outer : outer + 2]
    product, derived = simplify(rows * columns), dict(program.derived)
    total = next((Var(name) for name, value in derived.items() if value == product), product)
    if isinstance(total, Op) and not (isinstance(rows, Const) or isinstance(columns, Const)):
        derived[name := fresh_name("elements", program.names)] = product
        total = Var(name)
    conditions = [op("eq", length, columns) for length in sorted(lengths - {columns}, key=repr)]
    conditions += (
        op("le", product, const(LARGEST_OPTIMISED_SIZE)),
        op("ge", rows, ZERO),
        op("gt", columns, ZERO),
    )
    if array.role is not Role.TEMPORARY:
        is_next = op("eq", stride_of(array.name, outer), stride_of(array.name, outer + 1) * columns)
        conditions.append(any_of(is_next, op("le", rows, ONE)))

    def flat(statement: Statement, load: Expr) -> Expr:
        if not isinstance(load, Load) or load.array != array.name:
            return load
        row, column = load.indices[outer : outer + 2]
        found = _position(load, outer)
        is_flat = found is not None and found[1] in lengths
        position = found[0] if found and is_flat else simplify(row * columns + column)
        index: Expr = position
        if not (isinstance(position, Checked) and position.extent == total):
            inside = statement.scope.where(all_of(op("ge", position, ZERO), op("lt", position, total)))
            reached = statement.domain.intersect_params(program.context)
            test = row if isinstance(row, Checked) and is_flat else None
            if inside is None or (test and not reached.is_subset(inside)):
                is_safe = all(isinstance(e, Proven) or not isinstance(e, Checked) for e in (row, column))
                index = (Proven if is_safe else Checked)(
                    position, total, bool(test and test.wraps), array.name, statement.location
                )
        return load.with_children((*load.indices[:outer], ZERO, index, *load.indices[outer + 2 :]))

    def changed(statement: Statement) -> Statement:
        if array.name not in statement.arrays_read | statement.arrays_written:
            return statement
        return statement.rewritten(lambda expr: rewrite(expr, lambda node: flat(statement, node)))

    shape = (*array.shape[:outer], ONE, total, *array.shape[outer + 2 :])
    result = replace(
        program,
        arrays={**program.arrays, array.name: replace(array, shape=shape)},
        sizes=tuple(dict.fromkeys([*program.sizes, *derived])),
        derived=derived,
        statements=tuple(map(changed, program.statements)),
        fallback=None,
        stepwise=None,
    )
    return result, conditions
