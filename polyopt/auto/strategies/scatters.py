"""A loop that ends in a scatter runs in strips: first the vectors that find the places, then the stores."""

from __future__ import annotations

from itertools import takewhile

from polyopt.auto.analysis.dependence_graph import Carries, carries, components
from polyopt.auto.analysis.strides import iterators, lanes, operations
from polyopt.auto.plan import Plan
from polyopt.model.expr import is_draw, loads, walk
from polyopt.model.tree import Loop, top_loops

STRIP = 256  # iterations; what passes from the one loop to the other stays in the first cache
LEAST_WORK = 5  # operations that pay for storing a place and loading it again


def vectorize_before_scatter(plan: Plan, loop: Loop) -> bool:
    scatters = {
        each.name
        for each in plan.statements(loop)
        for target in each.targets
        if any(iterators(plan, each.name).get(loop) in place.variables for place in loads(*target.indices))
    }
    if not scatters or top_loops(loop.body):
        return False

    def is_free(cycle: list[str]) -> bool:
        return scatters.isdisjoint(cycle) and carries(plan, loop, cycle) is Carries.NOTHING

    ahead = [name for cycle in takewhile(is_free, components(plan, loop)) for name in cycle]
    statements = [plan.statement(name) for name in ahead]
    # The back end makes random numbers ahead in any serial loop.
    if sum(operations(each) for each in statements if not any(map(is_draw, walk(*each.values)))) < LEAST_WORK:
        return False
    if (plan.extent(loop) or STRIP + 1) > STRIP:
        if not (halves := plan.split(loop, STRIP)):
            return False
        loop = halves.inner
    rest = [name for name in loop.statements if name not in ahead]
    if not (parts := plan.distribute(loop, [ahead, rest])):
        return False
    plan.explain(f"{loop.name}: {', '.join(ahead)} run in vectors, a strip ahead of the scatter")
    return plan.vectorize(parts[0], lanes(plan, statements))
