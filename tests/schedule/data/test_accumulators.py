import numpy as np
import pytest

import polyopt as po
from tests.beside import assert_same, numbers, schedule_of

CALLS = [(numbers(n, n), numbers(n)) for n in (5, 0, 1)]


def test_seed_sum_turns_the_sign():
    def residual(A, b):
        for i in range(len(A)):
            s = 0.0
            for j in range(i):
                s -= A[i, j] * b[j]
            b[i] = 2 * (b[i] - s)

    s = schedule_of(residual, *CALLS[0]).seed_sum("s")
    assert "s = b[i]" in str(s) and "s += A[i, j] * b[j]" in str(s)
    assert_same(residual, s, *CALLS)
    with pytest.raises(po.IllegalTransform, match="strict_fp"):
        s.with_strict_fp()
    with pytest.raises(po.ScheduleError, match="s is not a sum from zero"):
        s.seed_sum("s")


def test_a_seed_that_changes_during_the_sum_is_refused():
    def both(A, b):
        for i in range(len(A)):
            s = 0.0
            for j in range(len(A)):
                s += A[i, j]
                b[j] += 1
            b[i] -= s

    with pytest.raises(po.IllegalTransform, match="S0 would read it before that write"):
        schedule_of(both, *CALLS[0]).seed_sum("s")


def test_store_first():
    def scale(A, b):
        for i in range(len(A)):
            f = b[i] * 2
            b[i] = f
            if i > 0:
                A[i, 0] = f
            for j in range(1, len(A)):
                A[i, j] *= f

    s = schedule_of(scale, *CALLS[0])
    assert "A[i, j] *= b[i]" in str(s.store_first("S1").inline("f"))
    assert_same(scale, s.store_first("S1").inline("f"), *CALLS)
    with pytest.raises(po.ScheduleError, match="S2 is not a plain copy"):
        s.store_first("S2")


def test_inline_does_not_carry_a_value_past_a_write_of_what_it_read():
    def swap(A, b):
        for i in range(len(A)):
            t = b[i]
            t += 1
            b[i] = A[i, 0]
            A[i, 0] = t

    s = schedule_of(swap, np.ones((2, 2)), np.ones(2))
    with pytest.raises(po.IllegalTransform):
        s.inline("t").inline("t_2")
