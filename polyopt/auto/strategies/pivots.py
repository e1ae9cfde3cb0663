"""Pivots, which order a cycle that holds a reduction, as in LU, triangular solves and programs on intervals.

Each statement instance is given a pivot: for the reduction, the value of its summed loop. If no dependence
leads to an earlier pivot, the pivots can be the outermost loop.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import islpy as isl

from polyopt.auto.analysis.dependence_graph import edges, recurrent
from polyopt.auto.analysis.strides import cost, deepest, free_loops
from polyopt.auto.plan import Plan
from polyopt.auto.strategy import Outcome, Region, Site
from polyopt.auto.structure.bands import reordered
from polyopt.auto.structure.interchange import CLEAR_GAIN
from polyopt.model import tree
from polyopt.model.tree import Loop, Node
from polyopt.schedule.loops.fusion import ordered_components
from polyopt.schedule.loops.nesting import assembled

MOST_STATEMENTS = 12

Pivots = dict[str, Loop]  # for each statement, the loop whose value is its pivot


def pivots_outermost(plan: Plan, site: Site) -> Outcome | None:
    """Turn strided sums into updates of a whole row at each pivot, if that gives shorter strides."""
    if not site.is_recurrence:
        return None
    loop, depth = site.loop, plan.depth(site.loop)
    sums: Pivots = {}
    for name in deepest(plan, loop):
        statement, free = plan.statement(name), free_loops(plan, name, depth)
        if statement.reduction is None or list(free)[:1] != [loop] or len(free) < 2:
            return None
        summed = [other for other, i in free.items() if all(i not in t.variables for t in statement.targets)]
        now = min(cost(plan, name, other, name not in recurrent(plan, other)) for other in list(free)[1:])
        if len(summed) != 1 or summed[0] is loop or cost(plan, name, loop, True) > CLEAR_GAIN * now:
            return None
        sums[name] = summed[0]
    if not (loops := _hoist_pivots(plan, loop, sums) or _hoist_with_partial_sums(plan, loop, sums)):
        return None
    *starts, pivots = loops
    threads = site.threads.uncollapsed
    return Outcome(*(Region([start], threads) for start in starts), Region(plan.inside(pivots), threads))


def with_partial_sum(plan: Plan, summed: Loop) -> Loop | None:
    """Give the sum over a loop an accumulator of its own, merged after it. Returns the new summed loop."""
    halves = plan.split(summed, 1)
    return halves.outer if halves and plan.rfactor(halves.inner) else None


def _hoist_with_partial_sums(plan: Plan, loop: Loop, sums: Pivots) -> list[Loop]:
    """A sum that starts from what an earlier statement left can begin early in an accumulator of its own."""
    renewed: dict[Loop, Loop] = {}
    for summed in dict.fromkeys(sums.values()):
        if not (new := with_partial_sum(plan, summed)):
            return []
        renewed[summed] = new
    names = plan.loop(loop).statements
    starts = [name for name in names if name not in loop.statements and not plan.statement(name).arrays_read]
    if not (parts := plan.distribute(loop, [starts, [name for name in names if name not in starts]])):
        return []
    sums = {name: plan.loop(renewed[summed], name) for name, summed in sums.items()}
    pivots = _hoist_pivots(plan, plan.loop(parts[-1]), sums)
    return pivots and [*parts[:-1], *pivots]


def _hoist_pivots(plan: Plan, loop: Loop, sums: Pivots) -> list[Loop]:
    """The new loop over the pivots, if there can be one."""
    for pivots, descending in find_pivots(plan, loop, sums):
        positions = {name: pivot.positions[name] for name, pivot in pivots.items()}
        outer = Loop(next(iter(sums.values())).name, positions, loop, descending)
        graph = edges(plan, loop.statements, (*plan.nest.outer_loops(loop), outer))
        order = [cycle[0] for cycle in ordered_components(loop.statements, graph)]
        if len(order) < len(loop.statements):
            continue  # at one pivot, the statements depend on each other
        if made := reordered(plan, loop, outer.around(_without_pivots(loop, order, pivots)), [outer.name]):
            plan.explain(f"{', '.join(sums)}: each {outer.name} updates a whole run of {loop.name}")
            return made
    return []


def _without_pivots(loop: Loop, order: Sequence[str], pivots: Pivots) -> Node:
    paths = tree.paths(loop)
    parts = [
        ([other for other in paths[name] if other is not pivots[name]], tree.Leaf(name)) for name in order
    ]
    return tree.sequence(assembled([part]) for part in parts)


def find_pivots(plan: Plan, loop: Loop, given: Pivots) -> Iterator[tuple[Pivots, bool]]:
    """Choices of a pivot for every statement that no dependence runs against, and their direction."""
    if len(loop.statements) > MOST_STATEMENTS:
        return
    graph = edges(plan, loop.statements, plan.nest.outer_loops(loop))
    paths = tree.paths(loop)
    names = sorted(paths, key=lambda name: name not in given)

    def is_kept(pairs: isl.Map, source: isl.PwAff, sink: isl.PwAff, descending: bool) -> bool:
        return bool(pairs.is_subset(source.ge_map(sink) if descending else source.le_map(sink)))

    def extended(chosen: Pivots, descending: bool) -> Iterator[Pivots]:
        if len(chosen) == len(names):
            yield chosen
            return
        name = names[len(chosen)]
        for candidate in [given[name]] if name in given else reversed(paths[name]):
            plan.check_time()
            trial = {**chosen, name: candidate}
            if all(
                is_kept(pairs, trial[a].positions[a], trial[b].positions[b], descending)
                for (a, b), pairs in graph.items()
                if name in (a, b) and a in trial and b in trial
            ):
                yield from extended(trial, descending)

    for descending in False, True:
        if found := next(extended({}, descending), None):
            yield found, descending
