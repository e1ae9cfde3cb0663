"""Every distinct convolution of ResNet-50 and MobileNet at batch 1, with bias and ReLU, as textbook loops."""

import functools

import numpy as np

from benchmarks.registry import Benchmark

# Input channels, output channels, the input's side, the window's side and the stride.
RESNET_50 = [
    (3, 64, 224, 7, 2),
    *[(64, 64, 56, 1, 1), (64, 64, 56, 3, 1), (64, 256, 56, 1, 1), (256, 64, 56, 1, 1)],
    *(
        shape
        for c, n in [(128, 28), (256, 14), (512, 7)]
        for shape in [
            *[(2 * c, c, 2 * n, 1, 1), (c, c, 2 * n, 3, 2), (2 * c, 4 * c, 2 * n, 1, 2)],
            *[(c, 4 * c, n, 1, 1), (4 * c, c, n, 1, 1), (c, c, n, 3, 1)],
        ]
    ),
]
# Each block is a depthwise 3 x 3 convolution and a 1 x 1 one: channels in and out, side, stride.
_BLOCKS = [
    *[(32, 64, 112, 1), (64, 128, 112, 2), (128, 128, 56, 1), (128, 256, 56, 2), (256, 256, 28, 1)],
    *[(256, 512, 28, 2), (512, 512, 14, 1), (512, 1024, 14, 2), (1024, 1024, 7, 1)],
]
MOBILENET = [(3, 32, 224, 3, 2), *((c, f, n // stride, 1, 1) for c, f, n, stride in _BLOCKS)]
MOBILENET_DEPTHWISE = [(c, c, n, 3, stride) for c, _, n, stride in _BLOCKS]


@functools.cache
def loops(layout, depthwise, k, stride):
    pad = k // 2

    def nchw(X, W, bias, Y):
        for b in range(Y.shape[0]):
            for f in range(Y.shape[1]):
                for y in range(Y.shape[2]):
                    for x in range(Y.shape[3]):
                        total = bias[f]
                        for c in range(W.shape[1]):
                            for u in range(k):
                                for v in range(k):
                                    row, column = stride * y + u - pad, stride * x + v - pad
                                    if 0 <= row < X.shape[2] and 0 <= column < X.shape[3]:
                                        total += X[b, f if depthwise else c, row, column] * W[f, c, u, v]
                        Y[b, f, y, x] = max(total, 0)

    def nhwc(X, W, bias, Y):
        for b in range(Y.shape[0]):
            for y in range(Y.shape[1]):
                for x in range(Y.shape[2]):
                    for f in range(Y.shape[3]):
                        total = bias[f]
                        for u in range(k):
                            for v in range(k):
                                row, column = stride * y + u - pad, stride * x + v - pad
                                if 0 <= row < X.shape[1] and 0 <= column < X.shape[2]:
                                    for c in range(W.shape[3]):
                                        total += X[b, row, column, f if depthwise else c] * W[f, u, v, c]
                        Y[b, y, x, f] = max(total, 0)

    return {"nchw": nchw, "nhwc": nhwc}[layout]


def _inputs(layout, depthwise, k, stride, d, c, f, n):
    side, f = (n - 1) // stride + 1, c if depthwise else f
    arrays = d.signed(1, c, n, n), d.signed(f, 1 if depthwise else c, k, k), d.zeros(1, f, side, side)
    X, W, Y = (np.ascontiguousarray(a.transpose(0, 2, 3, 1)) if layout == "nhwc" else a for a in arrays)
    return X, W, d.signed(f), Y


def _torch(layout, depthwise, k, stride, torch, X, W, bias, Y):
    """The NHWC arrays are PyTorch's `channels_last` tensors, so nothing is copied."""
    if layout == "nhwc":
        X, W = X.permute(0, 3, 1, 2), W.permute(0, 3, 1, 2)
    groups = len(W) if depthwise else 1

    def run():
        Y = torch.conv2d(X, W, bias, stride, k // 2, 1, groups).relu_()
        return Y.permute(0, 2, 3, 1) if layout == "nhwc" else Y

    return run


def convolution(network, layout, depthwise, c, f, n, k, stride):
    form = layout, depthwise, k, stride
    return Benchmark(
        f"{network}-{layout}-{c}-{'depthwise' if depthwise else f}-{n}-k{k}s{stride}",
        "convolutions",
        loops(*form),
        functools.partial(_inputs, *form),
        {"c": (c, 5), "f": (f, 7), "n": (n, 9)},
        "float32",
        torch=functools.partial(_torch, *form),
    )


MORE = [
    convolution(network, layout, shapes is MOBILENET_DEPTHWISE, *shape)
    for layout in ("nchw", "nhwc")
    for network, shapes in [
        ("resnet", RESNET_50),
        ("mobilenet", MOBILENET),
        ("mobilenet", MOBILENET_DEPTHWISE),
    ]
    for shape in shapes
]
