"""Copies the operands of a register tile into the order in which it reads them."""

from __future__ import annotations

from polyopt.auto.analysis.contractions import Contraction, is_contiguous, is_overwritten, shared_operands
from polyopt.auto.analysis.strides import lanes, users
from polyopt.auto.cpu.prefetching import group_size, unroll_by
from polyopt.auto.plan import Plan
from polyopt.codegen.python import expression_text
from polyopt.model.expr import Expr, Load
from polyopt.model.program import Role
from polyopt.model.tree import Loop
from polyopt.schedule.handles import Halves, Loops

PACKED_TILES = 8


def is_read_in_place(plan: Plan, contraction: Contraction, operand: Expr, along: str | None = None) -> bool:
    """Whether an operand is used only once, or lies along an iterator, by default the innermost sum's."""
    if contraction.wide and contraction.iterators[contraction.wide] in operand.variables:
        return True
    is_plain = isinstance(operand, Load) and not is_overwritten(contraction, operand)
    if is_plain and not along and (contraction.is_streamed or _is_copy(plan, operand)):
        return True  # a few terms of a few rows
    return is_plain and is_contiguous(plan, operand, along or contraction.iterators[contraction.sums[-1]])


def _is_copy(plan: Plan, operand: Expr) -> bool:
    """Whether the schedule has already copied it, for one block of terms."""
    if not isinstance(operand, Load) or plan.nest.program.arrays[operand.array].role is not Role.TEMPORARY:
        return False
    writers = (user.name for user in users(plan, operand.array) if operand.array in user.arrays_written)
    return plan.nest.copies.issuperset(writers)


def pack(plan: Plan, contraction: Contraction, rows: Halves, columns: Halves, sums: list[Loop]) -> None:
    """The loops nest in the order: rows.outer, columns.outer, sums, rows.inner, columns.inner."""
    along_sum, along_column = (contraction.iterators[x] for x in (contraction.sums[-1], contraction.column))
    height, width = plan.loop(rows.inner).width, plan.loop(columns.inner).width
    block = next(reversed(plan.nest.outer_loops(plan.loop(rows.outer))), None)

    for operand in shared_operands(plan, contraction, of_columns=True):
        # The windows of a convolution overlap, so a copy would be many times the size of its source.
        if (len(sums) > 1 or contraction.wide or _is_copy(plan, operand)) and is_read_in_place(
            plan, contraction, operand, along_column
        ):
            continue
        if copy := _precompute(plan, operand, block, [columns.outer, *sums, columns.inner]):
            panels, *depths, vector = copy
            is_turned = is_contiguous(plan, operand, along_column) and plan.reorder(*depths, panels)
            plan.vectorize(vector, width)
            along = plan.loop(panels if is_turned else depths[-1])
            if size := group_size(plan, plan.loop(vector), width, along):
                unroll_by(plan, along, size)
    operands = shared_operands(plan, contraction, of_columns=False)
    copied = [operand for operand in operands if not is_read_in_place(plan, contraction, operand)]
    at, tiles = rows.outer, []
    along_row = contraction.iterators[contraction.row]
    # One tile's rows may be less than a cache line of each term. Then several tiles are packed at once.
    is_narrow = any(
        is_contiguous(plan, x, along_row) and not is_contiguous(plan, x, along_sum) for x in copied
    )
    if is_narrow and plan.extent(plan.loop(at)) != 1 and (halves := plan.split(at, PACKED_TILES)):
        at, tiles = halves.outer, [halves.inner]
    for operand in copied:
        by_rows = is_contiguous(plan, operand, along_sum)
        if copy := _precompute(
            plan, operand, at, [*tiles, *([rows.inner, *sums] if by_rows else [*sums, rows.inner])]
        ):
            if tiles and not by_rows:
                plan.reorder(*copy[1:-1], copy[0])
            plan.vectorize(copy[-1], 2 * lanes(plan, [contraction.statement]) if by_rows else height)


def _precompute(plan: Plan, operand: Expr, at: Loop | None, layout: list[Loop]) -> Loops | None:
    """The loops that fill the buffer, one for each of `layout`."""
    if copy := plan.precompute(expression_text(operand), at=at, layout=layout):
        plan.explain(f"{expression_text(operand)} is packed, so that the register tile reads it in order")
    return copy
