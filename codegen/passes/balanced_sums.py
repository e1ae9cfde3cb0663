"""Adds the terms of a short sum in several chains, where the next step of a recurrence waits for it.

    unrolled j < 4: s += a[j] * x[t, j]      ->      s = (s + a0 * x0 + a1 * x1) + (a2 * x2 + a3 * x3)

One chain of n terms takes n additions in turn. With c chains it takes n / c + log c.
"""

from __future__ import annotations

from dataclasses import replace

from polyopt.codegen import ir
from polyopt.codegen.passes.loop_ranges import are_disjoint, assignments, with_values
from polyopt.model.expr import Expr, Load, Op, const, loads, replace_nodes
from polyopt.model.linear import constant_value
from polyopt.model.tree import LoopKind

MOST_CHAINS = 4


def balance_sums(block: ir.Block, recurring: frozenset[str] = frozenset()) -> ir.Block:
    """`recurring` has the arrays that the nearest serial loop writes."""

    def balanced(node: ir.Stmt) -> ir.Stmt:
        inside = recurring
        if isinstance(node, ir.For) and node.kind is LoopKind.UNROLLED:
            if assign := _in_chains(node, recurring):
                return assign
        elif isinstance(node, ir.For) and node.kind is not LoopKind.VECTOR:
            targets = (target for each in assignments(node.body) for target in each.targets)
            local = {each.array.name for each in ir.nodes(node.body) if isinstance(each, ir.Allocate)}
            written = frozenset(target.array for target in targets if isinstance(target, Load)) - local
            inside = written if node.kind is LoopKind.SERIAL else frozenset()
        return ir.map_blocks(node, lambda inner: balance_sums(inner, inside))

    return tuple(map(balanced, block))


def _in_chains(loop: ir.For, recurring: frozenset[str]) -> ir.Assign | None:
    start, stop, (assign, *others) = (
        constant_value(loop.start),
        constant_value(loop.stop),
        loop.body or (None,),
    )
    if start is None or stop is None or others or not isinstance(assign, ir.Assign) or not _is_sum(assign):
        return None
    (target,), steps = assign.targets, range(start, stop, loop.step)
    if len(steps) < 4 or loop.variable in target.variables or not isinstance(target, Load):
        return None
    if not any(read.array in recurring for read in loads(*assign.values) if read != target):
        return None
    rest = replace_nodes(assign.values[0], {target: (state := ir.Register("$state", target.dtype))})
    term = (replace(assign, values=(rest,)),)
    updates = [
        each.values[0] for n in steps for each in assignments(with_values(term, {loop.variable: const(n)}))
    ]
    if not all(read.array != target.array or are_disjoint(read, target) for read in loads(*updates)):
        return None
    count = min(len(updates) // 2, MOST_CHAINS)
    chains: list[Expr] = [target, *[const(-0.0, target.dtype)] * (count - 1)]
    for n, update in enumerate(updates):
        chain = n * count // len(updates)
        chains[chain] = replace_nodes(update, {state: chains[chain]})
    while len(chains) > 1:
        chains = [*chains[2:], chains[0] + chains[1]]
    return replace(assign, values=(chains[0],))


def _is_sum(assign: ir.Assign) -> bool:
    """Whether it adds a term to a float. The blocks of NumPy's sums have an order of their own."""
    value = assign.values[0]
    if not assign.reduction or len(assign.targets) > 1 or type(value) is not Op or not value.dtype.is_float:
        return False
    return assign.reduction.name == "sum" and value.name in ("add", "sub", "muladd")
