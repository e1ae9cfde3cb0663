"""The proof behind `double_buffer`: which of two planes holds each cell, sweep by sweep through one step.

A step starts with the state in the old plane and leaves it in the new one. The scratch array that it copies
to or from shares those planes, so that the copy moves no data: it only says that a cell now holds both.
Every step touches the same cells, so it is enough to follow one.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import reduce

import islpy as isl

from polyopt.errors import ScheduleError
from polyopt.model.analysis.dataflow import ArrayFlow
from polyopt.model.dtypes import BOOL
from polyopt.model.expr import Checked, Expr, Load, Var, const
from polyopt.model.linear import simplify
from polyopt.model.polyhedra.affine import IN, OUT, Scope, set_expr, tuple_map
from polyopt.model.program import Program
from polyopt.model.statement import Access, Statement

OLD, NEW = 0, 1


@dataclass
class Planes:
    """`offsets` take the scratch array's last subscripts to the state's. `sweeps` are the nests of a step."""

    state: str
    scratch: str
    offsets: tuple[Expr, ...]
    copies: list[Statement]
    sweeps: Sequence[Sequence[Statement]]
    program: Program  # in its present order
    # By statement, reference and whether it is written: when it is in the new plane.
    chosen: dict[tuple[str, Load, bool], Expr] = field(default_factory=dict)

    @property
    def context(self) -> isl.Set:
        return self.program.context

    def place(self, element: Load) -> tuple[Expr, ...]:
        if element.array == self.state:
            return element.indices
        pairs = zip(element.indices[-len(self.offsets) :], self.offsets, strict=True)
        return tuple(simplify(index + offset) for index, offset in pairs)

    def cells(self, is_write: bool, *arrays: str) -> isl.Set:
        """Those that statements other than the copies write, or read."""
        found = self.nowhere
        for statement, access in self._accesses([s for sweep in self.sweeps for s in sweep]):
            if access.is_write == is_write and access.array in arrays and statement not in self.copies:
                found = found.union(self._cells(statement, access))
        return found.coalesce()

    @property
    def nowhere(self) -> isl.Set:
        return isl.Set.empty(Scope("", [f"x{n}" for n in range(len(self.offsets))]).universe().get_space())

    @property
    def constant(self) -> isl.Set:
        """The cells that no step changes. Both planes hold them."""
        return self.cells(True, self.state, self.scratch).complement()

    @property
    def changed(self) -> isl.Set:
        """The cells of the state that a step writes."""
        arriving = (self._copied(copy) for copy in self.copies if self.state in copy.arrays_written)
        return reduce(isl.Set.union, arriving, self.cells(True, self.state))

    def handed_on(self, starts_equal: bool) -> isl.Set:
        """The cells of the state that each step leaves in the new plane. It reads no others in the old one.

        With `starts_equal`, a whole step has run already.
        """
        if not self._within(self.cells(True, self.scratch), self.changed):
            raise ScheduleError(f"{self.scratch} is written where {self.state} is not")
        kept = self._step(self.nowhere.complement(), starts_equal)
        if not self._within(kept, self._step(kept, starts_equal)):
            raise ScheduleError(f"the steps do not all leave the same cells of {self.state} in place")
        return kept

    def _copied(self, copy: Statement) -> isl.Set:
        return self._cells(copy, copy.accesses[-1])

    def _step(self, start: isl.Set, starts_equal: bool) -> isl.Set:
        equal = self.constant.intersect(self._copied(self.copies[-1])) if starts_equal else self.nowhere
        holds = {(self.state, OLD): start, (self.state, NEW): self.constant}
        holds |= {(self.scratch, plane): equal for plane in (OLD, NEW)}
        plane = OLD
        for sweep in self.sweeps:
            if any(access.array == self.scratch for _, access in self._accesses(sweep)):
                plane = NEW
            if (copy := next((each for each in self.copies if each in sweep), None)) is None:
                holds = self._sweep(sweep, holds, plane)
                continue
            target, copied = copy.targets[0].array, self._copied(copy)
            source = self._other(target)
            if not self._within(copied, holds[source, OLD].union(holds[source, NEW])):
                raise ScheduleError(f"{copy.name} copies cells of {source} from an earlier step")
            for each in OLD, NEW:
                arriving = holds[source, each].intersect(copied)
                holds[target, each] = holds[target, each].subtract(copied).union(arriving).coalesce()
        return holds[self.state, NEW]

    def _sweep(
        self, sweep: Sequence[Statement], before: dict[tuple[str, int], isl.Set], plane: int
    ) -> dict[tuple[str, int], isl.Set]:
        """A read must find its cells in one plane all through the sweep, whose writes go to `plane`."""
        writes = [(s, access) for s, access in self._accesses(sweep) if access.is_write]
        after = dict(before)
        for statement, write in writes:
            after[write.array, plane] = after[write.array, plane].union(self._cells(statement, write))
        for statement, write in writes:
            assert write.reference is not None
            self.chosen[statement.name, write.reference, True] = const(plane == NEW, BOOL)
            for stale in (write.array, 1 - plane), (self._other(write.array), plane):
                after[stale] = after[stale].subtract(self._cells(statement, write)).coalesce()
        reads: dict[tuple[Statement, Load], isl.Set] = {}
        for statement, read in self._accesses(sweep):
            if not read.is_write and read.reference is not None:
                known = reads.get((statement, read.reference), self.nowhere)
                reads[statement, read.reference] = known.union(self._cells(statement, read))
        for (statement, element), cells in reads.items():
            is_update = len(writes) == 1 and element in statement.targets and _writes_once(writes[0][1])
            states = [before] if is_update else [before, after]
            old, new = (reduce(isl.Set.intersect, (s[element.array, p] for s in states)) for p in (OLD, NEW))
            if self._within(cells, old) or self._within(cells, new):
                is_new: Expr = const(not self._within(cells, old), BOOL)
            elif self._within(cells, old.union(new)):  # as where one boundary is copied along another
                places = tuple_map(statement.domain, map(statement.scope.value, self.place(element)))
                in_new = (
                    places.intersect_range(new).domain().gist(statement.domain.intersect_params(self.context))
                )
                is_new = set_expr(in_new, [Var(name) for name in statement.iterators])
            elif {write.array for _, write in writes} == {element.array} and self._is_written_in(
                sweep, statement, element
            ):
                is_new = const(plane == NEW, BOOL)
            else:
                raise ScheduleError(f"{statement.name} reads both old and new values of {element.array}")
            self.chosen[statement.name, element, False] = is_new
        return after

    def _is_written_in(self, sweep: Sequence[Statement], reader: Statement, element: Load) -> bool:
        """Whether the read always sees a write of this sweep and this step, as that of a sum does."""
        flows, names = ArrayFlow(self.program, element.array), {statement.name for statement in sweep}
        reads = (a for a in reader.accesses if a.reference == element and not a.is_write)
        return all(
            flow.unwritten.is_empty()
            and all(
                name in names and pairs.is_subset(pairs.equate(IN, 0, OUT, 0))
                for name, pairs in flow.sources.items()
            )
            for flow in (flows.last_writes(reader, read) for read in reads)
        )

    def _accesses(self, statements: Sequence[Statement]) -> Iterator[tuple[Statement, Access]]:
        return ((s, a) for s in statements for a in s.accesses if a.array in (self.state, self.scratch))

    def _cells(self, statement: Statement, access: Access) -> isl.Set:
        assert access.reference is not None
        place, instances = self.place(access.reference), access.relation.domain()
        if any(isinstance(index, Checked) for index in place) or (access.is_write and not access.certain):
            raise ScheduleError(f"data decides which cells of {access.array} {statement.name} uses")
        if not _is_same_in_every_step(statement, place, instances):
            raise ScheduleError(f"{statement.name} uses other cells of {access.array} in each step")
        return tuple_map(instances, map(statement.scope.value, place)).range()

    def _within(self, part: isl.Set, whole: isl.Set) -> bool:
        return bool(part.intersect_params(self.context).is_subset(whole))

    def _other(self, array: str) -> str:
        return self.scratch if array == self.state else self.state


def _is_same_in_every_step(statement: Statement, place: Sequence[Expr], instances: isl.Set) -> bool:
    if any(statement.iterators[0] in index.variables for index in place):
        return False
    at_any_time = instances.eliminate(isl.dim_type.set, 0, 1)
    return bool(statement.domain.intersect(at_any_time).is_subset(instances))


def _writes_once(write: Access) -> bool:
    """Whether no step writes a cell twice."""
    step = isl.Map.from_pw_aff(
        isl.PwAff.var_on_domain(
            isl.LocalSpace.from_space(write.relation.get_space().domain()), isl.dim_type.set, 0
        )
    )
    return bool(write.relation.flat_range_product(step).is_injective())
