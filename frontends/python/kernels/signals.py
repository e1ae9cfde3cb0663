"""Windows for filters and spectra, and the unwrapping of phases."""

from __future__ import annotations

import numpy as np

from polyopt.frontends.python.kernels.registry import Array, Number, common_type, implements, is_float, refuse


@implements(np.sinc)
def sinc(x: Array) -> Array:
    angle = np.pi * np.asarray(x)
    return np.where(angle == 0, 1, np.sin(angle) / angle)


def _across(count: int) -> Array:
    """From -1 to 1. A single point is in the middle."""
    return (2 * np.arange(max(count, 0)) + 1 - count) / max(count - 1, 1)


@implements(np.bartlett)
def bartlett(M: int) -> Array:
    return 1 - np.abs(_across(M))


@implements(np.hanning)
def hanning(M: int) -> Array:
    return 0.5 + 0.5 * np.cos(np.pi * _across(M))


@implements(np.hamming)
def hamming(M: int) -> Array:
    return 0.54 + 0.46 * np.cos(np.pi * _across(M))


@implements(np.blackman)
def blackman(M: int) -> Array:
    angle = np.pi * _across(M)
    return 0.42 + 0.5 * np.cos(angle) + 0.08 * np.cos(2 * angle)


@implements(np.kaiser)
def kaiser(M: int, beta: Number) -> Array:
    window = np.sqrt((1 - _across(M)) * (1 + _across(M)))
    for i in range(len(window)):
        window[i] = _bessel_i0(beta * window[i])
    return window / _bessel_i0(np.float64(beta))


def _bessel_i0(x: Number) -> Number:
    """Its series has only positive terms. The loop ends for NaN and infinity too."""
    total, term, k = np.float64(1), np.float64(1), np.float64(0)
    while term > 1e-17 * total:
        k += 1
        term *= (0.5 * x / k) ** 2
        total += term
    return total


@implements(np.unwrap)
def unwrap(p: Array, discont: Number = None, axis: int = -1, *, period: Number = 2 * np.pi) -> Array:
    dtype = common_type(p, period)
    if not is_float(dtype):
        refuse("np.unwrap takes real numbers, and for integers a period that is a float")
    rows, half = np.swapaxes(np.asarray(p), axis, 0), period / 2
    steps = rows[1:] - rows[:-1]
    least = np.mod(steps + half, period) - half
    least = np.where((least == -half) & (steps > 0), half, least)
    jumps = np.where(np.abs(steps) < (half if discont is None else discont), 0, least - steps)
    result = rows.astype(dtype)
    result[1:] += np.cumsum(jumps, 0)
    return np.swapaxes(result, axis, 0)
