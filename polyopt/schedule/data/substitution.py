"""Forward substitution: inlines a temporary that lives within one body, with no flow analysis."""

from __future__ import annotations

from polyopt.model import tree
from polyopt.model.analysis.expansion import loop_values
from polyopt.model.expr import TRUE, Expr, Load, loads, may_fault
from polyopt.model.linear import constant_value
from polyopt.model.program import Role
from polyopt.model.statement import Statement
from polyopt.model.tree import Leaf
from polyopt.schedule.data.staging import Place, users_of, with_reads, without_target
from polyopt.schedule.data.statements import chosen
from polyopt.schedule.nest import Nest


def substituted(nest: Nest, array: str) -> list[Statement] | None:
    """The array's users without it, if they are neighbours in one body that share one element of it.

    It may be updated any number of times, also under guards.
    """
    users = sorted(users_of(nest.program.statements, array), key=lambda user: nest.rank[user.name])
    elements = {load for user in users for load in loads(*user.expressions) if load.array == array}
    if nest.program.arrays[array].role is not Role.TEMPORARY or len(elements) != 1:
        return None
    (element,), first = elements, users[0]
    run = _run(nest, users)
    if not run or may_fault(element) or element not in first.targets or not _starts_afresh(first, element):
        return None
    changed: list[Statement] = []
    value: Expr | None = None
    for statement in run:
        if statement in users:
            if value is None and statement is not first:
                return None
            new = statement if value is None else with_reads(statement, {element: value})
            if element in new.targets:
                if new.targets.count(element) > 1 or not _covers(statement, users):
                    return None
                written = new.values[new.targets.index(element)]
                if new.guard != TRUE and value is None and may_fault(new.guard, written):
                    return None
                value = written if value is None else chosen(new.guard, written, value, nest.strict_fp)
            changed.append(without_target(new, array))
        others = [target for target in statement.targets if target != element]
        if value is not None and any(_may_meet(read, target) for read in loads(value) for target in others):
            value = None
    return changed if element not in users[-1].targets else None


def _run(nest: Nest, users: list[Statement]) -> list[Statement]:
    """The statements from the first user to the last, if they run one after another at the same iterators."""
    path = nest.paths[users[0].name]
    if any(nest.paths[user.name] != path for user in users):
        return []
    ranks = range(nest.rank[users[0].name], nest.rank[users[-1].name] + 1)
    items = [item for item in tree.items(Place(nest, path).body) if nest.rank[item.statements[0]] in ranks]
    if not all(isinstance(item, Leaf) for item in items):
        return []
    run = [nest.program.by_name[item.statements[0]] for item in items]
    places = {(each.iterators, loop_values(each, path)) for each in run}
    return run if len(places) == 1 and not any(each.declared_accesses for each in run) else []


def _starts_afresh(first: Statement, element: Load) -> bool:
    """Where the guard of the first write fails, an element that nothing has written has no value to keep."""
    if element in loads(first.guard, *first.values):
        return False
    writes = (access for access in first.accesses if access.is_write and access.reference == element)
    return first.guard == TRUE or all(write.relation.is_injective() for write in writes)


def _covers(writer: Statement, users: list[Statement]) -> bool:
    instances = writer.domain.reset_tuple_id()
    return all(user.domain.reset_tuple_id().is_subset(instances) for user in users[users.index(writer) + 1 :])


def _may_meet(read: Load, write: Load) -> bool:
    pairs = zip(read.indices, write.indices, strict=True)
    return read.array == write.array and not any(not loads(a, b) and constant_value(a - b) for a, b in pairs)
