"""Which way the conflicting pairs of two statements point along each loop.

The pairs are grouped into levels by the loop of the reference order that separates them. A level knows its
direction along those loops without any work, and passes what it knows on to their quotients and remainders.
isl is asked only when that does not settle a question, and never twice.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property, reduce

import islpy as isl

from polyopt.model.analysis.conflicts import conflicts
from polyopt.model.polyhedra.affine import about_sizes_of, order_map
from polyopt.model.statement import Statement
from polyopt.model.tree import Loop
from polyopt.schedule.loops.partial_schedules import Memory
from polyopt.schedule.nest import Nest


class Axis:
    """The positions of two statements in one loop. A pair's sign along it is that of `second - first`."""

    def __init__(self, memory: Memory, first: isl.PwAff, second: isl.PwAff) -> None:
        self._memory, self._first, self._second = memory, first, second
        self._relations: dict[int, isl.Map] = {}
        self.whole: Axis | None = None  # what both positions are the quotient, or both the remainder, of
        one, other = memory.division_of(first), memory.division_of(second)
        self.is_quotient = one is not None and first is one.quotient
        if one and other and one.divisor == other.divisor and self.is_quotient == (second is other.quotient):
            self.whole = _axis(memory, one.whole, other.whole)
            self._other_parts = [d.remainder if self.is_quotient else d.quotient for d in (one, other)]

    @cached_property
    def twin(self) -> Axis:
        """The remainder that goes with a quotient, and the other way round."""
        return _axis(self._memory, *self._other_parts)

    def relation(self, sign: int) -> isl.Map:
        if sign not in self._relations:
            self._relations[sign] = order_map(self._first, self._second, sign)
        return self._relations[sign]

    def joined(self, tied: frozenset[Axis]) -> frozenset[Axis]:
        """The axes along which a pair is level, if it is along this one and those of `tied`."""
        tied |= {self}
        return self.whole.joined(tied) if self.whole and self.twin in tied else tied

    def follows_from(self, tied: frozenset[Axis]) -> bool:
        return self in tied or (self.whole is not None and self.whole.follows_from(tied))


def _axis(memory: Memory, first: isl.PwAff, second: isl.PwAff) -> Axis:
    return memory.recall("axis", (first, second), lambda: Axis(memory, first, second))


def axes(memory: Memory, loops: Sequence[Loop], first: str, second: str) -> list[Axis]:
    return [_axis(memory, loop.positions[first], loop.positions[second]) for loop in loops]


def forward(loop: Loop) -> int:
    """The sign of a pair whose first instance runs first."""
    return -1 if loop.descending else 1


def level_along(pairs: isl.Map, tied: frozenset[Axis]) -> isl.Map:
    """Those pairs that are level along all the axes. A whole stands for its parts, which have divisions."""
    ties = [axis.relation(0) for axis in tied if not (axis.whole and axis.whole.follows_from(tied))]
    return pairs.intersect(reduce(isl.Map.intersect, ties)) if ties else pairs


class _Conflicts:
    """All conflicts of one sort between two statements, as one relation that is made when first needed."""

    def __init__(self, first: Statement, second: Statement, reducing: bool, context: isl.Set) -> None:
        self._first, self._second, self._reducing, self._context = first, second, reducing, context

    @cached_property
    def relation(self) -> isl.Map | None:
        is_flipped = self._first.name > self._second.name  # both directions then share one computation
        found = conflicts(self._second, self._first) if is_flipped else conflicts(self._first, self._second)
        parts = [conflict.relation for conflict in found if conflict.reducing == self._reducing]
        if not parts:
            return None
        union = reduce(isl.Map.union, parts).coalesce() if len(parts) > 1 else parts[0]
        union = union.intersect_params(about_sizes_of(union, self._context))
        return union.reverse() if is_flipped else union


class Level:
    """The conflicting pairs that are level along `tied`, and have `sign` along `carrier` if there is one."""

    def __init__(
        self, source: _Conflicts, reducing: bool, tied: frozenset[Axis], carrier: Axis | None, sign: int
    ) -> None:
        self.reducing, self.tied = reducing, tied
        self._source, self._carrier, self._sign = source, carrier, sign
        self._found: dict[tuple[frozenset[Axis], Axis | None, int], isl.Map | None] = {}

    @cached_property
    def _pairs(self) -> isl.Map | None:
        if self._source.relation is None:
            return None
        pairs = level_along(self._source.relation, self.tied)
        if self._carrier is not None:
            pairs = pairs.intersect(_simplest(self._carrier, self.tied).relation(self._sign))
        return None if pairs.is_empty() else pairs

    def may_have(self, tied: frozenset[Axis], axis: Axis, sign: int) -> bool:
        """False if no pair that is level along `tied` has this sign along the axis; True if one might."""
        if axis in tied:
            return sign == 0
        if self._carrier is not None and axis in (self._carrier, _simplest(self._carrier, self.tied)):
            return sign == self._sign
        if axis.whole is None:
            return self._select(self.tied, axis, sign) is not None
        if not axis.is_quotient and axis.twin in tied:
            return self.may_have(tied, axis.whole, sign)
        signs = (sign,) if axis.is_quotient else (1, -1)
        return sign == 0 or any(self.may_have(tied, axis.whole, each) for each in signs)

    def having(self, tied: frozenset[Axis], axis: Axis, sign: int) -> isl.Map | None:
        """The pairs that are level along `tied` and have this sign along the axis, or None."""
        return self._select(tied, _simplest(axis, tied), sign) if self.may_have(tied, axis, sign) else None

    def within(self, tied: frozenset[Axis]) -> isl.Map | None:
        """The pairs that are level along `tied`, or None."""
        return self._pairs if tied == self.tied else self._select(tied, None, 0)

    def _select(self, tied: frozenset[Axis], axis: Axis | None, sign: int) -> isl.Map | None:
        key = (tied, axis, sign)
        if key not in self._found:
            pairs = self._pairs if axis is None else self.within(tied)
            if pairs is not None:
                new = tied - self.tied
                pairs = level_along(pairs, new) if axis is None else pairs.intersect(axis.relation(sign))
            self._found[key] = None if pairs is None or pairs.is_empty() else pairs
        return self._found[key]


def _simplest(axis: Axis, tied: frozenset[Axis]) -> Axis:
    """Where quotients are level, the remainders compare as the wholes do."""
    while axis.whole is not None and not axis.is_quotient and axis.twin in tied:
        axis = axis.whole
    return axis


def levels(nest: Nest, first: Statement, second: Statement, loops: Sequence[Loop], ties: bool) -> list[Level]:
    """The conflicts whose `first` runs in an earlier iteration of the loops, or with `ties` in the same."""
    along = axes(nest.memory, loops, first.name, second.name)
    signs = tuple(map(forward, loops))

    def compute() -> list[Level]:
        found = []
        for reducing in (False, True) if first.reduction and second.reduction else (False,):
            source = _Conflicts(first, second, reducing, nest.program.context)
            tied: frozenset[Axis] = frozenset()
            for axis, sign in zip(along, signs, strict=True):
                found.append(Level(source, reducing, tied, axis, sign))
                tied = axis.joined(tied)
            if ties:
                found.append(Level(source, reducing, tied, None, 0))
        return found

    return nest.memory.recall(("levels", signs, ties, nest.context_text), (first, second, *along), compute)
