"""Cycles that hold a reduction, as in LU, Cholesky, triangular solves and interval dynamic programs.

Each statement instance is given a pivot: for the reduction, the value of its summed loop. If no dependence
leads to an earlier pivot, the pivots can be the outermost loop. By blocks of pivots, nearly all the work
then updates elements outside the block, and is a plain contraction.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import islpy as isl

from polyopt.auto.analysis.contractions import find_contraction
from polyopt.auto.analysis.dependence_graph import edges, recurrent
from polyopt.auto.analysis.strides import cost, deepest, free_loops
from polyopt.auto.plan import Plan
from polyopt.auto.structure.bands import reordered
from polyopt.auto.structure.interchange import CLEAR_GAIN
from polyopt.model import tree
from polyopt.model.program import fresh_name
from polyopt.model.tree import Loop, Node
from polyopt.schedule.expression_text import affine_value
from polyopt.schedule.loops.nesting import assembled

MOST_STATEMENTS = 12

Pivots = dict[str, Loop]  # for each statement, the loop whose value is its pivot


def block_by_pivots(plan: Plan, loop: Loop) -> bool:
    """Put a loop over blocks of pivots round the nest, and split off what lies outside the block."""
    depth, names = plan.depth(loop), loop.statements
    size = plan.choose("pivot block", 64) if any(find_contraction(plan, name, depth) for name in names) else 0
    products = [c for name in names if (c := find_contraction(plan, name, depth)) and len(c.sums) == 1]
    if not products or (plan.extent(products[0].sums[0]) or 2 * size) < 2 * size:
        return False
    for pivots, descending in _pivots(plan, loop, {c.statement.name: c.sums[0] for c in products}):
        sides = {
            (c.statement.name, c.iterators[other]): side
            for c in products
            for other in (c.row, c.column)
            if (side := side_of(plan, c.statement.name, other, c.sums[0]))
        }
        name = fresh_name(
            f"{products[0].sums[0].name}_block", plan.nest.program.names | _loop_names(plan, loop)
        )
        divide = plan.nest.memory.divide
        positions = {s: divide(pivot.positions[s], size).quotient for s, pivot in pivots.items()}
        if not sides or not reordered(plan, loop, Loop(name, positions, loop, descending)):
            continue
        block = plan.loop(names[0], depth)
        start = f"{size} * {block.name}" if block.descending == descending else f"-{size} * {block.name}"
        _split_at_block(
            plan, names, depth + 1, {key: f"{start} + {size * (side > 0)}" for key, side in sides.items()}
        )
        plan.explain(f"{', '.join(names)}: by blocks of {size} pivots, most of the updates are a contraction")
        return True
    return False


def _split_at_block(
    plan: Plan, names: Sequence[str], depth: int, cuts: Mapping[tuple[str, str], str]
) -> None:
    for first in [loop.statements[0] for loop in plan.loops(names, depth)]:
        loop = plan.loop(first, depth)
        inside = loop.statements
        for name in inside:
            iterator = free_loops(plan, name, depth).get(loop, "")
            wholes = (whole for whole, cut_along in cuts if cut_along == iterator)
            cut = next((cuts[whole, iterator] for whole in wholes if name in plan.parts([whole])), None)
            if cut and _straddles(plan, loop, name, cut):
                plan.take("partition", plan.name(loop), cut)
                break
        for part in plan.loops(inside, depth):
            _split_at_block(plan, part.statements, depth + 1, cuts)


def _straddles(plan: Plan, loop: Loop, name: str, cut: str) -> bool:
    domain = plan.statement(name).domain
    below = loop.positions[name].lt_set(affine_value(plan.nest, cut, name))
    return not (domain.is_subset(below) or domain.is_disjoint(below))


def side_of(plan: Plan, name: str, loop: Loop, pivot: Loop) -> int:
    """1 if the loop's value is never below the pivot, -1 if never above, else 0."""
    domain, value, limit = plan.statement(name).domain, loop.positions[name], pivot.positions[name]
    return 1 if domain.is_subset(value.ge_set(limit)) else -1 if domain.is_subset(value.le_set(limit)) else 0


def pivots_outermost(plan: Plan, loop: Loop) -> bool:
    """Turn strided sums into updates of a whole row at each pivot, if that gives shorter strides."""
    depth = plan.depth(loop)
    sums: Pivots = {}
    for name in deepest(plan, loop):
        statement, free = plan.statement(name), free_loops(plan, name, depth)
        if statement.reduction is None or list(free)[:1] != [loop] or len(free) < 2:
            return False
        summed = [other for other, i in free.items() if all(i not in t.variables for t in statement.targets)]
        now = min(cost(plan, name, other, name not in recurrent(plan, other)) for other in list(free)[1:])
        if len(summed) != 1 or summed[0] is loop or cost(plan, name, loop, True) > CLEAR_GAIN * now:
            return False
        sums[name] = summed[0]
    return _hoist_pivots(plan, loop, sums) or plan.all_or_nothing(lambda: _hoist_detached(plan, loop, sums))


def detach(plan: Plan, name: str, level: int) -> bool:
    """Give the sum over a loop a state of its own, which is merged after it."""
    is_split = plan.take("split", plan.name(plan.loop(name, level)), 1)
    return is_split and plan.take("rfactor", plan.name(plan.loop(name, level + 1)))


def _hoist_detached(plan: Plan, loop: Loop, sums: Pivots) -> bool:
    """A sum that starts from what an earlier statement left can begin early if it has its own state."""
    depth, names = plan.depth(loop), set(plan.nest.paths)
    levels = {name: plan.depth(summed) for name, summed in sums.items()}
    if not all(detach(plan, name, level) for name, level in levels.items()):
        return False
    loop = plan.loop(loop.statements[0], depth)
    starts = [name for name in loop.statements if name not in names and not plan.statement(name).arrays_read]
    rest = [name for name in loop.statements if name not in starts]
    if not plan.take("distribute", plan.name(loop), [starts, rest]):
        return False
    sums = {name: plan.loop(name, level) for name, level in levels.items()}
    return _hoist_pivots(plan, plan.loop(rest[0], depth), sums)


def _hoist_pivots(plan: Plan, loop: Loop, sums: Pivots) -> bool:
    for pivots, descending in _pivots(plan, loop, sums):
        outer = Loop(
            next(iter(sums.values())).name,
            {name: pivot.positions[name] for name, pivot in pivots.items()},
            tree.Sequence(()),
            descending,
        )
        for order in _orders_at_one_pivot(plan, loop, outer):
            if reordered(plan, loop, outer.around(_without_pivots(loop, order, pivots))):
                plan.explain(f"{', '.join(sums)}: each {outer.name} updates a whole run of {loop.name}")
                return True
    return False


def _orders_at_one_pivot(plan: Plan, loop: Loop, outer: Loop) -> Iterator[list[str]]:
    """The statements in an order that their dependences allow, if there is one."""
    graph = edges(plan, loop.statements, (*plan.nest.outer_loops(loop), outer))
    order: list[str] = []
    while waiting := [name for name in loop.statements if name not in order]:
        ready = [name for name in waiting if not any((o, name) in graph for o in waiting if o != name)]
        if not ready:
            return
        order.append(ready[0])
    yield order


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


def _loop_names(plan: Plan, loop: Loop) -> set[str]:
    return {other.name for name in loop.statements for other in plan.nest.paths[name]}
