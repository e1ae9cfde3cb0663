"""Makes one vector loop of an innermost loop whose dependences form no cycle of values.

What passes between iterations becomes a scan, a read that a later store would spoil is copied (node
splitting), and the statements are put in the order of their dependences. The data is still swept only once.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from polyopt.auto.analysis.dependence_graph import Carries, carries
from polyopt.auto.analysis.rounding import tolerates_rounding
from polyopt.auto.analysis.strides import is_short
from polyopt.auto.plan import Plan
from polyopt.codegen.python import expression_text
from polyopt.model.analysis.conflicts import conflicts, in_order, same_iteration
from polyopt.model.analysis.scans import scan_of, update_as_scan
from polyopt.model.dtypes import DType
from polyopt.model.expr import Const, Load, loads, may_fault, select
from polyopt.model.statement import Statement
from polyopt.model.tree import Loop
from polyopt.schedule.data.scans import alternates, increment
from polyopt.schedule.legality.check import related_pairs
from polyopt.schedule.loops.fusion import ordered_components

MOST_STATEMENTS = 32
MOST_COPIES = 16


@dataclass(frozen=True)
class Edge:
    source: Statement
    sink: Statement
    array: str
    kind: str
    is_carried: bool


def untangle(plan: Plan, loop: Loop) -> bool:
    """Whether it has changed the loop, which can then be vectorised."""
    if loop.inner_loops or len(loop.statements) > MOST_STATEMENTS or is_short(plan, loop):
        return False
    if carries(plan, loop) is not Carries.DEPENDENCE or any(
        _scatters(each) for each in plan.statements(loop)
    ):
        return False
    flows = [edge for edge in edges(plan, loop) if edge.kind == "flow"]
    if _cycles(loop, [edge for edge in flows if not _is_scan(edge)]):
        return False
    carried = list(dict.fromkeys(edge.array for edge in flows if edge.is_carried))
    arrays = [array for array in carried if array not in _scalars(plan, loop)]
    if plan.allows(plan.vectorize, loop) and not arrays:
        return False
    # A vector that is loaded across two that have just been stored has to wait for them.
    return any(
        plan.all_or_nothing(_untangled, plan, loop, kept) for kept in ([arrays, []] if arrays else [[]])
    )


def _untangled(plan: Plan, handle: Loop, arrays: list[str]) -> bool:
    steps = len(plan.schedule.steps)
    if arrays and not any([plan.carry(array, handle) for array in arrays]):  # noqa: C419
        return False
    for statement in plan.statements(plan.loop(handle)):
        is_shift = statement.reduction is None and len(statement.targets) > 1
        if is_shift and not _scalars(plan, plan.loop(handle)).isdisjoint(statement.arrays_written):
            before = plan.nest.paths
            if plan.split_targets(statement.name):  # the handle may have gone with the statement's name
                handle = next(
                    (path[-1] for name, path in plan.nest.paths.items() if name not in before), handle
                )
    if not _scan_all(plan, handle):
        _copy_old_values(plan, handle, list(edges(plan, plan.loop(handle))))
        if not _scan_all(plan, handle):
            return False
    loop = plan.loop(handle)
    if cycles := _cycles(loop, _ordering(plan, loop)):
        inside = [
            e for e in _ordering(plan, loop) if any({e.source.name, e.sink.name} <= set(c) for c in cycles)
        ]
        _copy_old_values(plan, handle, inside)
        loop = plan.loop(handle)
    pairs = [(edge.source.name, edge.sink.name) for edge in _ordering(plan, loop)]
    order = [name for component in ordered_components(loop.statements, pairs) for name in component]
    if tuple(order) != loop.statements and not plan.reorder_statements(*order):
        return False
    plan.explain(f"{loop.name}: no value depends on itself, so its statements are rearranged for vectors")
    return len(plan.schedule.steps) > steps and plan.allows(plan.vectorize, handle)


def edges(plan: Plan, loop: Loop) -> Iterator[Edge]:
    """The dependences within one run of the loop, but for those that only accumulate."""
    outer, rank = plan.nest.outer_loops(loop), plan.nest.rank
    for first, second in related_pairs(plan.statements(loop)):
        names = first.name, second.name
        for conflict in conflicts(first, second):
            if not (conflict.reducing and plan.nest.may_regroup(first)):
                pairs = same_iteration(conflict.relation, outer, *names)
                is_carried = not in_order(pairs, [loop], *names, False).is_empty()
                is_ahead = rank[first.name] < rank[second.name]
                if is_carried or (is_ahead and not same_iteration(pairs, [loop], *names).is_empty()):
                    yield Edge(first, second, conflict.array, conflict.kind, is_carried)


def _ordering(plan: Plan, loop: Loop) -> list[Edge]:
    """Those that the order of the statements has to keep, if all lanes run each together."""
    return [edge for edge in edges(plan, loop) if edge.source is not edge.sink]


def _cycles(loop: Loop, found: list[Edge]) -> list[list[str]]:
    pairs = {(edge.source.name, edge.sink.name) for edge in found}
    components = ordered_components(loop.statements, sorted(pairs))
    return [each for each in components if len(each) > 1 or (each[0], each[0]) in pairs]


def _scatters(statement: Statement) -> bool:
    return any(loads(*target.indices) for target in statement.targets)


def _is_scan(edge: Edge) -> bool:
    """Whether it goes from a statement to itself, but is no recurrence that lanes would have to wait for."""
    statement = edge.source
    if statement is not edge.sink:
        return False
    if len(statement.targets) > 1:  # as `older, old = old, item`, which is taken apart
        return all(
            target not in loads(value)
            for target, value in zip(statement.targets, statement.values, strict=True)
        )
    (state,) = statement.targets
    value = select(statement.guard, statement.values[0], state)
    is_scalar = state.variables.isdisjoint(statement.iterators[-1:])
    return is_scalar and bool(
        update_as_scan(state, value) or increment(state, value) or alternates(state, value)
    )


def _scalars(plan: Plan, loop: Loop) -> set[str]:
    """The arrays of which the loop writes one element over and over."""
    statements = plan.statements(loop)
    return {t.array for s in statements for t in s.targets if t.variables.isdisjoint(s.iterators[-1:])}


def _scan_all(plan: Plan, handle: Loop) -> bool:
    """One may have to wait for another, as `older = old` does for `old = item`."""
    while True:
        loop = plan.loop(handle)
        scalars = _scalars(plan, loop)
        flows = (e for e in edges(plan, loop) if e.kind == "flow" and e.is_carried and e.array in scalars)
        pending = list(
            dict.fromkeys(e.array for e in flows if e.source is not e.sink or not scan_of(e.source))
        )
        if not any(_extrapolate(plan, loop, name) or plan.scan(name, handle) for name in pending):
            return not pending


def _extrapolate(plan: Plan, loop: Loop, name: str) -> bool:
    """Only where other rounding changes the results as little."""
    writer = next(each for each in plan.statements(loop) if name in each.arrays_written)
    if len(writer.targets) == 1 and alternates(writer.targets[0], writer.values[0]):
        return plan.extrapolate(name, loop)
    step = len(writer.targets) == 1 and increment(writer.targets[0], writer.values[0])
    if not step:
        return False
    # A float32 that is stepped a million times drifts by a percent, unless its sums are exact.
    is_exact = isinstance(step, Const) and float(16 * step.value).is_integer()
    if writer.targets[0].dtype is not DType.FLOAT64 and not is_exact:
        return False
    # A nest inside a loop that data decides cannot see what else uses its values.
    if plan.schedule.is_inner or not tolerates_rounding(plan.nest.program, name):
        return False
    return plan.extrapolate(name, loop)


def _copy_old_values(plan: Plan, handle: Loop, found: list[Edge]) -> None:
    """Gives a statement of its own to each read of an element that a store has to wait for."""
    scalars = _scalars(plan, plan.loop(handle))
    reads: dict[tuple[str, Load], None] = {}
    for edge in found:
        if edge.kind == "anti" and edge.source is not edge.sink and edge.array not in scalars:
            reads |= dict.fromkeys((edge.source.name, e) for e in overwritten(plan, plan.loop(handle), edge))
    for name, element in list(reads)[:MOST_COPIES]:
        plan.split_read(name, expression_text(element))


def overwritten(plan: Plan, loop: Loop, edge: Edge, in_later: bool = False) -> Iterator[Load]:
    """The references that an anti-dependence comes from, or only those overwritten `in_later` iterations."""
    names = edge.source.name, edge.sink.name
    is_ahead = not in_later and plan.nest.rank[names[0]] < plan.nest.rank[names[1]]
    writes = [each for each in edge.sink.accesses if each.is_write and each.array == edge.array]
    for read in edge.source.accesses:
        if (
            read.array == edge.array
            and not read.is_write
            and read.reference
            and not may_fault(read.reference)
        ):
            for write in writes:
                pairs = read.relation.apply_range(write.relation.reverse())
                pairs = same_iteration(pairs, plan.nest.outer_loops(loop), *names)
                if not in_order(pairs, [loop], *names, is_ahead).is_empty():
                    yield read.reference
