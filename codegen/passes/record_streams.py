"""Asks for the records that a vector loop will come to, as in `G[y, x, field]`.

A vector takes one field of several records at a time, and so goes to and fro over many cache lines. The
processor's own prefetcher does not follow that.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from polyopt.codegen import ir
from polyopt.codegen.backend import Backend
from polyopt.codegen.passes.loop_ranges import is_affine
from polyopt.codegen.passes.prefetch import CACHE_LINE_BYTES
from polyopt.model.expr import Const, Load, const, loads
from polyopt.model.linear import linear, simplify, step_along
from polyopt.model.program import Role
from polyopt.model.tree import LoopKind

AHEAD_BYTES = 2048
FEWEST_STATEMENTS = 16  # the processor runs far enough ahead in a smaller body
FEWEST_LINES, MOST_LINES = 8, 64  # that one vector takes from a row


def prefetch_records(function: ir.Function, backend: Backend) -> ir.Block:
    def rule(loop: ir.Stmt) -> ir.Block:
        if not isinstance(loop, ir.For) or loop.kind is not LoopKind.VECTOR or loop.step != 1:
            return (loop,)
        if loop.loop_count > 1 or not loop.is_static or (loop.window and loop.window[1] < 4 * loop.width):
            return (loop,)
        if len(loop.statements) < FEWEST_STATEMENTS:
            return (loop,)
        planes: dict[object, list[Load]] = defaultdict(list)
        fields: dict[str, set[int]] = defaultdict(set)
        for element in loads(*ir.expressions(loop.body)):
            if _is_field(function, element, loop.variable):
                moving = (frozenset(linear(index).terms.items()) for index in element.indices)
                plane = element.array, tuple(map(simplify, element.indices[:-3])), tuple(moving)
                planes[plane].append(element)
                fields[element.array].add(linear(element.indices[-1]).constant)
        requests = [each for own in planes.values() for each in _requests(loop, own, fields[own[0].array])]
        return (replace(loop, body=(*requests, *loop.body)),)

    return ir.rewrite_nodes(function.body, rule)


def _is_field(function: ir.Function, element: Load, variable: str) -> bool:
    array = function.arrays[element.array]
    if array.role is not Role.ARGUMENT or array.rank < 2 or array.contiguous_axis != array.rank - 1:
        return False
    *row, place, field = element.indices
    if not isinstance(field, Const) or not is_affine(element) or step_along(place, variable) != 1:
        return False
    return all(variable not in index.variables for index in row)


def _requests(loop: ir.For, elements: list[Load], used: set[int]) -> Iterator[ir.Prefetch]:
    """Of neighbouring rows in a plane only the last is new: the sweep before has been through the others."""
    last = max(elements, key=lambda element: [linear(index).constant for index in element.indices])
    fields = 1 + max(used)
    per_line = CACHE_LINE_BYTES // last.dtype.itemsize
    is_dense = 2 * len(used) > fields > 0
    if is_dense and FEWEST_LINES <= loop.width * fields // per_line <= MOST_LINES:
        *row, place, _ = last.indices
        ahead = max(AHEAD_BYTES // (fields * last.dtype.itemsize), loop.width)
        for offset in range(0, loop.width * fields, per_line):
            record, field = divmod(offset, fields)
            yield ir.Prefetch(last.with_children((*row, simplify(place + ahead + record), const(field))))
