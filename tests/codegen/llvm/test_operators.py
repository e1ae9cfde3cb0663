"""Every operator and cast, on every type, on the values where machines and languages disagree."""

import itertools
import math

import numpy as np
import pytest
import scipy.special

from polyopt.codegen.ir import muladd
from polyopt.codegen.llvm import emit_llvm
from polyopt.model.dtypes import BOOL, DType
from polyopt.model.expr import (
    BITWISE,
    DIVISIONS,
    MATH,
    OPERATORS,
    Cast,
    Const,
    Select,
    const,
    op,
)
from polyopt.runtime.jit.loader import compile_object
from polyopt.target import Target
from tests.machine_ir import RUNNABLE, TARGETS, Compiled, For, Lanes, argument, assign, each, function, i, n

REAL_TYPES = [dtype for dtype in DType if not (dtype.is_complex or dtype.is_half)]
INTEGERS = [dtype for dtype in DType if dtype.is_integer]
FLOATS = [dtype for dtype in REAL_TYPES if dtype.is_float]
BINARY_MATH = {"atan2", "hypot", "copysign"}
UNARY = {"neg", "abs", "invert", "isnan", "isinf", "isfinite", "signbit"} | MATH - BINARY_MATH - {"fma"}
EXACT_MATH = {"sqrt", "floor", "ceil", "trunc", "rint", "round", "copysign"}
SHAPES = [(1, "host"), (8, "host"), (3, RUNNABLE[1])]


def truncated_quotient(x, y):
    if x.dtype.kind == "f":
        return np.trunc(x / y)
    return np.floor_divide(x - np.fmod(x, y), y)


def round_away(x):
    return np.where(abs(x - np.trunc(x)) == 0.5, np.trunc(x) + np.sign(x), np.rint(x))


def gamma(x):
    return np.where((x < 0) & (x == np.floor(x)), np.nan, scipy.special.gamma(x))


REFERENCES = {
    **{"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide, "neg": np.negative},
    **{"floordiv": np.floor_divide, "truncdiv": truncated_quotient, "truncmod": np.fmod},
    **{"min": lambda x, y: np.where(y < x, y, x), "max": lambda x, y: np.where(y > x, y, x)},
    **{"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor},
    **{"shl": np.left_shift, "shr": np.right_shift, "lt": np.less, "le": np.less_equal, "gt": np.greater},
    **{"ge": np.greater_equal, "eq": np.equal, "ne": np.not_equal, "round": round_away},
    **{"erf": scipy.special.erf, "erfc": scipy.special.erfc, "tgamma": gamma},
    "lgamma": lambda x: np.where(np.isinf(x), np.inf, np.where(x == 0, np.inf, log_gamma(x))),
    "fma": lambda x, y, z: x.astype(np.longdouble) * y + z,
}


def log_gamma(x):
    return np.where((abs(x) < 1e-30), -np.log(abs(x)), scipy.special.gammaln(x))


def edge_values(dtype):
    if dtype is BOOL:
        return np.array([False, True])
    if dtype.is_float:
        info = np.finfo(dtype.numpy)
        sizes = [0, 0.1, 0.5, 1, 1.5, 2, 2.5, 7, 1e9, info.smallest_subnormal, info.max, np.inf]
        return np.array([*sizes, *(-float(size) for size in sizes), np.nan], dtype.numpy)
    bits = 8 * dtype.itemsize
    ends = [dtype.lowest, dtype.lowest + 1, dtype.highest - 1, dtype.highest]
    numbers = [0, 1, 2, 3, 7, -1, -2, -7, bits - 1, bits, bits + 1, 100, *ends]
    return np.array([const(number, dtype).value for number in numbers], dtype.numpy)


def operators_of(dtype):
    if dtype.is_float:
        return sorted(OPERATORS - BITWISE)
    names = OPERATORS - MATH - {"div"}
    return sorted(names - DIVISIONS - {"sub", "neg", "pow", "shl", "shr"} if dtype is BOOL else names)


def table(dtype, formulas, lanes):
    """A function of arrays x and y that writes the value of each formula to an array of its own."""
    x, y = argument("x", dtype), argument("y", dtype)
    results = [argument(f"r{k}", f(x.at(i), y.at(i)).dtype) for k, f in enumerate(formulas)]
    at = i + Lanes(lanes) if lanes > 1 else i
    body = (assign(r.at(at), f(x.at(at), y.at(at))) for r, f in zip(results, formulas, strict=True))
    return function([x, y, *results], For("i", const(0), n, lanes, tuple(body)))


def tabulate(dtype, formulas, x, y, lanes, target):
    kernel = Compiled(table(dtype, formulas, lanes), target)
    size = len(x) + -len(x) % lanes
    results = [np.empty(size, array.dtype.numpy) for array in list(kernel.program.arrays.values())[2:]]
    assert kernel(size, np.resize(x, size), np.resize(y, size), *results) is None
    return [result[: len(x)] for result in results]


def formula(name):
    def apply(x, y):
        if x.dtype.is_integer and name in DIVISIONS:
            return Select(op("ne", y, const(0, x.dtype)), op(name, x, y), const(0, x.dtype))
        if x.dtype.is_integer and name == "pow":
            return Select(op("ge", y, const(0, x.dtype)), op(name, x, y), const(1, x.dtype))
        return op(name, x) if name in UNARY else op(name, x, y, x) if name == "fma" else op(name, x, y)

    return apply


def assert_matches(name, got, x, y):
    dtype, reference = x.dtype, REFERENCES.get(name) or getattr(np, name)
    is_approximate = dtype.kind == "f" and name in MATH - EXACT_MATH | {"pow"}
    if name == "pow" and dtype.kind == "i":
        y = np.maximum(y, 0)
    args = (x,) if name in UNARY else (x, y, x) if name == "fma" else (x, y)
    with np.errstate(all="ignore"):
        expected = reference(*(arg.astype(np.float64) if is_approximate else arg for arg in args))
        expected = expected.astype(got.dtype)
    if is_approximate:
        info = np.finfo(dtype)
        np.testing.assert_allclose(got, expected, rtol=16 * info.eps, atol=info.tiny, err_msg=name)
        return
    np.testing.assert_array_equal(got, expected, err_msg=name)
    if got.dtype.kind == "f" and name not in ("minimum", "maximum", "fmin", "fmax"):
        np.testing.assert_array_equal(np.signbit(got[got == 0]), np.signbit(expected[got == 0]), err_msg=name)


@pytest.mark.parametrize(("lanes", "target"), SHAPES)
@pytest.mark.parametrize("dtype", REAL_TYPES)
def test_operators_agree_with_numpy(dtype, lanes, target):
    x, y = (grid.ravel() for grid in np.meshgrid(edge_values(dtype), edge_values(dtype)))
    names = operators_of(dtype)
    for name, got in zip(names, tabulate(dtype, list(map(formula, names)), x, y, lanes, target), strict=True):
        assert_matches(name, got, x, y)


@pytest.mark.parametrize("lanes", [1, 4])
@pytest.mark.parametrize("dtype", [DType.INT8, DType.UINT16, DType.INT32, DType.INT64, *FLOATS])
def test_constant_right_operands(dtype, lanes):
    if dtype.is_float:
        cases = [("pow", exponent) for exponent in (-1, 0, 0.5, 1, 2, 3, 4, 2.5)]
    else:
        divisors = (1, 3, 8, -1, -3, dtype.highest)
        cases = [*itertools.product(sorted(DIVISIONS), divisors), ("pow", 0), ("pow", 13), ("shl", 64)]
    cases = [(name, const(number, dtype)) for name, number in cases]
    formulas = [lambda x, _, name=name, right=right: op(name, x, right) for name, right in cases]
    x = edge_values(dtype)
    for (name, right), got in zip(cases, tabulate(dtype, formulas, x, x, lanes, "host"), strict=True):
        assert_matches(name, got, x, np.full_like(x, right.value))


def casts():
    return [lambda x, _, dtype=dtype: Cast(x, dtype) for dtype in REAL_TYPES]


def saturated(number, dtype):
    return 0 if math.isnan(number) else int(min(max(number, dtype.lowest), dtype.highest))


@pytest.mark.parametrize(("lanes", "target"), SHAPES)
@pytest.mark.parametrize("source", REAL_TYPES)
def test_casts(source, lanes, target):
    x = edge_values(source)
    if source.is_float:
        limits = np.array([end for dtype in INTEGERS for end in (dtype.lowest, dtype.highest)], source.numpy)
        x = np.concatenate([x, limits, np.nextafter(limits, np.inf), np.nextafter(limits, -np.inf)])
    elif source.itemsize == 8:
        x = np.concatenate([x, np.array([2**53 + 1, 2**60 + 2**36 + 1, 2**32 - 1], source.numpy)])
    for dtype, got in zip(REAL_TYPES, tabulate(source, casts(), x, x, lanes, target), strict=True):
        if source.is_float and dtype.is_integer:
            assert got.tolist() == [saturated(number, dtype) for number in x.tolist()], dtype
        else:
            with np.errstate(over="ignore"):
                np.testing.assert_array_equal(got, x.astype(dtype.numpy), err_msg=str(dtype))


@pytest.mark.parametrize("lanes", [1, 4])
def test_any_byte_but_zero_is_true(lanes):
    x = np.array([0, 1, 2, 255], np.uint8).view(bool)
    formulas = [lambda x, y: op("and", x, y), lambda x, _: Cast(x, DType.INT32)]
    both, number = tabulate(BOOL, formulas, x, np.ones(4, bool), lanes, "host")
    assert both.view(np.uint8).tolist() == number.tolist() == [0, 1, 1, 1]


@pytest.mark.parametrize("lanes", [1, 4])
@pytest.mark.parametrize(("name", "wrong", "kind"), [("mod", 0, "division"), ("pow", -1, "power")])
def test_undefined_integer_operations_stop_the_kernel(name, wrong, kind, lanes):
    x = argument("x", "int32")
    loop = each(lanes, lambda at: [assign(x.at(at), op(name, Const(7, x.dtype), x.at(at)))])
    kernel = Compiled(function([x], loop))
    assert kernel(5, np.array([1, 2, 3, 4, 5, wrong], np.int32)) is None
    assert kernel(6, np.array([1, 2, 3, 4, 5, wrong], np.int32))[0].kind == kind


def test_only_muladd_leaves_a_product_unrounded():
    x, y = argument("x"), argument("y")
    for formula, expected in (lambda a, b: a * a + b, 0), (lambda a, b: muladd(a, a, b), 2.0**-60):
        loop = each(4, lambda at, formula=formula: [assign(y.at(at), formula(x.at(at), y.at(at)))])
        near_one, result = np.full(4, 1 + 2.0**-30), np.full(4, -1 - 2.0**-29)
        Compiled(function([x, y], loop))(4, near_one, result)
        assert result.tolist() == [expected] * 4


@pytest.mark.parametrize("target", [name for name in TARGETS if name not in RUNNABLE])
@pytest.mark.parametrize("dtype", [BOOL, DType.INT16, DType.FLOAT32])
def test_other_machines_compile(dtype, target):
    target = Target.named(target)
    kernel = table(dtype, [*map(formula, operators_of(dtype)), *casts()], target.lanes(4))
    assert b"polyopt_kernel" in compile_object(emit_llvm(kernel, target).text, target)
