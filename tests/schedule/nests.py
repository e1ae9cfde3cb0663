"""Small loop nests for the tests of primitives, and a comparison of a schedule with plain Python."""

import copy

import numpy as np
import pytest

import polyopt as po

AVX2 = po.Target.named("avx2")
SIZES = (0, 1, 5, 13)


def product(A, B, C):
    m, depth = A.shape
    n = B.shape[1]
    for i in range(m):
        for j in range(n):
            C[i, j] = 0
            for k in range(depth):
                C[i, j] += A[i, k] * B[k, j]


def scale(A, B, C):
    m, n = A.shape
    for i in range(m):
        for j in range(n):
            C[i, j] = 2 * A[i, j]


def antidiagonal(A, B, C):
    m, n = A.shape
    for i in range(1, m):
        for j in range(n - 1):
            A[i, j] = A[i - 1, j + 1] + 1


def paths(A, B, C):
    m, n = A.shape
    for i in range(1, m):
        for j in range(1, n):
            A[i, j] = A[i - 1, j] - A[i, j - 1]


def back_substitution(A, B, C):
    n = A.shape[0]
    for i in range(n - 1, -1, -1):
        for j in range(i + 1, n):
            C[i, 0] -= A[i, j] * C[j, 0]


def elimination(A, B, C):
    n = A.shape[0]
    for k in range(n):
        for i in range(k + 1, n):
            for j in range(k + 1, n):
                A[i, j] -= A[i, k] * A[k, j]


def every_third(A, B, C):
    n = A.shape[0]
    for i in range(4, n, 3):
        A[i, 0] = A[i - 3, 0] + i


def two_passes(A, B, C):
    n = A.shape[0]
    for i in range(n):
        B[i, 0] = A[i, 0] + 1
    for j in range(n - 1):
        C[j, 0] = 2 * B[j, 0]


def looks_ahead(A, B, C):
    n = A.shape[0]
    for i in range(n):
        B[i, 0] = A[i, 0] + 1
    for j in range(n - 2):
        C[j, 0] = B[j + 2, 0]


def three_passes(A, B, C):
    n = A.shape[0]
    for i in range(n):
        A[i, 0] = i
    for j in range(n):
        B[j, 0] = A[n - 1 - j, 0]
    for k in range(n):
        C[k, 0] = A[k, 0]


def feeds_back(A, B, C):
    n = A.shape[0]
    for i in range(1, n):
        C[i, 0] = B[i - 1, 0]
        B[i, 0] = A[i, 0]


def running_total(A, B, C):
    n = A.shape[0]
    for i in range(1, n):
        A[i, 0] = A[i - 1, 0] + 1
        C[i, 0] = 2 * A[i, 0]


def distance_four(A, B, C):
    n = A.shape[0]
    for i in range(4, n):
        A[i, 0] = A[i - 4, 0] + 1


def shift_down(A, B, C):
    n = A.shape[0]
    for i in range(n - 1):
        A[i, 0] = A[i + 1, 0]


def total(A, B, C):
    m, n = A.shape
    s = 3
    for i in range(m):
        for j in range(n):
            s += A[i, j]
    return s


def prefix_sums(A, B, C):
    n = A.shape[0]
    for i in range(n):
        B[0, 0] += A[i, 0]
        C[i, 0] = B[0, 0]


def diagonal_sums(A, B, C):
    n = A.shape[0]
    for i in range(n // 2):
        for j in range(n // 2):
            C[i + j, 0] += A[i, j]


def column_of_largest(A, B, C):
    m, n = A.shape
    best, at = -100, -1
    for i in range(m):
        for j in range(n):
            if A[i, j] > best:
                best, at = A[i, j], j
    return at


def seidel(A, B, C):
    n = A.shape[0]
    for t in range(3):
        for i in range(1, n - 1):
            for j in range(1, n - 1):
                A[i, j] = A[i - 1, j + 1] + A[i + 1, j - 1] - A[i + 1, j + 1]


def jacobi(A, B, C):
    n = A.shape[0]
    for t in range(n):
        for i in range(1, n - 1):
            B[0, i] = A[0, i - 1] + A[0, i + 1]
        for j in range(1, n - 1):
            A[0, j] = B[0, j - 1] - B[0, j + 1]


def arguments(size, dtype="int64"):
    generator = np.random.default_rng(size)
    return [generator.integers(-3, 4, (size, size)).astype(dtype) for _ in range(3)]


def schedule_of(function, dtype="int64", **options):
    return po.Schedule(po.kernel(function).program(*arguments(2, dtype)), **options)


def assert_same_results(schedule, function, dtype="int64"):
    """The printed nest and the compiled code both give what the function gives."""
    printed = {}
    exec(str(schedule), printed)
    for run in printed[function.__name__], po.compile(schedule):
        for size in SIZES:
            wanted = arguments(size, dtype)
            got = copy.deepcopy(wanted)
            with np.errstate(over="ignore"):
                assert run(*got) == function(*wanted)
            np.testing.assert_array_equal(got, wanted)


def refused(schedule, script, error=po.IllegalTransform):
    with pytest.raises(po.ScheduleError) as caught:
        schedule.apply(script)
    assert type(caught.value) is error
    assert not schedule.is_legal(script)
    return caught.value
