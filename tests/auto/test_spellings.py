"""Spellings of one computation meet before the walk."""

import numpy as np
import pytest

import polyopt as po
from polyopt.auto.normalise.inlining import prepare_producers
from polyopt.auto.normalise.updates import normalise_updates
from polyopt.auto.plan import Options, Plan
from tests.beside import assert_same, numbers, schedule_of


def normal_form(function, *args, strict_fp=False):
    plan = Plan(schedule_of(function, *args, strict_fp=strict_fp), Options())
    normalise_updates(plan)
    prepare_producers(plan)
    return plan.schedule


def statements(schedule):
    return [line.partition("  #")[0].strip() for line in str(schedule).splitlines() if "  # S" in line]


def matrices(count, dtype=np.float64):
    return [tuple(numbers(count, n, n, dtype=dtype)) for n in (7, 0, 1)]


def named(A, B, C):
    for i in range(len(A)):
        for j in range(len(A)):
            for k in range(len(A)):
                old, new = C[i, j], A[i, k] + B[k, j]
                C[i, j] = new if new < old else old


def hoisted(A, B, C):
    for i, row in enumerate(A):
        for k, a in enumerate(row):
            for j in range(len(A)):
                if C[i, j] > a + B[k, j]:
                    C[i, j] = a + B[k, j]


def in_a_scalar(A, B, C):
    for i in range(len(A)):
        for j in range(len(A)):
            best = C[i, j]
            for k in range(len(A)):
                cost = A[i, k] + B[k, j]
                if cost <= best:
                    best = cost
            C[i, j] = best


def by_rows(A, B, C):
    for i in range(len(A)):
        for k in range(len(A)):
            costs = A[i, k] + B[k]
            C[i] = np.where(costs < C[i], costs, C[i])


@pytest.mark.parametrize("function", [named, hoisted, in_a_scalar, by_rows])
def test_min_plus_products(function):
    s = normal_form(function, *matrices(3)[0])
    assert statements(s) == ["C[i, j] = min(C[i, j], A[i, k] + B[k, j])"]
    assert_same(function, s, *matrices(3))


def test_nested_guards_become_one_contraction():
    def positive(A, B, C):
        for i in range(len(A)):
            for j in range(len(A)):
                for k in range(len(A)):
                    if A[i, k] > 0 and B[k, j] > 0:
                        cost = A[i, k] + B[k, j]
                        if cost < C[i, j]:
                            C[i, j] = cost

    s = po.auto(po.kernel(positive).program(*matrices(3)[0]))
    assert any("is a contraction" in reason for reason in s.reasons)
    assert_same(positive, s, *matrices(3))


def test_a_pivot_that_the_loop_overwrites_is_not_forwarded():
    def paths(D):
        for k in range(len(D)):
            for i in range(len(D)):
                first = D[i, k]
                for j in range(len(D)):
                    if first + D[k, j] < D[i, j]:
                        D[i, j] = first + D[k, j]

    s = normal_form(paths, *matrices(1)[0])
    assert statements(s) == ["first = D[i, k]", "D[i, j] = min(D[i, j], first + D[k, j])"]
    assert_same(paths, s, *matrices(1))


def test_sums_in_a_tuple_are_reductions():
    def moments(x):
        first, second = 0.0, 0.0
        for value in x:
            first, second = first + value, second + value * value
        return first, second

    s = po.auto(po.kernel(moments).program(numbers(3)))
    assert "vectorize" in s.script
    assert_same(moments, s, (numbers(37),), (numbers(0),))


def plain_sweep(A, B):
    for i in range(1, len(A)):
        for j in range(1, len(A)):
            A[i, j] = min(A[i - 1, j - 1] + B[i, 0], A[i - 1, j], A[i, j - 1])


def sweep_by_steps(A, B):
    for i in range(1, len(A)):
        b = B[i, 0]
        for j in range(1, len(A)):
            best = A[i - 1, j - 1]
            best += b
            if A[i - 1, j] < best:
                best = A[i - 1, j]
            if best > A[i, j - 1]:
                best = A[i, j - 1]
            A[i, j] = best


def sweep_in_registers(A, B):
    for i in range(1, len(A)):
        left, corner = A[i, 0], A[i - 1, 0]
        for j in range(1, len(A)):
            up = A[i - 1, j]
            left = min(corner + B[i, 0], up, left)
            A[i, j] = left
            corner = up


@pytest.mark.parametrize("function", [sweep_by_steps, sweep_in_registers])
def test_recurrences(function):
    s = normal_form(function, *matrices(2)[0], strict_fp=True)
    assert statements(s) == statements(schedule_of(plain_sweep, *matrices(2)[0]))
    assert_same(function, s, *matrices(2))


def test_a_window_of_scalars_becomes_subscripts():
    def bends(x, y):
        a, b = x[0], x[1]
        for i in range(2, len(x)):
            c = x[i]
            y[i] = a - 2 * b + c
            a, b = b, c

    s = normal_form(bends, numbers(9), numbers(9))
    assert statements(s) == ["y[i] = x[i - 2] - 2.0 * x[i - 1] + x[i]"]
    assert_same(bends, s, (numbers(9), numbers(9)), (numbers(2), numbers(2)))


def test_a_carried_value_that_its_array_has_lost_stays_a_scalar():
    def differences(x):
        previous = x[0]
        for i in range(1, len(x)):
            current = x[i]
            x[i] = current - previous
            previous = current

    assert_same(differences, normal_form(differences, numbers(9)), (numbers(9),))


def test_dot_products_of_a_substitution_are_taken_in_place():
    def solve(L, B):
        for j in range(len(B)):
            for i in range(len(L)):
                B[i, j] = (B[i, j] - L[i, :i] @ B[:i, j]) * L[i, i]

    s = normal_form(solve, *matrices(2)[0])
    assert statements(s) == ["B[i, j] -= L[i, k] * B[k, j]", "B[i, j] *= L[i, i]"]
    assert_same(solve, s, *matrices(2))
    assert "seed_sum" not in normal_form(solve, *matrices(2)[0], strict_fp=True).script


def test_a_fault_is_not_moved_under_a_guard():
    def looks_up(x, at):
        total = 0.0
        for i in range(len(at)):
            for j in range(at.shape[1]):
                value = x[at[i, j]]
                if at[i, j] < 3:
                    total += value
        return total

    with pytest.raises(IndexError):
        po.kernel(looks_up)(numbers(3), np.full((2, 2), 5))


def test_slices_that_share_a_sum_share_their_loops():
    def taps(h, x, y):
        n = y.shape[1]
        for k in range(len(h)):
            y[0] += h[k] * x[k : k + n]
            y[1] -= h[k] * x[k : k + n]

    args = numbers(5), numbers(23), numbers(2, 19)
    s = normal_form(taps, *args)
    assert len(s.loops) == 2
    assert_same(taps, s, args)


def test_a_product_with_the_tail_of_a_matrix_is_a_contraction():
    def gram(X, C):
        for i in range(len(C)):
            C[i:, i] = C[i, i:] = X[:, i] @ X[:, i:]

    s = po.auto(po.kernel(gram).program(*matrices(2)[0]))
    assert any("is a contraction" in reason for reason in s.reasons)
    assert_same(gram, s, *matrices(2))
