"""Puts values where they are used, in place of the scalars that name them.

Strategies look at the subscripts of single statements in perfect nests, and a scalar hides both.
"""

from __future__ import annotations

from graphlib import CycleError, TopologicalSorter

from polyopt.auto.analysis.dependence_graph import Carries, carries
from polyopt.auto.normalise.names import (
    Names,
    is_product,
    is_scalar,
    is_update,
    keeps_errors,
    named_values,
    readers,
    work,
    writers,
)
from polyopt.auto.plan import Plan
from polyopt.model import tree
from polyopt.model.expr import TRUE, Expr, Load, Select, loads, may_fault, replace_nodes, walk
from polyopt.model.statement import Statement
from polyopt.model.tree import Loop
from polyopt.schedule.data.accumulators import stored_value
from polyopt.schedule.data.staging import with_reads

LITTLE_WORK = 4  # operations that may as well be done again at each use
MUCH_WORK = 8  # operations that deserve a vector loop of their own beside a recurrence


def forward_values(plan: Plan) -> None:
    program = plan.nest.program
    if not any(s.iterators and is_scalar(plan, target) for s in program.statements for target in s.targets):
        return
    cyclic = {
        name for loop in tree.top_loops(plan.nest.order) if _is_cyclic(plan, loop) for name in loop.statements
    }
    for copy in program.statements:
        if copy.name in cyclic and copy.name in plan.nest.paths:
            plan.all_or_nothing(_read_back, plan, plan.statement(copy.name))
    for loop, _ in list(tree.loops(plan.nest.order)):
        for each in plan.copies(loop):
            plan.all_or_nothing(_forward_carried, plan, each)
    _forward_names(plan, cyclic)


def _is_cyclic(plan: Plan, loop: Loop) -> bool:
    """Whether a nest of several loops reads an array at other subscripts than it writes."""
    statements = plan.statements(loop)
    targets = {target for s in statements for target in s.targets if not is_scalar(plan, target)}
    arrays = {target.array for target in targets}
    reads = (read for s in statements for read in loads(s.guard, *s.values))
    return any(tree.loops(loop.body)) and any(read.array in arrays and read not in targets for read in reads)


def _choices(plan: Plan, loop: Loop) -> int:
    statements = (statement for each in plan.copies(loop) for statement in plan.statements(each))
    return sum(isinstance(node, Select) for s in statements for node in walk(*s.expressions))


def _inline(plan: Plan, scalar: Load) -> bool:
    if is_done := keeps_errors(plan, scalar.array) and plan.inline(scalar.array):
        plan.explain(f"{scalar.array} is inlined, so that the statements that use it show their operands")
    return is_done


def _other_values(plan: Plan, scalar: Load, writer: Statement) -> list[Expr]:
    others = (other for other in writers(plan, scalar) if other is not writer)
    return [s.values[n] for s in others for n, target in enumerate(s.targets) if target.array == scalar.array]


def _read_back(plan: Plan, copy: Statement) -> bool:
    """A scalar that is stored at once, as in `f = ...; A[i, k] = f`, is read from that element instead."""
    source = stored_value(plan.nest, copy)
    if source is None or not is_scalar(plan, scalar := source.targets[0]) or is_scalar(plan, copy.targets[0]):
        return False
    starts = _other_values(plan, scalar, source)
    if not all(isinstance(start, Load) and start.array == copy.targets[0].array for start in starts):
        return False
    if not starts and readers(plan, scalar) == [copy]:
        return False
    outermost = plan.nest.paths[copy.name][0]
    before = _choices(plan, outermost)
    return plan.store_first(copy.name) and _inline(plan, scalar) and _choices(plan, outermost) <= before


def _forward_carried(plan: Plan, loop: Loop) -> bool:
    """Scalars that hand a value to the next iteration, as `previous = x[i]` does, give way to `x[i - 1]`."""
    leaves = [plan.statement(item.statement) for item in tree.items(loop.body) if isinstance(item, tree.Leaf)]
    handed = [
        (target, value, statement)
        for statement in leaves
        for target, value in zip(statement.targets, statement.values, strict=True)
        if statement.reduction is None
        and is_scalar(plan, target)
        and statement.iterators[-1] not in target.variables
    ]
    if not handed or any(s.guard != TRUE or len(writers(plan, target)) != 2 for target, _, s in handed):
        return False
    names = named_values(plan)
    carried = {target: replace_nodes(value, names) for target, value, _ in handed}
    needs = {target: [read for read in loads(value) if read in carried] for target, value in carried.items()}
    try:
        order = list(TopologicalSorter(needs).static_order())
    except CycleError:
        return False
    if any(work(value) > LITTLE_WORK or may_fault(value) for value in carried.values()):
        return False
    # A start that is no element takes a choice in each iteration, which only vectors make up for.
    written = {target.array for s in leaves for target in s.targets if target not in carried}
    starts = (start for target, _, s in handed for start in _other_values(plan, target, s))
    is_recurrence = any(read.array in written for read in loads(*carried.values()))
    if is_recurrence and not all(isinstance(start, Load) for start in starts):
        return False
    before = _choices(plan, loop)
    for statement in dict.fromkeys(statement for _, _, statement in handed if len(statement.targets) > 1):
        plan.split_targets(statement.name)
    for scalar in order:
        while name := next((x for x in loads(*writers(plan, scalar)[-1].values) if x in names), None):
            if not _inline(plan, name):
                return False
        if not _inline(plan, scalar):
            return False
    is_free = (carries(plan, each) is not Carries.DEPENDENCE for each in plan.copies(loop))
    return _choices(plan, loop) <= before or all(is_free)


def _forward_names(plan: Plan, cyclic: set[str]) -> None:
    """Later names go first, so that an earlier one is then read only by the statements that they served."""
    names: Names = named_values(plan)
    wholes = (with_reads(statement, names) for statement in plan.nest.program.statements if names)
    updates = {whole.name: whole for whole in wholes if is_update(whole)}
    for scalar, value in reversed(names.items()):
        sinks, sources = readers(plan, scalar), writers(plan, scalar)
        if not sinks or not sources:
            continue
        is_for_updates = all(sink.name in updates for sink in sinks)
        if not is_for_updates and cyclic.isdisjoint((sources[0].name, *sources[0].aliases)):
            continue
        if len(sinks) == 1 and plan.nest.paths[sinks[0].name] == plan.nest.paths[sources[0].name]:
            is_worth = _joins(plan, value, sinks[0], is_for_updates)
        else:
            most = MUCH_WORK if is_for_updates and all(is_product(updates[s.name]) for s in sinks) else 2
            is_deep = all(len(sink.iterators) > 1 for sink in sinks)
            is_worth = is_deep and work(value) < most and not may_fault(value)
        if is_worth:
            _inline(plan, scalar)


def _joins(plan: Plan, value: Expr, sink: Statement, is_for_update: bool) -> bool:
    """Whether a value is to go into the one statement that uses it, in the same body."""
    if is_for_update:
        return len(sink.iterators) > 1 or sink.reduction is None
    own = (read for read in loads(*sink.values) if read.array in sink.arrays_written)
    is_recurrence = any(read not in sink.targets or is_scalar(plan, read) for read in own)
    is_apart = all(read.array not in sink.arrays_written for read in loads(value))
    return not (is_recurrence and is_apart and work(value) >= MUCH_WORK)
