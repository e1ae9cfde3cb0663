"""Schedules the loops round a statement whose control flow depends on data."""

from __future__ import annotations

from polyopt.auto.analysis.dependence_graph import Carries, carries, components
from polyopt.auto.analysis.scratch import oversized_groups
from polyopt.auto.analysis.strides import is_short
from polyopt.auto.cpu.threads import share_out
from polyopt.auto.plan import Plan, Threads
from polyopt.auto.strategy import Outcome, Region, Site
from polyopt.model.body import AffinePart, Controlled, Step, run_of
from polyopt.model.expr import Checked, loads, walk
from polyopt.model.statement import Statement
from polyopt.model.tree import Loop, top_loops

REGISTERS = 2  # a vector of this many hides the latency of a chain of operations
VECTORS_PER_TASK = 2


def has_bodies(plan: Plan, loop: Loop) -> bool:
    return any(map(run_of, plan.statements(loop)))


def separate_recurrences(plan: Plan, loop: Loop) -> None:
    """Distributes a serial loop, if that lets the statements with bodies run in parallel."""
    if carries(plan, loop) is not Carries.DEPENDENCE:
        return
    groups: list[list[str]] = []
    for cycle in components(plan, loop, oversized_groups(plan, loop)):
        is_serial = [carries(plan, loop, part) is Carries.DEPENDENCE for part in (*groups[-1:], cycle)]
        if groups and (all(is_serial) or carries(plan, loop, groups[-1] + cycle) is not Carries.DEPENDENCE):
            groups[-1] += cycle
        else:
            groups.append(cycle)
    free = (group for group in groups if carries(plan, loop, group) is not Carries.DEPENDENCE)
    if any(
        run_of(plan.statement(name)) or len(plan.nest.paths[name]) > plan.depth(loop) + 1
        for group in free
        for name in group
    ):
        plan.distribute(loop, groups)


def round_bodies(plan: Plan, site: Site) -> Outcome | None:
    """Threads take the outermost loop that they can. Lanes take the innermost, if its bodies iterate."""
    loop = site.loop
    if not has_bodies(plan, loop):
        return None
    is_free = not site.is_recurrence and not is_short(plan, loop)
    wants_threads = is_free and site.threads is Threads.FREE and plan.allows(plan.parallel, loop)
    if inner := top_loops(loop.body):
        then = (lambda: plan.parallel(loop)) if wants_threads else (lambda: None)
        return Outcome(Region(inner, Threads.TAKEN if wants_threads else site.threads.uncollapsed), then=then)
    width = plan.choose("lanes round a loop", REGISTERS * plan.target.lanes(8))
    if is_free and _suits_lanes(plan.statements(loop)) and plan.allows(plan.vectorize, loop, width):
        vector = share_out(plan, loop, VECTORS_PER_TASK * width) if wants_threads else loop
        plan.explain(
            f"{loop.name}: its iterations run in lanes, until the last of them has left the loop inside"
        )
        plan.vectorize(vector, width)
    elif wants_threads:
        plan.parallel(loop)
    return Outcome()


def _suits_lanes(statements: list[Statement]) -> bool:
    """Whether the bodies repeat arithmetic on scalars, rather than walk through memory."""
    runs = [run for run in map(run_of, statements) if run]
    steps = [step for run in runs for step in run.body.walk()]
    if any(isinstance(step, AffinePart) for step in steps):
        return False
    if not any(
        isinstance(step, Controlled) and step.header.control and step.header.control.repeats for step in steps
    ):
        return False
    return not any(map(_stores_anywhere, steps))


def _stores_anywhere(step: Step) -> bool:
    indices = (
        (index for target in step.targets for index in target.indices) if isinstance(step, Statement) else ()
    )
    return any(isinstance(node, Checked) and loads(node) for node in walk(*indices))
