"""Sweeps over grids: explicit and implicit time steps, and a recursive filter."""

import math

import numpy as np

from benchmarks.registry import benchmark


def _jacobi_1d(steps, A, B):
    for _ in range(steps):
        for old, new in (A, B), (B, A):
            new[1:-1] = (old[:-2] + old[1:-1] + old[2:]) * (1 / 3)


@benchmark(
    lambda d, steps, n: (steps, d.positive(n), d.positive(n)),
    "jacobi-1d",
    steps=(500, 19),
    n=(2000, 131),
    library=_jacobi_1d,
)
def jacobi_1d(steps, A, B):
    n = A.shape[0]
    for t in range(steps):
        for i in range(1, n - 1):  # parallel
            B[i] = (A[i - 1] + A[i] + A[i + 1]) * (1 / 3)
        for i in range(1, n - 1):  # parallel
            A[i] = (B[i - 1] + B[i] + B[i + 1]) * (1 / 3)


@benchmark(
    lambda d, steps, n: (steps, d.positive(n, n), d.positive(n, n)), "jacobi-2d", steps=(500, 5), n=(1300, 37)
)
def jacobi_2d(steps, A, B):
    m, n = A.shape
    for t in range(steps):
        for i in range(1, m - 1):  # parallel
            for j in range(1, n - 1):
                B[i, j] = (A[i - 1, j] + A[i, j - 1] + A[i, j] + A[i, j + 1] + A[i + 1, j]) * 0.2
        for i in range(1, m - 1):  # parallel
            for j in range(1, n - 1):
                A[i, j] = (B[i - 1, j] + B[i, j - 1] + B[i, j] + B[i, j + 1] + B[i + 1, j]) * 0.2


@benchmark(lambda d, steps, n: (steps, d.positive(n, n)), "seidel-2d", steps=(500, 5), n=(2000, 37))
def seidel_2d(steps, A):
    """Each cell becomes the mean of nine, in place."""
    m, n = A.shape
    for t in range(steps):
        for i in range(1, m - 1):
            for j in range(1, n - 1):
                A[i, j] = (
                    A[i - 1, j - 1] + A[i - 1, j] + A[i - 1, j + 1]
                    + A[i, j - 1] + A[i, j] + A[i, j + 1]
                    + A[i + 1, j - 1] + A[i + 1, j] + A[i + 1, j + 1]
                ) / 9.0  # fmt: skip


@benchmark(
    lambda d, steps, n: (steps, d.positive(n, n, n), d.positive(n, n, n)),
    "heat-3d",
    steps=(500, 3),
    n=(120, 13),
)
def heat_3d(steps, A, B):
    """Explicit Euler steps of the heat equation: a second difference along each axis."""
    l, m, n = A.shape
    for t in range(steps):
        for i in range(1, l - 1):  # parallel
            for j in range(1, m - 1):
                for k in range(1, n - 1):
                    B[i, j, k] = A[i, j, k] + 0.125 * (
                        (A[i - 1, j, k] - 2.0 * A[i, j, k] + A[i + 1, j, k])
                        + (A[i, j - 1, k] - 2.0 * A[i, j, k] + A[i, j + 1, k])
                        + (A[i, j, k - 1] - 2.0 * A[i, j, k] + A[i, j, k + 1])
                    )
        for i in range(1, l - 1):  # parallel
            for j in range(1, m - 1):
                for k in range(1, n - 1):
                    A[i, j, k] = B[i, j, k] + 0.125 * (
                        (B[i - 1, j, k] - 2.0 * B[i, j, k] + B[i + 1, j, k])
                        + (B[i, j - 1, k] - 2.0 * B[i, j, k] + B[i, j + 1, k])
                        + (B[i, j, k - 1] - 2.0 * B[i, j, k] + B[i, j, k + 1])
                    )


@benchmark(
    lambda d, steps, m, n: (d.signed(steps), d.signed(m, n), d.signed(m, n), d.signed(m, n)),
    "fdtd-2d",
    steps=(500, 5),
    m=(1000, 19),
    n=(1200, 37),
)
def fdtd_2d(source, Ex, Ey, Hz):
    """Yee's scheme for Maxwell's equations, driven along one edge."""
    m, n = Hz.shape
    for t in range(source.shape[0]):
        for y in range(n):
            Ey[0, y] = source[t]
        for x in range(1, m):  # parallel
            for y in range(n):
                Ey[x, y] -= 0.6 * (Hz[x, y] - Hz[x - 1, y])
        for x in range(m):  # parallel
            for y in range(1, n):
                Ex[x, y] += 0.6 * (Hz[x, y] - Hz[x, y - 1])
        for x in range(m - 1):  # parallel
            for y in range(n - 1):
                Hz[x, y] += 0.6 * ((Ex[x, y + 1] - Ex[x, y]) - (Ey[x + 1, y] - Ey[x, y]))


@benchmark(lambda d, steps, n: (steps, 0.8, d.positive(n, n), d.positive(n, n)), steps=(500, 3), n=(1000, 21))
def adi(steps, r, U, V):
    """Peaceman-Rachford steps of the heat equation: Thomas's algorithm down columns, then along rows."""
    n = U.shape[0]
    gain = np.empty((n, n), U.dtype)
    offset = np.empty((n, n), U.dtype)
    for t in range(steps):
        for j in range(1, n - 1):  # parallel
            gain[j, 0] = 0.0
            offset[j, 0] = V[0, j]
            for i in range(1, n - 1):
                explicit = U[i, j] + r * (U[i, j - 1] - 2.0 * U[i, j] + U[i, j + 1])
                pivot = 1.0 + 2.0 * r - r * gain[j, i - 1]
                gain[j, i] = r / pivot
                offset[j, i] = (explicit + r * offset[j, i - 1]) / pivot
            for i in range(n - 2, 0, -1):
                V[i, j] = gain[j, i] * V[i + 1, j] + offset[j, i]
        for i in range(1, n - 1):  # parallel
            gain[i, 0] = 0.0
            offset[i, 0] = U[i, 0]
            for j in range(1, n - 1):
                explicit = V[i, j] + r * (V[i - 1, j] - 2.0 * V[i, j] + V[i + 1, j])
                pivot = 1.0 + 2.0 * r - r * gain[i, j - 1]
                gain[i, j] = r / pivot
                offset[i, j] = (explicit + r * offset[i, j - 1]) / pivot
            for j in range(n - 2, 0, -1):
                U[i, j] = gain[i, j] * U[i, j + 1] + offset[i, j]


def _deriche_inputs(d, m, n, alpha=0.25):
    """The coefficients of the filter whose impulse response is k (1 + alpha |x|) exp(-alpha |x|)."""
    e = math.exp(-alpha)
    k = (1 - e) ** 2 / (1 + 2 * alpha * e - e * e)
    coefficients = k, k * e * (alpha - 1), k * e * (alpha + 1), -k * e * e, 2 * e, -e * e
    return *map(d.dtype.type, coefficients), d.positive(m, n), d.zeros(m, n)


@benchmark(_deriche_inputs, m=(4096, 19), n=(2160, 37), dtype="float32")
def deriche(a0, a1, a2, a3, b1, b2, image, smooth):
    """Deriche's smoothing: a causal and an anticausal second-order filter along rows, then along columns."""
    m, n = image.shape
    causal = np.empty((m, n), np.float32)
    anticausal = np.empty((m, n), np.float32)
    for i in range(m):  # parallel
        x1 = y1 = y2 = np.float32(0)
        for j in range(n):
            causal[i, j] = a0 * image[i, j] + a1 * x1 + b1 * y1 + b2 * y2
            x1 = image[i, j]
            y2 = y1
            y1 = causal[i, j]
        x1 = x2 = y1 = y2 = np.float32(0)
        for j in range(n - 1, -1, -1):
            anticausal[i, j] = a2 * x1 + a3 * x2 + b1 * y1 + b2 * y2
            x2 = x1
            x1 = image[i, j]
            y2 = y1
            y1 = anticausal[i, j]
    for i in range(m):  # parallel
        for j in range(n):
            smooth[i, j] = causal[i, j] + anticausal[i, j]
    for j in range(n):  # parallel
        x1 = y1 = y2 = np.float32(0)
        for i in range(m):
            causal[i, j] = a0 * smooth[i, j] + a1 * x1 + b1 * y1 + b2 * y2
            x1 = smooth[i, j]
            y2 = y1
            y1 = causal[i, j]
        x1 = x2 = y1 = y2 = np.float32(0)
        for i in range(m - 1, -1, -1):
            anticausal[i, j] = a2 * x1 + a3 * x2 + b1 * y1 + b2 * y2
            x2 = x1
            x1 = smooth[i, j]
            y2 = y1
            y1 = anticausal[i, j]
    for i in range(m):  # parallel
        for j in range(n):
            smooth[i, j] = causal[i, j] + anticausal[i, j]
