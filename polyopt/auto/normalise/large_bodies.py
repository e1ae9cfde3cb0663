"""Groups the statements of a large body, so that the later steps have one statement to think about."""

from __future__ import annotations

from polyopt.auto.analysis.dependence_graph import Carries, carries
from polyopt.auto.plan import Plan
from polyopt.model import tree
from polyopt.model.expr import Checked, loads, walk
from polyopt.model.tree import Leaf, Loop
from polyopt.schedule.data.copies import constant_tables, copy_count, iterations

# In convex pieces of the statements' domains. A smaller body gains more from being taken apart.
LARGE_BODY = 48
MOST_COPIES = 400


def group_large_bodies(plan: Plan) -> None:
    for handle in plan.nest.loops:
        if not plan.copies(handle):  # a group has it now
            continue
        loop = plan.loop(handle)
        if _steps_by_tables(plan, loop) and plan.all_or_nothing(_group, plan, loop, unroll=True):
            continue
        leaves = [plan.statement(item.statement) for item in tree.items(loop.body) if isinstance(item, Leaf)]
        if len(leaves) > 1 and sum(each.domain.n_basic_set() for each in leaves) >= LARGE_BODY:
            plan.all_or_nothing(_group, plan, loop)


def _steps_by_tables(plan: Plan, loop: Loop) -> bool:
    """Whether short loops inside take offsets from constant tables, as in `A[y + dy[k], x + dx[k]]`.

    Only their copies show that the elements are neighbours.
    """
    inner = [plan.statement(name) for name, path in loop.inner_paths.items() if path]
    offsets = [
        read
        for statement in inner
        for index in walk(*statement.expressions)
        if isinstance(index, Checked) and loop.name in index.variables
        for read in loads(index)
    ]
    if not offsets or iterations(plan.nest, loop) or copy_count(plan.nest, loop.body) > MOST_COPIES:
        return False
    tables = {entry.array for entry in loads(*constant_tables(plan.nest, loop))}
    return all(read.array in tables and loop.name not in read.variables for read in offsets)


def _group(plan: Plan, handle: Loop, **options: bool) -> bool:
    """A recurrence in every loop calls for distribution, skews or registers, which need its statements."""
    if not plan.group(handle, **options):
        return False
    loop = plan.loop(handle)
    plan.explain(f"{loop.name}: its body is large, and is scheduled as one statement")
    loops = (loop, *reversed(plan.nest.outer_loops(loop)))
    return any(carries(plan, each, loop.statements) is not Carries.DEPENDENCE for each in loops)
