"""How a statement changes the extents of a resizable array."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from dataclasses import dataclass, replace

from polyopt.model.expr import Checked, Expr, Load
from polyopt.model.program import VARYING, Array
from polyopt.model.statement import Hole


class Resize(enum.Enum):
    RENEW = "renew"  # the subscripts are the new extents, and nothing is stored; the elements are lost
    KEEP = "keep"  # the same, but the elements stay where they are in row-major order
    APPEND = "append"  # the elements stay, and the value is stored as the last


@dataclass(frozen=True, eq=False)
class Resizing(Checked):
    """A subscript of a target that gives the array new extents.

    Like any checked subscript it stands for the whole axis, so the statement keeps its place among all the
    others that use the array.
    """

    how: Resize = Resize.KEEP

    @property
    def position(self) -> Expr:
        """The index is an extent, and says nothing of which elements change."""
        return Hole(0)

    def with_children(self, children: tuple[Expr, ...]) -> Expr:
        return replace(self, index=children[0], extent=children[1])

    def _key(self) -> tuple[object, ...]:
        return *super()._key(), self.how


def resizing(array: Array, indices: Sequence[Expr], how: Resize) -> Load:
    return array.at(*(Resizing(index, VARYING, False, array.name, None, how) for index in indices))
