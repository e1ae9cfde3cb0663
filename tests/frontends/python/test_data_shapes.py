"""Shapes that data decides, beside plain Python."""

import numpy as np
import pytest

import polyopt as po
from tests.beside import printed
from tests.c_runner import compile_many, needs_gcc
from tests.frontends.python import data_shapes, growing_lists
from tests.frontends.python.agreement import assert_same, defined, refusal
from tests.frontends.python.data_shapes import arguments

KERNELS = data_shapes.KERNELS | growing_lists.KERNELS
CALLS = [(40, 0), (0, 0), (1, 0), (1, 1), (2, 0), (17, 0), (17, 1), (17, 2), (67, 0)]


def agrees(function, candidate, calls=CALLS):
    for call in calls:
        ours, theirs = arguments(*call), arguments(*call)
        assert_same(candidate(*ours), function(*theirs))
        assert_same(ours, theirs)


@pytest.mark.sweep(one_in=2)
@pytest.mark.parametrize("name", KERNELS)
def test_agrees_with_python(name):
    schedule = po.auto(po.kernel(KERNELS[name]).program(*arguments(40)))
    agrees(KERNELS[name], po.compile(schedule))
    agrees(KERNELS[name], printed(schedule), CALLS[-3:])


@needs_gcc
def test_c_gives_the_caller_its_results():
    functions = [KERNELS[name] for name in ("table", "found_so_far", "survivors")]
    compiled = compile_many([po.Schedule(po.kernel(each).program(*arguments(40))) for each in functions])
    for pair in zip(functions, compiled, strict=True):
        agrees(*pair)


@pytest.mark.parametrize(
    ("body", "advice"),
    [
        ("p = list(k); return [p.pop() for _ in p]", "changes the length of its list"),
        (
            "p = [1]; t = p, 2\n for w in t[0]:\n  if w < k[0]: p.append(w + 1)",
            "changes the length of its list",
        ),
        ("row = [0] * len(k); return (lambda T: T[0][0])([row for _ in k])", "cannot be shared"),
        ("T = [x.reshape(-1) for _ in k]; T[0][0] = 1", "cannot be shared"),
        ("T = [[0] * len(k)] * len(k); T[0][0] = 1", "cannot be shared"),
    ],
)
def test_what_a_copy_would_change_is_refused(body, advice):
    assert advice in str(refusal(defined(f"def f(x, k):\n {body}"), *arguments(5)))


def test_a_list_of_floats_rounds_no_integer():
    kernel = po.kernel(defined("def f(n):\n p = [0.5]\n p.append(n)\n return p"), schedule="")
    assert kernel(2**53) == [0.5, 2**53]
    with pytest.raises(po.ArgumentError, match="would round this integer"):
        kernel(2**53 + 1)


@pytest.mark.parametrize("read", ["ones[k[0]]", "ones[k].sum()", "(ones[:, None] * x)[k[0], 0]"])
def test_a_subscript_of_an_array_with_no_memory_is_tested(read):
    function = defined(f"def f(x, k):\n ones = np.ones(len(x))\n return {read}")
    kernel, x = po.kernel(function, schedule=""), np.arange(1.0, 4.0)
    for place in -3, 2:
        assert kernel(x, np.array([place])) == function(x, np.array([place]))
    for place in -4, 3:
        with pytest.raises(IndexError):
            kernel(x, np.array([place]))
