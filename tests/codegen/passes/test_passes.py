"""The passes at the edges of tiles, vectors and threads' shares, where a stray access hits a guard page."""

import copy

import numpy as np
import pytest

import polyopt as po
from tests.beside import assert_same, numbers
from tests.guard_pages import SIDES, guarded


def product(A, B, C):
    for i in range(C.shape[0]):
        for k in range(A.shape[1]):
            for j in range(C.shape[1]):
                C[i, j] += A[i, k] * B[k, j]


def triangle(A, B, C):
    for i in range(C.shape[0]):
        for k in range(A.shape[1]):
            for j in range(min(i + 1, C.shape[1])):
                C[i, j] += A[i, k] * B[k, j]


def ragged(A, B, C):
    for i in range(C.shape[0]):
        for j in range(C.shape[1]):
            for k in range(j, A.shape[1]):
                C[i, j] += A[i, k] * B[k, j]


def downwards(A, B, C):
    for i in range(C.shape[0]):
        for k in range(A.shape[1] - 1, -1, -2):
            for j in range(C.shape[1] - 1, 0, -1):
                C[i, j] += A[i, k] * B[k, j - 1]


def guarded_sum(A, B, C):
    for i in range(C.shape[0]):
        for j in range(C.shape[1]):
            for k in range(A.shape[1]):
                if A[i, k] > B[k, j]:
                    C[i, j] += B[k, j]


def two_sums(A, B, C):
    for k in range(A.shape[1]):
        for j in range(1, C.shape[1]):
            for i in range(1, C.shape[0]):
                C[0, j] += A[i, k]
                C[i, 0] += B[k, j]


def two_masks(A, B, C):
    for i in range(C.shape[0]):
        for k in range(A.shape[1]):
            for j in range(C.shape[1]):
                if j < i:
                    C[i, j] += B[k, j] + 1
                if j + 2 < C.shape[1]:
                    C[i, j] += A[i, k]


TILE = 'tile({"i": 3, "j": 8}).reorder("k", "i_inner", "j_inner").unroll("i_inner").vectorize("j_inner", 8)'
CASES = [
    *((function, TILE) for function in (product, triangle, ragged, downwards, guarded_sum, two_masks)),
    *((function, 'vectorize("j", 4)') for function in (ragged, guarded_sum)),
    *((function, 'reorder("j", "k").vectorize("k", 4)') for function in (triangle, downwards)),
    *((function, 'split("k", 4).vectorize("k_inner", 4)') for function in (ragged, guarded_sum)),
    *((function, 'reorder("k", "i").parallel("k")') for function in (product, downwards)),
    (two_sums, 'parallel("k")'),
    (two_sums, 'vectorize("i", 4)'),
    (two_sums, 'vectorize("j", 4)'),
    (guarded_sum, 'parallel("i", "j")'),
    (product, 'prefetch("B", "k", 4).vectorize("j", 16)'),
    (product, 'reorder("j", "k").prefetch("C", "k", 2)'),
    (product, TILE + '.prefetch("C", "k", 2)'),
    (two_masks, 'split("j", 4).reorder("j_outer", "k", "j_inner").vectorize("j_inner", 4)'),
]
SHAPES = [(4, 5, 9), (0, 3, 2), (3, 0, 8), (2, 3, 0), (1, 1, 1), (3, 4, 8), (13, 7, 17), (31, 37, 33)]


@pytest.mark.parametrize(("function", "script"), CASES)
def test_edges(function, script):
    calls = [(numbers(m, k), numbers(k, n), numbers(m, n)) for m, k, n in SHAPES]
    compiled = po.compile(po.Schedule(po.kernel(function).program(*calls[0])).apply(script), threads=3)
    for args in calls:
        expected = copy.deepcopy(args)
        function(*expected)
        for side in SIDES:
            actual = [guarded(array, side) for array in args]
            compiled(*actual)
            np.testing.assert_equal(actual, list(expected))


def test_a_test_inside_a_loop_with_loose_bounds_is_kept():
    def case(A, V, n):
        for i in range(n - 1):
            for j in range(-2, n, 3):
                for k in range(-2, n):
                    if j != i - 1:
                        A[2 * i + 6, j + 9] += A[i + 6, k + 6]
                if i != j - 1:
                    A[i + 5, j + 4] = 1.0
                else:
                    V[0] += A[2 * i + 6, j + 6]
                V[2 * j + 6] += A[i + 6, j + 5]

    s = po.Schedule(po.kernel(case).program(np.ones((2, 2)), np.ones(2), 1))
    s = s.split("i", 1).skew("i_inner", "i_outer", 2).tile({"i_inner": 2, "j": 3, "i_outer": 3})
    s = s.split("i_inner_inner", 1).reverse("i_inner_inner_outer").tile({"i_inner_outer": 2})
    compiled = po.compile(s)
    for n in 0, 1, 2, 7:
        ours, theirs = ([np.arange(900.0).reshape(30, 30), np.ones(30)] for _ in range(2))
        compiled(*ours, n)
        case(*theirs, n)
        np.testing.assert_array_equal(ours[0], theirs[0])
        np.testing.assert_array_equal(ours[1], theirs[1])


def sum_or_use(A, B, C):
    for i in range(C.shape[0]):
        for k in range(A.shape[1]):
            if i < 2:
                C[0, 0] += A[i, k]
            else:
                C[1, 0] += C[0, 0] * A[i, k]


@pytest.mark.parametrize("script", ['parallel("k")', 'vectorize("k", 4)'])
def test_a_read_of_a_sum_at_another_time_does_not_see_a_partial_result(script):
    A, B, C = numbers(4, 9) + 5, numbers(1, 1), numbers(4, 1)
    schedule = po.Schedule(po.kernel(sum_or_use).program(A, B, C)).apply(script)
    assert_same(sum_or_use, schedule, (A, B, C))


def smooth(x, y):
    for i in range(1, len(y) - 1):
        t = x[i - 1] - 2 * x[i]
        y[i] = t + x[i + 1]


def smooth_in_place(x, y):
    for i in range(1, len(y) - 1):
        y[i] += x[i - 1] + x[i] * 2


@pytest.mark.parametrize("function", [smooth, smooth_in_place])
@pytest.mark.parametrize("width", [2, 8, 32])
def test_the_last_vector_overlaps_only_if_that_is_harmless(function, width):
    compiled = po.kernel(function, schedule=f'vectorize("i", {width})')
    for n in [*range(14), 33, 34, 35, 67]:
        x, expected = numbers(n), numbers(n) + 1
        for side in SIDES:
            y = guarded(numbers(n) + 1, side)
            compiled(guarded(x, side), y)
        function(x, expected)
        np.testing.assert_equal(y, expected)


def sum_or_test(A, B):
    total = 0.0
    for i in range(len(A)):
        for j in range(8):
            B[i, j] = A[i, j]
            if i % 2 == 0:
                total += A[i, j]
            elif total > 5:
                B[i, j] = 0
    return total


def adds_later_elements(A, B):
    for i in range(1, len(A)):
        for j in range(8):
            B[0, j] += B[0, i + j]


def copies_some_rows(A, B):
    for j in range(len(A)):
        if A[j, 0] > 5:
            for i in range(A.shape[1] // 8 * 8):
                B[j, i] = A[j, i]


@pytest.mark.parametrize("function", [sum_or_test, adds_later_elements, copies_some_rows])
def test_registers_stand_in_for_memory_only_where_they_may(function):
    A, B = numbers(11, 19) + 5, numbers(12, 19)
    assert_same(function, po.Schedule(po.kernel(function).program(A, B)).vectorize("j", 8), (A, B))


def below(out, limit):
    for i in range(len(out)):
        out[i] = 1 if i - 100 < limit else 2


def test_lanes_are_compared_with_any_integer():
    out = np.zeros(200, np.int32)
    schedule = po.Schedule(po.kernel(below).program(out, 0)).vectorize("i", 32)
    assert_same(below, schedule, *((out, limit) for limit in (-(2**63), 7, 2**63 - 1)))
