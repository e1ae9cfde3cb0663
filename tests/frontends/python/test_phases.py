"""A subscript is a function of the step only if the steps alone change it."""

import numpy as np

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
