"""The polynomials behind the elementary functions, lowest power first, derived from their definitions."""

from __future__ import annotations

import math
from fractions import Fraction
from functools import cache

_SINE_RADIUS = 0.7856  # pi / 4
_EXP_RADIUS = 0.3467  # ln(2) / 2
_LOG_RADIUS = 0.1716  # (sqrt(2) - 1) / (sqrt(2) + 1)


@cache
def exp_tail(terms: int) -> tuple[float, ...]:
    """(exp(r) - 1 - r) / r^2."""
    return _economise([1 / math.factorial(n + 2) for n in range(terms + 8)], terms, _EXP_RADIUS)


@cache
def atanh_tail(terms: int) -> tuple[float, ...]:
    """(2 atanh(s) - 2s) / s^3, in powers of s^2."""
    series = [0 if n % 2 else 2 / (n + 3) for n in range(2 * terms + 12)]
    return _economise(series, 2 * terms, _LOG_RADIUS)[::2]


@cache
def sine_tail(terms: int, odd: bool) -> tuple[float, ...]:
    """(sin(r) / r - 1) / r^2 if `odd`, else (cos(r) - 1) / r^2, in powers of r^2."""
    series = [0 if n % 2 else (-1) ** (n // 2) / math.factorial(n + odd) for n in range(2, 2 * terms + 14)]
    return _economise(series, 2 * terms, _SINE_RADIUS)[::2]


@cache
def erf_tail(terms: int) -> tuple[float, ...]:
    """erf(x) / x - 1 for |x| <= 1, in powers of x^2."""
    series = [0.0] * (2 * terms + 16)
    for n in range(terms + 8):
        series[2 * n] = 2 / math.sqrt(math.pi) * (-1) ** n / (math.factorial(n) * (2 * n + 1))
    series[0] -= 1
    return _economise(series, 2 * terms, 1)[::2]


@cache
def scaled_erfc(terms: int, centre: float) -> tuple[float, ...]:
    """exp(x^2) erfc(x) for 1 <= x <= centre^2, in powers of t = (x - centre) / (x + centre).

    It is interpolated at the Chebyshev points, by Newton's divided differences in exact arithmetic.
    """
    radius = (centre - 1) / (centre + 1)
    angles = (math.pi * (n + 0.5) / terms for n in range(terms))
    # Each x is so short that its square is exact.
    xs = [round(centre * (1 + t) / (1 - t) * 2**20) / 2**20 for t in (radius * math.cos(a) for a in angles)]
    points = [(Fraction(x) - Fraction(centre)) / (Fraction(x) + Fraction(centre)) for x in xs]
    table = [Fraction(math.exp(x * x)) * Fraction(math.erfc(x)) for x in xs]
    for order in range(1, terms):
        for n in reversed(range(order, terms)):
            table[n] = (table[n] - table[n - 1]) / (points[n] - points[n - order])
    for order in reversed(range(terms - 1)):
        for n in range(order, terms - 1):
            table[n] -= points[order] * table[n + 1]
    return tuple(map(float, table))


def _economise(series: list[float], terms: int, radius: float) -> tuple[float, ...]:
    """Shortens a power series on [-radius, radius] by cancelling its top terms with Chebyshev polynomials.

    Of all polynomials with a given top term those are the smallest, so the result is nearly the best.
    """
    for degree in reversed(range(terms, len(series))):
        chebyshev = _chebyshev(degree)
        scale = series[degree] / chebyshev[degree]
        series = [series[n] - scale * chebyshev[n] * radius ** (degree - n) for n in range(degree)]
    return tuple(map(float, series))


@cache
def _chebyshev(degree: int) -> tuple[int, ...]:
    """T(n) = 2x T(n - 1) - T(n - 2)."""
    if degree < 2:
        return (0, 1)[1 - degree :]
    pairs = zip((0, *_chebyshev(degree - 1)), (*_chebyshev(degree - 2), 0, 0), strict=True)
    return tuple(2 * shifted - older for shifted, older in pairs)
