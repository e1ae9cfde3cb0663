"""Which temporaries would take more memory than any argument, if a loop were distributed across them."""

from __future__ import annotations

from collections import Counter

from polyopt.auto.analysis.strides import is_private, iterators, references, users
from polyopt.auto.plan import Plan
from polyopt.model.expr import Load
from polyopt.model.polyhedra.affine import SET, size_names
from polyopt.model.program import Role
from polyopt.model.statement import Statement
from polyopt.model.tree import Loop

Extents = Counter[frozenset[str]]  # a product of extents, each known by the sizes that it depends on


def oversized_groups(plan: Plan, loop: Loop) -> list[set[str]]:
    """For each temporary that only the loop keeps small, the statements that must stay in it together."""
    if plan.extent(loop) is not None:
        return []
    arrays = sorted({array for statement in plan.statements(loop) for array in statement.arrays_written})
    held = (array for array in arrays if is_private(plan, array, loop) and is_oversized(plan, array, loop))
    return [{statement.name for statement in users(plan, array)} for array in held]


def is_oversized(plan: Plan, array: str, loop: Loop) -> bool:
    """Whether the temporary, stored for all iterations of the loop, may be larger than every argument."""
    writer = next(s for s in plan.statements(loop) if array in s.arrays_written)
    outer = plan.nest.outer_loops(loop)
    fixed = {iterator for other, iterator in iterators(plan, writer.name).items() if other in outer}
    needed = [_extents(plan, writer, target, fixed) for target in writer.targets if target.array == array]
    return not all(any(extents <= bound for bound in _argument_extents(plan)) for extents in needed)


def _argument_extents(plan: Plan) -> list[Extents]:
    program = plan.nest.program

    def compute() -> list[Extents]:
        found = (
            _extents(plan, statement, element, set())
            for statement in program.statements
            for element in references(statement)
            if program.arrays[element.array].role is not Role.TEMPORARY
        )
        return [Counter(), *{frozenset(extents.items()): extents for extents in found}.values()]

    return plan.nest.memory.recall("argument extents", (program,), compute)


def _extents(plan: Plan, statement: Statement, element: Load, fixed: set[str]) -> Extents:
    ranges = plan.nest.memory.recall("ranges", (statement,), lambda: _ranges(statement))
    moving = [[ranges[i] for i in ranges if i in index.variables - fixed] for index in element.indices]
    return Counter(axis[0] for axis in moving if axis)


def _ranges(statement: Statement) -> dict[str, frozenset[str]]:
    """The sizes that bound each iterator. A long constant range counts as a size of its own."""
    found = {}
    count = len(statement.iterators)
    for n, iterator in enumerate(statement.iterators):
        values = statement.domain.project_out(SET, n + 1, count - n - 1).project_out(SET, 0, n)
        sizes = frozenset(
            size_names(values.drop_constraints_not_involving_dims(SET, 0, 1).drop_unused_params())
        )
        most = values.dim_max_val(0)
        if not most.is_int():
            found[iterator] = sizes
        elif most.to_python() > 16:
            found[iterator] = frozenset({str(most.to_python().bit_length())})
    return found
