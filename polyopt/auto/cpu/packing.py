"""Copies the operands of a register tile into the order in which it reads them."""

from __future__ import annotations

import math

from polyopt.auto.analysis.contractions import Contraction, is_contiguous, is_overwritten, shared_operands
from polyopt.auto.analysis.strides import lanes
from polyopt.auto.cpu.prefetching import group_size, unroll_by
from polyopt.auto.plan import Plan
from polyopt.codegen.python import expression_text
from polyopt.model.expr import Expr, Load
from polyopt.model.program import Role
from polyopt.model.tree import Loop
from polyopt.schedule.handles import Halves, Loops

PACKED_TILES = 8
FEW_TERMS = 64


def is_read_in_place(plan: Plan, contraction: Contraction, operand: Expr, along: str | None = None) -> bool:
    """Whether an operand is used only once, or lies along an iterator, by default the innermost sum's."""
    if contraction.wide and contraction.iterators[contraction.wide] in operand.variables:
        return True
    is_plain = isinstance(operand, Load) and not is_overwritten(contraction, operand)
    if is_plain and not along and (contraction.is_streamed or _is_block_of_terms(plan, contraction, operand)):
        return True  # a few terms of a few rows
    return is_plain and is_contiguous(plan, operand, along or contraction.iterators[contraction.sums[-1]])


def _is_block_of_terms(plan: Plan, contraction: Contraction, operand: Expr) -> bool:
    """Whether it is a temporary with few terms, such as the copies of a block's pivot rows."""
    arrays = plan.nest.program.arrays
    is_temporary = isinstance(operand, Load) and arrays[operand.array].role is Role.TEMPORARY
    return is_temporary and (contraction.most_terms or math.inf) <= FEW_TERMS


def pack(plan: Plan, contraction: Contraction, rows: Halves, columns: Halves, sums: list[Loop]) -> None:
    """The loops nest in the order: rows.outer, columns.outer, sums, rows.inner, columns.inner."""
    block = next(reversed(plan.nest.outer_loops(plan.loop(rows.outer))), None)
    _pack_columns(plan, contraction, block, columns, sums)
    _pack_rows(plan, contraction, rows, sums)


def _pack_columns(
    plan: Plan, contraction: Contraction, block: Loop | None, columns: Halves, sums: list[Loop]
) -> None:
    along_column, width = contraction.iterators[contraction.column], plan.loop(columns.inner).width
    for operand in shared_operands(plan, contraction, of_columns=True):
        # The windows of a convolution overlap, so a copy would be many times the size of its source.
        may_stay = len(sums) > 1 or contraction.wide or _is_block_of_terms(plan, contraction, operand)
        if may_stay and is_read_in_place(plan, contraction, operand, along_column):
            continue
        if copy := _precompute(plan, operand, block, [columns.outer, *sums, columns.inner]):
            panels, *depths, vector = copy
            is_turned = is_contiguous(plan, operand, along_column) and plan.reorder(*depths, panels)
            plan.vectorize(vector, width)
            along = plan.loop(panels if is_turned else depths[-1])
            if size := group_size(plan, plan.loop(vector), width, along):
                unroll_by(plan, along, size)


def _pack_rows(plan: Plan, contraction: Contraction, rows: Halves, sums: list[Loop]) -> None:
    along_sum, along_row = (contraction.iterators[x] for x in (contraction.sums[-1], contraction.row))
    operands = shared_operands(plan, contraction, of_columns=False)
    by_rows = {
        x: is_contiguous(plan, x, along_sum) for x in operands if not is_read_in_place(plan, contraction, x)
    }
    at, tiles, height = rows.outer, [], plan.loop(rows.inner).width
    # One tile's rows may be less than a cache line of each term. Then several tiles are packed at once.
    is_narrow = any(not by_rows[operand] and is_contiguous(plan, operand, along_row) for operand in by_rows)
    if is_narrow and plan.extent(plan.loop(at)) != 1 and (halves := plan.split(at, PACKED_TILES)):
        at, tiles = halves.outer, [halves.inner]
    for operand, is_by_rows in by_rows.items():
        layout = [rows.inner, *sums] if is_by_rows else [*sums, rows.inner]
        if copy := _precompute(plan, operand, at, [*tiles, *layout]):
            if tiles and not is_by_rows:
                plan.reorder(*copy[1:-1], copy[0])
            plan.vectorize(copy[-1], 2 * lanes(plan, [contraction.statement]) if is_by_rows else height)


def pack_along_sum(plan: Plan, contraction: Contraction, columns: Halves, terms: Halves) -> None:
    """For vectors that run along the sum, each column's terms must lie together."""
    at, layout = columns.outer, [columns.inner, terms.inner]
    if plan.extent(plan.loop(columns.outer)) != 1:
        at, layout = terms.outer, [columns.outer, *layout]
    for operand in shared_operands(plan, contraction, of_columns=True):
        is_packed = not is_read_in_place(plan, contraction, operand)
        if is_packed and (copy := _precompute(plan, operand, at, layout)):
            plan.vectorize(copy[-1], lanes(plan, [contraction.statement]))


def _precompute(plan: Plan, operand: Expr, at: Loop | None, layout: list[Loop]) -> Loops | None:
    """The loops that fill the buffer, one for each of `layout`."""
    if copy := plan.precompute(expression_text(operand), at=at, layout=layout):
        plan.explain(f"{expression_text(operand)} is packed, so that the register tile reads it in order")
    return copy
