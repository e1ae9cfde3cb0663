"""Pairs whose parts are worked out alike stay interleaved in the registers."""

from random import Random

import numpy as np
import pytest

import polyopt as po
from polyopt.codegen import ir
from polyopt.codegen.lower import machine_ir
from polyopt.model.expr import walk


def turned(z, x, w):
    for i in range(len(z)):
        z[i] *= w


def product(z, x, w):
    for i in range(len(z)):
        z[i] = x[i] * z[i]


def added(z, x, w):
    for i in range(len(z) - 1):
        z[i] += w * x[i + 1]


def conjugated(z, x, w):
    for i in range(len(z)):
        z[i] = np.conj(x[i]) - z[i]


def scaled_by_a_part(z, x, w):
    for i in range(len(z)):
        z[i] = complex(z[i].real * x[i].imag, z[i].imag * x[i].imag)


@pytest.mark.parametrize("function", [turned, product, added, conjugated, scaled_by_a_part])
def test_it_matches_python(function):
    dtype = Random(function.__name__).choice([np.complex64, np.complex128])
    z, x = (np.random.default_rng(0).integers(-9, 9, (2, 67, 2)) @ [1, 1j]).astype(dtype)
    w = dtype(2 - 3j)
    schedule = po.Schedule(po.kernel(function).program(z, x, w)).vectorize("i", 4)
    body = machine_ir(schedule.lowered()[1], schedule.target).body
    # The last would have to read parts that the source does not.
    assert (ir.Lanes(8) in walk(*ir.expressions(body))) == (function is not scaled_by_a_part)
    run = po.compile(schedule)
    for n in 0, 1, 4, 67:
        ours, theirs = z[:n].copy(), z[:n].copy()
        run(ours, x[:n], w), function(theirs, x[:n], w)
        np.testing.assert_array_equal(ours, theirs)
