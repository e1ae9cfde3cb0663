"""The dependence graph among the statements of a loop, within one iteration of the loops round it."""

from __future__ import annotations

import enum
from collections.abc import Collection, Iterable, Sequence
from functools import reduce
from itertools import pairwise

import islpy as isl

from polyopt.auto.plan import Plan
from polyopt.model.analysis.conflicts import conflicts, in_order, same_iteration
from polyopt.model.analysis.pairs import FEW, PairClass, pair_classes
from polyopt.model.analysis.reachability import Reachability
from polyopt.model.analysis.reductions import is_float_product
from polyopt.model.expr import Checked, loads
from polyopt.model.polyhedra.affine import context_for, order_map
from polyopt.model.statement import Statement
from polyopt.model.tree import Loop, Node, items, shared_loops
from polyopt.schedule.legality.check import related_pairs

Edge = tuple[str, str]


class Carries(enum.IntEnum):
    NOTHING = 0
    REDUCTION = 1
    DEPENDENCE = 2


def dependences(
    plan: Plan,
    first: Statement,
    second: Statement,
    outer: Sequence[Loop],
    reducing: bool = False,
    array: str | None = None,
) -> isl.Map | None:
    """The pairs in one iteration of `outer` that must keep their order, or those that only accumulate."""
    nest = plan.nest

    def in_program_order() -> isl.Map | None:
        relaxed = nest.may_regroup(first)
        found = (c for c in conflicts(first, second) if array in (None, c.array))
        parts = [c.relation for c in found if (c.reducing and relaxed) == reducing]
        if not parts:
            return None
        loops = shared_loops(nest.program.paths[first.name], nest.program.paths[second.name])
        ties = nest.reference_rank[first.name] < nest.reference_rank[second.name]
        return in_order(reduce(isl.Map.union, parts), loops, first.name, second.name, ties)

    def compute() -> isl.Map | None:
        plan.check_time()
        if not outer:
            pairs = in_program_order()
        elif (pairs := dependences(plan, first, second, outer[:-1], reducing, array)) is not None:
            pairs = same_iteration(pairs, outer[-1:], first.name, second.name)
        return None if pairs is None or pairs.is_empty() else pairs

    positions = (loop.positions[s.name] for loop in outer for s in (first, second))
    return nest.memory.recall(("dependences", reducing, array), (first, second, *positions), compute)


def edges(plan: Plan, names: Iterable[str], outer: Sequence[Loop]) -> dict[Edge, isl.Map]:
    statements = [plan.statement(name) for name in names]
    found = {(a.name, b.name): dependences(plan, a, b, outer) for a, b in related_pairs(statements)}
    return {edge: pairs for edge, pairs in found.items() if pairs is not None}


def carries(plan: Plan, loop: Loop, names: Iterable[str] | None = None) -> Carries:
    """What the loop carries between some of its statements, by default all of them."""
    outer, chosen = plan.nest.outer_loops(loop), tuple(names or loop.statements)
    if FEW < len(chosen) < len(loop.statements) and carries(plan, loop) is Carries.NOTHING:
        return Carries.NOTHING

    def compute() -> Carries:
        result = Carries.NOTHING
        for each in _classes(plan, chosen):
            if _is_carried(plan, loop, outer, each.first, each.second, False):
                return Carries.DEPENDENCE
            if each.first.reduction and _is_carried(plan, loop, outer, each.first, each.second, True):
                result = Carries.REDUCTION
        return result

    return plan.nest.memory.recall(("carries", chosen), (plan.nest.program, *outer, loop), compute)


def _classes(plan: Plan, names: Sequence[str]) -> list[PairClass]:
    return pair_classes([plan.statement(name) for name in names], plan.nest.program.paths, plan.nest.paths)


def _is_carried(
    plan: Plan, loop: Loop, outer: Sequence[Loop], first: Statement, second: Statement, reducing: bool
) -> bool:
    pairs = dependences(plan, first, second, outer, reducing)
    if pairs is None:
        return False
    source, sink = loop.positions[first.name], loop.positions[second.name]
    subscripts = (index for target in first.targets for index in target.indices)
    if any(isinstance(index, Checked) and not loads(index) for index in subscripts):
        # `i * gap` tells iterations apart if the gap is known to be positive.
        pairs = pairs.intersect_params(context_for(pairs, plan.nest.program.context))
    return plan.nest.memory.recall(
        "carried", (pairs, source, sink), lambda: not pairs.is_subset(order_map(source, sink, 0))
    )


def components(plan: Plan, loop: Loop, together: Iterable[Collection[str]] = ()) -> list[list[str]]:
    """The strongly connected components, in a legal order. Each group of `together` stays in one."""
    names = loop.statements
    if len(names) == 1:
        return [list(names)]
    outer = plan.nest.outer_loops(loop)
    numbers = {name: n for n, name in enumerate(names)}
    graph = Reachability(len(names))
    for group in together:
        mask = sum(1 << numbers[name] for name in set(group))
        for name in group:
            graph.add(numbers[name], mask)
    # Neighbours come first, since their edges often imply all the others.
    for each in sorted(
        _classes(plan, names), key=lambda c: abs(numbers[c.first.name] - numbers[c.second.name])
    ):
        is_new = not all(graph.has(source, sinks) for source, sinks in each.members)
        if is_new and dependences(plan, each.first, each.second, outer, array=each.array) is not None:
            for source, sinks in each.members:
                graph.add(source, sinks)
    return [[names[n] for n in component] for component in graph.components()]


def prevents_fusion(plan: Plan, first: Loop, second: Loop) -> bool:
    """A quick, partial test for a dependence that fusion would reverse, or siblings that must part them."""
    outer, context = plan.nest.outer_loops(first), plan.nest.program.context

    def flow(source: Node, sink: Node) -> isl.Map | None:
        one, other = plan.statement(source.statements[-1]), plan.statement(sink.statements[0])
        pairs = dependences(plan, one, other, outer)
        if pairs is not None:
            pairs = pairs.intersect_params(context_for(pairs, context))
        return None if pairs is None or pairs.is_empty() else pairs

    siblings = items(outer[-1].body if outer else plan.nest.order)
    if second not in siblings:
        return False
    between = siblings[siblings.index(first) + 1 : siblings.index(second)]
    if between and all(flow(a, b) is not None for a, b in pairwise((first, *between, second))):
        return True
    pairs = flow(first, second)
    backward = order_map(first.time(first.statements[-1]), second.time(second.statements[0]), -1)
    return pairs is not None and not pairs.is_disjoint(backward)


def recurrent(plan: Plan, loop: Loop) -> set[str]:
    """The statements on a cycle that the loop carries: no distribution lets them run in its vectors."""
    cycles = components(plan, loop) if carries(plan, loop) is Carries.DEPENDENCE else []
    found = {name for cycle in cycles if carries(plan, loop, cycle) is Carries.DEPENDENCE for name in cycle}
    products = (each.name for each in plan.statements(loop) if is_float_product(each.reduction))
    return found | {name for name in products if carries(plan, loop, [name])}  # they keep their order
