"""Polynomials, as vectors of coefficients with the highest power first."""

from __future__ import annotations

import numpy as np
from numpy.polynomial import polynomial

from polyopt.frontends.python.kernels.least_squares import lstsq
from polyopt.frontends.python.kernels.registry import (
    Array,
    Number,
    common_type,
    constant,
    implements,
    is_tuple,
    refuse,
    spread,
    unrolled,
)


@implements(np.polyval)
def polyval(p: Array, x: Array) -> Array:
    dtype = common_type(p, np.asarray(x))
    y = np.zeros_like(x, dtype) if np.ndim(x) else np.asarray(0, dtype)
    for coefficient in p:
        y = y * np.asarray(x) + (np.asarray(coefficient, dtype) if is_tuple(p) else coefficient)
    return y


@implements(polynomial.polyval)
def polyval_from_lowest(x: Array, c: Array) -> Array:
    if np.ndim(c) != 1:
        refuse("polyval takes a vector of coefficients: for several polynomials, write a loop")
    if len(c) == 0:
        raise IndexError("a polynomial needs a coefficient")
    coefficients = np.asarray(c, common_type(c, 1.0))
    return polyval(coefficients[::-1], np.asarray(x, common_type(x, coefficients)))


@implements(np.polyder)
def polyder(p: Array, m: int = 1) -> Array:
    if constant(m, "the order of np.polyder") < 0 or np.ndim(p) != 1:
        refuse("np.polyder takes a vector, and an order that is not negative")
    coefficients = np.asarray(p)
    for _ in unrolled(m):
        coefficients = coefficients[:-1] * np.arange(len(coefficients) - 1, 0, -1)
    return coefficients


@implements(np.vander)
def vander(x: Array, N: int | None = None, increasing: bool = False) -> Array:
    if np.ndim(x) != 1:
        refuse("np.vander takes a one-dimensional array")
    points = np.asarray(x)
    powers = np.ones((len(points), len(points) if N is None else N), np.result_type(points.dtype, np.intp))
    rising = powers if constant(increasing, "increasing") else powers[:, ::-1]
    for k in range(1, powers.shape[1]):
        rising[:, k] = rising[:, k - 1] * points
    return powers


@implements(np.polyfit)
def polyfit(x: Array, y: Array, deg: int, rcond: Number = None, *, w: Array = None) -> Array:
    points, values = np.asarray(x) + 0.0, np.asarray(y) + 0.0
    if deg < 0:
        raise ValueError("expected deg >= 0")
    if len(points) == 0 or len(points) != len(values) or (w is not None and len(w) != len(points)):
        raise TypeError("x, y and the weights must have the same length, and cannot be empty")
    powers = vander(points, deg + 1)
    if w is not None:
        powers, values = powers * spread(w, 2), values * spread(w, values.ndim)
    scale = np.linalg.norm(powers, axis=0)
    least = len(points) * np.finfo(points.dtype).eps if rcond is None else rcond
    return lstsq(powers / scale, values, least)[0] / spread(scale, values.ndim)
