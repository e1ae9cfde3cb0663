"""Products of matrices and vectors."""

import numpy as np

from benchmarks.registry import benchmark


def _gemm(alpha, beta, A, B, C):
    C *= beta
    C += alpha * (A @ B)


@benchmark(
    lambda d, m, n, depth: (1.5, 0.5, d.positive(m, depth), d.positive(depth, n), d.positive(m, n)),
    m=(1000, 13),
    n=(1100, 19),
    depth=(1200, 17),
    library=_gemm,
)
def gemm(alpha, beta, A, B, C):
    """C = alpha A B + beta C"""
    m, n = C.shape
    for i in range(m):  # parallel
        for j in range(n):
            C[i, j] *= beta
        for k in range(A.shape[1]):
            for j in range(n):
                C[i, j] += alpha * A[i, k] * B[k, j]


def _two_products(alpha, beta, A, B, C, AB, D):
    np.multiply(alpha, A @ B, out=AB)
    _gemm(1.0, beta, AB, C, D)


def _two_products_inputs(d, m, p, q, n):
    return 1.5, 0.5, d.positive(m, p), d.positive(p, q), d.positive(q, n), d.zeros(m, q), d.positive(m, n)


@benchmark(
    _two_products_inputs, "2mm", m=(800, 13), p=(1100, 11), q=(900, 17), n=(1200, 19), library=_two_products
)
def two_products(alpha, beta, A, B, C, AB, D):
    """D = alpha A B C + beta D"""
    m, p = A.shape
    q, n = C.shape
    for i in range(m):  # parallel
        for j in range(q):
            AB[i, j] = 0.0
            for k in range(p):
                AB[i, j] += alpha * A[i, k] * B[k, j]
    for i in range(m):  # parallel
        for j in range(n):
            D[i, j] *= beta
            for k in range(q):
                D[i, j] += AB[i, k] * C[k, j]


def _three_products(A, B, C, D, left, right, result):
    np.matmul(np.matmul(A, B, out=left), np.matmul(C, D, out=right), out=result)


def _three_products_inputs(d, m, p, q, r, n):
    factors = d.positive(m, p), d.positive(p, q), d.positive(q, r), d.positive(r, n)
    return *factors, d.zeros(m, q), d.zeros(q, n), d.zeros(m, n)


@benchmark(
    _three_products_inputs,
    "3mm",
    m=(800, 13),
    p=(1000, 7),
    q=(900, 17),
    r=(1200, 11),
    n=(1100, 19),
    library=_three_products,
)
def three_products(A, B, C, D, left, right, result):
    """result = (A B) (C D)"""
    m, q = left.shape
    r, n = D.shape
    for i in range(m):  # parallel
        for j in range(q):
            left[i, j] = 0.0
            for k in range(A.shape[1]):
                left[i, j] += A[i, k] * B[k, j]
    for i in range(q):  # parallel
        for j in range(n):
            right[i, j] = 0.0
            for k in range(r):
                right[i, j] += C[i, k] * D[k, j]
    for i in range(m):  # parallel
        for j in range(n):
            result[i, j] = 0.0
            for k in range(q):
                result[i, j] += left[i, k] * right[k, j]


@benchmark(
    lambda d, r, q, p: (d.positive(r, q, p), d.positive(p, p)),
    r=(150, 5),
    q=(140, 7),
    p=(160, 19),
    library=lambda T, M: np.copyto(T, (T.reshape(-1, len(M)) @ M).reshape(T.shape)),
)
def doitgen(T, M):
    """Each fibre along the last axis of T is multiplied by M, in place."""
    planes, rows, n = T.shape
    fibre = np.empty(n, T.dtype)
    for a in range(planes):  # parallel, private fibre
        for b in range(rows):
            for j in range(n):
                fibre[j] = 0.0
                for k in range(n):
                    fibre[j] += T[a, b, k] * M[k, j]
            for j in range(n):
                T[a, b, j] = fibre[j]


def _symm(alpha, beta, A, B, C):
    from scipy.linalg import blas

    blas.dsymm(alpha, A.T, B.T, beta, C.T, side=1, overwrite_c=True)


@benchmark(
    lambda d, m, n: (1.5, 0.5, d.positive(m, m), d.positive(m, n), d.positive(m, n)),
    m=(1000, 17),
    n=(1200, 19),
    library=_symm,
)
def symm(alpha, beta, A, B, C):
    """C = alpha A B + beta C, given the lower triangle of a symmetric A. Each entry serves twice."""
    m, n = C.shape
    for i in range(m):
        for j in range(n):  # parallel
            below = 0.0
            for k in range(i):
                below += A[i, k] * B[k, j]
                C[k, j] += alpha * A[i, k] * B[i, j]
            C[i, j] = alpha * (below + A[i, i] * B[i, j]) + beta * C[i, j]


def _syrk(alpha, beta, A, C):
    from scipy.linalg import blas

    blas.dsyrk(alpha, A.T, beta, C.T, trans=1, overwrite_c=True)


@benchmark(
    lambda d, n, depth: (1.5, 0.5, d.positive(n, depth), d.positive(n, n)),
    n=(1200, 19),
    depth=(1000, 13),
    library=_syrk,
)
def syrk(alpha, beta, A, C):
    """The lower triangle of C = alpha A A' + beta C"""
    n, depth = A.shape
    for i in range(n):  # parallel
        for j in range(i + 1):
            C[i, j] *= beta
        for k in range(depth):
            for j in range(i + 1):
                C[i, j] += alpha * A[i, k] * A[j, k]


def _syr2k(alpha, beta, A, B, C):
    from scipy.linalg import blas

    blas.dsyr2k(alpha, A.T, B.T, beta, C.T, trans=1, overwrite_c=True)


@benchmark(
    lambda d, n, depth: (1.5, 0.5, d.positive(n, depth), d.positive(n, depth), d.positive(n, n)),
    n=(1200, 19),
    depth=(1000, 13),
    library=_syr2k,
)
def syr2k(alpha, beta, A, B, C):
    """The lower triangle of C = alpha (A B' + B A') + beta C"""
    n, depth = A.shape
    for i in range(n):  # parallel
        for j in range(i + 1):
            C[i, j] *= beta
        for k in range(depth):
            for j in range(i + 1):
                C[i, j] += alpha * A[i, k] * B[j, k] + alpha * B[i, k] * A[j, k]


def _trmm(alpha, L, B):
    from scipy.linalg import blas

    blas.dtrmm(alpha, L.T, B.T, side=1, trans_a=1, diag=1, overwrite_b=True)


@benchmark(
    lambda d, m, n: (1.5, d.positive(m, m), d.positive(m, n)), m=(1000, 17), n=(1200, 19), library=_trmm
)
def trmm(alpha, L, B):
    """B = alpha L' B in place, where L is lower triangular with a unit diagonal."""
    m, n = B.shape
    for i in range(m):
        for j in range(n):  # parallel
            for k in range(i + 1, m):
                B[i, j] += L[k, i] * B[k, j]
            B[i, j] *= alpha


@benchmark(
    lambda d, m, n: (d.positive(m, n), d.positive(n), d.zeros(m), d.zeros(n)),
    m=(1900, 37),
    n=(2100, 41),
    library=lambda A, x, Ax, y: np.matmul(np.matmul(A, x, out=Ax), A, out=y),
)
def atax(A, x, Ax, y):
    """y = A' (A x)"""
    m, n = A.shape
    for j in range(n):
        y[j] = 0.0
    for i in range(m):
        Ax[i] = 0.0
        for j in range(n):
            Ax[i] += A[i, j] * x[j]
        for j in range(n):  # parallel
            y[j] += Ax[i] * A[i, j]


@benchmark(
    lambda d, m, n: (d.positive(m, n), d.positive(n), d.positive(m), d.zeros(m), d.zeros(n)),
    m=(2100, 41),
    n=(1900, 37),
    library=lambda A, x, y, Ax, yA: (np.matmul(A, x, out=Ax), np.matmul(y, A, out=yA)),
)
def bicg(A, x, y, Ax, yA):
    """The two products of a biconjugate gradient step, in one pass over A."""
    m, n = A.shape
    for j in range(n):
        yA[j] = 0.0
    for i in range(m):
        Ax[i] = 0.0
        for j in range(n):
            Ax[i] += A[i, j] * x[j]
            yA[j] += y[i] * A[i, j]


def _mvt(A, u, v, x, y):
    x += A @ u
    y += v @ A


@benchmark(lambda d, n: (d.positive(n, n), *(d.positive(n) for _ in range(4))), n=(2000, 37), library=_mvt)
def mvt(A, u, v, x, y):
    """x += A u and y += A' v"""
    n = A.shape[0]
    for i in range(n):  # parallel
        for j in range(n):
            x[i] += A[i, j] * u[j]
    for i in range(n):  # parallel
        for j in range(n):
            y[i] += A[j, i] * v[j]


def _gemver(alpha, beta, A, a, b, c, d, y, z, x, w):
    A += np.stack([a, c], axis=1) @ np.stack([b, d])
    x += beta * (y @ A) + z
    w += alpha * (A @ x)


@benchmark(
    lambda d, n: (1.5, 0.5, d.positive(n, n), *(d.positive(n) for _ in range(8))),
    n=(2000, 37),
    library=_gemver,
)
def gemver(alpha, beta, A, a, b, c, d, y, z, x, w):
    """A += a b' + c d', then x += beta A' y + z, then w += alpha A x"""
    n = A.shape[0]
    for i in range(n):  # parallel
        for j in range(n):
            A[i, j] += a[i] * b[j] + c[i] * d[j]
    for i in range(n):  # parallel
        for j in range(n):
            x[i] += beta * A[j, i] * y[j]
        x[i] += z[i]
    for i in range(n):  # parallel
        for j in range(n):
            w[i] += alpha * A[i, j] * x[j]


@benchmark(
    lambda d, n: (1.5, 0.5, d.positive(n, n), d.positive(n, n), d.positive(n), d.zeros(n)),
    n=(1300, 37),
    library=lambda alpha, beta, A, B, x, y: np.add(alpha * (A @ x), beta * (B @ x), out=y),
)
def gesummv(alpha, beta, A, B, x, y):
    """y = alpha A x + beta B x"""
    m, n = A.shape
    for i in range(m):  # parallel
        Ax = 0.0
        Bx = 0.0
        for j in range(n):
            Ax += A[i, j] * x[j]
            Bx += B[i, j] * x[j]
        y[i] = alpha * Ax + beta * Bx
