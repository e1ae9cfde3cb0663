"""Computes before a `While` the slow values that it does not change.

    while ...:                          c = x / width
        z = z * z + x / width    ->     while ...:  z = z * z + c

LLVM would leave them, since a division or a function becomes code with a branch for its rare cases.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from itertools import count

from polyopt.codegen import ir
from polyopt.codegen.passes.loop_ranges import assignments, varying_in
from polyopt.model.expr import SLOW_OPERATIONS, Expr, Load, Op, may_fault, replace_nodes, walk


def hoist_invariants(block: ir.Block) -> ir.Block:
    if all(node.is_static for node in block):
        return block
    return ir.rewrite_nodes(block, partial(_hoisted, count()))


def _hoisted(numbers: Iterator[int], loop: ir.Stmt) -> ir.Block:
    if not isinstance(loop, ir.While) or any(isinstance(node, ir.Call) for node in ir.nodes(loop.body)):
        return (loop,)
    varying = varying_in(loop)
    written = {target for assign in assignments(loop.body) for target in assign.targets}
    local = {node.array.name for node in ir.nodes(loop.body) if isinstance(node, ir.Allocate)}

    def is_fixed(value: Expr) -> bool:
        """An element may exist only where the loop reads it, so only scalars are taken."""
        if not value.variables.isdisjoint(varying) or may_fault(value):
            return False
        return not any(
            part in written or (isinstance(part, Load) and (part.indices or part.array in local))
            for part in walk(value)
        )

    found: dict[Expr, Expr] = {}
    stack = [expr for node in loop.body for expr in ir.own_expressions(node)]
    seen: set[Expr] = set()
    while stack:
        if (value := stack.pop()) in seen or isinstance(value, Load):
            continue
        seen.add(value)
        if isinstance(value, Op) and value.name in SLOW_OPERATIONS and is_fixed(value):
            found[value] = ir.Register(f"$invariant{next(numbers)}", value.dtype, value.lanes)
        else:
            stack += value.children
    if not found:
        return (loop,)
    before = ir.Assign(tuple(found.values()), tuple(found))
    return before, *ir.map_expressions((loop,), lambda expr: replace_nodes(expr, found))
