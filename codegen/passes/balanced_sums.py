"""Adds the terms of a short sum in several chains, where the next step of a recurrence waits for it.

    unrolled j < 4: s += a[j] * x[t, j]      ->      s = (s + a0 * x0 + a1 * x1) + (a2 * x2 + a3 * x3)

One chain of n terms takes n additions in turn. With c chains it takes n / c + log c. Where the terms come
from different steps, as in a recursive filter, the oldest go first, and only the last addition has to wait.
"""

from __future__ import annotations

from dataclasses import replace

from polyopt.codegen import ir
from polyopt.codegen.passes.loop_ranges import are_disjoint, assignments, with_values
from polyopt.model.expr import Expr, Load, Op, const, loads, replace_nodes
from polyopt.model.linear import constant_value, step_along
from polyopt.model.tree import LoopKind

MOST_CHAINS = 4


def balance_sums(block: ir.Block, steps: ir.For | None = None) -> ir.Block:
    """`steps` is the nearest loop round the block that stays a loop, if it is serial."""

    def balanced(node: ir.Stmt) -> ir.Stmt:
        inside = steps
        if isinstance(node, ir.For) and node.kind is LoopKind.UNROLLED:
            if steps and (assign := _in_chains(node, steps)):
                return assign
        elif isinstance(node, ir.For) and node.kind is not LoopKind.VECTOR:
            inside = node if node.kind is LoopKind.SERIAL else None
        return ir.map_blocks(node, lambda inner: balance_sums(inner, inside))

    return tuple(map(balanced, block))


def _in_chains(loop: ir.For, steps: ir.For) -> ir.Assign | None:
    start, stop, assign = constant_value(loop.start), constant_value(loop.stop), next(iter(loop.body), None)
    if (
        start is None
        or stop is None
        or loop.body[1:]
        or not isinstance(assign, ir.Assign)
        or not _is_sum(assign)
    ):
        return None
    (target,), values = assign.targets, range(start, stop, loop.step)
    if len(values) < 2 or loop.variable in target.variables or not isinstance(target, Load):
        return None
    written = {t.array for each in assignments(steps.body) for t in each.targets if isinstance(t, Load)}
    written -= {each.array.name for each in ir.nodes(steps.body) if isinstance(each, ir.Allocate)}
    rest = replace_nodes(assign.values[0], {target: (state := ir.Register("$state", target.dtype))})
    if not (recurring := [read for read in loads(rest) if read.array in written]):
        return None
    copies = (with_values((replace(assign, values=(rest,)),), {loop.variable: const(n)}) for n in values)
    updates = [each.values[0] for copy in copies for each in assignments(copy)]
    if not all(read.array != target.array or are_disjoint(read, target) for read in loads(*updates)):
        return None
    # Positive if later terms are of later steps.
    trend = (
        loop.step
        * steps.step
        * sum(
            (step_along(index, steps.variable) or 0) * (step_along(index, loop.variable) or 0)
            for index in recurring[0].indices
        )
    )
    updates = updates[::-1] if trend < 0 else updates
    count = 1 if trend else min(len(updates) // 2, MOST_CHAINS)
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
