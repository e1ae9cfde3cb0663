"""Contracts a temporary table along an occupancy vector: the distance after which a cell can be reused.

Each cell of a table of edit distances overwrites the one above and to its left. That leaves one row of cells,
and allows every order that the table did (Strout and others, "Schedule-independent storage mapping").
"""

from __future__ import annotations

from polyopt.auto.analysis.strides import is_private, references, users
from polyopt.auto.plan import Plan
from polyopt.model.linear import constant_value
from polyopt.model.program import Role
from polyopt.model.tree import Loop

# By occupancy vector, the one subscript that is left.
_PLACES = {(0, 1): "i", (1, 0): "j", (1, 1): "j - i", (2, 1): "2j - i", (1, -1): "i + j"}


def drop_unread(plan: Plan) -> None:
    """Expansion leaves the zeros of a table behind, if all that are read have been overwritten."""
    for array in reversed(list(plan.nest.program.arrays.values())):
        writers = users(plan, array.name) if array.role is Role.TEMPORARY else []
        if any(s.iterators for s in writers) and not any(array.name in s.arrays_read for s in writers):
            plan.all_or_nothing(lambda name: plan.prune(name) and not users(plan, name), array.name)


def contract_tables(plan: Plan, loop: Loop) -> None:
    """Those that the loop fills, where each cell is read only by its near neighbours."""
    statements = plan.statements(loop)
    for target in {t.array: t for s in statements for t in s.targets}.values():
        array = plan.nest.program.arrays[target.array]
        if array.role is not Role.TEMPORARY or array.rank != 2:
            continue
        if any(is_private(plan, array.name, each) for each in plan.inside(loop)):
            continue
        elements = (e for s in statements for e in references(s) if e.array == array.name)
        pairs = (zip(target.indices, e.indices, strict=True) for e in elements)
        found = ([constant_value(a - b) for a, b in pair] for pair in pairs)
        distances = [(up, back) for up, back in found if up is not None and back is not None]
        for vector, place in _PLACES.items():
            is_last = all(up <= vector[0] and back <= max(vector[1], 0) for up, back in distances)
            if (is_last or array.expanded) and plan.all_or_nothing(_contract, plan, array.name, place, loop):
                break


def _contract(plan: Plan, array: str, place: str, loop: Loop) -> bool:
    layout = f"{{ [i, j] -> [{place}] }}"
    fills = (s for s in users(plan, array) if s.name not in loop.statements and array in s.arrays_written)
    if any(len(s.iterators) > 1 for s in fills) and not plan.prune(array):
        return False
    plan.explain(f"{array}[i, j] is stored at [{place}], over a cell that is no longer needed")
    return plan.layout(array, layout)
