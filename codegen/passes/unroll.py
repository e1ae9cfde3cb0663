"""Replaces each unrolled loop by copies of its body, and so too a short innermost loop that has no mark.

unrolled i < 2: A[i] = 0      ->      A[0] = 0;  A[1] = 0
"""

from __future__ import annotations

from polyopt.codegen.ir import Allocate, Assign, Block, For, If, Stmt, expressions, nodes, rewrite_nodes
from polyopt.codegen.passes.loop_ranges import trip_count, with_constant_bounds, with_values
from polyopt.model.expr import Const, const
from polyopt.model.linear import evaluate
from polyopt.model.tree import LoopKind

MOST_COPIES, MOST_NODES = 16, 400  # of a loop that has no mark


def unroll(block: Block) -> Block:
    return rewrite_nodes(block, _copies)


def _is_short(loop: For) -> bool:
    """Whether its counter and branch would be much of its work, as in a loop over the bits of a byte."""
    is_constant = isinstance(loop.start, Const) and isinstance(loop.stop, Const)
    if loop.kind is not LoopKind.SERIAL or not is_constant:
        return False
    copies = evaluate(trip_count(loop), {})
    is_plain = all(isinstance(node, Assign | If | Allocate) for node in nodes(loop.body))
    return (
        is_plain
        and copies <= MOST_COPIES
        and copies * sum(e.size for e in expressions(loop.body)) <= MOST_NODES
    )


def _copies(node: Stmt) -> Block:
    if not isinstance(node, For) or not (node.kind is LoopKind.UNROLLED or _is_short(node)):
        return (node,)
    loop = with_constant_bounds(node) if node.kind is LoopKind.UNROLLED else node
    values = range(evaluate(loop.start, {}), evaluate(loop.stop, {}), loop.step)
    return tuple(copy for value in values for copy in with_values(loop.body, {loop.variable: const(value)}))
