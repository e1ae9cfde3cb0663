"""Factorisations and linear systems."""

import math

import numpy as np

from benchmarks.registry import benchmark


def _cholesky(A):
    from scipy.linalg import lapack

    lapack.dpotrf(A.T, clean=False, overwrite_a=True)


@benchmark(lambda d, n: (d.dominant(n),), n=(2000, 37), library=_cholesky)
def cholesky(A):
    """The lower triangle of A becomes the L of A = L L', row by row."""
    for i in range(A.shape[0]):
        for j in range(i):
            for k in range(j):
                A[i, j] -= A[i, k] * A[j, k]
            A[i, j] /= A[j, j]
        for k in range(i):
            A[i, i] -= A[i, k] * A[i, k]
        A[i, i] = math.sqrt(A[i, i])


def _lu(A):
    from scipy.linalg import lu_factor

    factors = lu_factor(A, check_finite=False)
    A[:] = factors[0]
    return factors


@benchmark(lambda d, n: (d.dominant(n),), n=(2000, 37), library=_lu)
def lu(A):
    """Doolittle's method in place, row by row and without pivoting."""
    n = A.shape[0]
    for i in range(n):
        for j in range(i):
            for k in range(j):
                A[i, j] -= A[i, k] * A[k, j]
            A[i, j] /= A[j, j]
        for j in range(i, n):  # parallel
            for k in range(i):
                A[i, j] -= A[i, k] * A[k, j]


def _ludcmp(A, b, x):
    from scipy.linalg import lu_solve

    x[:] = lu_solve(_lu(A), b, check_finite=False)


@benchmark(lambda d, n: (d.dominant(n), d.positive(n), d.zeros(n)), n=(2000, 37), library=_ludcmp)
def ludcmp(A, b, x):
    """Solve A x = b: factorise with scalar accumulators, then substitute forwards and backwards."""
    n = A.shape[0]
    for i in range(n):
        for j in range(i):
            rest = A[i, j]
            for k in range(j):
                rest -= A[i, k] * A[k, j]
            A[i, j] = rest / A[j, j]
        for j in range(i, n):  # parallel
            rest = A[i, j]
            for k in range(i):
                rest -= A[i, k] * A[k, j]
            A[i, j] = rest
    y = np.empty(n, A.dtype)
    for i in range(n):
        rest = b[i]
        for k in range(i):
            rest -= A[i, k] * y[k]
        y[i] = rest
    for i in range(n - 1, -1, -1):
        rest = y[i]
        for k in range(i + 1, n):
            rest -= A[i, k] * x[k]
        x[i] = rest / A[i, i]


def _trisolv(L, b, x):
    from scipy.linalg import solve_triangular

    x[:] = solve_triangular(L, b, lower=True, check_finite=False)


@benchmark(lambda d, n: (d.dominant(n), d.positive(n), d.zeros(n)), n=(2000, 71), library=_trisolv)
def trisolv(L, b, x):
    """Solve L x = b by forward substitution."""
    for i in range(L.shape[0]):
        x[i] = b[i]
        for k in range(i):
            x[i] -= L[i, k] * x[k]
        x[i] /= L[i, i]


def _durbin(r, y):
    from scipy.linalg import solve_toeplitz

    y[:] = solve_toeplitz(np.r_[1.0, r[:-1]], -r, check_finite=False)


# A convex, decreasing autocorrelation gives a positive definite matrix.
@benchmark(lambda d, n: (0.4 / np.sqrt(np.arange(1.0, n + 1)), d.zeros(n)), n=(2000, 71), library=_durbin)
def durbin(r, y):
    """Solve the Yule-Walker equations T y = -r, where T is the Toeplitz matrix of 1, r[0], r[1], ..."""
    n = r.shape[0]
    updated = np.empty(n, r.dtype)
    error = 1.0
    for order in range(n):
        residual = r[order]
        for i in range(order):  # parallel
            residual += y[i] * r[order - 1 - i]
        reflection = -residual / error
        for i in range(order):  # parallel
            updated[i] = y[i] + reflection * y[order - 1 - i]
        for i in range(order):  # parallel
            y[i] = updated[i]
        y[order] = reflection
        error *= 1.0 - reflection * reflection


# More rows than columns, or the last columns would be rounding error alone.
@benchmark(lambda d, m, n: (d.signed(m, n), d.zeros(m, n), d.zeros(n, n)), m=(1200, 29), n=(1000, 19))
def gramschmidt(A, Q, R):
    """A = Q R by the modified Gram-Schmidt process, which overwrites A."""
    m, n = A.shape
    for k in range(n):
        squares = 0.0
        for i in range(m):
            squares += A[i, k] * A[i, k]
        R[k, k] = math.sqrt(squares)
        for i in range(m):
            Q[i, k] = A[i, k] / R[k, k]
        for j in range(k + 1, n):  # parallel
            R[k, j] = 0.0
            for i in range(m):
                R[k, j] += Q[i, k] * A[i, j]
            for i in range(m):
                A[i, j] -= R[k, j] * Q[i, k]
