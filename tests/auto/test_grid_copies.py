import warnings

import numpy as np

import polyopt as po
from tests.frontends.python.agreement import data


def test_a_fill_with_a_scalar_is_no_copy_of_a_grid():
    def f(U, V, c, steps):
        for _ in range(steps):
            V[:] = c
            U[1:] += V[:-1]

    ours, theirs = data(9), data(9)
    with warnings.catch_warnings():
        warnings.simplefilter("error", po.FallbackWarning)
        po.kernel(f)(ours, np.zeros(9), 2.0, 11)
    f(theirs, np.zeros(9), 2.0, 11)
    np.testing.assert_array_equal(ours, theirs)
