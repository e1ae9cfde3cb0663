"""The operators on complex numbers, as formulas in their parts.

The arithmetic rounds as NumPy's and Python's scalars do. The functions have C99's branch cuts, on which the
sign of a zero chooses the side. Those for the inverse functions and tanh are from Kahan's "Branch Cuts for
Complex Elementary Functions".
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import lru_cache, partial
from typing import NamedTuple

from polyopt.codegen import ir
from polyopt.codegen.passes.elementary.arithmetic import blend, call
from polyopt.model.expr import Cast, Const, Expr, Op, all_of, any_of, const, negation, op, select

_MOST_FACTORS = 100  # NumPy and Python multiply out whole powers below this


class Pair(NamedTuple):
    real: Expr
    imag: Expr

    def constant(self, value: complex) -> Pair:
        return Pair(const(value.real, self.real.dtype), const(value.imag, self.real.dtype))

    def scaled(self, factor: float) -> Pair:
        return Pair(self.real * const(factor, self.real.dtype), self.imag * const(factor, self.real.dtype))


def _either(choose: Callable[[Expr, Expr, Expr], Expr], condition: Expr, then: Pair, otherwise: Pair) -> Pair:
    return Pair(*map(partial(choose, condition), then, otherwise))


def _abs(x: Expr) -> Expr:
    return op("abs", x)


def _is(x: Expr, *values: float) -> bool:
    return isinstance(x, Const) and x.value in values


def multiply(x: Pair, y: Pair, has_fma: bool = False) -> Pair:
    """A real factor keeps its imaginary zero, which decides the signs of the result's zeros.

    A product with that zero is exact, so it can be fused.
    """
    (a, b), (c, d) = (y, x) if _is(y.imag, 0) else (x, y)
    if has_fma and _is(b, 0):
        return Pair(ir.muladd(-b, d, a * c), ir.muladd(b, c, a * d))
    return Pair(a * c - b * d, a * d + b * c)


def divide(x: Pair, y: Pair, by_reciprocal: bool = True) -> Pair:
    """Smith's method: the smaller part of the divisor is taken as a fraction of the larger."""
    (a, b), (c, d) = x, y
    if _is(d, 0):
        ratio, denominator = d * call("copysign", 1, c), c + 0
        top = Pair(a + b * ratio, b - a * ratio)
    else:
        is_steep = op("lt", _abs(c), _abs(d))
        large, small = _either(blend, is_steep, Pair(d, c), y)
        first, second = _either(blend, is_steep, Pair(b, a), x)
        is_zero = is_equal(y, y.constant(0))
        ratio = blend(is_zero, 0, op("div", small, large))
        denominator, cross = blend(is_zero, 0, large + small * ratio), first * ratio
        top = Pair(first + second * ratio, blend(is_steep, cross - second, second - cross))
    if by_reciprocal:
        return Pair(*(part * call("div", 1, denominator) for part in top))
    return Pair(*(op("div", part, denominator) for part in top))


def is_equal(x: Pair, y: Pair) -> Expr:
    return all_of(op("eq", x.real, y.real), op("eq", x.imag, y.imag))


def power(x: Pair, y: Pair) -> Pair:
    n = y.real
    if isinstance(n, Const) and _is(y.imag, 0) and abs(n.value) < _MOST_FACTORS and n.value.is_integer():
        product = _constant_power(x, abs(int(n.value)))
        return divide(x.constant(1), product) if n.value < 0 else product
    at_zero = _either(blend, call("gt", n, 0), x.constant(0), x.constant(complex(math.nan, math.nan)))
    general = _either(blend, is_equal(x, x.constant(0)), at_zero, exp(multiply(y, log(x))))
    if isinstance(n, Const) and isinstance(y.imag, Const):
        return general
    is_whole = all_of(call("eq", y.imag, 0), op("eq", n, op("floor", n)), call("lt", _abs(n), _MOST_FACTORS))
    return _either(select, is_whole, _whole_power(x, n), general)


def _constant_power(x: Pair, n: int) -> Pair:
    product = None
    while n:
        if n % 2:
            product = multiply(product, x) if product else x
        x, n = multiply(x, x), n // 2
    return product or x.constant(1)


def _whole_power(x: Pair, n: Expr) -> Pair:
    product, left = x.constant(1), _abs(n)
    for _ in range(_MOST_FACTORS.bit_length()):
        half = op("floor", left * const(0.5, n.dtype))
        product = _either(blend, op("ne", half + half, left), multiply(product, x), product)
        x, left = multiply(x, x), half
    return _either(blend, call("lt", n, 0), divide(x.constant(1), product), product)


def _times(factor: Expr, small: Expr) -> Expr:
    """A zero stays one, even where the factor has overflowed: functions are real on the real axis."""
    return blend(call("eq", small, 0), small * call("copysign", 1, factor), factor * small)


@lru_cache(maxsize=256)
def _is_zero_or_nan(x: Expr) -> bool:
    match x:
        case Op("mul", factors):
            return any(map(_is_zero_or_nan, factors))
        case Op("muladd", (*factors, addend)):
            return any(map(_is_zero_or_nan, factors)) and _is_zero_or_nan(addend)
        case Op("add" | "sub" | "neg", terms):
            return all(map(_is_zero_or_nan, terms))
        case Op("div", (value, _)) | Cast(value):
            return _is_zero_or_nan(value)
    return _is(x, 0)


def exp(z: Pair) -> Pair:
    if _is_zero_or_nan(z.real):  # as in exp(1j * x)
        return Pair(*(op(name, z.imag) * (z.real + 1) for name in ("cos", "sin")))
    size = op("exp", z.real)
    return Pair(size * op("cos", z.imag), _times(size, op("sin", z.imag)))


def expm1(z: Pair) -> Pair:
    half = op("sin", z.imag * const(0.5, z.imag.dtype))
    return Pair(op("expm1", z.real) * op("cos", z.imag) - half * half * 2, exp(z).imag)


def log(z: Pair) -> Pair:
    """Near the unit circle, log |z| is found from |z|^2 - 1."""
    size = op("hypot", *z)
    large, small = (op(name, _abs(z.real), _abs(z.imag)) for name in ("max", "min"))
    near = op("log1p", (large - 1) * (large + 1) + small * small) * const(0.5, size.dtype)
    is_near = all_of(call("gt", size, 0.71), call("lt", size, 1.73))
    return Pair(blend(is_near, near, op("log", size)), op("atan2", z.imag, z.real))


def sqrt(z: Pair) -> Pair:
    """The larger part of the root comes from a sum without cancellation, and the other from their product."""
    a, b = map(_abs, z)
    is_tiny = call("lt", a + b, a.dtype.smallest_normal * 64)
    scale = blend(is_tiny, const(2.0**109, a.dtype), 0.125)  # either is twice a square
    larger = op("sqrt", a * scale + op("hypot", a * scale, b * scale)) * blend(
        is_tiny, const(2.0**-55, a.dtype), 2
    )
    larger = blend(op("isinf", b), b, larger)
    smaller = blend(any_of(call("eq", b, 0), op("isinf", b)), b, op("div", b, larger + larger))
    real, imag = _either(blend, call("lt", z.real, 0), Pair(smaller, larger), Pair(larger, smaller))
    return Pair(real, op("copysign", imag, z.imag))


def sinh(z: Pair) -> Pair:
    return Pair(op("sinh", z.real) * op("cos", z.imag), _times(op("cosh", z.real), op("sin", z.imag)))


def cosh(z: Pair) -> Pair:
    return Pair(op("cosh", z.real) * op("cos", z.imag), _times(op("sinh", z.real), op("sin", z.imag)))


def tanh(z: Pair) -> Pair:
    tangent, s = op("tan", z.imag), op("sinh", z.real)
    beta = tangent * tangent + 1
    denominator = beta * s * s + 1
    near = Pair(op("div", beta * op("sqrt", s * s + 1) * s, denominator), op("div", tangent, denominator))
    far = Pair(call("copysign", 1, z.real), op("div", op("div", op("div", tangent, beta), s), s))
    return _either(blend, call("gt", _abs(z.real), 22 if s.dtype.bits == 64 else 11), far, near)


def _shifted(z: Pair, by: int) -> Pair:
    return Pair(z.real + by, z.imag)


def _negated(z: Pair) -> Pair:
    return Pair(-z.real, -z.imag)


def asin(z: Pair) -> Pair:
    (a, b), (c, d) = sqrt(_shifted(_negated(z), 1)), sqrt(_shifted(z, 1))
    return Pair(op("atan2", z.real, a * c - b * d), op("asinh", a * d - b * c))


def acos(z: Pair) -> Pair:
    (a, b), (c, d) = sqrt(_shifted(_negated(z), 1)), sqrt(_shifted(z, 1))
    return Pair(op("atan2", a, c) * 2, op("asinh", b * c - a * d))


def acosh(z: Pair) -> Pair:
    (a, b), (c, d) = sqrt(_shifted(z, -1)), sqrt(_shifted(z, 1))
    return Pair(op("asinh", a * c + b * d), op("atan2", b, c) * 2)


def atanh(z: Pair) -> Pair:
    x, y = _abs(z.real), z.imag
    distance = op("hypot", x - 1, y)
    real = op("log1p", op("div", op("div", x, distance), distance) * 4) * const(0.25, x.dtype)
    angle = op("atan2", y + y, (-x + 1) * (x + 1) - y * y) * const(0.5, x.dtype)
    return Pair(op("copysign", real, z.real), angle)


def _turned(function: Callable[[Pair], Pair], z: Pair) -> Pair:
    """f(iz) / i, which takes a hyperbolic function to its circular one, and back."""
    real, imag = function(Pair(-z.imag, z.real))
    return Pair(imag, -real)


FUNCTIONS: dict[str, Callable[..., Pair]] = {
    **{each.__name__: each for each in (exp, expm1, log, sqrt, sinh, cosh, tanh, asin, acos, acosh, atanh)},
    "add": lambda x, y: Pair(x.real + y.real, x.imag + y.imag),
    "sub": lambda x, y: Pair(x.real - y.real, x.imag - y.imag),
    "mul": multiply,
    "div": divide,
    "python_div": partial(divide, by_reciprocal=False),
    "pow": power,
    "neg": _negated,
    "conj": lambda z: Pair(z.real, -z.imag),
    "rint": lambda z: Pair(op("rint", z.real), op("rint", z.imag)),
    "exp2": lambda z: exp(z.scaled(math.log(2))),
    "log2": lambda z: log(z).scaled(math.log2(math.e)),
    "log10": lambda z: log(z).scaled(math.log10(math.e)),
    "log1p": lambda z: log(_shifted(z, 1)),
    "sin": partial(_turned, sinh),
    "cos": lambda z: cosh(Pair(-z.imag, z.real)),
    "tan": partial(_turned, tanh),
    "asinh": partial(_turned, asin),
    "atan": partial(_turned, atanh),
}
# Those whose result is not complex.
MEASURES: dict[str, Callable[..., Expr]] = {
    "real": lambda z: z.real,
    "imag": lambda z: z.imag,
    "eq": is_equal,
    "ne": lambda x, y: negation(is_equal(x, y)),
    "isnan": lambda z: any_of(*(op("isnan", part) for part in z)),
    "isinf": lambda z: any_of(*(op("isinf", part) for part in z)),
    "isfinite": lambda z: all_of(*(op("isfinite", part) for part in z)),
}


def compare_magnitude(name: str, z: Pair, bound: Expr) -> Expr:
    """`abs(z) < bound` or the like. The squares decide, unless they are within their rounding errors."""
    square, limit = z.real * z.real + z.imag * z.imag, bound * _abs(bound)
    dtype = bound.dtype
    margin = _abs(limit) * const(16 * dtype.epsilon, dtype) + const(dtype.smallest_normal, dtype)
    is_close = negation(op("gt", _abs(square - limit), margin))
    return ir.Fallback(is_close, op(name, op("hypot", *z), bound), op(name, square, limit))
