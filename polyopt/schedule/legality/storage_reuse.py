"""The proof that a temporary can live in the elements of an argument or an output, which is its host."""

from __future__ import annotations

from dataclasses import replace

import islpy as isl

from polyopt.errors import IllegalTransform, ScheduleError
from polyopt.model import tree
from polyopt.model.analysis.dataflow import ArrayFlow, accesses_to
from polyopt.model.program import Array, Program
from polyopt.model.statement import Access, Statement
from polyopt.schedule.data.staging import rebuilt
from polyopt.schedule.legality.preservation import Timeline, Unpreserved, out_of_order, writes_of
from polyopt.schedule.nest import Nest


def require_fit(array: Array, host: Array, users: list[Statement], rank: int) -> None:
    if array.dtype is not host.dtype:
        raise ScheduleError(f"{array.name} holds {array.dtype}, but {host.name} holds {host.dtype}")
    if rank != host.rank:
        raise ScheduleError(f"the layout gives {rank} subscripts, but {host.name} has {host.rank}")
    for user in users:
        if {array.name, host.name} <= user.arrays_written:
            raise ScheduleError(f"{user.name} writes both {array.name} and {host.name}")
        if not all(access.exact for access in user.accesses if access.array == array.name):
            raise ScheduleError(f"{user.name} has a subscript of {array.name} that is not affine")


def require_no_interference(nest: Nest, program: Program, array: str, host: str, place: isl.Map) -> None:
    """Neither array's reads may see the other's writes, and the host's own write to a place must be last."""
    flows, old = ArrayFlow(program, host), nest.program.by_name
    for reader in flows.readers:
        reads = [(read, array) for read in accesses_to(old[reader.name], host, False)]
        reads += [(_moved(read, place), host) for read in accesses_to(old[reader.name], array, False)]
        for read, other in reads:
            for source, pairs in flows.last_writes(reader, read).sources.items():
                wrong = pairs.intersect_params(program.context)
                if other in old[source].arrays_written and not wrong.is_empty():
                    violation = out_of_order(program.by_name[source], reader, host, "flow", wrong)
                    lost = host if other == array else array
                    consequence = f"A value of {other} would replace one of {lost} that is still needed."
                    raise Unpreserved(nest.with_program(program), violation, consequence)
    timeline = Timeline(nest.order)
    for user in old.values():
        for access in user.accesses:
            if access.array == array and not _is_overwritten(
                nest, timeline, user, _moved(access, place), host
            ):
                raise IllegalTransform(
                    f"layout: {user.name} would keep {array} in elements of {host} that are not written "
                    f"afterwards, so the final values of {host} would change"
                )


def _moved(access: Access, place: isl.Map) -> Access:
    return replace(access, relation=access.relation.apply_range(place))


def _is_overwritten(nest: Nest, timeline: Timeline, user: Statement, access: Access, host: str) -> bool:
    """It is asked of reads too, which shows that their places lie inside the host."""
    left = access.relation.domain().intersect_params(nest.program.context)
    for writer, write in writes_of(nest.program.statements, host):
        if write.exact and write.certain:
            meetings = access.relation.apply_range(write.relation.reverse())
            left = left.subtract(timeline.before(meetings, user.name, writer.name, or_same=True).domain())
    return bool(left.is_empty())


def without_idle_copies(nest: Nest, program: Program, moved: list[Statement]) -> Program:
    """The program without those of the moved statements that now copy an element to itself."""
    idle = {
        statement.name
        for statement in moved
        if statement.targets == statement.values and _is_plain(statement)
    }
    kept = program.by_name.keys() - idle
    return rebuilt(nest.with_program(program), tree.restrict(program.order, kept), ()) if idle else program


def _is_plain(statement: Statement) -> bool:
    return all(access.exact and access.certain for access in statement.accesses)
