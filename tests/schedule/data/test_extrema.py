import numpy as np
import pytest

import polyopt as po
from tests.beside import assert_same, numbers, schedule_of


def item_first(A, best):
    for i in range(len(A)):
        for j in range(A.shape[1]):
            best[i] = max(A[i, j], best[i])


def unless_better(A, best):
    for i in range(len(A)):
        low = best[i]
        for value in A[i, ::-1]:
            if low <= value:
                continue
            low = value
        best[i] = low + 1


@pytest.mark.parametrize("function", [item_first, unless_better])
def test_a_nan_anywhere_gives_the_sources_answer(function):
    A, best = numbers(6, 37) * np.arange(37), numbers(6)
    A[1, 0] = A[2, 20] = A[3, -1] = A[5, 30] = best[4:] = np.nan
    s = po.auto(po.kernel(function).program(A, best))
    assert "speculate" in s.script and "vectorize" in s.script
    assert_same(function, s, (A, best), (A[:, :0], best), (A[:, :1].copy(), best))
    assert "speculate" not in po.auto(s.program, strict_fp=True).script


def test_refusals():
    def clearing(A, best):
        for j in range(len(A)):
            best[0] = max(A[j], best[0])
            A[j] = 0

    s = schedule_of(clearing, numbers(3), numbers(1))
    with pytest.raises(po.IllegalTransform, match="changes its items"):
        s.speculate("S0")
    with pytest.raises(po.ScheduleError, match="S1 is no `m = max"):
        s.speculate("S1")


def by_index(A, places):
    for i in range(len(A)):
        at = places[i]
        for j in range(A.shape[1]):
            if abs(A[i, at]) <= abs(A[i, j]):
                at = j
        places[i] = at


def last_negative(A, places):
    for i in range(len(A)):
        for j in range(A.shape[1] - 1, -1, -1):
            if A[i, j] < -3:
                places[i] = j


def marked(A, places):
    for i in range(len(A)):
        for j in range(A.shape[1]):
            if A[i, j] < -3:
                places[i] = 7


def starts_itself(A, places):
    for i in range(len(A)):
        best = 9.0
        for j in range(A.shape[1]):
            item = A[i, j] - 9
            if j == 0 or item > best:
                best = item
        places[i] = best < -5


@pytest.mark.parametrize("function", [by_index, last_negative, marked, starts_itself])
def test_searches_become_reductions(function):
    A, places = numbers(6, 37), np.array([0, 5, -1, 8, 36, 20])
    A[0], A[1, 5], A[2, 0] = 1, np.nan, np.nan
    s = po.auto(po.kernel(function).program(A, places))
    assert "partial" in str(s)
    assert_same(function, s, (A, places), (A[:, :0], places))


def test_carry_best_keeps_the_error_of_a_bad_start():
    with pytest.raises(IndexError):
        po.kernel(by_index)(numbers(1, 37), np.array([37]))
