"""Pairs of statement instances that touch one element, at least one of them writing it.

Any order that keeps every such pair as the program has it gives the program's result. Pairs are found on
demand for two statements at a time, so a step costs nothing for the statements that it leaves alone.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache, reduce

import islpy as isl

from polyopt.model.analysis.flat_subscripts import with_equal_rows
from polyopt.model.analysis.offsets import with_equal_offsets
from polyopt.model.analysis.rotations import kept_apart
from polyopt.model.polyhedra.affine import order_map
from polyopt.model.statement import Access, Statement
from polyopt.model.tree import Loop


@dataclass(frozen=True, eq=False)
class Conflict:
    """`relation` maps instances of `first` to instances of `second` that touch the same element."""

    first: Statement
    second: Statement
    array: str
    kind: str  # "flow", "anti" or "output", if `first` runs first
    relation: isl.Map
    reducing: bool  # both sides only accumulate, in one and the same way


def may_conflict(first: Statement, second: Statement) -> bool:
    """A quick test, by array names and constant subscripts alone."""
    return any(
        one.array == other.array and (one.is_write or other.is_write) and not _disjoint(one, other)
        for one in first.accesses
        for other in second.accesses
    )


def _disjoint(one: Access, other: Access) -> bool:
    fixed = other.constant_subscripts
    return any(fixed.get(axis, value) != value for axis, value in one.constant_subscripts.items())


def _distinct(statement: Statement) -> list[Access]:
    """Reads that differ only in subscripts that are not followed share one relation."""
    return list({id(a.relation) if a.is_unfollowed else a: a for a in statement.accesses}.values())


@lru_cache(maxsize=1 << 12)
def conflicts(first: Statement, second: Statement) -> tuple[Conflict, ...]:
    """The conflicts between two statements, whichever instance runs first."""
    if not may_conflict(first, second):
        return ()
    found: dict[tuple[str, str, bool], isl.Map] = {}
    theirs = _distinct(second)
    for one in _distinct(first):
        for other in theirs:
            if one.array != other.array or not (one.is_write or other.is_write) or _disjoint(one, other):
                continue
            kind = "anti" if not one.is_write else "output" if other.is_write else "flow"
            reducing = first.accumulates(one) and second.accumulates(other)
            if reducing and first is not second:
                folds = first.reduction_into(one.array)
                reducing = folds is not None and folds == second.reduction_into(one.array)
            if reducing and kind != "flow":
                continue  # an accumulator is read and written, so these are the same pairs again
            key = (one.array, kind, reducing)
            pairs = one.relation.apply_range(other.relation.reverse())
            is_followed = not (one.is_unfollowed or other.is_unfollowed)
            if is_followed and one.reference and not one.exact and one.reference == other.reference:
                pairs = kept_apart(pairs, first, second, one.reference)
            if is_followed and one.reference and other.reference and not (one.exact and other.exact):
                pairs = with_equal_rows(pairs, first, one.reference, second, other.reference)
                pairs = with_equal_offsets(pairs, first, one.reference, second, other.reference)
            found[key] = found[key].union(pairs) if key in found else pairs
    return tuple(
        Conflict(first, second, array, kind, pairs.coalesce(), reducing)
        for (array, kind, reducing), pairs in found.items()
        if not pairs.is_empty()
    )


def same_iteration(pairs: isl.Map, loops: Iterable[Loop], first: str, second: str) -> isl.Map:
    """Those pairs of instances of `first` and `second` that run in one iteration of all the loops."""
    ties = [order_map(loop.positions[first], loop.positions[second], 0) for loop in loops]
    return pairs.intersect(reduce(isl.Map.intersect, ties)) if ties else pairs


def in_order(pairs: isl.Map, loops: Iterable[Loop], first: str, second: str, ties: bool) -> isl.Map:
    """Those pairs whose `first` runs in an earlier iteration of the loops, or with `ties` in the same."""
    ordered = isl.Map.empty(pairs.get_space())
    for loop in loops:
        ordered = ordered.union(pairs.intersect(order_map(loop.time(first), loop.time(second), 1)))
        pairs = same_iteration(pairs, (loop,), first, second)
        if pairs.is_empty():
            return ordered
    return ordered.union(pairs) if ties else ordered
