import ctypes.util
import functools
import itertools
import math

import numpy as np
import pytest

from polyopt.model.expr import const, op
from polyopt.model.operators import OPERATORS
from tests.machine_ir import RUNNABLE, Compiled, argument, assign, each, function

UNFUSED = {"exp": 1.6, "log": 1.6, "tanh": 3.0, "erf": 2.5, "sin": 3.0, "cos": 3.0}
MOST_ULP = {
    **UNFUSED,
    "truncmod": 0,
    "cbrt": 1.0,
    **dict.fromkeys(["exp2", "log2", "log10", "log1p", "pow", "hypot", "acos", "cosh"], 2.0),
    **dict.fromkeys(["expm1", "sinh", "asin", "atan", "atan2", "asinh", "acosh", "atanh"], 3.0),
    **dict.fromkeys(["tan", "erfc"], 3.5),
    # A number stands for the power with that constant exponent.
    **dict.fromkeys([-12, -3, -2, 5, 6, 7, 64, 1 / 3, 2.2, -7.9, 31.5], 1.6),
    **dict.fromkeys([-2.5, -1.5, -0.5, 0.25, 0.5, 0.75, 1.5, 2.5, 3, 4], 3.5),
}
CASES = [(name, dtype) for name in MOST_ULP for dtype in ("float32", "float64")]
needs_fma = pytest.mark.skipif(RUNNABLE == ["host", "sse2"], reason="this machine calls libm")


def arity(name):
    return OPERATORS[name].arity if isinstance(name, str) else 1


@functools.cache
def compiled(name, dtype, lanes, target, strict_fp=False):
    *inputs, out = (argument(letter, dtype) for letter in "xyz"[: arity(name) + 1])

    def body(at):
        args = [array.at(at) for array in inputs]
        value = op(name, *args) if isinstance(name, str) else op("pow", *args, const(name, out.dtype))
        return [assign(out.at(at), value)]

    return Compiled(function([*inputs, out], each(lanes, body), strict_fp=strict_fp), target)


def apply(name, *args, lanes=8, target="host", **options):
    out = np.empty_like(args[0])
    compiled(name, out.dtype.name, lanes, target, **options)(len(out), *map(np.ascontiguousarray, args), out)
    return out


def exactly(name, *args):
    """In more precision, which NumPy does not have for erf and erfc."""
    if name in ("erf", "erfc"):
        return np.array(list(map(getattr(math, name), args[0].tolist())))
    if not isinstance(name, str):
        name, args = "pow", (*args, np.full_like(args[0], name))
    with np.errstate(all="ignore"):
        return getattr(np, OPERATORS[name].numpy[0])(*(arg.astype(np.longdouble) for arg in args))


def rounded(exact, dtype):
    with np.errstate(all="ignore"):
        return exact.astype(dtype)


@functools.cache
def samples(name, dtype, count=4000):
    """Every binade, with more where the functions are not flat."""
    random, info = np.random.default_rng(0), np.finfo(dtype)
    any_bits = random.integers(0, 256, count * info.bits // 8, np.uint8).view(dtype)
    reach = -1.05 * np.log(float(info.smallest_subnormal))
    dense = [random.uniform(-width, width, count) for width in (0.6, 1, 2, 6, 28, reach, 1.5 * reach)]
    near_one = 1 + random.uniform(-1, 1, count) * 10 ** random.uniform(-8, 0, count)
    subnormal = random.uniform(0, float(info.tiny), count // 10)
    quadrants = np.concatenate([np.arange(2000), 2 ** random.uniform(0, 33, count) // 1])
    dense.append(quadrants * np.arccos(np.longdouble(0)))
    x = np.concatenate([any_bits[np.isfinite(any_bits)], *dense, near_one, subnormal], dtype=dtype)
    if arity(name) == 1:
        return (x,)
    with np.errstate(all="ignore"):
        spread = random.uniform(-1, 1, len(x))
        matched = reach * spread / np.log(abs(x)) if name == "pow" else x * spread * 2
        y = np.concatenate([random.permutation(x), matched, np.rint(spread * 9)], dtype=dtype)
    return np.tile(x, 3), y


def errors_in_ulp(name, args, target="host"):
    got, exact = apply(name, *args, target=target), exactly(name, *args)
    nearest = rounded(exact, got.dtype)
    finite = np.isfinite(nearest)
    np.testing.assert_array_equal(got[~finite], nearest[~finite])
    with np.errstate(all="ignore"):
        errors = np.where(finite, abs(got - exact) / np.spacing(abs(nearest)), 0)
    return errors - np.finfo(exact.dtype).eps / np.finfo(got.dtype).eps


@pytest.mark.parametrize(("name", "dtype"), CASES)
def test_error_in_ulp(name, dtype):
    args = samples(name, dtype)
    for target in ["host", RUNNABLE[1]][: 1 + (name in UNFUSED)]:  # on x86, with and without multiply-add
        errors = errors_in_ulp(name, args, target)
        assert errors.max() <= MOST_ULP[name], [arg[errors.argmax()] for arg in args]


@pytest.mark.parametrize(("name", "dtype"), CASES)
def test_special_values(name, dtype):
    info = np.finfo(dtype)
    values = [0, np.inf, np.nan, info.smallest_subnormal, info.tiny, info.max, 0.5, 1, 2, 3, 2.0**60]
    values = np.array([*values, *(-value for value in values)], dtype)
    args = np.array(list(itertools.product(values, repeat=arity(name)))).T
    got, expected = apply(name, *args), rounded(exactly(name, *args), dtype)
    is_special = ~np.isfinite(expected) | (expected == 0) | (abs(expected) == 1) | (expected == args[0])
    np.testing.assert_array_equal(got[is_special], expected[is_special])
    np.testing.assert_array_equal(np.signbit(got[got == 0]), np.signbit(expected[got == 0]))
    np.testing.assert_allclose(got, expected, rtol=4 * info.eps, atol=info.smallest_subnormal)


@pytest.mark.parametrize(("name", "dtype"), CASES)
def test_scalars_and_vectors_agree_to_the_bit(name, dtype):
    args = samples(name, dtype)
    np.testing.assert_array_equal(apply(name, *args, lanes=1), apply(name, *args))


@needs_fma
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_results_that_a_float_can_hold_are_exact(dtype):
    """Programs truncate them, as in `int(log10(n))`."""
    info = np.finfo(dtype)

    def check(name, *columns):
        *args, expected = (np.array(column, dtype) for column in columns)
        np.testing.assert_array_equal(apply(name, *args), expected, err_msg=str(name))

    binary = np.arange(info.minexp - info.nmant, info.maxexp)
    check("exp2", binary, np.ldexp(1.0, binary))
    check("log2", np.ldexp(1.0, binary), binary)
    check("pow", np.full(len(binary), 2), binary, np.ldexp(1.0, binary))
    decimal = range(-37, 39)
    check("log10", [float(f"1e{n}") for n in decimal], decimal)
    powers = [(x, y, x**y) for x in range(-300, 300) for y in range(54) if abs(x**y) < 2 ** (info.nmant + 1)]
    check("pow", *zip(*powers, strict=True))
    roots = np.arange(1, 256)
    check("pow", roots**2, np.full(255, 0.5), roots)
    check("cbrt", roots**3, roots)
    check("hypot", 3 * roots, 4 * roots, 5 * roots)
    for exponent in -0.5, -1.5, -2.5, -2, -3:
        check(exponent, 4.0 ** np.arange(-9, 9), 4.0 ** (exponent * np.arange(-9, 9)))


@pytest.mark.parametrize("name", [*UNFUSED, "log1p", "tan", "atan"])
def test_strict_fp_gives_the_bits_of_libm(name):
    x = np.random.default_rng(0).uniform(0.01, 5, 2000)
    assert apply(name, x, strict_fp=True).tolist() == list(map(getattr(math, name), x))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_lgamma(dtype):
    """Beside libm's in more precision. Python's own is less accurate near 1 and 2."""
    libm = ctypes.CDLL(ctypes.util.find_library("m"))
    libm.lgammal.argtypes, libm.lgammal.restype = [ctypes.c_longdouble], ctypes.c_longdouble
    (x,) = samples("lgamma", dtype, 1000)
    x = np.concatenate([abs(x), x[:200], abs(x) + 1, [0, 1, 2, np.inf, np.nan]], dtype=dtype)
    got, expected = apply("lgamma", x), rounded(np.array(list(map(libm.lgammal, x.tolist()))), dtype)
    np.testing.assert_array_max_ulp(got, expected, 3)
    np.testing.assert_array_equal(got, apply("lgamma", x, lanes=1))
