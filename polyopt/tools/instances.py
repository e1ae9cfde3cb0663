"""How often statements run, as far as the sizes say, where data decides some of the loops."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import islpy as isl

from polyopt.model.analysis.members import members
from polyopt.model.analysis.outlining import outlined
from polyopt.model.body import affine_parts, group_of, run_of
from polyopt.model.expr import Expr, loads
from polyopt.model.polyhedra.affine import PARAM, SET, Scope, fix_sizes, isl_name
from polyopt.model.program import VARYING, Program
from polyopt.model.statement import ControlKind, Statement
from polyopt.schedule.nest import Nest
from polyopt.tools.points import count_points

_RANGE_OF_A_TYPE = 2**30


class Instances(NamedTuple):
    """Unless `is_bounded`, `most` is only that of the loops that the sizes limit."""

    most: int
    is_bounded: bool


def instances(source: Program, statement: Statement, sizes: Mapping[str, int]) -> Instances:
    """The most that a statement can have. The variables of the headers are among its iterators."""
    points, is_bounded = fix_sizes(statement.domain, sizes), True
    if source.has_control:
        controls = (each.control for each in source.statements if each.control)
        lets = {control.variable for control in controls if control.kind is ControlKind.LET}
        for axis, name in reversed(list(enumerate(statement.iterators))):
            is_open = name not in lets and is_unlimited(points, axis, sizes)
            if is_open or name in lets:
                points, is_bounded = points.project_out(SET, axis, 1), is_bounded and not is_open
    return Instances(count_points(points), is_bounded)


def is_unlimited(points: isl.Set, axis: int, sizes: Mapping[str, int]) -> bool:
    """Whether nothing but its type limits a coordinate."""
    if points.is_empty():
        return False
    width = points.dim_max_val(axis).sub(points.dim_min_val(axis))
    return not width.is_int() or width.to_python() > max([_RANGE_OF_A_TYPE, *(2 * n for n in sizes.values())])


def is_fixed(extent: Expr, program: Program) -> bool:
    """Whether the sizes give an extent."""
    return extent != VARYING and not loads(extent) and extent.variables.issubset(program.sizes)


def flat_statements(nest: Nest) -> Iterator[Statement]:
    """The statements that a schedule runs, with those inside each body in place of it."""
    yield from (statement for statement in nest.program.statements if not run_of(statement))
    for group in dict.fromkeys(filter(None, map(group_of, nest.program.statements))):
        yield from group.members
    source = nest.source or nest.program
    for header in filter(run_of, outlined(source).statements):
        parts = affine_parts(header)
        scheduled = {name for part in parts for name in part.general.by_name}
        yield from (each for each in members(source, header.name) if each.name not in scheduled)
        for part in parts:
            outer = part.program.sizes[len(source.sizes) :]
            domains = (source.domains[name].reset_tuple_id() for name in part.general.by_name)
            starts = (each.project_out(SET, len(outer), each.dim(SET) - len(outer)) for each in domains)
            reached = reduce(isl.Set.union, starts).coalesce()
            yield from (_lifted(each, outer, reached) for each in flat_statements(nest.inner[part.name]))


def _lifted(statement: Statement, outer: tuple[str, ...], reached: isl.Set) -> Statement:
    """With the `outer` sizes as its first iterators."""
    points = statement.domain.reset_tuple_id()
    for name in reversed(outer):
        position = points.find_dim_by_name(PARAM, isl_name(name))
        points = (
            points.insert_dims(SET, 0, 1) if position < 0 else points.move_dims(SET, 0, PARAM, position, 1)
        )
    points = points.intersect(reached.add_dims(SET, len(statement.iterators)))
    iterators = (*outer, *statement.iterators)
    named = Scope(statement.name, iterators).universe()
    domain = named.intersect(points.set_tuple_name(isl_name(statement.name)))
    return replace(statement, iterators=iterators, domain=domain)
