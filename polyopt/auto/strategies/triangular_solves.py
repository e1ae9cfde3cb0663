"""Recurrences whose every step sums over all the earlier ones, as forward and back substitution do."""

from __future__ import annotations

from polyopt.auto.analysis.dependence_graph import Carries, carries
from polyopt.auto.analysis.strides import deepest, free_loops, is_short, references, stride
from polyopt.auto.plan import Plan
from polyopt.auto.strategies.factorisations import side_of
from polyopt.model.tree import Loop


def block_rows(plan: Plan, loop: Loop) -> bool:
    """By blocks of steps, what earlier blocks add to the sums is a matrix-vector product of its own."""
    depth, heavy = plan.depth(loop), deepest(plan, loop)
    name, statement = heavy[0], plan.statement(heavy[0])
    free = free_loops(plan, name, depth)
    if not plan.options.tile or len(heavy) > 1 or not statement.reduction or list(free)[:-1] != [loop]:
        return False
    summed = list(free)[-1]
    is_sum = not is_short(plan, summed) and all(free[summed] not in t.variables for t in statement.targets)
    along_rows = any(
        stride(plan, element, free[summed]) == 1 < stride(plan, element, free[loop])
        for element in references(statement)
    )
    if not (is_sum and along_rows) or side_of(plan, name, loop, summed) != (-1 if loop.descending else 1):
        return False
    size, level = plan.choose("block rows", 128), plan.depth(summed)

    def steps() -> bool:
        if (plan.extent(loop) or 2 * size) < 2 * size or not plan.take("split", plan.name(loop), size):
            return False
        edge = f"{size} * {plan.loop(name, depth).name}" + f" + {size}" * loop.descending
        if not plan.take("partition", plan.name(plan.loop(name, level + 1)), edge):
            return False
        plan.explain(f"{loop.name}: in blocks of {size}, most of each sum needs only earlier blocks")
        rows = plan.loop(name, depth + 1)
        return any(carries(plan, rows, [part]) is Carries.NOTHING for part in plan.parts([name]))

    return plan.all_or_nothing(steps)
