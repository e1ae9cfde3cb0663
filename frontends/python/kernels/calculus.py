"""Grids, differences and integrals."""

from __future__ import annotations

import numpy as np

from polyopt.frontends.python.kernels.registry import (
    Array,
    Axis,
    Number,
    Type,
    axes_of,
    common_type,
    constant,
    implements,
    inexact_type,
    refuse,
    require_integer,
    spread,
    unrolled,
)


def grid_point(index: Array, step: Array, start: Array) -> Array:
    """`copysign` changes no value, but keeps the product from being fused: the last bit is NumPy's."""
    if np.issubdtype(step.dtype, np.complexfloating):
        return index * step + start
    return np.copysign(index * step, step) + start


@implements(np.linspace)
def linspace(
    start: Array,
    stop: Array,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Type = None,
    axis: int = 0,
) -> Array:
    require_integer(num, "the number of samples")
    if num < 0:
        raise ValueError("the number of samples must not be negative")
    inexact = common_type(start, stop, 1.0)
    first, last = np.asarray(start, inexact), np.asarray(stop, inexact)
    span = last - first
    index = spread(np.arange(num), span.ndim + 1)
    gaps = num - 1 if endpoint else num
    step = span / max(gaps, 1)
    place = index.astype(inexact)
    # A step that underflows is taken after the division instead.
    points: Array = np.where(
        np.any(step == 0), grid_point(place / max(gaps, 1), span, first), grid_point(place, step, first)
    )
    points = np.where((index == gaps) & (index > 0), last, points)
    if axis != 0:
        points = np.moveaxis(points, 0, axis)
    if dtype is not None:
        points = (np.floor(points) if np.issubdtype(dtype, np.integer) else points).astype(dtype)
    if constant(retstep, "retstep"):
        return points, np.where(gaps > 0, step, np.nan)
    return points


@implements(np.logspace)
def logspace(
    start: Array, stop: Array, num: int = 50, endpoint: bool = True, base: Number = 10.0, dtype: Type = None
) -> Array:
    if np.ndim(base):
        refuse("the base of np.logspace must be a number: for several, write base ** np.linspace(...)")
    points = np.power(base, linspace(start, stop, num, endpoint))
    return points if dtype is None else points.astype(dtype)


@implements(np.geomspace)
def geomspace(start: Number, stop: Number, num: int = 50, endpoint: bool = True, dtype: Type = None) -> Array:
    if np.ndim(start) or np.ndim(stop) or np.issubdtype(common_type(start, stop), np.complexfloating):
        refuse("np.geomspace takes two real numbers: write start * (stop / start) ** np.linspace(0, 1, num)")
    if start == 0 or stop == 0:
        raise ValueError("a geometric sequence cannot include zero")
    first, last = np.float64(start), np.float64(stop)
    sign = np.sign(first)
    points = sign * logspace(np.log10(first * sign), np.log10(last * sign), num, endpoint)
    index = np.arange(num)
    points = np.where(index == 0, first, np.where((index == num - 1) & endpoint, last, points))
    return points if dtype is None else points.astype(dtype)


@implements(np.ediff1d)
def ediff1d(ary: Array, to_end: Array = None, to_begin: Array = None) -> Array:
    line = np.ravel(ary)
    steps = line[1:] - line[:-1]
    if to_begin is not None:
        steps = np.concatenate((_as_steps(to_begin, line.dtype), steps))
    return steps if to_end is None else np.concatenate((steps, _as_steps(to_end, line.dtype)))


def _as_steps(end: Array, dtype: Type) -> Array:
    if np.issubdtype(common_type(end), np.inexact) and not np.issubdtype(dtype, np.inexact):
        refuse("the ends of differences of integers must be integers: convert the array to floats")
    return np.ravel(np.atleast_1d(end)).astype(dtype)


@implements(np.diff)
def diff(a: Array, n: int = 1, axis: int = -1, prepend: Array = None, append: Array = None) -> Array:
    if constant(n, "the order of np.diff") < 0:
        refuse("the order of np.diff cannot be negative")
    if n == 0:
        return a
    rows = np.swapaxes(a, axis, 0)
    if prepend is not None:
        rows = np.concatenate((_as_rows(prepend, rows, axis), rows))
    if append is not None:
        rows = np.concatenate((rows, _as_rows(append, rows, axis)))
    for _ in unrolled(n):
        rows = rows[1:] != rows[:-1] if rows.dtype == np.bool_ else rows[1:] - rows[:-1]
    return np.swapaxes(rows, axis, 0)


def _as_rows(end: Array, rows: Array, axis: int) -> Array:
    return np.swapaxes(end, axis, 0) if np.ndim(end) else np.full((1, *rows.shape[1:]), end)


@implements(np.gradient)
def gradient(f: Array, *spacings: Array, axis: Axis = None, edge_order: int = 1) -> Array:
    axes = axes_of(f, axis)
    if len(spacings) not in (0, len(axes)) and (len(spacings) > 1 or np.ndim(spacings[0])):
        refuse("np.gradient takes one number for the spacing, or a spacing for each axis")
    if constant(edge_order, "edge_order") not in (1, 2):
        refuse("edge_order must be 1 or 2")
    values = np.asarray(f, inexact_type(f))
    slopes: tuple[Array, ...] = ()
    for n, along in enumerate(axes):
        spacing = spacings[n % len(spacings)] if spacings else 1.0
        slope = np.empty_like(values)
        _differentiate(np.swapaxes(values, along, 0), spacing, edge_order, np.swapaxes(slope, along, 0))
        slopes = (*slopes, slope)
    return slopes[0] if len(axes) == 1 else slopes


def _differentiate(f: Array, spacing: Array, edge_order: int, slope: Array) -> None:
    """Along the first axis. The slopes are those of the parabola through three neighbouring points."""
    if len(f) <= edge_order:
        raise ValueError("a numerical gradient needs at least edge_order + 1 elements")
    if np.ndim(spacing) == 0:
        slope[1:-1] = (f[2:] - f[:-2]) / (2.0 * spacing)
        first = second = last = penultimate = spacing
    else:
        if len(spacing) != len(f):
            raise ValueError("the coordinates must match the length of their axis")
        gaps = diff(np.asarray(spacing, common_type(spacing, 1.0)))
        left, right = spread(gaps[:-1], f.ndim), spread(gaps[1:], f.ndim)
        slope[1:-1] = (
            -right / (left * (left + right)) * f[:-2]
            + (right - left) / (left * right) * f[1:-1]
            + left / (right * (left + right)) * f[2:]
        )
        first, second, last, penultimate = gaps[0], gaps[edge_order - 1], gaps[-1], gaps[-edge_order]
    if edge_order == 1:
        slope[0] = (f[1] - f[0]) / first
        slope[-1] = (f[-1] - f[-2]) / last
    else:
        slope[0] = _slope_at_end(f[0], f[1], f[2], first, second)
        slope[-1] = -_slope_at_end(f[-1], f[-2], f[-3], last, penultimate)


def _slope_at_end(end: Array, near: Array, far: Array, gap: Number, next_gap: Number) -> Array:
    both = gap + next_gap
    return -(gap + both) / (gap * both) * end + both / (gap * next_gap) * near - gap / (next_gap * both) * far


@implements(np.trapezoid)
def trapezoid(y: Array, x: Array = None, dx: Number = 1.0, axis: int = -1) -> Array:
    widths = dx
    if x is not None:
        widths = spread(diff(x), np.ndim(y), axis) if np.ndim(x) == 1 else diff(x, 1, axis)
    rows = np.swapaxes(y, axis, 0)
    return np.sum(widths * np.swapaxes(rows[1:] + rows[:-1], axis, 0) / 2.0, axis)
