import copy

import numpy as np
import pytest

import polyopt as po
from polyopt.codegen.ir import Register, expressions
from polyopt.codegen.lower import machine_ir
from polyopt.model.expr import walk
from tests.beside import numbers
from tests.guard_pages import SIDES, guarded


def gather(A, B):
    for i in range(B.shape[0]):
        for j in range(B.shape[1]):
            B[i, j] = A[i, j] + A[i, j] * A[i, j]


def running(A, B):
    for i in range(B.shape[0]):
        for j in range(1, B.shape[1]):
            B[i, j] += B[i, j - 1] - A[i, j]


def backwards(A, B):
    for i in range(B.shape[0] - 1, -1, -1):
        for j in range(B.shape[1] - 2, -1, -1):
            B[i, j] = B[i, j + 1] - A[i, j] + A[i, j + 1]


def sometimes(A, B):
    for i in range(B.shape[0]):
        for j in range(B.shape[1]):
            if A[i, j] > 0:
                B[i, j] = A[i, j]


def rewritten(A, B):
    for i in range(B.shape[0]):
        for j in range(B.shape[1]):
            B[i, j] = A[i, j]
            if A[i, j] > 0:
                B[i, j] += B[i, j]


def from_above(A, B):
    for i in range(B.shape[0] - 1):
        for j in range(B.shape[1] - 1):
            B[i, j] = A[i, j]
            A[i, j] = B[i + 1, j + 1]


def groups(schedule):
    body = machine_ir(schedule.lowered()[1], schedule.target).body
    names = (node.name for node in walk(*expressions(body)) if isinstance(node, Register))
    return {name.partition("$")[0] for name in names if "$group" in name}


def assert_same(function, schedule, calls):
    compiled = po.compile(schedule)
    for args in calls:
        expected = copy.deepcopy(args)
        with np.errstate(over="ignore"):
            function(*expected)
        for side in SIDES:
            actual = [guarded(array, side) for array in args]
            compiled(*actual)
            np.testing.assert_equal(actual, list(expected))


@pytest.mark.parametrize(
    ("function", "dtype", "lanes", "arrays"),
    [
        *((gather, dtype, 16, "AB") for dtype in ("uint8", "int16", "float32", "float64")),
        (gather, "float32", 4, "AB"),
        (gather, "float32", 2, ""),
        (running, "int32", 8, "AB"),
        (backwards, "float64", 4, "AB"),
        (sometimes, "int32", 8, "A"),
        (rewritten, "int64", 2, "AB"),
    ],
)
def test_vectors_down_columns(function, dtype, lanes, arrays):
    calls = [(numbers(m, n, dtype=dtype), numbers(m, n, dtype=dtype) * 2) for m, n in SHAPES]
    schedule = po.Schedule(po.kernel(function).program(*calls[0])).vectorize("i", lanes)
    schedule = schedule.split("j", 16 // np.dtype(dtype).itemsize).unroll("j_inner")
    assert groups(schedule) == set(arrays)
    assert_same(function, schedule, calls)


SHAPES = [(3, 3), (0, 5), (5, 0), (1, 1), (16, 16), (17, 33), (37, 19)]


def test_a_group_that_another_reference_overlaps_stays_in_memory():
    calls = [(numbers(m, n), numbers(m, n) * 2) for m, n in SHAPES]
    schedule = po.Schedule(po.kernel(from_above).program(*calls[0]))
    schedule = schedule.vectorize("i", 4).split("j", 2).unroll("j_inner")
    assert groups(schedule) == {"A"}
    assert_same(from_above, schedule, calls)


def pairs(x, y):
    for i in range(len(y) // 2):
        a, b = y[2 * i], y[2 * i + 1]
        y[2 * i] = a * x[i] - b
        y[2 * i + 1] = b * x[i] + a


def triples(x, y):
    for i in range(len(y) // 3):
        y[3 * i + 2] = x[i]
        y[3 * i] = 7
        y[3 * i + 1] = x[i] + x[i]


def gaps(x, y):
    for i in range(len(y) // 3):
        y[3 * i] = x[i]
        y[3 * i + 1] = x[i]


def repeated(x, y):
    for i in range(len(y)):
        y[i] = x[i // 4] + x[i % 2]


@pytest.mark.parametrize("dtype", ["int8", "float32", "float64"])
@pytest.mark.parametrize(("function", "arrays"), [(pairs, "y"), (triples, "y"), (gaps, "y"), (repeated, "y")])
def test_vectors_that_fill_each_others_gaps(function, arrays, dtype):
    calls = [(numbers(n + 2, dtype=dtype), numbers(n, dtype=dtype)) for n in (2, 0, 1, 96, 97, 1031)]
    schedule = po.auto(po.kernel(function).program(*calls[0]))
    assert groups(schedule) == set(arrays)
    assert_same(function, schedule, calls)


def turned(A, B):
    for i in range(A.shape[0]):
        for j in range(A.shape[1]):
            B[j, A.shape[0] - 1 - i] = A[i, j]


@pytest.mark.parametrize("dtype", ["uint8", "float32", "float64"])
def test_auto_transposes_in_blocks(dtype):
    calls = [(numbers(m, n, dtype=dtype), numbers(n, m, dtype=dtype)) for m, n in [*SHAPES, (257, 263)]]
    schedule = po.auto(po.kernel(turned).program(*calls[0]))
    assert groups(schedule) == {"A"}
    assert_same(turned, schedule, calls)
