"""Layers of neural networks in several spellings, each with what a user of PyTorch would call."""

import importlib.util
import math
from dataclasses import replace

import numpy as np

import polyopt as po
from benchmarks.registry import benchmark

EPSILON = 1e-5


def _layer(inputs, call, name="", dtype="float32", **options):
    """`call(torch, F, *tensors)` gives the result. It gets all arguments but the output."""

    def rival(torch, *args):
        return lambda: call(torch, torch.nn.functional, *args[:-1])

    return benchmark(inputs, name, dtype=dtype, torch=rival, **options)


def _same_size(d, c, f, n, b=1):
    return d.signed(b, c, n, n), d.signed(f, c, 3, 3), d.zeros(b, f, n, n)


def _conv2d(torch, F, X, W):
    return F.conv2d(X, W, padding=1)


@_layer(_same_size, _conv2d, "conv-taps", c=(64, 3), f=(64, 5), n=(56, 7))
def conv_taps(X, W, Y):
    """One product for each tap."""
    padded = np.pad(X, ((0, 0), (0, 0), (1, 1), (1, 1)))
    height, width = X.shape[2:]
    Y[:] = 0
    for u in range(3):
        for v in range(3):
            Y += np.einsum("bcyx,fc->bfyx", padded[:, :, u : u + height, v : v + width], W[:, :, u, v])


@_layer(_same_size, _conv2d, "conv-windows", b=(8, 2), c=(128, 3), f=(128, 5), n=(28, 7))
def conv_windows(X, W, Y):
    padded = np.pad(X, ((0, 0), (0, 0), (1, 1), (1, 1)))
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), axis=(2, 3))
    Y[:] = np.einsum("bcyxuv,fcuv->bfyx", windows, W)


def _conv_definition():
    b, c, f, height, width = po.sizes("b c f height width")
    X = po.placeholder((b, c, height, width), "float32", name="X")
    W = po.placeholder((f, c, 3, 3), "float32", name="W")
    P = po.ops.pad(X, ((0, 0), (0, 0), (1, 1), (1, 1)), name="P")
    k, u, v = (po.reduce_axis(extent, name=name) for extent, name in [(c, "k"), (3, "u"), (3, "v")])

    def output(i, j, y, x):
        return po.sum(P[i, k, y + u, x + v] * W[j, k, u, v], axis=(k, u, v))

    return po.program([X, W], [po.compute((b, f, height, width), output, name="Y")])


@_layer(
    lambda d, c, n: (d.signed(1, c, n, n), d.signed(c, c, 3, 3), d.zeros(1, c, n, n)),
    lambda torch, F, X, W: F.conv2d(X, W, padding=2, dilation=2),
    "conv-dilated",
    c=(256, 3),
    n=(33, 7),
)
def conv_dilated(X, W, Y):
    Y[:] = 0
    for b in range(len(X)):
        for f in range(len(W)):
            for c in range(W.shape[1]):
                for u in range(3):
                    for v in range(3):
                        for y in range(Y.shape[2]):
                            for x in range(Y.shape[3]):
                                row, column = y + 2 * u - 2, x + 2 * v - 2
                                if row < 0 or row >= X.shape[2] or column < 0 or column >= X.shape[3]:
                                    continue
                                Y[b, f, y, x] += W[f, c, u, v] * X[b, c, row, column]


@_layer(
    lambda d, g, c, n: (d.signed(g * c, n + 2, n + 2), d.signed(g, c, c, 3, 3), d.zeros(g * c, n, n)),
    lambda torch, F, X, W: F.conv2d(X[None], W.flatten(0, 1), groups=len(W))[0],
    "conv-grouped",
    g=(32, 3),
    c=(8, 2),
    n=(28, 7),
)
def conv_grouped(X, W, Y):
    groups, filters, channels = W.shape[:3]
    for g in range(groups):
        for f in range(filters):
            for y in range(Y.shape[1]):
                for x in range(Y.shape[2]):
                    total = np.float32(0)
                    for c in range(channels):
                        for u in range(3):
                            for v in range(3):
                                total += X[g * channels + c, y + u, x + v] * W[g, f, c, u, v]
                    Y[g * filters + f, y, x] = total


@_layer(
    lambda d, c, f, n: (d.signed(c, n, n), d.signed(c, f, 4, 4), d.zeros(f, 2 * n, 2 * n)),
    lambda torch, F, X, W: F.conv_transpose2d(X[None], W, stride=2, padding=1)[0],
    "conv-transposed",
    c=(128, 3),
    f=(64, 5),
    n=(32, 5),
)
def conv_transposed(X, W, Y):
    """Of stride 2, as a guarded gather."""
    for f in range(len(Y)):
        for y in range(Y.shape[1]):
            for x in range(Y.shape[2]):
                total = np.float32(0)
                for c in range(len(X)):
                    for u in range(4):
                        for v in range(4):
                            row, column = y + 1 - u, x + 1 - v
                            if row % 2 == 0 and column % 2 == 0:
                                if 0 <= row // 2 < X.shape[1] and 0 <= column // 2 < X.shape[2]:
                                    total += X[c, row // 2, column // 2] * W[c, f, u, v]
                Y[f, y, x] = total


@_layer(
    lambda d, c, n: (d.signed(c, n, n), d.zeros(c, (n + 1) // 2, (n + 1) // 2)),
    lambda torch, F, X: F.max_pool2d(X[None], 3, 2, 1)[0],
    "max-pool",
    c=(64, 3),
    n=(112, 11),
)
def max_pool(X, Y):
    for c in range(len(Y)):
        for y in range(Y.shape[1]):
            for x in range(Y.shape[2]):
                top = np.float32(-np.inf)
                for row in range(max(2 * y - 1, 0), min(2 * y + 2, X.shape[1])):
                    for column in range(max(2 * x - 1, 0), min(2 * x + 2, X.shape[2])):
                        top = max(top, X[c, row, column])
                Y[c, y, x] = top


@_layer(
    lambda d, m, n: (d.signed(m, n), d.positive(n), d.signed(n), d.zeros(m, n)),
    lambda torch, F, X, gain, bias: F.layer_norm(X, gain.shape, gain, bias, EPSILON),
    "layer-norm-numpy",
    m=(2048, 5),
    n=(768, 37),
)
def layer_norm(X, gain, bias, Y):
    mean, variance = X.mean(axis=-1, keepdims=True), X.var(axis=-1, keepdims=True)
    Y[:] = (X - mean) / np.sqrt(variance + EPSILON) * gain + bias


@_layer(
    lambda d, a, b, c: (4 * d.signed(a, b, c), d.zeros(a, b, c)),
    lambda torch, F, X: (X - X.logsumexp((0, 2), keepdim=True)).exp_(),
    "softmax-apart",
    a=(64, 3),
    b=(256, 5),
    c=(256, 19),
)
def softmax_apart(X, Y):
    """Over axes that are not adjacent."""
    powers = np.exp(X - X.max(axis=(0, 2), keepdims=True))
    Y[:] = powers / powers.sum(axis=(0, 2), keepdims=True)


@_layer(
    lambda d, m, n: (4 * d.signed(m, n), d.rng.integers(0, n, m), d.zeros(m)),
    lambda torch, F, logits, labels: F.cross_entropy(logits, labels, reduction="none"),
    "cross-entropy",
    m=(256, 5),
    n=(32000, 37),
)
def cross_entropy(logits, labels, losses):
    for i in range(len(logits)):
        top = logits[i].max()
        losses[i] = top + np.log(np.exp(logits[i] - top).sum()) - logits[i, labels[i]]


@_layer(
    lambda d, m, n: (d.signed(m, n), d.signed(4 * n, n) / n**0.5, d.signed(n, 4 * n), d.zeros(m, n)),
    lambda torch, F, X, up, down: F.linear(F.gelu(F.linear(X, up), approximate="tanh"), down),
    "feed-forward",
    m=(256, 5),
    n=(768, 7),
)
def feed_forward(X, up, down, Y):
    hidden = X @ up.T
    Y[:] = (0.5 * hidden * (1 + np.tanh(0.7978845608028654 * (hidden + 0.044715 * hidden**3)))) @ down.T


def _heads(d, heads, n, depth, queries=0):
    Q, out = d.signed(heads, queries or n, depth), d.zeros(heads, queries or n, depth)
    return Q, d.signed(heads, n, depth), d.signed(heads, n, depth), out


def _causal(torch, F, Q, K, V):
    return F.scaled_dot_product_attention(Q[None], K[None], V[None], is_causal=True)[0]


@_layer(_heads, _causal, "causal-1024", heads=(12, 2), n=(1024, 19), depth=(64, 11))
@_layer(_heads, _causal, "causal-8192", heads=(2, 1), n=(8192, 37), depth=(64, 5))
def causal_attention(Q, K, V, out):
    n, depth = Q.shape[1:]
    scores = Q @ K.transpose(0, 2, 1) / math.sqrt(depth)
    scores = np.where(np.arange(n)[:, None] >= np.arange(n), scores, -np.inf)
    weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
    out[:] = weights / weights.sum(axis=-1, keepdims=True) @ V


@_layer(
    _heads,
    lambda torch, F, Q, K, V: F.scaled_dot_product_attention(Q[None], K[None], V[None])[0],
    heads=(32, 2),
    n=(2048, 19),
    depth=(128, 11),
    queries=(1, 1),
)
def decoding(Q, K, V, out):
    """Attention of one new token to a long cache."""
    scores = np.einsum("hid,hjd->hij", Q, K) / math.sqrt(Q.shape[2])
    weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
    out[:] = np.einsum("hij,hjd->hid", weights, V) / weights.sum(axis=-1, keepdims=True)


def _rotary(torch, F, X, cos, sin):
    first, second = X.chunk(2, -1)
    return torch.cat([first * cos - second * sin, second * cos + first * sin], -1)


@_layer(
    lambda d, h, n, half: (d.signed(h, n, 2 * half), *d.signed(2, n, half), d.zeros(h, n, 2 * half)),
    _rotary,
    h=(16, 2),
    n=(1024, 5),
    half=(32, 7),
)
def rotary(X, cos, sin, Y):
    half = cos.shape[1]
    Y[..., :half] = X[..., :half] * cos - X[..., half:] * sin
    Y[..., half:] = X[..., half:] * cos + X[..., :half] * sin


def _bags(d, rows, width, bags):
    starts = np.concatenate([[0], d.rng.integers(0, 64, bags).cumsum()])
    return d.positive(rows, width), d.rng.integers(0, rows, starts[-1]), starts, d.zeros(bags, width)


@_layer(
    _bags,
    lambda torch, F, table, picks, starts: F.embedding_bag(
        picks, table, starts, mode="sum", include_last_offset=True
    ),
    "embedding-bag",
    rows=(200_000, 11),
    width=(64, 19),
    bags=(2048, 5),
)
def embedding_bag(table, picks, starts, out):
    for bag in range(len(out)):
        out[bag] = 0
        for at in range(starts[bag], starts[bag + 1]):
            for j in range(table.shape[1]):
                out[bag, j] += table[picks[at], j]


_PRODUCT = {"m": (512, 7), "n": (1024, 19), "depth": (1024, 37)}


@_layer(
    lambda d, m, n, depth: (d.signed(m, depth), d.signed(n, depth), d.zeros(m, n)),
    lambda torch, F, X, W: F.linear(X, W),
    "linear-float32",
    **_PRODUCT,
)
def linear(X, W, Y):
    Y[:] = X @ W.T


def _bytes(d, m, n, depth):
    X, W = (d.rng.integers(-128, 128, (rows, depth), np.int8) for rows in (m, n))
    return X, W, np.zeros((m, n), np.int32)


@_layer(_bytes, lambda torch, F, X, W: torch._int_mm(X, W.T), "linear-int8", "int8", **_PRODUCT)  # noqa: SLF001
def linear_int8(X, W, Y):
    Y[:] = X.astype(np.int32) @ W.astype(np.int32).T


def _matrix_and_vector(d, m, n):
    W, x = (d.rng.random(shape, np.float32).astype(d.dtype) for shape in [(m, n), n])
    return W, x, d.zeros(m)


# Each matrix is larger than a last-level cache.
@_layer(_matrix_and_vector, lambda torch, F, W, x: W @ x, "matvec-float32", m=(16384, 7), n=(8192, 37))
def matvec(W, x, y):
    y[:] = W @ x


MORE = [
    replace(
        conv_taps.benchmarks[0],
        name="conv-compute",
        definition=_conv_definition,
        sizes={"c": (512, 3), "f": (512, 5), "n": (7, 7)},
    ),
    replace(matvec.benchmarks[0], name="matvec-float16", dtype="float16"),
]
if importlib.util.find_spec("ml_dtypes"):
    importlib.import_module("ml_dtypes")  # it teaches NumPy the name
    MORE.append(replace(matvec.benchmarks[0], name="matvec-bfloat16", dtype="bfloat16"))
