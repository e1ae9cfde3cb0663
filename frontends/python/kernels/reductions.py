"""Norms, and the rarer parameters of the reductions that the front end has itself."""

from __future__ import annotations

from typing import Any

import numpy as np

from polyopt.frontends.python.kernels.decompositions import svdvals
from polyopt.frontends.python.kernels.registry import (
    Array,
    Axis,
    Number,
    Type,
    axes_last,
    axes_of,
    common_type,
    constant,
    extends,
    implements,
    inexact_type,
    refuse,
    working_type,
)


@extends(np.linalg.norm)
def norm(x: Array, ord: Any = None, axis: Axis = None, keepdims: bool = False) -> Array:
    if ord is None:
        return np.linalg.norm(x, axis=axis, keepdims=keepdims)
    items, axes = np.asarray(x, inexact_type(x)), axes_of(x, axis)
    if len(axes) not in (1, 2):
        refuse("a norm with `ord` is of a vector or of a matrix: give `axis`, or flatten the array")
    if len(axes) == 1:
        result = _vector_norm(np.abs(axes_last(items, axis)), ord)
    else:
        result = _matrix_norm(axes_last(items, axis), ord)
    return np.expand_dims(result, axes) if constant(keepdims, "keepdims") else result


def _vector_norm(sizes: Array, order: Any) -> Array:
    if order in ("fro", "nuc"):
        refuse("this norm is of a matrix: for a vector, leave `ord` out")
    if order == 1:
        return np.sum(sizes, -1)
    if order == 2:
        return np.sqrt(np.sum(sizes * sizes, -1))
    if order == np.inf:
        return largest(sizes, -1, initial=0)
    if order == -np.inf:
        if sizes.shape[-1] == 0:
            raise ValueError("the minimum of an empty array is not defined")
        return smallest(sizes, -1, initial=np.inf)
    if order == 0:
        return np.count_nonzero(sizes, -1).astype(sizes.dtype)
    power = np.asarray(order, sizes.dtype)
    return np.sum(sizes**power, -1) ** (1 / power)


def _matrix_norm(a: Array, order: Any) -> Array:
    if order not in ("fro", "f", "nuc", 1, -1, 2, -2, np.inf, -np.inf):
        refuse('the order of a matrix norm must be a constant: "fro", "nuc", or plus or minus 1, 2 or np.inf')
    if order in ("fro", "f"):
        return np.linalg.norm(a, axis=(-2, -1))
    if order == "nuc":
        return np.sum(svdvals(a), -1)
    sizes = svdvals(a) if abs(order) == 2 else np.sum(np.abs(a), -2 if abs(order) == 1 else -1)
    return largest(sizes, -1, initial=0) if order > 0 else np.min(sizes, -1)


def _masked(a: Array, where: Array, neutral: Number) -> Array:
    items = np.asarray(a)
    if where is None:
        return items
    return np.where(np.broadcast_to(where, items.shape), items, np.asarray(neutral, items.dtype))


@extends(np.sum)
def total(
    a: Array,
    axis: Axis = None,
    dtype: Type = None,
    *,
    keepdims: bool = False,
    initial: Number = 0,
    where: Array = None,
) -> Array:
    reduce: Any = np.add.reduce
    return reduce(_masked(a, where, 0), axis, dtype, keepdims=keepdims, initial=initial)


@extends(np.mean)
def mean(
    a: Array, axis: Axis = None, dtype: Type = None, *, keepdims: bool = False, where: Array = None
) -> Array:
    result = common_type(a, 1.0) if dtype is None else dtype
    sums = total(a, axis, working_type(result), keepdims=keepdims, where=where)
    count = np.sum(np.broadcast_to(True if where is None else where, np.shape(a)), axis, keepdims=keepdims)
    return (sums / count).astype(result)


def _extremum(reduce: Any, a: Array, axis: Axis, keepdims: bool, initial: Number, where: Array) -> Array:
    if initial is None:
        refuse("a maximum or a minimum with `where` needs `initial`")
    return reduce(_masked(a, where, initial), axis, keepdims=keepdims, initial=initial)


@extends(np.max, np.amax)
def largest(
    a: Array, axis: Axis = None, *, keepdims: bool = False, initial: Number = None, where: Array = None
) -> Array:
    return _extremum(np.maximum.reduce, a, axis, keepdims, initial, where)


@extends(np.min, np.amin)
def smallest(
    a: Array, axis: Axis = None, *, keepdims: bool = False, initial: Number = None, where: Array = None
) -> Array:
    return _extremum(np.minimum.reduce, a, axis, keepdims, initial, where)


@extends(np.trace)
def trace(a: Array, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Type = None) -> Array:
    return np.sum(np.diagonal(a, offset, axis1, axis2), -1, dtype)


def _over_segments(ufunc: Any, array: Array, indices: Array, axis: int, dtype: Type) -> Array:
    rows, starts = np.swapaxes(array, 0, axis), np.asarray(indices)
    if np.any((starts < 0) | (starts >= len(rows))):
        raise IndexError("an index of reduceat is out of bounds")
    result = np.empty((len(starts), *rows.shape[1:]), dtype)
    for k in range(len(starts)):
        result[k] = rows[starts[k]]
        for i in range(int(starts[k]) + 1, int(starts[k + 1]) if k + 1 < len(starts) else len(rows)):
            result[k] = ufunc(result[k], rows[i])
    return np.swapaxes(result, 0, axis)


@implements(np.add.reduceat)
def sums_of_segments(array: Array, indices: Array, axis: int = 0) -> Array:
    dtype = np.sum(np.zeros(1, array.dtype)).dtype
    return np.asarray(_over_segments(np.add, array, indices, axis, working_type(dtype)), dtype)


@implements(np.maximum.reduceat)
def maxima_of_segments(array: Array, indices: Array, axis: int = 0) -> Array:
    return _over_segments(np.maximum, array, indices, axis, array.dtype)


@implements(np.minimum.reduceat)
def minima_of_segments(array: Array, indices: Array, axis: int = 0) -> Array:
    return _over_segments(np.minimum, array, indices, axis, array.dtype)
