"""Array privatisation: each iteration gets its own copy of an argument that is only scratch."""

from __future__ import annotations

from polyopt.auto.analysis.dependence_graph import Carries, carries
from polyopt.auto.analysis.strides import iterators, references, users
from polyopt.auto.plan import Plan
from polyopt.model.program import Role
from polyopt.model.tree import Loop, shared_loops


def privatise_work_arrays(plan: Plan) -> None:
    for array in list(plan.nest.program.arrays.values()):
        if array.role is not Role.ARGUMENT or array.name not in plan.nest.program.arrays_written:
            continue
        statements = users(plan, array.name)
        first = statements[0]
        if len(statements) < 2 or array.name in first.arrays_read:
            continue
        moving = frozenset().union(*(e.variables for e in references(first) if e.array == array.name))
        moved = iterators(plan, first.name)
        shared = shared_loops(*(plan.nest.paths[statement.name] for statement in statements))
        depth = next((n for n, loop in enumerate(shared) if moved.get(loop) in moving), len(shared))
        # A time loop revisits its other arrays too, and would gain nothing.
        written = (t for s in statements for t in s.targets if t.array != array.name)
        if depth and any(moved.get(shared[0]) in target.variables for target in written):
            plan.all_or_nothing(_privatise, plan, array.name, shared[0], shared[depth - 1])


def _privatise(plan: Plan, array: str, outermost: Loop, at: Loop) -> bool:
    before = set(plan.nest.paths)
    if not plan.cache(array, at=at):
        return False
    plan.explain(f"{array} is only scratch, so each iteration gets its own")
    copies = [plan.statement(name) for name in plan.nest.paths if name not in before]
    is_fetched = any(array in copy.arrays_read for copy in copies)
    return not is_fetched and carries(plan, plan.loop(outermost)) is not Carries.DEPENDENCE
