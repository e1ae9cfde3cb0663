"""Which statements inside a body make the accesses that a witness is about."""

from __future__ import annotations

from collections.abc import Iterator

import islpy as isl

from polyopt.model.analysis.members import members
from polyopt.model.body import group_of, run_of
from polyopt.model.expr import loads
from polyopt.model.polyhedra.affine import IN, OUT, isl_name
from polyopt.model.statement import Access, Statement
from polyopt.schedule.nest import Nest

Accessor = tuple[Statement | None, list[isl.Map]]


def accessors(nest: Nest, statement: Statement, array: str, is_write: bool) -> list[Accessor]:
    """Maps from the statement's instances to elements, with the source statement that makes those accesses.

    A body may be taken to touch more than any statement in it does. That comes last, with None.
    """
    own = [each.relation for each in statement.accesses if (each.array, each.is_write) == (array, is_write)]
    if not run_of(statement):
        return [(statement, own)]
    if group := group_of(statement):
        use = "arrays_written" if is_write else "arrays_read"
        return [(next((each for each in group.members if array in getattr(each, use)), statement), own)]
    found = _inside(nest, statement, array, is_write)
    return [*((member, [whole.intersect(part) for whole in own]) for member, part in found), (None, own)]


def _inside(
    nest: Nest, statement: Statement, array: str, is_write: bool
) -> Iterator[tuple[Statement, isl.Map]]:
    source, name = nest.source or nest.program, nest.origins.get(statement.name, statement.name)
    count, rank = len(statement.iterators), nest.program.arrays[array].rank
    kept = count if source.by_name[name].iterators == statement.iterators else 0  # not after `reindex`
    # Expansion calls the further copies of `t` `t_2`, `t_3` and so on.
    wanted = array if array in source.arrays else array.rpartition("_")[0]
    for member in members(source, name):
        for access in member.accesses:
            if (access.array, access.is_write) == (wanted, is_write) and _is_written_out(member, access):
                relation = access.relation.project_out(IN, kept, len(member.iterators) - kept)
                relation = relation.add_dims(IN, count - kept).insert_dims(OUT, 0, rank - relation.dim(OUT))
                relation = relation.set_tuple_name(IN, isl_name(statement.name))
                yield member, relation.set_tuple_name(OUT, isl_name(array))


def _is_written_out(statement: Statement, access: Access) -> bool:
    """False for the read that a write counts as, where it may leave the element as it was."""
    subscripts = (index for target in statement.targets for index in target.indices)
    return access.is_write or access.reference in loads(statement.guard, *statement.values, *subscripts)
