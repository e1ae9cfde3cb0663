"""Cycles that hold a reduction, as in LU, Cholesky, triangular solves and interval dynamic programs.

Each statement instance is given a pivot: for the reduction, the value of its summed loop. If no dependence
leads to an earlier pivot, the pivots can be the outermost loop. By blocks of pivots, nearly all the work
then updates elements outside the block, and is a plain contraction.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import islpy as isl

from polyopt.auto.analysis.dependence_graph import edges, recurrent
from polyopt.auto.analysis.strides import cost, deepest, free_loops
from polyopt.auto.plan import Plan
from polyopt.auto.strategies.general import serial
from polyopt.auto.strategy import Outcome, Region, Site
from polyopt.auto.structure.bands import reordered
from polyopt.auto.structure.interchange import CLEAR_GAIN
from polyopt.model import tree
from polyopt.model.tree import Loop, Node
from polyopt.schedule.expression_text import affine_value
from polyopt.schedule.loops.fusion import ordered_components
from polyopt.schedule.loops.nesting import assembled
from polyopt.schedule.names import names_near

MOST_STATEMENTS = 12

Pivots = dict[str, Loop]  # for each statement, the loop whose value is its pivot


def block_by_pivots(plan: Plan, site: Site) -> Outcome | None:
    """Put a loop over blocks of pivots round the nest, and split off what lies outside the block."""
    if site.has_independent_tiles:
        return None
    loop, size = site.loop, plan.choose("pivot block", 64)
    products = [c for c in site.contractions if len(c.sums) == 1]
    if not products or (plan.extent(products[0].sums[0]) or 2 * size) < 2 * size:
        return None
    for pivots, descending in _pivots(plan, loop, {c.statement.name: c.sums[0] for c in products}):
        sides = {
            (c.statement.name, c.iterators[other]): side
            for c in products
            for other in (c.row, c.column)
            if (side := side_of(plan, c.statement.name, other, c.sums[0]))
        }
        taken = plan.nest.program.names | names_near(plan.nest, loop) | {loop.name, products[0].sums[0].name}
        name = next(plan.level_names(products[0].sums[0], taken))
        divide = plan.nest.memory.divide
        positions = {s: divide(pivot.positions[s], size).quotient for s, pivot in pivots.items()}
        if not sides or not (made := reordered(plan, loop, Loop(name, positions, loop, descending), [name])):
            continue
        (block,) = made
        start = f"{size} * {block.name}" if block.descending == descending else f"-{size} * {block.name}"
        _split_at_block(plan, block, {key: f"{start} + {size * (side > 0)}" for key, side in sides.items()})
        names = ", ".join(loop.statements)
        plan.explain(f"{names}: by blocks of {size} pivots, most of the updates are a contraction")
        return serial(plan, block, site.threads)
    return None


def _split_at_block(plan: Plan, outer: Loop, cuts: Mapping[tuple[str, str], str]) -> None:
    """Partition the loops inside `outer`. `cuts` has the point for a statement and one of its iterators."""
    for handle in plan.inside(outer):
        loop = plan.loop(handle)
        for name in loop.statements:
            iterator = free_loops(plan, name, plan.depth(loop)).get(loop, "")
            wholes = (whole for whole, cut_along in cuts if cut_along == iterator)
            cut = next((cuts[whole, iterator] for whole in wholes if name in plan.nest.parts([whole])), None)
            if cut and _straddles(plan, loop, name, cut):
                plan.partition(loop, cut)
                break
        _split_at_block(plan, loop, cuts)


def _straddles(plan: Plan, loop: Loop, name: str, cut: str) -> bool:
    domain = plan.statement(name).domain
    below = loop.positions[name].lt_set(affine_value(plan.nest, cut, name))
    return not (domain.is_subset(below) or domain.is_disjoint(below))


def side_of(plan: Plan, name: str, loop: Loop, pivot: Loop) -> int:
    """1 if the loop's value is never below the pivot, -1 if never above, else 0."""
    domain, value, limit = plan.statement(name).domain, loop.positions[name], pivot.positions[name]
    return 1 if domain.is_subset(value.ge_set(limit)) else -1 if domain.is_subset(value.le_set(limit)) else 0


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
    for pivots, descending in _pivots(plan, loop, sums):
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


def _pivots(plan: Plan, loop: Loop, given: Pivots) -> Iterator[tuple[Pivots, bool]]:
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
