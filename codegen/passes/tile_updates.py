"""Takes the mask off the updates of a register tile, since they write no memory. Its loads keep it."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

from polyopt.codegen.ir import (
    Assign,
    Block,
    For,
    If,
    Lanes,
    Register,
    Stmt,
    inner_blocks,
    map_expressions,
    nodes,
    rewrite_nodes,
)
from polyopt.codegen.passes.loop_ranges import depends_on_data, guarded, slack, varying_in
from polyopt.model.expr import (
    Expr,
    Load,
    Select,
    all_of,
    any_of,
    const,
    loads,
    may_fault,
    negation,
    operands,
    replace_nodes,
    walk,
)
from polyopt.model.linear import simplify


def unmask_tile_updates(loop: For, accumulators: Collection[Register]) -> Block:
    varying = varying_in(loop)
    always_tested: dict[Expr, frozenset[Expr]] = {}  # the conditions that every write of a target is under
    for update, conditions in _updates(loop.body, ()):
        for target in update.targets:
            always_tested[target] = always_tested.get(target, frozenset(conditions)).intersection(conditions)

    masked: dict[Assign, list[Select]] = {}  # the loads of each update that has lost its mask

    def rule(node: Stmt) -> Block:
        match node:
            case If(condition, (Assign((Register() as total,), (_,)) as update,), ()) if (
                total in accumulators
            ):
                masks = [term for term in operands(condition, "and") if term.lanes > 1]
                is_fixed = all(mask.variables.isdisjoint(varying) for mask in masks)
                if masks and is_fixed and always_tested[total].issuperset(masks):
                    return _unmasked(node, update, masks, masked)
            case For():
                return (replace(node, body=_with_shared_loads(node.body, masked)),)
        return (node,)

    return rewrite_nodes((loop,), rule)


def _updates(block: Block, conditions: tuple[Expr, ...]) -> Iterator[tuple[Assign, tuple[Expr, ...]]]:
    """Each assignment, with the conditions that it stands under."""
    for node in block:
        if isinstance(node, Assign):
            yield node, conditions
        elif isinstance(node, If):
            yield from _updates(node.then, (*conditions, *operands(node.condition, "and")))
            yield from _updates(node.otherwise, (*conditions, negation(node.condition)))
        else:
            for inner in inner_blocks(node):
                yield from _updates(inner, conditions)


def _unmasked(test: If, update: Assign, masks: list[Expr], masked: dict[Assign, list[Select]]) -> Block:
    """Lanes that are off are never stored, so they may hold anything: only the loads need the mask."""
    (value,) = update.values
    lanes = Lanes(update.targets[0].lanes)
    slopes = {form.coefficient(lanes) if (form := slack(mask)) else None for mask in masks}
    if slopes not in ({1}, {-1}) or may_fault(value) or any(isinstance(n, Select) for n in walk(value)):
        return (test,)
    mask = all_of(*masks)
    chosen = {load: Select(mask, load, const(0, load.dtype)) for load in loads(value) if load.lanes > 1}
    update = replace(update, values=(replace_nodes(value, chosen),))
    masked[update] = list(chosen.values())
    # The scalar loads are safe if any lane is on, and the lane at one end is on whenever any is.
    is_needed = replace_nodes(test.condition, {lanes: const(lanes.count - 1 if slopes == {1} else 0)})
    return guarded(simplify(is_needed), (update,))


def _with_shared_loads(body: Block, masked: Mapping[Assign, list[Select]]) -> Block:
    """A vector that several rows use is loaded once, in the lanes that any of them needs."""
    if not all(isinstance(node, If) or node in masked for node in nodes(body)):
        return body
    uses: dict[Load, list[tuple[Select, Expr]]] = {}
    for update, conditions in _updates(body, ()):
        if any(map(depends_on_data, conditions)):
            return body
        for load in masked[update]:
            assert isinstance(load.then, Load)
            uses.setdefault(load.then, []).append((load, all_of(*conditions)))
    fetches: list[Stmt] = []
    registers: dict[Expr, Expr] = {}
    for number, (element, users) in enumerate(uses.items()):
        if len(users) > 1:
            masks = dict.fromkeys(load.condition for load, _ in users)
            needed = any_of(
                *(all_of(m, any_of(*(c for load, c in users if load.condition == m))) for m in masks)
            )
            register = Register(
                f"{element.array}$shared{number}.{element.lanes}", element.dtype, element.lanes
            )
            fetches.append(Assign((register,), (Select(needed, element, const(0, element.dtype)),)))
            registers |= {load: register for load, _ in users}
    return (*fetches, *map_expressions(body, lambda expr: replace_nodes(expr, registers)))
