"""Comparisons of whole arrays, and comparisons within a tolerance."""

from __future__ import annotations

import cmath
import math

import numpy as np

from polyopt.frontends.python.kernels.registry import Array, Number, implements


@implements(np.isclose)
def isclose(a: Array, b: Array, rtol: Array = 1e-05, atol: Array = 1e-08, equal_nan: bool = False) -> Array:
    y = b * 1.0
    is_near = (np.abs(a - y) <= atol + rtol * abs(y)) & np.isfinite(y)
    return is_near | (a == y) | (np.isnan(a) & np.isnan(y) & equal_nan)


@implements(np.allclose)
def allclose(a: Array, b: Array, rtol: Array = 1e-05, atol: Array = 1e-08, equal_nan: bool = False) -> bool:
    return bool(np.all(isclose(a, b, rtol, atol, equal_nan)))


@implements(np.array_equal)
def array_equal(a1: Array, a2: Array, equal_nan: bool = False) -> bool:
    x, y = np.asarray(a1), np.asarray(a2)
    if x.shape != y.shape:
        return False
    return bool(np.all((x == y) | (np.isnan(x) & np.isnan(y) & equal_nan)))


@implements(math.isclose)
def isclose_numbers(a: Number, b: Number, *, rel_tol: float = 1e-09, abs_tol: float = 0.0) -> bool:
    if rel_tol < 0 or abs_tol < 0:
        raise ValueError("tolerances must be non-negative")
    x, y = float(a), float(b)
    is_near = abs(x - y) <= max(rel_tol * max(abs(x), abs(y)), abs_tol)
    return bool(x == y or (is_near and math.isfinite(x) and math.isfinite(y)))


@implements(cmath.isclose)
def isclose_complex(a: Number, b: Number, *, rel_tol: float = 1e-09, abs_tol: float = 0.0) -> bool:
    if rel_tol < 0 or abs_tol < 0:
        raise ValueError("tolerances must be non-negative")
    x, y = complex(a), complex(b)
    is_near = abs(x - y) <= max(rel_tol * max(abs(x), abs(y)), abs_tol)
    return bool(x == y or (is_near and cmath.isfinite(x) and cmath.isfinite(y)))
