"""Real schedules, on every instruction set, with guard pages against the arrays."""

import numpy as np
import pytest

import polyopt as po
from tests.guard_pages import SIDES, guarded
from tests.machine_ir import RUNNABLE, TARGETS


def product(A, B, C):
    for i in range(C.shape[0]):
        for j in range(C.shape[1]):
            for k in range(A.shape[1]):
                C[i, j] += A[i, k] * B[k, j]


def box(A, B):
    for i in range(B.shape[0]):
        for j in range(B.shape[1]):
            total = np.int32(0)
            for k in range(4):
                total += A[i, 4 * j + k]
            B[i, j] = total // 4


def mirrored_edges(A, B):
    for i in range(B.shape[0]):
        for j in range(B.shape[1]):
            if j > 0 and A[i, j] > A[i, j - 1]:
                B[i, B.shape[1] - 1 - j] = A[i, j] - A[i, j - 1]


def column_recurrence(A, B):
    for i in range(B.shape[0]):
        for j in range(1, B.shape[1]):
            B[i, j] = max(B[i, j - 1], A[i, j])


CASES = [
    (
        product,
        'tile({"i": 3, "j": 16}).reorder("k", "i_inner", "j_inner").unroll("i_inner")'
        '.vectorize("j_inner", 16).parallel("i_outer", "j_outer")',
        "float32",
        lambda m, n: [(m, 5), (5, n), (m, n)],
    ),
    (box, 'unroll("k").vectorize("j", 16)', "uint8", lambda m, n: [(m, 4 * n), (m, n)]),
    (mirrored_edges, 'vectorize("j")', "int32", lambda m, n: [(m, n)] * 2),
    (column_recurrence, 'vectorize("i")', "float64", lambda m, n: [(m, n)] * 2),
]


def data(dtype, shapes):
    random = np.random.default_rng(0)
    return [random.integers(0, 100, shape).astype(dtype) for shape in shapes]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("source", "script", "dtype", "shapes"), CASES, ids=[case[0].__name__ for case in CASES]
)
def test_schedules_stay_inside_their_arrays(source, script, dtype, shapes, target):
    program = po.kernel(source).program(*data(dtype, shapes(2, 2)))
    schedule = po.Schedule(program, target=po.Target.named(target)).apply(script)
    if target not in RUNNABLE:
        assert "polyopt_kernel" in schedule.emit("asm")
        return
    kernel = po.compile(schedule, threads=2)
    for size in (1, 1), (3, 16), (7, 17), (11, 47):
        expected = data(dtype, shapes(*size))
        source(*expected)
        for side in SIDES:
            arrays = [guarded(array, side) for array in data(dtype, shapes(*size))]
            kernel(*arrays)
            np.testing.assert_array_equal(arrays[-1], expected[-1])
