import numpy as np
import pytest

import polyopt as po
from tests.beside import assert_same, numbers, schedule_of

IN_C = "{ [i, j] -> C[i, j] }"
CALLS = [(numbers(n, n), numbers(n, n) + 1, numbers(n, n) + 2) for n in (7, 0, 1, 33)]


def product(A, B, C):
    n = len(A)
    for i in range(n):
        for j in range(n):
            s = 0.0
            for k in range(n):
                s += A[i, k] * B[k, j]
            C[i, j] = s


def scaled_update(A, B, C):
    n = len(A)
    for i in range(n):
        for j in range(n):
            s = 0.0
            for k in range(n):
                s += A[i, k] * B[k, j]
            C[i, j] = s + 2 * C[i, j]


def only_if_positive(A, B, C):
    n = len(A)
    for i in range(n):
        for j in range(n):
            s = 0.0
            for k in range(n):
                s += A[i, k] * B[k, j]
            if s > 0:
                C[i, j] = s


def all_but_the_diagonal(A, B, C):
    n = len(A)
    for i in range(n):
        for j in range(n):
            s = 0.0
            for k in range(n):
                s += A[i, k] * B[k, j]
            if i != j:
                C[i, j] = s
            else:
                A[i, j] = s


def read_after_the_store(A, B, C):
    n = len(A)
    for i in range(n):
        for j in range(n):
            s = A[i, j] + 1
            for k in range(n):
                s += A[k, j]
            C[i, j] = 3
            B[i, j] = s


def lu(A):
    n = len(A)
    for i in range(n):
        for j in range(i):
            w = A[i, j]
            for k in range(j):
                w -= A[i, k] * A[k, j]
            A[i, j] = w / A[j, j]
        for j in range(i, n):
            w = A[i, j]
            for k in range(i):
                w -= A[i, k] * A[k, j]
            A[i, j] = w


def test_a_sum_lives_in_its_result_and_the_copy_goes():
    schedule = schedule_of(product, *CALLS[0]).layout("s", IN_C)
    assert str(schedule).count("C[i, j]") == 2
    assert_same(product, schedule.distribute("j").reorder("k", "S1.j"), *CALLS)


@pytest.mark.parametrize(
    ("function", "text", "message"),
    [
        (scaled_update, IN_C, "A value of s would replace one of C that is still needed"),
        (only_if_positive, IN_C, "A value of s would replace one of C that is still needed"),
        (product, "{ [i, j] -> A[i, j] }", "A value of s would replace one of A that is still needed"),
        (read_after_the_store, IN_C, "A value of C would replace one of s that is still needed"),
        (all_but_the_diagonal, IN_C, "the final values of C would change"),
        (product, "{ [i, j] -> C[j, i] }", "the final values of C would change"),
        (product, "{ [i, j] -> C[i, j + 1] }", "the final values of C would change"),
        (product, "{ [i, j] -> C[i] }", "the layout gives 1 subscripts, but C has 2"),
    ],
)
def test_refusals(function, text, message):
    with pytest.raises(po.ScheduleError, match=message):
        schedule_of(function, *CALLS[0]).layout("s", text)


def test_the_types_must_agree():
    A, B, C = CALLS[0]
    with pytest.raises(po.ScheduleError, match="s holds float64, but C holds float32"):
        schedule_of(product, A, B, C.astype(np.float32)).layout("s", IN_C)


@pytest.mark.parametrize("function", [product, scaled_update, only_if_positive])
def test_auto_stores_in_place_unless_the_old_element_is_needed(function):
    schedule = po.auto(po.kernel(function).program(*CALLS[0]))
    assert ('layout("s"' in schedule.script) == (function is product)
    assert_same(function, schedule, *CALLS)


@pytest.mark.parametrize("n", [1, 67])
def test_lu_needs_less_scratch_than_its_argument(n):
    A = np.random.default_rng(0).random((n, n)) + n * np.eye(n)
    expected, kernel = A.copy(), po.kernel(lu, threads=1)
    lu(expected)
    kernel(A)
    np.testing.assert_allclose(A, expected, atol=1e-12)
    large = np.empty((1000, 1000))
    assert kernel.workspace_bytes(large) < large.nbytes / 2
