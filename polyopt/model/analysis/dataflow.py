"""Which write each access sees, from isl's flow analysis.

A write that may leave an element as it was also counts as a read of it, so every write is taken as certain.
"""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Protocol
from weakref import WeakKeyDictionary

import islpy as isl

from polyopt.model.analysis.conflicts import same_iteration
from polyopt.model.budgets.work import is_isl_defect
from polyopt.model.expr import Const, Load, Var
from polyopt.model.polyhedra.affine import IN, OUT, user_name
from polyopt.model.polyhedra.lexopt import extreme, has_divisions
from polyopt.model.polyhedra.points import Points
from polyopt.model.statement import Access, Statement, union_map
from polyopt.model.tree import Loop, Node, items, restrict, sequence, shared_loops, to_isl


class Scop(Protocol):
    """Statements in an order: the part of a `Program`, which imports this module, that dataflow needs."""

    @property
    def order(self) -> Node: ...
    @property
    def by_name(self) -> Mapping[str, Statement]: ...
    @property
    def domains(self) -> Mapping[str, isl.Set]: ...
    @property
    def paths(self) -> Mapping[str, tuple[Loop, ...]]: ...
    @property
    def rank(self) -> Mapping[str, int]: ...


@dataclass(frozen=True, eq=False)
class Flow:
    """Where the elements that one access touches were last written."""

    statement: Statement
    access: Access
    sources: Mapping[str, isl.Map]  # by writing statement: from its instances to those of `statement`
    unwritten: isl.Map  # the part of the access that finds what was there at the start
    is_local: bool = False  # True if every source is plainly in the same iteration of the same loops


def maps_of(relation: isl.UnionMap) -> list[isl.Map]:
    maps = relation.get_map_list()
    return [maps.get_at(n) for n in range(maps.n_map())]


def accesses_to(statement: Statement, array: str, is_write: bool) -> list[Access]:
    return [access for access in statement.accesses if access.array == array and access.is_write is is_write]


def elements(statement: Statement, array: str, is_write: bool) -> isl.Map:
    """The elements of `array` that each instance writes, or reads. There must be such an access."""
    return reduce(isl.Map.union, (access.relation for access in accesses_to(statement, array, is_write)))


class Index:
    """What the analyses of all the arrays of a program share."""

    def __init__(self, program: Scop) -> None:
        self._paths = program.paths
        self._is_plain: dict[str, bool] = {}
        self.nests = {name: nest for nest in items(program.order) for name in nest.statements}
        self.users: dict[str, list[Statement]] = defaultdict(list)  # in the order printed
        for statement in map(program.by_name.__getitem__, program.paths):
            for array in statement.arrays_read | statement.arrays_written:
                self.users[array].append(statement)

    def is_plain(self, statement: Statement) -> bool:
        """Whether its iterators are the variables of its loops."""
        name, path = statement.name, self._paths[statement.name]
        if name not in self._is_plain:
            self._is_plain[name] = statement.iterators == tuple(loop.name for loop in path) and all(
                loop.positions[name].plain_is_equal(statement.scope.value(Var(loop.name))) for loop in path
            )
        return self._is_plain[name]


_INDICES: WeakKeyDictionary[Scop, Index] = WeakKeyDictionary()


def index_of(program: Scop) -> Index:
    if program not in _INDICES:
        _INDICES[program] = Index(program)
    return _INDICES[program]


class ArrayFlow:
    """The dataflow through one array of a program, found on demand."""

    def __init__(self, program: Scop, array: str) -> None:
        self.program, self.array = program, array
        self._ranks = program.rank
        self._index = index_of(program)
        self.readers = [statement for statement in self._index.users[array] if array in statement.arrays_read]
        self.writers = [each for each in self._index.users[array] if array in each.arrays_written]
        self._written = {writer.name: elements(writer, array, True) for writer in self.writers}
        self._nest_of = self._index.nests
        self._writers_by_nest: dict[Node, list[str]] = {}
        for name in self._written:
            self._writers_by_nest.setdefault(self._nest_of[name], []).append(name)

    @cached_property
    def _footprints(self) -> dict[str, isl.Set]:
        return {name: written.range() for name, written in self._written.items()}

    @cached_property
    def of_reads(self) -> tuple[Flow, ...]:
        return tuple(
            self.last_writes(reader, access)
            for reader in self.readers
            for access in accesses_to(reader, self.array, False)
        )

    def last_writes(self, statement: Statement, access: Access) -> Flow:
        """Nests are searched one at a time, latest first, which keeps long programs about linear in time."""
        if local := self._written_in_iteration(statement, access):
            return Flow(statement, access, local, isl.Map.empty(access.relation.get_space()), is_local=True)
        sources: dict[str, isl.Map] = {}
        unwritten = access.relation
        touched = unwritten.range()
        for nest in self._nests_before(statement, access):
            writers = [name for name in nest if not touched.is_disjoint(self._footprints[name])]
            if not writers:
                continue
            order = to_isl(self._order_of(statement.name, writers), self.program.domains)
            pairs, rest = _flow(unwritten, union_map(self._written[name] for name in writers), order)
            sources |= _by_source(pairs)
            unwritten = rest.coalesce()
            if unwritten.is_empty():
                break
            touched = unwritten.range()
        return Flow(
            statement, access, dict(sorted(sources.items(), key=lambda s: self._ranks[s[0]])), unwritten
        )

    def _written_in_iteration(self, reader: Statement, access: Access) -> dict[str, isl.Map] | None:
        """The sources, if earlier statements of the same body plainly write all that the access touches."""
        place = bisect_left(self.writers, self._ranks[reader.name], key=lambda s: self._ranks[s.name])
        if not place or access.reference is None or not access.exact or not self._index.is_plain(reader):
            return None
        if access not in reader.accesses:  # a primitive has moved it, and its reference is the old one
            return None
        left, found = Points.of(access.relation.domain()), []
        for writer in map(self.writers.__getitem__, reversed(range(place))):
            targets = [target for target in writer.targets if target.array == self.array]
            if targets and all(_are_apart(target, access.reference) for target in targets):
                continue
            is_beside = self.program.paths[writer.name] == self.program.paths[reader.name]
            if not (is_beside and access.reference in targets and self._index.is_plain(writer)):
                return None
            if not (written := left & writer.points).is_empty:
                pairs = written.value.identity().set_tuple_id(IN, writer.domain.get_tuple_id())
                found.append((writer.name, pairs.set_tuple_id(OUT, reader.domain.get_tuple_id())))
            if left <= writer.points:
                return dict(reversed(found))
            left -= writer.points
        return None

    def _order_of(self, reader: str, writers: list[str]) -> Node:
        nests = dict.fromkeys(self._nest_of[name] for name in (*writers, reader))
        return restrict(sequence(nests), {reader, *writers})

    def _nests_before(self, statement: Statement, access: Access) -> Iterator[list[str]]:
        """The writers in the statement's own top-level nest, then those in each earlier one."""
        own = self._nest_of[statement.name]
        yield self._not_killed(statement.name, access, self._writers_by_nest.get(own, []))
        for nest, writers in reversed(self._writers_by_nest.items()):
            if nest is not own and self._ranks[writers[0]] < self._ranks[statement.name]:
                yield writers

    def _not_killed(self, reader: str, access: Access, writers: list[str]) -> list[str]:
        """The writers in the reader's nest that can be the last to write an element that it reads.

        If an earlier statement writes every such element in the same iteration of the loops that the two
        share, it kills the writes before it in that iteration, and those of all earlier iterations.
        """
        paths = self.program.paths
        earlier = [name for name in writers if self._ranks[name] < self._ranks[reader]]
        for writer in reversed(earlier if len(writers) > 2 else ()):
            shared = shared_loops(paths[writer], paths[reader])
            if self._covers(writer, reader, access, shared):
                first, last = self._span(writer, len(shared))[0], self._span(reader, len(shared))[1]
                return [name for name in writers if first <= self._ranks[name] <= last]
        return writers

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


def _are_apart(one: Load, other: Load) -> bool:
    pairs = zip(one.indices, other.indices, strict=True)
    return any(isinstance(a, Const) and isinstance(b, Const) and a.value != b.value for a, b in pairs)


def _flow(access: isl.Map, writes: isl.UnionMap, order: isl.Schedule) -> tuple[isl.UnionMap, isl.Map]:
    """Each last write paired with the instance that sees it, and the part of the access that sees none."""
    problem = isl.UnionAccessInfo.from_sink(isl.UnionMap.from_map(access)).set_schedule(order)
    try:
        flow = problem.set_must_source(writes).compute_flow()
    except isl.Error as error:
        if not is_isl_defect(error):
            raise
        return _flow_by_definition(access, writes, order)
    unwritten = flow.get_may_no_source().extract_map(access.get_space())
    if any(map(has_divisions, (access, *maps_of(writes)))):  # see `lexopt.py`
        earlier, time = _earlier_writes(access, writes, order)
        chosen = flow.get_full_may_dependence().reverse().apply_range(time).extract_map(earlier.get_space())
        is_latest = chosen.apply_range(isl.Map.lex_lt(earlier.get_space().range())).is_disjoint(earlier)
        is_whole = chosen.domain().union(unwritten.wrap()).is_equal(access.wrap())
        is_right = is_latest and is_whole and chosen.is_subset(earlier)
        if not (is_right and unwritten.wrap().is_disjoint(earlier.domain())):
            return _flow_by_definition(access, writes, order)
    return flow.get_may_dependence(), unwritten


def _earlier_writes(
    access: isl.Map, writes: isl.UnionMap, order: isl.Schedule
) -> tuple[isl.Map, isl.UnionMap]:
    """The times of all writes before each use of an element, and the time of each instance."""
    time = order.get_map().intersect_domain(order.get_domain())
    instance, element = (isl.UnionMap.from_map(part) for part in (access.domain_map(), access.range_map()))
    written_at = element.apply_range(writes.reverse()).apply_range(time)
    clock = maps_of(order.get_map())[0].get_space().range()
    before = instance.apply_range(time).apply_range(isl.UnionMap.from_map(isl.Map.lex_gt(clock)))
    earlier = written_at.intersect(before)
    uses = access.wrap().get_space().align_params(earlier.get_space())
    return earlier.extract_map(uses.map_from_domain_and_range(clock.align_params(uses))), time


def _flow_by_definition(
    access: isl.Map, writes: isl.UnionMap, order: isl.Schedule
) -> tuple[isl.UnionMap, isl.Map]:
    """The latest of all earlier writes, in one step. It is slower than isl's search, level by level."""
    earlier, time = _earlier_writes(access, writes, order)
    last = isl.UnionMap.from_map(extreme(earlier, greatest=True).apply_domain(access.domain_map()))
    return last.apply_range(time.reverse()).reverse(), access.wrap().subtract(earlier.domain()).unwrap()


def _by_source(dependences: isl.UnionMap) -> dict[str, isl.Map]:
    found = (pairs.coalesce() for pairs in maps_of(dependences) if not pairs.is_empty())
    return {user_name(pairs.get_tuple_name(IN)): pairs for pairs in found}
