"""Stores an accumulator in the element that its result goes to, so that it needs no scratch memory."""

from __future__ import annotations

from polyopt.auto.analysis.short_nests import short_nest
from polyopt.auto.analysis.strides import is_short, references, users
from polyopt.auto.plan import Plan
from polyopt.model.expr import Expr, Var
from polyopt.model.polyhedra.affine import isl_name
from polyopt.model.program import Array, Role
from polyopt.model.statement import Statement


def store_in_place(plan: Plan) -> None:
    for array in list(plan.nest.program.arrays.values()):
        if array.role is not Role.TEMPORARY or not array.expanded or array.rank < 2:
            continue
        statements = users(plan, array.name)
        readers = [s for s in statements if array.name not in s.arrays_written]
        if len(readers) == 1 and any(_is_long_sum(plan, s, array) for s in statements):
            layout = _layout(plan, array, readers[0])
            if layout and plan.layout(array.name, layout):
                plan.explain(f"{array.name} is summed in place, in {readers[0].targets[0].array}")


def _is_long_sum(plan: Plan, statement: Statement, array: Array) -> bool:
    """A short one is unrolled, and stays in a register."""
    if statement.reduction is None or array.name not in statement.arrays_written:
        return False
    path = plan.nest.paths[statement.name]
    if all(is_short(plan, loop) for loop in path[array.expanded :]):
        return False
    return not any(short_nest(plan, loop) for loop in path[: array.expanded])


def _layout(plan: Plan, array: Array, reader: Statement) -> str | None:
    """The map to the element that the reader writes, if that has the accumulator's own subscripts."""
    sums = {load for load in references(reader) if load.array == array.name}
    if len(sums) != 1 or len(reader.targets) != 1:
        return None
    indices, target = sums.pop().indices, reader.targets[0]
    if plan.nest.program.arrays[target.array].role is Role.TEMPORARY or set(indices) != set(target.indices):
        return None
    if not all(isinstance(index, Var) and index.name in reader.iterators for index in indices):
        return None
    names: dict[Expr, str] = {index: isl_name(index.name) for index in indices if isinstance(index, Var)}
    source, place = (", ".join(names[index] for index in side) for side in (indices, target.indices))
    return f"{{ [{source}] -> {isl_name(target.array)}[{place}] }}"
