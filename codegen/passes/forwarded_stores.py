"""Keeps in a register an element that a vector loop stores under a mask and then uses again.

if v[i] >= 0:                       t = v[i]
    v[i] = sqrt(v[i])       ->      if t >= 0:  t = sqrt(t)
v[i] += 1                           t += 1;  v[i] = t

A processor cannot forward a masked store to a load, which waits until the store has reached the cache.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import count

from polyopt.codegen import ir
from polyopt.codegen.passes.loop_ranges import are_disjoint, is_affine
from polyopt.model.expr import Expr, Load, loads, may_fault, replace_nodes
from polyopt.model.program import Array, Role
from polyopt.model.tree import LoopKind

_MOST_ELEMENTS = 8  # each takes registers


def forward_masked_stores(block: ir.Block) -> ir.Block:
    numbers = count()

    def in_loop(node: ir.Stmt) -> ir.Block:
        if not (isinstance(node, ir.For) and node.kind is LoopKind.VECTOR):
            return (node,)
        if not node.is_static or node.loop_count > 1 or not (elements := _used_again(node)):
            return (node,)
        body = node.body
        for element in elements if len(elements) <= _MOST_ELEMENTS else ():
            scalar = Array(f"{element.array}$held{next(numbers)}", element.dtype, (), Role.TEMPORARY)
            body = (ir.Allocate(scalar, _held(body, element, scalar.at())),)
        return (replace(node, body=body),)

    return ir.rewrite_nodes(block, in_loop)


def _used_again(loop: ir.For) -> list[Load]:
    """Those that every iteration touches, so that loading them cannot fault."""
    masked = {
        target
        for branch in ir.nodes(loop.body)
        if isinstance(branch, ir.If)
        and (loop.variable in branch.condition.variables or loads(branch.condition))
        for step in ir.nodes((branch,))
        if isinstance(step, ir.Assign)
        for target in step.targets
        if isinstance(target, Load) and loop.variable in target.variables and is_affine(target)
    }
    if not masked or may_fault(*ir.expressions(loop.body)):
        return []
    stored: set[Expr] = set()
    found: dict[Load, None] = {}
    for node in ir.nodes(loop.body):
        if not isinstance(node, ir.Assign | ir.If | ir.Allocate):
            continue
        read = node.values if isinstance(node, ir.Assign) else ir.own_expressions(node)
        found |= dict.fromkeys(each for each in loads(*read) if each in stored)
        stored.update(masked.intersection(node.targets) if isinstance(node, ir.Assign) else ())
    always = set(ir.always_evaluated(each for node in _unconditional(loop.body) for each in _own(node)))
    used = loads(*(each for node in ir.nodes(loop.body) for each in _own(node)))
    inner = {node.array.name for node in ir.nodes(loop.body) if isinstance(node, ir.Allocate)}
    accumulated = {name for partial in loop.partials for name in partial.statements}
    reduced = (n for n in ir.nodes(loop.body) if isinstance(n, ir.Assign) and n.statement in accumulated)
    excluded = inner.union(*(node.arrays for node in reduced))

    def is_alone(element: Load) -> bool:
        rivals = [other for other in used if other.array == element.array and other != element]
        return not rivals or (loop.independent and all(are_disjoint(element, other) for other in rivals))

    return [each for each in found if each in always and each.array not in excluded and is_alone(each)]


def _own(node: ir.Stmt) -> tuple[Expr, ...]:
    return () if isinstance(node, ir.Prefetch) else ir.own_expressions(node)


def _unconditional(block: ir.Block) -> Iterator[ir.Stmt]:
    for node in block:
        yield from _unconditional(node.body) if isinstance(node, ir.Allocate) else (node,)


def _held(body: ir.Block, element: Load, scalar: Load) -> ir.Block:
    """If no store is sure to happen, each stays under its mask."""
    store = ir.Assign((element,), (scalar,))
    is_sure = any(isinstance(node, ir.Assign) and element in node.targets for node in _unconditional(body))

    def rule(node: ir.Stmt) -> ir.Block:
        if not _own(node):
            return (node,)
        new = ir.map_own_expressions(node, lambda expr: replace_nodes(expr, {element: scalar}))
        if not (isinstance(new, ir.Assign) and scalar in new.targets):
            return (new,)
        return (replace(new, reduction=None), *[store] * (not is_sure))

    return (ir.Assign((scalar,), (element,)), *ir.rewrite_nodes(body, rule), *[store] * is_sure)
