"""Which loops are given to the threads."""

from __future__ import annotations

from polyopt.auto.analysis.dependence_graph import Carries, carries
from polyopt.auto.analysis.strides import FAR, depends_on_outer_loops, is_short, iterators
from polyopt.auto.plan import Plan, Threads
from polyopt.model.tree import Loop

FEW_TASKS = 16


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


def wants_chunks(plan: Plan, loop: Loop, threads: Threads) -> bool:
    """Whether the threads need chunks of an innermost loop: they have no loop round it, or a short one."""
    if threads is Threads.JOIN:
        is_few = (plan.extent(plan.nest.outer_loops(loop)[-1]) or FAR) <= FEW_TASKS and plan.depth(loop) == 1
        return is_few and carries(plan, loop) is Carries.NOTHING and not depends_on_outer_loops(plan, loop)
    return threads is Threads.FREE and not depends_on_outer_loops(plan, loop)


def share_out(plan: Plan, loop: Loop, size: int) -> Loop:
    """Give chunks of a loop to the threads, if that is legal. Returns the loop that a thread runs."""

    def steps() -> Loop | None:
        chunks = plan.split(loop, size)
        return chunks.inner if chunks and plan.parallel(chunks.outer) else None

    return plan.all_or_nothing(steps) or loop
