"""The examples that are explicit schedules."""

import numpy as np
import pytest

import polyopt as po
from examples import blis_gemm, time_tiled_stencil
from tests.beside import assert_same, numbers


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_blis_gemm_across_every_block(dtype):
    compiled = po.compile(blis_gemm.schedule(dtype), threads=2)
    for m, n, depth in [(197, 2083, 257), (96, 32, 256), (7, 17, 3), (1, 1, 1), (0, 4, 4), (4, 4, 0)]:
        A, B, C = numbers(m, depth, dtype=dtype), numbers(depth, n, dtype=dtype), numbers(m, n, dtype=dtype)
        expected = C + 2 * (A @ B)
        compiled(2.0, A, B, C)
        np.testing.assert_array_equal(C, expected)


def test_blis_gemm_packs_both_operands():
    text = str(blis_gemm.schedule(target=po.Target.named("avx2")))
    assert "B_cache = np.empty((128, 256, 16), np.float32)" in text
    assert "A_pre = np.empty((16, 256, 6), np.float32)" in text
    (update,) = (line for line in text.splitlines() if line.endswith("# S0"))
    assert "alpha" not in update


def test_time_tiles():
    s = time_tiled_stencil.schedule()
    calls = [
        (steps, numbers(m, n), numbers(m, n) + 1)
        for steps, m, n in [(17, 53, 7), (1, 3, 3), (0, 5, 5), (9, 2, 4)]
    ]
    assert_same(time_tiled_stencil.jacobi.py_func, s, *calls)
    assert "# parallel" in str(s)


def test_they_run(capsys):
    blis_gemm.main(size=64)
    time_tiled_stencil.main()
    printed = capsys.readouterr().out
    assert "of numpy.matmul" in printed and "matches the plain loops" in printed
