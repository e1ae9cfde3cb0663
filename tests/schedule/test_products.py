"""A floating-point product overflows and underflows only where its source does."""

import math

import numpy as np
import pytest

import polyopt as po


def by_hand(a):
    p = 1.0
    for i in range(len(a)):
        p *= a[i]
    return p


def by_numpy(a):
    return a.prod()


def by_math(a):
    return math.prod(a)


def running(a):
    return np.cumprod(a)[-1]


def by_columns(A):
    p = 1.0
    for j in range(A.shape[1]):
        for i in range(A.shape[0]):
            p *= A[i, j]
    return p


@pytest.mark.parametrize("function", [by_hand, by_numpy, by_math, running])
def test_factors_that_cancel(function):
    kernel = po.kernel(function, threads=2)
    for factors in [2.0, 0.5], [1e300, 1e-300], [1e-200, 1e-100, 1e300], [1e300, 1e300, 0.0], [0.0, 1e300]:
        a = np.tile(factors, 50_001)
        with np.errstate(all="ignore"):
            np.testing.assert_equal(kernel(a), function(a))


def test_loops_are_not_interchanged():
    A = np.repeat([[1e200], [1e-200]], 50, axis=1)
    assert po.kernel(by_columns)(A) == by_columns(A)


def test_a_compute_definition():
    (n,) = po.sizes("n")
    A, k = po.placeholder((n,), "float32", name="A"), po.reduce_axis(n, name="k")
    program = po.program([A], [po.compute((), lambda: po.prod(A[k], axis=k), name="p")])
    assert po.compile(program)(np.tile(np.float32([2, 0.5]), 20_000)) == 1


def test_lanes_and_threads_leave_it_in_order():
    kernel = po.kernel(by_hand, schedule='split("i", 3001).parallel("i_outer").vectorize("i_inner", 8)')
    assert kernel(np.tile([2.0**500, 2.0**-500], 100_000)) == 1


@pytest.mark.parametrize("script", ['reorder("i", "j")', 'reverse("i")', 'rfactor("j")'])
def test_another_order_is_refused(script):
    with pytest.raises(po.IllegalTransform, match="could then overflow or underflow"):
        po.Schedule(po.kernel(by_columns).program(np.ones((2, 2)))).apply(script)
