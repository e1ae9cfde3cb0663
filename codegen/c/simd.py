"""Vector loops in the form that `omp simd` can state."""

from __future__ import annotations

from dataclasses import dataclass, replace

from polyopt.codegen.ir import Assign, Call, For, Register, Stmt, nodes
from polyopt.model.expr import Expr, Op, Slot, fill, loads, replace_nodes

_FLOAT_CLAUSES = {"add": "+", "mul": "*"}  # OpenMP's min and max leave NaN unspecified
_INTEGER_CLAUSES = {
    **_FLOAT_CLAUSES,
    **{"and": "&", "or": "|", "xor": "^"},
    **{"min": "min", "minimum": "min", "max": "max", "maximum": "max"},
}


@dataclass(frozen=True)
class Accumulator:
    """A variable that stands in for one element while the loop runs."""

    register: Register
    operator: str
    identity: Expr
    merge: Assign


def with_accumulators(loop: For) -> tuple[For, list[Accumulator]] | None:
    """The loop with each reduction into a variable of its own, or None if OpenMP cannot vectorise it."""
    if not loop.independent or not loop.is_static or any(isinstance(node, Call) for node in nodes(loop.body)):
        return None
    reducing = {name: partial.reduction for partial in loop.partials for name in partial.statements}
    body: list[Stmt] = []
    accumulators: list[Accumulator] = []
    for node in loop.body:
        if not (isinstance(node, Assign) and node.statement in reducing):
            if any(_carries(inner, loop) for inner in nodes([node])):
                return None
            body.append(node)
            continue
        reduction, target = reducing[node.statement], node.targets[0]
        operator = _clause(reduction.merge[0])
        is_fixed = loop.variable not in target.variables and not loads(*target.children)
        if len(node.targets) > 1 or not (operator and is_fixed and reduction.commutative):
            return None
        register = Register(f"$lanes_{len(accumulators)}_{target.dtype}", target.dtype)
        merge = Assign((target,), (fill(reduction.merge[0], (target, register)),))
        accumulators.append(Accumulator(register, operator, reduction.identity[0], merge))
        body.append(Assign((register,), (replace_nodes(node.values[0], {target: register}),)))
    return replace(loop, body=tuple(body)), accumulators


def _carries(node: Stmt, loop: For) -> bool:
    """Whether the node writes something that the lanes would share."""
    if not isinstance(node, Assign):
        return False
    accumulates = any(node.statement in partial.statements for partial in loop.partials)
    return accumulates or any(isinstance(target, Register) for target in node.targets)


def _clause(merge: Expr) -> str | None:
    if not (isinstance(merge, Op) and all(isinstance(arg, Slot) for arg in merge.args)):
        return None
    if merge.dtype.is_float:
        return _FLOAT_CLAUSES.get(merge.name)
    return _INTEGER_CLAUSES.get(merge.name) if merge.dtype.is_integer else None
