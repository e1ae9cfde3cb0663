"""Moves a sweep along the rows of an array inside the loops over those rows.

    for k in range(1, n):                           for i in range(m):
        for i in range(m):                              for k in range(1, n):
            T[i, k] = T[i, k - 1] * A[i, k]    ->           T[i, k] = T[i, k - 1] * A[i, k]
        for i in range(m):                                  B[i, k] = B[i, k - 1] + T[i, k]
            B[i, k] = B[i, k - 1] + T[i, k]

The first is how NumPy code must write it, with `T[:, k]`. In the second, the sweeps before and after
can share the loop over rows, and so find each row in the cache.
"""

from __future__ import annotations

from collections.abc import Sequence

from polyopt.auto.analysis.dependence_graph import Carries, carries
from polyopt.auto.analysis.strides import (
    FAR,
    deepest,
    depends_on_outer_loops,
    free_loops,
    is_short,
    references,
    stride,
)
from polyopt.auto.plan import Plan
from polyopt.auto.structure.bands import reordered
from polyopt.model.tree import Loop, items


def sink_sweeps(plan: Plan, siblings: Sequence[Loop]) -> Sequence[Loop]:
    """Returns the loops that are then outermost."""
    sunk = {
        handle: rows
        for handle in siblings
        if _is_sweep(plan, plan.loop(handle)) and (rows := plan.all_or_nothing(_sink, plan, handle))
    }
    if not sunk:
        return siblings
    return [loop for each in siblings for loop in ([sunk[each]] if each in sunk else _unwrapped(plan, each))]


def _unwrapped(plan: Plan, handle: Loop) -> list[Loop]:
    """The first or last step of a sweep may be written as a loop of one iteration."""
    loop = plan.loop(handle)
    if not _has_only_loops(loop) or plan.extent(loop) != 1:
        return [loop]
    depth = plan.depth(loop)
    if not reordered(plan, loop, loop.body):
        return [loop]
    return list(dict.fromkeys(plan.nest.paths[name][depth] for name in loop.statements))


def _is_sweep(plan: Plan, loop: Loop) -> bool:
    if not _has_only_loops(loop) or not _is_along_rows(plan, loop) or is_short(plan, loop):
        return False
    return carries(plan, loop) is Carries.DEPENDENCE


def _has_only_loops(loop: Loop) -> bool:
    return all(isinstance(item, Loop) for item in items(loop.body))


def _is_along_rows(plan: Plan, loop: Loop) -> bool:
    """Whether at least half of what moves with all of its loops is contiguous along the sweep alone."""
    along: list[bool] = []
    for name in deepest(plan, loop):
        free = free_loops(plan, name, plan.depth(loop))
        if loop not in free or len(free) < 2:
            return False
        for element in references(plan.statement(name)):
            if element.variables.issuperset(free.values()):
                is_scratch = plan.nest.program.arrays[element.array].expanded > plan.depth(loop)
                steps = {each: stride(plan, element, iterator) for each, iterator in free.items()}
                along += [] if is_scratch else [steps.pop(loop) == 1 and min(steps.values()) == FAR]
    return any(along) and 2 * sum(along) >= len(along)


def _sink(plan: Plan, sweep: Loop) -> Loop | None:
    rows: list[Loop] = []
    while _has_only_loops(sweep := plan.loop(sweep)):
        inner = plan.inside(sweep)
        if any(is_short(plan, each) or depends_on_outer_loops(plan, each, [sweep]) for each in inner):
            return None
        if len(inner) > 1 and not plan.fuse(*inner):
            return None
        rows.append(inner[0])
        if not plan.reorder(inner[0], sweep) or carries(plan, plan.loop(inner[0])) is not Carries.NOTHING:
            return None
    plan.explain(f"{sweep.name}: it sweeps along rows, so it runs inside the loops over them")
    return plan.loop(rows[0])
