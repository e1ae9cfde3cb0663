"""Evaluates both sides of a choice that data decides, which spares a branch or a masked load.

    A[i] if x[i] > 0 else B[i]      ->      blend(x[i] > 0, A[i], B[i])

The model cannot know which side data will choose, so it counts the reads of both: they are within bounds,
and no other thread writes them meanwhile.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import replace

from polyopt.codegen.backend import Backend
from polyopt.codegen.ir import (
    Assign,
    Blend,
    Block,
    Function,
    If,
    LaneVariable,
    Register,
    Stmt,
    always_evaluated,
    map_own_expressions,
    rewrite_nodes,
)
from polyopt.codegen.passes.loop_ranges import is_affine
from polyopt.model.dtypes import BOOL
from polyopt.model.expr import (
    FALSE,
    SLOW_OPERATIONS,
    TRUE,
    Const,
    Expr,
    Load,
    Op,
    Select,
    loads,
    may_fault,
    rewrite,
    walk,
)
from polyopt.model.linear import constant_value
from polyopt.model.program import Role

MOST_SCALAR_NODES = 40  # past this, a branch that skips one side costs less than both
MOST_UNGUARDED_NODES = 12


def blend_selects(function: Function, backend: Backend) -> Block:
    """What a pointer of C's points to may end before an element that data keeps the source from reading."""

    def exists(element: Load, used: Collection[Expr]) -> bool:
        """An array has all the elements from its pointer to one that is used."""
        array = function.arrays[element.array]
        if not element.indices or element in used or array.role is Role.TEMPORARY:
            return True
        if array.has_row_pointers or array.starts_before_pointer or not is_affine(element):
            return False
        others = (each for each in used if isinstance(each, Load) and each.array == element.array)
        gaps = (
            [constant_value(b - a) for a, b in zip(element.indices, o.indices, strict=True)] for o in others
        )
        return any(all(gap is not None and gap >= 0 for gap in each) for each in gaps)

    def blend(node: Stmt) -> Block:
        stored = node.targets if isinstance(node, Assign) else ()

        def may_be_read(sides: Iterable[Expr], condition: Expr) -> bool:
            used = {*always_evaluated([condition]), *stored} if backend.is_embedded else None
            return used is None or all(exists(element, used) for element in loads(*sides))

        def rule(part: Expr) -> Expr:
            match part:
                case Op("and" | "or" as name, (left, right)) if part.dtype is BOOL and not may_be_read(
                    [right], left
                ):
                    return Select(left, right, FALSE) if name == "and" else Select(left, TRUE, right)
                case Select(condition, then, otherwise) if may_be_read([then, otherwise], condition):
                    return _blended(part)
            return part

        return _without_branch(map_own_expressions(node, lambda expr: rewrite(expr, rule)))

    return rewrite_nodes(function.body, blend)


def _without_branch(node: Stmt) -> Block:
    """`if c: state = 1` is a blend too. A running maximum seldom changes, so its branch is the quicker."""
    match node:
        case If(condition, (Assign(targets, values) as assign,), ()) if condition.lanes == 1:
            are_scalars = all(isinstance(t, Load) and not t.indices and t.dtype.is_integer for t in targets)
            parts = list(walk(*values))
            is_cheap = len(parts) <= MOST_UNGUARDED_NODES and not any(map(_is_slow, parts))
            is_safe = not may_fault(condition, *values) and not any(
                element.indices for element in loads(*values)
            )
            is_extreme = isinstance(condition, Op) and not set(targets).isdisjoint(condition.args)
            if are_scalars and is_cheap and is_safe and is_data_only(condition) and not is_extreme:
                blends = (
                    Blend(condition, value, target) for value, target in zip(values, targets, strict=True)
                )
                return (replace(assign, values=tuple(blends)),)
    return (node,)


def _is_slow(node: Expr) -> bool:
    return isinstance(node, Op) and node.name in SLOW_OPERATIONS


def _blended(node: Expr) -> Expr:
    if type(node) is not Select or not is_data_only(node.condition):
        return node
    sides = node.then, node.otherwise
    if may_fault(*sides) or not (any(element.indices for element in loads(*sides)) or _tests_bits(node)):
        return node
    parts = list(walk(*sides))
    is_slow = any(map(_is_slow, parts))
    is_heavy = is_slow or len(parts) > MOST_SCALAR_NODES
    return node if is_heavy and node.condition.lanes == 1 else Blend(*node.children)


def _tests_bits(choice: Select) -> bool:
    """No predictor can guess the bits of data, but LLVM would make a branch of it in a recurrence."""
    masks = (part for part in walk(choice.condition) if isinstance(part, Op) and part.name == "and")
    return choice.lanes == 1 and choice.dtype.is_integer and any(mask.dtype.is_integer for mask in masks)


def is_data_only(condition: Expr) -> bool:
    """Whether it has no part such as `i > 0`, from which the model would learn where a side is read."""
    if all(child.dtype is BOOL for child in condition.children) and isinstance(condition, Op | Select):
        return all(isinstance(child, Const) or is_data_only(child) for child in condition.children)
    return any(isinstance(n, Load | Register) and not isinstance(n, LaneVariable) for n in walk(condition))
