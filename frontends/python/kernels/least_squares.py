"""What follows from the singular values: least squares, the pseudo-inverse, the rank and the condition."""

from __future__ import annotations

import numpy as np
from numpy.linalg import LinAlgError

from polyopt.frontends.python.kernels.algebra import conjugate
from polyopt.frontends.python.kernels.decompositions import bidiagonalised, matrices_of, svd, svdvals
from polyopt.frontends.python.kernels.linalg import double
from polyopt.frontends.python.kernels.orthogonal import diagonalise_bidiagonal, multiply, ranks
from polyopt.frontends.python.kernels.registry import (
    Array,
    Number,
    implements,
    inexact_type,
    refuse,
)

_EPSILON = 2.0**-52


def _is_significant(values: Array, share: Number) -> Array:
    return values > share * np.maximum.reduce(values, -1, keepdims=True, initial=0)


@implements(np.linalg.lstsq)
def lstsq(a: Array, b: Array, rcond: Number = None) -> tuple[Array, Array, Number, Array]:
    if np.ndim(a) != 2 or np.ndim(b) not in (1, 2):
        refuse("np.linalg.lstsq takes one matrix, and a vector or a matrix: for a stack, write a loop")
    dtype = np.result_type(inexact_type(a), inexact_type(b))
    matrix, sides = np.asarray(a, double(dtype)), np.asarray(b, double(dtype))
    columns, (m, n) = sides[:, None] if sides.ndim == 1 else sides, matrix.shape
    if len(columns) != m:
        raise LinAlgError("Incompatible dimensions")
    # The factors are applied to the right-hand sides, as rows. Forming U would double the work.
    d, e, scale, down, across = bidiagonalised(matrix)
    count, rows = len(d), np.zeros((columns.shape[1], max(m, n)), matrix.dtype)
    left, right = np.eye(count), np.eye(count)
    diagonalise_bidiagonal(d, e, left, right)
    share = _EPSILON * max(m, n) if rcond is None else np.where(0 < rcond < 1, rcond, _EPSILON / 2)
    is_kept, real = _is_significant(np.abs(d), share), np.finfo(dtype).dtype
    rank, values = np.sum(is_kept), np.empty(count, real)
    values[ranks(-np.abs(d))] = np.abs(d) * scale
    rows[:, :m] = columns.T
    if m >= n:
        multiply(down, rows, True)
    else:
        multiply(across, rows[:, :count], True)
    residuals = np.empty(len(rows) if rank == n and m > n else 0, real)
    for j in range(len(residuals)):
        residuals[j] = np.sum((rows[j, count:] * conjugate(rows[j, count:])).real)
    for row in rows:
        shares = np.where(is_kept, (np.where(m >= n, left, right) @ row[:count]) / (d * scale), 0)
        row[:count], row[count:] = shares @ np.where(m >= n, right, left), 0
    if m >= n:
        multiply(across, rows[:, :count])
    else:
        multiply(down, rows)
    x = rows[0, :n] if sides.ndim == 1 else rows[:, :n].T
    return x.astype(dtype), residuals, np.int32(rank), values


@implements(np.linalg.pinv)
def pinv(a: Array, rcond: Number = None) -> Array:
    u, values, vh = svd(a, False)
    weights = np.where(_is_significant(values, 1e-15 if rcond is None else rcond), 1 / values, 0)
    return conjugate(vh.mT) @ (weights[..., None] * conjugate(u.mT))


@implements(np.linalg.matrix_rank)
def matrix_rank(A: Array, tol: Number = None) -> Array:
    if np.ndim(A) < 2:
        return int(np.any(np.asarray(A) != 0))
    values = svdvals(A)
    if tol is not None:
        return np.sum(values > tol, -1)
    return np.sum(_is_significant(values, max(np.shape(A)[-2:]) * np.finfo(values.dtype).eps), -1)


@implements(np.linalg.cond)
def cond(x: Array, p: Number = None) -> Array:
    if p is not None and p != 2:
        refuse("np.linalg.cond takes only the 2-norm: write norm(x, p) * norm(inv(x), p)")
    if min(matrices_of(x).shape[-2:]) == 0:
        raise LinAlgError("cond is not defined on empty arrays")
    values = svdvals(x)
    least = np.min(values, -1)
    return np.where(least == 0, np.inf, np.max(values, -1) / least)
