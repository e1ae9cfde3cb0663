"""Bounds from data near the ends of int64 give Python's value or raise, also where tests become bounds."""

from contextlib import suppress

import numpy as np
import pytest

import polyopt as po

TOP = 2**63 - 1


def multiples(bounds):
    count = 0
    for i in range(bounds[0], bounds[1]):
        if i % 3 == 0:
            count += 1
    return count


def quarters(bounds):
    count, k = 0, bounds[1]
    for i in range(bounds[0], bounds[0] + 9):
        if i // 4 < k:
            count += 1
    return count


@pytest.mark.parametrize(
    ("function", "unusual", "extreme"),
    [
        (multiples, [2**62, 2**62 + 11], [[TOP, TOP], [TOP - 5, TOP], [-TOP - 1, -TOP + 6]]),
        (quarters, [0, 2**59], [[0, 2**62], [0, TOP], [0, -TOP]]),
    ],
)
def test_a_bound_never_wraps_round(function, unusual, extreme):
    kernel = po.kernel(function)
    assert kernel(np.array(unusual)) == function(unusual)
    for bounds in extreme:
        with suppress(OverflowError):
            assert kernel(np.array(bounds)) == function(bounds)
