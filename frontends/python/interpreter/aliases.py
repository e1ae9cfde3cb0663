"""Tracks which arrays a variable may alias in Python, where the kernel gave it a copy.

A returned variable must share memory with the array that Python would have returned.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial

import islpy as isl

from polyopt.frontends.blocks import Region
from polyopt.frontends.python.emit.emitter import Emitter
from polyopt.frontends.python.values.tensors import Tensor, addressing, memory
from polyopt.model.dtypes import INDEX
from polyopt.model.expr import FALSE, Expr, Load, all_of, const, negation, op
from polyopt.model.polyhedra.affine import set_expr
from polyopt.model.program import Role


@dataclass(frozen=True)
class _Assignment:
    """A variable was given an array: `view`, unless that was a new one."""

    view: Tensor | None
    reached: isl.Set | None  # the sizes for which it happens, or None if that depends on data
    time: int
    since: int  # when the outermost loop round it began; without one, `time`
    region: Region
    is_first: Expr  # whether this is the first iteration of each loop round it

    @property
    def is_repeated(self) -> bool:
        return bool(self.region.iterators)


@dataclass(frozen=True)
class _Source:
    """A view that a variable may be a copy of. `is_lost` if its subscripts have changed since."""

    view: Tensor
    when: Callable[[], Expr]  # on demand, since it may take a tag
    is_lost: bool


class Aliases:
    """`created` says when each array last began its life."""

    def __init__(self, out: Emitter, created: Mapping[str, int]) -> None:
        self._out, self._created = out, created
        self._assignments: dict[str, list[_Assignment]] = {}
        self._tags: dict[str, Expr] = {}  # which of its assignments a variable had last

    def note(self, variable: Tensor, view: Tensor | None) -> None:
        out, (array,) = self._out, variable.reads
        assignments = self._assignments.setdefault(array, [])
        if (array,) in out.facts.tagged:
            if array not in self._tags:
                self._tags[array] = out.allocate(f"{array}_source", INDEX, ()).expr
            out.emit([self._tags[array]], [const(len(assignments))], name=f"{array}_source")
        reached = None if out.builder.depends_on_data else out.builder.region.points.params()
        since = out.loops[0].start_time if out.loops else out.time
        assignments.append(
            _Assignment(view, reached, out.time, since, out.builder.region, out.is_first_iteration())
        )

    def names_for(self, array: str, later: tuple[str, ...] = ()) -> set[str]:
        """The array, and those that Python may have in its place."""
        sources = {load.array for source in self._sources(array) for load in memory(source.view.expr)}
        return {array}.union(*(self.names_for(source, (*later, array)) for source in sources - {*later}))

    def stands_for(self, array: str) -> Iterator[tuple[Expr, Tensor | None]]:
        """When the array is a copy of which view; None if that view can no longer be named."""
        return ((source.when(), None if source.is_lost else source.view) for source in self._sources(array))

    def _sources(self, array: str) -> Iterator[_Source]:
        for number, assignment in enumerate(self._assignments.get(array, ())):
            view, when = assignment.view, partial(self._is_last, array, number)
            if view is None or any(load.array == array for load in memory(view.expr)):
                continue
            if self._outlasts(view, assignment):
                yield _Source(view, when, self._is_lost(assignment, view))
            elif (
                isinstance(view.expr, Load) and assignment.region.scope.where(assignment.is_first) is not None
            ):
                repeats = assignment.region.where(negation(assignment.is_first)).points.params()
                for sizes, earlier in self._as_of(view, view.expr, assignment):
                    if not (once := sizes.subtract(repeats)).is_empty():
                        yield _Source(
                            earlier, partial(_where_also, when, once), self._is_lost(assignment, view)
                        )

    def _outlasts(self, view: Tensor, assignment: _Assignment) -> bool:
        """Whether the view's memory still holds the same array as when the assignment last happened."""
        out = self._out
        for array in (load.array for load in memory(view.expr)):
            first_access = next((access.time for access in out.accesses if access.array == array), 0)
            is_local = out.builder.arrays[array].role is not Role.ARGUMENT
            if not is_local or self._created.get(array, first_access) <= assignment.since:
                continue
            in_loop = [each for each in self._assignments.get(array, ()) if each.time > assignment.since]
            if not in_loop or any(
                each.region is not assignment.region or each.time > assignment.time for each in in_loop
            ):
                return False
        return True

    def _is_lost(self, assignment: _Assignment, view: Tensor) -> bool:
        is_moving = bool(addressing(view)) or not view.expr.variables.isdisjoint(assignment.region.iterators)
        return assignment.is_repeated and is_moving

    def _as_of(self, view: Tensor, elements: Load, taken: _Assignment) -> Iterator[tuple[isl.Set, Tensor]]:
        """What a view of a variable that is later rebound refers to now, for each set of sizes."""
        assignments = self._assignments.get(elements.array, [])
        before = [assignment for assignment in assignments if assignment.time <= taken.time]
        later = [assignment for assignment in assignments if assignment.time > taken.since]
        if before and (unchanged := _without(isl.Set("{ : }"), later)) is not None:
            yield unchanged, view
        for number, assignment in enumerate(before):
            sizes = _without(assignment.reached, before[number + 1 :])
            if assignment.view is None or assignment.is_repeated or sizes is None:
                continue
            if self._outlasts(assignment.view, assignment):
                yield sizes, replace(view, expr=assignment.view.at(elements.indices))

    def _is_last(self, array: str, number: int) -> Expr:
        assignment, *later = self._assignments[array][number:]
        sizes = _without(assignment.reached, later)
        if sizes is not None and not (assignment.is_repeated and later):
            return set_expr(sizes)
        self._out.facts.learn(self._out.facts.tagged, (array,), True)
        return op("eq", self._tags[array], const(number)) if array in self._tags else FALSE


def _without(sizes: isl.Set | None, assignments: list[_Assignment]) -> isl.Set | None:
    """Those of the sizes for which none of the assignments happens; None if that depends on data."""
    for assignment in assignments:
        sizes = None if sizes is None or assignment.reached is None else sizes.subtract(assignment.reached)
    return sizes


def _where_also(when: Callable[[], Expr], sizes: isl.Set) -> Expr:
    return all_of(when(), set_expr(sizes))
