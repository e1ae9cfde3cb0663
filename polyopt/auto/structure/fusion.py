"""Fuses neighbouring loops that use the same data, unless that loses threads or vectors."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import reduce

import islpy as isl

from polyopt.auto.analysis.contractions import find_contraction
from polyopt.auto.analysis.dependence_graph import Carries, carries, prevents_fusion
from polyopt.auto.analysis.strides import (
    deepest,
    has_long_loops_inside,
    iterators,
    operations,
    references,
    users,
)
from polyopt.auto.plan import Plan
from polyopt.model import tree
from polyopt.model.expr import Var
from polyopt.model.linear import step_along
from polyopt.model.polyhedra.affine import tuple_map
from polyopt.model.program import Role
from polyopt.model.tree import Loop

MOST_STATEMENTS = 32
MOST_OPERATIONS = 96  # in one vector loop, past which it runs out of registers
LOOK_BACK = 3


def fuse_neighbours(plan: Plan, loops: Sequence[Loop], products: bool) -> list[Loop]:
    """Returns the loops that are left. With `products`, a contraction is fused too if a temporary shrinks."""
    if not plan.options.fuse or not plan.choose("fuse", 1):
        return plan.copies(*loops)
    kept: list[Loop] = []
    for loop in loops:
        for earlier in reversed(kept[-LOOK_BACK:]):
            first, second = plan.loop(earlier), plan.loop(loop)
            if _fuse(plan, first, second, products) or _fuse_interchanged(plan, first, second):
                _fuse_grown(plan, kept, kept.index(earlier), products)
                break
        else:
            kept.append(loop)
    return plan.copies(*kept)


def _fuse_grown(plan: Plan, kept: list[Loop], place: int, products: bool) -> None:
    """A loop that has taken in the last reader of a grid may now join the loop that makes that grid."""
    if place:
        first, second = plan.loop(kept[place - 1]), plan.loop(kept[place])
        names = (*first.statements, *second.statements)
        handed_on = {array for array, _ in _swept(plan, first) & _swept(plan, second)}
        shrinks = any(_is_local_to(plan, array, names) for array in handed_on)
        if shrinks and _fuse(plan, first, second, products):
            del kept[place]


def _fuse(plan: Plan, first: Loop, second: Loop, products: bool) -> bool:
    names = (*first.statements, *second.statements)
    shared = sorted({array for array, _ in _swept(plan, first) & _swept(plan, second)})
    if not shared or len(names) > MOST_STATEMENTS or first.descending != second.descending:
        return False
    if _are_parts(plan, first, second) or _never_run_together(plan, first, second):
        return False
    depth = plan.depth(first)
    is_innermost = [not has_long_loops_inside(plan, loop) for loop in (first, second)]
    if all(is_innermost) and sum(operations(plan.statement(name)) for name in names) > MOST_OPERATIONS:
        return False
    shrinks = any(_lives_in(plan, array, names) for array in shared)
    has_product = any(find_contraction(plan, name, depth) for name in names)
    if (has_product and not products) or (not shrinks and (has_product or len(set(is_innermost)) > 1)):
        return False
    before = [carries(plan, first), carries(plan, second)]
    if Carries.DEPENDENCE in before and not (min(before) is Carries.DEPENDENCE and all(is_innermost)):
        return False
    if prevents_fusion(plan, first, second):
        return False
    # Partial sums in a nest of products would cost it its tiles.
    allowed = Carries.NOTHING if has_product else max(before)

    def fused() -> bool:
        if not plan.fuse(first, second):
            return False
        plan.explain(f"{first.name}: {', '.join(names)} share a loop, to reuse {', '.join(shared)}")
        return all(carries(plan, each) <= allowed for each in plan.copies(first))

    return plan.all_or_nothing(fused)


def _are_parts(plan: Plan, first: Loop, second: Loop) -> bool:
    """Whether they are two sides of a partition, which fusion would only undo."""
    one, other = (plan.statement(loop.statements[0]) for loop in (first, second))
    if not plan.nest.origins.keys() >= {one.name, other.name}:
        return False
    shared = [name for name in one.iterators if name in other.iterators]
    before, after = (
        tuple_map(s.domain, (s.scope.value(Var(i)) for i in shared)).range() for s in (one, other)
    )
    return bool(before.is_disjoint(after))


def _never_run_together(plan: Plan, first: Loop, second: Loop) -> bool:
    """Whether they never run in one iteration of some outer loop, as in the even and the odd time steps."""
    domains = plan.nest.program.domains
    if all(domains[name].plain_is_equal(domains[name].remove_divs()) for name in first.statements):
        return False

    def values(outer: Loop, loop: Loop) -> isl.Set:
        ranges = (tuple_map(domains[name], [outer.positions[name]]).range() for name in loop.statements)
        return reduce(isl.Set.union, ranges)

    outers = reversed(plan.nest.outer_loops(first))
    return any(values(outer, first).is_disjoint(values(outer, second)) for outer in outers)


def _fuse_interchanged(plan: Plan, first: Loop, second: Loop) -> bool:
    """A nest that reads a temporary follows its producer's order, so that the temporary shrinks."""
    inner = second.body
    if not isinstance(inner, Loop) or any(tree.loops(inner.body)):
        return False
    names = (*first.statements, *second.statements)
    handed_on = {array for array, _ in _swept(plan, first) & _swept(plan, inner)}
    if not any(_is_local_to(plan, array, names) for array in handed_on):
        return False
    return plan.all_or_nothing(
        lambda: (
            plan.reorder(inner, second) and _fuse(plan, plan.loop(first), plan.loop(inner), products=False)
        )
    )


def _is_local_to(plan: Plan, array: str, statements: Collection[str]) -> bool:
    is_temporary = plan.nest.program.arrays[array].role is Role.TEMPORARY
    is_grid = len(plan.nest.program.arrays[array].shape) > 1
    return is_temporary and is_grid and all(user.name in statements for user in users(plan, array))


def _swept(plan: Plan, loop: Loop) -> set[tuple[str, int]]:
    """The arrays, with an axis each, that the loop steps through and that are large enough to matter."""
    heavy = deepest(plan, loop)
    found = set()
    for statement in plan.statements(loop):
        moved = iterators(plan, statement.name)
        inner = {i for other, i in moved.items() if plan.depth(other) > plan.depth(loop)}
        for element in references(statement) if loop in moved else ():
            is_temporary = plan.nest.program.arrays[element.array].role is Role.TEMPORARY
            if is_temporary or (statement.name in heavy and (not inner or inner & element.variables)):
                axes = (n for n, index in enumerate(element.indices) if step_along(index, moved[loop]))
                found |= {(element.array, axis) for axis in axes}
    return found


def _lives_in(plan: Plan, array: str, statements: Collection[str]) -> bool:
    """Whether it is a temporary that fusing these statements would shrink, or bring nearer to that."""
    is_temporary = plan.nest.program.arrays[array].role is Role.TEMPORARY
    return is_temporary and any(
        array in s.arrays_written and s.name in statements for s in users(plan, array)
    )
