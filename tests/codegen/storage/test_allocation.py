"""Temporaries shrink to what is live, and still hold every value that is read."""

import islpy as isl
import numpy as np
import pytest

import polyopt as po
from polyopt.codegen.storage import folding
from tests.beside import assert_same, numbers, schedule_of, workspace
from tests.hard_cases import last_value


def window(A, B):
    T = np.empty(len(A))
    for i in range(len(A)):
        T[i] = 2 * A[i]
        if i >= 3:
            B[i] = T[i] - T[i - 3]


def backwards(A, B):
    T = np.empty(len(A))
    for i in range(len(A) - 1, -1, -1):
        T[i] = 2 * A[i]
        if i + 2 < len(A):
            B[i] = T[i] * T[i + 2]


def private(A, B):
    for i in range(len(A)):
        t = A[i] + 1
        A[i] = 2 * t
        B[i] = t * t


CALLS = [(numbers(n), numbers(n) + 1) for n in (5, 0, 1, 2, 3, 4, 17, 67)]
LONG = np.empty(100_000), np.empty(100_000)


@pytest.mark.parametrize(
    ("function", "script", "most_bytes"),
    [
        (window, "", 64),
        (window, 'split("i", 4).unroll("i_inner")', 128),
        (window, 'split("i", 8).vectorize("i_inner", 8)', 256),
        (window, 'split("i", 8).distribute("i_inner")', 256),
        (window, 'vectorize("i", 4)', 800_064),
        (window, 'distribute("i")', 800_064),
        (backwards, "", 64),
        (backwards, 'split("i", 5).distribute("i_inner")', 256),
        (private, 'vectorize("i", 4)', 64),
        (private, 'partition("i", 2)', 64),
        (private, 'partition("i", 2).parallel("S0_hi.i")', 64),
        (private, 'split("i", 4).distribute("i_inner")', 64),
    ],
)
def test_size_and_values(function, script, most_bytes):
    schedule = schedule_of(function, *CALLS[0]).apply(script)
    assert_same(function, schedule, *CALLS)
    assert workspace(schedule, *LONG) <= most_bytes


def grid(A, B):
    t = -1.0
    for i in range(len(A) - 1, -1, -1):
        for j in range(len(B)):
            t = A[i] * 2 + B[j, i]
            B[j, i] = t * t
    return t


def test_the_last_value_of_a_nest():
    calls = [(numbers(m), numbers(n, m)) for m, n in [(5, 19), (0, 3), (3, 0), (1, 1), (18, 2)]]
    schedule = po.auto(po.kernel(grid).program(*calls[0]))
    assert_same(grid, schedule, *calls)
    assert workspace(schedule, np.empty(500), np.empty((500, 500))) <= 8 * 500


def test_a_last_value_takes_one_cell():
    schedule = po.auto(po.kernel(last_value).program(np.arange(5), 5))
    assert "vectorize" in schedule.script
    assert_same(last_value, schedule, *[(np.arange(40), n) for n in (-1, 0, 1, 2, 33, 40)])
    assert workspace(schedule, np.arange(100_000), 100_000) <= 64


def interleaved(A, B):
    T = np.empty(2 * len(A))
    for i in range(len(A)):
        T[2 * i] = A[i]
        T[2 * i + 1] = A[i] + B[i]
    for i in range(len(A)):
        B[i] = T[2 * i] * T[2 * i + 1]


def halves(A, B):
    n = len(A)
    T = np.empty(2 * n)
    for _ in range(3):
        for i in range(n):
            T[i] = A[i]
            T[n + i] = A[i] + B[i]
        for i in range(n):
            B[i] = T[n - 1 - i] - T[n + i]


@pytest.mark.parametrize("function", [interleaved, halves])
def test_disjoint_uses_stay_within_the_declared_shape(function):
    schedule = schedule_of(function, *CALLS[0])
    assert_same(function, schedule, *CALLS)
    assert workspace(schedule, *LONG) <= 2 * LONG[0].nbytes + 64


def test_storage_is_left_unfolded_where_isl_fails(monkeypatch):
    def failing(*args):
        raise isl.Error("original tableau does not correspond to original basic map in isl_coalesce.c:3157")

    args = numbers(101), numbers(101)
    folded = workspace(schedule_of(window, *args), *args)
    monkeypatch.setattr(folding, "_live_together", failing)
    monkeypatch.setenv("POLYOPT_CACHE_BYTES", "0")
    assert workspace(schedule_of(window, *args), *args) > folded
    assert_same(window, schedule_of(window, *args), args)


def test_a_temporary_that_the_fixed_sizes_leave_unused():
    def counts(V, P, m):
        for i in range(1, m):
            for j in range(m):
                V[P[j]] += i

    args = numbers(3), np.zeros(3, np.int64), 1
    schedule = schedule_of(counts, *args).skew("j", "i").reorder("i", "j").rfactor("i")
    schedule = schedule.pad("V_partial_init.i", 4).distribute("V_partial_init.V_0")
    assert_same(counts, schedule.specialize(m=1), args)
