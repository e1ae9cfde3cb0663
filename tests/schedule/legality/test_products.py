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


def scaled(alpha, A, B):
    C = np.zeros((len(A), B.shape[1]), A.dtype)
    for i in range(len(A)):
        for k in range(len(B)):
            for j in range(B.shape[1]):
                C[i, j] += alpha * A[i, k] * B[k, j]
    return C


def scaled_last(alpha, A, B):
    C = np.zeros((len(A), B.shape[1]), A.dtype)
    for i in range(len(A)):
        for j in range(B.shape[1]):
            for k in range(len(B)):
                C[i, j] += B[k, j] * (A[i, k] * alpha) - alpha * A[i, k] * B[len(B) - 1 - k, j] / 2
    return C


def weighted(alpha, A, B):
    return np.einsum("ik,k,kj->ij", A, np.full(len(B), alpha), B)


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("function", [scaled, scaled_last, weighted])
def test_a_scale_that_is_packed_with_the_other_operand(function):
    rng, kernel = np.random.default_rng(0), po.kernel(function)
    for size in 1.5, 1e200, 1e-200, 1e-160:
        A, B = (1 + rng.random((7, 530))) / size, 1 + rng.random((530, 35))
        B[3, 1], B[4, 2] = 0, np.inf
        B[520:] *= size  # only the second block is out of range
        want = (size * A) @ (B - B[::-1] / 2 if function is scaled_last else B)
        np.testing.assert_allclose(kernel(size, A, B)[:, 3:], want[:, 3:], rtol=1e-9)
        B[:520] *= size
        if function is not scaled_last:
            np.testing.assert_allclose(kernel(size, A, B), (size * A) @ B, rtol=1e-12)


def test_weights_that_are_packed_with_the_rows():
    @po.kernel
    def product(B, A, weights):
        return np.einsum("kj,ik,i->ij", B, A, weights)

    got = product(np.full((40, 35), 1e-200), np.full((7, 40), 1e200), np.full(7, 1e200))
    np.testing.assert_allclose(got, np.full((7, 35), 4e201))


def two_on_each_side(A, B, U, V):
    C = np.zeros((len(A), B.shape[1]))
    for i in range(len(A)):
        for j in range(B.shape[1]):
            for k in range(len(B)):
                C[i, j] += A[i, k] * B[k, j] * U[i, k] * V[k, j]
    return C


def scale_then_two_rows(A, B, U, V):
    C, alpha = np.zeros((len(A), B.shape[1])), V[0, 0]
    for i in range(len(A)):
        for j in range(B.shape[1]):
            for k in range(len(B)):
                C[i, j] += alpha * A[i, k] * B[k, j] * U[i, k]
    return C


@pytest.mark.parametrize("function", [two_on_each_side, scale_then_two_rows])
def test_several_factors_on_each_side(function):
    small, large = np.full((7, 40), 1e-200), np.full((40, 35), 1e200)
    np.testing.assert_allclose(po.kernel(function)(small, large, small, large), np.full((7, 35), 40.0))
