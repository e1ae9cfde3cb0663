"""Orders a perfect nest so that its innermost long loop has the shortest strides."""

from __future__ import annotations

from polyopt.auto.analysis.dependence_graph import Carries, carries
from polyopt.auto.analysis.strides import cost, free_loops, is_short
from polyopt.auto.plan import Plan
from polyopt.model import tree
from polyopt.model.tree import Loop

CLEAR_GAIN = 0.8


def perfect_chain(loop: Loop) -> list[Loop]:
    """The loop, and those inside it that have no siblings."""
    return [loop, *perfect_chain(loop.body)] if isinstance(loop.body, Loop) else [loop]


def wants_inside(plan: Plan, name: str, loop: Loop) -> bool:
    """Whether the statement, in a nest of its own, would be clearly faster with this loop innermost."""
    long = [other for other in free_loops(plan, name, plan.depth(loop)) if not is_short(plan, other)]
    if loop not in long or len(long) < 2:
        return False
    inside = min(cost(plan, name, other, in_vectors=True) for other in long[1:])
    return cost(plan, name, loop, in_vectors=True) < CLEAR_GAIN * inside


def interchange(plan: Plan, loop: Loop) -> Loop:
    """Returns the loop that is then outermost."""
    chain = perfect_chain(loop)
    if len(chain) < 2 or any(tree.loops(chain[-1].body)):
        return loop
    moving = {other for name in loop.statements for other in free_loops(plan, name, plan.depth(loop))}
    long = [other for other in chain if other in moving and not is_short(plan, other)]
    if not long:
        return loop
    costs = {other: sum(cost(plan, name, other, True) for name in loop.statements) for other in long}
    better = sorted(
        (other for other in long if costs[other] < CLEAR_GAIN * costs[long[-1]]), key=costs.__getitem__
    )
    tiles = [other for other in chain if other not in moving]
    short = [other for other in chain if other in moving and other not in long]
    for innermost in (*better, long[-1]):
        outer = [other for other in long if other is not innermost]
        # A short loop that accumulates goes innermost, where the sum can stay in a register.
        sums = [
            other
            for other in short
            if _accumulates(plan, other) or chain.index(other) > chain.index(innermost)
        ]
        outer = [other for other in chain if other in outer or (other in short and other not in sums)]
        order = [*tiles, *sorted(outer, key=lambda other: _accumulates(plan, other)), innermost, *sums]
        for candidate in order, [*tiles, *outer, innermost, *sums]:
            if candidate == chain:
                return loop
            if plan.reorder(*candidate):
                plan.explain(f"{', '.join(loop.statements)}: {innermost.name} has the shortest strides")
                return candidate[0]
    return loop


def _accumulates(plan: Plan, loop: Loop) -> bool:
    return carries(plan, loop) is Carries.REDUCTION
