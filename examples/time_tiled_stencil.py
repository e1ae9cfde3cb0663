"""A Jacobi stencil, skewed and tiled in time, so that a tile takes many steps while it is in the cache.

polyopt show examples/time_tiled_stencil.py --as-written
python examples/time_tiled_stencil.py
"""

import numpy as np

import polyopt as po


@po.kernel
def jacobi(steps, A, B):
    m, n = A.shape
    for t in range(steps):
        for i in range(1, m - 1):
            for j in range(1, n - 1):
                B[i, j] = 0.25 * (A[i - 1, j] + A[i + 1, j] + A[i, j - 1] + A[i, j + 1])
        for i in range(1, m - 1):
            for j in range(1, n - 1):
                A[i, j] = 0.25 * (B[i - 1, j] + B[i + 1, j] + B[i, j - 1] + B[i, j + 1])


def schedule(target=None):
    s = po.Schedule(jacobi.program(1, np.zeros((3, 3)), np.zeros((3, 3))), target=target)
    # The second sweep follows one row behind the first, so the two can share a loop.
    s = s.shift("S1.i", 1).fuse("S0.i", "S1.i")
    # Each step then starts two rows further on, so that no dependence points back along i.
    s = s.skew("i", by="t", factor=2).tile({"t": 8, "i": 16})
    # Tiles on one diagonal are independent. Rows stay whole, as long vector loops.
    return s.wavefront("t_outer", "i_outer").vectorize("S0.j").vectorize("S1.j")


def main():
    s = schedule()
    print(s)
    A, B = np.random.default_rng(0).random((2, 75, 41))
    po.check(s, 19, A, B)
    print("The result matches the plain loops'.")


if __name__ == "__main__":
    main()
