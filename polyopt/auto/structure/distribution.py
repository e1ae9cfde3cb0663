"""Loop distribution: separates statements that need different schedules, and keeps the rest together."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

from polyopt.auto.analysis.contractions import find_contraction
from polyopt.auto.analysis.dependence_graph import Carries, carries, components
from polyopt.auto.analysis.scratch import oversized_groups
from polyopt.auto.analysis.short_nests import short_nest
from polyopt.auto.analysis.strides import deepest, free_loops, is_private, is_rolling, operations, references
from polyopt.auto.plan import Plan
from polyopt.auto.structure.crossings import cut_at_crossing
from polyopt.auto.structure.interchange import wants_inside
from polyopt.auto.structure.untangling import untangle
from polyopt.model import tree
from polyopt.model.tree import Loop


def distribute(plan: Plan, loop: Loop, in_tile: bool = False) -> None:
    """`in_tile` says that the loop has been cut to a size at which distributing it costs no locality."""
    if not in_tile and (untangle(plan, loop) or plan.all_or_nothing(cut_at_crossing, plan, loop)):
        return
    if len(loop.statements) == 1:
        return
    is_innermost = all(isinstance(item, tree.Leaf) for item in tree.items(loop.body))
    if is_innermost and plan.allows(plan.vectorize, loop):
        return
    if not is_innermost and short_nest(plan, loop):  # its body will be straight code
        if carries(plan, loop) is not Carries.DEPENDENCE:
            return
        is_innermost = True
    cycles = components(plan, loop, oversized_groups(plan, loop))
    groups = _innermost_groups(plan, loop, cycles) if is_innermost else _groups(plan, loop, cycles, in_tile)
    if len(groups) > 1 and plan.distribute(loop, groups):
        plan.explain(f"{loop.name}: {' and '.join(map(', '.join, groups))} are scheduled apart")


def _innermost_groups(plan: Plan, loop: Loop, cycles: list[list[str]]) -> list[list[str]]:
    """Independent work overlaps with a recurrence's latency, so it is distributed only if there is much."""
    work = {True: 0, False: 0}
    for cycle in cycles:
        is_recurrence = carries(plan, loop, cycle) is Carries.DEPENDENCE
        work[is_recurrence] += sum(operations(plan.statement(name)) + 1 for name in cycle)
    if work[False] < 3 * work[True]:
        return [list(loop.statements)]
    groups = [cycles[0]]
    for cycle in cycles[1:]:
        is_serial = [carries(plan, loop, part) is Carries.DEPENDENCE for part in (groups[-1], cycle)]
        if all(is_serial) or carries(plan, loop, groups[-1] + cycle) is not Carries.DEPENDENCE:
            groups[-1] += cycle
        else:
            groups.append(cycle)
    return groups


def _groups(plan: Plan, loop: Loop, cycles: list[list[str]], in_tile: bool) -> list[list[str]]:
    depth, heavy = plan.depth(loop), set(deepest(plan, loop))
    contractions = {name: c for name in loop.statements if (c := find_contraction(plan, name, depth))}

    def is_serial(names: Sequence[str]) -> bool:
        return carries(plan, loop, names) is Carries.DEPENDENCE

    is_held = cache(lambda array: is_private(plan, array, loop) or is_rolling(plan, array, loop))

    @cache
    def own_grids(name: str) -> set[str]:
        free = set(free_loops(plan, name, depth).values())
        wide = (e.array for e in references(plan.statement(name)) if len(e.variables & free) > 1)
        return set(filter(is_held, wide))

    def grids(part: list[str]) -> set[str]:
        """The temporaries that distribution would turn from a row or less into a whole grid."""
        return set().union(*map(own_grids, part))

    def is_misordered(part: list[str]) -> bool:
        """Whether it is one statement to interchange, and no row of a temporary is lost by doing so."""
        if len(part) > 1 or grids(part):
            return False
        return part[0] in heavy and wants_inside(plan, part[0], loop)

    def belong_together(group: list[str], cycle: list[str]) -> bool:
        both = group + cycle
        products = [contractions[name] for name in both if name in contractions]
        if products:
            # What starts or finishes each element of a product is done tile by tile along with it.
            shared = set(products[0].row.statements) & set(products[0].column.statements)
            return len(products) == 1 and not in_tile and shared.issuperset(both) and not is_serial(both)
        if grids(group) & grids(cycle):
            return True
        if any(is_misordered(part) for part in (group, cycle)):
            return False
        return not is_serial(both) or all(is_serial(part) for part in (group, cycle) if heavy & set(part))

    groups = [cycles[0]]
    for cycle in cycles[1:]:
        if belong_together(groups[-1], cycle):
            groups[-1] += cycle
        else:
            groups.append(cycle)
    return groups
