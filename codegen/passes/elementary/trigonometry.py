"""The circular functions and their inverses."""

from __future__ import annotations

import math
from fractions import Fraction
from itertools import pairwise

from polyopt.codegen import ir
from polyopt.codegen.passes.elementary import series
from polyopt.codegen.passes.elementary.arithmetic import (
    bits,
    blend,
    by_type,
    call,
    muladd,
    nearest_multiple,
    parts,
    polynomial,
)
from polyopt.model.expr import Expr, const, op


def sine(name: str, x: Expr, has_fma: bool) -> Expr:
    """With x = k pi/2 + r, sin and cos are +-sin(r) or +-cos(r). Large angles are rare, and go to libm."""
    quadrant, r, is_large = _reduce(x, int(name == "cos"), has_fma)
    tails = (polynomial(series.sine_tail(by_type(x, 4, 7), odd), r * r) for odd in (True, False))
    sin_over_r, cos = (muladd(tail, r * r, 1) for tail in tails)
    value = blend(_is_odd(quadrant), cos, sin_over_r * r)
    sign = call("shl", call("shr", quadrant, 1), x.dtype.bits - 1)
    return ir.Unlikely(is_large, op(name, x), ir.BitCast(op("xor", bits(value), sign), x.dtype))


def tan(x: Expr) -> Expr:
    """tan(r) or -1 / tan(r)."""
    quadrant, r, is_large = _reduce(x, 0, has_fma=True)
    value = op("copysign", _odd(series.tan_tail(by_type(x, 7, 15)), r, r * r), r)
    return ir.Unlikely(is_large, op("tan", x), blend(_is_odd(quadrant), call("div", -1, value), value))


def asin(x: Expr) -> Expr:
    is_near, angle = _asin_of_part(op("abs", x))
    return op("copysign", blend(is_near, angle, _from_right_angles(1, -2, angle)), x)


def acos(x: Expr) -> Expr:
    is_near, angle = _asin_of_part(x)
    far = blend(call("lt", x, 0), _from_right_angles(2, -2, angle), angle + angle)
    return blend(is_near, _from_right_angles(1, -1, angle), far)


def atan(x: Expr) -> Expr:
    return atan2(x, const(1, x.dtype))


def atan2(y: Expr, x: Expr) -> Expr:
    """The angle in the first octant, and then its reflections."""
    rise, run = op("abs", y), op("abs", x)
    is_steep = op("gt", rise, run)
    t = op("div", blend(is_steep, run, rise), blend(is_steep, rise, run))
    diagonal = blend(call("eq", run, 0), run, math.pi / 4)  # where t may be 0 / 0 or inf / inf
    angle = blend(op("eq", rise, run), diagonal, _odd(series.atan_tail(by_type(x, 9, 21)), t, t * t))
    angle = blend(is_steep, call("sub", math.pi / 2, angle), angle)
    return op("copysign", blend(op("signbit", x), call("sub", math.pi, angle), angle), y)


def _asin_of_part(x: Expr) -> tuple[Expr, Expr]:
    """Whether |x| < 1/2. If so asin(x), and if not acos|x| / 2, which is asin(sqrt((1 - |x|) / 2))."""
    is_near = call("lt", op("abs", x), 0.5)
    far = muladd(op("abs", x), -0.5, 0.5)
    s, square = blend(is_near, x, op("sqrt", far)), blend(is_near, x * x, far)
    return is_near, _odd(series.asin_tail(by_type(x, 5, 13)), s, square)


def _from_right_angles(count: int, factor: int, angle: Expr) -> Expr:
    """count pi/2 + factor angle."""
    high, low = parts(count * series.HALF_PI, angle)
    return call("add", muladd(angle, factor, low), high)


def _odd(tail: series.Coefficients, x: Expr, square: Expr) -> Expr:
    return muladd(x * square, polynomial(tail, square), x)


def _is_odd(quadrant: Expr) -> Expr:
    sign = quadrant.dtype.bits - 1
    return call("ge", call("shl", quadrant, sign), 1 << sign)


def _reduce(x: Expr, bias: int, has_fma: bool) -> tuple[Expr, Expr, Expr]:
    """An integer whose low bits are k + bias, r, and whether x is too large for these to be right."""
    angle_bits = by_type(x, 16, 32) if has_fma else by_type(x, 11, 21)
    if has_fma:
        first, *rest = parts(series.HALF_PI, x, 3)
    else:  # three parts are so short that their products with any k are exact
        units = (1 << ((x.dtype.significand_bits - angle_bits) * n - 1) for n in (1, 2, 3))
        sums = (Fraction(math.floor(series.HALF_PI * unit), unit) for unit in units)
        first, *rest = (
            float(longer - shorter) for shorter, longer in pairwise([Fraction(0), *sums, series.HALF_PI])
        )
    quadrant, k = nearest_multiple(x, series.HALF_PI, bias)
    r = muladd(k, -first, x)
    for part in rest:
        # For k = 0 each product must be -0, so that r keeps the sign of a zero.
        r = muladd(k if part > 0 else call("sub", 0, k), -abs(part), r)
    return quadrant, r, call("ge", op("abs", x), 2**angle_bits)
