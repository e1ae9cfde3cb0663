import itertools

import numpy as np
import pytest

import polyopt as po
from polyopt.model.expr import TRUE
from tests.beside import assert_same, numbers, printed, schedule_of

SPECIAL = [np.nan, -np.inf, -1.0, -0.0, 0.0, 1.0, np.inf]
VECTORS = [(numbers(n), numbers(n + 1)[1:]) for n in (19, 0, 1, 2)]


def test_split_targets_reads_old_values_first():
    def step(A, B):
        for i in range(len(A)):
            A[i], B[i] = A[i] + 1, B[i] - A[i]

    s = schedule_of(step, *VECTORS[0]).split_targets("S0")
    assert list(s.nest.paths) == ["S0_1", "S0_0"]
    assert_same(step, s.distribute("i").vectorize("S0_0.i"), *VECTORS)


def test_split_targets_finds_reductions_and_keeps_a_swap_together():
    def swap(A, B):
        total = 0.0
        for i in range(len(A)):
            A[i], B[i], total = B[i], A[i], total + A[i]
        return total

    s = schedule_of(swap, *VECTORS[0])
    assert not s.is_legal('parallel("i")')
    s = s.split_targets("S1")
    assert [len(statement.targets) for statement in s.nest.program.statements[1:3]] == [1, 2]
    assert_same(swap, s.parallel("i"), *VECTORS)
    with pytest.raises(po.ScheduleError, match="S1_0 has no targets that can be written one after another"):
        s.split_targets("S1_0")


def test_split_targets_keeps_the_last_write_where_two_meet():
    def mirror(A, B):
        n = len(A)
        for i in range(n):
            A[i], A[n - 1 - i], B[i] = B[i], 7, 3

    assert_same(mirror, schedule_of(mirror, *VECTORS[0]).split_targets("S0"), *VECTORS)


def below(A, B):
    for i in range(len(A)):
        if B[i] > A[i]:
            B[i] = A[i]


def at_least(A, B):
    for i in range(len(A)):
        if A[i] >= B[i]:
            B[i] = A[i]


def unless_below(A, B):
    for i in range(len(A)):
        B[i] = B[i] if B[i] < A[i] else A[i]


def finite_and_above(A, B):
    for i in range(len(A)):
        if A[i] != np.inf and A[i] > B[i]:
            B[i] = A[i]


def add_positive(A, B):
    for i in range(len(A)):
        if A[i] > 0:
            B[i] += A[i]


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize(
    ("function", "on_floats", "on_integers"),
    [
        (below, "= min(B[i], A[i])", "= min(B[i], A[i])"),
        (at_least, "B[i] = A[i]", "= max(B[i], A[i])"),
        (unless_below, None, "= min(B[i], A[i])"),
        (finite_and_above, "= max(B[i], A[i])", "= max(B[i], A[i])"),
        (add_positive, "B[i] += A[i]", "B[i] += A[i]"),
    ],
)
def test_if_convert_keeps_every_bit(function, on_floats, on_integers):
    integers = numbers(19, dtype=np.int32), numbers(20, dtype=np.int32)[1:]
    s = schedule_of(function, *integers).if_convert("S0")
    assert on_integers in str(s) and s.nest.program.statements[0].guard == TRUE
    assert_same(function, s, integers)

    A, B = np.array(list(itertools.product(SPECIAL, SPECIAL))).T.copy()
    s = schedule_of(function, A, B, strict_fp=True)
    if on_floats is None:  # it takes a NaN from either side, and then forgets it
        with pytest.raises(po.ScheduleError, match="S0 has no choice to convert"):
            s.if_convert("S0")
        return
    s = s.if_convert("S0").vectorize("i")
    assert on_floats in str(s)
    expected = B.copy()
    function(A, expected)
    for candidate in printed(s), po.compile(s):
        candidate(A, got := B.copy())
        assert got.tobytes() == expected.tobytes()


def test_if_convert_evaluates_nothing_that_the_guard_protects():
    def quotients(A, B):
        for i in range(len(A)):
            if A[i] != 0:
                q = 12 // A[i]
                if i > 0 and A[i - 1] > 0 and q < B[i]:
                    B[i] = q

    args = numbers(19, dtype=np.int32), numbers(20, dtype=np.int32)[1:]
    assert_same(quotients, schedule_of(quotients, *args).if_convert("q").if_convert("B"), args)


def test_if_convert_leaves_a_scatter():
    def scatter(A, at, B):
        for i in range(len(A)):
            if A[i] > 0:
                B[at[i]] = A[i]

    with pytest.raises(po.ScheduleError, match="one target with affine subscripts"):
        schedule_of(scatter, numbers(3), numbers(3, dtype=np.int64), numbers(3)).if_convert("S0")
