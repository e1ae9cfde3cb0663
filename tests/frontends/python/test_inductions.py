import numpy as np
import pytest

import polyopt as po
from polyopt.model.expr import Checked, walk
from tests.frontends.python.agreement import agrees, data, program


def flatten(grid, line):
    at = 0
    for r in range(grid.shape[0]):
        for c in range(grid.shape[1]):
            line[at] = 2 * grid[r, c]
            at += 1
    return at


def both_arms(grid, line):
    k = -1
    for i in range(grid.shape[1] - 1, -1, -2):
        j = k + 1
        if grid[0, i] > 0:
            k = j + 1
            line[k] = 1
        else:
            k += 2
            line[j] = 2
    return k


def every_third(grid, line):
    at, previous = 0, -1
    for i in range(grid.shape[1]):
        if i % 3 == 1:
            line[at] = grid[0, previous]
            at += 1
        previous = i
    return at


def second_counter(grid, line):
    i, k = 0, np.uint8(250)
    while i < grid.shape[1]:
        line[i] = line[k]
        i += 1
        k += 1
    return i, k


def triangle(grid, line):
    at = 0
    for r in range(len(grid)):
        for c in range(r, grid.shape[1]):
            line[at] = grid[r, c]
            at += 1
    return at


def packed(grid, line):
    at = 0
    for r in range(len(grid)):
        for c in range(r + 1):
            line[at] = grid[r, 0] + c
            at += 1
    return at


def from_anywhere(grid, line, at):
    for r in range(grid.shape[0]):
        for c in range(grid.shape[1]):
            line[at] = grid[r, c]
            at += 1
    return at


CALLS = [(data(*shape), data(300)) for shape in ((1, 0), (1, 1), (7, 3), (5, 37))]


@pytest.mark.parametrize("function", [flatten, both_arms, every_third, second_counter])
def test_subscripts_become_affine(function):
    expressions = (e for statement in program(function, *CALLS[0]).statements for e in statement.expressions)
    assert not any(isinstance(node, Checked) for node in walk(*expressions))
    agrees(function, *CALLS)


def test_a_count_that_is_no_polynomial_is_still_right():
    agrees(triangle, *CALLS)


@pytest.mark.parametrize(("function", "more"), [(packed, ()), (from_anywhere, (3,))])
def test_rows_get_threads_and_vectors(function, more):
    schedule = po.Schedule(program(function, *CALLS[0], *more)).parallel("r").vectorize("c")
    ours, theirs = data(300), data(300)
    assert po.compile(schedule)(CALLS[3][0], ours, *more) == function(CALLS[3][0], theirs, *more)
    np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize(("gap", "is_apart"), [(0, True), (-1, False)])
def test_the_rows_of_a_triangle_must_not_overlap(gap, is_apart):
    def rows(line, n):
        at = 0
        for r in range(1, n):
            for c in range(r + 1):
                line[at] = c
                at += 1
            at += gap

    assert po.Schedule(program(rows, data(9), 3)).is_legal('parallel("r")') is is_apart


def test_a_negative_start_counts_from_the_end_and_a_late_one_raises():
    agrees(from_anywhere, (data(3, 4), data(20), -5), (data(3, 4), data(20), 8))
    with pytest.raises(IndexError):
        po.kernel(from_anywhere, schedule="")(data(3, 4), data(20), 9)


def test_overflow_still_raises():
    def steps(out, step):
        k = 0
        for i in range(len(out)):
            out[i] = k
            k += step

    with pytest.raises(OverflowError):
        po.kernel(steps)(np.zeros(9, np.int64), 2**61)


def test_a_closed_form_overflows_only_if_the_counter_does():
    def steps(out, k, step):
        for i in range(len(out)):
            out[i] = k
            k -= step

    kernel, out = po.kernel(steps), np.zeros(6, np.int64)
    kernel(out, 2**62 + 1, 2**61)
    assert out.tolist() == [2**62 + 1 - i * 2**61 for i in range(6)]
    with pytest.raises(OverflowError):
        kernel(np.zeros(9, np.int64), 2**62, 2**61)


def test_scripts_can_name_the_update():
    schedule = po.Schedule(program(flatten, *CALLS[0])).apply('distribute("c").unroll_and_jam("S1.r", 2)')
    assert "S2" in str(schedule)
    assert po.Schedule(program(every_third, *CALLS[0])).is_legal('inline("previous")')


def test_a_counter_that_leaves_a_slice_raises():
    def fill(line, n):
        middle, k = line[2:n], 0
        for i in range(4):
            middle[k] = i
            k += 1

    agrees(fill, (data(9), 6))
    with pytest.raises(IndexError):
        po.kernel(fill, schedule="")(data(9), 5)
