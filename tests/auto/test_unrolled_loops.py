"""Loops that were unrolled by hand are rolled up, unless their copies only look alike."""

import numpy as np
import pytest

import polyopt as po
from tests.fuzz.differential import printed_python


def register_tile(n, A, B):
    for i in range(0, n, 2):
        for j in range(n - 1, 0, -2):
            a = b = c = d = 0
            for k in range(n):
                a += A[i, k] * A[k, j]
                b += A[i, k] * A[k, j - 1]
                c += A[i + 1, k] * A[k, j]
                d += A[i + 1, k] * A[k, j - 1]
            B[i, j], B[i, j - 1], B[i + 1, j], B[i + 1, j - 1] = a, b, c, d


def running_sum(n, A, B):
    for i in range(n):
        for j in range(1 + i, n, 3):
            A[i, j] += A[i, j - 1]
            A[i, j + 1] += A[i, j]
            A[i, j + 2] += A[i, j + 1]


def out_of_turn(n, A, B):
    for j in range(1, n, 2):
        A[0, j + 1] += A[0, j]
        A[0, j] += A[0, j - 1]


def jammed_across_a_dependence(n, A, B):
    for j in range(1, n, 2):
        for i in range(n):
            A[j, i] += A[j - 1, i + 1]
            A[j + 1, i] += A[j, i + 1]


def crossed(n, A, B):
    for j in range(0, n, 2):
        a = A[0, j] * A[1, j]
        b = A[0, j + 1] * A[1, j + 1]
        B[0, j] = b
        B[0, j + 1] = a


def by_the_first_index(n, A, B):
    for j in range(0, n, 2):
        B[0, j] = j
        B[0, j + 1] = j


def unequal_buffers(n, A, B):
    for j in range(0, n, 2):
        short, long = np.empty(3, A.dtype), np.empty(9, A.dtype)
        for k in range(3):
            short[k] = A[j, k]
        for k in range(3):
            B[j, k] = short[k] + short[0]
        for k in range(9):
            long[k] = A[j + 1, k]
        for k in range(9):
            B[j + 1, k] = long[k] + long[0]


def arguments(n):
    return n, *np.random.default_rng(n).integers(0, 9, (2, 14, 14))


@pytest.mark.parametrize(("function", "count"), [(register_tile, 2), (running_sum, 1)])
def test_copies_are_rolled_up(function, count):
    program = po.kernel(function).program(*arguments(3))
    script = po.auto(program).script
    assert script.count("reroll") == count
    rolled = printed_python(po.Schedule(program).apply(script))
    for n in 0, 1, 2, 7, 10:
        ours, theirs = arguments(n), arguments(n)
        rolled(*ours)
        function(*theirs)
        np.testing.assert_array_equal(ours[1:], theirs[1:])


@pytest.mark.parametrize(
    "function", [out_of_turn, jammed_across_a_dependence, crossed, by_the_first_index, unequal_buffers]
)
def test_refusals(function):
    with pytest.raises(po.ScheduleError, match="cop"):
        po.Schedule(po.kernel(function).program(*arguments(3))).reroll("j")
