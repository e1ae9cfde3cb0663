"""Takes the mask off the updates of a register tile, since they write no memory. Its loads keep it."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import replace

from polyopt.codegen.ir import Assign, Block, For, If, Lanes, Register, Stmt, inner_blocks, rewrite_nodes
from polyopt.codegen.passes.loop_ranges import guarded, slack, varying_in
from polyopt.model.expr import Expr, Select, all_of, const, loads, may_fault, operands, replace_nodes, walk
from polyopt.model.linear import simplify


def unmask_tile_updates(loop: For, accumulators: Collection[Register]) -> Block:
    varying = varying_in(loop)
    always_tested: dict[Expr, frozenset[Expr]] = {}  # the conditions that every write of a target is under
    for target, conditions in _writes(loop.body, frozenset()):
        always_tested[target] = always_tested.get(target, conditions) & conditions

    def rule(node: Stmt) -> Block:
        match node:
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
