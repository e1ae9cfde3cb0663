"""Prefetches the rows of a table that later iterations will pick. No hardware can foresee those.

    for k: s[:] += T[at[k], :]      ->      for k: prefetch(T[at[min(k + 16, n - 1)], :]);  s[:] += ...

It reads past the loop's own subscripts, as far as their array goes, since the next run of the loop usually
goes on from there. It runs on vector code, and asks for the columns that each load takes. A pointer of C's
has no known end, so there it keeps to the subscripts that the loop itself will read.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from polyopt.codegen import ir
from polyopt.codegen.backend import Backend
from polyopt.codegen.passes.prefetch import CACHE_LINE_BYTES
from polyopt.model.dtypes import INDEX
from polyopt.model.expr import (
    Cast,
    Checked,
    Expr,
    Load,
    Var,
    cast,
    const,
    loads,
    may_fault,
    op,
    replace_nodes,
    select,
    substitute,
)
from polyopt.model.linear import constant_value, linear, step_along
from polyopt.model.program import Role

ROWS_AHEAD = 16
SHORT_ROW_BYTES = 256  # twice as many of these are asked for
MOST_LOADS = 4  # in one statement; more would fill the queue of misses


def prefetch_picked_rows(function: ir.Function, backend: Backend) -> ir.Block:
    def within(block: ir.Block, loops: tuple[ir.For, ...]) -> ir.Block:
        return tuple(new for node in block for new in visit(node, loops))

    def visit(node: ir.Stmt, loops: tuple[ir.For, ...]) -> ir.Block:
        if isinstance(node, ir.For) and node.step == 1:
            return (replace(node, body=within(node.body, (*loops, node))),)
        if not isinstance(node, ir.Assign):
            outer = () if backend.is_embedded and isinstance(node, ir.If | ir.While) else loops
            return (ir.map_blocks(node, lambda inner: within(inner, outer)),)
        read = (
            each for each in ir.always_evaluated(node.values) if isinstance(each, Load) and each.lanes > 1
        )
        later = [row for element in read if (row := _later_row(function, element, loops, backend))]
        if len(later) > MOST_LOADS:
            return (node,)
        return *(ir.Prefetch(line) for row in later for line in _lines(row)), node

    return within(function.body, ())


def _later_row(
    function: ir.Function, element: Load, loops: tuple[ir.For, ...], backend: Backend
) -> Load | None:
    """The same columns of the row that is picked some iterations from now."""
    if len(element.indices) < 2 or not isinstance(row := element.indices[0], Checked) or row.lanes > 1:
        return None
    table, (*others, column) = function.arrays[element.array], element.indices[1:]
    if table.role is not Role.ARGUMENT or table.contiguous_axis != table.rank - 1:
        return None
    if 0 < (constant_value(table.shape[0]) or 0) <= ROWS_AHEAD:
        return None
    steps = {atom: step for atom, step in linear(column).terms.items() if atom.lanes > 1}
    if steps != {ir.Lanes(element.lanes): 1} or any(each.lanes > 1 for each in others):
        return None
    pick = row.index.value if isinstance(row.index, Cast) else row.index
    if not isinstance(pick, Load) or not pick.dtype.is_integer or loads(*others, column):
        return None
    ahead = ROWS_AHEAD * (2 if element.lanes * element.dtype.itemsize <= SHORT_ROW_BYTES else 1)
    names = tuple(loop.variable for loop in loops)
    later = _later_pick(function, pick, names, ahead)
    if later and backend.is_embedded:
        later = _later_in_loop(pick, loops, ahead)
    if may_fault(*others, column) or not later:
        return None
    return element.with_children((ir.Opaque(cast(later, INDEX), INDEX), *others, column))


def _later_pick(function: ir.Function, pick: Load, loops: tuple[str, ...], ahead: int) -> Load | None:
    """It exists if `pick` does."""
    array = function.arrays[pick.array]
    if array.role is not Role.ARGUMENT or array.flat or loads(*pick.indices) or may_fault(pick):
        return None
    moving = [
        n for n, index in enumerate(pick.indices) if any(step_along(index, name) == 1 for name in loops)
    ]
    if not moving:
        return None
    # With a row of subscripts for each sum, it looks ahead by whole rows.
    axis = moving[-1]
    distance: Expr = const(ahead)
    if moving[1:]:
        axis, length = moving[-2], array.shape[axis]
        for least in 2, 4, 8, 16:
            distance = select(op("ge", length, const(least)), const(ahead // least), distance)
    later = op("min", pick.indices[axis] + distance, array.shape[axis] - 1)
    return pick.with_children((*pick.indices[:axis], later, *pick.indices[axis + 1 :]))


def _later_in_loop(pick: Load, loops: tuple[ir.For, ...], ahead: int) -> Load | None:
    *_, loop = (each for each in loops if each.variable in pick.variables)
    inner = loops[loops.index(loop) + 1 :]
    lets = {node.variable for node in ir.nodes(loop.body) if isinstance(node, ir.Let)}
    deciding = {name for each in inner for name in each.start.variables | each.stop.variables}
    if loop.variable in deciding or not lets.isdisjoint(deciding | pick.variables):
        return None
    later = {loop.variable: op("min", Var(loop.variable) + ahead, loop.stop - 1)}
    return pick.with_children(tuple(substitute(index, later) for index in pick.indices))


def _lines(row: Load) -> Iterator[Load]:
    """An element in each cache line. Rows are seldom aligned, so the last lane may lie in one more.

    Lanes that are masked count too, since some processors wait for their lines.
    """
    for lane in (*range(0, row.lanes - 1, CACHE_LINE_BYTES // row.dtype.itemsize), row.lanes - 1):
        column = replace_nodes(row.indices[-1], {ir.Lanes(row.lanes): const(lane)})
        yield row.with_children((*row.indices[:-1], column))
