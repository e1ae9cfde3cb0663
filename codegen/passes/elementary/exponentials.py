"""exp and the functions that are made of it. Each writes x = k ln 2 + r, with |r| <= ln(2) / 2."""

from __future__ import annotations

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
    clamp,
    fraction_bits,
    muladd,
    nearest_multiple,
    ordered_sum,
    polynomial,
)
from polyopt.model.expr import Expr, Op, const, op


def exp_limit(x: Expr) -> float:
    """Beyond it, exp is 0 or infinite."""
    return by_type(x, 110, 760)


def short_parts(unit: Fraction, like: Expr) -> tuple[float, float]:
    """In two parts. The first is so short that its product with any exponent is exact."""
    scale = 1 << (fraction_bits(like) - like.dtype.exponent_bits)
    high = Fraction(round(unit * scale), scale)
    return float(high), float(unit - high)


def exp(x: Expr) -> Expr:
    _, k, r = _reduce(clamp(x, -exp_limit(x), exp_limit(x)), bias=0)
    return scaled(_near_one(r), k)


def exp_in_range(x: Expr) -> Expr:
    """For a result that is a normal float."""
    biased, _, r = _reduce(x, bias=x.dtype.exponent_bias)
    return _near_one(r) * _power_of_two(biased, x)


def exp2(x: Expr) -> Expr:
    inside = clamp(x, -1.5 * exp_limit(x), 1.5 * exp_limit(x))
    k = nearest_multiple(inside, Fraction(1), bias=0)[1]
    return scaled(_near_one(call("mul", inside - k, float(series.LN2))), k)


def exp_of_pair(x: Pair) -> tuple[Expr, Expr]:
    """exp(r) and k, for an x within `exp_limit`. Little but the last addition rounds."""
    k = nearest_multiple(x.high, series.LN2, bias=0)[1]
    high, low = short_parts(series.LN2, k)
    exact, rest = muladd(k, -high, x.high), muladd(k, -low, x.low)
    r, head = exact + rest, ordered_sum(1, exact)
    tail = polynomial(series.exp_tail(by_type(r, 6, 11)), r)
    return head.high + muladd(r * r, tail, head.low + rest), k


def scaled(value: Expr, k: Expr) -> Expr:
    """value 2^k, for a k that `nearest_multiple` gave with no bias."""
    return Op("scale", (value, k), value.dtype)


def scaled_in_steps(value: Expr, k: Expr) -> Expr:
    """Without an instruction. 2^k may be out of range when the result is not, so it has two factors."""
    dtype = value.dtype
    half = dtype.exponent_bias // 2
    first = blend(op("signbit", k), const(2.0**-half, dtype), 2.0**half)
    exponent = call("shl", bits(k.children[0]), fraction_bits(k)) + 2 * bits_of(1, k)
    return value * first * ir.BitCast(exponent - bits(first), dtype)


def expm1(x: Expr) -> Expr:
    """2^k (exp(r) - 1) + (2^k - 1). It is halved until the end, since 2^k may be out of range."""
    biased, _, r = _reduce(clamp(x, -40, by_type(x, 89, 710)), bias=x.dtype.exponent_bias - 1)
    power = _power_of_two(biased, x)
    half = muladd(power, _near_zero(r), call("sub", power, 0.5))
    return _unless_tiny(x, half + half)


def tanh(x: Expr) -> Expr:
    """tanh|x| = e / (e + 2), where e = exp(2|x|) - 1."""
    size = call("min", op("abs", x), by_type(x, 10, 20))  # beyond which it rounds to 1
    biased, _, r = _reduce(size + size, bias=x.dtype.exponent_bias)
    power = _power_of_two(biased, x)
    e = muladd(power, _near_zero(r), power - 1)
    return op("copysign", op("div", e, e + 2), x)


def sinh(x: Expr) -> Expr:
    return _unless_tiny(x, op("copysign", _hyperbolic(x, is_odd=True), x))


def cosh(x: Expr) -> Expr:
    return _hyperbolic(x, is_odd=False)


def _hyperbolic(x: Expr, is_odd: bool) -> Expr:
    """By the formulas for a sum of angles, which need no division. It is halved until the end."""
    biased, _, r = _reduce(call("min", op("abs", x), by_type(x, 89.5, 710.6)), bias=x.dtype.exponent_bias - 2)
    rising = _power_of_two(biased, x)
    falling = ir.BitCast(call("sub", 2 * bits_of(0.25, x), bits(call("min", rising, 2.0**60))), x.dtype)
    own, other = (rising + falling, rising - falling)[:: -1 if is_odd else 1]
    odd, even = (polynomial(series.sinh_tail(by_type(x, 3, 5), odd), r * r) for odd in (True, False))
    half = own + muladd(other, muladd(r * r * r, odd, r), own * (r * r * even))
    return half + half


def _unless_tiny(x: Expr, value: Expr) -> Expr:
    """For a function that is x near 0."""
    return blend(call("lt", op("abs", x), 2.0**-60), x, value)


def _near_one(r: Expr) -> Expr:
    """exp(r)."""
    return muladd(polynomial((1.0, *series.exp_tail(by_type(r, 5, 10))), r), r, 1)


def _near_zero(r: Expr) -> Expr:
    """exp(r) - 1."""
    return muladd(r * r, polynomial(series.exp_tail(by_type(r, 6, 11)), r), r)


def _power_of_two(biased: Expr, like: Expr) -> Expr:
    return ir.BitCast(call("shl", biased, fraction_bits(like)), like.dtype)


def _reduce(x: Expr, bias: int) -> tuple[Expr, Expr, Expr]:
    """An integer whose low bits are k + bias, k, and r."""
    biased, k = nearest_multiple(x, series.LN2, bias)
    high, low = short_parts(series.LN2, x)
    return biased, k, muladd(k, -low, muladd(k, -high, x))
