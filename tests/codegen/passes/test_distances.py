"""Vectors whose dependences are tested as they run, and rows whose bounds data gives, beside plain Python."""

from itertools import product
from unittest import mock

import numpy as np
import pytest

import polyopt as po
from polyopt.codegen import ir
from polyopt.model.expr import Checked, Op, walk
from tests.codegen.passes.test_searches import lowered, outcome
from tests.guard_pages import SIDES, guarded


def butterflies(a, given):
    count, step, half = int(given[0]), int(given[1]), int(given[2])
    for p in range(count):
        for k in range(9 if half % 2 else 2):
            x, y = a[p * step + k], a[p * step + k + half]
            a[p * step + k] = x + y
            a[p * step + k + half] = x - y


def descending(a, given):
    for c in range(given[0] + 30, given[1], -1):
        a[c] = a[c] + 2 * a[c - given[2]]


def reads_after_writing(a, given):
    for c in range(given[1], given[0] + 30):
        a[c] += 1
        if a[c + given[2]].real > 3:
            a[c] -= a[c + given[2]]


def _has_vector_stores(body):
    return any(
        t.lanes > 1 and t.children for n in ir.nodes(body) if isinstance(n, ir.Assign) for t in n.targets
    )


@pytest.mark.parametrize(
    ("source", "dtype"),
    [(butterflies, "c16"), (descending, "i4"), (descending, "f8"), (reads_after_writing, "f8")],
)
def test_any_distance_gives_the_order_of_the_source(source, dtype):
    kernel = po.kernel(source)
    assert _has_vector_stores(lowered(kernel, np.ones(500, dtype), np.ones(3, int)))
    for number, given in enumerate(product((0, 1, 3, 20), (-2, 0, 5, 17), range(-18, 19))):
        theirs = (np.arange(70) % 7 * (1 + 2j if dtype == "c16" else 1)).astype(dtype)
        ours = guarded(theirs, SIDES[number % 2])
        with np.errstate(over="ignore"):
            assert outcome(kernel, ours, np.array(given)) == (
                expected := outcome(source, theirs, np.array(given))
            )
        assert expected or np.array_equal(ours, theirs), given


def test_short_rows_are_tested_at_the_corners_of_their_nest():
    def rows(a, count, step, length):
        while length:
            for start in range(0, count, step):
                for k in range(length):
                    a[start + k * step] += k + 1
            length //= 2

    kernel = po.kernel(rows)
    nests = [
        n
        for n in ir.nodes(lowered(kernel, np.ones(500), 9, 2, 3))
        if isinstance(n, ir.For) and n.loop_count > 1
    ]
    assert any(not any(isinstance(e, Checked) for e in walk(*ir.expressions(n.body))) for n in nests)
    for given in product((-20, -3, 0, 1, 9, 19, 20, 21), (-(2**40), -3, -1, 1, 2, 7, 2**61), (0, 1, 2, 5)):
        ours, theirs = guarded(np.zeros(20)), np.zeros(20)
        assert outcome(kernel, ours, *given) == (expected := outcome(rows, theirs, *given))
        assert expected or np.array_equal(ours, theirs), given


def insertion_sort(a, order):
    for i in range(1, len(a)):
        key, j = a[i], i - 1
        while j >= 0 and a[j] > key:
            a[j + 1] = a[j]
            order[j + 1] = order[j]
            j -= 1
        a[j + 1], order[j + 1] = key, i


def smears(a, order):
    """Each iteration reads what the last one wrote."""
    for i in range(len(a)):
        j = i
        while j < len(a) - 1 and a[j] >= a[i]:
            a[j + 1] = a[j] + order[j] % 3 - 1
            j += 1


@pytest.mark.parametrize("source", [insertion_sort, smears])
def test_a_shift_moves_whole_vectors_until_it_ends(source):
    kernel, random = po.kernel(source), np.random.default_rng(0)
    assert _has_vector_stores(lowered(kernel, np.ones(500), np.ones(500, int))) == (source is insertion_sort)
    for size, side in product((0, 1, 32, 33, 41, 97), SIDES):
        for theirs in random.integers(0, 50, size) * 1.0, -np.arange(size) * 1.0:
            ours, orders = guarded(theirs, side), (guarded(np.arange(size), side), np.arange(size))
            kernel(ours, orders[0])
            source(theirs, orders[1])
            assert np.array_equal(ours, theirs) and np.array_equal(*orders)


@mock.patch("polyopt.codegen.passes.threads.LEAST_WORK_FOR_THREADS", 60_000)
def test_a_short_row_of_a_serial_loop_takes_no_chunks():
    def sweep(starts, values, x):
        for row in range(len(x)):
            total = 0
            for at in range(starts[row], starts[row + 1]):
                total += values[at] * at
            x[row] = total + x[row - 1]

    kernel, values = po.kernel(sweep), np.arange(150_000) % 11
    starts = np.array([0, 0, 3, 8190, 8192, 8195, 16385, 16384, 150_000])
    assert "parallel" in kernel.schedule_for(starts, values, np.zeros(800, int)[:8]).script
    kernel(starts, values, ours := np.zeros(8, int))
    sweep(starts, values, theirs := np.zeros(8, int))
    assert np.array_equal(ours, theirs)


def test_a_table_of_a_function_is_made_once():
    def rotate(places, z):
        turns = np.exp(1j * np.arange(7))
        for i in range(len(z)):
            z[i] *= turns[places[i]]

    kernel, places = po.kernel(rotate), np.arange(100) * 3 % 7
    stores = [n for n in ir.nodes(lowered(kernel, places, np.ones(100, complex))) if "z" in n.arrays]
    inside = walk(*(e for node in stores if isinstance(node, ir.Assign) for e in node.values))
    assert not any(isinstance(e, Op) and e.name in ("sin", "cos", "exp") for e in inside)
    kernel(places, z := np.ones(100, complex))
    assert np.allclose(z, np.exp(1j * places))
