"""Makes the updates of a register tile as cheap as they can be, now that they write no memory."""

from __future__ import annotations

import operator
from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import reduce

from polyopt.codegen.ir import Assign, Block, For, If, Lanes, Register, Stmt, inner_blocks, rewrite_nodes
from polyopt.codegen.passes.ranges import guarded, slack, varying_in
from polyopt.model.expr import (
    Expr,
    Op,
    Select,
    all_of,
    const,
    loads,
    may_fault,
    operands,
    replace_nodes,
    walk,
)
from polyopt.model.linear import simplify

# With fewer accumulators than this, a longer chain of additions would leave the multipliers idle.
LEAST_FOR_CHAINS = 4


def streamlined(loop: For, accumulators: Collection[Register], strict_fp: bool) -> Block:
    varying = varying_in(loop)
    always_tested: dict[Expr, frozenset[Expr]] = {}  # the conditions that every write of a target is under
    for target, conditions in _writes(loop.body, frozenset()):
        always_tested[target] = always_tested.get(target, conditions) & conditions

    def rule(node: Stmt) -> Block:
        match node:
            case Assign((Register() as total,), (Op("add") as value,)) if total in accumulators:
                if node.reduction and not strict_fp and len(accumulators) >= LEAST_FOR_CHAINS:
                    return (replace(node, values=(_chained(total, value),)),)
            case If(condition, (Assign((Register() as total,), (_,)) as update,), ()) if (
                total in accumulators
            ):
                masks = [term for term in operands(condition, "and") if term.lanes > 1]
                is_fixed = all(mask.variables.isdisjoint(varying) for mask in masks)
                if masks and is_fixed and always_tested[total].issuperset(masks):
                    return _unmasked(node, update, masks)
        return (node,)

    return rewrite_nodes((loop,), rule)


def _writes(block: Block, conditions: frozenset[Expr]) -> Iterator[tuple[Expr, frozenset[Expr]]]:
    for node in block:
        if isinstance(node, Assign):
            yield from ((target, conditions) for target in node.targets)
        elif isinstance(node, If):
            yield from _writes(node.then, conditions.union(operands(node.condition, "and")))
            yield from _writes(node.otherwise, conditions)
        else:
            for inner in inner_blocks(node):
                yield from _writes(inner, conditions)


def _chained(total: Register, value: Expr) -> Expr:
    """`s + (a * b + c * d)` as `(s + a * b) + c * d`: two fused operations in place of three."""
    terms = operands(value, "add")
    if terms.count(total) != 1:
        return value
    return reduce(operator.add, (term for term in terms if term != total), total)


def _unmasked(test: If, update: Assign, masks: list[Expr]) -> Block:
    """Lanes that are off are never stored, so they may hold anything: only the loads need the mask."""
    (value,) = update.values
    lanes = Lanes(update.targets[0].lanes)
    slopes = {form.coefficient(lanes) if (form := slack(mask)) else None for mask in masks}
    if slopes not in ({1}, {-1}) or may_fault(value) or any(isinstance(n, Select) for n in walk(value)):
        return (test,)
    mask = all_of(*masks)
    masked = {load: Select(mask, load, const(0, load.dtype)) for load in loads(value) if load.lanes > 1}
    # The scalar loads are safe if any lane is on, and the lane at one end is on whenever any is.
    is_needed = replace_nodes(test.condition, {lanes: const(lanes.count - 1 if slopes == {1} else 0)})
    return guarded(simplify(is_needed), (replace(update, values=(replace_nodes(value, masked),)),))
