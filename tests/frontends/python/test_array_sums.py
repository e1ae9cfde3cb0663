"""Sums of arrays that start as a number."""

import numpy as np
import pytest

import polyopt as po
from tests.frontends.python.agreement import agrees, data, defined, refusal

TERM = "x[i : i + n] * w[i]"


def function(body):
    return defined(f"def f(x, w):\n n = len(x) - len(w) + 1\n {body}")


@pytest.mark.parametrize(
    ("body", "dtype"),
    [
        (f"return sum({TERM} for i in range(len(w)))", "int8"),
        (f"return sum({TERM} > j for j in range(2) for i in range(len(w)))", "float32"),
        ("return sum(np.outer(x[i : i + 2], w) @ w for i in range(3))", "float32"),
        ("return math.prod(x + each for each in w)", "float64"),
        (f"t = 0.5\n for i in range(len(w)):\n  t -= {TERM}\n return t", "int32"),
        (f"t = w[0]\n for i in range(len(w)):\n  t = {TERM} - t\n return t", "float32"),
        # The same lines sum arrays of two shapes, and numbers.
        (
            "for a in np.outer(w, x), x[::-1], 2:\n  t = 0\n"
            "  for each in w:\n   t += a * each\n  x[0] += np.sum(t)",
            "int64",
        ),
    ],
)
def test_the_first_term_gives_the_shape_and_the_type(body, dtype):
    agrees(function(body), *((data(n, dtype=dtype), data(m, dtype=dtype)) for n, m in [(9, 3), (4, 1)]))


def test_slices_that_are_clamped():
    agrees(function("return sum(x[:20] * each for each in w)"), (data(30), data(3)), (data(5), data(3)))


def test_a_sum_of_no_arrays_is_an_error():
    with pytest.raises(po.Error, match="has no terms"):
        po.kernel(function("return sum(x * each for each in w)"), schedule="")(data(4), data(0))


@pytest.mark.parametrize(
    "loop",
    ["if each > 0:\n   t += x", "x[0] = np.size(t)\n  t += x", "if each > 0:\n   break\n  t += x"],
)
def test_a_number_that_may_be_seen_is_refused(loop):
    error = refusal(function(f"t = 0\n for each in w:\n  {loop}\n return t"), data(4), data(3))
    assert "differs with the path taken" in str(error)


def test_a_convolution_as_a_sum_is_a_contraction():
    def f(X, W):
        n = X.shape[1] - 2
        return sum(W[:, :, r] @ X[:, r : r + n] for r in range(3))

    kernel, args = po.kernel(f), (data(8, 202), data(9, 8, 3))
    np.testing.assert_equal(kernel(*args), f(*args))
    assert "contract(" in kernel.schedule_for(*args).script
