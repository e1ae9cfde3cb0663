"""A variable that no assignment has set raises where Python does, and nowhere else."""

import copy
import textwrap

import numpy as np
import pytest

import polyopt as po
from polyopt.model.expr import Guarded, walk
from tests.frontends.python.agreement import assert_same, defined, program

DATA = [[], [1.0], [-1.0], [-1.0, -2.0, -3.0], [-1.0, 2.0, -3.0], [1.0, -2.0, 3.0, 4.0], [*[-1.0] * 36, 5.0]]

# Whether these raise depends on the sizes alone, if at all.
WITHOUT_TESTS = {
    "constant": "if n == 0:\n gain = 2.0\nreturn a * gain",
    "chain": "if n == 0:\n k = 1\nelif n == 1:\n k = 2\nreturn k",
    "array": "if n > 0:\n t = a + a\nreturn t.sum()",
    "view": "if n > 0:\n t = a[1:]\nreturn len(t)",
    "tuple": "if n > 1:\n pair = (1.5, n)\nreturn pair[0]",
    "function": "if n:\n def g(x):\n  return x + 1\nreturn g(n)",
    "loop variable": "for i in range(2, len(a)):\n a[i] = 0\nreturn i",
    "inner loop": "for i in range(n, 3):\n for j in range(i):\n  t = j\n a[:] = t",
    "descending": "for i in range(len(a) - 1, -1, -1):\n if i == n:\n  t = a[i]\n if i < 1:\n  a[i] = t",
    "last iteration": "for i in range(len(a)):\n if i >= n:\n  a[i] = t\n t = i",
    "unused": "if n:\n t = 1\nt\nreturn 0",
    "helper": "def g(k):\n if k < 2:\n  t = 1.0\n return t\nfor i in range(len(a)):\n a[i] = g(i + n)",
    "closure": "def g():\n return t\nif n:\n t = 3\nreturn g()",
    "short circuit": "if n > 1:\n t = 3\nreturn n > 0 and t > 1",
    "both sides": "for x in a:\n if x > 0:\n  t = 1\n else:\n  t = 2\nreturn t",
    "same test": "for i in range(len(a)):\n x = a[i]\n if x > 0:\n  t = x * 2\n a[i] = t if x > 0 else 0",
    "same test outside": "c = a.sum() > 0\nif c:\n t = 2.0\nfor i in range(len(a)):\n if c:\n  a[i] = t",
    "jump": "for i in range(len(a)):\n if a[i] > 0:\n  if a[i] > 2:\n   continue\n  t = 1\n"
    " else:\n  t = 2\n a[i] = t",
}
WITH_TESTS = {
    "last above": "for i in range(len(a)):\n if a[i] > 0:\n  at = i\nreturn at",
    "constant": "if a.sum() > 0:\n gain = 2.0\nreturn a * gain",
    "array": "if a.sum() > 0:\n t = a + a\nreturn t",
    "unused": "if a.sum() > 0:\n t = 1\nu = t\nreturn 0",
    "fill forward": "for i in range(len(a)):\n if a[i] > 0:\n  last = a[i]\n a[i] = last",
    "update": "if a.sum() > 0:\n s = 0.0\nfor x in a:\n s += x",
    "read under data": "if n:\n t = 2.0\nfor i in range(len(a)):\n if a[i] > 0:\n  a[i] = t",
    "changed test": "for i in range(len(a)):\n if a[i] > 0:\n  t = 1\n a[i] += 2\n if a[i] > 0:\n  a[i] = t",
    "test changes in a loop": "c = a.sum()\nif c > 0:\n t = 1\nfor x in a:\n if c > 0:\n  n += t\n c += 2\n"
    "return n",
    "helper": "def g(x):\n if x > 0:\n  t = x\n return t\nfor i in range(len(a)):\n a[i] = g(a[i])",
    "helper twice": "def g(x):\n if x > 0:\n  t = x\n return t\nfor x in (4, 0):\n a[:] = g(x + a.sum())",
    "loop under data": "if a.sum() > 0:\n for i in range(n):\n  a[:] = i\nreturn i",
    "continue": "for x in a:\n if x < 0:\n  continue\n t = x\nreturn t",
    "unrolled": "for k in (0, 1):\n if a.sum() < k:\n  continue\n t = k\nreturn t",
    "argmax": "best = 0.0\nfor k in range(len(a)):\n if a[k] > best:\n  best = a[k]\n  at = k\nreturn at",
}


def function(body):
    return defined("def f(a, n):\n" + textwrap.indent(body, " "))


def has_tests(f):
    statements = program(f, np.zeros(3), 1).statements
    return any(isinstance(node, Guarded) for s in statements for node in walk(*s.expressions))


def assert_raises_as_python_does(f, schedule=""):
    kernel = po.kernel(f, schedule=schedule)
    for args in ((np.array(values), n) for values in DATA for n in range(3)):
        ours, theirs = copy.deepcopy(args), copy.deepcopy(args)
        try:
            expected = f(*theirs)
        except NameError:
            with pytest.raises(UnboundLocalError) as caught:
                kernel(*ours)
            assert isinstance(caught.value, po.ArgumentError)
        else:
            assert_same((kernel(*ours), ours), (expected, theirs))


@pytest.mark.parametrize("name", WITHOUT_TESTS)
def test_sizes_decide(name):
    f = function(WITHOUT_TESTS[name])
    assert not has_tests(f)
    assert_raises_as_python_does(f)


@pytest.mark.parametrize("name", WITH_TESTS)
def test_data_decides(name):
    f = function(WITH_TESTS[name])
    assert has_tests(f)
    assert_raises_as_python_does(f, schedule=None)


def test_the_error_names_the_variable_and_the_line():
    with pytest.raises(UnboundLocalError, match=r"(?s):5: at is read, but no assignment.*return at"):
        po.kernel(function(WITH_TESTS["last above"]), schedule="")(np.zeros(3), 0)


def test_a_search_stays_a_vector_loop():
    assert "vectorize" in po.auto(program(function(WITH_TESTS["argmax"]), np.zeros(3), 0)).script


def test_a_loop_tests_only_its_first_read():
    f = function("if a[0] > 0:\n gain = 2.0\nfor i in range(len(a)):\n a[i] *= gain")
    p = program(f, np.zeros(3), 0)
    assert p.by_name["gain_test"].domain.is_singleton()
    assert "vectorize" in po.auto(p).script
