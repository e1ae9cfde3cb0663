"""The QR, eigenvalue and singular value decompositions. They compute in double precision, and take stacks."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.linalg import LinAlgError

from polyopt.frontends.python.kernels.algebra import conjugate
from polyopt.frontends.python.kernels.linalg import double, order_of
from polyopt.frontends.python.kernels.orthogonal import (
    Reflections,
    diagonalise_bidiagonal,
    diagonalise_tridiagonal,
    moderate,
    multiply,
    ranks,
    reflect,
    reflector,
)
from polyopt.frontends.python.kernels.registry import (
    Array,
    Number,
    Type,
    constant,
    implements,
    inexact_type,
    opaque,
    refuse,
)


class QRResult(NamedTuple):
    Q: Array
    R: Array


class EighResult(NamedTuple):
    eigenvalues: Array
    eigenvectors: Array


class SVDResult(NamedTuple):
    U: Array
    S: Array
    Vh: Array


def matrices_of(a: Array) -> Array:
    if np.ndim(a) < 2:
        refuse("np.linalg takes a matrix, or a stack of matrices")
    return np.asarray(a, inexact_type(a))


def _real(dtype: Type) -> Type:
    return np.finfo(dtype).dtype


@implements(np.linalg.qr)
def qr(a: Array, mode: str = "reduced") -> Array:
    if mode not in ("reduced", "complete", "r"):
        refuse('the mode must be "reduced", "complete" or "r"')
    matrices = matrices_of(a)
    stack, (m, n) = matrices.shape[:-2], matrices.shape[-2:]
    count = min(m, n)
    inner = m if mode == "complete" else count
    q, r = np.empty((*stack, m, inner), matrices.dtype), np.zeros((*stack, inner, n), matrices.dtype)
    for at in np.ndindex(stack):
        t = matrices[at].T.astype(double(matrices.dtype)).copy()
        scale, taus, diagonal = moderate(t), np.empty(count, t.dtype), np.empty(count)
        for step in range(count):
            k = opaque(step, count)
            taus[k], diagonal[k] = reflector(t[k, k:])
            reflect(t[k, k:], conjugate(taus[k]), t[k + 1 :, k:])
        for i in range(count):
            r[at][i, i] = diagonal[i] * scale
            r[at][i, i + 1 :] = t[i + 1 :, i] * scale
        if mode != "r":
            rows = np.eye(inner, m, dtype=t.dtype)
            for step in range(count):
                k = opaque(count - 1 - step, count)
                reflect(t[k, k:], taus[k], rows[k:, k:])
            q[at] = rows.T
    return r if mode == "r" else QRResult(q, r)


def _eigh(lower: Array, values: Array, vectors: Array) -> None:
    n = len(lower)
    t = np.empty((n, n), double(lower.dtype))  # its rows are the columns
    for i in range(n):
        for j in range(i):
            t[j, i], t[i, j] = lower[i, j], conjugate(lower[i, j])
        t[i, i] = lower[i, i].real
    if not np.all(np.isfinite(t)):
        raise LinAlgError("Eigenvalues did not converge")
    scale, taus, e = moderate(t), np.empty(n, t.dtype), np.zeros(n)
    for step in range(n - 1):
        k = opaque(step, n - 1)
        v, rest = t[k, k + 1 :], t[k + 1 :, k + 1 :]
        taus[k], e[k] = reflector(v)
        w = taus[k] * (conjugate(rest) @ v)
        w -= 0.5 * taus[k] * np.sum(conjugate(w) * v) * v
        rest -= v * conjugate(w)[:, None] + w * conjugate(v)[:, None]
    d, rotations = np.diagonal(t).real.copy(), None if vectors is None else np.eye(n)
    diagonalise_tridiagonal(d, e, rotations)
    places = ranks(d)
    values[places] = d * scale
    if rotations is not None:
        rows = np.empty((n, n), t.dtype)
        rows[places] = rotations
        multiply(Reflections(t, taus, 1), rows)
        vectors[...] = rows.T


def _hermitian(a: Array, triangle: str, has_vectors: bool) -> tuple[Array, Array]:
    if triangle not in ("L", "U", "l", "u"):
        refuse('UPLO must be "L" or "U"')
    order_of(np.asarray(a))
    lower = matrices_of(a) if triangle in ("L", "l") else conjugate(matrices_of(a).mT)
    values = np.empty(lower.shape[:-1], _real(lower.dtype))
    vectors = np.empty(lower.shape, lower.dtype) if has_vectors else None
    for at in np.ndindex(lower.shape[:-2]):
        _eigh(lower[at], values[at], None if vectors is None else vectors[at])
    return values, vectors


@implements(np.linalg.eigh)
def eigh(a: Array, UPLO: str = "L") -> EighResult:
    return EighResult(*_hermitian(a, UPLO, True))


@implements(np.linalg.eigvalsh)
def eigvalsh(a: Array, UPLO: str = "L") -> Array:
    return _hermitian(a, UPLO, False)[0]


def bidiagonalised(a: Array) -> tuple[Array, Array, Number, Reflections, Reflections]:
    """The two diagonals, their scale, and the reflections from the left and from the right.

    A wide matrix is taken as its conjugate transpose. The rows of `t` are the columns of the tall one.
    """
    height, width = a.shape
    n, m = min(height, width), max(height, width)
    t = np.empty((n, m), double(a.dtype))
    if height >= width:
        t[:width, :height] = a.T
    else:
        t[:height, :width] = conjugate(a)
    if not np.all(np.isfinite(t)):
        raise LinAlgError("SVD did not converge")
    scale, d, e = moderate(t), np.empty(n), np.zeros(n)
    across, taus_down, taus_across = np.empty((n, n), t.dtype), np.empty(n, t.dtype), np.empty(n, t.dtype)
    for step in range(n):
        k = opaque(step, n)
        taus_down[k], d[k] = reflector(t[k, k:])
        reflect(t[k, k:], conjugate(taus_down[k]), t[k + 1 :, k:])
        if k + 1 < n:
            v, rest = across[k, k + 1 :], t[k + 1 :, k + 1 :]
            v[:] = conjugate(t[k + 1 :, k])
            taus_across[k], e[k + 1] = reflector(v)
            w = v @ rest
            rest -= taus_across[k] * conjugate(v)[:, None] * w
    return d, e, scale, Reflections(t, taus_down, 0), Reflections(across, taus_across, 1)


def _svd(a: Array, values: Array, u: Array, vh: Array) -> None:
    height, width = a.shape
    n, m, dtype = min(height, width), max(height, width), double(a.dtype)
    d, e, scale, down, across = bidiagonalised(a)
    left, right = (None, None) if u is None else (np.eye(n), np.eye(n))
    diagonalise_bidiagonal(d, e, left, right)
    places = ranks(-np.abs(d))
    values[places] = np.abs(d) * scale
    if left is not None:
        long, short = np.eye(max(u.shape[1], len(vh)), m, dtype=dtype), np.empty((n, n), dtype)
        long[places, :n], short[places] = left, np.where(d < 0, -1, 1)[:, None] * right
        multiply(down, long)
        multiply(across, short)
        if height >= width:
            _copy(long.T, u)
            _copy(conjugate(short), vh)
        else:
            _copy(short.T, u)
            _copy(conjugate(long), vh)


def _copy(source: Array, target: Array) -> None:
    for i in range(min(len(source), len(target))):
        for j in range(min(source.shape[1], target.shape[1])):
            target[i, j] = source[i, j]


@implements(np.linalg.svdvals)
def svdvals(x: Array, /) -> Array:
    matrices = matrices_of(x)
    values = np.empty((*matrices.shape[:-2], min(matrices.shape[-2:])), _real(matrices.dtype))
    for at in np.ndindex(matrices.shape[:-2]):
        _svd(matrices[at], values[at], None, None)
    return values


@implements(np.linalg.svd)
def svd(a: Array, full_matrices: bool = True, compute_uv: bool = True) -> Array:
    if not constant(compute_uv, "compute_uv"):
        return svdvals(a)
    matrices = matrices_of(a)
    stack, (m, n) = matrices.shape[:-2], matrices.shape[-2:]
    columns, rows = (m, n) if constant(full_matrices, "full_matrices") else (min(m, n), min(m, n))
    u, vh = np.empty((*stack, m, columns), matrices.dtype), np.empty((*stack, rows, n), matrices.dtype)
    values = np.empty((*stack, min(m, n)), _real(matrices.dtype))
    for at in np.ndindex(stack):
        _svd(matrices[at], values[at], u[at], vh[at])
    return SVDResult(u, values, vh)
