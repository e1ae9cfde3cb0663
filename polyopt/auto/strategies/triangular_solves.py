"""Recurrences whose every step sums over all the earlier ones, as forward and back substitution do."""

from __future__ import annotations

from polyopt.auto.analysis.dependence_graph import Carries, carries
from polyopt.auto.analysis.strides import deepest, free_loops, is_short, references, stride
from polyopt.auto.plan import Plan, Threads
from polyopt.auto.strategies.factorisations import side_of
from polyopt.auto.strategies.general import serial
from polyopt.auto.strategy import Outcome, Site


def block_rows(plan: Plan, site: Site) -> Outcome | None:
    """By blocks of steps, what earlier blocks add to the sums is a matrix-vector product of its own."""
    if site.threads is not Threads.FREE or not site.is_recurrence:
        return None
    loop, depth, heavy = site.loop, plan.depth(site.loop), deepest(plan, site.loop)
    name, statement = heavy[0], plan.statement(heavy[0])
    free = free_loops(plan, name, depth)
    if not plan.options.tile or len(heavy) > 1 or not statement.reduction or list(free)[:-1] != [loop]:
        return None
    summed = list(free)[-1]
    is_sum = not is_short(plan, summed) and all(free[summed] not in t.variables for t in statement.targets)
    along_rows = any(
        stride(plan, element, free[summed]) == 1 < stride(plan, element, free[loop])
        for element in references(statement)
    )
    if not (is_sum and along_rows) or side_of(plan, name, loop, summed) != (-1 if loop.descending else 1):
        return None
    size = plan.choose("block rows", 128)
    if (plan.extent(loop) or 2 * size) < 2 * size or not (halves := plan.split(loop, size)):
        return None
    if not plan.partition(summed, f"{size} * {halves.outer.name}" + f" + {size}" * loop.descending):
        return None
    plan.explain(f"{loop.name}: in blocks of {size}, most of each sum needs only earlier blocks")
    rows = plan.loop(halves.inner)
    is_freed = any(carries(plan, rows, [part]) is Carries.NOTHING for part in plan.nest.parts([name]))
    return serial(plan, halves.outer, site.threads) if is_freed else None
