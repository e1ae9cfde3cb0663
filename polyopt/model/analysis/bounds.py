"""The sizes at which every access stays inside its array, and the program to run at the others."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

import islpy as isl

from polyopt.model.analysis.dynamic_values import dynamic_axes, dynamic_variables, is_controlled
from polyopt.model.budgets.work import OverBudget, budget
from polyopt.model.expr import (
    TRUE,
    ZERO,
    Checked,
    Expr,
    Load,
    Var,
    all_of,
    any_of,
    const,
    negation,
    op,
    rewrite,
    substitute,
)
from polyopt.model.polyhedra.affine import (
    OUT,
    SET,
    Scope,
    context_for,
    fix_sizes,
    most_divisions,
    set_expr,
    size_names,
    size_set,
)
from polyopt.model.program import VARYING, Program, Role
from polyopt.model.statement import OPERANDS, Access, Statement

# Past this, even the loop bounds of the source order might overflow.
LARGEST_VARIABLE_SIZE = 2**52
_OPERATIONS = 300_000  # for one projection onto the sizes
_MOST_DIVISIONS = 5  # with more, isl only uses up those operations
_SUBSCRIPT, _EXTENT = Var("$subscript"), Var("$extent")


@dataclass(frozen=True, eq=False)
class Overrun:
    """A subscript that is sure to leave its array at those sizes where `happens` holds."""

    statement: Statement
    access: Access
    axis: int
    subscripts: isl.Set  # the values that are out of range
    happens: Expr

    def subscript_at(self, sizes: Mapping[str, int], extent: int) -> int:
        """The offending value that is furthest outside."""
        values = fix_sizes(self.subscripts, {**sizes, _EXTENT.name: extent})
        highest = values.lexmax().sample_point().get_coordinate_val(SET, 0).to_python()
        lowest = values.lexmin().sample_point().get_coordinate_val(SET, 0).to_python()
        return int(highest if highest >= 0 else lowest)


def in_bounds(program: Program, dynamic: Collection[str] | None = None) -> tuple[Expr, ...]:
    """Conditions on sizes under which no affine subscript can be negative or past its extent.

    They take the program's `context` for granted. Subscripts that data moves are left to the bodies that hold
    them. For an affine part of a body, only those that its `dynamic` sizes move are wanted.
    """
    conditions: dict[Expr, None] = {}
    is_exact = True  # until that has once proved too costly
    for _, _, _, extent, outside in _out_of_range_subscripts(program, False, dynamic):
        sizes, overrun = outside.params(), None
        if is_exact and most_divisions(sizes) <= _MOST_DIVISIONS:
            with suppress(OverBudget):
                overrun = _sizes_expr(sizes, extent, program.context)
        if overrun is None:
            is_exact, overrun = False, _sizes_expr(sizes.remove_divs().coalesce(), extent, program.context)
        conditions[negation(overrun)] = None
    return tuple(condition for condition in conditions if condition != TRUE)


def overruns(program: Program) -> tuple[Overrun, ...]:
    """The accesses that happen whatever the data, and at some sizes are errors in the source language."""
    found = []
    for statement, access, axis, extent, outside in _out_of_range_subscripts(program, certain_only=True):
        with suppress(OverBudget):  # it is then checked as it is used
            happens = _sizes_expr(outside.params(), extent, isl.Set("{ : }"))
            found.append(Overrun(statement, access, axis, outside, happens))
    return tuple(found)


def _out_of_range_subscripts(
    program: Program, certain_only: bool, dynamic: Collection[str] | None = None
) -> Iterator[tuple[Statement, Access, int, Expr, isl.Set]]:
    """Each affine subscript that can be out of range, with its extent and its values out there."""
    wraps = certain_only and program.wraps_negative
    seen = set()
    for statement in program.statements:
        if certain_only and is_controlled(program, statement):
            continue
        moved_inside = dynamic_variables(program, statement)
        moved_outside = dynamic_variables(program, statement, dynamic) if dynamic else frozenset()
        for access in statement.accesses:
            if access.reference is None or (certain_only and not access.certain):
                continue
            array = program.arrays[access.array]
            skipped = dynamic_axes(program, access.reference, moved_inside)
            wanted = (
                range(array.rank)
                if dynamic is None
                else dynamic_axes(program, access.reference, moved_outside)
            )
            for axis, extent in enumerate(array.shape, array.expanded):
                if (
                    isinstance(access.reference.indices[axis], Checked)
                    or axis in skipped
                    or axis not in wanted
                ):
                    continue
                if extent == VARYING:  # the front end tests against the length
                    continue
                relation = access.relation.project_out(OUT, axis + 1, array.rank - axis - 1)
                values = relation.project_out(OUT, 0, axis).range().reset_tuple_id()
                identity = str(values), extent
                if identity not in seen:
                    seen.add(identity)
                    outside = values.intersect(_out_of_range(extent, wraps))
                    if not outside.is_empty():
                        yield statement, access, axis, extent, outside


def _out_of_range(extent: Expr, wraps: bool) -> isl.Set:
    scope = Scope("", (_SUBSCRIPT.name,))
    if scope.value(extent) is None:
        extent = _EXTENT
    return scope.where(any_of(op("lt", _SUBSCRIPT, -extent if wraps else ZERO), op("ge", _SUBSCRIPT, extent)))


def _sizes_expr(sizes: isl.Set, extent: Expr, context: isl.Set) -> Expr:
    with budget(_OPERATIONS):
        condition = set_expr(sizes.compute_divs().gist_params(context_for(sizes, context)))
    return substitute(condition, {_EXTENT.name: extent})


def steering_sizes(program: Program) -> frozenset[str]:
    """The sizes that loop bounds, affine subscripts and extents depend on, unlike those used only as data."""
    names = {name for array in program.arrays.values() for extent in array.shape for name in extent.variables}
    for statement in program.statements:
        for relation in statement.domain, *(access.relation for access in statement.accesses):
            sizes = enumerate(size_names(relation))
            names.update(name for n, name in sizes if relation.involves_dims(isl.dim_type.param, n, 1))
    return frozenset(names).intersection(program.sizes) if program.has_control else frozenset(names)


def with_affine_subscripts(program: Program, sizes: Mapping[str, int]) -> Program:
    """Just those statements whose checked subscripts are affine at these sizes, as `i * n + j` is.

    The headers stay too, since they show which variables data decides.
    """
    known = {name: const(value) for name, value in sizes.items()}

    def unchecked(statement: Statement) -> Statement:
        def rule(node: Expr) -> Expr:
            index = substitute(node.index, known) if type(node) is Checked else None
            return node if index is None or statement.scope.value(index) is None else index

        return statement.rewritten(lambda expr: rewrite(expr, rule))

    changed = ((old, unchecked(old)) for old in program.statements if not is_controlled(program, old))
    kept = (new for old, new in changed if new.expressions != old.expressions or old.control)
    return replace(program, statements=tuple(kept))


def with_bounds_checks(program: Program, huge: Mapping[str, int] | None = None) -> Program:
    """The program with every subscript checked as it is used, and nothing assumed of its arguments' strides.

    `huge` has the sizes that are past `LARGEST_VARIABLE_SIZE`. They are folded into the loop bounds, in
    exact arithmetic.
    """

    def check_subscripts(statement: Statement) -> Statement:
        def rule(node: Expr) -> Expr:
            if not isinstance(node, Load) or node.array == OPERANDS:
                return node
            array = program.arrays[node.array]
            indices = (
                index
                if isinstance(index, Checked)
                else Checked(index, extent, program.wraps_negative, array.name, statement.location)
                for index, extent in zip(node.indices, array.shape, strict=True)
            )
            return node.with_children(tuple(indices))

        checked = statement.rewritten(lambda expr: rewrite(expr, rule))
        domain = _without_sizes(statement.domain, huge) if huge else statement.domain
        return replace(checked, domain=domain, reduction=None)

    arrays = {
        name: array.with_layout(None) if array.role is Role.ARGUMENT else array
        for name, array in program.arrays.items()
    }
    statements = tuple(map(check_subscripts, program.statements))
    return replace(
        program,
        arrays=arrays,
        statements=statements,
        conditions=(),
        fallback=None,
        stepwise=None,
        expectations=(),
    )


def _without_sizes(domain: isl.Set, huge: Mapping[str, int]) -> isl.Set:
    """The domain at these sizes, without the bounds that no value of the other sizes can reach."""
    domain = fix_sizes(domain, huge)
    limits = (op("le", op("abs", Var(name)), const(LARGEST_VARIABLE_SIZE)) for name in size_names(domain))
    return domain.gist_params(size_set(all_of(*limits)))
