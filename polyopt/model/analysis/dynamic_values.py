"""The variables of a program whose ranges data decides, so that no call can be tested for them beforehand."""

from __future__ import annotations

from collections.abc import Collection

from polyopt.model.expr import Checked, Load
from polyopt.model.polyhedra.affine import PARAM, SET, size_names
from polyopt.model.program import VARYING, Program
from polyopt.model.statement import Statement


def is_controlled(program: Program, statement: Statement) -> bool:
    """Whether it is a header, or lies in the body of one."""
    if not program.has_control:
        return False
    return statement.control is not None or any(loop.header for loop in program.paths[statement.name])


def dynamic_variables(program: Program, statement: Statement, sizes: Collection[str] = ()) -> frozenset[str]:
    """The variables of the headers round a statement, these `sizes`, and the iterators that they bound."""
    found = set(sizes)
    if program.has_control:
        found.update(loop.name for loop in program.paths[statement.name] if loop.header)
    if not found:
        return frozenset()
    points = statement.domain.remove_divs()
    dimensions = [(PARAM, n, name) for n, name in enumerate(size_names(points))]
    dimensions += [(SET, n, name) for n, name in enumerate(statement.iterators)]
    ties = [
        [name for kind, n, name in dimensions if constraint.involves_dims(kind, n, 1)]
        for piece in points.get_basic_sets()
        for constraint in piece.get_constraints()
    ]
    for name in statement.iterators:
        if any(tie[-1:] == [name] and not found.isdisjoint(tie) for tie in ties):
            found.add(name)
    return frozenset(found)


def dynamic_axes(program: Program, element: Load, variables: frozenset[str]) -> list[int]:
    """The axes on which an affine subscript, or the extent, depends on one of the variables."""
    array = program.arrays[element.array]
    return [
        axis
        for axis, extent in enumerate(array.shape if variables else (), array.expanded)
        if not isinstance(element.indices[axis], Checked)
        and extent != VARYING
        and not variables.isdisjoint(element.indices[axis].variables | extent.variables)
    ]
