"""Eight computations in four spellings each. A name is `computation/spelling`.

The spellings of a computation leave the same answer in their last argument.
"""

import numpy as np

from benchmarks.registry import benchmark


def _computation(name, inputs, **options):
    """The decorator for its spellings."""
    return lambda spelling, inputs=inputs, **own: benchmark(inputs, f"{name}/{spelling}", **options, **own)


# Shortest paths between all pairs.
_routes = _computation("routes", lambda d, n: (d.positive(n, n),), n=(600, 19), dtype="int32")


@_routes("min")
def routes_min(D):
    n = len(D)
    for k in range(n):
        for i in range(n):  # parallel
            for j in range(n):
                D[i, j] = min(D[i, j], D[i, k] + D[k, j])


@_routes("if")
def routes_if(D):
    n = len(D)
    for k in range(n):
        for i in range(n):  # parallel
            for j in range(n):
                detour = D[i, k] + D[k, j]
                if D[i, j] > detour:
                    D[i, j] = detour


@_routes("hoisted")
def routes_hoisted(D):
    n = len(D)
    for k in range(n):
        for i in range(n):  # parallel
            first_leg = D[i, k]
            for j in range(n):
                D[i, j] = min(first_leg + D[k, j], D[i, j])


@_routes("slices")
def routes_slices(D):
    for k in range(len(D)):
        for i in range(len(D)):  # parallel
            D[i, :] = np.minimum(D[i, :], D[i, k] + D[k, :])


# The cheapest way to merge neighbouring piles. `before` holds the running totals of their sizes.
_merges = _computation(
    "merges",
    lambda d, n: (np.cumsum(d.positive(n + 1), dtype=d.dtype), np.triu(d.zeros(n, n) + 10**9, 1)),
    n=(600, 19),
    dtype="int32",
)


@_merges("rows")
def merges_by_row(before, cost):
    n = len(cost)
    for i in range(n - 2, -1, -1):
        for j in range(i + 1, n):
            for k in range(i, j):
                cost[i, j] = min(cost[i, j], cost[i, k] + cost[k + 1, j])
            cost[i, j] += before[j + 1] - before[i]


@_merges("columns")
def merges_by_column(before, cost):
    for j in range(1, len(cost)):
        for i in range(j - 1, -1, -1):
            for k in range(i, j):
                cost[i, j] = min(cost[i, j], cost[i, k] + cost[k + 1, j])
            cost[i, j] += before[j + 1] - before[i]


@_merges("lengths")
def merges_by_length(before, cost):
    n = len(cost)
    for length in range(2, n + 1):
        for i in range(n - length + 1):  # parallel
            j = i + length - 1
            for k in range(i, j):
                cost[i, j] = min(cost[i, j], cost[i, k] + cost[k + 1, j])
            cost[i, j] += before[j + 1] - before[i]


@_merges("scalar")
def merges_with_scalar(before, cost):
    n = len(cost)
    for gap in range(1, n):
        for i in range(n - gap):  # parallel
            best = cost[i, i + gap]
            for left in range(gap):
                split = cost[i, i + left] + cost[i + left + 1, i + gap]
                if split < best:
                    best = split
            cost[i, i + gap] = best + before[i + gap + 1] - before[i]


# C += A B
_product = _computation("product", lambda d, n: tuple(d.positive(n, n) for _ in "ABC"), n=(500, 37))


@_product("hoisted")
def product_hoisted(A, B, C):
    for i in range(len(A)):  # parallel
        for k in range(len(B)):
            a = A[i, k]
            for j in range(B.shape[1]):
                C[i, j] += a * B[k, j]


@_product("scalar")
def product_with_scalar(A, B, C):
    for i in range(len(A)):  # parallel
        for j in range(B.shape[1]):
            total = C[i, j]
            for k in range(len(B)):
                total += A[i, k] * B[k, j]
            C[i, j] = total


@_product("tiles")
def product_in_tiles(A, B, C):
    m, n = C.shape
    for top in range(0, m, 32):  # parallel
        for front in range(0, len(B), 32):
            for left in range(0, n, 32):
                for i in range(top, min(top + 32, m)):
                    for k in range(front, min(front + 32, len(B))):
                        for j in range(left, min(left + 32, n)):
                            C[i, j] += A[i, k] * B[k, j]


@_product("slices")
def product_by_slices(A, B, C):
    for i in range(len(A)):  # parallel
        for k in range(len(B)):
            C[i, :] += A[i, k] * B[k, :]


# The cross-correlation y += conj(h) * x of complex signals, whose parts are kept apart.
_matched = _computation(
    "matched",
    lambda d, n, taps: (d.signed(2, taps), d.signed(2, n + taps - 1), d.zeros(2, n)),
    n=(200_000, 37),
    taps=(128, 11),
)


@_matched("statements")
def matched_in_statements(h, x, y):
    for i in range(y.shape[1]):  # parallel
        for k in range(h.shape[1]):
            y[0, i] += h[0, k] * x[0, i + k] + h[1, k] * x[1, i + k]
            y[1, i] += h[0, k] * x[1, i + k] - h[1, k] * x[0, i + k]


@_matched("tuple")
def matched_in_a_tuple(h, x, y):
    for i in range(y.shape[1]):  # parallel
        for k in range(h.shape[1]):
            y[0, i], y[1, i] = (
                y[0, i] + h[0, k] * x[0, i + k] + h[1, k] * x[1, i + k],
                y[1, i] + h[0, k] * x[1, i + k] - h[1, k] * x[0, i + k],
            )


@_matched("scalars")
def matched_with_scalars(h, x, y):
    for i in range(y.shape[1]):  # parallel
        real, imaginary = 0.0, 0.0
        for k in range(h.shape[1]):
            a, b = h[0, k], h[1, k]
            c, d = x[0, i + k], x[1, i + k]
            real += a * c + b * d
            imaginary += a * d - b * c
        y[0, i] += real
        y[1, i] += imaginary


@_matched("slices")
def matched_by_slices(h, x, y):
    n = y.shape[1]
    for k in range(h.shape[1]):
        y[0, :] += h[0, k] * x[0, k : k + n] + h[1, k] * x[1, k : k + n]  # parallel
        y[1, :] += h[0, k] * x[1, k : k + n] - h[1, k] * x[0, k : k + n]


def _plates(d, steps, n):
    U = d.positive(n, n)
    return steps, U.copy(), U


# An even number of Jacobi steps.
_heat = _computation("heat", _plates, steps=(60, 4), n=(1000, 19))


@_heat("parity", lambda d, steps, n: (steps, np.stack(_plates(d, steps, n)[1:])))
def heat_by_parity(steps, U):
    m, n = U.shape[1], U.shape[2]
    for t in range(steps):
        old, new = t % 2, (t + 1) % 2
        for i in range(1, m - 1):  # parallel
            for j in range(1, n - 1):
                U[new, i, j] = (U[old, i - 1, j] + U[old, i + 1, j] + U[old, i, j - 1] + U[old, i, j + 1]) / 4


@_heat("swap")
def heat_by_swap(steps, V, U):
    m, n = U.shape
    for t in range(steps):
        for i in range(1, m - 1):  # parallel
            for j in range(1, n - 1):
                V[i, j] = (U[i - 1, j] + U[i + 1, j] + U[i, j - 1] + U[i, j + 1]) / 4
        U, V = V, U


@_heat("copy")
def heat_by_copy(steps, V, U):
    m, n = U.shape
    for t in range(steps):
        for i in range(m):  # parallel
            for j in range(n):
                V[i, j] = U[i, j]
        for i in range(1, m - 1):  # parallel
            for j in range(1, n - 1):
                U[i, j] = (V[i - 1, j] + V[i + 1, j] + V[i, j - 1] + V[i, j + 1]) / 4


@_heat("slices")
def heat_by_slices(steps, V, U):
    for t in range(steps):
        V[1:-1, 1:-1] = (U[:-2, 1:-1] + U[2:, 1:-1] + U[1:-1, :-2] + U[1:-1, 2:]) / 4  # parallel
        U[1:-1, 1:-1] = V[1:-1, 1:-1]


# Gauss-Seidel sweeps.
_relax = _computation("relax", lambda d, steps, n: (steps, d.positive(n, n)), steps=(10, 3), n=(1000, 37))


@_relax("rows")
def relax_by_rows(steps, U):
    m, n = U.shape
    for t in range(steps):
        for i in range(1, m - 1):
            for j in range(1, n - 1):
                U[i, j] = 0.25 * (U[i - 1, j] + U[i + 1, j] + U[i, j + 1] + U[i, j - 1])


@_relax("carried")
def relax_with_scalar(steps, U):
    m, n = U.shape
    for t in range(steps):
        for i in range(1, m - 1):
            last = U[i, 0]
            for j in range(1, n - 1):
                last = 0.25 * (U[i - 1, j] + U[i + 1, j] + U[i, j + 1] + last)
                U[i, j] = last


@_relax("skewed")
def relax_by_diagonals(steps, U):
    m, n = U.shape
    for t in range(steps):
        for diagonal in range(2, m + n - 3):
            for i in range(max(1, diagonal - n + 2), min(m - 1, diagonal)):  # parallel
                j = diagonal - i
                U[i, j] = 0.25 * (U[i - 1, j] + U[i + 1, j] + U[i, j + 1] + U[i, j - 1])


@_relax("tiles")
def relax_in_tiles(steps, U):
    m, n = U.shape
    for t in range(steps):
        for top in range(1, m - 1, 32):
            for left in range(1, n - 1, 32):
                for i in range(top, min(top + 32, m - 1)):
                    for j in range(left, min(left + 32, n - 1)):
                        U[i, j] = 0.25 * (U[i - 1, j] + U[i + 1, j] + U[i, j + 1] + U[i, j - 1])


def _grids(d, m, n):
    return d.positive(m, n), d.zeros(m, n)


# The Laplacian on a torus.
_torus = _computation("torus", _grids, m=(2000, 11), n=(2000, 37))


@_torus("modulo")
def torus_by_modulo(U, L):
    m, n = U.shape
    for i in range(m):  # parallel
        for j in range(n):
            around = U[(i - 1) % m, j] + U[(i + 1) % m, j] + U[i, (j - 1) % n] + U[i, (j + 1) % n]
            L[i, j] = around - 4 * U[i, j]


@_torus("if")
def torus_by_if(U, L):
    m, n = U.shape
    for i in range(m):  # parallel
        up = i - 1 if i > 0 else m - 1
        down = i + 1 if i < m - 1 else 0
        for j in range(n):
            left = j - 1 if j > 0 else n - 1
            right = j + 1 if j < n - 1 else 0
            L[i, j] = U[up, j] + U[down, j] + U[i, left] + U[i, right] - 4 * U[i, j]


@_torus("negative", wraps=True)
def torus_by_negative_subscripts(U, L):
    m, n = U.shape
    for i in range(m):  # parallel
        for j in range(n):
            L[i, j] = U[i - 1, j] + U[i + 1 - m, j] + U[i, j - 1] + U[i, j + 1 - n] - 4 * U[i, j]


@_torus("roll")
def torus_by_roll(U, L):
    L[:] = np.roll(U, 1, 0) + np.roll(U, -1, 0) + np.roll(U, 1, 1) + np.roll(U, -1, 1) - 4 * U


# The greatest value in each 3 x 3 window, cut off at the border.
_dilate = _computation("dilate", _grids, m=(2000, 11), n=(2000, 37), dtype="float32")


@_dilate("clamped")
def dilate_clamped(image, out):
    m, n = image.shape
    for y in range(m):  # parallel
        for x in range(n):
            top = image[y, x]
            for u in range(-1, 2):
                for v in range(-1, 2):
                    top = max(top, image[min(max(y + u, 0), m - 1), min(max(x + v, 0), n - 1)])
            out[y, x] = top


@_dilate("if")
def dilate_by_if(image, out):
    m, n = image.shape
    for y in range(m):  # parallel
        for x in range(n):
            out[y, x] = image[y, x]
            for u in range(-1, 2):
                for v in range(-1, 2):
                    if 0 <= y + u < m and 0 <= x + v < n:
                        if image[y + u, x + v] > out[y, x]:
                            out[y, x] = image[y + u, x + v]


@_dilate("bounds")
def dilate_by_bounds(image, out):
    m, n = image.shape
    for y in range(m):  # parallel
        for x in range(n):
            top = image[y, x]
            for i in range(max(y - 1, 0), min(y + 2, m)):
                for j in range(max(x - 1, 0), min(x + 2, n)):
                    top = max(top, image[i, j])
            out[y, x] = top


@_dilate("padded")
def dilate_padded(image, out):
    m, n = image.shape
    padded = np.pad(image, 1, constant_values=-np.inf)
    out[:] = image
    for u in range(3):
        for v in range(3):
            out[:] = np.maximum(out, padded[u : u + m, v : v + n])
