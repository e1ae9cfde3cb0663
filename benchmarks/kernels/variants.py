"""The same computations spelled otherwise: loops reordered, operands transposed, scalars, other types."""

import math
from dataclasses import replace

import numpy as np

from benchmarks.kernels import blas, paths, solvers, stencils
from benchmarks.registry import benchmark


def _like(function, name, **changes):
    """Marks a function that takes the same arguments as `function` and computes the same."""

    def mark(variant):
        variant.benchmarks = [
            replace(function.benchmarks[0], name=name, group="variants", function=variant, **changes)
        ]
        return variant

    return mark


@_like(blas.gemm, "gemm-scalar")
def gemm_with_scalar(alpha, beta, A, B, C):
    for i in range(C.shape[0]):  # parallel
        for j in range(C.shape[1]):
            dot = 0.0
            for k in range(A.shape[1]):
                dot += A[i, k] * B[k, j]
            C[i, j] = alpha * dot + beta * C[i, j]


def _square_operands(d, n):
    return d.positive(n, n), d.positive(n, n), d.positive(n, n)


@benchmark(
    _square_operands, "gemm-transposed", n=(900, 19), library=lambda A, B, C: np.add(C, A.T @ B.T, out=C)
)
def transposed_product(A, B, C):
    """C += A' B'"""
    for j in range(C.shape[1]):  # parallel
        for i in range(C.shape[0]):
            for k in range(A.shape[0]):
                C[i, j] = A[k, i] * B[j, k] + C[i, j]


@benchmark(_square_operands, "min-plus", n=(900, 19), dtype="float32")
def min_plus(A, B, C):
    for i in range(C.shape[0]):  # parallel
        for j in range(C.shape[1]):
            for k in range(A.shape[1]):
                C[i, j] = min(C[i, j], A[i, k] + B[k, j])


@_like(solvers.lu, "lu-right-looking", sizes={"n": (1500, 37)})
def right_looking_lu(A):
    n = A.shape[0]
    for k in range(n):
        for i in range(k + 1, n):  # parallel
            A[i, k] /= A[k, k]
            for j in range(k + 1, n):
                A[i, j] -= A[i, k] * A[k, j]


@_like(solvers.cholesky, "cholesky-columns", sizes={"n": (1500, 37)})
def cholesky_by_columns(A):
    n = A.shape[0]
    for j in range(n):
        pivot = A[j, j]
        for k in range(j):
            pivot -= A[j, k] * A[j, k]
        A[j, j] = math.sqrt(pivot)
        for i in range(j + 1, n):  # parallel
            dot = 0.0
            for k in range(j):
                dot += A[i, k] * A[j, k]
            A[i, j] = (A[i, j] - dot) / A[j, j]


@_like(stencils.jacobi_2d, "jacobi-2d-copy", sizes={"steps": (50, 5), "n": (1300, 37)})
def jacobi_with_copy(steps, A, B):
    """Column by column, and copied back after each step."""
    m, n = A.shape
    for t in range(steps):
        for j in range(1, n - 1):  # parallel
            for i in range(1, m - 1):
                B[i, j] = 0.25 * (A[i - 1, j] + A[i + 1, j] + A[i, j - 1] + A[i, j + 1])
        for j in range(1, n - 1):  # parallel
            for i in range(1, m - 1):
                A[i, j] = B[i, j]


def _retyped(function, dtype, **changes):
    original = function.benchmarks[0]
    return replace(original, name=f"{original.name}-{dtype}", group="variants", dtype=dtype, **changes)


MORE = [
    _retyped(transposed_product, "int32", library=None),
    _retyped(blas.atax, "float32"),
    _retyped(stencils.jacobi_2d, "float32", sizes={"steps": (100, 5), "n": (1300, 37)}),
    _retyped(
        paths.floyd_warshall, "float64", inputs=lambda d, n: (d.positive(n, n) ** 8,), sizes={"n": (1000, 21)}
    ),
]
