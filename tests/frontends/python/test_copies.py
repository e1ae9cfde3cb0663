"""A copy stands for a second name only where no iteration can tell."""

import numpy as np
import pytest

import polyopt as po
from tests.beside import printed
from tests.frontends.python.agreement import defined, program, refusal

ARRAYS, LISTS = "x + 1, x * 2, x * 3", "[1], [2], [3]"


def looping(start, *body):
    lines = [f"a, b, c = {start}", "s = 0", "for i in range(len(x)):", *(f" {line}" for line in body)]
    return defined("\n ".join(["def f(x):", *lines, "return s + a[0]"]))


@pytest.mark.parametrize(
    "parts",
    [
        (ARRAYS, "a[0] += 1", "s += b[0]", "a = a * 2", "b = a"),
        (ARRAYS, "b[0] += 1", "s += a[0]", "a = a * 2", "b = a"),
        (ARRAYS, "s += b[0]", "a = x * i", "b = a", "a[0] += 1"),
        (ARRAYS, "a[0] += 1", "s += c[0]", "a = x * i", "b = a", "c = b"),
        (ARRAYS, "b[0] += 1", "if b[1] > 9: break", "a = b * 2", "b = a"),
        (ARRAYS, "a = b", "a[0] += 7", "b = x if i == 1 else x + 3"),
        (LISTS, "a.append(5)", "s += sum(b)", "a = [i]", "b = a"),
    ],
)
def test_a_change_that_the_next_iteration_would_see_is_refused(parts):
    assert "two names" in str(refusal(looping(*parts), np.arange(4)))


@pytest.mark.parametrize(
    "parts",
    [
        (ARRAYS, "a[0] += 1", "b = a * 2", "a = b"),
        (ARRAYS, "if b[1] > 9: break", "b[0] += 1", "a = b * 2", "b = a"),
        (ARRAYS, "s += b[0]", "a = a * 2", "a[0] += 1", "b = a"),
        (ARRAYS, "a = a[i % 2 :]", "a[0] += 7", "s += a.sum()"),
    ],
)
def test_a_change_that_nothing_sees_is_taken(parts):
    function = looping(*parts)
    assert printed(po.Schedule(program(function, np.arange(4))))(np.arange(4)) == function(np.arange(4))


def test_a_change_to_a_copy_of_a_copy_is_refused():
    def f(a, b):
        x = a if a[0] > 0 else b.copy()
        y = x if a[1] > 0 else np.zeros(len(a))
        y[0] += 1

    assert "two names" in str(refusal(f, np.ones(3), np.ones(3)))


def test_a_variable_that_starts_as_an_argument_can_change_once_it_has_another_array():
    def f(a):
        x = before = a
        for _ in range(3):
            before = x
            x = x * 2
            x[0] = 0
        return x - before

    ours = np.ones(3)
    assert po.kernel(f)(ours).tolist() == [0, 4, 4] and ours.tolist() == [1, 1, 1]
