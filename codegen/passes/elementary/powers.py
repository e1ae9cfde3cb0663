"""Powers and roots. A result that a float can hold, such as 10^2 or the cube root of 27, is exact."""

from __future__ import annotations

import math
from fractions import Fraction

from polyopt.codegen import ir
from polyopt.codegen.passes.elementary import series
from polyopt.codegen.passes.elementary.arithmetic import (
    Pair,
    bits,
    bits_of,
    blend,
    by_type,
    call,
    fraction_bits,
    is_outside,
    muladd,
    polynomial,
    product,
)
from polyopt.codegen.passes.elementary.exponentials import exp_limit, exp_of_pair, scaled
from polyopt.codegen.passes.elementary.logarithms import log_as_pair
from polyopt.model.expr import Const, Expr, Select, all_of, any_of, const, negation, op

MOST_MULTIPLIED = 64  # the largest exponent for which products are the quicker


def power(x: Expr, y: Expr) -> Expr:
    """The commonest exponents give the products that they do as constants."""
    is_small = any_of(*(call("eq", y, exponent) for exponent in (2, 3, 4)))
    products = x * x * blend(call("eq", y, 2), 1, blend(call("eq", y, 3), x, x * x))
    if y.lanes > 1:
        return ir.Unlikely(is_small, products, _any_power(x, y))
    return Select(is_small, products, ir.Inline("pow", (x, y), _any_power(x, y)))


def _any_power(x: Expr, y: Expr) -> Expr:
    """exp(y log|x|), in pairs. What is not a positive number in range is put right afterwards."""
    size = op("abs", x)
    log = log_as_pair(size, is_precise=not (isinstance(y, Const) and abs(y.value) <= 8))
    t = product(y, log.high)
    usual = scaled(*exp_of_pair(Pair(t.high, muladd(y, log.low, t.low))))
    is_in_range = call("lt", op("abs", t.high), exp_limit(x))

    is_extreme = any_of(call("eq", size, 0), op("isinf", size), negation(is_in_range))
    extreme = blend(op("xor", call("lt", size, 1), call("lt", y, 0)), const(0, x.dtype), math.inf)
    value = blend(any_of(op("isnan", x), op("isnan", y)), x + y, blend(is_extreme, extreme, usual))
    is_one = any_of(call("eq", y, 0), call("eq", x, 1), all_of(call("eq", x, -1), op("isinf", y)))
    value = blend(is_one, 1, value)
    is_whole, half = op("eq", op("trunc", y), y), call("mul", y, 0.5)
    value = blend(all_of(is_whole, op("ne", op("trunc", half), half)), op("copysign", value, x), value)
    value = blend(all_of(call("lt", x, 0), op("isfinite", x), negation(is_whole)), math.nan, value)
    is_rare = any_of(is_outside(x, x.dtype.smallest_normal, x.dtype.largest), negation(is_in_range))
    return ir.Unlikely(is_rare, value, usual)


def constant_power(x: Expr, exponent: float, has_fma: bool) -> Expr | None:
    """Products, roots and quotients, where those are accurate."""
    root = op("sqrt", x)
    if exponent in (-1, 0, 1, 2, 3, 4):
        return (call("div", 1, x), const(1, x.dtype), x, x * x, x * x * x, (x * x) * (x * x))[
            int(exponent) + 1
        ]
    roots = {
        0.25: op("sqrt", root),
        0.5: root,
        0.75: root * op("sqrt", root),
        1.5: x * root,
        2.5: x * x * root,
    }
    if exponent in roots:
        return _fractional(x, roots[exponent], math.inf)
    if not has_fma:
        return None
    if exponent in (-0.5, -1.5, -2.5):
        return _inverse_square_root(x, int(-2 * exponent))
    if exponent == const(1 / 3, x.dtype).value:
        value = _cube_root(op("abs", x), float(Fraction(exponent) - Fraction(1, 3)))
        return _fractional(x, blend(call("lt", x, 0), math.nan, value), math.inf)
    if abs(exponent) <= MOST_MULTIPLIED and exponent == int(exponent):
        return _whole_power(x, int(exponent))
    return _any_power(x, const(exponent, x.dtype))


def cbrt(x: Expr) -> Expr:
    return op("copysign", _cube_root(op("abs", x), 0), x)


def hypot(x: Expr, y: Expr) -> Expr:
    """Operands whose squares would leave the range are scaled by a power of two."""
    size = op("abs", x) + op("abs", y)
    limit, scale = by_type(x, (2.0**40, 2.0**100), (2.0**400, 2.0**700))

    def factor(of_large: float) -> Expr:
        small = blend(call("lt", size, 1 / limit), const(1 / of_large, x.dtype), 1)
        return blend(call("gt", size, limit), of_large, small)

    a, b = x * factor(1 / scale), y * factor(1 / scale)
    result = op("sqrt", muladd(a, a, b * b)) * factor(scale)
    return blend(any_of(op("isinf", x), op("isinf", y)), math.inf, result)


def truncmod(x: Expr, y: Expr) -> Expr:
    """Exact. Rounding can make the quotient one too large, and no more unless it is huge."""
    size, unit = op("abs", x), op("abs", y)
    quotient = op("trunc", op("div", size, unit))
    rest = muladd(-quotient, unit, size)
    usual = op("copysign", blend(call("lt", rest, 0), rest + unit, rest), x)
    is_rare = any_of(call("ge", quotient, 2.0 ** fraction_bits(x)), op("isinf", y))
    return ir.Unlikely(is_rare, op("truncmod", x, y), usual)


def _fractional(x: Expr, value: Expr, at_infinity: float) -> Expr:
    """A power differs from a root at -0 and -inf."""
    return blend(call("eq", x, -math.inf), at_infinity, op("abs", value))


def _whole_power(x: Expr, exponent: int) -> Expr:
    """By repeated squaring in pairs, since each squaring would double the error so far."""
    first = x if exponent > 0 else call("div", 1, x)
    error = muladd(-x, first, 1) * first if exponent < 0 else None
    value, low = first, error
    for digit in f"{abs(exponent):b}"[1:]:
        square = product(value, value)
        value, low = square.high, muladd(value + value, low, square.low) if low else square.low
        if digit == "1":
            more = product(value, first)
            value, low = more.high, muladd(low, first, muladd(value, error, more.low) if error else more.low)
    assert low
    return blend(op("lt", op("abs", low), op("abs", value)), value + low, value)  # not for 0, inf or NaN


def _inverse_square_root(x: Expr, count: int) -> Expr:
    """Its power `count`, which is y^count (1 - e)^(-count / 2) for any y, where e = 1 - x y^2.

    Halving the bits of x halves its logarithm, roughly. y is then cut so short that its cube is exact.
    """
    width = fraction_bits(x)
    origin = 3 * bits_of(1, x) // 2 - round(0.0676 * 2**width)
    y: Expr = ir.BitCast(call("sub", origin, call("shr", bits(x), 1)), x.dtype)
    if by_type(x, False, True):
        y *= polynomial(series.power(3, Fraction(-1, 2), 0.932, 1.070), x * y * y)
    y = ir.BitCast(call("and", bits(y), -1 << (width + 1 - (width + 1) // 3)), x.dtype)
    e = muladd(-x, y * y, 1)
    terms, low, high = by_type(x, (5 + count // 4, -0.07, 0.083), (3 + count // 4, -6e-5, 9e-5))
    rough: Expr = y
    divided = call("div", 1, op("sqrt", x))
    for _ in range(count // 2):
        rough, divided = rough * (y * y), op("div", divided, x)
    usual = muladd(
        rough * e, polynomial(series.binomial_tail(terms, Fraction(-count, 2), low, high), e), rough
    )
    limit = 2.0 ** ((x.dtype.exponent_bias - width - 8) * 2 // max(count, 2))
    return ir.Unlikely(is_outside(x, 1 / limit, limit), _fractional(x, divided, 0), usual)


def _cube_root(size: Expr, excess: float) -> Expr:
    """size^(1/3 + excess) for a tiny excess: a step of Newton's method, from a rough y = size^(-1/3)."""
    dtype, width = size.dtype, fraction_bits(size)
    is_tiny, shift = call("lt", size, dtype.smallest_normal * 4**width), by_type(size, 24, 54)
    x = blend(is_tiny, size * 8**shift, size)
    # The bits of x, read as a number, are roughly its logarithm. Here they are the low bits of 2^width.
    spare = dtype.bits - width
    unit, whole = 2.0 ** (width - spare), 2.0**width
    rough_log = ir.BitCast(call("or", call("shr", bits(x), spare), bits_of(whole, x)), dtype)
    origin = (whole + dtype.exponent_bias * unit) * 4 / 3 - 0.0662 * unit
    y: Expr = ir.BitCast(call("shl", bits(muladd(rough_log, -1 / 3, origin)), spare), dtype)
    y *= polynomial(series.power(by_type(x, 4, 7), Fraction(-1, 3), 0.898, 1.104), x * y * (y * y))
    root = x * (y * y)
    step = muladd(-(root * root), root, x) * call("mul", y * y, 1 / 3)
    if excess:
        log2 = muladd(rough_log, 1 / unit, -whole / unit - dtype.exponent_bias)
        log2 = blend(is_tiny, log2 - 3 * shift, log2)
        step = muladd(call("mul", log2, excess * math.log(2)), root, step)
    result = blend(is_tiny, call("mul", root + step, 0.5**shift), root + step)
    return blend(op("eq", size + size, size), size, result)  # 0 and inf
