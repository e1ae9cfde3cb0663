"""Threads for a loop that only reads a little ahead of its stores, or hands on values that are no recurrence.

Before the threads start, each chunk gets a copy of the few values that it needs from its neighbours.
"""

from __future__ import annotations

import islpy as isl

from polyopt.auto.plan import Plan
from polyopt.auto.structure.untangling import edges, overwritten
from polyopt.codegen.python import expression_text
from polyopt.model.analysis.conflicts import conflicts, in_order, same_iteration
from polyopt.model.analysis.scans import scan_of
from polyopt.model.tree import Loop

WIDEST_HALO = 64  # iterations


def share_with_halos(plan: Plan, loop: Loop, size: int) -> Loop | None:
    """Gives the loop that a thread runs for most of its chunk."""
    if loop.inner_loops:
        return None
    carried = [edge for edge in edges(plan, loop) if edge.is_carried]
    delays = {
        scan.state.array for each in plan.statements(loop) if (scan := scan_of(each)) and not scan.merge
    }
    ahead = [edge for edge in carried if edge.array not in delays]
    if any(edge.kind != "anti" for edge in ahead):
        return None
    reach = max(
        (_distance(plan, loop, edge.source.name, edge.sink.name, edge.array) for edge in ahead), default=0
    )
    if reach > WIDEST_HALO:
        return None
    elements = dict.fromkeys(
        element for edge in ahead for element in overwritten(plan, loop, edge, in_later=True)
    )
    place = next(iter(plan.nest.outer_loops(loop)[-1:]), None)
    chunks = plan.seed_chunks(loop, size) if delays else plan.split(loop, size)
    if not chunks:
        return None
    main = chunks.inner
    if reach:
        parts = plan.partition(chunks.inner, reach if loop.descending else size - reach)
        if not parts or len(parts) < 2:
            return None
        main, end = parts
        for element in elements:
            plan.precompute(expression_text(element), at=place, layout=[chunks.outer, end])
    plan.explain(f"{loop.name}: what each chunk needs from its neighbours is copied first, for the threads")
    return main if plan.parallel(plan.loop(chunks.outer, main.statements[0])) else None


def _distance(plan: Plan, loop: Loop, first: str, second: str, array: str) -> int:
    """The most iterations between a read and the store that overwrites its element."""
    farthest = 0
    for conflict in conflicts(plan.statement(first), plan.statement(second)):
        if (conflict.array, conflict.kind) == (array, "anti"):
            pairs = same_iteration(conflict.relation, plan.nest.outer_loops(loop), first, second)
            pairs = in_order(pairs, [loop], first, second, False)
            times = pairs.apply_domain(isl.Map.from_pw_aff(loop.time(first))).apply_range(
                isl.Map.from_pw_aff(loop.time(second))
            )
            most = times.deltas().dim_max_val(0)
            farthest = max(farthest, most.to_python() if most.is_int() else WIDEST_HALO + 1)
    return farthest
