"""Dense linear algebra. Like NumPy, it computes in double precision, and takes stacks of matrices."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.linalg import LinAlgError

from polyopt.frontends.python.kernels.algebra import conjugate
from polyopt.frontends.python.kernels.registry import (
    Array,
    Number,
    Type,
    broadcast_shape,
    common_type,
    constant,
    implements,
    inexact_type,
    is_constant,
    kept,
    opaque,
    refuse,
)

_SMALL = 8
_BLOCK = 32
_WITHIN_CACHE = 96
_LEAST_NORMAL = 2.0**-1022


class SlogdetResult(NamedTuple):
    sign: Array
    logabsdet: Array


def order_of(a: Array) -> int:
    if np.ndim(a) < 2:
        refuse("np.linalg takes a matrix, or a stack of matrices")
    n: int = a.shape[-1]
    if a.shape[-2] != n:
        raise LinAlgError("Last 2 dimensions of the array must be square")
    return n


def double(dtype: Type) -> Type:
    return np.result_type(dtype, np.float64)


def _size(x: Number) -> Number:
    """LAPACK's measure of a pivot."""
    return abs(x.real) + abs(x.imag) if np.issubdtype(x.dtype, np.complexfloating) else abs(x)


def _over(x: Array, pivot: Number) -> Array:
    """A complex quotient is far slower than a product."""
    return x * (1 / pivot) if np.issubdtype(pivot.dtype, np.complexfloating) else x / pivot


def _eliminate(m: Array) -> Number:
    """Gaussian elimination with partial pivoting. Gives whether the permutation of the rows is odd.

    Any columns past the square are right-hand sides. What is left below the diagonal means nothing.
    """
    if len(m) <= _SMALL:
        return _eliminate_small(m)
    return _eliminate_in_blocks(m)


def _eliminate_small(m: Array) -> Number:
    """Crout's order, with the roundings of OpenBLAS, so that a pivot cancels to zero where NumPy's does.

    Rows are exchanged by choices, not subscripts, so that a loop over systems can run in vectors.
    """
    n, width = m.shape
    is_odd = np.False_
    for k in range(n):
        for i in range(k, n):
            m[i, k] -= _unfused_product(m, i, k, k)
        for i in range(k + 1, n):
            swaps = _size(m[i, k]) > _size(m[k, k])
            is_odd ^= swaps
            for j in range(width):
                m[k, j], m[i, j] = np.where(swaps, m[i, j], m[k, j]), np.where(swaps, m[k, j], m[i, j])
        for j in range(k + 1, width):
            m[k, j] -= _unfused_product(m, k, j, k)
        reciprocal = kept(1 / np.where(_size(m[k, k]) < _LEAST_NORMAL, 1, m[k, k]))
        for i in range(k + 1, n):
            m[i, k] *= reciprocal
    return is_odd


def _unfused_product(m: Array, i: int, j: int, count: int) -> Number:
    """Of the starts of row i and column j. `maximum` changes no value, but has each product rounded."""
    total = np.asarray(0, m.dtype)
    for k in range(count):
        product = m[i, k] * m[k, j]
        total += product if np.issubdtype(m.dtype, np.complexfloating) else np.maximum(product, -np.inf)
    return total


def _eliminate_in_blocks(m: Array) -> Number:
    """A panel of columns is factored in a transposed copy. All the rest is then one matrix product."""
    n, width = m.shape
    panel, pivots = np.empty((_BLOCK, n), m.dtype), np.empty(_BLOCK, np.intp)
    is_odd = np.False_
    for block in range((n + _BLOCK - 1) // _BLOCK):
        first = opaque(_BLOCK * block, n)
        stop = min(first + _BLOCK, n)
        for j in range(stop - first):
            for i in range(first, n):
                panel[j, i] = m[i, first + j]
        for k in range(stop - first):
            largest, row = np.float64(-1), np.int64(first + k)
            for i in range(first + k, n):
                if _size(panel[k, i]) > largest:
                    largest, row = _size(panel[k, i]), np.int64(i)
            pivots[k] = row
            is_odd ^= row != first + k
            for j in range(stop - first):
                panel[j, first + k], panel[j, row] = panel[j, row], panel[j, first + k]
            pivot = np.where(largest == 0, 1, panel[k, first + k])
            for i in range(first + k + 1, n):
                panel[k, i] = _over(panel[k, i], pivot)
            for j in range(k + 1, stop - first):
                for i in range(first + k + 1, n):
                    panel[j, i] -= panel[j, first + k] * panel[k, i]
        for k in range(stop - first):
            for j in range(k, stop - first):
                m[first + k, first + j] = panel[j, first + k]
            for j in range(stop, width):
                m[first + k, j], m[pivots[k], j] = m[pivots[k], j], m[first + k, j]
        for i in range(stop - first):
            for k in range(i):
                for j in range(stop, width):
                    m[first + i, j] -= panel[k, first + i] * m[first + k, j]
        for i in range(first + _BLOCK, n):
            for j in range(first + _BLOCK, width):
                for k in range(_BLOCK):
                    m[i, j] -= panel[k, i] * m[first + k, j]
    return is_odd


def _solve(a: Array, b: Array, result: Array) -> None:
    n, count = result.shape
    m = np.empty((n, n + count), double(result.dtype))
    m[:, :n], m[:, n:] = a, b
    _eliminate(m)
    if np.any(np.diagonal(m[:, :n]) == 0):
        raise LinAlgError("Singular matrix")
    x = m[:, n:].copy()
    for i in range(n - 1, -1, -1):
        for k in range(n - 1, i, -1):
            for j in range(count):
                x[i, j] -= m[i, k] * x[k, j]
        for j in range(count):
            x[i, j] = _over(x[i, j], m[i, i])
    result[...] = x


@implements(np.linalg.solve)
def solve(a: Array, b: Array) -> Array:
    matrices, sides = np.asarray(a), np.asarray(b)
    columns = sides[:, None] if sides.ndim == 1 else sides
    n = order_of(matrices)
    if columns.shape[-2] != n:
        raise ValueError("the right-hand side must have a row for each row of the matrix")
    stack = broadcast_shape(matrices.shape[:-2], columns.shape[:-2])
    matrices = np.broadcast_to(matrices, stack + matrices.shape[-2:])
    columns = np.broadcast_to(columns, stack + columns.shape[-2:])
    result = np.empty(columns.shape, np.result_type(inexact_type(matrices), inexact_type(sides)))
    for at in np.ndindex(stack):
        _solve(matrices[at], columns[at], result[at])
    return result[..., 0] if sides.ndim == 1 else result


@implements(np.linalg.inv)
def inv(a: Array) -> Array:
    return solve(a, np.eye(order_of(np.asarray(a)), dtype=common_type(a)))


def _factors(a: Array) -> tuple[Array, Array]:
    """For each matrix, the diagonal of U, and the sign of the permutation."""
    n = order_of(a)
    diagonals, signs = np.empty(a.shape[:-1], double(a.dtype)), np.empty((*a.shape[:-2], 1))
    for at in np.ndindex(a.shape[:-2]):
        m = np.empty((n, n), diagonals.dtype)
        m[...] = a[at]
        signs[at] = np.where(_eliminate(m), -1.0, 1.0)
        diagonals[at] = np.diagonal(m)
    return diagonals, np.sum(signs, -1)


@implements(np.linalg.slogdet)
def slogdet(a: Array) -> SlogdetResult:
    diagonals, signs = _factors(np.asarray(a))
    dtype, is_singular = inexact_type(a), np.any(diagonals == 0, -1)
    sign = np.where(is_singular, 0, signs * np.prod(_phase(diagonals), -1))
    logarithm = np.where(is_singular, -np.inf, np.sum(np.log(np.abs(diagonals)), -1))
    return SlogdetResult(sign.astype(dtype), logarithm.astype(np.finfo(dtype).dtype))


def _phase(x: Array) -> Array:
    return x / np.abs(x) if np.issubdtype(x.dtype, np.complexfloating) else np.where(x < 0, -1.0, 1.0)


@implements(np.linalg.det)
def det(a: Array) -> Array:
    """The product is taken through logarithms only if it leaves the range of floats on the way."""
    diagonals, signs = _factors(np.asarray(a))
    result = np.empty((*np.shape(signs), 1), inexact_type(a))
    for at in np.ndindex(np.shape(signs)):
        product, is_in_range = np.asarray(signs[at] if at else signs, diagonals.dtype), np.True_
        for pivot in diagonals[at]:
            product *= pivot
            is_in_range &= (_size(product) > 1e-300) & (_size(product) < np.inf)
        if not is_in_range:
            product, exponent = np.asarray(signs[at] if at else signs, diagonals.dtype), np.float64(0)
            for pivot in diagonals[at]:
                product *= _phase(pivot)
                exponent += np.log(abs(pivot))
            product = np.where(np.any(diagonals[at] == 0), 0, product * np.exp(exponent))
        result[at] = product
    return result[..., 0] if np.ndim(signs) else result[0]


def _factor_by_rows(a: Array, low: Array) -> None:
    """The optimiser makes blocks of this. A matrix that is not definite gets a zero on its diagonal."""
    low[...] = np.tril(a)
    for i in range(len(low)):
        for j in range(i):
            for k in range(j):
                low[i, j] -= low[i, k] * conjugate(low[j, k])
            low[i, j] /= low[j, j].real
        for k in range(i):
            low[i, i] -= low[i, k] * conjugate(low[i, k])
        low[i, i] = np.sqrt(np.maximum(low[i, i].real, 0))


def _factor_by_columns(a: Array, low: Array) -> None:
    """Each column is one product of a vector and a matrix, in a transposed copy of whole blocks."""
    n = len(low)
    blocks = (n + _BLOCK - 1) // _BLOCK
    columns = np.empty((n, _BLOCK * blocks), low.dtype)
    columns[:, n:], columns[:, :n] = 0, a.T
    for step in range(n):
        j = opaque(step, n)
        for block in range(j // _BLOCK, blocks):
            first = opaque(_BLOCK * block, _BLOCK * (blocks - 1) + 1)
            sums = columns[j, first : first + _BLOCK].copy()
            for k in range(j):
                sums -= conjugate(columns[k, j]) * columns[k, first : first + _BLOCK]
            columns[j, first : first + _BLOCK] = sums
        root = kept(np.sqrt(np.maximum(columns[j, j].real, 0)))
        reciprocal = kept(1 / root)
        columns[j] *= reciprocal
        columns[j, j] = root
    low[...] = np.tril(columns[:, :n].T)


@implements(np.linalg.cholesky)
def cholesky(a: Array, /, *, upper: bool = False) -> Array:
    matrices = np.swapaxes(a, -1, -2) if constant(upper, "upper") else np.asarray(a)
    n, dtype = order_of(matrices), inexact_type(a)
    result = np.empty(matrices.shape, double(dtype))
    for at in np.ndindex(result.shape[:-2]):
        low = result[at]
        if _SMALL < n <= _WITHIN_CACHE:
            _factor_by_columns(matrices[at], low)
        else:
            _factor_by_rows(matrices[at], low)
        if np.any(np.diagonal(low) == 0):
            raise LinAlgError("Matrix is not positive definite")
    return np.asarray(np.swapaxes(result, -1, -2) if upper else result, dtype)


@implements(np.linalg.matrix_power)
def matrix_power(a: Array, n: int) -> Array:
    base, order = np.array(a), order_of(np.asarray(a))
    if n < 0:
        if not (is_constant(n) or np.issubdtype(base.dtype, np.inexact)):
            raise ValueError("a negative power of integers is not an integer: convert the matrix to floats")
        base = inv(base)
    exponent, result = abs(int(n)), base.copy()
    if exponent == 0:
        result[...] = np.eye(order, dtype=base.dtype)
    for bit in range(exponent.bit_length() - 2, -1, -1):
        result[...] = result @ result
        if (exponent >> bit) & 1:
            result[...] = result @ base
    return result
