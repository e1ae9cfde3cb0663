"""How a product is cut into blocks and tiles, and where a block keeps its copies of the factors."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property

from polyopt.model.expr import Load, Var
from polyopt.schedule.contract.products import Factor, Product, Window


@dataclass(frozen=True)
class Blocking:
    """A tile is `height` values of the index `row`, by `vectors` of `lanes` along the `columns`.

    The columns of a block lie in one line, with room after each for the halo of its window. So every tap is
    a constant distance along that line, and the sums that fall in the gaps are thrown away.
    """

    product: Product
    row: str | None
    height: int
    columns: tuple[str, ...]
    vectors: int
    lanes: int
    sizes: Mapping[str, int]  # of a block, along each index
    unfolded: Collection[str] = ()  # the taps that have a copy of their factor each, and so need no halo

    @property
    def width(self) -> int:
        return self.vectors * self.lanes

    def windows(self, factor: Factor) -> dict[str, Window]:
        return {index: each for index, each in factor.windows.items() if each.tap not in self.unfolded}

    def has_columns(self, factor: Factor) -> bool:
        return not factor.strides.keys().isdisjoint(self.columns)

    def is_in_panels(self, factor: Factor) -> bool:
        """Whether each tile has a part of the copy to itself, which it reads from end to end."""
        return (
            self.has_columns(factor) and not self.columns[1:] and self.columns[0] not in self.windows(factor)
        )

    def is_packed(self, factor: Factor) -> bool:
        """A plain element that is the same in all lanes is read where it is, and so is a streamed factor."""
        if self.has_columns(factor):
            return not self._is_streamed(factor)
        return bool(factor.masks) or not isinstance(factor.value, Load)

    def _is_streamed(self, factor: Factor) -> bool:
        """Whether it lies in whole vectors that only neighbouring windows share, and a tile has no rows."""
        index, product = self.columns[0], self.product
        if self.row or not self.is_in_panels(factor) or factor.strides[index] != 1:
            return False
        is_whole = not product.extents[index] % self.width and not self.sizes[index] % self.width
        has_edge = any(Var(index) in mask.terms for mask in factor.masks)
        return is_whole and not has_edge and factor.strides.keys() >= set(product.kept)

    @cached_property
    def pitches(self) -> dict[str, int]:
        found, pitch = {}, 1
        for index in reversed(self.columns):
            found[index] = pitch
            windows = (self.windows(factor).get(index) for factor in self.product.factors)
            pitch *= self.sizes[index] + max(window.halo if window else 0 for window in windows)
        return found

    @cached_property
    def line(self) -> int:
        """The length of a block's columns, gaps included."""
        return 1 + sum((self.sizes[index] - 1) * pitch for index, pitch in self.pitches.items())

    @property
    def column_tiles(self) -> int:
        return -(-self.line // self.width)

    def padded(self, index: str) -> int:
        """How many values of an index that is no column the tiles of a block go through."""
        if index == self.row:
            return -(-self.sizes[index] // self.height) * self.height
        return self.sizes[index]

    def count(self, index: str) -> int:
        """How many blocks there are along an index."""
        return -(-self.product.extents[index] // self.sizes[index])

    def span(self, factor: Factor, index: str) -> int:
        """The length of a factor's copy along an index. For a column, that is of each phase."""
        window = self.windows(factor).get(index)
        if window is None:
            return self.padded(index)
        return self.sizes[index] + window.halo if index in self.columns else window.reach(self.padded(index))

    def packed_line(self, factor: Factor) -> int:
        """The length of a line of a copy: an odd number of vectors, to spread over a cache's sets."""
        halos = (w.halo * self.pitches[i] for i, w in self.windows(factor).items() if i in self.columns)
        return (-(-(self.column_tiles * self.width + sum(halos)) // self.lanes) | 1) * self.lanes

    def packed_lines(self, factor: Factor) -> int:
        """How many such lines the copy has, or how many elements if it has no columns."""
        windows = self.windows(factor)
        taps = {window.tap for window in windows.values()}
        others = (index for index in factor.strides if index not in taps and index not in self.columns)
        phases = (window.step for index, window in windows.items() if index in self.columns)
        return math.prod(self.span(factor, index) for index in others) * math.prod(phases)
