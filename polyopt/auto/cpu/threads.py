"""Which loops are given to the threads."""

from __future__ import annotations

from polyopt.auto.analysis.dependence_graph import Carries, carries
from polyopt.auto.analysis.strides import is_short, iterators
from polyopt.auto.plan import Plan, Threads
from polyopt.model.tree import Loop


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
    return threads is Threads.FREE and plan.allows(plan.parallel, loop)


def share_out(plan: Plan, loop: Loop, size: int) -> Loop:
    """Give chunks of a loop to the threads, if that is legal. Returns the loop that a thread runs."""

    def steps() -> Loop | None:
        chunks = plan.split(loop, size)
        return chunks.inner if chunks and plan.parallel(chunks.outer) else None

    return plan.all_or_nothing(steps) or loop
