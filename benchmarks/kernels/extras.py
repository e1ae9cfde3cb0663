"""Kernels of image processing and neural networks. A name that ends in -compute runs a compute definition."""

from dataclasses import replace

import numpy as np

import polyopt as po
from benchmarks.registry import benchmark


def _matrices(names):
    m, n = po.sizes("m n")
    return [po.placeholder((m, n), "float32", name=name) for name in names]


def _argmax_definition():
    (A,) = _matrices("A")
    k = po.reduce_axis(A.shape[1], name="k")
    return po.program([A], [po.compute(A.shape[:1], lambda i: po.argmax(A[i, k], axis=k), name="index")])


@benchmark(
    lambda d, m, n: (d.signed(m, n), np.zeros(m, np.int64)),
    m=(4096, 11),
    n=(4096, 131),
    dtype="float32",
    library=lambda A, index: np.argmax(A, axis=1, out=index),
)
def argmax(A, index):
    m, n = A.shape
    for i in range(m):  # parallel
        best = A[i, 0]
        at = 0
        for k in range(1, n):
            if A[i, k] > best:
                best = A[i, k]
                at = k
        index[i] = at


def _downscale(image, small):
    m, n = small.shape
    small[:] = image.reshape(m, 4, n, 4).astype(np.float32).mean(axis=(1, 3)) + 0.5


def _downscale_definition():
    m, n = po.sizes("m n")
    image = po.placeholder((4 * m, 4 * n), "uint8", name="image")
    u, v = po.reduce_axis(4, name="u"), po.reduce_axis(4, name="v")

    def pixel(y, x):
        total = po.sum(image[4 * y + u, 4 * x + v], axis=(u, v), dtype="float32")
        return (total / 16 + 0.5).astype("uint8")

    return po.program([image], [po.compute((m, n), pixel, name="small")])


@benchmark(
    lambda d, m, n: (d.rng.integers(0, 256, (4 * m, 4 * n), d.dtype), d.zeros(m, n)),
    m=(1024, 7),
    n=(1024, 37),
    dtype="uint8",
    library=_downscale,
)
def downscale(image, small):
    """The rounded mean of each 4 x 4 box, summed in float32."""
    m, n = small.shape
    for y in range(m):  # parallel
        for x in range(n):
            total = np.float32(0)
            for u in range(4):
                for v in range(4):
                    total += np.float32(image[4 * y + u, 4 * x + v])
            small[y, x] = np.uint8(total / np.float32(16) + np.float32(0.5))


def _sums_definition():
    A, B, D, E = _matrices("ABDE")
    C = po.compute(A.shape, lambda i, j: A[i, j] + B[i, j], name="C")
    F = po.compute(A.shape, lambda i, j: D[i, j] + E[i, j], name="F")
    return po.program([A, B, D, E], [C, F])


@benchmark(
    lambda d, m, n: (*(d.positive(m, n) for _ in range(4)), d.zeros(m, n), d.zeros(m, n)),
    "two-sums",
    m=(2048, 7),
    n=(2048, 37),
    dtype="float32",
    library=lambda A, B, D, E, C, F: (np.add(A, B, out=C), np.add(D, E, out=F)),
)
def two_sums(A, B, D, E, C, F):
    m, n = C.shape
    for i in range(m):  # parallel
        for j in range(n):
            C[i, j] = A[i, j] + B[i, j]
    for i in range(m):  # parallel
        for j in range(n):
            F[i, j] = D[i, j] + E[i, j]


def _softmax(X, Y):
    from scipy.special import softmax

    return (softmax(X, axis=-1),)


def _softmax_definition():
    (X,) = _matrices("X")
    return po.program([X], [po.ops.softmax(X, axis=1, name="Y")])


@benchmark(
    lambda d, m, n: (4 * d.signed(m, n), d.zeros(m, n)),
    m=(4096, 7),
    n=(4096, 71),
    dtype="float32",
    library=_softmax,
    library_returns=True,
)
def softmax(X, Y):
    m, n = X.shape
    for i in range(m):  # parallel
        top = X[i, 0]
        for j in range(1, n):
            top = max(top, X[i, j])
        total = np.float32(0)
        for j in range(n):
            Y[i, j] = np.exp(X[i, j] - top)
            total += Y[i, j]
        for j in range(n):
            Y[i, j] /= total


def _small_product_definition():
    m, n, depth = po.sizes("m n depth")
    A, B = po.placeholder((m, depth), "float32", name="A"), po.placeholder((n, depth), "float32", name="B")
    return po.program([A, B], [po.ops.einsum("ik,jk->ij", A, B, name="C")])


@benchmark(
    lambda d, m, n, depth: (d.positive(m, depth), d.positive(n, depth), d.zeros(m, n)),
    "small-product",
    m=(49, 7),
    n=(64, 19),
    depth=(576, 37),
    dtype="float32",
    library=lambda A, B, C: np.matmul(A, B.T, out=C),
)
def small_product(A, B, C):
    """C = A B'"""
    m, n = C.shape
    for i in range(m):  # parallel
        for j in range(n):
            C[i, j] = 0.0
            for k in range(A.shape[1]):
                C[i, j] += A[i, k] * B[j, k]


def _convolution(X, W, Y):
    windows = np.lib.stride_tricks.sliding_window_view(X, W.shape[2:], axis=(2, 3))
    Y[:] = np.tensordot(windows, W, axes=([1, 4, 5], [1, 2, 3])).transpose(0, 3, 1, 2)


@benchmark(
    lambda d, b, c, f, n: (d.positive(b, c, n + 2, n + 2), d.positive(f, c, 3, 3), d.zeros(b, f, n, n)),
    b=(8, 2),
    c=(64, 3),
    f=(64, 7),
    n=(56, 9),
    dtype="float32",
    library=_convolution,
)
def convolution(X, W, Y):
    """A direct convolution layer, with channels before rows and columns."""
    batch, filters, height, width = Y.shape
    for b in range(batch):  # parallel
        for f in range(filters):
            for y in range(height):
                for x in range(width):
                    total = np.float32(0)
                    for c in range(W.shape[1]):
                        for u in range(W.shape[2]):
                            for v in range(W.shape[3]):
                                total += X[b, c, y + u, x + v] * W[f, c, u, v]
                    Y[b, f, y, x] = total


def _blur(image, blurred):
    across = (image[:, :-2] + image[:, 1:-1] + image[:, 2:]) / 3
    np.divide(across[:-2] + across[1:-1] + across[2:], 3, out=blurred)


@benchmark(
    lambda d, m, n: (d.positive(m + 2, n + 2), d.zeros(m, n)),
    m=(4096, 37),
    n=(4096, 41),
    dtype="float32",
    library=_blur,
)
def blur(image, blurred):
    """A 3 x 3 box filter, as a pass along rows and a pass along columns."""
    m, n = blurred.shape
    across = np.empty((m + 2, n), np.float32)
    for y in range(m + 2):  # parallel
        for x in range(n):
            across[y, x] = (image[y, x] + image[y, x + 1] + image[y, x + 2]) / np.float32(3)
    for y in range(m):  # parallel
        for x in range(n):
            blurred[y, x] = (across[y, x] + across[y + 1, x] + across[y + 2, x]) / np.float32(3)


def _distances(X, Y, D):
    from scipy.spatial.distance import cdist

    cdist(X, Y, out=D)


@benchmark(
    lambda d, m, n, depth: (d.signed(m, depth), d.signed(n, depth), d.zeros(m, n)),
    m=(2000, 13),
    n=(2000, 19),
    depth=(128, 17),
    library=_distances,
)
def distances(X, Y, D):
    """The Euclidean distance from each row of X to each row of Y."""
    m, n = D.shape
    for i in range(m):  # parallel
        for j in range(n):
            squares = 0.0
            for k in range(X.shape[1]):
                difference = X[i, k] - Y[j, k]
                squares += difference * difference
            D[i, j] = np.sqrt(squares)


def _attention(scale, Q, K, V, out):
    (weights,) = _softmax(scale * (Q @ K.transpose(0, 2, 1)), None)
    np.matmul(weights, V, out=out)


def _attention_inputs(d, heads, n, depth):
    shape = heads, n, depth
    return d.dtype.type(depth**-0.5), d.signed(*shape), d.signed(*shape), d.positive(*shape), d.zeros(*shape)


@benchmark(
    _attention_inputs,
    heads=(8, 2),
    n=(1024, 19),
    depth=(64, 11),
    dtype="float32",
    library=_attention,
)
def attention(scale, Q, K, V, out):
    """softmax(scale Q K') V for each head."""
    heads, n, depth = Q.shape
    for h in range(heads):  # parallel
        weights = np.empty(n, np.float32)
        for i in range(n):
            top = np.float32(-np.inf)
            for j in range(n):
                dot = np.float32(0)
                for k in range(depth):
                    dot += Q[h, i, k] * K[h, j, k]
                weights[j] = scale * dot
                top = max(top, weights[j])
            total = np.float32(0)
            for j in range(n):
                weights[j] = np.exp(weights[j] - top)
                total += weights[j]
            for k in range(depth):
                mixed = np.float32(0)
                for j in range(n):
                    mixed += weights[j] * V[h, j, k]
                out[h, i, k] = mixed / total


MORE = [
    replace(loops.benchmarks[0], name=f"{loops.benchmarks[0].name}-compute", definition=definition)
    for loops, definition in [
        (argmax, _argmax_definition),
        (downscale, _downscale_definition),
        (two_sums, _sums_definition),
        (softmax, _softmax_definition),
        (small_product, _small_product_definition),
    ]
]
