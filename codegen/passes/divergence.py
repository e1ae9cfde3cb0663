"""Lets the lanes of a vector differ in their variables, in their bounds and in when they leave a loop.

    let p = starts[i + lanes]:                 p = starts[i + lanes]
        for k in range(p, n): S(k)      ->     while t in count():  if p + t >= n: break;  S(p + t)

A `Break` under a mask turns its lanes off until the loop ends, which it does when none is left.
"""

from __future__ import annotations

from dataclasses import replace

from polyopt.codegen import ir
from polyopt.codegen.passes.lane_partials import NotVectorizable
from polyopt.codegen.passes.loop_ranges import depends_on_data, with_values
from polyopt.model.dtypes import INDEX
from polyopt.model.expr import ZERO, Expr, Var, may_fault, op, walk

Registers = frozenset[Expr]
_NONE: Registers = frozenset()


def with_lanes_diverging(block: ir.Block) -> ir.Block:
    """The block of a vector, with scalar variables and bounds again."""
    return tuple(new for node in block for new in _diverging(node))


def _diverging(node: ir.Stmt) -> ir.Block:
    lanes = max((expr.lanes for expr in ir.own_expressions(node)), default=1)
    match node:
        case ir.Let(variable, value, body) if lanes > 1:
            if not depends_on_data(value) and not may_fault(value):
                return with_lanes_diverging(with_values(body, {variable: value}))
            register = ir.LaneVariable(variable, INDEX, lanes)
            rest = with_lanes_diverging(with_values(body, {variable: register}))
            return ir.Assign((register,), (value,)), *rest
        case ir.For() | ir.While() if lanes > 1:
            node = _with_scalar_counter(node)
        case ir.Allocate() if lanes > 1:
            raise NotVectorizable
        case ir.Prefetch() if lanes > 1:
            return ()
    node = ir.map_blocks(node, with_lanes_diverging)
    return (replace(node, lanes=ir.breaking_lanes(node.body)) if isinstance(node, ir.While) else node,)


def _with_scalar_counter(loop: ir.For | ir.While) -> ir.While:
    counter, body = Var(loop.variable), loop.body
    start, step = loop.start, loop.step
    value: Expr = counter
    if start.lanes > 1:
        start, step, value = ZERO, 1, loop.start + counter * loop.step
        body = with_values(body, {loop.variable: value})
    if loop.stop is not None:
        body = (ir.If(op("ge" if loop.step > 0 else "le", value, loop.stop), (ir.Break(),)), *body)
    return ir.While(loop.variable, start, None, step, body)


def unmask_dead_lanes(block: ir.Block) -> ir.Block:
    """In a masked loop, a register is written whole if no lane that is off will read what it held.

    That takes the loop's test off the chain from one iteration to the next.
    """
    return _unmasked(block, _NONE, _NONE, None) if any(map(_diverges, block)) else block


def _diverges(node: ir.Stmt) -> bool:
    return not node.is_static and any(isinstance(n, ir.While) and n.lanes > 1 for n in ir.nodes((node,)))


def _unmasked(block: ir.Block, live: Registers, at_exit: Registers, kept: Registers | None) -> ir.Block:
    """`live` is read after the block, `at_exit` after its `While`, and `kept` by the lanes that are off."""
    result: list[ir.Stmt] = []
    for node in reversed(block):
        before = _live_before((node,), live, at_exit)
        is_masked = ir.is_masked(node)
        waiting = (kept or _NONE) | live if is_masked else kept
        match node:
            case _ if kept is None and not _diverges(node):
                pass
            case ir.Assign(targets):
                vectors = (each for each in targets if isinstance(each, ir.Register) and each.count > 1)
                node = replace(node, unmasked=frozenset(vectors).difference(kept or ()))
            case ir.If(_, then, otherwise):
                later = (kept or _NONE) | _live_before(otherwise, live, at_exit) if is_masked else kept
                then, otherwise = (
                    _unmasked(then, live, at_exit, later),
                    _unmasked(otherwise, live, at_exit, waiting),
                )
                node = replace(node, then=then, otherwise=otherwise)
            case ir.For() | ir.While():
                node = replace(node, body=_unmasked(node.body, before, live, waiting))
            case ir.Let() | ir.Allocate():
                node = replace(node, body=_unmasked(node.body, live, at_exit, kept))
        result.append(node)
        live = before
    return tuple(reversed(result))


def _live_before(block: ir.Block, live: Registers, at_exit: Registers) -> Registers:
    """The registers that a lane may read before it writes them."""
    for node in reversed(block):
        roots = ir.own_expressions(node)
        match node:
            case ir.Assign(targets, values):
                live = live.difference(targets)
                roots = (*values, *(index for target in targets for index in target.children))
            case ir.Break():
                live = at_exit
            case ir.For() | ir.While():
                live |= _live_before(node.body, _NONE, _NONE)
            case ir.If() | ir.Let() | ir.Allocate():
                live = _NONE.union(*(_live_before(inner, live, at_exit) for inner in ir.inner_blocks(node)))
        live = live.union(part for part in walk(*roots) if isinstance(part, ir.Register))
    return live
