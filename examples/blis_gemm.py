"""C += alpha * A @ B under an explicit schedule: the five loops of BLIS round a register tile.

polyopt show examples/blis_gemm.py --as-written
python examples/blis_gemm.py
"""

import time

import numpy as np

import polyopt as po


@po.kernel
def gemm(alpha, A, B, C):
    m, depth = A.shape
    n = B.shape[1]
    for i in range(m):
        for j in range(n):
            for k in range(depth):
                C[i, j] += alpha * A[i, k] * B[k, j]


def schedule(dtype=np.float32, target=None):
    matrix = np.zeros((2, 2), dtype)
    s = po.Schedule(gemm.program(1.0, matrix, matrix, matrix), target=target)
    width = 2 * s.target.lanes(matrix.itemsize)

    # Blocks for the caches: 256 rows of B stay in L3, and 96 by 256 of A in L2.
    s = s.tile({"j": 2048, "k": 256, "i": 96})
    # A tile of C, 6 rows by two vectors, stays in registers throughout k_inner.
    s = s.tile({"j_inner": width, "i_inner": 6}).reorder("k_inner", "i_inner_inner", "j_inner_inner")
    s = s.reorder("j_inner_outer", "i_inner_outer", "k_inner")
    # Both operands are packed in the order in which the tile reads them, and alpha is applied once.
    s = s.cache("B", at="k_outer", layout=["j_inner_outer", "k_inner", "j_inner_inner"])
    s = s.precompute("alpha * A[i, k]", at="i_outer", layout=["i_inner_outer", "k_inner", "i_inner_inner"])

    s = s.unroll("i_inner_inner").vectorize("j_inner_inner", width).parallel("i_outer")
    s = s.vectorize("B_cache_load.j_inner_inner", width).parallel("B_cache_load.j_inner_outer")
    return s.unroll("A_pre_load.i_inner_inner")


def best_seconds(run, repeats=7):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return min(times)


def main(size=1024):
    s = schedule()
    print(s)
    compiled = po.compile(s)
    A, B, C = np.random.default_rng(0).random((3, size, size), np.float32)
    expected = C + 1.5 * (A @ B)
    compiled(1.5, A, B, C)
    np.testing.assert_allclose(C, expected, rtol=1e-4)
    ours, theirs = best_seconds(lambda: compiled(1.5, A, B, C)), best_seconds(lambda: np.matmul(A, B, out=C))
    print(f"{2e-9 * size**3 / ours:.1f} GFLOP/s, {theirs / ours:.2f} of numpy.matmul")


if __name__ == "__main__":
    main()
