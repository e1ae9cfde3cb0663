"""What a user may prescribe of a schedule, in the terms of Pluto's flags and files."""

from __future__ import annotations

import enum
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field


class Fusion(enum.Enum):
    NONE = enum.auto()  # only a cycle of dependences shares a loop
    SMART = enum.auto()  # unless a band gets shallower
    TYPED = enum.auto()  # unless a parallel loop is lost
    HYBRID = enum.auto()  # the same for outer loops, and wherever it is legal inside them
    MAXIMAL = enum.auto()


class Diamonds(enum.Enum):
    """Along how many axes of a stencil's grid the tiles can all start at once."""

    NONE = enum.auto()
    FIRST = enum.auto()
    ALL = enum.auto()


@dataclass(frozen=True)
class Directions:
    keeps_order: bool = False  # whether the source's loops are the bands
    fusion: Fusion = Fusion.SMART
    groups: Sequence[Sequence[str]] = ()  # statements that run apart, in this order
    # The outermost loops of each statement: coefficients of its iterators, and then a constant.
    outer_rows: Mapping[str, Sequence[Sequence[int]]] = field(default_factory=dict)
    counts_reads: bool = False  # whether two reads of an element should be close, too
    splits_index_sets: bool = False  # along a periodic axis
    largest_coefficient: int = 4

    tile_sizes: Sequence[int] = ()  # for the loops of a band, and then the ratios of the second level
    fits_cache: bool = False  # whether the sizes follow from the target's second cache instead
    tiled_depths: range | None = None  # within a band
    has_second_level: bool = False
    diamonds: Diamonds = Diamonds.FIRST

    has_wavefronts: bool = True
    collapses: bool = False  # whether the threads share several loops
    interchanges: bool = True  # inside a tile
    vectorizes: bool = True
    jam_factor: int | None = None  # by default, what saves the most loads
