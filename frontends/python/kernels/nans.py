"""Reductions that pass over NaN, and its replacement."""

from __future__ import annotations

import numpy as np

from polyopt.frontends.python.kernels.algebra import conjugate
from polyopt.frontends.python.kernels.registry import (
    Array,
    Axis,
    Number,
    Type,
    constant,
    implements,
    is_inexact,
)


def _numbers_or(a: Array, filling: Number) -> Array:
    return np.where(np.isnan(a), filling, a) if is_inexact(np.asarray(a).dtype) else a


def _filled(a: Array, filling: Number) -> Array:
    """Like NumPy, it overlooks the NaNs of bfloat16."""
    return _numbers_or(a, filling) if np.issubdtype(np.asarray(a).dtype, np.inexact) else a


@implements(np.nan_to_num)
def nan_to_num(
    x: Array, copy: bool = True, nan: Number = 0.0, posinf: Number = None, neginf: Number = None
) -> Array:
    finite = np.array(x)
    if np.issubdtype(finite.dtype, np.complexfloating):
        real = nan_to_num(finite.real, True, nan, posinf, neginf)
        finite = real + 1j * nan_to_num(finite.imag, True, nan, posinf, neginf)
    elif np.issubdtype(finite.dtype, np.floating):
        limits = np.finfo(finite.dtype)
        ends = np.where(
            finite > 0, limits.max if posinf is None else posinf, limits.min if neginf is None else neginf
        )
        finite = np.where(np.isinf(finite), ends, _filled(finite, nan)).astype(finite.dtype)
    if constant(copy, "copy") or np.ndim(x) == 0:
        return finite
    x[...] = finite
    return x


@implements(np.nansum)
def nansum(a: Array, axis: Axis = None, dtype: Type = None, *, keepdims: bool = False) -> Array:
    return np.sum(_filled(a, 0), axis, dtype, keepdims=keepdims)


@implements(np.nanprod)
def nanprod(a: Array, axis: Axis = None, dtype: Type = None, *, keepdims: bool = False) -> Array:
    return np.prod(_filled(a, 1), axis, dtype, keepdims=keepdims)


@implements(np.nancumsum)
def nancumsum(a: Array, axis: Axis = None, dtype: Type = None) -> Array:
    return np.cumsum(_filled(a, 0), axis, dtype)


@implements(np.nancumprod)
def nancumprod(a: Array, axis: Axis = None, dtype: Type = None) -> Array:
    return np.cumprod(_filled(a, 1), axis, dtype)


def _unless_all_nan(result: Array, a: Array, axis: Axis, keepdims: bool) -> Array:
    if not is_inexact(result.dtype):
        return result
    return np.where(np.all(np.isnan(a), axis, keepdims=keepdims), np.nan, result)


@implements(np.nanmax)
def nanmax(a: Array, axis: Axis = None, *, keepdims: bool = False) -> Array:
    return _unless_all_nan(np.max(_numbers_or(a, -np.inf), axis, keepdims=keepdims), a, axis, keepdims)


@implements(np.nanmin)
def nanmin(a: Array, axis: Axis = None, *, keepdims: bool = False) -> Array:
    return _unless_all_nan(np.min(_numbers_or(a, np.inf), axis, keepdims=keepdims), a, axis, keepdims)


def _with_numbers(a: Array, axis: Axis, filling: float) -> Array:
    if np.issubdtype(np.asarray(a).dtype, np.inexact) and np.any(np.all(np.isnan(a), axis)):
        raise ValueError("All-NaN slice encountered")
    return _filled(a, filling)


@implements(np.nanargmax)
def nanargmax(a: Array, axis: Axis = None, *, keepdims: bool = False) -> Array:
    return np.argmax(_with_numbers(a, axis, -np.inf), axis, keepdims=keepdims)


@implements(np.nanargmin)
def nanargmin(a: Array, axis: Axis = None, *, keepdims: bool = False) -> Array:
    return np.argmin(_with_numbers(a, axis, np.inf), axis, keepdims=keepdims)


@implements(np.nanmean)
def nanmean(a: Array, axis: Axis = None, dtype: Type = None, *, keepdims: bool = False) -> Array:
    if not np.issubdtype(np.asarray(a).dtype, np.inexact):
        return np.mean(a, axis, dtype, keepdims=keepdims)
    total = nansum(a, axis, dtype, keepdims=keepdims)
    return (total / np.sum(~np.isnan(a), axis, keepdims=keepdims)).astype(total.dtype)


@implements(np.nanvar)
def nanvar(a: Array, axis: Axis = None, *, ddof: int = 0, keepdims: bool = False) -> Array:
    if not np.issubdtype(np.asarray(a).dtype, np.inexact):
        return np.var(a, axis, ddof=ddof, keepdims=keepdims)
    deviation = np.where(np.isnan(a), 0, a - nanmean(a, axis, keepdims=True))
    total = np.sum(np.real(deviation * conjugate(deviation)), axis, keepdims=keepdims)
    freedom = np.sum(~np.isnan(a), axis, keepdims=keepdims) - ddof
    return np.where(freedom > 0, total / freedom, np.nan).astype(total.dtype)


@implements(np.nanstd)
def nanstd(a: Array, axis: Axis = None, *, ddof: int = 0, keepdims: bool = False) -> Array:
    return np.sqrt(nanvar(a, axis, ddof=ddof, keepdims=keepdims))
