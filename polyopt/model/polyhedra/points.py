"""Sets of iterations without a statement's name.

The hundreds of statements of a large body have only a few domains, so each question about them is asked once.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import lru_cache

import islpy as isl


@dataclass(frozen=True)
class Points:
    """Compares as its text does. Two that differ may still have the same points."""

    text: str
    value: isl.Set = field(compare=False)
    is_empty: bool = field(compare=False)

    @staticmethod
    def of(named: isl.Set) -> Points:
        value = named.reset_tuple_id()
        return Points(str(value), value, bool(value.is_empty()))

    def __le__(self, other: Points) -> bool:
        return self == other or _is_subset(self, other)

    def __and__(self, other: Points) -> Points:
        return self if self <= other else other if other <= self else _combined("intersect", self, other)

    def __or__(self, other: Points) -> Points:
        return self if other <= self else other if self <= other else _combined("union", self, other)

    def __sub__(self, other: Points) -> Points:
        return _combined("subtract", self, other)


@lru_cache(maxsize=1 << 10)
def _is_subset(first: Points, second: Points) -> bool:
    return bool(first.value.is_subset(second.value))


@lru_cache(maxsize=1 << 10)
def _combined(operation: str, first: Points, second: Points) -> Points:
    return Points.of(getattr(first.value, operation)(second.value).coalesce())
