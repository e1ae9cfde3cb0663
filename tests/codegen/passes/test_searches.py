"""Searches in vectors, and subscripts that are tested outside their loops, beside plain Python."""

from itertools import product

import numpy as np
import pytest

import polyopt as po
from polyopt.codegen import ir
from polyopt.codegen.lower import machine_ir
from polyopt.model.expr import Checked, walk
from tests.guard_pages import SIDES, guarded


def first_above(x, y):
    for i in range(len(x)):
        if x[i] > 7:
            return i
    return -1


def last_difference(x, y):
    for i in range(len(x) - 1, -1, -1):
        if x[i] != y[i]:
            return i
    return -1


def leaves_values_behind(x, y):
    before = after = count = 0
    for i in range(0, len(x), 2):
        before = i
        if x[i] > 7:
            break
        after = i + 1
        count += 3
    return before, after, count


def runs_off_the_end(x, y):
    i = 0
    while x[i] == y[i]:
        i += 1
    return i


def wraps_round(x, y):
    i = len(x) // 2
    while i > -len(x) and x[i] < 7:
        i -= 1
    return i


def looks_ahead(x, y):
    for i in range(len(x)):
        if i + 1 == len(x):
            break
        elif x[i + 1] > x[i] + 5:
            return i
    return -1


def divides(x, y):
    for i in range(len(x)):
        if 100 // (int(x[i]) - 9) > 0 or i == len(y) + 1:
            return i
    return -1


def smallest_factor(x, y):
    n, d = 211 * (len(x) + 100) + len(y), 2
    while d * d <= n:
        if n % d == 0:
            return d
        d += 1
    return n


def outcome(function, *args):
    try:
        return function(*args)
    except (IndexError, ZeroDivisionError) as error:
        return IndexError if isinstance(error, IndexError) else ZeroDivisionError


def lowered(kernel, *args):
    return machine_ir(kernel.schedule_for(*args).lowered()[1], po.Target.named("avx512")).body


SEARCHES = [first_above, last_difference, leaves_values_behind, runs_off_the_end, wraps_round, looks_ahead]


@pytest.mark.parametrize(
    ("source", "dtype"),
    [*((source, "f8") for source in (*SEARCHES, divides, smallest_factor)), (last_difference, "u1")],
)
def test_a_search_ends_where_python_does(source, dtype):
    kernel = po.kernel(source)
    parts = walk(*ir.expressions(lowered(kernel, np.ones(500, dtype), np.ones(400, dtype))))
    assert any(isinstance(part, ir.FirstLane) for part in parts)
    for size in 0, 1, 7, 8, 9, 32, 33, 75:
        for place in range(size + 1):
            x = np.ones(size, dtype)
            x[place : place + 1] = 9 + place % 2
            for side, shorter in zip(SIDES, (0, 0 if place % 3 else 2), strict=True):
                args = guarded(x, side), guarded(np.ones(max(size - shorter, 0), dtype), side)
                assert outcome(kernel, *args) == outcome(source, *args), (size, place)


def strided(x, given):
    start, step, count = int(given[0]), int(given[1]), given[2]
    for t in range(count):
        x[start + t * step] += t + 1


def shifts(x, given):
    j, low, to = given[0], given[1], given[2]
    while low <= j and x[j] > 2:
        x[to] = x[j]
        j -= 1
        to += 2
        x[j + 1] -= 1
    return j, to


def test_a_while_that_counts_has_its_subscripts_tested_outside():
    kernel = po.kernel(shifts)
    loops = [n for n in ir.nodes(lowered(kernel, np.ones(500), np.ones(3, int))) if isinstance(n, ir.While)]
    assert [loop.stop is None for loop in loops] == [False, True]
    for given in product((-(2**63), -3, 0, 9, 19, 20, 2**63 - 1), (-(2**63), -4, 0, 7, 9), (-2, 0, 15)):
        ours, theirs = guarded(np.arange(20.0)), np.arange(20.0)
        assert outcome(kernel, ours, np.array(given)) == (
            expected := outcome(shifts, theirs, np.array(given))
        )
        assert expected is IndexError or np.array_equal(ours, theirs)


def test_a_subscript_is_tested_at_the_ends_of_its_loop():
    kernel = po.kernel(strided)
    loops = [n for n in ir.nodes(lowered(kernel, np.ones(500), np.ones(3, int))) if isinstance(n, ir.For)]
    assert any(not any(isinstance(e, Checked) for e in walk(*ir.expressions(n.body))) for n in loops)
    for start in -21, -20, -1, 0, 3, 19, 20:
        for step in -3, 0, 1, 4, 2**61, 2**62:
            for count in 0, 1, 5, 6, 9:
                ours, theirs, given = guarded(np.zeros(20)), np.zeros(20), np.array([start, step, count])
                assert outcome(kernel, ours, given) == (expected := outcome(strided, theirs, given))
                assert expected or np.array_equal(ours, theirs)


def until_marked(x, given):
    for i in range(0, given[0], 2):
        if x[i + 2] == 99:
            break
        x[i + 2] = 1


@pytest.mark.parametrize("stop", [0, 9, 2**63 - 2, 2**63 - 1, -(2**63)])
def test_a_stop_that_stands_for_no_end_leaves_the_subscripts_tested(stop):
    ours, theirs, given = guarded(np.zeros(20)), np.zeros(20), np.array([stop])
    assert outcome(po.kernel(until_marked), ours, given) == (expected := outcome(until_marked, theirs, given))
    assert expected or np.array_equal(ours, theirs)
