"""Filters in vectors, beside plain Python."""

import numpy as np
import pytest

import polyopt as po
from polyopt.codegen import ir
from polyopt.model.expr import walk
from tests.codegen.passes.test_searches import lowered, outcome


def divides_first(x, out):
    k = 0
    for i in range(len(x)):
        share = 100 // (int(x[i]) + 99)
        if x[i] > 4:
            out[k] = share
            k += 1
    return k


def gathers_first(x, out):
    k = 0
    for i in range(len(x)):
        item = x[x[i]]
        if x[i] > 4:
            out[k] = item
            k += 1
    return k


@pytest.mark.parametrize("source", [divides_first, gathers_first])
def test_an_item_that_is_not_kept_still_raises(source):
    kernel = po.kernel(source)
    parts = walk(*ir.expressions(lowered(kernel, np.ones(500, int), np.ones(600, int))))
    assert any(isinstance(part, ir.Compressed) for part in parts)
    for place in range(38):
        x, ours, theirs = np.arange(37) % 9, np.zeros(60, int), np.zeros(60, int)
        x[place : place + 1] = -99
        assert outcome(kernel, x, ours) == (expected := outcome(source, x, theirs))
        assert isinstance(expected, type) or np.array_equal(ours, theirs)
