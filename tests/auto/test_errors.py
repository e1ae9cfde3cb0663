"""A value that raises an error is computed, even where nothing goes on to use it."""

import numpy as np
import pytest

import polyopt as po


def used_in_some_iterations(A, at, B):
    for i in range(len(at)):
        for j in range(len(at)):
            t = A[i, at[j]]
            if j > 0:
                B[i, 0] += t


def overwritten(A, at, B):
    for i in range(len(at)):
        for j in range(len(at)):
            t = A[i, at[j]]
            if at[j] > 50:
                t = 0.0
            B[i, 0] += t


def term_of_a_product(A, at, B):
    for i in range(len(at)):
        for j in range(len(at)):
            for k in range(len(at)):
                t = A[i, at[k]]
                if k > 0:
                    B[i, j] += t * A[k, j]


@pytest.mark.parametrize("function", [used_in_some_iterations, overwritten, term_of_a_product])
def test_inlining_keeps_an_index_error(function):
    with pytest.raises(IndexError):
        po.kernel(function)(np.ones((3, 3)), np.array([99, 1, 2]), np.zeros((3, 3)))
