"""The proof behind the data primitives: every read still sees the write that it saw before.

A rewritten program always satisfies its own dependences, so those prove nothing. Instead a primitive says
which instance now makes each read in place of which. The read sees the same write if no write of its element
runs between the two.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import replace

import islpy as isl

from polyopt.errors import ScheduleError
from polyopt.model import tree
from polyopt.model.analysis.conflicts import Conflict, in_order, same_iteration
from polyopt.model.analysis.dataflow import accesses_to
from polyopt.model.polyhedra.affine import OUT, user_name
from polyopt.model.statement import Access, Statement
from polyopt.model.tree import Loop, Node
from polyopt.schedule.legality.violation import Fault, Violation
from polyopt.schedule.nest import Nest


class Timeline:
    """Compares instances by when they run in a tree, which may hold old and new statements side by side."""

    def __init__(self, order: Node) -> None:
        self.paths = tree.paths(order)
        self._ranks = {name: rank for rank, name in enumerate(self.paths)}

    def shared(self, first: str, second: str) -> tuple[Loop, ...]:
        return tree.shared_loops(self.paths[first], self.paths[second])

    def before(
        self, pairs: isl.Map, first: str, second: str, or_same: bool = False, depth: int = 0
    ) -> isl.Map:
        """The pairs whose `first` runs earlier, within one iteration of the outer `depth` loops."""
        loops = self.shared(first, second)
        ties = self._ranks[first] < self._ranks[second] or (or_same and first == second)
        return in_order(
            same_iteration(pairs, loops[:depth], first, second), loops[depth:], first, second, ties
        )

    def after(
        self, pairs: isl.Map, first: str, second: str, or_same: bool = False, depth: int = 0
    ) -> isl.Map:
        return self.before(pairs.reverse(), second, first, or_same, depth).reverse()


class Unpreserved(ScheduleError):
    """A read would see another write. The Schedule finds a witness in `nest`, if anyone is to be told."""

    def __init__(self, nest: Nest, violation: Violation, consequence: str) -> None:
        super().__init__(consequence)
        self.nest, self.violation = nest, replace(violation, consequence=consequence)


def out_of_order(first: Statement, second: Statement, array: str, kind: str, pairs: isl.Map) -> Violation:
    conflict = Conflict(first, second, array, kind, pairs, reducing=False)
    return Violation(Fault.REVERSED, first, second, pairs, None, conflict=conflict)


def writes_of(statements: Collection[Statement], array: str) -> Iterator[tuple[Statement, Access]]:
    return ((statement, write) for statement in statements for write in accesses_to(statement, array, True))


def write_crossed(
    timeline: Timeline,
    reader: Statement,
    read: Access,
    moves: isl.Map,
    others: Collection[Statement],
    depth: int = 0,
) -> Violation | None:
    """A write by one of `others` that runs between a read and an instance that now makes it instead.

    `moves` maps instances of `reader` to those instances, which are in the same iteration of the outer
    `depth` loops. An instance reads before it writes.
    """
    old, new = reader.name, user_name(moves.get_tuple_name(OUT))
    for writer, write in writes_of(others, read.array):
        if len(timeline.shared(writer.name, old)) < depth:
            continue
        meetings = read.relation.apply_range(write.relation.reverse())
        earlier = timeline.after(meetings, old, writer.name, False, depth)
        later = timeline.before(meetings, old, writer.name, True, depth)
        for pairs, is_flow in (earlier, True), (later, False):
            if pairs.is_empty():
                continue
            side = timeline.before if is_flow else timeline.after
            opposite = side(
                isl.Map.from_domain_and_range(moves.range(), writer.domain), new, writer.name, is_flow, depth
            )
            crossed = pairs.intersect(moves.apply_range(opposite))
            if crossed.is_empty():
                continue
            if is_flow:
                return out_of_order(writer, reader, read.array, "flow", crossed.reverse())
            return out_of_order(reader, writer, read.array, "anti", crossed)
    return None


def later_write(
    timeline: Timeline, reader: Statement, read: Access, writers: Collection[Statement]
) -> Violation | None:
    """A write that follows a read, which therefore does not see the last value of its element."""
    for writer, write in writes_of(writers, read.array):
        meetings = read.relation.apply_range(write.relation.reverse())
        later = timeline.before(meetings, reader.name, writer.name, or_same=True)
        if not later.is_empty():
            return out_of_order(reader, writer, read.array, "anti", later)
    return None
