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


@implements(np.tri)
def tri(N: int, M: int | None = None, k: int = 0, dtype: Any = float) -> Array:
    return np.tril(np.ones((N, N if M is None else M), dtype), k)


@implements(np.tril_indices)
def tril_indices(n: int, k: int = 0, m: int | None = None) -> Any:
    return np.nonzero(tri(n, m, k, bool))


@implements(np.triu_indices)
def triu_indices(n: int, k: int = 0, m: int | None = None) -> Any:
    return np.nonzero(~tri(n, m, k - 1, bool))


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
    if np.issubdtype(a.dtype, np.floating):
        return float(value)
    return bool(value) if a.dtype == np.bool_ else complex(value)
