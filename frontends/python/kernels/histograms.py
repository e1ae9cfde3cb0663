"""Histograms. Each is a scatter, which threads share through private copies of the bins."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from polyopt.frontends.python.kernels.calculus import grid_point
from polyopt.frontends.python.kernels.registry import (
    Array,
    Number,
    Type,
    common_type,
    constant,
    implements,
    is_inexact,
    is_tuple,
    refuse,
    require_integer,
    working_type,
)
from polyopt.frontends.python.kernels.searching import position

_STRIP = 256


@implements(np.bincount)
def bincount(x: Array, /, weights: Array = None, minlength: int = 0) -> Array:
    keys = np.asarray(x)
    if keys.ndim != 1 or is_inexact(keys.dtype):
        refuse("np.bincount takes a one-dimensional array of integers")
    if weights is not None and np.issubdtype(common_type(weights), np.complexfloating):
        refuse("the weights of np.bincount must be real: for complex sums, use np.add.at")
    require_integer(minlength, "minlength")
    if minlength < 0:
        raise ValueError("minlength must not be negative")
    if weights is not None and np.shape(weights) != keys.shape:
        raise ValueError("the weights and the array must have the same length")
    least, most = np.int64(0), np.int64(-1)
    for key in keys:
        least, most = min(least, np.int64(key)), max(most, np.int64(key))
    if least < 0:
        raise ValueError("np.bincount takes no negative elements")
    counts = np.zeros(max(int(most) + 1, minlength), np.intp if weights is None else np.float64)
    for i in range(len(keys)):
        counts[np.int64(keys[i])] += 1 if weights is None else weights[i]
    return counts


def _outer_edges(a: Array, limits: Array) -> tuple[Number, Number]:
    if limits is None:
        first, last = np.asarray(0, common_type(a, 1.0)), np.asarray(1, common_type(a, 1.0))
        if a.size > 0:
            first, last = a.min().astype(first.dtype), a.max().astype(first.dtype)
    else:
        first, last = limits[0] * 1.0, limits[1] * 1.0
        if first > last:
            raise ValueError("max must be larger than min in range parameter")
    if not (np.isfinite(first) and np.isfinite(last)):
        raise ValueError("the range of the histogram is not finite")
    return (first - 0.5, last + 0.5) if first == last else (first, last)


def _bins(a: Array, bins: Array, limits: Array, narrowest: Type) -> tuple[Array, Array]:
    """The edges; and for equal bins their start, their step, and the root of `1 / step`, which is finite."""
    if bins in ("auto", "fd", "doane", "scott", "stone", "rice", "sturges", "sqrt"):
        refuse("estimates of the number of bins are not supported: give the number, or the edges")
    if np.ndim(bins) > 0:
        edges = np.array(bins)
        if edges.ndim > 1:
            refuse("the edges of the bins must be one-dimensional")
        if len(edges) == 0 or np.any(edges[:-1] > edges[1:]):
            raise ValueError("the edges of the bins must increase monotonically")
        return edges, None
    require_integer(bins, "the number of bins")
    if bins < 1:
        raise ValueError("the number of bins must be positive")
    first, last = _outer_edges(a, limits)
    dtype = None if narrowest is None else common_type(first, last, np.asarray(0, narrowest))
    if dtype is not None and limits is not None and not np.issubdtype(dtype, np.inexact):
        dtype = working_type(dtype)  # NumPy promotes two Python floats and bfloat16 so
    edges, step = np.linspace(first, last, bins + 1, retstep=True, dtype=dtype)
    if np.any(edges[:-1] >= edges[1:]):
        raise ValueError("too many bins for the range of the data")
    if working_type(step.dtype) != step.dtype or working_type(edges.dtype) != edges.dtype:
        return edges, None  # halves are too coarse to count the bins in
    return edges, (np.asarray(first, step.dtype), step, 1 / np.sqrt(np.float64(step)))


def _bin_of(x: Number, edges: Array, grid: Array) -> Number:
    """An item that is in no bin gets the number of bins."""
    count = len(edges) - 1
    if grid is None:
        found = position(edges, x, True) - 1
    else:
        # The item is on one side or the other of the nearest edge, which is quicker to compute than to load.
        start, step, root = grid
        nearest = np.rint((np.float64(x) - start) * root * root)
        edge = grid_point(nearest.astype(step.dtype), step, start).astype(edges.dtype)
        found = nearest.astype(np.intp) - (x < edge)
    is_inside = (x >= edges[0]) & (x <= edges[count]) & (count > 0)
    return np.where(is_inside, np.minimum(found, count - 1), count)


def _scatter(totals: Array, count: int, bin_of: Callable[[int], Number], weights: Array) -> None:
    """The bins of a strip of items are found in vectors, before any is counted."""
    shares = None if weights is None else np.ravel(weights)
    for first in range(0, count, _STRIP):
        bins = np.empty(_STRIP, np.intp)
        for i in range(first, min(first + _STRIP, count)):
            bins[i - first] = bin_of(i)
        for i in range(first, min(first + _STRIP, count)):
            totals[bins[i - first]] += 1 if shares is None else shares[i]


def _total_type(weights: Array) -> Type:
    if weights is None:
        return np.intp
    return common_type(weights, np.float64(0)) if is_inexact(weights.dtype) else weights.dtype


@implements(np.histogram_bin_edges)
def histogram_bin_edges(a: Array, bins: Array = 10, range: Array = None, weights: Array = None) -> Array:
    return _bins(np.asarray(a), bins, range, common_type(a, 1.0))[0]


@implements(np.histogram)
def histogram(
    a: Array, bins: Array = 10, range: Array = None, density: bool | None = None, weights: Array = None
) -> tuple[Array, Array]:
    items, shares = np.asarray(a), None if weights is None else np.asarray(weights)
    if shares is not None and shares.shape != items.shape:
        raise ValueError("the weights must have the shape of the array")
    edges, grid = _bins(items, bins, range, common_type(items, 1.0))
    totals = np.zeros(len(edges), _total_type(shares))
    line = items.ravel()
    _scatter(totals, len(line), lambda i: _bin_of(line[i], edges, grid), shares)
    counts = totals[:-1].astype(np.intp if shares is None else shares.dtype)
    if density is not None and constant(density, "density"):
        return counts / np.diff(edges).astype(np.float64) / counts.sum(), edges
    return counts, edges


@implements(np.histogram2d)
def histogram2d(
    x: Array,
    y: Array,
    bins: Array = 10,
    range: Array = None,
    density: bool | None = None,
    weights: Array = None,
) -> tuple[Array, Array, Array]:
    if np.ndim(x) != 1 or np.ndim(y) != 1:
        refuse("np.histogram2d takes one-dimensional arrays")
    if len(x) != len(y) or (weights is not None and len(weights) != len(x)):
        raise ValueError("x, y and the weights must have the same length")
    is_pair = is_tuple(bins) and len(bins) == 2
    if not is_pair and np.ndim(bins) == 1 and len(bins) < 3:
        raise ValueError("give the two numbers of bins as a tuple, not an array")
    xs, ys = np.asarray(x, common_type(x, y)), np.asarray(y, common_type(x, y))
    x_edges, x_grid = _bins(xs, bins[0] if is_pair else bins, None if range is None else range[0], None)
    y_edges, y_grid = _bins(ys, bins[1] if is_pair else bins, None if range is None else range[1], None)
    totals = np.zeros(len(x_edges) * len(y_edges))

    def cell(i: int) -> Number:
        return _bin_of(xs[i], x_edges, x_grid) * len(y_edges) + _bin_of(ys[i], y_edges, y_grid)

    _scatter(totals, len(xs), cell, weights)
    counts = totals.reshape(len(x_edges), len(y_edges))[:-1, :-1].copy()
    if density is not None and constant(density, "density"):
        return counts / np.diff(x_edges)[:, None] / np.diff(y_edges) / counts.sum(), x_edges, y_edges
    return counts, x_edges, y_edges
