import numpy as np
import pytest

import polyopt as po
from tests.beside import assert_same, numbers, schedule_of


def loops(A, B, v, y):
    for i in range(len(A)):
        for j in range(len(B)):
            for k in range(len(v)):
                y[i] -= A[i, j] * B[j, k] * v[k]


def operators(A, B, v, y):
    y += A @ B @ v


def einsum(A, B, v, y):
    return np.einsum("ij,jk,k->i", A, B, v)


def scalars(A, B, v, y):
    for i in range(len(A)):
        total = 0.0
        for j in range(len(B)):
            a = 2 * A[i, j]
            row = 0.0
            for k in range(len(v)):
                row += B[j, k] * v[k]
            total += a * row
        y[i] = total


def sandwich(A, B, v, y):
    return y @ (-(A @ B) / 4) @ v


def arguments(m, n, p, dtype=np.float64):
    return tuple(numbers(*shape, dtype=dtype) for shape in [(m, n), (n, p), (p,), (m,)])


CALLS = [arguments(*sizes) for sizes in [(7, 5, 19), (0, 2, 3), (2, 0, 3), (2, 3, 0), (1, 1, 1)]]


def depth(schedule):
    nest = schedule.nest
    return max(len(s.iterators) for s in nest.program.statements if s.name not in nest.rare)


@pytest.mark.sweep(one_in=2)
@pytest.mark.parametrize("function", [loops, operators, einsum, scalars, sandwich])
def test_auto_takes_a_loop_out_of_each_spelling(function):
    s = po.auto(po.kernel(function).program(*CALLS[0]))
    assert depth(s) == 2
    assert_same(function, s, *CALLS)
    assert "reassociate" not in po.auto(s.program, strict_fp=True).script


@pytest.mark.filterwarnings("ignore:overflow")
def test_integers_need_no_second_version():
    args = arguments(7, 5, 19, np.int8)
    s = schedule_of(operators, *args, strict_fp=True).reassociate("y", (0, (1, 2)))
    assert max(map(len, s.nest.paths.values())) == 2
    assert_same(operators, s, args)


@pytest.mark.filterwarnings("ignore:.*encountered in")
@pytest.mark.parametrize("function", [loops, operators])
def test_what_leaves_the_range_of_floats_runs_as_written(function):
    A, B, v, y = (np.abs(each) + 1 for each in arguments(3, 4, 5))
    big, signs = 2.0**600, np.array([1.0, -1, 1, 1, 1])
    calls = [(A / big, B * big, v * big, 0 * y), (A * big, B / big, v / big, 0 * y)]
    calls += [(A * np.inf, B, v * signs, y), (A, B * np.nan, v, y), (A, B, 0 * v, y)]
    calls += [(A[:, :0], B[:0], v * np.inf, y)]
    s = schedule_of(function, *calls[0]).reassociate("y", (0, (1, 2)))
    assert_same(function, s, *calls)


def test_the_sizes_choose_the_order_of_matrices():
    def three(A, B, C):
        return np.linalg.multi_dot([A, B, C])

    args = numbers(5, 3), numbers(3, 4), numbers(4, 2)
    program = po.kernel(three).program(*args)
    thin_middle = dict(zip(program.sizes, (900, 30, 30, 900, 900, 30), strict=True))
    assert "reassociate" not in po.auto(program).script
    s = po.auto(program, sizes=thin_middle)
    assert "[0, [1, 2]]" in s.script
    assert_same(three, s, args)


def test_a_chain_inside_a_loop_that_changes_its_factors():
    def iterate(A, x, steps):
        for _ in range(steps):
            x[:] = A.T @ A @ x

    args = numbers(5, 3), numbers(3), 3
    s = po.auto(po.kernel(iterate).program(*args))
    assert depth(s) == 3
    assert_same(iterate, s, args)


def test_refusals():
    def in_place(A, y):
        for i in range(len(A)):
            for j in range(len(A)):
                for k in range(j):
                    y[i] += A[i, j] * A[j, k] * A[k, 0]
            A[i, 0] = 1

    s = schedule_of(in_place, numbers(3, 3), numbers(3))
    with pytest.raises(po.IllegalTransform, match="a factor of S0 is written meanwhile"):
        s.reassociate("S0", (0, (1, 2)))
    with pytest.raises(po.ScheduleError, match="S1 is not a plain sum"):
        s.reassociate("S1", 0)
    with pytest.raises(po.ScheduleError, match="each number below 3 once"):
        s.reassociate("S0", (0, 1), at="i")
    with pytest.raises(po.ScheduleError, match="or a pair of groupings"):
        s.reassociate("S0", (0, 1, 2), at="i")
    with pytest.raises(po.ScheduleError, match="take this step first"):
        s.shift("j", 1).reassociate("S0", (0, (1, 2)), at="i")
    with pytest.raises(po.IllegalTransform, match="strict_fp"):
        s.reassociate("S0", (0, (1, 2)), at="i").with_strict_fp()


def test_a_link_from_an_earlier_iteration_is_refused():
    def scaled_once(A, B, v, y):
        for t in range(len(v)):
            if t == 0:
                a = 2 * v[0]
            for i in range(len(A)):
                for j in range(len(B)):
                    for k in range(len(v)):
                        y[i] += a * A[i, j] * B[j, k] * v[k]
            v[t] += 1

    def summed_over_steps(A, B, v, y):
        P = np.empty((len(A), len(v)), A.dtype)
        for t in range(3):
            A[t, t] += 1
            if t == 0:
                P[:] = 0
            for i in range(len(A)):
                for j in range(len(B)):
                    for k in range(len(v)):
                        P[i, k] += A[i, j] * B[j, k]
            if t == 2:
                for i in range(len(A)):
                    for k in range(len(v)):
                        y[i] += P[i, k] * v[k]

    args = [numbers(*shape, dtype=np.int64) for shape in ((4, 5), (5, 3), (3,), (4,))]
    for function, grouping in (scaled_once, ((0, 1), (2, (3, 4)))), (summed_over_steps, (0, (1, 2))):
        with pytest.raises(po.IllegalTransform, match="from an earlier iteration"):
            schedule_of(function, *args).reassociate("y", grouping, at="t")


def test_a_sum_that_many_targets_share_is_found_once():
    def pairs(X, S):
        for i in range(len(X)):
            for j in range(len(X)):
                dot = norm = 0.0
                for k in range(X.shape[1]):
                    dot += X[i, k] * X[j, k]
                    norm += X[j, k] * X[j, k]
                S[i, j] = dot - norm

    s = po.auto(po.kernel(pairs).program(numbers(5, 3), numbers(5, 5)))
    assert s.nest.program.arrays["norm_part"].rank == 1 and not s.nest.rare
    assert_same(pairs, s, (numbers(5, 3), numbers(5, 5)), (numbers(2, 0), numbers(2, 2)))


def test_many_quadratic_forms_become_a_matrix_product():
    def forms(X, S):
        return np.einsum("ni,ij,nj->n", X, S, X)

    args = numbers(7, 5), numbers(5, 5)
    s = po.auto(po.kernel(forms).program(*args))
    assert any("is a contraction" in reason for reason in s.reasons)
    assert_same(forms, s, args)


def test_explain_has_no_advice_for_the_second_version():
    assert "as_written" not in str(po.explain(schedule_of(loops, *CALLS[0]).reassociate("y", (0, (1, 2)))))
