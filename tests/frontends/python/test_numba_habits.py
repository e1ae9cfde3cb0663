"""Code that still has Numba's names in it."""

import numpy as np
import pytest

import polyopt as po
from tests.frontends.python.agreement import assert_same, data, defined, refusal

numba = pytest.importorskip("numba")


def test_prange_types_and_helpers():
    from numba import int32, literal_unroll, prange
    from numba.extending import register_jitable

    @numba.njit(inline="always")
    def twice(x):
        return 2 * x

    @register_jitable
    def less(x):
        return x - 1

    def f(A, scales):
        out = np.zeros(A.shape, numba.float32)
        for i in prange(A.shape[0]):
            for j in numba.prange(1, A.shape[1]):
                for scale in literal_unroll(scales):
                    out[i, j] += int32(less(twice(A[i, j]))) * scale
        return out

    A = data(5, 4)
    expected = ((2 * A - 1).astype("i4") * 2.5).astype("f4")
    expected[:, 0] = 0
    assert_same(po.kernel(f)(A, (2, 0.5)), expected)
    assert not twice.signatures


def test_a_change_of_numbas_type_is_noticed():
    f = defined("def f(x):\n    return KIND(x)\n", KIND=numba.float32)
    kernel = po.kernel(f)
    assert type(kernel(1.5)) is np.float32
    f.__globals__["KIND"] = numba.int16
    assert type(kernel(1.5)) is np.int16


def test_rows_for_each_thread():
    def f(keys):
        counts = np.zeros((numba.get_num_threads(), 4), np.int64)
        for i in numba.prange(len(keys)):
            counts[numba.get_thread_id(), keys[i]] += 1
        return counts

    assert_same(po.kernel(f)(data(20, dtype="i8") % 4), f(data(20, dtype="i8") % 4))


def test_what_is_numbas_own_is_refused():
    assert "Numba's own" in str(refusal(lambda x: numba.typeof(x), 1.0))


@pytest.mark.parametrize(
    ("args", "options", "message"),
    [
        ((), {"nopython": True, "cache": True}, "nopython= is not needed.*\ncache= is not needed"),
        (("f8(f8[:])",), {}, "a signature is not needed"),
        ((numba.float64(numba.float64),), {"fastmath": True}, "a signature is not needed.*\nfastmath="),
    ],
)
def test_options(args, options, message):
    with pytest.raises(po.Error, match=message):
        po.kernel(*args, **options)


def test_vectorised_helpers():
    @numba.vectorize
    def positive_part(x, floor):
        return x if x > floor else floor

    @numba.vectorize(["float32(float32, float32)", "float64(float64, float64)"])
    def ratio(x, y):
        return x / (y * y + 1)

    def f(A, x):
        return positive_part(A, x), ratio(A.astype(np.int16), 2), ratio(x[0], A[0, 0])

    args = data(3, 4), data(4)
    assert_same(po.kernel(f, strict_fp=True)(*args), f(*args))
