import numpy as np
import pytest

import polyopt as po


@po.kernel
def project(A, B, rounds):
    total = np.zeros((len(A), B.shape[1]))
    for t in range(rounds):
        if len(A) == B.shape[1]:
            X = np.cumsum(np.cumsum(A * t, 0), 1)
        else:
            X = np.cumsum(A + t, 0) @ B
        if A[0, 0] < 0:
            X = -X
        total += X
    return total


@po.kernel
def even_or_odd(A, out):
    if len(A) % 2 == 0:
        out[:] = np.cumsum(A, 0) + np.cumsum(A, 1)
    else:
        out[:] = A - A.sum(0) * A.max()


@pytest.mark.filterwarnings("error")
def test_a_variant_has_one_side_of_a_branch_on_sizes():
    rng = np.random.default_rng(0)
    for n, m in (5, 5), (5, 7), (6, 6), (7, 5):
        args = rng.normal(size=(n, n)) - 2 * (n % 2), rng.normal(size=(n, m)), 2
        np.testing.assert_allclose(project(*args), project.py_func(*args))
        arrays = {
            name for each in project.schedule_for(*args).program.statements for name in each.arrays_read
        }
        assert ("B" in arrays) == (n != m)


def test_sides_that_remainders_choose():
    for n in 4, 5, 6:
        A, ours, theirs = np.random.default_rng(n).normal(size=(3, n, 3))
        even_or_odd(A, ours)
        even_or_odd.py_func(A, theirs)
        np.testing.assert_allclose(ours, theirs)
