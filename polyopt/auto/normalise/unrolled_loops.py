"""Rolls up the loops that the source has unrolled, so that the optimiser can choose its own register tile."""

from __future__ import annotations

from collections.abc import Iterator

from polyopt.auto.plan import Plan
from polyopt.model import tree
from polyopt.model.tree import Loop
from polyopt.schedule.loops.trip_counts import stride

MOST_STATEMENTS = 64


def reroll_loops(plan: Plan) -> None:
    while any(plan.all_or_nothing(_reroll, plan, loop) for loop in _strided(plan)):
        pass


def _strided(plan: Plan) -> Iterator[Loop]:
    """The loops with as many targets as could be copies, innermost first."""
    for loop, _ in reversed(list(tree.loops(plan.nest.order))):
        domain = plan.statement(loop.statements[0]).domain
        if 1 < len(loop.statements) <= MOST_STATEMENTS and not domain.plain_is_equal(domain.remove_divs()):
            step = stride(plan.nest, loop)
            if step > 1 and sum(len(s.targets) for s in plan.statements(loop)) % step == 0:
                yield loop


def _reroll(plan: Plan, loop: Loop) -> bool:
    for statement in plan.statements(loop):
        if len(statement.targets) > 1 and statement.reduction is None:
            plan.split_targets(statement.name)
    plan.explain(f"{loop.name}: its copies of each statement are rolled up")
    return plan.reroll(loop)
