"""Replaces each unrolled loop by copies of its body, and so too a short innermost loop that has no mark.

unrolled i < 2: A[i] = 0      ->      A[0] = 0;  A[1] = 0
"""

from __future__ import annotations

from dataclasses import replace

from polyopt.codegen.ir import Allocate, Assign, Block, For, If, Stmt, expressions, nodes, rewrite_nodes
from polyopt.codegen.passes.loop_ranges import trip_count, with_constant_bounds, with_values
from polyopt.model.expr import ZERO, Const, Var, const, may_fault
from polyopt.model.linear import evaluate, simplify, step_along
from polyopt.model.tree import LoopKind

MOST_COPIES, MOST_NODES = 16, 400  # of a loop that has no mark
STRIDED_COPIES = 4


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


def unroll_strided_stores(block: Block) -> Block:
    """A loop that only stores a scalar, as a sieve does, would spend half of its time on counting."""

    def rule(node: Stmt) -> Block:
        match node:
            case For(kind=LoopKind.SERIAL, step=1, body=(Assign((target,), (value,)),)):
                is_strided = step_along(sum(target.children, ZERO), node.variable) is None
                if is_strided and target.lanes == 1 and not value.children and not may_fault(target):
                    return _in_copies(node)
        return (node,)

    return rewrite_nodes(block, rule)


def _in_copies(loop: For) -> Block:
    middle = simplify(loop.start + trip_count(loop) // STRIDED_COPIES * STRIDED_COPIES)
    places = ({loop.variable: Var(loop.variable) + n} for n in range(STRIDED_COPIES))
    copies = tuple(node for values in places for node in with_values(loop.body, values))
    return replace(loop, stop=middle, step=STRIDED_COPIES, body=copies), replace(loop, start=middle)
