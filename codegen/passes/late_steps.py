"""Steps a counter after the uses of its old value, which then needs no copy. It is C's `y[k++] = x`.

old = k;  k = old + 1;  y[old] = x          ->          y[k] = x;  k = k + 1
"""

from __future__ import annotations

from polyopt.codegen import ir
from polyopt.codegen.backend import Backend
from polyopt.codegen.passes.loop_ranges import assignments
from polyopt.model.expr import Const, Expr, Load, Op, replace_nodes
from polyopt.model.program import Array, Role


def step_counters_last(function: ir.Function, backend: Backend) -> ir.Block:
    def rule(node: ir.Stmt) -> ir.Block:
        if isinstance(node, ir.Allocate) and not node.array.shape and node.array.dtype.is_integer:
            return _without_copy(node.body, node.array, function) or (node,)
        return (node,)

    return ir.rewrite_nodes(function.body, rule)


def _without_copy(block: ir.Block, copy: Array, function: ir.Function) -> ir.Block | None:
    users = [n for n, node in enumerate(block) if copy.name in node.arrays]
    if not users:
        return None
    before, used, after = block[: users[0]], block[users[0] : users[-1] + 1], block[users[-1] + 1 :]
    old = copy.at()
    match used:
        case [ir.Allocate(array, body)] if inner := _without_copy(body, copy, function):
            return *before, ir.Allocate(array, inner), *after
        case [
            ir.Assign((kept,), (Load(name, ()) as counter,)),
            ir.Assign((target,), (step,)) as stepping,
            *rest,
        ]:
            if (kept, target) != (old, counter) or function.arrays[name].role is not Role.TEMPORARY:
                return None
            if not (isinstance(step, Op) and step.args[0] == old and isinstance(step.args[-1], Const)):
                return None
            if any(name in node.arrays or node.may_break for node in rest):
                return None
            if any(old in each.targets for each in assignments(tuple(rest))):
                return None
            names: dict[Expr, Expr] = {old: counter}
            return *before, *ir.map_expressions((*rest, stepping), lambda e: replace_nodes(e, names)), *after
    return None
