"""Strategies that leave a loop where it is, and go on inside it."""

from __future__ import annotations

from polyopt.auto.analysis.dependence_graph import Carries, carries
from polyopt.auto.cpu.threads import suits_threads
from polyopt.auto.cpu.unroll_and_jam import jam
from polyopt.auto.plan import Plan, Threads
from polyopt.auto.strategy import Outcome, Region, Site
from polyopt.model.tree import Loop, LoopKind, top_loops


def skip_single_iteration(plan: Plan, site: Site) -> Outcome | None:
    if plan.extent(site.loop) == 1:
        return serial(plan, site.loop, site.threads)
    # A single column would stand between a matrix's rows and the sums that they could share.
    inner = site.loop.body
    if site.threads is not Threads.FREE or not isinstance(inner, Loop) or not top_loops(inner.body):
        return None
    return (
        serial(plan, inner, site.threads)
        if plan.extent(inner) == 1 and plan.reorder(inner, site.loop)
        else None
    )


def keep_loop(plan: Plan, site: Site) -> Outcome:
    return (serial if site.is_recurrence else descend)(plan, site.loop, site.threads)


def serial(plan: Plan, loop: Loop, threads: Threads) -> Outcome:
    return Outcome(Region(plan.inside(loop), threads.uncollapsed))


def descend(plan: Plan, handle: Loop, threads: Threads) -> Outcome:
    """Schedule the body. Then unroll and jam the loop if that pays, and make it parallel if it can be."""
    loop = plan.loop(handle)
    is_parallel = threads is not Threads.TAKEN and suits_threads(plan, loop, threads)
    inside = Threads.JOIN if is_parallel else threads.uncollapsed
    if is_parallel and carries(plan, loop) is Carries.REDUCTION:
        inside = Threads.TAKEN

    def finish() -> None:
        for each in plan.copies(loop):
            outer = jam(plan, plan.loop(each))
            if is_parallel and outer.kind is LoopKind.SERIAL:
                plan.parallel(outer)

    return Outcome(Region(plan.inside(loop), inside), then=finish)
