"""Copies the operands of a register tile into the order in which it reads them."""

from __future__ import annotations

from polyopt.auto.analysis.contractions import Contraction, shared_operands
from polyopt.auto.analysis.strides import lanes, stride
from polyopt.auto.cpu.prefetching import group_size, unroll_by
from polyopt.auto.plan import Plan
from polyopt.codegen.python import expression_text
from polyopt.model.expr import Expr, Load, loads


def is_read_in_place(plan: Plan, contraction: Contraction, operand: Expr, along: str | None = None) -> bool:
    """Whether an operand is already in order along an iterator, by default the innermost sum's."""
    is_plain = isinstance(operand, Load) and operand.array not in contraction.statement.arrays_written
    return is_plain and is_contiguous(plan, operand, along or contraction.iterators[contraction.sums[-1]])


def is_contiguous(plan: Plan, operand: Expr, iterator: str) -> bool:
    return all(stride(plan, element, iterator) <= 1 for element in loads(operand))


def pack(plan: Plan, contraction: Contraction) -> None:
    """The statement's loops now end in: row tiles, column tiles, the sums, rows, columns."""
    name, count = contraction.statement.name, len(contraction.sums)
    path = plan.nest.paths[name]
    *above, row_tiles, column_tiles = (f"{name}.{loop.name}" for loop in path[: -2 - count])
    *sums, rows, columns = (f"{name}.{loop.name}" for loop in path[-2 - count :])
    along_sum, along_column = (
        contraction.iterators[loop] for loop in (contraction.sums[-1], contraction.column)
    )
    width = lanes(plan, [contraction.statement])

    for operand in shared_operands(plan, contraction, of_columns=True):
        # The windows of a convolution overlap, so a copy would be many times the size of its source.
        if count > 1 and is_read_in_place(plan, contraction, operand, along_column):
            continue
        copy = _precompute(plan, operand, above[-1] if above else None, [column_tiles, *sums, columns])
        if copy and is_contiguous(plan, operand, along_column):
            plan.take("reorder", *(_in(copy, loop) for loop in (*sums, column_tiles)))
        if copy:
            plan.take("vectorize", _in(copy, columns), path[-1].width)
            along, vector = plan.nest.paths[copy][-2:]
            if size := group_size(plan, vector, path[-1].width, along):
                unroll_by(plan, along, size)
    for operand in shared_operands(plan, contraction, of_columns=False):
        if is_read_in_place(plan, contraction, operand):
            continue
        by_rows = is_contiguous(plan, operand, along_sum)
        copy = _precompute(plan, operand, row_tiles, [rows, *sums] if by_rows else [*sums, rows])
        if copy and by_rows:
            plan.take("vectorize", _in(copy, sums[-1]), 2 * width)
        elif copy:
            plan.take("vectorize", _in(copy, rows), path[-2].width)


def _precompute(plan: Plan, operand: Expr, at: str | None, layout: list[str]) -> str | None:
    """The name of the statement that fills the buffer, if there can be one."""
    before = set(plan.nest.paths)
    if not plan.take("precompute", expression_text(operand), at=at, layout=layout):
        return None
    plan.explain(f"{expression_text(operand)} is packed, so that the register tile reads it in order")
    return next(name for name in plan.nest.paths if name not in before)


def _in(statement: str, loop: str) -> str:
    return f"{statement}.{loop.rpartition('.')[2]}"
