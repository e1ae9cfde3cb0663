"""`check` and `counts` on kernels whose loops data decides, and which may never end."""

import dataclasses

import numpy as np
import pytest

import polyopt as po
from polyopt.tools.timing import Trial
from tests.beside import schedule_of
from tests.frontends.python import control_flow, data_shapes, growing_lists
from tests.frontends.python.agreement import defined

FLOATS, INTEGERS = np.ones(3), np.ones(3, np.int64)


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr("polyopt.tools.check.driver._LEAST_PATIENCE", 100_000)


def test_data_on_which_the_source_never_ends_is_passed_over():
    (comparison,) = po.check(schedule_of(control_flow.collatz, INTEGERS)).comparisons
    assert (comparison.data, comparison.error) == ("positive data", 0)


def test_a_kernel_that_never_ends_fails_the_check():
    f = defined("def f(x):\n out = []\n while x[0] == x[0]:\n  out.append(x[0])\n return out\n")
    with pytest.raises(po.CheckFailed, match=r"(?s)has not ended after .* statements.*--args"):
        po.check(schedule_of(f, FLOATS))


def test_sizes_shrink_where_data_makes_far_more_work():
    text = (
        "def f(x):\n for i in range(len(x)):\n  k = 0\n  while k * k < len(x) ** 3:\n   k += 1\n  x[i] = k\n"
    )
    report = po.check(schedule_of(defined(text), FLOATS).split("i", 2000))
    assert report.comparisons and "within one tile" in report.notes[-1]


def test_a_difference_inside_a_body_is_found():
    program = po.kernel(control_flow.insertion_sort).program(FLOATS)
    with pytest.raises(po.CheckFailed, match="does not match"):
        po.check(po.Schedule(dataclasses.replace(program, reference=lambda a: a[1:].sort())))


def test_the_report_names_lines_that_never_ran():
    f = defined("def f(x):\n for i in range(len(x)):\n  while x[i] > 1000:\n   x[i] /= 2\n")
    s = schedule_of(f, FLOATS)
    assert po.check(s).notes == ("no iteration of a loop reached line 4; try other arguments",)
    assert po.check(s, FLOATS * 5000).notes == ()


HALVING = """
def f(x):
    width = len(x)
    while width > 1:
        assert width % 2 == 0
        width //= 2
    for i in range(len(x)):
        x[i] += width
"""


@pytest.mark.parametrize(
    ("function", "args", "script"),
    [
        (growing_lists.next_greater, data_shapes.arguments(3), ""),
        (control_flow.tiles_of_any_width, (FLOATS, FLOATS.copy(), 2), 'split("i", 200)'),
        (defined(HALVING), (FLOATS,), ""),
    ],
    ids=["a list", "an array that only data indexes", "a power of two"],
)
def test_sizes_are_found_that_the_source_takes(function, args, script):
    assert po.check(schedule_of(function, *args).apply(script)).comparisons


def test_draws_that_nearly_cancel_are_allowed_their_rounding():
    text = (
        "def f(x):\n for i in range(len(x)):\n  x[i] = np.random.random() * 0.3 - np.random.random() * 0.7\n"
    )
    assert po.check(po.kernel(defined(text)).program(FLOATS), sizes=50_000).comparisons


def test_counts_leave_out_what_only_data_limits():
    counts = po.counts(po.kernel(control_flow.collatz).program(INTEGERS), 9)
    assert not counts.exact and counts.uncounted == ("S3", "S4")
    assert counts.instances["S1"] == counts.footprints["starts"].read == 9


def test_made_up_rows_are_not_empty():
    text = "def f(starts, at, X, y):\n for r in range(len(y)):\n  for k in range(starts[r], starts[r + 1]):\n"
    f = defined(text + "   for j in range(y.shape[1]):\n    y[r, j] += X[at[k], j]\n")
    assert po.check(schedule_of(f, INTEGERS, INTEGERS, np.ones((2, 2)), np.ones((2, 2)))).notes == ()


def test_a_timed_call_never_takes_what_the_last_one_left():
    def once(x):
        assert x[0] == 1
        x[0] = 0

    assert Trial([FLOATS], may_reuse=False).best(once, 0.002) > 0
