"""Slow values that an outer loop would compute again go in tables."""

import math

import numpy as np
import pytest

import polyopt as po


def rotary(x, y):
    half = x.shape[2] // 2
    for h, t, j in np.ndindex(len(x), x.shape[1], half):
        angle = t / 10000 ** (j / half)
        c, s = math.cos(angle), math.sin(angle)
        y[h, t, j] = x[h, t, j] * c - x[h, t, j + half] * s
        y[h, t, j + half] = x[h, t, j] * s + x[h, t, j + half] * c


def overwrites_its_source(x, y):
    for h, t, j in np.ndindex(y.shape):
        y[h, t, j] = x[h, t, j] + np.cos(y[0, 0, j])


def raises_only_for_some_data(x, y):
    for h, t, j in np.ndindex(y.shape):
        y[h, t, j] = math.log(j - 0.5) if x[h, t, j] > 99 else 0.0


@pytest.mark.parametrize(
    ("source", "has_table"),
    [(rotary, True), (overwrites_its_source, False), (raises_only_for_some_data, False)],
)
def test_tables(source, has_table):
    kernel = po.kernel(source)
    for shape in (17, 19, 74), (1, 1, 2), (0, 3, 4):
        x, (ours, theirs) = np.random.default_rng(0).random(shape), np.ones((2, *shape))
        kernel(x, ours), source(x, theirs)
        np.testing.assert_allclose(ours, theirs, 1e-12, 1e-12)
        if shape[0] == 17:
            assert ("precompute" in kernel.schedule_for(x, ours).script) == has_table
