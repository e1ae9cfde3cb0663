"""Evaluates both sides of a choice that data decides, which spares a branch or a masked load.

    A[i] if x[i] > 0 else B[i]      ->      blend(x[i] > 0, A[i], B[i])

The model cannot know which side data will choose, so it counts the reads of both: they are within bounds,
and no other thread writes them meanwhile.
"""

from __future__ import annotations

from polyopt.codegen.ir import Blend, Block, map_expressions
from polyopt.codegen.passes.loop_ranges import depends_on_data
from polyopt.model.dtypes import BOOL
from polyopt.model.expr import SLOW_OPERATIONS, Const, Expr, Op, Select, loads, may_fault, rewrite, walk

MOST_SCALAR_NODES = 40  # past this, a branch that skips one side costs less than both


def blend_selects(block: Block) -> Block:
    return map_expressions(block, lambda expr: rewrite(expr, _blended))


def _blended(node: Expr) -> Expr:
    if type(node) is not Select or not is_data_only(node.condition):
        return node
    sides = node.then, node.otherwise
    if may_fault(*sides) or not any(element.indices for element in loads(*sides)):
        return node
    parts = list(walk(*sides))
    is_slow = any(isinstance(part, Op) and part.name in SLOW_OPERATIONS for part in parts)
    is_heavy = is_slow or len(parts) > MOST_SCALAR_NODES
    return node if is_heavy and node.condition.lanes == 1 else Blend(*node.children)


def is_data_only(condition: Expr) -> bool:
    """Whether it has no part such as `i > 0`, from which the model would learn where a side is read."""
    if all(child.dtype is BOOL for child in condition.children) and isinstance(condition, Op | Select):
        return all(isinstance(child, Const) or is_data_only(child) for child in condition.children)
    return depends_on_data(condition)
