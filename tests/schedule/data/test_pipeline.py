import shutil

import numpy as np
import pytest

import polyopt as po
from tests.beside import assert_same, numbers, schedule_of, workspace
from tests.c_runner import compile_c

SHAPES = (1, 1), (2, 3), (7, 2), (5, 19)
PICTURES = [(numbers(*shape),) for shape in SHAPES]


def box(A):
    m, n = A.shape
    T = np.empty_like(A)
    B = np.zeros_like(A)
    for y in range(m):
        for x in range(n):
            T[y, x] = A[y, max(x - 1, 0)] + A[y, x] + A[y, min(x + 1, n - 1)]
    for y in range(m):
        for x in range(n):
            for k in range(-1, 2):
                if 0 <= y + k < m:
                    B[y, x] += T[y + k, x]
    return B


def reflected(A):
    p = np.pad(A * A, 2, mode="reflect")
    T = p[:-4] + p[4:]
    return T[:, :-4] - T[:, 4:]


def pyramid(A):
    m, n = A.shape
    p = np.pad(A, 1, mode="edge")
    small = p[:-2:2, 1:-1:2] + p[2::2, 1:-1:2] + p[1:-1:2, 2::2]
    detail = np.empty_like(A)
    for y in range(m):
        for x in range(n):
            detail[y, x] = A[y, x] - small[y // 2, x // 2]
    return small, detail


def window(A):
    m, n = A.shape
    p, B = np.pad(A, 1, constant_values=2), np.zeros_like(A)
    for i in range(3):
        for j in range(3):
            B += p[i : i + m, j : j + n]
    return B


def patched(A):
    p = np.pad(A, 1, mode="edge")
    B = p[2:, 1:-1] - p[:-2, 1:-1]
    weights = np.ones(len(A))
    B[0] += 1
    B[::2, ::2] = np.maximum(B[::2, ::2], 0)
    return B * weights[:, None]


def stages(schedule, **options):
    with pytest.raises(po.ScheduleError, match="there is no stage 'none'") as refusal:
        schedule.pipeline(store=["none"], **options)
    return list(refusal.value.valid_names)


def mapped(schedule):
    strips, interiors = schedule.handles
    for loop in interiors:
        schedule = schedule.vectorize(loop, 4)
    return schedule.parallel(*strips)


@pytest.mark.parametrize("function", [box, reflected, pyramid, window, patched])
def test_every_stage_stored_in_small_tiles(function):
    start = schedule_of(function, *PICTURES[-1])
    schedule = mapped(start.pipeline(store=stages(start)[-3:], rows=2, columns=6))
    assert_same(function, schedule, *PICTURES)


def test_a_buffer_holds_the_rows_of_a_window():
    schedule = mapped(schedule_of(box, *PICTURES[-1]).pipeline())
    assert workspace(schedule, np.zeros((1000, 64))) == 3 * 64 * 8
    assert_same(box, schedule, (numbers(0, 3),), (numbers(3, 0),), (numbers(67, 5),))
    if shutil.which("cc"):
        np.testing.assert_equal(compile_c(schedule)(*PICTURES[-1]), box(*PICTURES[-1]))


def test_a_window_is_separated_unless_floats_are_strict():
    start, strict = (schedule_of(window, *PICTURES[-1], strict_fp=each) for each in (False, True))
    schedule = start.pipeline(store=stages(start, separate=True)[-1:], separate=True)
    assert workspace(schedule, np.zeros((1000, 62))) <= 72 * 8  # one row
    assert_same(window, schedule, *PICTURES)
    assert str(strict.pipeline(separate=True)) == str(strict.pipeline())


def both_ways(A):
    across, down = A[:, 1:] + A[:, :-1], A[1:] + A[:-1]
    first, second = across[1:] + across[:-1], down[:, 1:] + down[:, :-1]
    return (first + second + (A[1:, 1:] + A[1:, :-1] + A[:-1, 1:] + A[:-1, :-1])) * first * second


def test_sums_that_separate_alike_are_each_counted():
    assert_same(both_ways, schedule_of(both_ways, *PICTURES[-1]).pipeline(separate=True), *PICTURES[1:])


def looked_up(A, table):
    T = table[A]
    return T[:-2, 1:-1] + T[2:, 1:-1] + T[1:-1, :-2] + T[1:-1, 2:]


def cross(A, table, B):
    for y in range(1, len(A) - 1):
        for x in range(1, A.shape[1] - 1):
            B[y, x] = table[A[y - 1, x]] + table[A[y + 1, x]] + table[A[y, x - 1]] + table[A[y, x + 1]]


def test_a_stage_raises_only_where_the_source_does():
    A, table, B = np.ones((20, 200), np.int64), numbers(3), np.zeros((20, 200))
    A[0, 0] = 3  # a corner, which no cross reaches
    start = schedule_of(cross, A, table, B)
    with pytest.raises(po.ScheduleError, match="may raise an error at an element that the source does not"):
        start.pipeline(store=stages(start))
    po.kernel(cross)(A, table, B)
    assert (B[1:-1, 1:-1] == 4 * table[1]).all()
    A[5, 5] = 3
    with pytest.raises(IndexError):
        po.kernel(looked_up)(A, table)


def in_place(A):
    A[1:] = A[1:] + A[:-1]


def recurrence(A):
    B = A.copy()
    for y in range(1, len(A)):
        B[y] += B[y - 1]
    return B


def upside_down(A):
    T = np.empty_like(A)
    T[:] = A * A
    return T + T[::-1]


def triangle(A, B):
    for y in range(len(A)):
        for x in range(y):
            B[y, x] = A[y, x] + A[y, x + 1]


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (in_place, {}, "A is updated in place"),
        (recurrence, {}, "'y' is neither short nor parallel"),
        (upside_down, {"store": ["T"]}, "there is no stage 'T' that can be stored"),
        (triangle, {}, "do not make a rectangle"),
        (box, {"rows": 0}, "the number of rows must be at least 1"),
        (box, {"store": "T"}, "store is a list"),
        (box, {"first": "S2", "last": "S1"}, "'S2' comes after 'S1'"),
    ],
)
def test_refusals(function, options, message):
    with pytest.raises(po.ScheduleError, match=message):
        schedule_of(function, *[numbers(5, 5)] * function.__code__.co_argcount).pipeline(**options)


def test_a_border_that_wraps_round_a_constant_size():
    def torus(U, L):
        for i in range(67):
            for j in range(131):
                around = U[(i - 1) % 67, j] + U[(i + 1) % 67, j] + U[i, (j - 1) % 131] + U[i, (j + 1) % 131]
                L[i, j] = around + U[i, j % 64]

    U, L, expected = np.random.default_rng(0).integers(0, 99, (3, 67, 131)).astype(float)
    torus(U, expected)
    schedule = po.Schedule(po.kernel(torus).program(U, L)).pipeline("S0", "S1", store=[])
    po.compile(schedule)(U, L)
    assert "U[step, x - 1]" in str(schedule)
