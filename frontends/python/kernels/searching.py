"""Binary searches, and interpolation in a table."""

from __future__ import annotations

import numpy as np

from polyopt.frontends.python.kernels.registry import Array, Number, common_type, implements, kept, refuse
from polyopt.frontends.python.kernels.sorting import in_order

_STRIP = 256


def _is_before(entry: Number, value: Number, is_right: bool) -> Number:
    return in_order(entry, value) if is_right else ~in_order(value, entry)


def position(table: Array, value: Number, is_right: bool) -> Number:
    """How many entries of a sorted table come before the value.

    Every search takes the same steps and has no branch, so several run in a vector.
    """
    n, count = len(table), np.int64(0)
    for step in range(n.bit_length()):
        half = ((np.int64(n) >> step) + 1) >> 1
        count += half * _is_before(kept(table[count + half - 1]), value, is_right)
    return count


def _positions(table: Array, values: Array, is_right: bool) -> Array:
    """A strip of values searches only between its least and its greatest, which may be near."""
    line = values.ravel()
    places = np.empty(((len(line) + _STRIP - 1) // _STRIP, _STRIP), np.intp)
    for strip in range(len(places)):
        items = line[_STRIP * strip : min(_STRIP * strip + _STRIP, len(line))]
        low, high = position(table, np.fmin.reduce(items), False), position(table, items.max(), True)
        span = kept(np.maximum(high - low, 0))
        for i in range(len(items)):
            places[strip, i] = low
        for step in range(span.bit_length()):
            half = ((span >> step) + 1) >> 1
            for i in range(len(items)):
                places[strip, i] += half * _is_before(
                    kept(table[places[strip, i] + half - 1]), items[i], is_right
                )
    return places.ravel()[: len(line)].reshape(values.shape)


@implements(np.searchsorted, "searchsorted")
def searchsorted(a: Array, v: Array, side: str = "left", sorter: Array = None) -> Array:
    if side not in ("left", "right"):
        refuse('the side must be "left" or "right"')
    if np.ndim(a) != 1:
        refuse("np.searchsorted searches a one-dimensional array")
    table, values = np.asarray(a) if sorter is None else np.asarray(a)[sorter], np.asarray(v)
    if values.ndim == 0:
        return position(table, values, side == "right")
    return _positions(table, values, side == "right")


@implements(np.digitize)
def digitize(x: Array, bins: Array, right: bool = False) -> Array:
    edges = np.asarray(bins)
    n, rises, falls = len(edges), False, False
    for i in range(1, n):
        rises |= edges[i - 1] < edges[i]
        falls |= edges[i - 1] > edges[i]
    if rises and falls:
        raise ValueError("bins must be monotonically increasing or decreasing")
    rising = np.where(falls, edges[::-1], edges)
    places = searchsorted(rising, x, "left" if right else "right")
    return np.where(falls, n - places, places)


@implements(np.interp)
def interp(
    x: Array, xp: Array, fp: Array, left: Number = None, right: Number = None, period: Number = None
) -> Array:
    if np.ndim(xp) != 1 or np.ndim(fp) != 1:
        refuse("the table of np.interp must be one-dimensional")
    if len(xp) != len(fp):
        raise ValueError("fp and xp are not of the same length")
    if len(xp) == 0:
        raise ValueError("array of sample points is empty")
    points, knots = np.asarray(x, np.float64), np.asarray(xp, np.float64)
    values = np.asarray(fp, common_type(fp, np.float64(0)))
    if period is not None:
        if period == 0:
            raise ValueError("period must be a non-zero value")
        cycle = abs(period)
        order = np.argsort(knots % cycle)
        knots, values = (knots % cycle)[order], values[order]
        knots = np.concatenate((knots[-1:] - cycle, knots, knots[:1] + cycle))
        return interp(points % cycle, knots, np.concatenate((values[-1:], values, values[:1])))
    below = values[0] if left is None else np.asarray(left, values.dtype)
    above = values[-1] if right is None else np.asarray(right, values.dtype)
    if points.ndim == 0:
        return _interpolated(points, position(knots, points, True), knots, values, below, above)
    places, result = _positions(knots, points, True), np.empty(points.shape, values.dtype)
    for at in np.ndindex(points.shape):
        result[at] = _interpolated(points[at], places[at], knots, values, below, above)
    return result


def _interpolated(
    x: Number, place: Number, knots: Array, values: Array, below: Number, above: Number
) -> Number:
    last = len(knots) - 1
    j = kept(np.maximum(place - 1, 0))
    k = np.minimum(j + 1, last)
    x0, x1, y0, y1 = kept(knots[j]), kept(knots[k]), kept(values[j]), kept(values[k])
    slope = (y1 - y0) / (x1 - x0)
    # With an infinite value at one end, NumPy works from the other.
    forward, backward = slope * (x - x0) + y0, slope * (x - x1) + y1
    y = np.where(np.isnan(forward), np.where(np.isnan(backward) & (y0 == y1), y0, backward), forward)
    y = np.where(x < knots[0], below, np.where(x > knots[last], above, np.where(x == x0, y0, y)))
    return np.where(np.isnan(x) & (last > 0), x, y)
