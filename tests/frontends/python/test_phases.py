"""Subscripts that go round a short cycle."""

import numpy as np
import pytest

import polyopt as po
from tests.frontends.python.agreement import agrees, data


def test_a_counter_that_an_inner_loop_moves_and_the_outer_resets():
    def column_sums(A, B):
        k = 0
        for t in range(A.shape[0]):
            for j in range(A.shape[1]):
                B[k] += A[t, j]
                k += 1
            k = 0

    agrees(column_sums, (data(3, 5), np.zeros(5)))


def test_a_counter_that_is_set_in_a_step_without_the_update():
    def late_start(A, B):
        k = 0
        for t in range(len(A)):
            if t > 0:
                B[k] += A[t]
            if t == 0:
                k = 1
            if t > 0:
                k = 0

    agrees(late_start, (data(5), np.zeros(2)))


def test_a_cycle_that_leaves_a_slice_or_a_table_raises():
    weights = np.array([2.0, 3.0])

    def in_slice(A, n):
        head, k = A[:n], 0
        for _ in range(len(A)):
            head[k] += 1
            k = 1 - k

    def in_table(A, n):
        k = 0
        for t in range(len(A)):
            A[t] *= weights[k]
            k = (k + 1) % 3

    for function in in_slice, in_table:
        agrees(function, (data(2), 2))
        with pytest.raises(IndexError):
            po.kernel(function, schedule="")(data(5), 1)
