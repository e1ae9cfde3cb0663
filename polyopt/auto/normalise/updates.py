"""Brings each update of an element to one form: a statement with one target, no guard and no named parts.

a, c = A[i, k], C[i, j]
d = a + B[k, j]                 ->      C[i, j] = min(C[i, j], A[i, k] + B[k, j])
if d < c:
    C[i, j] = d
"""

from __future__ import annotations

from dataclasses import replace
from itertools import combinations

from polyopt.auto.analysis.strides import users
from polyopt.auto.plan import Plan
from polyopt.model.analysis.reductions import folding
from polyopt.model.expr import (
    SLOW_OPERATIONS,
    TRUE,
    Expr,
    Load,
    Op,
    Raising,
    Select,
    loads,
    may_fault,
    replace_nodes,
    walk,
)
from polyopt.model.program import Role
from polyopt.model.statement import Statement
from polyopt.schedule.data.staging import with_reads
from polyopt.schedule.data.statements import if_converted

MOST_NODES = 100  # in a value that is forwarded

Names = dict[Expr, Expr]  # what each scalar that is assigned in one place stands for, without other names


def normalise_updates(plan: Plan) -> None:
    names = _names(plan)
    for statement in plan.nest.program.statements:
        if len(statement.targets) > 1 and statement.reduction is None:
            pairs = zip(statement.targets, statement.values, strict=True)
            parts = (replace(statement, targets=(target,), values=(value,)) for target, value in pairs)
            if any(_is_update(with_reads(part, names)) for part in parts):
                plan.split_targets(statement.name)
    _forward(plan, names)
    for statement in plan.nest.program.statements:
        if _gains_by_conversion(plan, statement):
            plan.if_convert(statement.name)


def _names(plan: Plan) -> Names:
    program = plan.nest.program
    names: Names = {}
    for statement in program.statements:
        for target, value in zip(statement.targets, statement.values, strict=True):
            array = program.arrays[target.array]
            if array.role is not Role.TEMPORARY or array.shape or statement.pinned:
                continue
            is_sole = sum(array.name in user.arrays_written for user in users(plan, array.name)) == 1
            is_private = target.variables.issuperset(statement.iterators) and statement.iterators
            if is_sole and is_private and (whole := replace_nodes(value, names)).size <= MOST_NODES:
                names[target] = whole
    return names


def _is_update(statement: Statement) -> bool:
    """Whether it folds the items of some loop into its target, or else is a product in all but its order."""
    if len(statement.targets) != 1 or statement.targets[0].variables.issuperset(statement.iterators):
        return False
    if statement.guard == TRUE and statement.targets[0] not in loads(*statement.values):
        return False
    return folding(statement) is not None or _is_product(statement)


def _is_product(statement: Statement) -> bool:
    """Whether two operands of an update each serve a whole row or column of targets."""
    (target,) = statement.targets
    summed = set(statement.iterators) - target.variables
    reads = loads(statement.guard, *statement.values)
    kept = [read.variables & target.variables for read in reads if read.variables & summed]
    return any(one - other and other - one for one, other in combinations(kept, 2))


def _forward(plan: Plan, names: Names) -> None:
    """Later names go first, so that an earlier one is then read only by updates."""
    wholes = (with_reads(statement, names) for statement in plan.nest.program.statements if names)
    updates = {whole.name: whole for whole in wholes if _is_update(whole)}
    for name in reversed(names) if updates else ():
        assert isinstance(name, Load)
        (writer,) = (user for user in users(plan, name.array) if name.array in user.arrays_written)
        readers = [user for user in users(plan, name.array) if user is not writer]
        if not readers or not all(reader.name in updates for reader in readers):
            continue
        if _is_worth_forwarding(plan, names[name], writer, [updates[reader.name] for reader in readers]):
            plan.all_or_nothing(_inline, plan, name.array, writer)


def _is_worth_forwarding(plan: Plan, value: Expr, writer: Statement, updates: list[Statement]) -> bool:
    is_hoisted = any(plan.nest.paths[update.name] != plan.nest.paths[writer.name] for update in updates)
    if len(updates) == 1 and not is_hoisted:
        return len(writer.iterators) >= 3 or plan.statement(updates[0].name).reduction is None
    if may_fault(value) or any(
        isinstance(n, Op | Raising) and n.name in SLOW_OPERATIONS for n in walk(value)
    ):
        return False
    return all(map(_is_product, updates))


def _inline(plan: Plan, array: str, writer: Statement) -> bool:
    plan.explain(f"{array} is inlined, so that the update that uses it is one statement")
    return (writer.guard == TRUE or plan.if_convert(writer.name)) and plan.inline(array)


def _gains_by_conversion(plan: Plan, statement: Statement) -> bool:
    """A guard that skips a whole inner loop, as for the zeros of a sparse matrix, is worth keeping."""
    if statement.guard == TRUE and not any(isinstance(node, Select) for node in walk(*statement.values)):
        return False
    if statement.guard != TRUE and statement.guard.variables.isdisjoint(statement.iterators[-1:]):
        return False
    new = if_converted(plan.nest, statement) if _is_update(statement) else None
    return new is not None and (_is_product(new) or not isinstance(new.values[0], Select))
