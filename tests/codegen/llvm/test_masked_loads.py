"""A masked load keeps its place before a store to the same elements."""

import numpy as np
import pytest

from tests.beside import assert_same, schedule_of


def in_a_tuple(A, V):
    for i in range(len(A)):
        for j in range(len(V)):
            A[i, j], V[j] = V[j] + 1, A[i, j]


def through_a_scalar(A, V):
    for i in range(len(A)):
        for j in range(len(V)):
            old = A[i, j]
            A[i, j] = V[j] + 1
            V[j] = old


@pytest.mark.parametrize("dtype", [np.float64, np.int32, np.uint8])
@pytest.mark.parametrize("function", [in_a_tuple, through_a_scalar])
def test_a_row_that_is_handed_down_in_a_partial_vector(function, dtype):
    calls = [(np.arange(5 * n).reshape(5, n).astype(dtype) * 3, np.ones(n, dtype)) for n in (1, 3, 11)]
    schedule = schedule_of(function, *calls[0]).split("j", 8).reorder("j_outer", "i").vectorize("j_inner", 8)
    assert_same(function, schedule, *calls)
