"""Functions that call themselves."""

import numpy as np
import pytest

import polyopt as po
from tests.frontends.python.agreement import agrees, data, defined, refusal


def bezout(a, b):
    if b == 0:
        return a, 1, 0
    divisor, x, y = bezout(b, a % b)
    return divisor, y, x - a // b * y


def is_free(columns, row, column):
    return all(abs(columns[earlier] - column) not in (0, row - earlier) for earlier in range(row))


def queens(columns, row=0):
    if row == len(columns):
        return 1
    count = 0
    for column in range(len(columns)):
        if is_free(columns, row, column):
            columns[row] = column
            count += queens(columns, row + 1)
    return count


def doubled_halves(a):
    if len(a) > 1:
        doubled_halves(a[: len(a) // 2])
        a += a[0]
        doubled_halves(a[len(a) // 2 :])


def in_order(a):
    if len(a) <= 1:
        return a
    return np.concatenate((in_order(a[a < a[0]]), a[a == a[0]], in_order(a[a > a[0]])))


def folded(A):
    if len(A) <= 1:
        return A.copy()
    own = A[:1] * 2
    rest = folded(A[1::2])
    own += rest
    return own


def depth(n):
    return 0 if n == 0 else 1 + depth(n - 1)


def test_numbers_and_tuples():
    agrees(bezout, (240, 46), (7, 0), (0, 7), (-13, 89))


def weighted(a, n, step=-1):
    if n == 0:
        a[1] += 1
        return 1.0
    total = 0.0
    for x in a * 2:
        total += x * weighted(a, n + step)
    return total


def clipped(a, n):
    if n == 0:
        a[1] += 1
        return 1.0
    return (a + 1).clip(-99, clipped(a, n - 1) + 99).sum()


@pytest.mark.parametrize("function", [weighted, clipped])
def test_what_was_evaluated_before_a_call_keeps_its_value(function):
    agrees(function, (data(3), 2))


def test_backtracking():
    assert [po.kernel(queens)(np.zeros(n, int), 0) for n in (1, 3, 6)] == [1, 0, 4]


@pytest.mark.parametrize(("function", "row"), [(doubled_halves, ()), (in_order, ()), (folded, (3,))])
def test_arrays(function, row):
    agrees(function, *[(data(n, *row),) for n in (0, 1, 2, 13)])


def test_depth_is_not_limited_by_the_threads_stack():
    kernel = po.kernel(depth)
    assert kernel(1_000_000) == 1_000_000
    with pytest.raises(RecursionError):
        kernel(-1)


@pytest.mark.parametrize(
    ("body", "advice"),
    [
        (
            "b = a.copy()\n f(b, n - 1)\n a[0] = b[0] + 1",
            "is changed in place while recursive calls share it",
        ),
        (
            "own = [n]\n f(a, n - 1)\n own.append(1)\n a[0] = len(own)",
            "make arrays and lists before the recursion",
        ),
        ("a[0] = len([f(a, i) for i in range(n)])", "give it a statement of its own"),
        ("g(a, n - 1)\ndef g(a, n):\n f(a, n)", "merge them into one"),
        ("f(a * 1j, n - 1)\n a[0] = 1", "differs in its sort or type"),
    ],
)
def test_refusals(body, advice):
    assert advice in str(refusal(defined(f"def f(a, n):\n if n == 0: return\n {body}\n"), data(3), 2))
