"""Brings each update of an element to one form: a statement with one target, no guard and no named parts.

a, c = A[i, k], C[i, j]
d = a + B[k, j]                 ->      C[i, j] = min(C[i, j], A[i, k] + B[k, j])
if d < c:
    C[i, j] = d
"""

from __future__ import annotations

from dataclasses import replace

from polyopt.auto.analysis.dependence_graph import Carries, carries
from polyopt.auto.analysis.strides import is_short
from polyopt.auto.normalise.forwarding import LITTLE_WORK, forward_values
from polyopt.auto.normalise.names import is_product, is_update, named_values, second_iteration, work, writers
from polyopt.auto.normalise.storage_reuse import accumulate_in_place, align_slices
from polyopt.auto.plan import Plan
from polyopt.model import tree
from polyopt.model.analysis.reductions import replacement
from polyopt.model.expr import TRUE, Select, loads, may_fault, walk
from polyopt.model.statement import Statement
from polyopt.model.tree import Loop
from polyopt.schedule.data.extrema import compared_items, without_forgetting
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
        if statement.reduction is None and statement.name in plan.nest.paths:
            _make_reduction(plan, statement)
    for statement in plan.nest.program.statements:
        if _gains_by_conversion(plan, statement):
            plan.if_convert(statement.name)
    accumulate_in_place(plan)
    align_slices(plan)
    for statement in plan.nest.program.statements:
        if statement.reduction is None and statement.iterators and without_forgetting(statement):
            plan.all_or_nothing(_speculate, plan, statement.name)
    for statement in plan.nest.program.statements:
        if (
            statement.name in plan.nest.paths
            and _lacks_an_index(plan, statement)
            and plan.note_index(statement.name)
        ):
            plan.explain(f"{statement.name} keeps the index beside what it finds, which makes it a reduction")
    for name in plan.nest.paths:
        for depth in range(len(plan.nest.paths[name]) - 1):
            _fuse_slices(plan, plan.nest.paths[name][depth], name)


def _make_reduction(plan: Plan, statement: Statement) -> None:
    if compared_items(statement) and plan.carry_best(statement.name):
        plan.explain(f"{statement.name} keeps the best item beside its index, which makes it a reduction")
    elif (second := second_iteration(statement)) is not None:
        loop = plan.nest.paths[statement.name][-1]
        if len(loop.statements) == 1 and not loop.descending and not is_short(plan, loop):
            plan.all_or_nothing(_start_apart, plan, statement.name, loop, second)


def _lacks_an_index(plan: Plan, statement: Statement) -> bool:
    """Whether it keeps the last or the first value that meets a condition, all along a long loop."""
    if not statement.iterators or (statement.reduction and statement.reduction.merge_interleaved is not None):
        return False
    if any(statement.iterators[-1] in target.variables for target in statement.targets):
        return False
    loop = plan.nest.paths[statement.name][-1]
    others = (each for each in plan.statements(loop) if each is not statement)
    if not statement.arrays_written <= statement.arrays_read or is_short(plan, loop):
        return False
    is_alone = all(
        statement.arrays_written.isdisjoint(each.arrays_read | each.arrays_written) for each in others
    )
    return is_alone and replacement(statement) is not None


def _start_apart(plan: Plan, name: str, loop: Loop, second: int) -> bool:
    plan.explain(f"{name}: without the first iteration of {loop.name}, it is a reduction")
    return bool(plan.partition(loop, second)) and plan.if_convert(name)


def _gains_by_conversion(plan: Plan, statement: Statement) -> bool:
    if statement.guard == TRUE and not any(isinstance(node, Select) for node in walk(*statement.values)):
        return False
    new = if_converted(plan.nest, statement) if is_update(statement) else None
    return new is not None and (is_product(new) or not isinstance(new.values[0], Select))


def _speculate(plan: Plan, name: str) -> bool:
    """Only a long innermost loop needs it: the vectors of a window or a product go across other loops."""
    statement, loop = plan.statement(name), plan.nest.paths[name][-1]
    if (
        statement.iterators[-1] in statement.targets[0].variables
        or is_product(statement)
        or is_short(plan, loop)
    ):
        return False
    names = named_values(plan)
    while read := next((x for x in loads(*plan.statement(name).expressions) if x in names), None):
        if plan.nest.paths[writers(plan, read)[0].name][-1] is not plan.loop(loop):
            del names[read]
        elif work(names[read]) > LITTLE_WORK or may_fault(names[read]) or not plan.inline(read.array):
            return False
    plan.explain(f"{name} is a reduction, which runs again in order only if it meets a NaN")
    return plan.speculate(name)


def _fuse_slices(plan: Plan, loop: Loop, name: str) -> None:
    """Updates of slices in a loop that they all sum over become one nest, so that the sum can move inside."""
    inner = tree.items(loop.body)
    if (
        len(inner) < 2
        or loop.statements[0] != name
        or any(not isinstance(each, Loop) or len(each.statements) > 1 for each in inner)
    ):
        return
    first, *others = statements = plan.statements(loop)
    depth = plan.depth(loop)
    if not all(s.reduction and s.iterators[depth] not in s.targets[0].variables for s in statements):
        return
    shared = frozenset.intersection(*(s.arrays_read - s.arrays_written for s in statements))
    if shared and all(len(other.iterators) == len(first.iterators) for other in others):
        plan.all_or_nothing(_fused, plan, loop)


def _fused(plan: Plan, loop: Loop) -> bool:
    while inner := plan.inside(loop):
        if len(inner) < len(loop.statements) or not (fused := plan.fuse(*inner)):
            return False
        loop = fused
    return carries(plan, plan.loop(loop)) is not Carries.DEPENDENCE
