"""Tiles, diagonals and windows in the source are undone where that is legal, and keep the result anyway."""

import itertools
import runpy
import textwrap

import numpy as np
import pytest

import polyopt as po
from polyopt.auto.normalise.coordinates import restore_coordinates
from polyopt.auto.plan import Options, Plan

# Ways to visit 1 <= i < m, 1 <= j < n, or the whole blocks of that.
WALKS = {
    "ranges": """
        for top in range(1, m, 4):
          for left in range(1, n, 3):
            for i in range(top, min(top + 4, m)):
              for j in range(left, min(left + 3, n)):""",
    "whole blocks": """
        for ii in range((m - 1) // 4):
          for jj in range((n - 1) // 2):
            for i0 in range(4):
              for j0 in range(2):
                i, j = 4 * ii + i0 + 1, 2 * jj + j0 + 1""",
    "tested offsets": """
        for left in range(1, n, 4):
          for i in range(1, m):
            for j0 in range(4):
              if left + j0 < n:
                j = left + j0""",
    "two levels": """
        for band in range(1, n, 6):
          for i in range(1, m):
            for left in range(band, min(band + 6, n), 2):
              for j in range(left, min(left + 2, n)):""",
    "diagonals": """
        for d in range(2, m + n - 1):
          for j in range(max(1, d - m + 1), min(n, d)):
            i = d - j""",
    "counted diagonals": """
        for d in range(2, m + n - 1):
          for step in range(min(m, d) - max(1, d - n + 1)):
            i = max(1, d - n + 1) + step
            j = d - i""",
}
BODIES = {
    "recurrence": "A[i, j] = (A[i - 1, j] + 3 * A[i, j - 1] + i) % 101",
    "scalar": "x = A[i, j] * j\nB[i, j] = x * x\nA[i, j] = x + B[i - 1, j]",
    "sum": "s = 1\nfor k in range(m):\n  s += A[i, k] * A[k, j]\nB[i, j] = s",
    "search": "if A[i, j] > B[0, 0]:\n  B[0, 0], B[0, 1], B[0, 2] = A[i, j], i, j",
    "across tiles": "A[i, j] = (A[i - 1, j + 1] + 3 * A[i + 1, j - 1]) % 101",
}
WINDOW = """
    for y in range(m):
      for x in range(n):
        {}"""
OTHERS = {
    "clipped window": WINDOW.format(
        "for i in range(max(y - 1, 0), min(y + 2, m)):\n"
        "          for j in range(max(x - 2, 0), min(x + 1, n)):\n"
        "            B[y, x] += A[i, j]"
    ),
    "clipped slice": WINDOW.format("B[y, x] = A[max(y - 1, 0) : y + 2, max(x - 1, 0) : x + 2].sum()"),
    "intervals by gap": """
    for gap in range(1, m):
      for i in range(m - gap):
        best = 50
        for right in range(gap):
          best = min(best, A[i, i + gap - right - 1] + A[i + gap - right, i + gap])
        A[i, i + gap] += best""",
    "intervals by column": """
    for j in range(m):
      for i in range(j - 1, -1, -1):
        for k in range(i, j):
          A[i, j] = min(A[i, j], A[i, k] + A[k + 1, j])""",
    "sliced blocks": """
    for i in range(0, len(A), 4):
      for k in range(0, len(A), 4):
        B[i : i + 4] += A[i : i + 4, k : k + 4] @ A[k : k + 4]""",
}


def function_of(path, code):
    body = textwrap.indent(textwrap.dedent(code), "  ")
    path.write_text(f"def kernel(m, n, A, B):{body}\n")
    return runpy.run_path(str(path))["kernel"]


def nest_of(walk, body):
    code = textwrap.dedent(WALKS[walk])
    last = code.splitlines()[-1]
    depth = len(last) - len(last.lstrip()) + 2 * last.endswith(":")
    return f"{code}\n{textwrap.indent(BODIES[body], ' ' * depth)}"


def arguments(m, n):
    return m, n, *np.random.default_rng(m).integers(0, 9, (2, 15, 15))


def normalised(function):
    """The loops round each statement, once the result has been compared with plain Python's."""
    program = po.kernel(function).program(*arguments(5, 5))
    plan = Plan(po.Schedule(program), Options())
    restore_coordinates(plan)
    printed = {}
    exec(str(po.Schedule(program).apply(plan.schedule.script)), printed)
    for sizes in (0, 0), (1, 2), (9, 5), (11, 14):
        ours, theirs = arguments(*sizes), arguments(*sizes)
        printed["kernel"](*ours)
        function(*theirs)
        np.testing.assert_array_equal(ours[2:], theirs[2:])
    return plan.nest


@pytest.mark.parametrize(("walk", "body"), list(itertools.product(WALKS, BODIES)))
def test_every_walk_becomes_two_plain_loops(tmp_path, walk, body):
    nest = normalised(function_of(tmp_path / "kernel.py", nest_of(walk, body)))
    if body not in ("search", "across tiles"):
        first = nest.program.statements[0]
        assert len(first.iterators) == 2
        assert all(index.size <= 3 for index in first.targets[0].indices)


@pytest.mark.parametrize("name", ["clipped window", "clipped slice"])
def test_a_window_runs_over_offsets(tmp_path, name):
    window = normalised(function_of(tmp_path / "kernel.py", OTHERS[name])).program.statements[-1]
    assert window.domain.dim_max_val(2).to_python() == 1 == -window.domain.dim_min_val(2).to_python()


@pytest.mark.parametrize("name", ["intervals by gap", "intervals by column"])
def test_intervals_run_by_rows(tmp_path, name):
    nest = normalised(function_of(tmp_path / "kernel.py", OTHERS[name]))
    assert [(loop.name, loop.descending) for loop in (nest.order, nest.order.body)] == [
        ("i", True),
        ("j", False),
    ]


def test_blocks_of_slices_become_one_product(tmp_path):
    nest = normalised(function_of(tmp_path / "kernel.py", OTHERS["sliced blocks"]))
    assert max(map(len, nest.paths.values())) == 3
