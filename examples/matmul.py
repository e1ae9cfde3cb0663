"""The plain triple loop, at the speed of a tuned library.

polyopt show examples/matmul.py
polyopt bench examples/matmul.py --size 512
python examples/matmul.py
"""

import numpy as np

import polyopt as po


@po.kernel
def matmul(A, B, C):
    m, depth = A.shape
    n = B.shape[1]
    for i in range(m):
        for j in range(n):
            for k in range(depth):
                C[i, j] += A[i, k] * B[k, j]


def main():
    rng = np.random.default_rng(0)
    A, B, C = rng.random((301, 257)), rng.random((257, 419)), np.zeros((301, 419))
    print(po.auto(matmul.program(A, B, C)))
    matmul(A, B, C)
    np.testing.assert_allclose(C, A @ B)
    print("The result matches NumPy's.")


if __name__ == "__main__":
    main()
