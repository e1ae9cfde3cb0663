"""Random recurrences in two loops, under the automatic schedule, against plain Python."""

import copy
import random

import numpy as np
import pytest

import polyopt as po
from polyopt.auto.driver import Options, optimise
from tests.frontends.python.agreement import defined
from tests.fuzz.effort import over_seeds
from tests.guard_pages import SIDES, guarded

SHAPES = [(0, 5), (5, 5), (6, 47), (23, 9), (21, 44), (38, 71)]


def recurrence(draw):
    """The source of a kernel. Every subscript stays within two of the loops' variables."""
    kind = draw.choice(["table", "table", "row", "local"])

    def cell(rows=(-1, -1, 0, 0, 1, -2)):
        down, right = draw.choice(rows), draw.choice([-1, -1, 0, 0, 1, -2, 2])
        if kind == "local":
            down, right = draw.choice([(-1, -1), (-1, 0), (0, -1)])
        return f"r[j + {right}]" if kind == "row" else f"T[i + {down}, j + {right}]"

    def value():
        other = draw.choice([cell(), cell(), "x[i]", "y[j]", "W[i, j]", "y[n - j]"])
        return draw.choice([f"min({cell()}, {other})", f"max({cell()}, {other})", f"({other} - {cell()})"])

    here = "r[j + {}]" if kind == "row" else "T[i, j + {}]"
    rows, back = ("2, m - 2", "m - 3, 1, -1"), kind != "local" and draw.random() < 0.25
    body = [f"{here.format(0)} = min({here.format(1 if back else -1)}, {value()}) + W[i, j]"]
    for _ in range(draw.choice([0, 0, 1, 2])):
        update = f"{here.format(0) if kind == 'local' else cell((0, 0, 1))} = {value()}"
        extras = [update, f"if {cell()} > y[j]: {update}", f"best = max(best, {cell()})"]
        extras += [f"if {here.format(0)} > top: top, at = {here.format(0)}, 100 * i + j", f"x[i] = {value()}"]
        body.append(draw.choice([*extras, f"if {draw.choice(['i == 2', 'j == 2', 'j == n - 3'])}: {update}"]))
    border = [f"{here.format(0).replace('j + ', '')} = x[i]"] * (kind != "local" and draw.random() < 0.3)
    lines = [
        "m, n = W.shape",
        "best, top, at = y[0], y[1], 0",
        *["T = np.zeros((m, n), W.dtype)"] * (kind == "local"),
        f"for i in range({rows[kind != 'local' and draw.random() < 0.25]}):",
        *(f"    {line}" for line in border),
        f"    for j in range({'n - 3, 1, -1' if back else '2, n - 2'}):",
        *(f"        {line}" for line in body),
        "if m > 4: r[0] = T[m - 3, n - 3]",
        "return best, top, at",
    ]
    return f"def f(x, y, W, r, {'U' if kind == 'local' else 'T'}):\n" + "".join(f"    {s}\n" for s in lines)


@pytest.mark.filterwarnings("ignore:overflow")
@over_seeds(quick=8, one_in=10)
def test_recurrences_agree_with_python(seed):
    draw, rng = random.Random(seed), np.random.default_rng(seed)
    source = recurrence(draw)
    dtype = draw.choice([np.int32, np.int32, np.int64, np.int16, np.uint8, np.float32, np.float64])
    calls = [
        [rng.integers(0, 9, shape).astype(dtype) for shape in (m, n, (m, n), n, (m, n))] for m, n in SHAPES
    ]
    choices = {"diagonal lanes": draw.choice([2, 4, 8, 16]), "wavefront columns": draw.choice([12, 512])}
    function = defined(source)
    program = po.kernel(function).program(*calls[-1])
    compiled = po.compile(optimise(program, Options(strict_fp=True, choices=choices)))
    for arguments in calls:
        side, expected = draw.choice(SIDES), copy.deepcopy(arguments)
        ours = [guarded(array, side) for array in arguments]
        np.testing.assert_equal([compiled(*ours), *ours], [function(*expected), *expected], source)
