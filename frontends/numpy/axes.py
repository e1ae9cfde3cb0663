"""Numbers of axes, and positions along them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from polyopt.errors import SourceError
from polyopt.model.expr import ZERO, Expr


def normalised_axes(numbers: Iterable[int] | None, rank: int) -> list[int]:
    """What `axis=` selects, in the order given. None is every axis, and -1 the last."""
    found: list[int] = []
    for number in range(rank) if numbers is None else numbers:
        if not -rank <= number < rank:
            raise SourceError(f"axis {number} is out of bounds for an array of {rank} dimensions")
        if number % rank in found:
            raise SourceError(f"axis {number % rank} is given twice")
        found.append(number % rank)
    return found


def flat_index(position: Sequence[Expr], shape: Sequence[Expr]) -> Expr:
    """How many elements come before a position, in row-major order."""
    index: Expr = ZERO
    for step, extent in zip(position, shape, strict=True):
        index = step if index == ZERO else index * extent + step
    return index
