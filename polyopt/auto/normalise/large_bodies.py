"""Groups the statements of a large body, so that the later steps have one statement to think about."""

from __future__ import annotations

from polyopt.auto.analysis.dependence_graph import Carries, carries
from polyopt.auto.plan import Plan
from polyopt.model import tree
from polyopt.model.tree import Leaf, Loop

# In convex pieces of the statements' domains. A smaller body gains more from being taken apart.
LARGE_BODY = 48


def group_large_bodies(plan: Plan) -> None:
    for loop in plan.nest.loops:
        leaves = [plan.statement(item.statement) for item in tree.items(loop.body) if isinstance(item, Leaf)]
        if len(leaves) > 1 and sum(each.domain.n_basic_set() for each in leaves) >= LARGE_BODY:
            plan.all_or_nothing(_group, plan, loop)


def _group(plan: Plan, handle: Loop) -> bool:
    """A recurrence in every loop calls for distribution, skews or registers, which need its statements."""
    if not plan.group(handle):
        return False
    loop = plan.loop(handle)
    plan.explain(f"{loop.name}: its body is large, and is scheduled as one statement")
    loops = (loop, *reversed(plan.nest.outer_loops(loop)))
    return any(carries(plan, each, loop.statements) is not Carries.DEPENDENCE for each in loops)
