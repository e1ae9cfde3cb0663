"""The plain product C += A B, in each of its six loop orders, beside `numpy.matmul`."""

import itertools

import numpy as np

from benchmarks.registry import Benchmark


def ijk(A, B, C):
    for i in range(C.shape[0]):
        for j in range(C.shape[1]):
            for k in range(A.shape[1]):
                C[i, j] += A[i, k] * B[k, j]


def ikj(A, B, C):
    for i in range(C.shape[0]):
        for k in range(A.shape[1]):
            for j in range(C.shape[1]):
                C[i, j] += A[i, k] * B[k, j]


def jik(A, B, C):
    for j in range(C.shape[1]):
        for i in range(C.shape[0]):
            for k in range(A.shape[1]):
                C[i, j] += A[i, k] * B[k, j]


def jki(A, B, C):
    for j in range(C.shape[1]):
        for k in range(A.shape[1]):
            for i in range(C.shape[0]):
                C[i, j] += A[i, k] * B[k, j]


def kij(A, B, C):
    for k in range(A.shape[1]):
        for i in range(C.shape[0]):
            for j in range(C.shape[1]):
                C[i, j] += A[i, k] * B[k, j]


def kji(A, B, C):
    for k in range(A.shape[1]):
        for j in range(C.shape[1]):
            for i in range(C.shape[0]):
                C[i, j] += A[i, k] * B[k, j]


def _operands(d, m, n, depth):
    return d.positive(m, depth), d.positive(depth, n), d.zeros(m, n)


ORDERS = (ijk, ikj, jik, jki, kij, kji)
SHAPES = {
    "1024": {"m": (1024, 16), "n": (1024, 16), "depth": (1024, 16)},
    "odd": {"m": (1021, 13), "n": (1031, 19), "depth": (1019, 17)},
}

MORE = [
    Benchmark(
        f"matmul-{order.__name__}-{dtype}-{shape}-t{threads}",
        "matmul",
        order,
        _operands,
        SHAPES[shape],
        dtype,
        library=lambda A, B, C: np.matmul(A, B, out=C),
        threads=threads,
    )
    for order, dtype, shape, threads in itertools.product(ORDERS, ("float32", "float64"), SHAPES, (1, 2))
]
