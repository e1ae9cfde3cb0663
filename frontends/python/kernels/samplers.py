"""Random functions that need loops: rejection methods, choices and shuffles."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from polyopt.frontends.python.kernels.distributions import (
    NUMPY,
    PYTHON,
    Rng,
    Size,
    integers,
    method,
    scale_of,
    waiting_time,
)
from polyopt.frontends.python.kernels.draws import (
    checked,
    each,
    gaussian,
    positive_unit,
    real,
    size_for,
    unit,
)
from polyopt.frontends.python.kernels.registry import Array, Number, constant, is_tuple, refuse


def gamma_parts(rng: Rng, shape: Number) -> tuple[Number, Number]:
    """x and y, where x e^y is a gamma variate, which may underflow. This is Marsaglia and Tsang's method."""
    d = (shape + 1 if shape < 1 else shape) - 1 / 3
    c = 1 / np.sqrt(9 * d)
    while True:
        z = gaussian(rng)
        v = 1 + c * z
        v = v * v * v
        u = positive_unit(rng)
        if u < 1 - 0.0331 * (z * z) * (z * z):
            break
        if not (v <= 0 or np.log(u) > 0.5 * z * z + d * (1 - v + np.log(v))):
            break
    return d * v, np.log(unit(rng)) / shape if shape < 1 else np.float64(0)


def one_gamma(rng: Rng, shape: Number) -> Number:
    x, y = gamma_parts(rng, shape)
    return x * np.exp(y) if shape < 1 else x


def one_beta(rng: Rng, a: Number, b: Number) -> Number:
    (x, x_power), (y, y_power) = gamma_parts(rng, a), gamma_parts(rng, b)
    return x / (x + y * np.exp(y_power - x_power))


def positive(value: Array, message: str) -> Array:
    return checked(value, np.logical_not(real(value) <= 0), message)


@method(NUMPY)
def standard_gamma(rng: Rng, shape: Array, size: Size = None) -> Array:
    return each(one_gamma, float, rng, size, scale_of(shape, "shape < 0"))


@method(NUMPY)
def gamma(rng: Rng, shape: Array, scale: Array = 1.0, size: Size = None) -> Array:
    return real(standard_gamma(rng, shape, size_for(size, shape, scale)) * scale_of(scale))


@method(PYTHON)
def gammavariate(rng: Rng, alpha: Number, beta: Number) -> Number:
    return gamma(rng, positive(alpha, "alpha <= 0"), positive(beta, "beta <= 0"))


@method(NUMPY)
def beta(rng: Rng, a: Array, b: Array, size: Size = None) -> Array:
    return each(one_beta, float, rng, size, positive(a, "a <= 0"), positive(b, "b <= 0"))


@method(PYTHON)
def betavariate(rng: Rng, alpha: Number, beta: Number) -> Number:
    return each(one_beta, float, rng, None, positive(alpha, "alpha <= 0"), positive(beta, "beta <= 0"))


@method(NUMPY)
def chisquare(rng: Rng, df: Array, size: Size = None) -> Array:
    return 2 * standard_gamma(rng, positive(df, "df <= 0") / 2, size)


@method(NUMPY)
def standard_t(rng: Rng, df: Array, size: Size = None) -> Array:
    return real(gaussian(rng, size_for(size, df)) / np.sqrt(chisquare(rng, df, size) / np.float64(df)))


def log_factorial_excess(k: Number) -> Number:
    """log k! less (k + 1/2) log(k + 1) - (k + 1) + log(2 pi) / 2, to within 1e-7 of it."""
    x = 1 / (k + 1)
    series = x * (1 / 12 - x * x * (1 / 360 - x * x * (1 / 1260 - x * x / 1680)))
    return 0.08106146679532726 if k == 0 else 0.04134069595540929 if k == 1 else series


def one_poisson(rng: Rng, lam: Number) -> Number:
    """By inversion if it is small, and otherwise by Hörmann's transformed rejection, PTRS."""
    k = np.float64(0)
    if lam < 10:
        u, chance = unit(rng), np.exp(-lam)
        while u > chance and chance > 1e-18:
            u -= chance
            k += 1
            chance *= lam / k
    else:
        b = 0.931 + 2.53 * np.sqrt(lam)
        a = 0.02483 * b - 0.059
        while True:
            u = np.float64(unit(rng)) - 0.5
            edge = 0.5 - abs(u)
            k = np.floor((2 * a / edge + b) * u + lam + 0.43)
            v = positive_unit(rng)
            if edge >= 0.07 and v <= 0.9277 - 3.6224 / (b - 2):
                break
            v *= (1.1239 + 1.1328 / (b - 3.4)) / (a / (edge * edge) + b)
            # The logarithm of the chance of k, in terms that do not cancel for a large lam.
            gap = k + 1 - lam
            log_chance = gap - k * np.log1p(gap / lam) - log_factorial_excess(k)
            if k >= 0 and np.log(v * np.sqrt(2 * math.pi * (k + 1))) <= log_chance:
                break
    return np.int64(min(k, 9.2e18))


@method(NUMPY)
def poisson(rng: Rng, lam: Array = 1.0, size: Size = None) -> Array:
    mean = checked(lam, (real(lam) >= 0) & (real(lam) < 9.2e18), "lam < 0, lam is NaN or lam is too large")
    return each(one_poisson, int, rng, size, mean)


def one_binomial(rng: Rng, n: Number, chance: Number) -> Number:
    """By inversion if its mean is small, and otherwise by Hörmann's transformed rejection, BTRS."""
    p = min(chance, 1 - chance)
    odds = p / (1 - p)
    k = np.float64(0)
    if n * p < 10:
        u, term = unit(rng), np.exp(n * np.log1p(-p))
        while u > term and term > 1e-18 and k < n:
            u -= term
            k += 1
            term *= (n + 1 - k) / k * odds
    else:
        spread = np.sqrt(n * p * (1 - p))
        b = 1.15 + 2.53 * spread
        a = 0.0248 * b + 0.01 * p - 0.0873
        mode = np.floor((n + 1) * p)
        while True:
            u = np.float64(unit(rng)) - 0.5
            edge = 0.5 - abs(u)
            k = np.floor((2 * a / edge + b) * u + n * p + 0.5)
            v = positive_unit(rng)
            if edge >= 0.07 and v <= 0.92 - 4.2 / b:
                break
            v *= (2.83 + 5.1 / b) * spread / (a / (edge * edge) + b)
            log_ratio = (mode + 0.5) * np.log((mode + 1) / (odds * (n - mode + 1)))
            log_ratio += log_factorial_excess(mode) + log_factorial_excess(n - mode)
            log_ratio += (n + 1) * np.log1p((k - mode) / (n - k + 1))
            log_ratio += (k + 0.5) * np.log(odds * (n - k + 1) / (k + 1))
            log_ratio -= log_factorial_excess(k) + log_factorial_excess(n - k)
            if 0 <= k <= n and np.log(v) <= log_ratio:
                break
    return np.int64(min(n - k if chance > 0.5 else k, 9.2e18))


@method(NUMPY)
def binomial(rng: Rng, n: Array, p: Array, size: Size = None) -> Array:
    chance = checked(p, (real(p) >= 0) & (real(p) <= 1), "p < 0, p > 1 or p is NaN")
    return each(one_binomial, int, rng, size, np.trunc(checked(n, n >= 0, "n < 0")), chance)


@method(NUMPY)
def negative_binomial(rng: Rng, n: Array, p: Array, size: Size = None) -> Array:
    chance = checked(p, (real(p) > 0) & (real(p) <= 1), "p <= 0, p > 1 or p is NaN")
    return poisson(rng, gamma(rng, positive(n, "n <= 0"), (1 - chance) / chance, size))


def shuffle_first(rng: Rng, x: Array, count: int) -> None:
    """Fisher and Yates's method."""
    for i in range(count):
        j = integers(rng, i, len(x))
        if x.ndim == 1:
            x[i], x[j] = x[j], x[i]
        else:
            row = x[i].copy()
            x[i] = x[j]
            x[j] = row


@method(NUMPY + PYTHON)
def shuffle(rng: Rng, x: Array, axis: int = 0) -> None:
    if is_tuple(x):
        refuse("only an array can be shuffled: make one with np.array")
    rows = np.swapaxes(x, axis, 0)
    shuffle_first(rng, rows, len(rows) - 1)


def population(a: Any) -> Array:
    return np.arange(a) if np.ndim(a) == 0 else np.asarray(a)


@method(NUMPY)
def permutation(rng: Rng, x: Any, axis: int = 0) -> Array:
    mixed = population(x).copy()
    shuffle(rng, mixed, axis)
    return mixed


@method(NUMPY)
def choice(rng: Rng, a: Any, size: Size = None, replace: bool = True, p: Any = None) -> Array:
    count = a if np.ndim(a) == 0 else len(a)
    if p is not None:
        chances = real(p)
        if len(chances) != count:
            raise ValueError("a and p must have the same size")
        sums = np.cumsum(chances)
        if not (abs(sums[-1] - 1) < 3.5e-4 and chances.min() >= 0):
            raise ValueError("p must be probabilities that sum to 1")
    if constant(replace, "replace") or size is None:
        if p is None:
            at = integers(rng, count, None, size)
        else:
            at = np.searchsorted(sums[:-1], unit(rng, size) * sums[-1], "right")
    else:
        wanted = math.prod(size) if is_tuple(size) else size
        if wanted > (count if p is None else np.count_nonzero(chances)):
            raise ValueError("cannot take a larger sample than the population without replacement")
        if p is None:
            order = np.arange(count)
            shuffle_first(rng, order, wanted)
        else:
            order = np.argsort(waiting_time(rng, count) / chances)  # the first to arrive
        at = order[:wanted].reshape(size)
    return at if np.ndim(a) == 0 else np.asarray(a)[at].copy()


@method(PYTHON, "choice")
def python_choice(rng: Rng, seq: Any) -> Any:
    if len(seq) == 0:
        raise IndexError("cannot choose from an empty sequence")
    return seq[integers(rng, len(seq), None, None, int)]
