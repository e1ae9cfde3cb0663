"""The pipelines in Halide, scheduled by hand and compiled for the very sizes of their arguments.

Each function gets a `Stages` and the benchmark's arrays, and gives a call that fills the last of them.
Halide's first coordinate is NumPy's last.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

Run = Callable[[], None]
_STRIP = 60  # rows in a task


class Stages:
    """The variables and the schedule that the pipelines share."""

    def __init__(self, hl: Any) -> None:
        self.hl, self.bytes = hl, hl.get_host_target().natural_vector_size(hl.UInt(8))
        self.c, self.x, self.y, self.strip = map(hl.Var, ("c", "x", "y", "strip"))

    def stage(self, value: Any, *axes: Any) -> Any:
        stage = self.hl.Func()
        stage[axes or (self.x, self.y)] = value
        return stage

    def edged(self, picture: np.ndarray) -> Any:
        """Only the loops along rows are split at the border, which is faster than `repeat_edge`."""
        hl, (m, n) = self.hl, picture.shape
        return self.stage(
            hl.Buffer(picture)[hl.clamp(hl.likely(self.x), 0, n - 1), hl.clamp(self.y, 0, m - 1)]
        )

    def interleaved(self, value: Any) -> Any:
        out = self.stage(value, self.c, self.x, self.y)
        out.output_buffer().dim(1).set_stride(3)
        return out.bound(self.c, 0, 3).unroll(self.c)

    def in_strips(self, out: Any, array: np.ndarray, lanes: int, *rolling: Any) -> Run:
        """Threads share strips of rows, and in each the `rolling` stages keep the rows that are in use."""
        hl, buffer = self.hl, self.hl.Buffer(array)
        for axis, extent in zip(out.args(), reversed(array.shape), strict=True):
            out.bound(axis, 0, extent)
        guard = hl.TailStrategy.GuardWithIf
        out.split(self.y, self.strip, self.y, _STRIP, guard).parallel(self.strip).vectorize(
            self.x, lanes, guard
        )
        # Vectors that overlap are faster, but need a picture at least as wide as one.
        tail = hl.TailStrategy.ShiftInwards if max(array.shape) > 2 * self.bytes else guard
        for stage in rolling:
            stage.store_at(out, self.strip).compute_at(out, self.y).align_storage(self.x, lanes)
            stage.vectorize(self.x, lanes, tail)
        compiled = out.compile_to_callable([])
        return lambda: compiled(buffer)


def _binomial(at: Callable[[int], Any]) -> Any:
    return at(-2) + at(2) + 4 * (at(-1) + at(1)) + 6 * at(0)


def blur5(s: Stages, picture: np.ndarray, out: np.ndarray) -> Run:
    """A row is one run of bytes, so that no channels are shuffled."""
    hl, x, y = s.hl, s.x, s.y
    m, run = len(picture), picture[0].size
    flat = hl.Buffer(picture.reshape(m, run))
    down = s.stage(hl.undef(hl.UInt(16)))
    inside, margin = hl.RDom([(0, run)]), hl.RDom([(0, 6)])
    down[inside.x, y] = _binomial(lambda k: hl.u16(flat[inside.x, hl.clamp(y + k, 0, m - 1)]))
    down[margin.x - 6, y] = down[margin.x % 3, y]
    down[margin.x + run, y] = down[run - 3 + margin.x % 3, y]
    down.update(0).vectorize(inside.x, s.bytes)
    down.update(1).unroll(margin.x)
    down.update(2).unroll(margin.x)
    across = s.stage(hl.u8((_binomial(lambda k: down[x + 3 * k, y]) + 128) >> 8))
    return s.in_strips(across, out.reshape(m, run), s.bytes, down)


def to_grey(s: Stages, picture: np.ndarray, out: np.ndarray) -> Run:
    hl, buffer = s.hl, s.hl.Buffer(picture)
    red, green, blue = (hl.u16(buffer[c, s.x, s.y]) for c in range(3))
    return s.in_strips(s.stage(hl.u8((77 * red + 150 * green + 29 * blue + 128) >> 8)), out, s.bytes)


def unsharp(s: Stages, planes: np.ndarray, out: np.ndarray) -> Run:
    hl, c, x, y = s.hl, s.c, s.x, s.y
    grey = s.stage(
        sum(hl.f32(w) * s.edged(p)[x, y] for w, p in zip((0.299, 0.587, 0.114), planes, strict=True))
    )
    down = s.stage(_binomial(lambda k: grey[x, y + k]) / 16)
    ratio = s.stage((2 * grey[x, y] - _binomial(lambda k: down[x + k, y]) / 16) / grey[x, y])
    result = s.stage(hl.Buffer(planes)[x, y, c] * ratio[x, y], x, y, c).reorder(x, c, y)
    return s.in_strips(result, out, s.bytes // 4, grey, down, ratio)


def resize(s: Stages, picture: np.ndarray, out: np.ndarray) -> Run:
    """Rows are mixed first, which needs no gathers."""
    hl, c, x, y = s.hl, s.c, s.x, s.y
    m, n = picture.shape[:2]

    def taps(axis: Any, extent: int, new_extent: int) -> tuple[Any, Any, Any]:
        at = hl.max((hl.f32(axis) + hl.f32(0.5)) * hl.f32(extent / new_extent) - hl.f32(0.5), 0)
        first = hl.clamp(hl.i32(at), 0, extent - 1)
        return first, hl.min(first + 1, extent - 1), at - first

    (y0, y1, b), (x0, x1, a) = taps(y, m, out.shape[0]), taps(x, n, out.shape[1])
    flat = hl.Buffer(picture.reshape(m, 3 * n))
    row = s.stage(hl.lerp(hl.f32(flat[x, y0]), hl.f32(flat[x, y1]), b))
    result = s.interleaved(hl.u8(hl.lerp(row[3 * x0 + c, y], row[3 * x1 + c, y], a) + hl.f32(0.5)))
    return s.in_strips(result, out, s.bytes // 4, row)


def sobel(s: Stages, picture: np.ndarray, out: np.ndarray) -> Run:
    hl, x, y, p = s.hl, s.x, s.y, s.edged(picture)

    def smooth(a: Any, b: Any, c: Any) -> Any:
        return hl.u16(a) + 2 * hl.u16(b) + hl.u16(c)

    rows = s.stage(smooth(p[x - 1, y], p[x, y], p[x + 1, y]))
    columns = s.stage(smooth(p[x, y - 1], p[x, y], p[x, y + 1]))
    total = hl.absd(rows[x, y + 1], rows[x, y - 1]) + hl.absd(columns[x + 1, y], columns[x - 1, y])
    return s.in_strips(s.stage(hl.u8_sat(total)), out, s.bytes, p)


def harris(s: Stages, picture: np.ndarray, out: np.ndarray) -> Run:
    hl, x, y, p = s.hl, s.x, s.y, s.hl.Buffer(picture)
    taps = list(enumerate((1, 2, 1)))
    dx = s.stage(sum(w * (p[x + 2, y + k] - p[x, y + k]) for k, w in taps))
    dy = s.stage(sum(w * (p[x + k, y + 2] - p[x + k, y]) for k, w in taps))
    box = [(x + u, y + v) for u in range(3) for v in range(3)]
    xx, yy, xy = (sum(a[at] * b[at] for at in box) for a, b in [(dx, dx), (dy, dy), (dx, dy)])
    result = s.stage(xx * yy - xy * xy - hl.f32(0.04) * (xx + yy) * (xx + yy))
    return s.in_strips(result, out, s.bytes // 4, dx, dy)


def median(s: Stages, picture: np.ndarray, out: np.ndarray) -> Run:
    hl, x, y, p = s.hl, s.x, s.y, s.edged(picture)

    def middle(a: Any, b: Any, c: Any) -> Any:
        return hl.max(hl.min(a, b), hl.min(hl.max(a, b), c))

    column = p[x, y - 1], p[x, y], p[x, y + 1]
    ranks = s.stage((hl.min(*column), middle(*column), hl.max(*column)))
    low, mid, high = ([ranks[x + k, y][rank] for k in (-1, 0, 1)] for rank in range(3))
    return s.in_strips(s.stage(middle(hl.max(*low), middle(*mid), hl.min(*high))), out, s.bytes, p, ranks)


def dilation(s: Stages, picture: np.ndarray, out: np.ndarray) -> Run:
    hl, x, y, p = s.hl, s.x, s.y, s.edged(picture)
    tall = s.stage(hl.max(*(p[x, y + k] for k in range(-3, 4))))
    return s.in_strips(s.stage(hl.max(*(tall[x + k, y] for k in range(-3, 4)))), out, s.bytes, p, tall)


def chain(s: Stages, picture: np.ndarray, out: np.ndarray) -> Run:
    x, y, stages = s.x, s.y, [s.hl.Buffer(picture)]
    for _ in range(8):
        a = stages[-1]
        stages.append(
            s.stage(a[x + 1, y + 1] / 2 + (a[x + 1, y] + a[x + 1, y + 2] + a[x, y + 1] + a[x + 2, y + 1]) / 8)
        )
    return s.in_strips(stages[-1], out, s.bytes // 4, *stages[1:-1])


def laplacian(s: Stages, picture: np.ndarray, out: np.ndarray) -> Run:
    hl, x, y, p = s.hl, s.x, s.y, s.edged(picture)

    def halved(at: Callable[[int], Any]) -> Any:
        return (at(-1) + 3 * (at(0) + at(1)) + at(2)) / 8

    rows = s.stage(halved(lambda k: p[x, 2 * y + k]))
    small = s.stage(halved(lambda k: rows[2 * x + k, y]))
    left, near, right = (hl.f32(small[x // 2 + k, y]) for k in (-1, 0, 1))
    wide = s.stage((3 * near + hl.select(x % 2 == 0, left, right)) / 4)
    doubled = (3 * wide[x, y // 2] + wide[x, y // 2 - 1 + 2 * (y % 2)]) / 4
    result = s.stage(hl.Buffer(picture)[x, y] - doubled)
    for stage in rows, small:
        stage.compute_at(wide, y).vectorize(x, s.bytes // 4)
    wide.compute_at(result, s.strip).align_bounds(x, 2).vectorize(x, s.bytes // 2)
    return s.in_strips(result, out, s.bytes // 4)


def camera(s: Stages, raw: np.ndarray, curve: np.ndarray, out: np.ndarray) -> Run:
    hl, x, y, buffer = s.hl, s.x, s.y, s.hl.Buffer(raw)

    def total(*places: tuple[int, int]) -> Any:
        return sum(buffer[x + u, y + v] for u, v in places)

    centre, level, upright = total((1, 1)), total((0, 1), (2, 1)), total((1, 0), (1, 2))
    corners, is_pure, is_red = total((0, 0), (2, 0), (0, 2), (2, 2)), y % 2 == x % 2, y % 2 == 0
    own, other = hl.select(is_pure, centre, level // 2), hl.select(is_pure, corners // 4, upright // 2)
    green = hl.select(is_pure, (level + upright) // 4, centre)
    r, g, b = map(hl.i32, (hl.select(is_red, own, other), green, hl.select(is_red, other, own)))
    mixed = 420 * r - 130 * g - 34 * b, -60 * r + 380 * g - 64 * b, -10 * r - 140 * g + 406 * b
    levels = s.stage(tuple(hl.u16(hl.clamp(each >> 8, 0, 1023)) for each in mixed))
    table = hl.Buffer(curve)
    toned = [table[hl.unsafe_promise_clamped(hl.i32(levels[x, y][c]), 0, 1023)] for c in range(3)]
    return s.in_strips(s.interleaved(hl.mux(s.c, toned)), out, s.bytes // 2, levels)


def blend(s: Stages, front: np.ndarray, back: np.ndarray, out: np.ndarray) -> Run:
    hl, c, x, y, a, b = s.hl, s.c, s.x, s.y, s.hl.Buffer(front), s.hl.Buffer(back)
    alpha = hl.u16(a[3, x, y])
    value = (hl.u16(a[c, x, y]) * alpha + hl.u16(b[c, x, y]) * (255 - alpha) + 127) // 255
    return s.in_strips(s.interleaved(hl.u8(value)), out, s.bytes)
