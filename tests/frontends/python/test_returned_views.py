"""Results share memory with the arguments, and with each other, as they do in Python."""

import gc
import sys
import textwrap

import numpy as np
import pytest

import polyopt as po
from tests.frontends.python.agreement import assert_same, data, defined, program

BODIES = [
    "return a[1:-1]",
    "return a.T",
    "return a[n], a[:, -n], a[n, 1]",
    "return a[::-1, n::2], 3",
    "return a[:n, None], a[n, 1, ...]",
    "return a[:4].reshape(2, 2, -1)",
    "return a[np.argmax(a[:, 0])]",
    "return a if n > 1 else b",
    "if n > 1:\n return a[:, ::-1]\nreturn a.copy()",
    "if a[0, 0] > n:\n return a\nreturn a / 2",
    "x = b\nif a[0, 0] > n:\n x = a\nreturn x[1:]",
    "for _ in range(n):\n a = a + 1\nreturn a",
    "for i in range(n):\n if b[i, 0] > 0:\n  a = a + 1\nreturn a",
    "for _ in range(n):\n b[:] = a + 1\n a, b = b, a\nreturn a",
    "t = a + b\nreturn t, t[1:]",
    "t = a + b\nreturn t, t",
    "t = np.zeros_like(a)\nt[n] = 1\nreturn t[:-1], t[1:].T",
    "t = a + b\nreturn t[1:], t.copy()",
    "new = a + 1\nold = b + 1\nfor _ in range(n):\n old = new\n new = new * 2\nreturn old, new",
    "x = a + 0\ny = x\nfor _ in range(n):\n x = x + 1\nreturn y, x",
    "last = a\nfor _ in range(n):\n last = a\n a = a * 2\nreturn last, a",
    "x, y = a + 0, b + 0\nfor i in range(n):\n x = x + 1\n if i == 0 and n > 1:\n  y = x\nreturn y, x",
    "x, y = a + 0, b + 0\nfor i in range(n):\n x = x + 1\n y = x\nreturn y, x",
    "x, y = a[0] + 0, b[0] + 0\nfor i in range(n + 1):\n t = np.cumsum(a[i])\n"
    " if i < 1:\n  x = t\n else:\n  y = t\n"
    "return x, y",
]


def function(body):
    return defined("def f(a, b, n):\n" + textwrap.indent(body, " "))


def after_writes(f, *args):
    """The arguments and the results, once each result has been changed in place."""
    results = f(*args)
    results = results if isinstance(results, tuple) else (results,)
    for number, result in enumerate(results):
        if isinstance(result, np.ndarray):
            result += 100 + number
    return args, results


@pytest.mark.parametrize("body", BODIES)
def test_writes_go_where_they_do_in_python(body):
    f = function(body)
    kernel = po.kernel(f, schedule="")
    for n in range(4):  # the first call goes through the binder, and the others through the native entry
        for seed in range(3):
            ours, theirs = ((data(5, 4, seed=seed), data(5, 4, seed=9), n) for _ in range(2))
            assert_same(after_writes(kernel, *ours), after_writes(f, *theirs))


def test_views_of_any_layout_and_of_slices_that_are_clamped():
    f = function("return a[n:-1, ::-2]")
    kernel = po.kernel(f, schedule="")
    for make in (lambda: data(5, 4).T, lambda: data(9, 8)[::-2, 1::3], lambda: data(0, 3)):
        for n in (1, 1, -2, 7):
            assert_same(after_writes(kernel, make(), 0, n), after_writes(f, make(), 0, n))


def test_a_view_keeps_its_array_alive_and_read_only():
    kernel, a = po.kernel(function("return a[1:]"), schedule=""), np.arange(5.0)
    a.flags.writeable = False
    views = [kernel(a, 0, 0) for _ in range(3)]
    assert not any(view.flags.writeable for view in views)
    count = sys.getrefcount(a)
    for _ in range(10):
        kernel(a, 0, 0)
    assert sys.getrefcount(a) == count
    del a
    gc.collect()
    assert all(view.tolist() == [1, 2, 3, 4] for view in views)


def test_out_gets_a_copy():
    a, out = np.arange(5.0), np.zeros(4)
    compiled = po.compile(program(function("return a[1:]"), a, 0, 0))
    assert compiled(a, 0, 0, out=out) is out and out.tolist() == [1, 2, 3, 4]
    assert np.shares_memory(compiled(a, 0, 0), a)


@pytest.mark.parametrize("body", [BODIES[3], BODIES[4], BODIES[6], BODIES[9], BODIES[16]])
def test_the_python_text_returns_the_same_views(body):
    f, namespace = function(body), {}
    exec(po.Schedule(program(f, data(5, 4), data(5, 4), 1)).emit("loops"), namespace)
    for seed in range(3):
        ours, theirs = ((data(5, 4, seed=seed), data(5, 4), 1) for _ in range(2))
        assert_same(after_writes(namespace["f"], *ours), after_writes(f, *theirs))


def test_a_view_that_cannot_be_rebuilt_is_read_only():
    f = function("best = a[0]\nfor row in a:\n if row[0] > best[0]:\n  best = row\nreturn best")
    kernel, a = po.kernel(f, schedule=""), np.arange(6.0).reshape(3, 2)
    for _ in range(2):
        result = kernel(a, 0, 0)
        assert result.tolist() == [4, 5] and not result.flags.writeable


def test_a_flat_argument_can_be_returned_in_part():
    f = function("for i in range(2):\n for j in range(n):\n  a[i * n + j] = i\nreturn a[:2]")
    assert_same(after_writes(po.kernel(f), np.ones(7), 0, 3), after_writes(f, np.ones(7), 0, 3))
