"""Householder's reflections and Givens's rotations, and the QR iterations that are made of them.

Vectors are kept as rows, so that each step runs along memory. Matrices are first scaled to `moderate`
magnitudes, so no square overflows, and one that underflows is negligible.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.linalg import LinAlgError

from polyopt.frontends.python.kernels.algebra import conjugate
from polyopt.frontends.python.kernels.registry import Array, Number, kept, opaque

_EPSILON = 2.0**-53
_NEGLIGIBLE_SQUARE = 1e-290
_MOST_SWEEPS = 100  # for one value, which as a rule takes two


def moderate(t: Array) -> Number:
    """Divides a matrix by the scale that it gives. That is 1 unless its elements are huge or tiny."""
    size = np.maximum.reduce(np.abs(t.real) + np.abs(t.imag), None, initial=0)
    scale = kept(np.where(size > 1e100, 2.0**700, np.where(size < 1e-100, 2.0**-700, 1.0)))
    t *= 1 / scale
    return scale


def reflector(v: Array) -> tuple[Number, Number]:
    """As LAPACK's `larfg`. With `H = I - tau v v^H`, `H^H` takes the old `v` to `(beta, 0, ...)`."""
    head, rest = kept(v[0]), np.float64(0)
    for i in range(1, len(v)):
        rest += (v[i] * conjugate(v[i])).real
    square = rest + (head * conjugate(head)).real
    is_done = kept(((rest == 0) & (head.imag == 0)) | (square < _NEGLIGIBLE_SQUARE))
    beta = kept(np.where(is_done, head.real, -np.copysign(np.sqrt(square), head.real)))
    factor = kept(np.where(is_done, 0, 1 / (head - beta)))
    for i in range(1, len(v)):
        v[i] *= factor
    v[0] = 1
    return kept(np.where(is_done, 0, (beta - head) / beta)), beta


def reflect(v: Array, tau: Number, rows: Array) -> None:
    """Multiplies each row, as a vector, by `I - tau v v^H`."""
    for j in range(len(rows)):
        share = np.asarray(0, rows.dtype)
        for i in range(len(v)):
            share += conjugate(v[i]) * rows[j, i]
        for i in range(len(v)):
            rows[j, i] -= tau * share * v[i]


class Reflections(NamedTuple):
    """A product of them. The kth vector is in row k, from column `k + shift` on."""

    vectors: Array
    taus: Array
    shift: int


def multiply(product: Reflections, rows: Array, is_inverse: bool = False) -> None:
    """Multiplies each row, as a vector, by the product or by its inverse."""
    vectors, taus, shift = product
    count = len(taus) - shift
    for step in range(count):
        k = opaque(step if is_inverse else count - 1 - step, count)
        reflect(vectors[k, k + shift :], conjugate(taus[k]) if is_inverse else taus[k], rows[:, k + shift :])


def _givens(f: Number, g: Number) -> tuple[Number, Number, Number]:
    """The cosine and the sine that take `(f, g)` to `(r, 0)`, and `r`."""
    square = kept(f * f + g * g)
    is_zero, r = square < _NEGLIGIBLE_SQUARE, kept(np.sqrt(square))
    return kept(np.where(is_zero, 1, f / r)), kept(np.where(is_zero, 0, g / r)), kept(np.where(is_zero, f, r))


def _rotate(rows: Array, i: int, j: int, c: Number, s: Number) -> None:
    if rows is not None:
        for k in range(rows.shape[1]):
            rows[i, k], rows[j, k] = c * rows[i, k] + s * rows[j, k], c * rows[j, k] - s * rows[i, k]


def _tolerance(d: Array, e: Array) -> Number:
    return kept(_EPSILON * np.maximum.reduce(np.abs(d) + np.abs(e), initial=0))


def diagonalise_tridiagonal(d: Array, e: Array, rows: Array) -> None:
    """QL with implicit shifts. `e[i]` joins `d[i]` and `d[i + 1]`. The eigenvalues are left in `d`."""
    n, tolerance = len(d), _tolerance(d, e)
    top, sweeps = 0, 0
    while top < n:
        end = top
        while end < n - 1 and abs(e[end]) > tolerance:
            end += 1
        if end == top:
            top, sweeps = top + 1, 0
            continue
        sweeps += 1
        if sweeps > _MOST_SWEEPS:
            raise LinAlgError("Eigenvalues did not converge")
        g = (d[top + 1] - d[top]) / (2 * e[top])
        g = d[end] - d[top] + e[top] / (g + np.copysign(np.sqrt(g * g + 1), g))
        c, s, p = np.float64(1), np.float64(1), np.float64(0)
        for i in range(end - 1, top - 1, -1):
            b = c * e[i]
            c, s, e[i + 1] = _givens(g, s * e[i])
            g = d[i + 1] - p
            r = (d[i] - g) * s + 2 * c * b
            p = s * r
            d[i + 1], g = g + p, c * r - b
            _rotate(rows, i, i + 1, c, -s)
        d[top], e[top], e[end] = d[top] - p, g, 0


def diagonalise_bidiagonal(d: Array, e: Array, left: Array, right: Array) -> None:
    """Golub and Reinsch's method. `e[i]` is above `d[i]`. The singular values are left in `d`, with signs."""
    tolerance = _tolerance(d, e)
    end, sweeps = len(d) - 1, 0
    while end > 0:
        top = end
        while top > 0 and abs(e[top]) > tolerance and abs(d[top - 1]) > tolerance:
            top -= 1
        if top > 0 and abs(e[top]) > tolerance:  # a zero on the diagonal: its row is cleared
            c, s = np.float64(0), np.float64(1)
            for i in range(top, end + 1):
                f, e[i] = -s * e[i], c * e[i]
                c, s, d[i] = _givens(d[i], f)
                _rotate(left, top - 1, i, c, s)
        if top == end:
            end, sweeps = end - 1, 0
            continue
        sweeps += 1
        if sweeps > _MOST_SWEEPS:
            raise LinAlgError("SVD did not converge")
        x, y, z, g, h = d[top], d[end - 1], d[end], e[end - 1] * (end - 1 > top), e[end]
        f = ((y - z) * (y + z) + (g - h) * (g + h)) / (2 * h * y)
        f = ((x - z) * (x + z) + h * (y / (f + np.copysign(np.sqrt(f * f + 1), f)) - h)) / x
        c, s = np.float64(1), np.float64(1)
        for i in range(top, end):
            g, y = c * e[i + 1], d[i + 1]
            c, s, e[i] = _givens(f, s * e[i + 1])
            _rotate(right, i, i + 1, c, s)
            f, g, h, y = x * c + g * s, g * c - x * s, y * s, y * c
            c, s, d[i] = _givens(f, h)
            _rotate(left, i, i + 1, c, s)
            f, x = c * g + s * y, c * y - s * g
        e[top], e[end], d[end] = 0, f, x


def ranks(values: Array) -> Array:
    """The place of each in a stable sort. Counting takes far less time than the iterations do."""
    places = np.zeros(len(values), np.intp)
    for i in range(len(values)):
        for j in range(len(values)):
            places[i] += (values[j] < values[i]) | ((values[j] == values[i]) & (np.int64(j) < i))
    return places
