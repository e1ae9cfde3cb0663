"""Makes a stencil that copies its grid at each step swap two grids instead."""

from __future__ import annotations

from polyopt.auto.analysis.strides import deepest, references
from polyopt.auto.plan import Plan
from polyopt.auto.structure.bands import iterator_map
from polyopt.model import tree
from polyopt.model.expr import Var
from polyopt.model.program import fresh_name
from polyopt.model.tree import Loop
from polyopt.schedule.data.double_buffer import copies_in

MOST_STATEMENTS = 8  # each is copied up to four times
FEWEST_STEPS = 8


def swap_grids(plan: Plan) -> None:
    for loop in tree.top_loops(plan.nest.order):
        is_small = len(tree.items(loop.body)) > 1 and len(loop.statements) <= MOST_STATEMENTS
        if is_small and _copies_a_stencil(plan, plan.loop(loop)):
            plan.all_or_nothing(_swap, plan, plan.loop(loop))


def _swap(plan: Plan, loop: Loop) -> bool:
    statements = plan.statements(loop)
    if loop.descending and all(s.iterators[:1] == (loop.name,) for s in statements):
        step = {fresh_name("step", plan.nest.program.names): -Var(loop.name)}
        maps = (iterator_map(s, step | {i: Var(i) for i in s.iterators[1:]}) for s in statements)
        plan.reindex(f"{{ {'; '.join(maps)} }}")
    plan.explain(f"{loop.name}: its steps write two grids in turn, and copy nothing")
    return plan.double_buffer(loop)


def _copies_a_stencil(plan: Plan, loop: Loop) -> bool:
    """Whether a copy is a whole sweep of each step, which fusion could not remove."""
    for pair in copies_in(plan.nest, loop):
        if pair.copies[0].name in deepest(plan, loop) and (plan.extent(loop) or FEWEST_STEPS) >= FEWEST_STEPS:
            grids = pair.state, pair.scratch
            places = (
                {pair.place(e) for e in references(s) if e.array in grids} for s in plan.statements(loop)
            )
            if any(len(each) > 1 for each in places):
                return True
    return False
