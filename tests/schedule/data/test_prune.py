import numpy as np
import pytest

import polyopt as po
from tests.beside import assert_same, numbers, schedule_of


def running_total(A, B):
    T = np.zeros(len(A) + 1)
    for i in range(len(A)):
        if i % 3 == 0:
            T[i + 1] = T[i] + A[i]
    for i in range(len(A)):
        B[i] = T[i + 1]


def some_overwritten(A, B):
    T = np.ones(len(A))
    for i in range(len(A)):
        if A[i] > 0.5:
            T[i] = A[i]
    B[:] = T


def may_raise(K, B):
    T = np.empty(len(K))
    for i in range(len(K)):
        T[i] = B[K[i]]
    B[0] = T[0]


def test_only_the_zeros_that_are_read_are_written():
    s = schedule_of(running_total, numbers(7), numbers(7))
    pruned = s.prune("T")
    before, after = (each.nest.program.by_name["S0"].domain for each in (s, pruned))
    assert after.is_strict_subset(before)
    assert_same(running_total, pruned, *[(numbers(n), numbers(n)) for n in (0, 1, 2, 7)])


def test_a_write_that_data_decides_kills_nothing():
    s = schedule_of(some_overwritten, numbers(7), numbers(7))
    assert str(s.prune("T")) == str(s)


def test_an_error_in_a_dead_write_is_kept():
    s = schedule_of(may_raise, np.zeros(3, np.int64), numbers(3)).prune("T")
    with pytest.raises(IndexError):
        po.compile(s)(np.array([0, 1, 7]), numbers(3))


def test_an_argument_is_refused():
    with pytest.raises(po.ScheduleError, match="B is not a temporary"):
        schedule_of(running_total, numbers(7), numbers(7)).prune("B")
