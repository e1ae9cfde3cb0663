"""Plain kernels of many shapes, none of them in the benchmarks. Each has a maker of arguments of scale n."""

import math

import numpy as np

f32 = np.float32
rng = np.random.default_rng(0)
KERNELS = {}


def positive(*shape, dtype=np.float64):
    return (rng.random(shape) + 0.5).astype(dtype)


def kernel(arguments):
    def register(function):
        KERNELS[function.__name__] = function, arguments
        return function

    return register


@kernel(lambda n: (positive(n * 4, n * 4), positive(n * 4, n * 4)))
def transpose(A, B):
    for i in range(A.shape[0]):
        for j in range(A.shape[1]):
            B[j, i] = A[i, j]


@kernel(
    lambda n: (
        rng.integers(0, 4, n * 4).astype(np.int32),
        rng.integers(0, 4, n * 4).astype(np.int32),
        np.zeros((n * 4 + 1, n * 4 + 1), np.int32),
    )
)
def edit_distance(a, b, D):
    for i in range(len(a) + 1):
        D[i, 0] = i
    for j in range(len(b) + 1):
        D[0, j] = j
    for i in range(1, len(a) + 1):
        for j in range(1, len(b) + 1):
            c = 0 if a[i - 1] == b[j - 1] else 1
            D[i, j] = min(D[i - 1, j] + 1, D[i, j - 1] + 1, D[i - 1, j - 1] + c)


@kernel(lambda n: (np.ones((n * 4, n * 4)),))
def running_sums(A):
    for i in range(1, A.shape[0]):
        for j in range(1, A.shape[1]):
            A[i, j] = A[i - 1, j] + A[i, j - 1]


@kernel(lambda n: (positive(n * 4, n * 4), positive(n * 4, n * 4)))
def summed_areas(A, S):
    for i in range(A.shape[0]):
        s = 0.0
        for j in range(A.shape[1]):
            s += A[i, j]
            S[i, j] = s
    for j in range(A.shape[1]):
        for i in range(1, A.shape[0]):
            S[i, j] += S[i - 1, j]


@kernel(lambda n: (positive(n * 4, 3), positive(n * 4), positive(n * 4, 3)))
def nbody(P, m, F):
    n = len(m)
    for i in range(n):
        fx = fy = fz = 0.0
        for j in range(n):
            dx = P[j, 0] - P[i, 0]
            dy = P[j, 1] - P[i, 1]
            dz = P[j, 2] - P[i, 2]
            d = dx * dx + dy * dy + dz * dz + 0.01
            w = m[j] / (d * math.sqrt(d))
            fx += dx * w
            fy += dy * w
            fz += dz * w
        F[i, 0] = fx
        F[i, 1] = fy
        F[i, 2] = fz


@kernel(
    lambda n: (
        positive(n * 2 + 4, n * 2 + 4, dtype=f32),
        positive(5, 5, dtype=f32),
        positive(n * 2, n * 2, dtype=f32),
    )
)
def filter_image(X, W, Y):
    for y in range(Y.shape[0]):
        for x in range(Y.shape[1]):
            s = f32(0)
            for u in range(W.shape[0]):
                for v in range(W.shape[1]):
                    s += X[y + u, x + v] * W[u, v]
            Y[y, x] = s


@kernel(lambda n: (positive(n * n + 63, dtype=f32), positive(64, dtype=f32), positive(n * n, dtype=f32)))
def fir(x, h, y):
    for i in range(len(y)):
        y[i] = 0
        for t in range(len(h)):
            y[i] += x[i + t] * h[t]


@kernel(lambda n: (rng.integers(0, 256, (n * 4, n * 4)).astype(np.uint8), np.zeros(256, np.int64)))
def histogram(A, H):
    for i in range(A.shape[0]):
        for j in range(A.shape[1]):
            H[A[i, j]] += 1


@kernel(
    lambda n: (rng.integers(0, 256, (n * 2, n * 2, 3)).astype(np.uint8), np.zeros((n * 2, n * 2), np.uint8))
)
def grey(A, G):
    for i in range(A.shape[0]):
        for j in range(A.shape[1]):
            G[i, j] = np.uint8(f32(0.3) * A[i, j, 0] + f32(0.59) * A[i, j, 1] + f32(0.11) * A[i, j, 2])


@kernel(
    lambda n: (
        positive(n * 2, n * 2, 3, dtype=f32),
        positive(3, dtype=f32),
        positive(n * 2, n * 2, 3, dtype=f32),
    )
)
def channels(A, g, B):
    for i in range(A.shape[0]):
        for j in range(A.shape[1]):
            for c in range(3):
                B[i, j, c] = A[i, j, c] * g[c]


@kernel(
    lambda n: (
        positive(n // 4 + 1, 64, 64, dtype=f32),
        positive(n // 4 + 1, 64, 64, dtype=f32),
        positive(n // 4 + 1, 64, 64, dtype=f32),
    )
)
def batched_product(A, B, C):
    for b in range(A.shape[0]):
        for i in range(A.shape[1]):
            for j in range(B.shape[2]):
                s = f32(0)
                for k in range(A.shape[2]):
                    s += A[b, i, k] * B[b, k, j]
                C[b, i, j] = s


@kernel(lambda n: (positive(n, n) + n * 2 * np.eye(n), positive(n, n)))
def back_substitution(U, B):
    n, m = B.shape
    for j in range(m):
        for i in range(n - 1, -1, -1):
            for k in range(i + 1, n):
                B[i, j] -= U[i, k] * B[k, j]
            B[i, j] /= U[i, i]


@kernel(
    lambda n: (
        positive(n * 20, 32, dtype=f32),
        positive(n // 8 + 3, 32, dtype=f32),
        np.zeros(n * 20, np.int64),
    )
)
def nearest_centre(X, C, L):
    for i in range(X.shape[0]):
        best = f32(np.inf)
        at = 0
        for c in range(C.shape[0]):
            s = f32(0)
            for k in range(X.shape[1]):
                d = X[i, k] - C[c, k]
                s += d * d
            if s < best:
                best = s
                at = c
        L[i] = at


@kernel(lambda n: (positive(n * 4, n, dtype=f32), positive(n, dtype=f32), positive(n, dtype=f32)))
def layernorm(X, g, b):
    mu = X.mean(axis=1, keepdims=True)
    var = ((X - mu) ** 2).mean(axis=1, keepdims=True)
    return (X - mu) / np.sqrt(var + f32(1e-5)) * g + b


@kernel(
    lambda n: (
        n // 20 + 2,
        positive(n, n),
    )
)
def jacobi_on_slices(T, A):
    for t in range(T):
        A[1:-1, 1:-1] = 0.25 * (A[2:, 1:-1] + A[:-2, 1:-1] + A[1:-1, 2:] + A[1:-1, :-2])


@kernel(
    lambda n: (
        positive(n, n, dtype=f32),
        positive(n, n, dtype=f32),
        positive(n, dtype=f32),
        positive(n, n, dtype=f32),
    )
)
def two_layers(X, W, b, V):
    H = np.maximum(X @ W + b, 0)
    return H @ V


@kernel(lambda n: (positive(n * n * 4), positive(n * n * 4)))
def dot(x, y):
    s = 0.0
    for i in range(len(x)):
        s += x[i] * y[i]
    return s


@kernel(lambda n: (positive(n * n * 4), positive(n * n * 4)))
def cumsum(x, y):
    s = 0.0
    for i in range(len(x)):
        s += x[i]
        y[i] = s


@kernel(lambda n: (positive(n // 2 + 2), np.zeros((n // 2 + 1, n // 2 + 1))))
def matrix_chain(d, M):
    n = len(d) - 1
    for L in range(1, n):
        for i in range(n - L):
            j = i + L
            M[i, j] = 1e30
            for k in range(i, j):
                M[i, j] = min(M[i, j], M[i, k] + M[k + 1, j] + d[i] * d[k + 1] * d[j + 1])


@kernel(
    lambda n: (
        positive(n // 8 + 2, n // 8 + 3, n // 8 + 4),
        positive(n // 8 + 3, 32),
        positive(n // 8 + 4, 32),
        positive(n // 8 + 2, 32),
    )
)
def mttkrp(X, B, C, A):
    for i in range(X.shape[0]):
        for j in range(X.shape[1]):
            for k in range(X.shape[2]):
                for f in range(A.shape[1]):
                    A[i, f] += X[i, j, k] * B[j, f] * C[k, f]


@kernel(lambda n: (positive(n * 2, n * 2, dtype=f32), positive(n, n, dtype=f32)))
def maxpool(X, Y):
    for i in range(Y.shape[0]):
        for j in range(Y.shape[1]):
            m = X[2 * i, 2 * j]
            for u in range(2):
                for v in range(2):
                    m = max(m, X[2 * i + u, 2 * j + v])
            Y[i, j] = m


@kernel(lambda n: (positive(n * 2, n * 2), positive(n * 2), positive(n * 2)))
def column_moments(X, mu, v):
    for j in range(X.shape[1]):
        s = 0.0
        for i in range(X.shape[0]):
            s += X[i, j]
        s /= X.shape[0]
        q = 0.0
        for i in range(X.shape[0]):
            q += (X[i, j] - s) ** 2
        mu[j] = s
        v[j] = q


@kernel(lambda n: (rng.integers(0, 2, (n * 2, n * 2)).astype(np.uint8), np.zeros((n * 2, n * 2), np.uint8)))
def life(A, B):
    n, m = A.shape
    for i in range(1, n - 1):
        for j in range(1, m - 1):
            c = (
                A[i - 1, j - 1]
                + A[i - 1, j]
                + A[i - 1, j + 1]
                + A[i, j - 1]
                + A[i, j + 1]
                + A[i + 1, j - 1]
                + A[i + 1, j]
                + A[i + 1, j + 1]
            )
            if c == 3 or (c == 2 and A[i, j] == 1):
                B[i, j] = 1
            else:
                B[i, j] = 0


@kernel(lambda n: (positive(n, n) * 0 + np.linspace(-2, 1, n), positive(n, n), np.zeros((n, n), np.int32)))
def mandelbrot(X, Y, N):
    for i in range(X.shape[0]):
        for j in range(X.shape[1]):
            a = 0.0
            b = 0.0
            c = 0
            for t in range(50):
                if a * a + b * b < 4.0:
                    a, b = a * a - b * b + X[i, j], 2 * a * b + Y[i, j] - 1
                    c += 1
            N[i, j] = c


@kernel(lambda n: (positive(n, n) + n * 2 * np.eye(n), positive(n)))
def elimination(A, b):
    n = len(b)
    for k in range(n):
        for i in range(k + 1, n):
            f = A[i, k] / A[k, k]
            for j in range(k, n):
                A[i, j] -= f * A[k, j]
            b[i] -= f * b[k]


@kernel(
    lambda n: (
        positive(2, n // 16 + 3, n // 16 + 3, 32, dtype=f32),
        positive(3, 3, 32, 64, dtype=f32),
        positive(2, n // 16 + 1, n // 16 + 1, 64, dtype=f32),
    )
)
def channels_last_convolution(X, W, Y):
    for b in range(Y.shape[0]):
        for y in range(Y.shape[1]):
            for x in range(Y.shape[2]):
                for f in range(Y.shape[3]):
                    for u in range(3):
                        for v in range(3):
                            for c in range(X.shape[3]):
                                Y[b, y, x, f] += X[b, y + u, x + v, c] * W[u, v, c, f]


@kernel(lambda n: (rng.integers(0, 50, n).astype(np.int64), positive(n), np.zeros((n + 1, n * 4))))
def knapsack(w, v, D):
    for i in range(len(w)):
        for c in range(D.shape[1]):
            D[i + 1, c] = D[i, c]
            if c >= w[i]:
                D[i + 1, c] = max(D[i, c], D[i, c - w[i]] + v[i])


@kernel(
    lambda n: (
        np.asfortranarray(positive(n, n)),
        np.asfortranarray(positive(n, n)),
        np.asfortranarray(positive(n, n)),
    )
)
def fortran_product(A, B, C):
    for i in range(A.shape[0]):
        for j in range(B.shape[1]):
            for k in range(A.shape[1]):
                C[i, j] += A[i, k] * B[k, j]


@kernel(lambda n: (n // 20 + 2, positive(n, n), positive(n, n)))
def redblack(T, A, F):
    n, m = A.shape
    for t in range(T):
        for i in range(1, n - 1):
            for j in range(1, m - 1):
                if (i + j) % 2 == 0:
                    A[i, j] = 0.25 * (A[i - 1, j] + A[i + 1, j] + A[i, j - 1] + A[i, j + 1] + F[i, j])
        for i in range(1, n - 1):
            for j in range(1, m - 1):
                if (i + j) % 2 == 1:
                    A[i, j] = 0.25 * (A[i - 1, j] + A[i + 1, j] + A[i, j - 1] + A[i, j + 1] + F[i, j])


@kernel(lambda n: (n // 20 + 2, positive(n, n), positive(n, n)))
def periodic(T, A, B):
    n, m = A.shape
    for t in range(T):
        for i in range(n):
            for j in range(m):
                B[i, j] = 0.25 * (
                    A[(i - 1) % n, j] + A[(i + 1) % n, j] + A[i, (j - 1) % m] + A[i, (j + 1) % m]
                )
        for i in range(n):
            for j in range(m):
                A[i, j] = B[i, j]


@kernel(lambda n: (positive(n * 2, n * 2, dtype=f32), positive(n * 2, n * 2, dtype=f32)))
def clamped(A, B):
    n, m = A.shape
    for i in range(n):
        for j in range(m):
            s = f32(0)
            for u in range(-1, 2):
                for v in range(-1, 2):
                    s += A[min(max(i + u, 0), n - 1), min(max(j + v, 0), m - 1)]
            B[i, j] = s / 9


@kernel(
    lambda n: (
        positive(n * 2, n * 2, dtype=f32),
        positive(3, 3, dtype=f32),
        positive(n * 2, n * 2, dtype=f32),
    )
)
def zero_padded(A, W, B):
    n, m = A.shape
    for i in range(n):
        for j in range(m):
            s = f32(0)
            for u in range(3):
                for v in range(3):
                    if 0 <= i + u - 1 < n and 0 <= j + v - 1 < m:
                        s += A[i + u - 1, j + v - 1] * W[u, v]
            B[i, j] = s


@kernel(lambda n: (positive(3, n, n + 2), positive(n + 2, n + 2), positive(n + 2)))
def product_through_a_work_array(T, M, work):
    planes, rows, n = T.shape
    for a in range(planes):
        for b in range(rows):
            for j in range(n):
                work[j] = 0.0
                for k in range(n):
                    work[j] += T[a, b, k] * M[k, j]
            for j in range(n):
                T[a, b, j] = work[j]


@kernel(lambda n: (positive(n + 2, 9), positive(n, 9), positive(n), positive(n + 2)))
def kernel_sums(X, Y, w, out):
    for i in range(X.shape[0]):
        s = 0.0
        for j in range(Y.shape[0]):
            d = 0.0
            for k in range(X.shape[1]):
                d += (X[i, k] - Y[j, k]) ** 2
            s += w[j] / (1 + d)
        out[i] = s


@kernel(lambda n: (positive(n, n) + n * 2 * np.eye(n), positive(n)))
def solve_downwards(L, x):
    for i in range(len(x)):
        s = x[i]
        for k in range(i):
            s -= L[i, k] * x[k]
        x[i] = s / L[i, i]


@kernel(lambda n: (positive(n, n) + n * 2 * np.eye(n), positive(n)))
def solve_upwards(U, x):
    for i in range(len(x) - 1, -1, -1):
        for k in range(i + 1, len(x)):
            x[i] -= U[i, k] * x[k]
        x[i] /= U[i, i]


@kernel(lambda n: (positive(n * 2, n * 2),))
def symmetrise(A):
    for i in range(A.shape[0]):
        for j in range(i):
            A[i, j] = A[j, i] = 0.5 * (A[i, j] + A[j, i])


@kernel(lambda n: (positive(n, n + 1, dtype=f32), positive(n * 2 - 1, n * 2 + 1, dtype=f32)))
def upsample(A, B):
    for i in range(B.shape[0]):
        for j in range(B.shape[1]):
            B[i, j] = A[i // 2, j // 2]


@kernel(lambda n: (rng.random((n * 4, n * 4)) < 0.02,))
def reachability(G):
    for k in range(G.shape[0]):
        for i in range(G.shape[0]):
            for j in range(G.shape[0]):
                G[i, j] = G[i, j] or (G[i, k] and G[k, j])


@kernel(lambda n: (positive(n * 3), positive(4)))
def last_four(x, ring):
    for i in range(len(x)):
        ring[i % 4] = 2.5 / x[i]


@kernel(lambda n: (rng.integers(-1, 60, (n, n)),))
def shortest_paths(D):
    """With negative cycles a pivot changes its own row and column, so it matters when they are read."""
    for k in range(len(D)):
        for i in range(len(D)):
            for j in range(len(D)):
                D[i, j] = min(D[i, j], max(D[i, k] + D[k, j], -1000))


@kernel(lambda n: (positive(n + 1, n + 2) / (n + 2),))
def pivot_updates(A):
    for k in range(len(A) - 1):
        for i in range(A.shape[0]):
            for j in range(A.shape[1]):
                A[i, j] += 0.01 * A[i, k] * A[k, j]


@kernel(lambda n: (rng.integers(0, 99, (n, n)), np.zeros((n, n), np.int64)))
def interval_costs(W, C):
    for i in range(len(C) - 1, -1, -1):
        for j in range(i + 1, len(C)):
            best = 10**9
            for k in range(i, j):
                best = min(best, C[i, k] + C[k + 1, j])
            C[i, j] = best + W[i, j]


@kernel(lambda n: (positive(n, n) / n,))
def parse_chart(P):
    for j in range(len(P)):
        for i in range(j - 1, -1, -1):
            for k in range(i + 1, j):
                P[i, j] += P[i, k] * P[k, j]


@kernel(lambda n: (positive(5, n * 2), positive(n * 2, n * 3), positive(5, n * 3)))
def five_rows(X, W, Y):
    for i in range(5):
        for j in range(W.shape[1]):
            for k in range(len(W)):
                Y[i, j] += X[i, k] * W[k, j]


@kernel(lambda n: (positive(n * 3, n * 2), positive(n * 2, 3), positive(n * 3, 3)))
def three_columns(X, W, Y):
    for j in range(3):
        for k in range(len(W)):
            for i in range(len(X)):
                Y[i, j] += 0.5 * X[i, k] * W[k, j]


@kernel(lambda n: (positive(n * 2, n * 3), positive(n * 2, 15), positive(n * 3, 15)))
def fifteen_projections(X, W, Y):
    for i in range(X.shape[1]):
        for j in range(15):
            Y[i, j] = 0.0
            for k in range(len(W)):
                Y[i, j] += X[k, i] * W[k, j]


@kernel(lambda n: (positive(n + 8, n + 8), positive(17), n))
def few_steps(A, W, m):
    for i in range(5):
        for j in range(0, m, 3):
            A[j + 6, j + 7] = W[2 * i + 6]


@kernel(lambda n: (positive(n, n + 1, n * 2 + 1), positive(n, n + 1, n * 2 + 1)))
def smoothed_columns(A, B):
    depth = A.shape[2]
    T = np.empty_like(A)
    for k in range(1):
        T[:, :, k] = A[:, :, k]
    for k in range(1, depth):
        T[:, :, k] = 0.5 * T[:, :, k - 1] + A[:, :, k]
    B[:, :, -1] = T[:, :, -1]
    for k in range(depth - 2, -1, -1):
        B[:, :, k] = 0.25 * B[:, :, k + 1] + T[:, :, k]


@kernel(lambda n: (positive(n + 3, n + 2, n * 2), positive(n, n, n * 2)))
def limited_fluxes(A, B):
    flux = A[2:, 1:-1] - 2 * A[1:-1, 1:-1] + A[:-2, 1:-1] + 0.5 * A[1:-1, 2:] + 0.5 * A[1:-1, :-2] - 1 + 0.5
    flux = flux * A[1:-1, 1:-1] + 1
    B[:] = np.maximum(flux[1:], 0) - np.maximum(flux[:-1], 0)


@kernel(lambda n: (positive(n * 41), positive(n * 41), np.zeros(16)))
def rings(x, y, totals):
    for i in range(len(x)):
        ring = min(int(math.sqrt(x[i] * x[i] + y[i] * y[i]) * 7), 15)
        totals[ring] += x[i]
