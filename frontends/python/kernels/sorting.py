"""Sorting: stable, in n log n steps whatever the data, and with no branch that the data decides."""

from __future__ import annotations

import numpy as np

from polyopt.frontends.python.kernels.networks import suits_network, through_network
from polyopt.frontends.python.kernels.registry import Array, Axis, Number, implements, kept, refuse

_RUN_BITS = 4
_RUN = 1 << _RUN_BITS
_CHUNK = 2 * _RUN


def in_order(x: Number, y: Number) -> Number:
    """NaN comes last."""
    return (x <= y) | np.isnan(y)


def _merge_sort(items: Array, result: Array, gives_places: bool) -> None:
    """Short runs are sorted by counting ranks, and then merged in pairs, from one row of `keys` to the other.

    Each chunk of a merge's output finds its own start in the two runs, by a binary search along the merge
    path. So the chunks are independent, and fill both the threads and the lanes.
    """
    n = len(items)
    chunks, levels = (n + _CHUNK - 1) // _CHUNK, (max(n - 1, 0) >> _RUN_BITS).bit_length()
    keys = np.zeros((2, _CHUNK * chunks + 1), items.dtype)
    places = np.zeros(keys.shape, np.intp)
    for first in range(0, n, _RUN):
        for i in range(first, min(first + _RUN, n)):
            rank = np.int64(first)
            for j in range(first, min(first + _RUN, n)):
                rank += np.where(
                    np.int64(j - i) >> 63, in_order(items[j], items[i]), ~in_order(items[i], items[j])
                )
            keys[0, rank] = items[i]
            if gives_places:
                places[0, rank] = i
    for level in range(levels):
        old, new, width = level % 2, (level + 1) % 2, np.int64(_RUN) << level
        for chunk in range(chunks):
            start = np.int64(_CHUNK * chunk) & -2 * width
            middle, stop = kept(np.minimum(start + width, n)), kept(np.minimum(start + 2 * width, n))
            diagonal = middle + _CHUNK * chunk  # the sum of the positions in the two runs
            left, limit = np.maximum(start, diagonal - stop), np.minimum(_CHUNK * chunk, middle)
            for _ in range(level + _RUN_BITS + 1):
                probe = kept((left + limit) >> 1)
                x, y = kept(keys[old, probe]), kept(keys[old, diagonal - probe - 1])
                is_taken = in_order(x, y) & (left < limit)
                left, limit = np.where(is_taken, probe + 1, left), np.where(is_taken, limit, probe)
            for k in range(_CHUNK):
                right = diagonal + k - left
                x, y = kept(keys[old, left]), kept(keys[old, right])
                is_taken = (left < middle) & ((right >= stop) | in_order(x, y))
                keys[new, _CHUNK * chunk + k] = np.where(is_taken, x, y)
                if gives_places:
                    places[new, _CHUNK * chunk + k] = places[old, right + (left - right) * is_taken]
                left += is_taken
    result[:] = (places if gives_places else keys)[levels % 2, :n]


def _sorted_lines(a: Array, axis: Axis, kind: str | None, gives_places: bool) -> Array:
    if kind not in (None, "quicksort", "mergesort", "heapsort", "stable"):
        refuse('the kind of sort must be "quicksort", "mergesort", "heapsort" or "stable"')
    items, along = (np.ravel(a), 0) if axis is None else (np.asarray(a), axis)
    result = np.empty(items.shape, np.intp if gives_places else items.dtype)
    lines, results = np.swapaxes(items, along, -1), np.swapaxes(result, along, -1)
    for at in np.ndindex(lines.shape[:-1]):
        if suits_network(lines[at]) and not gives_places:
            results[at] = through_network(lines[at], True)
        else:
            _merge_sort(lines[at], results[at], gives_places)
    return result


@implements(np.sort)
def sort(a: Array, axis: Axis = -1, kind: str | None = None, *, stable: bool | None = None) -> Array:
    return _sorted_lines(a, axis, kind, False)


@implements("sort")
def sort_in_place(
    a: Array, /, axis: int = -1, kind: str | None = None, *, stable: bool | None = None
) -> None:
    a[...] = sort(a, axis, kind)


@implements(np.argsort, "argsort")
def argsort(a: Array, axis: Axis = -1, kind: str | None = None, *, stable: bool | None = None) -> Array:
    return _sorted_lines(a, axis, kind, True)


@implements(np.lexsort)
def lexsort(keys: Array) -> Array:
    if np.ndim(keys[0]) != 1:
        refuse("np.lexsort takes a tuple of vectors, or a matrix with a row for each key")
    order = np.arange(len(keys[0]))
    for key in keys:
        if len(key) != len(order):
            raise ValueError("all keys need to be the same shape")
        order[:] = order[argsort(key[order])]
    return order


@implements(sorted)
def sorted_items(iterable: Array, /, *, key: None = None, reverse: bool = False) -> Array:
    if key is not None or np.ndim(iterable) != 1:
        refuse("sorted takes a sequence of numbers and no key: take its items at np.argsort of the keys")
    ascending = sort(iterable)
    return ascending[::-1] if reverse else ascending
