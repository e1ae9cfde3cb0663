"""Ranges, weighted means and covariances."""

from __future__ import annotations

import numpy as np

from polyopt.frontends.python.kernels.algebra import conjugate
from polyopt.frontends.python.kernels.registry import (
    Array,
    Axis,
    Type,
    common_type,
    constant,
    implements,
    is_tuple,
    refuse,
    spread,
    working_type,
)


@implements(np.ptp)
def ptp(a: Array, axis: Axis = None, *, keepdims: bool = False) -> Array:
    return np.max(a, axis, keepdims=keepdims) - np.min(a, axis, keepdims=keepdims)


@implements(np.average)
def average(
    a: Array, axis: Axis = None, weights: Array = None, returned: bool = False, *, keepdims: bool = False
) -> Array:
    items = np.asarray(a, common_type(a, 1.0))
    if weights is None:
        mean = np.mean(items, axis, keepdims=keepdims)
        total = np.asarray(items.size / np.size(mean), mean.dtype)
    else:
        shares = np.asarray(weights, common_type(items, weights))
        if shares.ndim == items.ndim:
            if shares.shape != items.shape:
                raise ValueError("the weights must have the shape of the array")
        else:
            if shares.ndim != 1 or axis is None or is_tuple(axis):
                refuse("the weights must have the shape of the array, or be a vector along one given axis")
            if len(shares) != items.shape[axis]:
                raise ValueError("the weights must have the length of the axis")
            shares = spread(shares, items.ndim, axis)
        total = np.sum(shares, axis, keepdims=keepdims)
        if np.any(total == 0):
            raise ZeroDivisionError("Weights sum to zero, can't be normalized")
        mean = np.sum(items * shares, axis, keepdims=keepdims) / total
    if not constant(returned, "returned"):
        return mean
    return mean, np.full_like(mean, total) if mean.ndim else total


def _variables(m: Array, rowvar: bool, dtype: Type) -> Array:
    """A row for each."""
    if np.ndim(m) not in (1, 2):
        refuse("a covariance takes arrays of one or two dimensions")
    table = np.asarray(m, dtype)
    return table[None] if table.ndim == 1 else table if constant(rowvar, "rowvar") else table.T


def _weights(weights: Array, count: int) -> Array:
    if len(weights) != count:
        raise ValueError("there must be a weight for each observation")
    if np.any(np.asarray(weights) < 0):
        raise ValueError("weights cannot be negative")
    return np.asarray(weights, np.float64)


@implements(np.cov)
def cov(
    m: Array,
    y: Array = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: Array = None,
    aweights: Array = None,
    *,
    dtype: Type = None,
) -> Array:
    if dtype is None:
        dtype = common_type(m, m if y is None else y, np.float64(0))
    data = _variables(m, rowvar, dtype)
    if y is not None:
        data = np.concatenate((data, _variables(y, rowvar, dtype)))
    variables, count = data.shape
    lost = (0 if bias else 1) if ddof is None else ddof
    if fweights is None and aweights is None:
        centred = data - np.mean(data, 1, keepdims=True)
        weighted, freedom = centred, np.float64(count - lost)
    else:
        repeats = 1.0 if fweights is None else _weights(fweights, count)
        if np.any(repeats != np.rint(repeats)):
            raise ValueError("fweights must be integers")
        trust = 1.0 if aweights is None else _weights(aweights, count)
        weights: Array = repeats * trust
        centred = (data - average(data, 1, weights, keepdims=True)).astype(dtype)
        weighted, freedom = centred * weights, weights.sum() - lost * np.sum(weights * trust) / weights.sum()
    result = np.empty((variables, variables), working_type(weighted.dtype))
    for i in range(variables):
        for j in range(i + 1):
            result[i, j] = 0
            for k in range(count):
                result[i, j] += centred[i, k] * conjugate(weighted[j, k])
    scale = 1 / np.maximum(freedom, 0)
    for i in range(variables):
        for j in range(i):
            result[i, j] *= scale
            result[j, i] = conjugate(result[i, j])
        result[i, i] *= scale
    result = np.asarray(result, weighted.dtype)
    return result[0, 0] if np.ndim(m) == 1 and y is None else result


@implements(np.corrcoef)
def corrcoef(x: Array, y: Array = None, rowvar: bool = True, *, dtype: Type = None) -> Array:
    c = cov(x, y, rowvar, dtype=dtype)
    if c.ndim == 0:
        return c / c
    deviations = np.sqrt(np.real(np.einsum("ii->i", c)))
    r = c / deviations[:, None] / deviations
    if np.issubdtype(r.dtype, np.complexfloating):
        return np.clip(r.real, -1, 1) + 1j * np.clip(r.imag, -1, 1)
    return np.clip(r, -1, 1)
