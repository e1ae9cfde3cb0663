import numpy as np
import pytest

import polyopt as po
from tests.beside import assert_same, numbers, schedule_of


def total(A):
    s = 100.0
    for k in range(len(A)):
        s += A[k]
    return s


def last_largest(A):
    best, at = -2.0, -1
    for k in range(len(A)):
        if A[k] >= best:
            best, at = A[k], k
    return at


VECTORS = [(numbers(n),) for n in (19, 0, 1, 4, 5)]


def test_lanes(golden):
    s = schedule_of(total, *VECTORS[0]).split("k", 4).rfactor("k_inner")
    golden("rfactor", str(s))
    assert_same(total, s.reorder("k_inner", "k_outer").parallel("k_inner"), *VECTORS)


@pytest.mark.parametrize("loop", ["k_outer", "k_inner"])
@pytest.mark.parametrize("function", [total, last_largest])
def test_results(function, loop):
    s = schedule_of(function, *VECTORS[0]).split("k", 4).rfactor(loop).parallel(loop)
    assert_same(function, s, *VECTORS, (np.full(9, -np.inf),))


def test_a_descending_loop_is_merged_in_its_own_order():
    def first_smallest(A):
        best, at = 9.0, -1
        for k in range(len(A) - 1, -1, -1):
            if A[k] <= best:
                best, at = A[k], k
        return at

    assert_same(first_smallest, schedule_of(first_smallest, *VECTORS[0]).rfactor("k"), *VECTORS)


def test_many_states():
    def columns(A, keys, sums, counts):
        for i in range(len(A)):
            for j in range(A.shape[1]):
                sums[j] += A[i, j]
                sums[j] -= 1
                counts[keys[i, j]] += 1

    calls = [
        (numbers(m, n), numbers(m, n, dtype=np.int64), numbers(n), numbers(5)) for m, n in [(7, 3), (0, 2)]
    ]
    assert_same(columns, schedule_of(columns, *calls[0]).split("i", 3).rfactor("i_outer"), *calls)


def test_refusals():
    def running(A):
        s = 0.0
        for k in range(len(A)):
            s += A[k]
            A[k] = s

    def scale(A):
        for k in range(len(A)):
            A[k] *= 2

    with pytest.raises(po.IllegalTransform, match="merged only after 'k'"):
        schedule_of(running, numbers(3)).rfactor("k")
    with pytest.raises(po.ScheduleError, match="the loop 'k' carries no reduction"):
        schedule_of(scale, numbers(3)).rfactor("k")
    with pytest.raises(po.IllegalTransform, match="would reassociate a floating-point sum"):
        schedule_of(total, numbers(3), strict_fp=True).rfactor("k")
    with pytest.raises(po.IllegalTransform, match="would reassociate a floating-point sum"):
        po.compile(po.Schedule(po.kernel(total).program(numbers(3))).rfactor("k"), strict_fp=True)
