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
@over_seeds(quick=8, one_in=10)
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
    d = draw.choice([1, 2, 3, 3, 3, 4, 4, 5, 6, 7, 8, 9, 11, 12, 16, 16])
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


def whole_arrays(draw):
    """The source of a kernel on three-dimensional A, B and `out`, a plane P and a row r."""

    def value(depth=2):
        if not depth or draw.random() < 0.2:
            return draw.choice(["A", "A", "B", "B", "out", "P", "r", "P[:, :1]", "A[:, :, :1]", "A[::-1]"])
        a, b, axes = value(depth - 1), value(depth - 1), draw.choice(["0", "2", "(1, 2)", "(0, 1)", "None"])
        reduced = f"(A + {a}).{draw.choice(['sum', 'sum', 'max'])}(axis={axes}, keepdims=True)"
        return draw.choice([f"({a} + {b})", f"({a} * {b})", f"np.where({a} > 0, {b}, A)", reduced])

    def line():
        return draw.choice(
            [
                *[f"out[:] = {value()}", f"out -= {value()}", f"B = A + {value()}"] * 2,
                *[f"s += (A - {value()}).sum()", f"P[:] = (A - {value()}).sum(axis=0)"],
                *["out[1:] = out[:-1]", "out[:, 1:] += A[:, :-1]", f"for _ in range(2): out += {value(1)}"],
            ]
        )

    lines = ["s = 0.0", *(line() for _ in range(draw.choice([1, 1, 2]))), f"return s, B * {value(1)}"]
    return "def f(A, B, out, P, r):\n" + "".join(f"    {each}\n" for each in lines)


@pytest.mark.filterwarnings("error::polyopt.FallbackWarning")
@over_seeds(quick=4, one_in=20)
def test_whole_arrays_agree_with_numpy_in_any_layout(seed):
    draw = random.Random(seed)
    function = defined(source := whole_arrays(draw))
    kernel = po.kernel(function, strict_fp=draw.random() < 0.2)

    def arguments(shape, layouts):
        rng = np.random.default_rng(seed)
        for extents, layout in zip((shape, shape, shape, shape[1:], shape[2:]), layouts, strict=True):
            margins = [layout == axis for axis in range(-len(extents), 0)]
            larger = rng.integers(-3, 4, np.add(extents, margins)).astype(float)
            yield np.asarray(larger, order="F" if layout == "F" else "C")[tuple(map(slice, extents))]

    with mock.patch("polyopt.runtime.call.size_classes.LEAST_WORK", 0):
        for usual in "C", draw.choice(["C", "C", "F"]):
            shape = tuple(draw.choice([1, 2, 3, 4, 17, 19, 21]) for _ in range(3))
            layouts = [draw.choice([usual] * 10 + [-1, -2]) for _ in range(5)]
            for _ in range(2):  # the second call is the native entry's
                actual, expected = list(arguments(shape, layouts)), list(arguments(shape, layouts))
                ours, theirs = [*kernel(*actual), *actual], [*function(*expected), *expected]
                for one, other in zip(ours, theirs, strict=True):
                    np.testing.assert_allclose(one, other, 1e-12, err_msg=f"{shape} {layouts}\n{source}")
