"""Convolutions, and the cross and Kronecker products."""

from __future__ import annotations

import numpy as np

from polyopt.frontends.python.kernels.registry import (
    Array,
    broadcast_shape,
    common_type,
    implements,
    refuse,
    spread,
    working_type,
)


@implements(np.convolve)
def convolve(a: Array, v: Array, mode: str = "full") -> Array:
    return _convolution(np.asarray(a), np.asarray(v), mode, 1)


@implements(np.correlate)
def correlate(a: Array, v: Array, mode: str = "valid") -> Array:
    return _convolution(np.asarray(a), conjugate(np.asarray(v))[::-1], mode, 0)


def conjugate(a: Array) -> Array:
    """`np.conj` would make integers of bools."""
    return np.conj(a) if np.issubdtype(a.dtype, np.complexfloating) else a


def _convolution(a: Array, v: Array, mode: str, shift: int) -> Array:
    """If `a` is the shorter and its length is even, the two functions centre "same" a `shift` apart."""
    if mode not in ("full", "same", "valid"):
        refuse('the mode must be "full", "same" or "valid"')
    if a.ndim != 1 or v.ndim != 1:
        refuse("np.convolve and np.correlate take one-dimensional arrays")
    n, m = len(a), len(v)
    if n == 0 or m == 0:
        raise ValueError("the arrays to convolve or correlate cannot be empty")
    length = n + m - 1 if mode == "full" else max(n, m) if mode == "same" else abs(n - m) + 1
    dtype = common_type(a, v)
    result = np.empty(length, working_type(dtype))
    if result.dtype != dtype:
        a, v = a.astype(result.dtype), v.astype(result.dtype)
    if n >= m:
        _slide(a, v, 0 if mode == "full" else (m - 1) // 2 if mode == "same" else m - 1, result)
    else:
        _slide(v, a, 0 if mode == "full" else (n - shift) // 2 if mode == "same" else n - 1, result)
    return np.asarray(result, dtype)


def _slide(signal: Array, taps: Array, skipped: int, result: Array) -> None:
    """The ends have loops of their own, so that the middle is a rectangle."""
    n, m = len(signal), len(taps)
    result[:] = 0
    for k in range(skipped, m - 1):
        for j in range(k + 1):
            result[k - skipped] += signal[k - j] * taps[j]
    for k in range(m - 1, n):
        for j in range(m):
            result[k - skipped] += signal[k - j] * taps[j]
    for k in range(n, len(result) + skipped):
        for j in range(k - n + 1, m):
            result[k - skipped] += signal[k - j] * taps[j]


@implements(np.cross)
def cross(
    a: Array, b: Array, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Array:
    if axis is not None:
        axisa = axisb = axisc = axis
    u, v = np.moveaxis(a, axisa, -1), np.moveaxis(b, axisb, -1)
    if u.shape[-1] != 3 or v.shape[-1] != 3:
        raise ValueError("np.cross takes vectors of 3 elements: in a plane, write a[0] * b[1] - a[1] * b[0]")
    product = np.empty((*broadcast_shape(u.shape[:-1], v.shape[:-1]), 3), common_type(u, v))
    for i, j, k in (0, 1, 2), (1, 2, 0), (2, 0, 1):
        product[..., i] = u[..., j] * v[..., k] - u[..., k] * v[..., j]
    return np.moveaxis(product, -1, axisc)


@implements(np.kron)
def kron(a: Array, b: Array) -> Array:
    rank = max(np.ndim(a), np.ndim(b))
    if np.ndim(a) == 0 or np.ndim(b) == 0:
        return np.asarray(a) * np.asarray(b)
    blocks = spread(a, 2 * rank, -2 * np.ndim(a), 2) * spread(b, 2 * rank, 1 - 2 * np.ndim(b), 2)
    shape: tuple[int, ...] = ()
    for outer, inner in zip(blocks.shape[::2], blocks.shape[1::2]):  # noqa: B905
        shape = (*shape, outer * inner)
    return blocks.reshape(shape)


@implements(np.vdot)
def vdot(a: Array, b: Array, /) -> Array:
    return np.dot(conjugate(np.ravel(a)), np.ravel(b))
