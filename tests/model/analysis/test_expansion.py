import numpy as np
import pytest

import polyopt as po
from polyopt.model.analysis.expansion import expand
from polyopt.model.program import Role
from tests.beside import assert_same, numbers, schedule_of
from tests.hard_cases import last_value


def expansion(function, *args):
    arrays = expand(po.kernel(function).program(*args)).arrays.values()
    return {array.name: array.expanded for array in arrays if array.role is Role.TEMPORARY}


def test_an_accumulator_is_private_to_the_loops_round_it():
    def matmul(A, B, C):
        for i in range(len(A)):
            for j in range(B.shape[1]):
                s = 0.0
                for k in range(len(B)):
                    s += A[i, k] * B[k, j]
                C[i, j] = s

    calls = [(numbers(m, p), numbers(p, n), numbers(m, n)) for m, n, p in [(5, 7, 3), (2, 2, 0)]]
    assert expansion(matmul, *calls[0]) == {"s": 2}
    assert_same(
        matmul, schedule_of(matmul, *calls[0]).tile({"i": 2, "k": 2, "j": 4}).parallel("i_outer"), *calls
    )


def test_each_web_is_an_array():
    def reuse(A, B):
        for i in range(len(A)):
            t = A[i] + 1
            A[i] = t * t
        t = 0.0
        for j in range(len(B)):
            t = 2 * t + B[j]
            B[j] = t

    call = numbers(5), numbers(4)
    assert expansion(reuse, *call) == {"t": 1, "t_2": 0}
    assert_same(reuse, schedule_of(reuse, *call).parallel("i"), call)


def test_a_local_array_gains_only_what_its_subscripts_lack():
    def rows(A):
        row = np.empty(A.shape[1])
        for i in range(len(A)):
            for j in range(len(row)):
                row[j] = A[i, j]
            for k in range(len(row)):
                A[i, k] = row[len(row) - 1 - k]

    assert expansion(rows, numbers(3, 4)) == {"row": 1}
    assert_same(rows, schedule_of(rows, numbers(3, 4)).parallel("i"), (numbers(3, 4),))
    assert_same(rows, schedule_of(rows, numbers(3, 4)).distribute("i"), (numbers(3, 4),))


def test_a_guarded_write_keeps_the_old_value():
    def hold(A):
        t = 0.0
        for i in range(len(A)):
            if A[i] > 0:
                t = A[i]
            A[i] = t

    assert expansion(hold, numbers(9)) == {"t": 0}
    assert not schedule_of(hold, numbers(9)).is_legal('parallel("i")')


@pytest.mark.parametrize("step", ['parallel("i")', 'reverse("i")', 'vectorize("i")', 'distribute("i")'])
def test_the_last_value_survives(step):
    calls = [(numbers(9, dtype=np.int64), n) for n in (9, 0, 1, -2)]
    assert_same(last_value, schedule_of(last_value, *calls[0]).apply(step), *calls)


def test_the_last_value_of_several_statements_and_loops():
    def last(A, out):
        t = -1.0
        for i in range(len(A)):
            for j in range(i % 3, A.shape[1], 2):
                t = A[i, j]
                for k in range(j):
                    t += 1
                A[i, j] = t
            out[i] = 5
        out[0] += t

    calls = [(numbers(m, n), numbers(m + 1)) for m, n in [(5, 6), (3, 2), (0, 1), (2, 0), (6, 1)]]
    assert_same(last, schedule_of(last, *calls[0]).reverse("i").reverse("j"), *calls)


def test_a_temporary_in_a_subscript_of_another():
    def lookup(A, B):
        table = np.empty(3)
        for i in range(len(A)):
            for k in range(3):
                table[k] = k * i
            at = A[i] % 3
            B[i] = table[at]

    call = numbers(7, dtype=np.int64), numbers(7)
    assert_same(lookup, schedule_of(lookup, *call).parallel("i"), call)


def inside_a_branch(A, B):
    for i in range(len(A)):
        if A[i] > 0:
            t = 0.0
            for k in range(i):
                t += A[k]
            if t > 1:
                t -= 5
                B[i] = t
            B[i] += t


def on_both_sides(A, B):
    t = 0.0
    for i in range(len(A)):
        if A[i] > -3:
            if A[i] > 0:
                t = A[i]
                B[i] = 1
            else:
                t = 7.0
            B[i] += t


def from_an_earlier_branch(A, B):
    t = 0.0
    for i in range(len(A)):
        if A[i] > 0:
            t = A[i]
            B[i] = t
        else:
            B[i] = t


def before_it_is_set(A, B):
    t = 0.0
    for i in range(len(A)):
        if A[i] > 0:
            B[i] = t
            t = A[i]


def under_a_flag_that_changes(A, B):
    t = 0.0
    for i in range(len(A)):
        for k in range(2):
            if A[i] > k:
                if k == 1:
                    t = A[i]
                B[i] += t


@pytest.mark.parametrize(
    ("function", "is_private"),
    [
        (inside_a_branch, True),
        (on_both_sides, True),
        (from_an_earlier_branch, False),
        (before_it_is_set, False),
        (under_a_flag_that_changes, False),
    ],
)
def test_a_temporary_that_is_only_read_where_a_branch_wrote_it(function, is_private):
    call = numbers(29), numbers(30)
    s = schedule_of(function, *call)
    assert s.is_legal('parallel("i")') == is_private
    assert_same(function, s.reverse("i").parallel("i") if is_private else s, call)


def test_past_its_budget_a_temporary_stays_as_it_is(monkeypatch):
    monkeypatch.setattr("polyopt.model.analysis.expansion.OPERATIONS_PER_ARRAY", 1)
    monkeypatch.setattr("polyopt.model.analysis.expansion.OPERATIONS_PER_ACCESS", 1)
    call = numbers(9, dtype=np.int64), 9
    with pytest.warns(po.FallbackWarning, match="too intricate to follow"):
        s = schedule_of(last_value, *call)
        assert_same(last_value, s, call)
    assert not s.is_legal('parallel("i")')


@pytest.mark.filterwarnings("error")
def test_a_sum_over_an_intricate_domain_is_still_private():
    def transposed(X, W, Y):
        for y in range(Y.shape[0]):
            for x in range(Y.shape[1]):
                total = 0.0
                for c in range(len(X)):
                    for u in range(4):
                        for v in range(4):
                            row, column = y + 1 - u, x + 1 - v
                            if row % 2 == 0 and column % 2 == 0:
                                if 0 <= row // 2 < X.shape[1] and 0 <= column // 2 < X.shape[2]:
                                    total += X[c, row // 2, column // 2] * W[c, u, v]
                Y[y, x] = total

    args = numbers(2, 3, 4), numbers(2, 4, 4), numbers(9, 8)
    assert_same(transposed, schedule_of(transposed, *args).parallel("y", "x"), args)
