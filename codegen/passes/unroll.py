"""Replaces each unrolled loop by copies of its body.

unrolled i < 2: A[i] = 0      ->      A[0] = 0;  A[1] = 0
"""

from __future__ import annotations

from polyopt.codegen.ir import Block, For, Stmt, rewrite_nodes
from polyopt.codegen.passes.loop_ranges import with_constant_bounds, with_values
from polyopt.model.expr import const
from polyopt.model.linear import evaluate
from polyopt.model.tree import LoopKind


def unroll(block: Block) -> Block:
    return rewrite_nodes(block, _copies)


def _copies(node: Stmt) -> Block:
    if not isinstance(node, For) or node.kind is not LoopKind.UNROLLED:
        return (node,)
    loop = with_constant_bounds(node)
    values = range(evaluate(loop.start, {}), evaluate(loop.stop, {}), loop.step)
    return tuple(copy for value in values for copy in with_values(loop.body, {loop.variable: const(value)}))
