"""Small and skinny sizes. No kernel names the length of its short axis: only the arguments have it."""

import numpy as np

from benchmarks.registry import Benchmark, benchmark

ROWS = (1, 2, 4, 8, 16)


def few_rows(X, W, Y):
    Y[:] = X @ W


MORE = [
    Benchmark(
        f"rows-{rows}",
        "shapes",
        few_rows,
        lambda d, m, depth, n: (d.positive(m, depth), d.positive(depth, n), d.zeros(m, n)),
        {"m": (rows, rows), "depth": (2048, 19), "n": (4096, 37)},
        "float32",
        library=lambda X, W, Y: np.matmul(X, W, out=Y),
    )
    for rows in ROWS
]


def _layers(d, batch, features, hidden, classes):
    shapes = (features, hidden), (hidden, hidden), (hidden, classes)
    layers = [array for m, n in shapes for array in (d.signed(m, n) * (3 / m) ** 0.5, d.signed(n))]
    return d.signed(batch, features), *layers, d.zeros(batch, classes)


def perceptron(X, W1, b1, W2, b2, W3, b3, P):
    """Three dense layers and a softmax."""
    first = np.maximum(X @ W1 + b1, 0)
    second = np.maximum(first @ W2 + b2, 0)
    logits = second @ W3 + b3
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    P[:] = odds / odds.sum(axis=1, keepdims=True)


benchmark(
    _layers,
    batch=(8, 8),
    features=(3072, 13),
    hidden=(2048, 19),
    classes=(1000, 11),
    dtype="float32",
    library=perceptron,
)(perceptron)


@benchmark(
    lambda d, m, n: (d.positive(m, n, 3), d.positive(3), d.positive(3), d.zeros(m, n, 3)),
    "normalise-channels",
    m=(1440, 7),
    n=(2560, 19),
    dtype="float32",
    library=lambda image, mean, scale, out: np.multiply(np.subtract(image, mean, out=out), scale, out=out),
)
def normalise_channels(image, mean, scale, out):
    height, width, channels = image.shape
    for y in range(height):  # parallel
        for x in range(width):
            for c in range(channels):
                out[y, x, c] = (image[y, x, c] - mean[c]) * scale[c]


@benchmark(
    lambda d, n: (d.signed(4, 4) / 4, d.signed(4), d.signed(n), d.positive(n + 1, 4)),
    "state-space",
    n=(500_000, 37),
)
def state_space(A, b, u, x):
    """x[t + 1] = A x[t] + b u[t], with four states."""
    for t in range(len(u)):
        for i in range(len(b)):
            x[t + 1, i] = b[i] * u[t]
            for j in range(len(b)):
                x[t + 1, i] += A[i, j] * x[t, j]


@benchmark(
    lambda d, n: (d.signed(3, 3), d.signed(3), d.signed(n, 3), d.zeros(n, 3)),
    "move-points",
    n=(1_000_000, 37),
    library=lambda R, shift, points, out: np.add(np.matmul(points, R.T, out=out), shift, out=out),
)
def move_points(R, shift, points, out):
    """An affine map of points in space."""
    n, dims = points.shape
    for p in range(n):  # parallel
        for i in range(dims):
            coordinate = shift[i]
            for j in range(dims):
                coordinate += R[i, j] * points[p, j]
            out[p, i] = coordinate


@benchmark(
    lambda d, m, n: (d.signed(m, 3), d.signed(n, 3), d.zeros(m)), "nearest-point", m=(3000, 13), n=(3000, 19)
)
def nearest_point(queries, cloud, distance):
    for q in range(len(queries)):  # parallel
        least = np.inf
        for p in range(len(cloud)):
            squares = 0.0
            for k in range(cloud.shape[1]):
                squares += (queries[q, k] - cloud[p, k]) ** 2
            least = min(least, squares)
        distance[q] = np.sqrt(least)


def _batches(d, count, n):
    return d.positive(count, n, n), d.positive(count, n, n), d.zeros(count, n, n)


def _batched(A, B, C):
    np.matmul(A, B, out=C)


@benchmark(_batches, "batch-3x3", count=(300_000, 19), n=(3, 3), library=_batched)
@benchmark(_batches, "batch-8x8", count=(40_000, 5), n=(8, 8), dtype="float32", library=_batched)
def tiny_products(A, B, C):
    count, m, n = C.shape
    for b in range(count):  # parallel
        for i in range(m):
            for j in range(n):
                C[b, i, j] = 0.0
                for k in range(A.shape[2]):
                    C[b, i, j] += A[b, i, k] * B[b, k, j]
