"""The functions of `numpy.random` and `random`, which are also the methods of their generators."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from polyopt.frontends.python.kernels.draws import (
    between,
    checked,
    gaussian,
    new_generator,
    positive_unit,
    real,
    set_seed,
    size_for,
    unit,
)
from polyopt.frontends.python.kernels.registry import Array, Kernel, Number
from polyopt.model.random_states import RandomApi

Rng = Any
Size = Any
LEGACY, GENERATOR, PYTHON = (RandomApi.LEGACY,), (RandomApi.GENERATOR,), (RandomApi.PYTHON,)
NUMPY = LEGACY + GENERATOR
METHODS: dict[tuple[RandomApi, str], Callable[..., Any]] = {}


def method(apis: tuple[RandomApi, ...], *names: str) -> Callable[[Kernel], Kernel]:
    """Without `names`, it has the kernel's own."""

    def register(kernel: Kernel) -> Kernel:
        METHODS.update({(api, name): kernel for api in apis for name in names or (kernel.__name__,)})
        return kernel

    return register


def shared_method(function: object) -> tuple[RandomApi, str] | None:
    """Which function of `numpy.random` or `random` it is, if any."""
    name = getattr(function, "__name__", None)
    for api in LEGACY + PYTHON if isinstance(name, str) else ():
        if getattr(sys.modules.get(api.value[0]), str(name), None) is function:
            return api, str(name)
    return None


@method(LEGACY)
def seed(rng: Rng, seed: Any = None) -> None:
    set_seed(rng, seed)


@method(PYTHON, "seed")
def python_seed(rng: Rng, a: Any = None) -> None:
    set_seed(rng, a)


@method(LEGACY)
def default_rng(rng: Rng, seed: Any = None) -> Rng:
    return new_generator("GENERATOR", seed)


@method(LEGACY, "RandomState")
def random_state(rng: Rng, seed: Any = None) -> Rng:
    return new_generator("LEGACY", seed)


@method(PYTHON, "Random")
def python_generator(rng: Rng, x: Any = None) -> Rng:
    return new_generator("PYTHON", x)


def into(out: Array, drawn: Array) -> Array:
    if out is None:
        return drawn
    out[...] = drawn
    return out


@method(GENERATOR)
def random(rng: Rng, size: Size = None, dtype: Any = np.float64, out: Array = None) -> Array:
    return into(out, unit(rng, size if out is None or size is not None else out.shape, dtype))


@method(PYTHON, "random")
@method(LEGACY, "random", "random_sample", "ranf", "sample")
def random_sample(rng: Rng, size: Size = None) -> Array:
    return unit(rng, size)


@method(LEGACY)
def rand(rng: Rng, *shape: int) -> Array:
    return unit(rng, shape)


@method(NUMPY)
def uniform(rng: Rng, low: Array = 0.0, high: Array = 1.0, size: Size = None) -> Array:
    return real(low) + (real(high) - real(low)) * unit(rng, size_for(size, low, high))


@method(PYTHON, "uniform")
def python_uniform(rng: Rng, a: Number, b: Number) -> Number:
    return a + (b - a) * unit(rng)


@method(NUMPY)
def standard_normal(rng: Rng, size: Size = None, dtype: Any = np.float64, out: Array = None) -> Array:
    return into(out, gaussian(rng, size if out is None or size is not None else out.shape, dtype))


@method(LEGACY)
def randn(rng: Rng, *shape: int) -> Array:
    return gaussian(rng, shape)


def scale_of(scale: Array, message: str = "scale < 0") -> Array:
    """NaN passes, as it does in NumPy."""
    return checked(scale, np.logical_not(real(scale) < 0), message)


@method(NUMPY)
def normal(rng: Rng, loc: Array = 0.0, scale: Array = 1.0, size: Size = None) -> Array:
    return real(real(loc) + scale_of(scale) * gaussian(rng, size_for(size, loc, scale)))


@method(PYTHON, "gauss", "normalvariate")
def gauss(rng: Rng, mu: Number = 0.0, sigma: Number = 1.0) -> Number:
    return mu + gaussian(rng) * sigma


@method(NUMPY)
def lognormal(rng: Rng, mean: Array = 0.0, sigma: Array = 1.0, size: Size = None) -> Array:
    return real(
        np.exp(real(mean) + scale_of(sigma, "sigma < 0") * gaussian(rng, size_for(size, mean, sigma)))
    )


@method(PYTHON)
def lognormvariate(rng: Rng, mu: Number, sigma: Number) -> Number:
    return math.exp(gauss(rng, mu, sigma))


def waiting_time(rng: Rng, size: Size = None) -> Array:
    return 0.0 - np.log(positive_unit(rng, size))


@method(NUMPY)
def standard_exponential(
    rng: Rng, size: Size = None, dtype: Any = np.float64, method: str = "zig", out: Array = None
) -> Array:
    if size is None and out is None:
        return real(waiting_time(rng))
    return into(out, waiting_time(rng, out.shape if size is None else size).astype(dtype))


@method(NUMPY)
def exponential(rng: Rng, scale: Array = 1.0, size: Size = None) -> Array:
    return real(scale_of(scale) * waiting_time(rng, size_for(size, scale)))


@method(PYTHON)
def expovariate(rng: Rng, lambd: Number = 1.0) -> Number:
    return real(waiting_time(rng)) / lambd


@method(NUMPY)
def rayleigh(rng: Rng, scale: Array = 1.0, size: Size = None) -> Array:
    return real(scale_of(scale) * np.sqrt(2 * waiting_time(rng, size_for(size, scale))))


@method(NUMPY)
def weibull(rng: Rng, a: Array, size: Size = None) -> Array:
    power = waiting_time(rng, size_for(size, a)) ** (1 / scale_of(a, "a < 0"))
    return real(power * (real(a) != 0))


@method(NUMPY)
def pareto(rng: Rng, a: Array, size: Size = None) -> Array:
    shape = checked(a, np.logical_not(real(a) <= 0), "a <= 0")
    return real(np.expm1(waiting_time(rng, size_for(size, a)) / shape))


@method(NUMPY)
def laplace(rng: Rng, loc: Array = 0.0, scale: Array = 1.0, size: Size = None) -> Array:
    shape = size_for(size, loc, scale)
    return real(real(loc) + scale_of(scale) * np.copysign(waiting_time(rng, shape), unit(rng, shape) - 0.5))


@method(NUMPY)
def standard_cauchy(rng: Rng, size: Size = None) -> Array:
    return real(np.tan(np.pi * (unit(rng, size) - 0.5)))


@method(NUMPY)
def geometric(rng: Rng, p: Array, size: Size = None) -> Array:
    chance = checked(p, (real(p) > 0) & (real(p) <= 1), "p <= 0, p > 1 or p is NaN")
    trials = np.clip(np.ceil(waiting_time(rng, size_for(size, p)) / -np.log1p(-chance)), 1.0, 9e18)
    return trials.astype(np.int64) if trials.ndim else int(trials)


@method(LEGACY)
def randint(rng: Rng, low: Array, high: Array = None, size: Size = None, dtype: Any = int) -> Array:
    return integers(rng, low, high, size, dtype)


@method(GENERATOR)
def integers(
    rng: Rng, low: Array, high: Array = None, size: Size = None, dtype: Any = np.int64, endpoint: bool = False
) -> Array:
    if high is None:
        return between(rng, 0, low, size, dtype, endpoint)
    return between(rng, low, high, size, dtype, endpoint)


@method(PYTHON, "randint")
def python_randint(rng: Rng, a: int, b: int) -> Number:
    return between(rng, a, b, None, int, True)


@method(PYTHON)
def randrange(rng: Rng, start: int, stop: int | None = None, step: int | None = None) -> Number:
    if step is None or stop is None:
        return integers(rng, start, stop, None, int)
    return start + step * integers(rng, -((start - stop) // step), None, None, int)


@method(PYTHON)
def getrandbits(rng: Rng, k: int) -> Number:
    return integers(rng, 1 << k, None, None, int)
