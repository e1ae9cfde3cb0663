"""Arrays that are put together from others, and arrays of subscripts."""

from __future__ import annotations

from typing import Any

import numpy as np

from polyopt.frontends.python.emit.emitter import Emitter
from polyopt.frontends.python.emit.indexing import subscripted
from polyopt.frontends.python.functions import views
from polyopt.frontends.python.kernels.registry import (
    Array,
    Number,
    constant,
    implements,
    intrinsic,
    is_float,
    is_tuple,
    refuse,
    unrolled,
)
from polyopt.frontends.python.values.tensors import Tensor, Value, known_integer, python_number

_repeat_all = intrinsic(views.repeat_all)


@implements(np.repeat)
def repeat(a: Array, repeats: Any, axis: int | None = None) -> Array:
    if np.ndim(repeats) == 0:
        return _repeat_all(a, repeats, axis)
    items = np.ravel(a) if axis is None else np.moveaxis(np.asarray(a), axis, 0)
    counts = np.broadcast_to(np.asarray(repeats) + np.int64(0), len(items))
    if np.any(counts < 0):
        raise ValueError("repeats may not contain negative values")
    result = np.empty((counts.sum(), *items.shape[1:]), items.dtype)
    end = 0
    for i in range(len(items)):
        for _ in range(counts[i]):
            result[end] = items[i]
            end += 1
    return result if axis is None else np.moveaxis(result, 0, axis)


def pad_with_copies(array: Array, pad_width: Any, mode: str) -> Array:
    """Each axis in turn, so that a corner copies a border that is filled already."""
    result = np.pad(array, pad_width)
    for axis in unrolled(np.ndim(array)):
        before, rows = _width_before(pad_width, axis), np.swapaxes(result, 0, axis)
        n = np.shape(array)[axis]
        if n == 0 and len(rows) > 0:
            raise ValueError("an empty axis can be padded only with a constant")
        for i in range(before):
            rows[i] = rows[before + _folded(i - before, n, mode)]
        for i in range(before + n, len(rows)):
            rows[i] = rows[before + _folded(i - before, n, mode)]
    return result


def _width_before(widths: Any, axis: int) -> Any:
    if not is_tuple(widths):
        return widths
    return _width_before(widths[axis % len(widths)], 0) if is_tuple(widths[0]) else widths[0]


def _folded(position: int, n: int, mode: str) -> Number:
    period = max(n if mode == "wrap" else 2 * n if mode == "symmetric" else 2 * n - 2, 1)
    phase = np.int64(position) % period
    if mode == "wrap":
        return phase
    return n - 1 - abs(phase - (n - 1)) if mode == "reflect" else min(phase, period - 1 - phase)


@implements(np.insert)
def insert(arr: Array, obj: Any, values: Array, axis: int | None = None) -> Array:
    items = np.ravel(arr) if axis is None else np.moveaxis(np.asarray(arr), axis, 0)
    n, places = len(items), np.asarray(obj)
    if places.ndim > 1 or not np.issubdtype(places.dtype, np.integer):
        refuse("np.insert takes an integer, or a vector of them: for a mask, pass np.flatnonzero(mask)")
    if np.any((places < -n) | (places > n)):
        raise IndexError("a place to insert at is out of bounds")
    new = np.asarray(values, items.dtype)
    for _ in unrolled(items.ndim - new.ndim):
        new = np.expand_dims(new, 0)
    if places.ndim == 0:
        at = min(max(int(obj + n if obj < 0 else obj), 0), n)
        result = np.empty((n + len(new), *items.shape[1:]), items.dtype)
        result[:at], result[at : at + len(new)], result[at + len(new) :] = items[:at], new, items[at:]
    else:
        result = _inserted(items, places.astype(np.intp), new if axis is None else np.moveaxis(new, axis, 0))
    return result if axis is None else np.moveaxis(result, 0, axis)


def _inserted(items: Array, places: Array, new: Array) -> Array:
    """By a counting sort of the places. One place takes all the new rows."""
    n, count = len(items), len(new) if len(places) == 1 else len(places)
    slots = np.broadcast_to(np.where(places < 0, places + n, places), count)
    rows = np.broadcast_to(new, (count, *items.shape[1:]))
    ends = np.ones(n + 1, np.intp)
    np.add.at(ends, slots, 1)
    ends[:] = np.cumsum(ends) - 1
    result = np.empty((n + count, *items.shape[1:]), items.dtype)
    result[ends[:n]] = items
    for k in range(count - 1, -1, -1):
        ends[slots[k]] -= 1
        result[ends[slots[k]]] = rows[k]
    return result


@implements(np.trim_zeros)
def trim_zeros(filt: Array, trim: str = "fb") -> Array:
    if np.ndim(filt) != 1 or trim not in ("fb", "bf", "f", "b"):
        refuse('np.trim_zeros takes a one-dimensional array, and "f", "b" or "fb"')
    items = np.asarray(filt)
    start, stop = 0, len(items)
    while trim != "f" and stop > 0 and items[stop - 1] == 0:
        stop -= 1
    while trim != "b" and start < stop and items[start] == 0:
        start += 1
    return items[start:stop]


@implements(np.hsplit)
def hsplit(ary: Array, indices_or_sections: Any) -> Any:
    return np.split(ary, indices_or_sections, min(np.ndim(ary) - 1, 1))


@implements(np.dsplit)
def dsplit(ary: Array, indices_or_sections: Any) -> Any:
    return np.split(ary, indices_or_sections, 2)


@implements(np.tri)
def tri(N: int, M: int | None = None, k: int = 0, dtype: Any = float) -> Array:
    return np.tril(np.ones((N, N if M is None else M), dtype), k)


@implements(np.tril_indices)
def tril_indices(n: int, k: int = 0, m: int | None = None) -> Any:
    return np.nonzero(tri(n, m, k, bool))


@implements(np.triu_indices)
def triu_indices(n: int, k: int = 0, m: int | None = None) -> Any:
    return np.nonzero(~tri(n, m, k - 1, bool))


@implements(np.tril_indices_from)
def tril_indices_from(arr: Array, k: int = 0) -> Any:
    rows, columns = arr.shape
    return tril_indices(rows, k, columns)


@implements(np.triu_indices_from)
def triu_indices_from(arr: Array, k: int = 0) -> Any:
    rows, columns = arr.shape
    return triu_indices(rows, k, columns)


@implements(np.diag_indices)
def diag_indices(n: int) -> Any:
    return np.arange(n), np.arange(n)


@implements(np.diagflat)
def diagflat(v: Array, k: int = 0) -> Array:
    return np.diag(np.ravel(v), k)


@implements(np.ravel_multi_index)
def ravel_multi_index(multi_index: Any, dims: Any) -> Array:
    if len(multi_index) != len(dims):
        raise ValueError("there must be one subscript for each extent")
    return _flat_position(multi_index, dims, len(dims) - 1)


def _flat_position(indices: Any, dims: Any, last: int) -> Array:
    index = np.array(indices[last], np.int64)
    if np.any((index < 0) | (index >= dims[last])):
        raise ValueError("invalid entry in coordinates array")
    return index if last == 0 else _flat_position(indices, dims, last - 1) * dims[last] + index


@implements(np.fromfunction)
def fromfunction(function: Any, shape: Any, *, dtype: Any = float) -> Array:
    return function(*_rows(np.indices(shape, dtype)))


@intrinsic
def _rows(out: Emitter, a: Tensor) -> Value:
    return tuple(subscripted(out, a, n) for n in range(known_integer(python_number(a.shape[0]), "a length")))


@implements(np.compress)
def compress(condition: Array, a: Array, axis: int | None = None) -> Array:
    return np.take(a, np.flatnonzero(condition), axis)


@implements("compress")
def compress_method(a: Array, condition: Array, axis: int | None = None) -> Array:
    return compress(condition, a, axis)


@implements(np.extract)
def extract(condition: Array, arr: Array) -> Array:
    return compress(condition, arr)


@implements(np.choose)
def choose(a: Array, choices: Any) -> Array:
    if np.any((a < 0) | (a >= len(choices))):
        raise ValueError("invalid entry in choice array")
    return _chosen(a, choices, constant(len(choices), "the number of choices") - 1)


def _chosen(a: Array, choices: Any, last: int) -> Array:
    return np.where(a == last, choices[last], choices[0] if last == 0 else _chosen(a, choices, last - 1))


@implements(np.putmask)
def putmask(a: Array, mask: Array, values: Array) -> None:
    filling = values if np.ndim(values) == 0 else np.resize(values, a.shape)
    np.copyto(a, filling, where=np.reshape(mask, a.shape) != 0)


@implements("item")
def item(a: Array) -> Number:
    value = a if np.ndim(a) == 0 else np.reshape(a, 1)[0]
    if np.issubdtype(a.dtype, np.integer):
        return int(value)
    if is_float(a.dtype):
        return float(value)
    return bool(value) if a.dtype == np.bool_ else complex(value)
