"""Results that a kernel allocates reach the caller by a copy or as they are, by their size."""

import sys

import numpy as np
import pytest

import polyopt as po
from tests.frontends.python.agreement import assert_same


def kept(x, least):
    items = x[x > least]
    return (
        items,
        items[1:],
        (x * 1j)[x > least],
        x.reshape(-1, 2)[x[::2] > least],
        [v for v in x if v > least],
    )


def positive(x):
    return x[x > 0]


@pytest.fixture(scope="module")
def kernel():
    return po.kernel(kept, schedule="")


@pytest.mark.parametrize("size", [0, 2, 2048, 2050, 50_000])
@pytest.mark.parametrize("least", [-1.0, 0.5, 0.999, 2.0])
def test_results_of_any_size(kernel, size, least):
    x = np.random.default_rng(size).random(size)
    for _ in range(2):  # the first call of all goes through the binder
        results = kernel(x, least)
        assert_same(results[:4], kept(x, least)[:4])
        assert results[4] == kept(x, least)[4]
        assert np.shares_memory(*results[:2]) == (len(results[0]) > 1)
        assert all(each.flags.writeable for each in results[:4])
        references = sys.getrefcount(results[4])
        assert references == 2


@pytest.mark.parametrize("size", [10**5, 5 * 10**6])
def test_a_short_result_of_a_long_array(size):
    x = np.zeros(size)
    x[:: size // 5000] = 1
    assert_same(po.kernel(positive, schedule="")(x), np.ones(5000))
