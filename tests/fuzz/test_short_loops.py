"""Random long loops round short ones, with the short extents compiled in, against plain Python."""

import copy
import random
from unittest import mock

import numpy as np
import pytest

import polyopt as po
from tests.frontends.python.agreement import defined
from tests.fuzz.effort import over_seeds
from tests.guard_pages import SIDES, guarded


def short_nest(draw):
    """The source of a kernel. X and Y are records, M is a square, and B has a square for each record."""
    is_recurrence = draw.random() < 0.3

    def operand(*short):
        i, j = draw.choice(short), draw.choice(short)
        forms = [f"X[p, {i}]", f"X[p, {i}]", f"X[p - 1, {i}]", f"X[p + 1, {i}]", f"v[{i}]", f"v[{i}]"]
        rare = ["w[p]", f"M[{i}, {j}]", f"B[p, {i}, {j}]", f"X[p, d - 1 - {i}]", "X[p, 0]", f"Y[p, {i}]"]
        return draw.choice(forms + rare * is_wild + [f"Y[p - 1, {i}]"] * 4 * is_recurrence)

    def value(*short):
        a, b = operand(*short), operand(*short)
        return draw.choice([f"{a} + {b}", f"{a} - {b}", f"{a} * v[{short[-1]}]", f"max({a}, {b})"])

    def part():
        j = draw.choice(["range(d)"] * 3 + ["range(i)", "range(d - 1, -1, -1)"])
        i = draw.choice(["range(d)"] * 5 + ["range(1, d)", "range(d - 1, -1, -1)", "range(0, d, 2)"])
        total = draw.choice(["Y[p, i]", "s", "s"])
        bodies = [
            *[[f"Y[p, i] = {value('i')}"]] * 3,
            [f"if {operand('i')} > v[i]: Y[p, i] = {value('i')}"],
            [f"s = {value('i')}", "Y[p, i] = max(s, v[i]) - s * v[0]"],
            [f"w[p] = max(w[p], {value('i')})"],
            [f"sums[i] += {value('i')}"],
            ["w[p] -= v[i] * w[max(p - 1 - i, 0)]"],
            [f"for j in {j}: B[p, i, j] = {value('i', 'j')}"],
            *[
                [
                    f"{total} = {operand('i')}",
                    f"for j in {j}: {total} {draw.choice('+-')}= M[i, j] * {operand('j')}",
                    f"Y[p, i] = {total} % 7",
                ]
            ]
            * 3,
        ]
        return [f"    for i in {i}:", *(f"        {line}" for line in draw.choice(bodies))]

    is_wild = draw.random() < 0.5
    long = draw.choice(["range(1, n - 1)"] * 4 + ["range(n - 2, 0, -1)", "range(1, n - 1, 2)"])
    parts = [line for _ in range(draw.choice([1, 1, 1, 2])) for line in part()]
    lines = ["n, d = X.shape", f"for p in {long}:", *parts]
    if sum("for i" in line for line in parts) == 1 and draw.random() < 0.3:
        lines[1:3] = parts[0].strip(), f"    {lines[1]}"
    return "def f(X, Y, M, B, v, w, sums):\n" + "".join(f"    {line}\n" for line in lines)


@pytest.mark.filterwarnings("ignore:overflow", "error::polyopt.FallbackWarning")
@over_seeds(quick=16, one_in=10)
def test_short_nests_agree_with_python(seed):
    with (
        mock.patch("polyopt.runtime.call.size_classes.LEAST_WORK", 0),
        mock.patch("polyopt.auto.strategies.short_loops.CHUNK", 1),
        mock.patch("polyopt.codegen.passes.threads.LEAST_WORK_FOR_THREADS", 0),
    ):
        compare(seed)


def compare(seed):
    draw, rng = random.Random(seed), np.random.default_rng(seed)
    function = defined(source := short_nest(draw))
    kernel = po.kernel(function, threads=2, strict_fp=draw.random() < 0.2)
    dtype = draw.choice([np.float32, np.float64, np.float64, np.int32, np.int16, np.uint8])
    d = draw.choice([1, 2, 3, 3, 3, 4, 4, 5, 6, 7, 8, 9, 12, 16])
    for n in 17, 67, 2, 3, 131 if d < 5 else 35:
        # Floats stay small whole numbers, so their sums are exact in any order.
        shapes = (n, d), (n, d), (d, d), (n, d, d), d, n, d
        args = [rng.integers(0, 2, shape).astype(dtype) for shape in shapes]
        args[0] *= rng.integers(1, 9, (n, d)).astype(dtype)
        expected = copy.deepcopy(args)
        function(*expected)
        if any(np.abs(array).max(initial=0) > 2**20 for array in expected):
            continue
        side = draw.choice(SIDES)
        actual = [guarded(array, side) for array in args]
        kernel(*actual)
        np.testing.assert_equal(actual, expected, f"n = {n}, d = {d}, {dtype.__name__}:\n{source}")
