"""Stores to `(i + amount) % n` are independent along `i`, within one period and for one amount."""

import numpy as np
import pytest

import polyopt as po


def streamed(shift, A, B):
    m, n = A.shape
    for q in range(len(shift)):
        for y in range(m):
            for x in range(n):
                B[q, (y + shift[q]) % m, (shift[q] - x) % n] = A[y, x] + q


def shifted(shift, A, B):
    m, n = A.shape
    for q in range(len(shift)):
        for y in range(m):
            for x in range(n):
                B[q, y, (x + shift[q]) % n] = A[y, x] + q


def round_twice(shift, A, B):
    n = A.shape[1]
    for x in range(n + 1):
        B[0, 0, (x + shift[0]) % n] = x


def by_its_own_amount(shift, A, B):
    n = A.shape[1]
    for x in range(n):
        B[0, 0, (x + shift[x % 3]) % n] = x


def by_a_changing_amount(shift, A, B):
    n = A.shape[1]
    for x in range(n):
        B[0, 0, (x + shift[0]) % n] = x
        shift[0] -= 1


def arguments(m, n, shifts=(0, 1, -1, 5, -1000)):
    return np.array(shifts), np.arange(m * n, dtype=float).reshape(m, n), np.zeros((len(shifts), m, n))


def schedule_of(function):
    return po.Schedule(po.kernel(function).program(*arguments(2, 3)))


@pytest.mark.parametrize("function", [streamed, shifted])
def test_a_rotation_runs_in_threads_and_vectors(function):
    compiled = po.compile(schedule_of(function).parallel("y").vectorize("x", 8))
    for sizes in (0, 0), (1, 1), (3, 7), (5, 37):
        ours, theirs = arguments(*sizes), arguments(*sizes)
        compiled(*ours)
        function(*theirs)
        np.testing.assert_array_equal(ours[2], theirs[2])
    with pytest.raises(OverflowError):
        compiled(*arguments(5, 37, [2**63 - 2]))


@pytest.mark.parametrize("function", [round_twice, by_its_own_amount, by_a_changing_amount])
def test_stores_that_may_meet_keep_their_order(function):
    assert not schedule_of(function).is_legal('reverse("x")')
