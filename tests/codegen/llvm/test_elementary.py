import functools
import math

import numpy as np
import pytest

from polyopt.model.expr import op
from tests.machine_ir import RUNNABLE, Compiled, argument, assign, each, function

MOST_ULP = {"exp": 1.6, "log": 1.6, "tanh": 3.0, "erf": 2.5, "sin": 3.0, "cos": 3.0}
CASES = [(name, dtype) for name in MOST_ULP for dtype in ("float32", "float64")]


@functools.cache
def compiled(name, dtype, lanes, target, strict_fp=False):
    x, y = argument("x", dtype), argument("y", dtype)
    loop = each(lanes, lambda at: [assign(y.at(at), op(name, x.at(at)))])
    return Compiled(function([x, y], loop, strict_fp=strict_fp), target)


def apply(name, x, lanes=8, target="host", **options):
    y = np.empty_like(x)
    compiled(name, x.dtype.name, lanes, target, **options)(len(x), x, y)
    return y


def exactly(name, x):
    """In more precision, which NumPy does not have for erf."""
    if name == "erf":
        return np.array(list(map(math.erf, x.tolist())))
    return getattr(np, name)(x.astype(np.longdouble))


@functools.cache
def samples(dtype):
    """Every binade, with more where the functions are not flat."""
    random, info = np.random.default_rng(0), np.finfo(dtype)
    any_bits = random.integers(0, 256, 50_000 * info.bits // 8, np.uint8).view(dtype)
    reach = -1.05 * np.log(float(info.smallest_subnormal))
    dense = [random.uniform(-width, width, 50_000) for width in (0.6, 2, 25, reach)]
    near_one = 1 + random.uniform(-1, 1, 20_000) * 10 ** random.uniform(-8, 0, 20_000)
    subnormal = random.uniform(0, float(info.tiny), 5000)
    quadrants = np.concatenate([np.arange(2000), random.integers(0, 2**21, 50_000)])
    dense.append(quadrants * np.arccos(np.longdouble(0)))
    return np.concatenate([any_bits[np.isfinite(any_bits)], *dense, near_one, subnormal], dtype=dtype)


@pytest.mark.parametrize("target", ["host", RUNNABLE[1]])  # with and without fused multiply-add, on x86
@pytest.mark.parametrize(("name", "dtype"), CASES)
def test_error_in_ulp(name, dtype, target):
    x = samples(dtype)
    got = apply(name, x, target=target)
    with np.errstate(all="ignore"):
        exact = exactly(name, x)
        rounded = exact.astype(dtype)
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(got[~finite], rounded[~finite])
    errors = abs(got[finite] - exact[finite]) / np.spacing(abs(rounded[finite]))
    slack = np.finfo(exact.dtype).eps / np.finfo(dtype).eps
    assert errors.max() <= MOST_ULP[name] + slack, x[finite][errors.argmax()]


@pytest.mark.parametrize(("name", "dtype"), CASES)
def test_special_values_are_exact(name, dtype):
    info = np.finfo(dtype)
    tiny = [info.smallest_subnormal, info.tiny]
    others = {"log": [1], "erf": [info.max], "sin": tiny, "cos": tiny}.get(name, [*tiny, info.max])
    x = np.array([0, np.inf, np.nan, *others], dtype)
    x = np.concatenate([x, -x])
    with np.errstate(all="ignore"):
        expected = exactly(name, x).astype(dtype)
    got = apply(name, x)
    np.testing.assert_array_equal(got, expected)
    np.testing.assert_array_equal(np.signbit(got[got == 0]), np.signbit(expected[got == 0]))


@pytest.mark.parametrize(("name", "dtype"), CASES)
def test_scalars_and_vectors_agree_to_the_bit(name, dtype):
    np.testing.assert_array_equal(apply(name, samples(dtype), lanes=1), apply(name, samples(dtype)))


@pytest.mark.parametrize("name", MOST_ULP)
def test_strict_fp_gives_the_bits_of_libm(name):
    x = np.random.default_rng(0).uniform(0.01, 5, 2000)
    assert apply(name, x, strict_fp=True).tolist() == list(map(getattr(math, name), x))
