"""Loops over bits, and breaks that are only bounds, beside plain Python."""

import numpy as np
import pytest

import polyopt as po
from polyopt.codegen import ir
from polyopt.model.expr import Op, walk
from tests.codegen.passes.test_searches import lowered, outcome
from tests.frontends.python.agreement import defined

LOOPS = [
    ("v", "v &= v - 1; c += 1", "popcount"),
    ("v > 0", "c += v & 1; v >>= 1", "popcount"),
    ("v != 0", "c, v = c + v % 2, v // 2", "popcount"),
    ("v > 0", "v >>= 1; c += 1", "significant_bits"),
    ("v > 0", "v >>= 1; c += v & 1", None),
]


@pytest.mark.parametrize(("number", "dtype"), [*((n, "i8") for n in range(len(LOOPS))), (0, "i2"), (1, "u1")])
def test_a_loop_over_bits_is_one_instruction(number, dtype):
    condition, body, name = LOOPS[number]
    lines = ["def f(x, out):", " for i in range(len(x)):", "  v, c = x[i], out[i]"]
    source = defined("\n".join([*lines, f"  while {condition}: {body}", "  out[i] = c + v"]))
    limits = np.iinfo(dtype)
    x = np.random.default_rng(0).integers(0, limits.max, 67, dtype) >> (np.arange(67) % 7).astype(dtype)
    x[:4] = 0, 1, limits.max, limits.min if condition == "v > 0" or dtype == "i2" else 2
    kernel, ours, theirs = po.kernel(source), np.arange(67), np.arange(67)
    names = {e.name for e in walk(*ir.expressions(lowered(kernel, x, ours))) if isinstance(e, Op)}
    assert names & {"popcount", "significant_bits"} == {name} - {None}
    kernel(x, ours)
    with np.errstate(over="ignore"):
        source(x, theirs)
    assert np.array_equal(ours, theirs)


def feedback(y, given):
    for n in range(len(y)):
        for k in range(1, 5):
            if n - k < 0:
                break
            y[n] += y[n - k] % 7
        for k in range(6, 0, -1):
            if k <= n - 3:
                break
            y[n] = y[n] * 2 % 101


def up_to(y, given):
    for last in range(given[0], given[1]):
        for k in range(len(y)):
            if k > last:
                break
            y[k] += y[k - 1]


@pytest.mark.parametrize("source", [feedback, up_to])
def test_a_break_on_an_index_is_a_bound(source):
    kernel = po.kernel(source)
    loops = ir.nodes(lowered(kernel, np.ones(500, int), np.ones(2, int)))
    assert any(isinstance(n, ir.For) and n.variable.startswith("k") for n in loops)
    for size in 0, 1, 4, 13:
        for given in (-2, 3), (11, 15), (2**63 - 3, 2**63 - 1), (-(2**63), 2 - 2**63):
            ours, theirs = np.arange(size), np.arange(size)
            assert outcome(kernel, ours, np.array(given)) == outcome(source, theirs, np.array(given))
            assert np.array_equal(ours, theirs)
