"""Strategies that make a loop the vector loop."""

from __future__ import annotations

from polyopt.auto.analysis.dependence_graph import recurrent
from polyopt.auto.analysis.strides import (
    FAR,
    cost,
    deepest,
    depends_on_outer_loops,
    free_loops,
    is_short,
    iterators,
    lanes,
)
from polyopt.auto.cpu.peeling import peel_borders
from polyopt.auto.cpu.prefetching import stream_inner_loops
from polyopt.auto.cpu.threads import share_out
from polyopt.auto.cpu.vectors import has_long_loops_inside, memory_strides, vectorize_innermost
from polyopt.auto.plan import Plan, Threads
from polyopt.auto.strategies.general import descend
from polyopt.auto.strategies.recurrences import split_at_source
from polyopt.auto.strategy import Outcome, Site
from polyopt.auto.structure.interchange import CLEAR_GAIN
from polyopt.model import tree


def innermost_loop(plan: Plan, site: Site) -> Outcome | None:
    """A loop with only short loops inside it: peel its borders, and vectorise or else unroll it."""
    if has_long_loops_inside(plan, site.loop) or site.contractions:
        return None
    loop = site.loop if is_short(plan, site.loop) else peel_borders(plan, site.loop)
    if plan.all_or_nothing(vectorize_innermost, plan, loop, site.threads):
        return Outcome()
    if outcome := plan.all_or_nothing(split_at_source, plan, Site(plan, loop, site.threads)):
        return outcome
    if any(tree.loops(loop.body)):
        return descend(plan, loop, site.threads.uncollapsed)
    if 1 < (plan.extent(loop) or 0) <= 4:
        plan.unroll(loop)
    return Outcome()


def outer_loop(plan: Plan, site: Site) -> Outcome | None:
    """Vectorise across a loop whose inner loops are recurrences or stride through memory."""
    if site.is_recurrence:
        return None
    loop, depth, heavy = site.loop, plan.depth(site.loop), deepest(plan, site.loop)
    across = within = 0.0
    for name in heavy:
        inner = [other for other in free_loops(plan, name, depth + 1) if not is_short(plan, other)]
        if loop not in iterators(plan, name) or not inner:
            return None
        if any(depends_on_outer_loops(plan, other, [loop]) for other in inner):
            return None
        across += cost(plan, name, loop, in_vectors=True, is_innermost=False)
        within += min(
            cost(plan, name, other, name not in recurrent(plan, other), other is inner[-1]) for other in inner
        )
    if across >= CLEAR_GAIN * within or is_short(plan, loop):
        return None
    register = lanes(plan, plan.statements(loop))
    # Down columns, whole cache lines at a time. Along rows every lane is a stream, and few can be followed.
    is_strided = FAR in memory_strides(plan, loop)
    width = plan.choose("outer lanes", max(register, 8) if is_strided else 4 * register)
    if not plan.allows(plan.vectorize, loop, width):
        return None
    vector = loop if site.threads is Threads.TAKEN else share_out(plan, loop, 2 * width)
    plan.explain(f"{loop.name}: its iterations are vectorised, because the loops inside it cannot be")
    if not plan.vectorize(vector, width):
        return None
    stream_inner_loops(plan, plan.loop(vector))
    return Outcome()
