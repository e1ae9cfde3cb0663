"""Sorting networks, for a few items whose number is constant. They have no branch, so they run in vectors."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import product

from polyopt.frontends.python.emit.emitter import Emitter
from polyopt.frontends.python.kernels.registry import intrinsic
from polyopt.frontends.python.values.tensors import Value, tensor, typed
from polyopt.model import definitions
from polyopt.model.expr import Expr, const, op, select
from polyopt.model.linear import constant_value

_MOST_ITEMS = 49
_LAYERS_IN_A_STATEMENT = 3


def _layers(count: int) -> Iterator[list[tuple[int, int]]]:
    """Batcher's merge exchange, as in Knuth's Algorithm 5.2.2M. The pairs of a layer are disjoint."""
    powers = [1 << n for n in reversed(range((count - 1).bit_length()))]
    for p in powers:
        for distance, bit in (p, 0), *((q - p, p) for q in powers if q > p):
            yield [(i, i + distance) for i in range(count - distance) if i & p == bit]


def _extents(window: Value) -> list[int]:
    return [constant_value(extent) or 0 for extent in tensor(window).shape]


@intrinsic
def suits_network(out: Emitter, window: Value) -> bool:
    return 0 < math.prod(_extents(window)) <= _MOST_ITEMS


@intrinsic
def through_network(out: Emitter, window: Value, has_nans: bool, *wanted: Value) -> tuple[Value, ...]:
    """The items in order. If places are given and constant, only those are sure to be right."""
    places = product(*(map(const, range(extent)) for extent in _extents(window)))
    wires = [tensor(window).at(place) for place in places]
    needed = {place for each in wanted if (place := constant_value(tensor(each).expr)) is not None}
    if not wanted or any(constant_value(tensor(each).expr) is None for each in wanted):
        needed = set(range(len(wires)))
    layers = []
    for layer in reversed(list(_layers(len(wires)))):
        layers.append((layer, needed))
        needed = needed.union(*(pair for pair in layer if not needed.isdisjoint(pair)))
    for depth, (layer, needed) in reversed(list(enumerate(layers))):
        for i, j in layer:
            wires[i], wires[j] = _ordered(wires[i], wires[j], has_nans and wires[i].dtype.is_float)
        # An expression counts as large as its tree, which doubles with each layer.
        if depth % _LAYERS_IN_A_STATEMENT == 0:
            kept = sorted(needed)
            cells = [out.allocate("wire", wires[n].dtype, ()).expr for n in kept]
            out.emit(cells, [wires[n] for n in kept], "sort")
            for n, cell in zip(kept, cells, strict=True):
                wires[n] = cell
    return tuple(map(typed, wires))


def _ordered(x: Expr, y: Expr, has_nans: bool) -> tuple[Expr, Expr]:
    if not has_nans:
        return definitions.apply("min", x, y), definitions.apply("max", y, x)
    stays = op("or", op("le", x, y), op("isnan", y))
    return select(stays, x, y), select(stays, y, x)
