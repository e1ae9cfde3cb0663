"""Image pipelines at 1080p. Their rivals are in `benchmarks/halide_pipelines.py`."""

from dataclasses import replace

import numpy as np

import polyopt as po
from benchmarks import halide_pipelines as rivals
from benchmarks.registry import benchmark


def _pipeline(inputs, rival, name="", dtype="uint8", **options):
    return benchmark(inputs, name, dtype=dtype, halide=rival, m=(1080, 14), n=(1920, 38), **options)


def _rgb(d, m, n):
    return d.bytes(m, n, 3), d.zeros(m, n, 3)


def _grey(d, m, n):
    return d.bytes(m, n), d.zeros(m, n)


@_pipeline(_rgb, rivals.blur5)
def blur5(picture, out):
    """The binomial filter of five taps, along rows and then columns."""
    m, n = picture.shape[:2]
    p = np.pad(picture, ((2, 2), (2, 2), (0, 0)), mode="edge").astype(np.uint16)
    a = p[:, :n] + 4 * p[:, 1 : n + 1] + 6 * p[:, 2 : n + 2] + 4 * p[:, 3 : n + 3] + p[:, 4:]
    b = a[:m] + 4 * a[1 : m + 1] + 6 * a[2 : m + 2] + 4 * a[3 : m + 3] + a[4:]
    out[:] = (b + 128) >> 8


def _blur5_definition():
    m, n = po.sizes("m n")
    picture = po.placeholder((m, n, 3), "uint8", name="picture")
    taps = list(enumerate((1, 4, 6, 4, 1), -2))

    def across(y, x, c):
        return sum(w * picture[y, po.clip(x + k, 0, n - 1), c].astype("int32") for k, w in taps)

    def down(y, x, c):
        return ((sum(w * rows[po.clip(y + k, 0, m - 1), x, c] for k, w in taps) + 128) >> 8).astype("uint8")

    rows = po.compute(picture.shape, across, name="rows")
    return po.program([picture], [po.compute(picture.shape, down, name="out")])


@_pipeline(lambda d, m, n: (d.bytes(m, n, 3), d.zeros(m, n)), rivals.to_grey, "to-grey")
def to_grey(picture, out):
    for y in range(out.shape[0]):
        for x in range(out.shape[1]):
            red, green, blue = int(picture[y, x, 0]), int(picture[y, x, 1]), int(picture[y, x, 2])
            out[y, x] = (77 * red + 150 * green + 29 * blue + 128) >> 8


@_pipeline(lambda d, m, n: (d.positive(3, m, n), d.zeros(3, m, n)), rivals.unsharp, dtype="float32")
def unsharp(planes, out):
    """Scales each colour by how much sharpening would change the brightness."""
    m, n = planes.shape[1:]
    grey = 0.299 * planes[0] + 0.587 * planes[1] + 0.114 * planes[2]
    p = np.pad(grey, 2, mode="edge")
    a = 0.0625 * (p[:m] + p[4:]) + 0.25 * (p[1 : m + 1] + p[3 : m + 3]) + 0.375 * p[2 : m + 2]
    b = 0.0625 * (a[:, :n] + a[:, 4:]) + 0.25 * (a[:, 1 : n + 1] + a[:, 3 : n + 3]) + 0.375 * a[:, 2 : n + 2]
    out[:] = planes * ((2 * grey - b) / grey)


@_pipeline(lambda d, m, n: (d.bytes(m, n, 3), d.zeros(2 * m // 3, 2 * n // 3, 3)), rivals.resize, levels=1)
def resize(picture, out):
    """Bilinear, with the centres of pixels at half integers."""
    m, n = picture.shape[:2]
    half = np.float32(0.5)
    down, across = np.float32(m / out.shape[0]), np.float32(n / out.shape[1])
    for y in range(out.shape[0]):
        for x in range(out.shape[1]):
            v = max((np.float32(y) + half) * down - half, np.float32(0))
            u = max((np.float32(x) + half) * across - half, np.float32(0))
            y0, x0 = int(v), int(u)
            y1, x1 = min(y0 + 1, m - 1), min(x0 + 1, n - 1)
            b, a = v - np.float32(y0), u - np.float32(x0)
            for c in range(3):
                top = picture[y0, x0, c] * (1 - a) + picture[y0, x1, c] * a
                bottom = picture[y1, x0, c] * (1 - a) + picture[y1, x1, c] * a
                out[y, x, c] = np.uint8(top * (1 - b) + bottom * b + half)


@_pipeline(_grey, rivals.sobel, "sobel-bytes")
def sobel(picture, out):
    p = np.pad(picture, 1, mode="edge").astype(np.int32)
    rows, columns = p[:, :-2] + 2 * p[:, 1:-1] + p[:, 2:], p[:-2] + 2 * p[1:-1] + p[2:]
    out[:] = np.minimum(np.abs(rows[2:] - rows[:-2]) + np.abs(columns[:, 2:] - columns[:, :-2]), 255)


def _box(a):
    rows = a[:-2] + a[1:-1] + a[2:]
    return rows[:, :-2] + rows[:, 1:-1] + rows[:, 2:]


@_pipeline(lambda d, m, n: (d.signed(m + 4, n + 4), d.zeros(m, n)), rivals.harris, dtype="float32")
def harris(p, out):
    """The response of the corner detector."""
    dx = (p[:-2, 2:] - p[:-2, :-2]) + 2 * (p[1:-1, 2:] - p[1:-1, :-2]) + (p[2:, 2:] - p[2:, :-2])
    dy = (p[2:, :-2] - p[:-2, :-2]) + 2 * (p[2:, 1:-1] - p[:-2, 1:-1]) + (p[2:, 2:] - p[:-2, 2:])
    xx, yy, xy = _box(dx * dx), _box(dy * dy), _box(dx * dy)
    out[:] = xx * yy - xy * xy - 0.04 * (xx + yy) ** 2


def _middle(a, b, c):
    return np.maximum(np.minimum(a, b), np.minimum(np.maximum(a, b), c))


@_pipeline(_grey, rivals.median)
def median(picture, out):
    """Of 3 x 3: sort each column, then take the middle of the largest low, middle middle and least high."""
    p = np.pad(picture, 1, mode="edge")
    a, b, c = p[:-2], p[1:-1], p[2:]
    low, middle, high = np.minimum(np.minimum(a, b), c), _middle(a, b, c), np.maximum(np.maximum(a, b), c)
    out[:] = _middle(
        np.maximum(np.maximum(low[:, :-2], low[:, 1:-1]), low[:, 2:]),
        _middle(middle[:, :-2], middle[:, 1:-1], middle[:, 2:]),
        np.minimum(np.minimum(high[:, :-2], high[:, 1:-1]), high[:, 2:]),
    )


@_pipeline(_grey, rivals.dilation)
def dilation(picture, out):
    """The maximum of 7 x 7, as two passes with clamped subscripts."""
    m, n = picture.shape
    tall = np.empty_like(picture)
    for y in range(m):
        for x in range(n):
            top = picture[y, x]
            for k in range(-3, 4):
                top = max(top, picture[min(max(y + k, 0), m - 1), x])
            tall[y, x] = top
    for y in range(m):
        for x in range(n):
            top = tall[y, x]
            for k in range(-3, 4):
                top = max(top, tall[y, min(max(x + k, 0), n - 1)])
            out[y, x] = top


def _smooth(a):
    return 0.5 * a[1:-1, 1:-1] + 0.125 * (a[:-2, 1:-1] + a[2:, 1:-1] + a[1:-1, :-2] + a[1:-1, 2:])


@_pipeline(
    lambda d, m, n: (d.positive(m + 16, n + 16), d.zeros(m, n)), rivals.chain, "stencil-chain", "float32"
)
def stencil_chain(picture, out):
    out[:] = _smooth(_smooth(_smooth(_smooth(_smooth(_smooth(_smooth(_smooth(picture))))))))


@_pipeline(lambda d, m, n: (d.positive(m, n), d.zeros(m, n)), rivals.laplacian, dtype="float32")
def laplacian(picture, out):
    """One level of a Laplacian pyramid: the picture less a copy that was halved and doubled."""
    p = np.pad(picture, 3, mode="edge")
    rows = (p[:-3:2] + 3 * (p[1:-2:2] + p[2:-1:2]) + p[3::2]) / 8
    small = (rows[:, :-3:2] + 3 * (rows[:, 1:-2:2] + rows[:, 2:-1:2]) + rows[:, 3::2]) / 8
    m, n = picture.shape
    wide = np.empty((len(small), n), np.float32)
    for y in range(len(small)):
        for x in range(n):
            wide[y, x] = 0.75 * small[y, x // 2 + 1] + 0.25 * small[y, x // 2 + 2 * (x % 2)]
    for y in range(m):
        for x in range(n):
            out[y, x] = picture[y, x] - (0.75 * wide[y // 2 + 1, x] + 0.25 * wide[y // 2 + 2 * (y % 2), x])


def _mosaic(d, m, n):
    curve = (255 * np.linspace(0, 1, 1024) ** 0.45).astype(np.uint8)
    return d.rng.integers(0, 1024, (m + 2, n + 2), np.uint16), curve, d.zeros(m, n, 3)


@_pipeline(_mosaic, rivals.camera)
def camera(raw, curve, out):
    """A bilinear demosaic of ten bits, a colour matrix in fixed point, and a tone curve."""
    m, n = out.shape[:2]
    linear = np.empty((m, n, 3), np.int32)
    for y in range(m):
        for x in range(n):
            centre = int(raw[y + 1, x + 1])
            level = int(raw[y + 1, x]) + int(raw[y + 1, x + 2])
            upright = int(raw[y, x + 1]) + int(raw[y + 2, x + 1])
            corners = int(raw[y, x]) + int(raw[y, x + 2]) + int(raw[y + 2, x]) + int(raw[y + 2, x + 2])
            if y % 2 == x % 2:
                own, green, other = centre, (level + upright) // 4, corners // 4
            else:
                own, green, other = level // 2, centre, upright // 2
            linear[y, x, 0] = own if y % 2 == 0 else other
            linear[y, x, 1] = green
            linear[y, x, 2] = other if y % 2 == 0 else own
    r, g, b = linear[..., 0], linear[..., 1], linear[..., 2]
    out[..., 0] = curve[np.clip((420 * r - 130 * g - 34 * b) >> 8, 0, 1023)]
    out[..., 1] = curve[np.clip((-60 * r + 380 * g - 64 * b) >> 8, 0, 1023)]
    out[..., 2] = curve[np.clip((-10 * r - 140 * g + 406 * b) >> 8, 0, 1023)]


@_pipeline(
    lambda d, m, n: (d.bytes(m, n, 4), d.bytes(m, n, 3), d.zeros(m, n, 3)), rivals.blend, "alpha-blend"
)
def alpha_blend(front, back, out):
    alpha = front[..., 3:].astype(np.uint16)
    out[:] = (front[..., :3] * alpha + back * (255 - alpha) + 127) // 255


MORE = [replace(blur5.benchmarks[0], name="blur5-compute", definition=_blur5_definition)]
