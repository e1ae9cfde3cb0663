"""Makes a stencil that copies its grid at each step swap two grids instead."""

from __future__ import annotations

from polyopt.auto.analysis.strides import deepest, references
from polyopt.auto.plan import Plan
from polyopt.model import tree
from polyopt.model.tree import Loop
from polyopt.schedule.data.double_buffer import copies_in

MOST_STATEMENTS = 8  # each is copied up to four times
FEWEST_STEPS = 8


def swap_grids(plan: Plan) -> None:
    for loop in tree.top_loops(plan.nest.order):
        is_small = len(tree.items(loop.body)) > 1 and len(loop.statements) <= MOST_STATEMENTS
        if is_small and _copies_a_stencil(plan, plan.loop(loop)) and plan.double_buffer(loop):
            plan.explain(f"{loop.name}: its steps write two grids in turn, and copy nothing")


def _copies_a_stencil(plan: Plan, loop: Loop) -> bool:
    """Whether a copy is a whole sweep of each step, which fusion could not remove."""
    for pair in copies_in(plan.nest, loop):
        if pair.copies[0].name in deepest(plan, loop) and (plan.extent(loop) or FEWEST_STEPS) >= FEWEST_STEPS:
            grids = pair.state, pair.scratch
            places = {pair.place(e) for s in plan.statements(loop) for e in references(s) if e.array in grids}
            is_by_rows = plan.nest.program.arrays[pair.state].contiguous_axis == len(pair.offsets) - 1
            if is_by_rows and len(places) > 2:
                return True
    return False
