"""Brings each update of an element to one form: a statement with one target, no guard and no named parts.

a, c = A[i, k], C[i, j]
d = a + B[k, j]                 ->      C[i, j] = min(C[i, j], A[i, k] + B[k, j])
if d < c:
    C[i, j] = d
"""

from __future__ import annotations

from dataclasses import replace

from polyopt.auto.normalise.forwarding import forward_values
from polyopt.auto.normalise.names import is_product, is_update, named_values
from polyopt.auto.normalise.storage_reuse import accumulate_in_place
from polyopt.auto.plan import Plan
from polyopt.model.expr import TRUE, Select, walk
from polyopt.model.statement import Statement
from polyopt.schedule.data.staging import with_reads
from polyopt.schedule.data.statements import if_converted


def normalise_updates(plan: Plan) -> None:
    tuples = [s for s in plan.nest.program.statements if len(s.targets) > 1 and s.reduction is None]
    names = named_values(plan) if tuples else {}
    for statement in tuples:
        pairs = zip(statement.targets, statement.values, strict=True)
        parts = (replace(statement, targets=(target,), values=(value,)) for target, value in pairs)
        if any(is_update(with_reads(part, names)) for part in parts):
            plan.split_targets(statement.name)
    forward_values(plan)
    for statement in plan.nest.program.statements:
        if _gains_by_conversion(plan, statement):
            plan.if_convert(statement.name)
    accumulate_in_place(plan)


def _gains_by_conversion(plan: Plan, statement: Statement) -> bool:
    if statement.guard == TRUE and not any(isinstance(node, Select) for node in walk(*statement.values)):
        return False
    new = if_converted(plan.nest, statement) if is_update(statement) else None
    return new is not None and (is_product(new) or not isinstance(new.values[0], Select))
