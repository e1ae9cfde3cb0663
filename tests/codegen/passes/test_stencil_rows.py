"""Aligned rows change no bit, wherever the arrays lie."""

import numpy as np
import pytest

import polyopt as po
from polyopt.codegen import ir
from polyopt.codegen.lower import machine_ir
from polyopt.model.expr import walk
from tests.guard_pages import SIDES, guarded

WIDE = po.Target(vector_bytes=64)


def neighbours(A, B):
    for i in range(1, B.shape[0]):
        for j in range(2, B.shape[1] - 1):
            B[i, j] = A[i, j - 2] - A[i, j + 1] + A[i - 1, j]


def in_place(A, B):
    for i in range(B.shape[0]):
        for j in range(B.shape[1] - 1):
            B[i, j] += B[i, j + 1] + A[i, j] - A[i, j + 1]


def repeated(A, B):
    for _ in range(2):
        for i in range(1, B.shape[0] - 1):
            for j in range(B.shape[1]):
                B[i, j] += A[i - 1, j] - A[i + 1, j]


def built(function, *arguments):
    schedule = po.Schedule(po.kernel(function).program(*arguments), strict_fp=True, target=WIDE)
    schedule = schedule.vectorize("j", 128 // arguments[0].itemsize)
    nodes = walk(*ir.expressions(machine_ir(schedule.lowered()[1], WIDE).body))
    return po.compile(schedule), {type(node) for node in nodes}


@pytest.mark.parametrize("function", [neighbours, in_place, repeated])
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32])
def test_rows_of_any_length_and_alignment(function, dtype):
    compiled, kinds = built(function, *np.ones((2, 3, 3), dtype))
    assert kinds >= {ir.Address, ir.Realigned if function is repeated else ir.Shuffle}
    for n in *range(20), 37, 70, 101, 263:
        for side in SIDES:
            A, B = (np.random.default_rng(n).random((2, 5, n)) * 99).astype(dtype)
            ours = guarded(B, side)
            compiled(guarded(A, side), ours)
            function(A, B)
            np.testing.assert_array_equal(ours, B)


def neighbour_in_a_choice(A, B, C):
    for j in range(1, len(A) - 1):
        both = np.empty(2)
        for side in range(2):
            both[side] = A[j + 2 * side - 1]
        B[j] = both[0] * both[1]
        C[j] = A[j - 1] if j % 3 == 0 else 0.0


def test_a_neighbour_that_only_some_lanes_read():
    ours, theirs = ([np.arange(200.0), *np.zeros((2, 200))] for _ in range(2))
    built(neighbour_in_a_choice, *ours)[0](*ours)
    neighbour_in_a_choice(*theirs)
    np.testing.assert_array_equal(ours, theirs)
