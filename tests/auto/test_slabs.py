"""A softmax or a norm over any axes takes little scratch."""

import numpy as np
import pytest

import polyopt as po


def softmax_over(axis):
    def softmax(x):
        e = np.exp(x - x.max(axis=axis, keepdims=True))
        return e / e.sum(axis=axis, keepdims=True)

    return softmax


def norm_over(axis):
    def norm(x):
        d = x - x.mean(axis=axis, keepdims=True)
        return d / np.sqrt((d * d).mean(axis=axis, keepdims=True) + 1)

    return norm


@pytest.mark.parametrize(
    ("family", "axis", "shape"),
    [
        (softmax_over, (0, 2), (19, 101, 67)),
        (softmax_over, None, (17, 18, 101)),
        (norm_over, 0, (7, 3001)),
    ],
)
def test_scratch_is_under_a_tenth_of_the_input(family, axis, shape):
    function, x = family(axis), np.random.default_rng(0).normal(size=shape).astype(np.float32)
    x.flat[0], x.flat[-1] = (-np.inf, -np.inf) if axis is None else (np.nan, np.inf)
    kernel = po.kernel(function, threads=2)
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(kernel(x), function(x), rtol=1e-4, atol=1e-6)
    assert kernel.workspace_bytes(x) < x.nbytes / 10


def test_a_compute_definition_over_the_first_axis():
    X = po.placeholder(po.sizes("a b c"), "float32", name="X")
    assert "strip = floor" in po.auto(po.program([X], [po.ops.softmax(X, axis=0)])).script
