"""Loops that data decides, beside plain Python."""

import copy
import pickle
import re
from unittest import mock

import numpy as np
import pytest

import polyopt as po
from tests.frontends.python.agreement import assert_same, defined
from tests.frontends.python.control_flow import KERNELS


@pytest.mark.sweep(one_in=2)
@pytest.mark.parametrize("name", KERNELS)
def test_agrees_with_python(name):
    function, arguments = KERNELS[name]
    rng = np.random.default_rng(1)
    compiled = po.compile(po.auto(po.kernel(function).program(*arguments(40, rng))))
    for size in 40, 0, 1, 2, 17, 33, 67:
        ours = arguments(size, rng)
        theirs = copy.deepcopy(ours)
        got, wanted = compiled(*ours), function(*theirs)
        results = (each if isinstance(each, tuple) else (each,) for each in (got, wanted))
        for one, other in (*zip(*results, strict=True), *zip(ours, theirs, strict=True)):
            if one is not None or other is not None:
                np.testing.assert_allclose(one, other, rtol=1e-9, atol=1e-13)


def scheduled(name):
    function, arguments = KERNELS[name]
    return po.auto(po.kernel(function).program(*arguments(40, np.random.default_rng(1))))


@pytest.mark.parametrize(
    ("name", "lines"),
    [
        ("sparse_rows", ["for row in .*# parallel", "for at in .*# vector"]),
        ("sparse_total", ["parallel; partial sum of total per thread"]),
        ("escape_in_a_helper", ["for y in .*# parallel", "for x in .*# vector"]),
        ("counter_after_break", ["# parallel", "# vector"]),
        ("stack_for_each_row", ["for r in .*# parallel"]),
        ("relaxation", [r"while change > tolerance:.*(\n.*)*# parallel(.*\n)*.*# vector"]),
        ("counts_with_while", ["# vector"]),
        ("normalised_rows", [r"if is_apart != 0:\n +for row in .*# parallel"]),
        ("sorted_segments", [r"if is_apart != 0:\n +for row in .*# parallel"]),
    ],
)
def test_the_loops_round_and_inside_are_scheduled(name, lines):
    printed = str(scheduled(name))
    assert all(re.search(line, printed) for line in lines), printed


@pytest.mark.parametrize("name", ["normalised_rows", "sorted_segments", "sparse_total"])
@mock.patch("polyopt.codegen.passes.threads.LEAST_WORK_FOR_THREADS", 0)
def test_threads_give_pythons_result(name, monkeypatch):
    monkeypatch.setenv("POLYOPT_CACHE_BYTES", "0")
    function, arguments = KERNELS[name]
    compiled = po.compile(scheduled(name), threads=4)
    for size in 400, 61:
        ours = arguments(size, np.random.default_rng(2))
        theirs = copy.deepcopy(ours)
        assert_same((compiled(*ours) or 0, ours), (function(*theirs) or 0, theirs), rtol=1e-12)


class Refusal(Exception):
    def __init__(self, message, code):
        super().__init__(message)


@pytest.mark.parametrize("raised", [ValueError, IndexError, RuntimeError, np.linalg.LinAlgError, Refusal])
def test_raises_on_data(raised):
    text = "def f(x):\n for v in x:\n  if v < 0:\n   raise Raised('below {zero}', 3)\n return x.sum()\n"
    kernel = po.kernel(defined(text, Raised=raised))
    assert kernel(np.ones(37)) == 37
    with pytest.raises(raised, match=re.escape("4: below {zero}")) as caught:
        kernel(np.arange(37.0) - (np.arange(37) == 20) * 99)
    assert isinstance(pickle.loads(pickle.dumps(caught.value)), raised)
    assert isinstance(caught.value, po.ArgumentError)


def test_asserts_on_data():
    kernel = po.kernel(defined("def f(x, tolerance):\n assert tolerance > 0\n x += tolerance\n"))
    x = np.zeros(3)
    with pytest.raises(AssertionError, match="tolerance > 0"):
        kernel(x, -1.0)
    kernel(x, 2.0)
    assert x.tolist() == [2, 2, 2]


def test_a_variable_of_a_loop_that_never_ran_is_unassigned():
    kernel = po.kernel(defined("def f(x):\n for i in range(x[0]):\n  if x[i] > 5:\n   break\n return i\n"))
    assert kernel(np.array([3, 9, 0])) == 1
    with pytest.raises(UnboundLocalError):
        kernel(np.array([0, 9, 0]))


@pytest.mark.parametrize("value", ["x.min()", "(x + y).sum()", "x.reshape(2, 2)[0, 0]"])
def test_a_shape_matters_only_on_the_path_that_data_takes(value):
    kernel = po.kernel(defined(f"def f(x, y):\n if y[0] > 5:\n  return {value}\n return -1.0"))
    assert kernel(np.ones(0), np.ones(4)) == -1
    assert kernel(np.ones(4), np.full(4, 9.0)) in (1, 40)
    with pytest.raises(ValueError, match=r":3: "):
        kernel(np.ones(0), np.full(4, 9.0))


def test_a_remainder_that_is_not_reached_outside_the_assumed_sizes():
    body = " for i in range(len(a)):\n  a[i] += a[3:k].sum()\n  b[k % len(b)] += 1"
    kernel = po.kernel(defined(f"def f(a, b, k):\n{body}"))
    assert kernel(np.ones(0), np.ones(0), 5) is None
    with pytest.raises(ZeroDivisionError):
        kernel(np.ones(7), np.ones(0), 5)
