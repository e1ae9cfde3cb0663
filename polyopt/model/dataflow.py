"""Which write each access sees, from isl's flow analysis.

A write that may leave an element as it was also counts as a read of it, so every write is taken as certain.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import TYPE_CHECKING

import islpy as isl

from polyopt.model.affine import IN, user_name
from polyopt.model.conflicts import same_iteration
from polyopt.model.statement import Access, Statement, union_map
from polyopt.model.tree import Loop, restrict, shared_loops, to_isl

if TYPE_CHECKING:
    from polyopt.model.program import Program


@dataclass(frozen=True, eq=False)
class Flow:
    """Where the elements that one access touches were last written."""

    statement: Statement
    access: Access
    sources: Mapping[str, isl.Map]  # by writing statement: from its instances to those of `statement`
    unwritten: isl.Map  # the part of the access that finds what was there at the start


def maps_of(relation: isl.UnionMap) -> list[isl.Map]:
    maps = relation.get_map_list()
    return [maps.get_at(n) for n in range(maps.n_map())]


def accesses_to(statement: Statement, array: str, is_write: bool) -> list[Access]:
    return [access for access in statement.accesses if access.array == array and access.is_write is is_write]


def elements(statement: Statement, array: str, is_write: bool) -> isl.Map:
    """The elements of `array` that each instance writes, or reads. There must be such an access."""
    return reduce(isl.Map.union, (access.relation for access in accesses_to(statement, array, is_write)))


class ArrayFlow:
    """The dataflow through one array of a program, found on demand."""

    def __init__(self, program: Program, array: str) -> None:
        self.program, self.array = program, array
        self._ranks = {name: rank for rank, name in enumerate(program.paths)}
        statements = [program.by_name[name] for name in program.paths]
        self.readers = [statement for statement in statements if array in statement.arrays_read]
        self.writers = [statement for statement in statements if array in statement.arrays_written]
        self._written = {writer.name: elements(writer, array, True) for writer in self.writers}

    @cached_property
    def of_reads(self) -> tuple[Flow, ...]:
        return tuple(
            self.last_writes(reader, access)
            for reader in self.readers
            for access in accesses_to(reader, self.array, False)
        )

    def last_writes(self, statement: Statement, access: Access) -> Flow:
        writers = self._candidates(statement, access)
        if not writers:
            return Flow(statement, access, {}, access.relation)
        flow = self._problem(statement, access, writers).set_must_source(self._writes(writers)).compute_flow()
        unwritten = maps_of(flow.get_may_no_source()) or [isl.Map.empty(access.relation.get_space())]
        return Flow(statement, access, _by_source(flow.get_may_dependence()), unwritten[0])

    def reads_overwritten(self, statement: Statement, write: Access) -> Mapping[str, isl.Map]:
        """By reading statement, the instances for which this is the next write of an element."""
        readers = [reader.name for reader in self.readers]
        reads = union_map(elements(reader, self.array, False) for reader in self.readers)
        problem = self._problem(statement, write, [*readers, *self._written])
        flow = problem.set_may_source(reads).set_kill(self._writes(self._written)).compute_flow()
        return _by_source(flow.get_may_dependence())

    def _writes(self, writers: Iterable[str]) -> isl.UnionMap:
        return union_map(self._written[name] for name in writers)

    def _problem(self, statement: Statement, sink: Access, others: Iterable[str]) -> isl.UnionAccessInfo:
        order = to_isl(restrict(self.program.order, {statement.name, *others}), self.program.domains)
        return isl.UnionAccessInfo.from_sink(isl.UnionMap.from_map(sink.relation)).set_schedule(order)

    def _candidates(self, statement: Statement, access: Access) -> list[str]:
        """The writers that can be last. Leaving out the rest keeps long programs linear in time.

        If an earlier statement writes every element in the same iteration of the loops that the two share,
        it hides whatever runs before it in that iteration, and all earlier iterations.
        """
        paths, name = self.program.paths, statement.name
        first, last = 0, self._span(name, 0)[1]
        for writer in reversed(self._written):
            if len(self._written) > 2 and self._ranks[writer] < self._ranks[name]:
                shared = shared_loops(paths[writer], paths[name])
                if self._covers(writer, name, access, shared):
                    first, last = self._span(writer, len(shared))[0], self._span(name, len(shared))[1]
                    break
        return [writer for writer in self._written if first <= self._ranks[writer] <= last]

    def _span(self, name: str, depth: int) -> tuple[int, int]:
        """The ranks of the first and last statements in the nest that holds `name`, `depth` loops down."""
        path = self.program.paths[name]
        inside = path[depth].statements if depth < len(path) else (name,)
        return self._ranks[inside[0]], self._ranks[inside[-1]]

    def _covers(self, writer: str, reader: str, access: Access, loops: tuple[Loop, ...]) -> bool:
        written = self._written[writer]
        pairs = isl.Map.from_domain_and_range(access.relation.domain(), written.domain())
        return bool(
            access.relation.is_subset(same_iteration(pairs, loops, reader, writer).apply_range(written))
        )


def _by_source(dependences: isl.UnionMap) -> dict[str, isl.Map]:
    found = (pairs.coalesce() for pairs in maps_of(dependences) if not pairs.is_empty())
    return dict(sorted((user_name(pairs.get_tuple_name(IN)), pairs) for pairs in found))
