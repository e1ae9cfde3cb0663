"""The polynomials behind the elementary functions, lowest power first, derived from their definitions."""

from __future__ import annotations

import decimal
import math
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from functools import cache

Coefficients = tuple[float, ...]

_PRECISE = decimal.Context(prec=60, rounding=decimal.ROUND_HALF_EVEN, Emin=-9999, Emax=9999, traps=[])
_SINE_RADIUS = 0.7856  # pi / 4
_EXP_RADIUS = 0.3467  # ln(2) / 2
_LOG_RADIUS = 0.1716  # (sqrt(2) - 1) / (sqrt(2) + 1)


def _series(z: Decimal, ratio: Callable[[int], tuple[int, int]]) -> Decimal:
    """1 + c(1) z + c(2) z^2 + ..., where `ratio(n)` is c(n) / c(n - 1), as a numerator and a denominator."""
    with decimal.localcontext(_PRECISE):
        total, term, n = Decimal(0), Decimal(1), 0
        while total + term != total:
            n += 1
            above, below = ratio(n)
            total, term = total + term, term * z * above / below
        return total


def _arctan_ratio(z: Decimal) -> Decimal:
    """atan(t) / t where z = t^2, by Euler's series. For a negative z it is atanh(t) / t, where z = -t^2."""
    with decimal.localcontext(_PRECISE):
        return _series(z / (1 + z), lambda n: (2 * n, 2 * n + 1)) / (1 + z)


_QUARTER_PI = _arctan_ratio(Decimal(1))
HALF_PI, LN2, LN10 = 2 * Fraction(_QUARTER_PI), Fraction(_PRECISE.ln(2)), Fraction(_PRECISE.ln(10))


def _fit(function: Callable[[Decimal], Decimal], low: float, high: float, terms: int) -> Coefficients:
    """Interpolates at the Chebyshev points, which is nearly the best, by Newton's divided differences."""
    places = ((1 + math.cos(math.pi * (n + 0.5) / terms)) / 2 for n in range(terms))
    with decimal.localcontext(_PRECISE):
        # Short points do not depend on the last bits of this machine's cosine.
        points = [Decimal(f"{low + (high - low) * round(place, 6):.9f}") for place in places]
        table = list(map(function, points))
        for order in range(1, terms):
            for n in reversed(range(order, terms)):
                table[n] = (table[n] - table[n - 1]) / (points[n] - points[n - order])
        for order in reversed(range(terms - 1)):
            for n in range(order, terms - 1):
                table[n] -= points[order] * table[n + 1]
    return tuple(map(float, table))


@cache
def exp_tail(terms: int) -> Coefficients:
    """(exp(r) - 1 - r) / r^2."""
    return _fit(lambda r: _series(r, lambda n: (1, n + 2)) / 2, -_EXP_RADIUS, _EXP_RADIUS, terms)


def _sine_tail(z: Decimal, odd: bool) -> Decimal:
    return -_series(-z, lambda n: (1, (2 * n + 1 + odd) * (2 * n + 2 + odd))) / (6 if odd else 2)


@cache
def sine_tail(terms: int, odd: bool) -> Coefficients:
    """(sin(r) / r - 1) / r^2 if `odd`, else (cos(r) - 1) / r^2, in powers of r^2."""
    return _fit(lambda z: _sine_tail(z, odd), 0, _SINE_RADIUS**2, terms)


@cache
def sinh_tail(terms: int, odd: bool) -> Coefficients:
    """The same for sinh and cosh."""
    return _fit(lambda z: -_sine_tail(-z, odd), 0, _EXP_RADIUS**2, terms)


@cache
def tan_tail(terms: int) -> Coefficients:
    """(tan(r) / r - 1) / r^2, in powers of r^2."""

    def tail(z: Decimal) -> Decimal:
        return (_sine_tail(z, True) - _sine_tail(z, False)) / (1 + z * _sine_tail(z, False))

    return _fit(tail, 0, _SINE_RADIUS**2, terms)


@cache
def atan_tail(terms: int) -> Coefficients:
    """(atan(t) / t - 1) / t^2 for |t| <= 1, in powers of t^2."""
    return _fit(lambda z: (_arctan_ratio(z) - 1) / z, 0, 1, terms)


@cache
def asin_tail(terms: int) -> Coefficients:
    """(asin(s) / s - 1) / s^2 for |s| <= 1/2, in powers of s^2."""
    return _fit(
        lambda z: (_series(z, lambda n: ((2 * n - 1) ** 2, 2 * n * (2 * n + 1))) - 1) / z, 0, 0.25, terms
    )


@cache
def atanh_tail(terms: int, first: int = 3) -> Coefficients:
    """The series of 2 atanh(s) from the power `first` on, over that power, in powers of s^2."""

    def tail(z: Decimal) -> Decimal:
        return 2 * _series(z, lambda n: (2 * n + first - 2, 2 * n + first)) / first

    return _fit(tail, 0, _LOG_RADIUS**2, terms)


@cache
def binomial_tail(terms: int, exponent: Fraction, low: float, high: float) -> Coefficients:
    """((1 - e)^exponent - 1) / e for low <= e <= high."""
    p, q = exponent.as_integer_ratio()
    return _fit(lambda e: -p * _series(e, lambda n: (n * q - p, (n + 1) * q)) / q, low, high, terms)


@cache
def power(terms: int, exponent: Fraction, low: float, high: float) -> Coefficients:
    """t^exponent for 0 < low <= t <= high < 2."""
    p, q = exponent.as_integer_ratio()
    return _fit(lambda t: _series(1 - t, lambda n: ((n - 1) * q - p, n * q)), low, high, terms)


def _erf_ratio(z: Decimal) -> Decimal:
    """erf(x) / x, where z = x^2."""
    return _series(-z, lambda n: (2 * n - 1, n * (2 * n + 1))) / _QUARTER_PI.sqrt()


def _scaled_erfc(x: Decimal) -> Decimal:
    """exp(x^2) erfc(x). For a large x, by Laplace's continued fraction."""
    if x < 4:
        return (x * x).exp() * (1 - x * _erf_ratio(x * x))
    denominator = x
    for n in range(80, 0, -1):
        denominator = x + n / (2 * denominator)
    return 1 / (2 * _QUARTER_PI.sqrt() * denominator)


@cache
def erf_tail(terms: int) -> Coefficients:
    """erf(x) / x - 1 for |x| <= 1, in powers of x^2."""
    return _fit(lambda z: _erf_ratio(z) - 1, 0, 1, terms)


@cache
def erf_piece(centre: float, radius: float) -> Coefficients:
    """erf(centre + t) for |t| <= radius, to the fifth degree. That round 0 is odd, and so exact there."""
    if not centre:
        return tuple(c for odd in _fit(_erf_ratio, 0, radius**2, 3) for c in (0.0, odd))
    return _fit(lambda t: (x := Decimal(centre) + t) * _erf_ratio(x * x), -radius, radius, 6)


@cache
def scaled_erfc(terms: int, centre: float) -> Coefficients:
    """exp(x^2) erfc(x) for 1 <= x <= centre^2, in powers of t = (x - centre) / (x + centre)."""
    radius = (centre - 1) / (centre + 1)
    return _fit(lambda t: _scaled_erfc(Decimal(centre) * (1 + t) / (1 - t)), -radius, radius, terms)


@cache
def erfc_tail(terms: int, centre: int, limit: float) -> Coefficients:
    """((1 + 2x) exp(x^2) erfc(x) - 1) / u up to x = limit, in powers of u - 1/2, for u = x / (x + centre)."""

    def tail(t: Decimal) -> Decimal:
        x = centre * (1 + 2 * t) / (1 - 2 * t)
        return ((1 + 2 * x) * _scaled_erfc(x) - 1) * (x + centre) / x

    return _fit(tail, -0.5, limit / (limit + centre) - 0.5, terms)


@cache
def _bernoulli(n: int) -> Fraction:
    return (
        -sum((math.comb(n + 1, k) * _bernoulli(k) for k in range(n)), Fraction()) / (n + 1)
        if n
        else Fraction(1)
    )


def _stirling(z: Decimal) -> Decimal:
    """x (lgamma(x) - (x - 1/2) log(x) + x - log(2 pi) / 2) for x >= 8, where z = 1 / x^2."""
    terms = (_bernoulli(2 * n) / (2 * n * (2 * n - 1)) for n in range(1, 16))
    return sum((term.numerator * z**n / term.denominator for n, term in enumerate(terms)), Decimal())


@cache
def stirling_tail(terms: int) -> Coefficients:
    return _fit(_stirling, 0, 1 / 64, terms)


@cache
def lgamma_near_two(terms: int) -> Coefficients:
    """lgamma(2 + t) / (t (t + 1)) for -3/4 <= t <= 1/4."""

    def ratio(t: Decimal) -> Decimal:
        x = t + 30
        large = (2 * x - 1) / 2 * x.ln() - x + (8 * _QUARTER_PI).ln() / 2 + _stirling(1 / (x * x)) / x
        return (large - math.prod((t + n for n in range(2, 30)), start=Decimal(1)).ln()) / (t * (t + 1))

    return _fit(ratio, -0.75, 0.25, terms)
