"""Which loops are given to the threads."""

from __future__ import annotations

from polyopt.auto.analysis.dependence_graph import Carries, carries
from polyopt.auto.analysis.strides import deepest, free_loops, is_short, iterators, stride
from polyopt.auto.plan import Plan, Threads
from polyopt.auto.structure.interchange import perfect_chain
from polyopt.model.tree import Loop

STRIP_BYTES = 1024


def suits_threads(plan: Plan, loop: Loop, threads: Threads) -> bool:
    if is_short(plan, loop) and not isinstance(loop.body, Loop):
        return False
    moved = iterators(plan, loop.statements[0])
    if threads is Threads.JOIN and loop in moved and plan.nest.outer_loops(loop)[-1] not in moved:
        return False  # a tile stays with one thread
    carried = carries(plan, loop)
    if carried is not Carries.REDUCTION:
        return carried is Carries.NOTHING
    # Each thread gets a copy of the sums, so they must be few: a scalar or a row.
    for statement in plan.statements(loop):
        moved = iterators(plan, statement.name)
        inner = {i for other, i in moved.items() if plan.depth(other) > plan.depth(loop)}
        for target in statement.targets if statement.reduction else ():
            if moved.get(loop) not in target.variables and len(target.variables & inner) > 1:
                return False
    return threads is Threads.FREE and plan.allows("parallel", plan.name(loop))


def strips_outermost(plan: Plan, loop: Loop) -> bool:
    """If a long inner loop is independent right across a recurrence, each thread takes strips of it."""
    name, depth = deepest(plan, loop)[0], plan.depth(loop)
    if not plan.options.tile or not plan.statement(name).targets:
        return False
    target = plan.statement(name).targets[0]
    for inner, iterator in list(free_loops(plan, name, depth + 1).items()):
        if inner.statements != loop.statements or inner not in perfect_chain(loop):
            continue
        size = plan.choose("strip bytes", STRIP_BYTES) // target.dtype.itemsize
        size = size if stride(plan, target, iterator) == 1 else 16
        if (plan.extent(inner) or 2 * size) < 2 * size:
            continue

        def steps(inner: Loop = inner, size: int = size) -> bool:
            level = plan.depth(inner)
            plan.take("split", plan.name(inner), size)
            order = [plan.loop(name, n) for n in (level, *range(depth, level))]
            moved = plan.take("reorder", *map(plan.name, order))
            return moved and carries(plan, plan.loop(name, depth)) is Carries.NOTHING

        if plan.all_or_nothing(steps):
            plan.explain(f"{inner.name}: its strips are independent across {loop.name}")
            return True
    return False
