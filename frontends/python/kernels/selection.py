"""Order statistics, by selection."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from polyopt.frontends.python.kernels.networks import suits_network, through_network
from polyopt.frontends.python.kernels.registry import (
    Array,
    Axis,
    Number,
    Type,
    axes_last,
    axes_of,
    common_type,
    constant,
    implements,
    is_float,
    is_inexact,
    refuse,
    working_type,
)
from polyopt.frontends.python.kernels.sorting import argsort, sort


def _highest(dtype: Type) -> Number:
    if np.issubdtype(dtype, np.complexfloating):
        refuse("complex numbers have no median or quantile: take their real parts or their magnitudes")
    return np.asarray(
        np.inf if is_float(dtype) else True if dtype == np.bool_ else np.iinfo(dtype).max, dtype
    )


def _pair_at(window: Array, place: Number) -> tuple[Number, Number]:
    """The items that sorting would put at this place, and at the next if any. NaN counts as infinity."""
    numbers: Array = np.where(np.isnan(window), _highest(window.dtype), window)
    if not suits_network(numbers):
        return _quickselect(numbers.flatten(), place)
    following = min(place + 1, window.size - 1)
    items = through_network(numbers, False, place, following)
    return items[place], items[following]


def _quickselect(items: Array, place: Number) -> tuple[Number, Number]:
    """Each round counts in vectors, and then keeps one side of the pivot, with no branch.

    The pivots are from pseudo-random places, so the time is linear for any pattern in the data.
    """
    n, seed = len(items), np.uint64(0x9E3779B97F4A7C15)
    k = np.int64(max(min(place, n - 1), 0))  # so that it ends even if the test of the place comes later
    above = _highest(items.dtype)
    while True:
        seed = seed * 6364136223846793005 + 1442695040888963407
        offset = np.int64((seed >> 32) * np.uint64(n) >> 33)
        x, y, z = items[offset], items[n >> 1], items[n - 1 - (offset >> 1)]
        pivot = max(min(x, y), min(max(x, y), z))
        less, at_most = np.int64(0), np.int64(0)
        for i in range(n):
            less += items[i] < pivot
            at_most += items[i] <= pivot
        if less <= k < at_most:
            break
        count = np.int64(0)
        if k < less:
            for i in range(n):
                item = items[i]
                items[count] = item
                count += item < pivot
            above = pivot
        else:
            for i in range(n):
                item = items[i]
                items[count] = item
                count += item > pivot
            k -= at_most
        n = int(count)
    for i in range(n):
        above = min(above, np.where(items[i] > pivot, items[i], _highest(items.dtype)))
    return pivot, np.where(k + 1 < at_most, pivot, above)


def _along(a: Array, axis: Axis, keepdims: bool, dtype: Type, measure: Callable[[Array], Number]) -> Array:
    windows, axes = axes_last(a, axis), axes_of(a, axis)
    if len(axes) == windows.ndim:
        result = np.asarray(measure(windows), dtype)
    else:
        result = np.empty(windows.shape[: -len(axes)], dtype)
        for at in np.ndindex(result.shape):
            result[at] = measure(windows[at])
    return np.expand_dims(result, axes) if constant(keepdims, "keepdims") else result


def _counts(window: Array, skips_nans: bool) -> tuple[Number, Number]:
    """How many items count, and whether the result is NaN."""
    if not is_inexact(window.dtype):
        return window.size, False
    if skips_nans:
        count = np.sum(~np.isnan(window))
        return count, count == 0
    return window.size, np.any(np.isnan(window))


def _median(a: Array, axis: Axis, keepdims: bool, skips_nans: bool) -> Array:
    dtype = common_type(a, 1.0)

    def measure(window: Array) -> Number:
        middle = np.asarray(np.nan, dtype)
        if window.size > 0:
            count, is_nan = _counts(window, skips_nans)
            low, high = _pair_at(window, max(count - 1, 0) // 2)
            wide = working_type(dtype)
            mean = low.astype(wide) if count % 2 else (low.astype(wide) + high.astype(wide)) / 2
            middle = np.where(is_nan, np.nan, mean.astype(dtype))
        return middle

    return _along(a, axis, keepdims, dtype, measure)


@implements(np.median)
def median(a: Array, axis: Axis = None, *, overwrite_input: bool = False, keepdims: bool = False) -> Array:
    return _median(a, axis, keepdims, False)


@implements(np.nanmedian)
def nanmedian(a: Array, axis: Axis = None, *, overwrite_input: bool = False, keepdims: bool = False) -> Array:
    return _median(a, axis, keepdims, True)


def _quantile(a: Array, q: Array, axis: Axis, method: str, keepdims: bool, skips_nans: bool) -> Array:
    if method not in ("linear", "lower", "higher", "nearest", "midpoint"):
        refuse('the method must be "linear", "lower", "higher", "nearest" or "midpoint"')
    fractions = np.asarray(q)
    if not np.all((fractions >= 0) & (fractions <= 1)):
        raise ValueError("quantiles must be in the range [0, 1], and percentiles in [0, 100]")
    interpolates = method in ("linear", "midpoint")
    dtype = common_type(a, q) if interpolates else common_type(a)
    if fractions.ndim == 0:
        return _along(a, axis, keepdims, dtype, lambda w: _at_fraction(w, q, method, skips_nans, dtype))
    kept = np.shape(_along(a, axis, keepdims, dtype, lambda window: 0))
    result = np.empty(fractions.shape + kept, dtype)
    for at in np.ndindex(fractions.shape):
        result[at] = _along(
            a,
            axis,
            keepdims,
            dtype,
            lambda w: _at_fraction(w, fractions[at], method, skips_nans, dtype),  # noqa: B023
        )
    return result


def _at_fraction(window: Array, fraction: Number, method: str, skips_nans: bool, dtype: Type) -> Number:
    if window.size == 0:
        if not (skips_nans and is_float(dtype)):
            raise IndexError("an empty array has no quantile")
        return np.asarray(np.nan, dtype)
    count, is_nan = _counts(window, skips_nans)
    last = max(count - 1, 0)
    exact = np.float64(last) * fraction
    whole = (
        np.ceil(exact) if method == "higher" else np.rint(exact) if method == "nearest" else np.floor(exact)
    )
    value, high = _pair_at(window, np.int64(whole))
    if method in ("linear", "midpoint") and is_float(dtype):
        share: Number = exact - whole if method == "linear" else np.where(exact > whole, 0.5, 0.0)
        low, high = value.astype(dtype), (high if whole < last else value).astype(dtype)
        from_low = low + (high - low) * share.astype(dtype)
        value = np.where(share < 0.5, from_low, high - (high - low) * (1 - share).astype(dtype))
    return np.where(is_nan, np.nan, value) if is_float(window.dtype) else value


@implements(np.quantile)
def quantile(
    a: Array, q: Array, axis: Axis = None, *, method: str = "linear", keepdims: bool = False
) -> Array:
    return _quantile(a, q, axis, method, keepdims, False)


@implements(np.nanquantile)
def nanquantile(
    a: Array, q: Array, axis: Axis = None, *, method: str = "linear", keepdims: bool = False
) -> Array:
    return _quantile(a, q, axis, method, keepdims, True)


def _fractions(percentages: Array) -> Array:
    return (np.asarray(percentages) if np.ndim(percentages) else percentages) / 100


@implements(np.percentile)
def percentile(
    a: Array, q: Array, axis: Axis = None, *, method: str = "linear", keepdims: bool = False
) -> Array:
    return _quantile(a, _fractions(q), axis, method, keepdims, False)


@implements(np.nanpercentile)
def nanpercentile(
    a: Array, q: Array, axis: Axis = None, *, method: str = "linear", keepdims: bool = False
) -> Array:
    return _quantile(a, _fractions(q), axis, method, keepdims, True)


def _partitioned(a: Array, kth: Array, axis: Axis, gives_places: bool) -> Array:
    items, along = (np.ravel(a), 0) if axis is None else (np.asarray(a), axis)
    n = items.shape[along]
    if n > 0 and (np.any(np.asarray(kth) < -n) or np.any(np.asarray(kth) >= n)):
        raise ValueError("kth is out of bounds")
    if np.ndim(kth) > 0:
        return argsort(items, along) if gives_places else sort(items, along)
    result = np.empty(items.shape, np.intp if gives_places else items.dtype)
    lines, results = np.swapaxes(items, along, -1), np.swapaxes(result, along, -1)
    if n > 0:
        for at in np.ndindex(lines.shape[:-1]):
            _split(lines[at], _pair_at(lines[at], kth + n if kth < 0 else kth)[0], results[at], gives_places)
    return result


def _split(items: Array, pivot: Number, result: Array, gives_places: bool) -> None:
    """The lesser items, then those equal to the pivot, and then the rest."""
    lesser, equal, greater = np.int64(0), np.sum(items < pivot), np.sum(items <= pivot)
    for i, item in enumerate(items):
        is_less, is_equal = item < pivot, item == pivot
        place = greater + (lesser - greater) * is_less + (equal - greater) * is_equal
        result[place] = i if gives_places else item
        lesser, equal, greater = lesser + is_less, equal + is_equal, greater + ~(is_less | is_equal)


@implements(np.partition)
def partition(a: Array, kth: Array, axis: Axis = -1, kind: str = "introselect") -> Array:
    return _partitioned(a, kth, axis, False)


@implements("partition")
def partition_in_place(a: Array, /, kth: Array, axis: int = -1, kind: str = "introselect") -> None:
    a[...] = partition(a, kth, axis)


@implements(np.argpartition, "argpartition")
def argpartition(a: Array, kth: Array, axis: Axis = -1, kind: str = "introselect") -> Array:
    return _partitioned(a, kth, axis, True)
