"""Asks for the elements that a later iteration of a loop will touch.

for i: s += A[i, 0]      ->      for i: prefetch(A[i + distance, 0]);  s += A[i, 0]
"""

from __future__ import annotations

from dataclasses import replace

from polyopt.codegen import ir
from polyopt.codegen.backend import Backend
from polyopt.codegen.passes.loop_ranges import assignments, depends_on_data, trip_count, with_values
from polyopt.model.dtypes import INDEX
from polyopt.model.expr import ZERO, Expr, Load, Op, Var, const, loads, op, select, walk
from polyopt.model.linear import interval, step_along
from polyopt.model.program import Role
from polyopt.model.tree import LoopKind

CACHE_LINE_BYTES = 64
AHEAD_BYTES = 512
MOST_STREAMS = 10
MOST_OPERATIONS_PER_STREAM = 6  # more would hide the wait
LONGEST_DENSE_STEP = 8  # elements from lane to lane, as in interleaved channels
LONGEST_ROW = 16384  # elements; a longer one might leave the cache before its turn


def insert_prefetches(block: ir.Block) -> ir.Block:
    return ir.rewrite_nodes(block, _with_prefetches)


def prefetch_streams(function: ir.Function, backend: Backend) -> ir.Block:
    """NumPy does not align arrays, and a load across two lines is slow unless both are in the first cache."""

    def rule(loop: ir.Stmt) -> ir.Block:
        if not isinstance(loop, ir.For) or loop.kind is not LoopKind.VECTOR or loop.step != 1:
            return (loop,)
        if any(isinstance(node, ir.For | ir.While | ir.Prefetch) for node in ir.nodes(loop.body)):
            return (loop,)
        longest = loop.window[1] - loop.window[0] if loop.window else interval(trip_count(loop), {})[1]
        values = [value for assign in assignments(loop.body) for value in assign.values]
        values += [node.condition for node in ir.nodes(loop.body) if isinstance(node, ir.If)]
        rows = {
            (e.array, e.indices[:-1], step_along(e.indices[-1], loop.variable)): e
            for e in loads(*values)
            if _is_in_argument_row(function, e, loop.variable)
            and longest * e.dtype.itemsize >= 8 * AHEAD_BYTES
            if loop.width * e.dtype.itemsize >= CACHE_LINE_BYTES
        }
        work = sum(isinstance(node, Op) and node.dtype is not INDEX for node in walk(*values))
        if not rows or len(rows) > MOST_STREAMS or work > MOST_OPERATIONS_PER_STREAM * len(rows):
            return (loop,)
        stored = {
            t.array for a in assignments(loop.body) for t in loads(*a.targets) if loop.variable in t.variables
        }
        if len(rows) == 1 and work <= 1 and not stored.isdisjoint(function.program.arrays):
            return (loop,)  # such a copy waits for its stores, and requests would only hold it up
        is_triangle = not loop.window and not trip_count(loop).variables <= {*function.program.sizes}
        if is_triangle and not any(row for _, row, _ in rows):
            return (loop,)  # it sweeps the same vectors again and again, so they are short and at hand
        ahead = ({loop.variable: Var(loop.variable) + AHEAD_BYTES // e.dtype.itemsize} for e in rows.values())
        requests = (with_values((ir.Prefetch(e),), at)[0] for e, at in zip(rows.values(), ahead, strict=True))
        return (replace(loop, body=(*requests, *loop.body)),)

    return ir.rewrite_nodes(function.body, rule)


def _is_in_argument_row(function: ir.Function, element: Load, variable: str) -> bool:
    array = function.arrays[element.array]
    is_contiguous = array.role is not Role.TEMPORARY and array.contiguous_axis == array.rank - 1
    return (
        is_contiguous and _is_along_rows(element, variable) and not any(map(depends_on_data, element.indices))
    )


def prefetch_next_rows(function: ir.Function, backend: Backend) -> ir.Block:
    """Of several sweeps over a row only the first waits for memory. So the second asks for the next row."""

    def rule(outer: ir.Stmt) -> ir.Block:
        if not isinstance(outer, ir.For) or outer.kind not in (LoopKind.SERIAL, LoopKind.PARALLEL):
            return (outer,)
        inside = [node for node in ir.nodes(outer.body) if isinstance(node, ir.For | ir.Prefetch)]
        sweeps = [n for n in inside if isinstance(n, ir.For) and n.kind is LoopKind.VECTOR and _is_long(n)]
        if not 1 < len(sweeps) == len(inside) or not outer.is_static:
            return (outer,)
        rows = [_rows(function, outer, sweep) for sweep in sweeps]
        if set(rows[0]).isdisjoint(row for later in rows[1:] for row in later):
            return (outer,)
        first, second = sweeps[:2]
        wanted = dict.fromkeys(row for each in rows for row in each)
        read = {e.array for assign in assignments(outer.body) for e in loads(*assign.values)}
        is_short = op("le", trip_count(first), const(LONGEST_ROW))
        following = Var(outer.variable) + select(is_short, const(outer.step), ZERO)
        requests = tuple(
            ir.Prefetch(function.arrays[array].at(*row, Var(second.variable)))
            for array, row in wanted
            if array in read
        )
        changed = replace(second, body=(*with_values(requests, {outer.variable: following}), *second.body))
        return (
            replace(outer, body=ir.rewrite_nodes(outer.body, lambda n: (changed if n == second else n,))),
        )

    return ir.rewrite_nodes(function.body, rule)


def _is_long(loop: ir.For) -> bool:
    return not loop.window or loop.window[1] - loop.window[0] >= 8 * loop.width


def _rows(function: ir.Function, outer: ir.For, sweep: ir.For) -> list[tuple[str, tuple[Expr, ...]]]:
    """The rows of arguments that the sweep runs along, and that each iteration of `outer` has for itself."""
    return [
        (element.array, element.indices[:-1])
        for element in loads(*ir.expressions(sweep.body))
        if _is_in_argument_row(function, element, sweep.variable)
        and element.indices[-1] == Var(sweep.variable)
        and outer.variable in element.variables
    ]


def lanes_to_prefetch(element: Load, variable: str, width: int) -> range:
    """A lane in each cache line of a vector along a row; of any other vector, just the first."""
    *others, last = element.indices or (ZERO,)
    step = 0 if any(variable in index.variables for index in others) else abs(step_along(last, variable) or 0)
    is_dense = 0 < step <= LONGEST_DENSE_STEP
    return range(0, width, max(_per_line(element) // step, 1)) if is_dense else range(1)


def _is_along_rows(element: Load, variable: str) -> bool:
    *others, last = element.indices or (ZERO,)
    return step_along(last, variable) in (1, -1) and not any(variable in index.variables for index in others)


def _per_line(element: Load) -> int:
    return CACHE_LINE_BYTES // element.dtype.itemsize


def _with_prefetches(node: ir.Stmt) -> ir.Block:
    if not isinstance(node, ir.For) or not node.prefetches:
        return (node,)
    local = {inner.array.name for inner in ir.nodes(node.body) if isinstance(inner, ir.Allocate)}
    requests: list[ir.Stmt] = []
    for array, distance in node.prefetches:
        if array not in local:
            later = Var(node.variable) + distance * node.step
            requests += with_values(_touching(node.body, array), {node.variable: later})
    return (replace(node, body=(*requests, *node.body)),)


def _touching(block: ir.Block, array: str) -> ir.Block:
    """The loops of the block, doing nothing but prefetch each cache line of `array` that they touch."""
    requests: list[ir.Stmt] = []
    for node in block:
        if isinstance(node, ir.For) and (inner := _touching(node.body, array)):
            requests += _line_by_line(node, inner)
        elif isinstance(node, ir.Assign):
            elements = [element for element in loads(*ir.own_expressions(node)) if element.array == array]
            requests += [ir.Prefetch(e) for e in elements if not any(map(depends_on_data, e.indices))]
        elif isinstance(node, ir.Let | ir.While):
            requests += (r for r in _touching(node.body, array) if not ir.uses_variable((r,), node.variable))
        elif not isinstance(node, ir.For):
            requests += [request for inner in ir.inner_blocks(node) for request in _touching(inner, array)]
    return tuple(dict.fromkeys(requests))


def _line_by_line(loop: ir.For, requests: ir.Block) -> ir.Block:
    elements: list[Load] = [node.element for node in ir.nodes(requests) if isinstance(node, ir.Prefetch)]
    if not any(loop.variable in element.variables for element in elements):
        return with_values(requests, {loop.variable: loop.start})
    along_rows = all(_is_along_rows(element, loop.variable) for element in elements if element.indices)
    step = loop.step * (_per_line(elements[0]) if along_rows else 1)
    if loop.kind is LoopKind.UNROLLED and not along_rows:
        return (replace(loop, body=requests, prefetches=()),)
    return (ir.For(loop.variable, loop.start, loop.stop, step, requests),)
