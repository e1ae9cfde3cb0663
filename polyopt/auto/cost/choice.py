"""Chooses between two candidates. The second is only worked out if the first leaves room for a gain."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence

from polyopt.auto.cost.estimate import Cost, Limit, estimate
from polyopt.auto.plan import Plan, Snapshot, Threads
from polyopt.model.budgets.work import OverBudget, budget
from polyopt.model.tree import Loop

NEAR_THE_LEAST = 1.2  # how close to the least cost a rival can hope to come
CLEAR_GAIN = 1.35  # by which it must win, since the model is rough
OPERATIONS, SECONDS = 1_000_000, 1.0  # for a rival's steps


def challenge(
    plan: Plan,
    start: Snapshot,
    loops: Sequence[Loop],
    threads: Threads,
    rival: Callable[[], bool],
    lifts: Collection[Limit] = tuple(Limit),
    saves_scratch: bool = False,
) -> bool:
    """Take the rival's steps in place of those since `start`, if that makes sibling loops clearly faster.

    A rival that saves scratch memory need only be as fast.
    """
    before, statements = start.schedule.nest, [name for loop in loops for name in loop.statements]
    depth, cores = len(before.outer_loops(loops[0])), plan.cores if threads is Threads.FREE else 1

    def cost(new: Collection[str] = ()) -> Cost:
        return estimate(plan, sorted({*plan.nest.parts(statements), *new}), depth, cores)

    first = cost()
    hoped = max(first.cycles - sum(first.due[limit] for limit in lifts), NEAR_THE_LEAST * first.least)
    needed = min(CLEAR_GAIN, 1) if saves_scratch else CLEAR_GAIN
    if first.cycles < needed * hoped:
        return False

    def wins() -> bool:
        plan.restore(start)
        try:
            with budget(OPERATIONS, SECONDS):
                second = cost(plan.nest.paths.keys() - before.paths.keys()) if rival() else first
        except OverBudget:
            return False  # an order that is this hard to analyse would be hard to turn into loops too
        lifted = max(Limit, key=lambda limit: first.due[limit] - second.due[limit])
        gain = first.cycles / second.cycles
        plan.explain(f"{loops[0].name}: about {gain:.1f} times as fast as its rival, since it {lifted.value}")
        return gain >= needed and second is not first

    return plan.all_or_nothing(wins)
