"""log and the functions that are made of it.

log(2^k (1 + f)) = k ln 2 + 2 atanh(s), where s = f / (2 + f) and so 2s = f - sf.
"""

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
    muladd,
    ordered_sum,
    parts,
    polynomial,
    product,
)
from polyopt.codegen.passes.elementary.exponentials import short_parts
from polyopt.model.expr import Expr, const, op

_HUGE = 2.0**30  # beside its square, 1 is nothing


def log(x: Expr) -> Expr:
    k, f = _split(x)
    return _with_edges(x, _natural(k, f, const(-0.0, x.dtype)))


def log2(x: Expr) -> Expr:
    k, f = _split(x)
    return _with_edges(x, k + _in_base(f, series.LN2))


def log10(x: Expr) -> Expr:
    k, f = _split(x)
    high, low = short_parts(series.LN2 / series.LN10, x)
    return _with_edges(x, muladd(k, high, muladd(k, low, _in_base(f, series.LN10))))


def log1p(x: Expr) -> Expr:
    return _with_edges(x + 1, op("copysign", _log1p(x), x))


def asinh(x: Expr) -> Expr:
    size = op("abs", x)
    excess = size + op("div", x * x, op("sqrt", muladd(x, x, 1)) + 1)
    return op("copysign", _inverse_hyperbolic(size, excess), x)


def acosh(x: Expr) -> Expr:
    t = x - 1
    return blend(call("lt", x, 1), math.nan, _inverse_hyperbolic(x, t + op("sqrt", muladd(t, t, t + t))))


def atanh(x: Expr) -> Expr:
    size = op("abs", x)
    excess = op("div", size + size, call("sub", 1, size))
    return op("copysign", call("mul", _with_edges(excess + 1, _log1p(excess)), 0.5), x)


def log_as_pair(x: Expr, is_precise: bool) -> Pair:
    """For a finite x > 0. With the term 2s as a pair it has five bits to spare; with 2s^3 / 3 too, ten."""
    k, f = _split(x)
    inverse = call("div", 1, f + 2)
    s = f * inverse
    s_low = muladd(-s, f, muladd(s, -2, f)) * inverse
    ln2_high, ln2_low = short_parts(series.LN2, x)
    head = ordered_sum(call("mul", k, ln2_high), s + s)
    if not is_precise:
        rest = muladd(k, ln2_low, muladd(s_low, 2, head.low))
        tail = polynomial(series.atanh_tail(by_type(x, 4, 8)), s * s)
        return ordered_sum(head.high, muladd(s * s * s, tail, rest))
    square = product(s, s)
    cube = product(square.high, s)
    high, low = parts(Fraction(2, 3), x)
    second = product(cube.high, const(high, x.dtype))
    tail = muladd(square.high, polynomial(series.atanh_tail(by_type(x, 3, 7), first=5), square.high), low)
    # The slope of 2 atanh(s) is 2 / (1 - s^2).
    slope = muladd(muladd(square.high, 2, 2), square.high, 2)
    rest = muladd(s_low, slope, muladd(muladd(square.low, s, cube.low), high, second.low))
    total = ordered_sum(head.high, second.high)
    return ordered_sum(total.high, muladd(cube.high, tail, muladd(k, ln2_low, rest + head.low + total.low)))


def _inverse_hyperbolic(x: Expr, excess: Expr) -> Expr:
    """log(1 + excess), which for a huge x is log(2x)."""
    is_huge = call("gt", x, _HUGE)
    result = _log1p(blend(is_huge, x - 1, excess), is_doubled=is_huge)
    return blend(call("lt", x, math.inf), result, x)


def _log1p(x: Expr, is_doubled: Expr | None = None) -> Expr:
    """log(u + c) = log(u) + c / u, where u is 1 + x rounded. A rough 1 / u will do, if it is exact at 1."""
    u = x + 1
    k, f = _split_normal(u, const(0, x.dtype))
    inverse = ir.BitCast(call("sub", 2 * bits_of(1, x), bits(call("min", u, 2.0**60))), x.dtype)
    return _natural(blend(is_doubled, k + 1, k) if is_doubled else k, f, (x - (u - 1)) * inverse)


def _natural(k: Expr, f: Expr, extra: Expr) -> Expr:
    high, low = short_parts(series.LN2, f)
    return muladd(k, high, f + muladd(*_excess(f), muladd(k, low, extra)))


def _in_base(f: Expr, log_of_base: Fraction) -> Expr:
    """The logarithm of 1 + f."""
    high, low = parts(1 / log_of_base, f)
    s, factor = _excess(f)
    return muladd(f, high, muladd(call("mul", s, high), factor, call("mul", f, low)))


def _excess(f: Expr) -> tuple[Expr, Expr]:
    """Two factors of log(1 + f) - f."""
    s = op("div", f, f + 2)
    return s, muladd(s * s, polynomial(series.atanh_tail(by_type(f, 3, 7)), s * s), -f)


def _with_edges(x: Expr, result: Expr) -> Expr:
    """The logarithm of x, given what it is for a finite x > 0."""
    edge = blend(call("eq", x, 0), const(-math.inf, x.dtype), math.nan)
    return blend(call("le", x, 0), edge, blend(call("lt", x, math.inf), result, x))


def _split(x: Expr) -> tuple[Expr, Expr]:
    """k and f in x = 2^k (1 + f), where 1 + f is between sqrt(1/2) and sqrt(2). For a finite x > 0."""
    width = fraction_bits(x)
    is_subnormal = call("lt", x, x.dtype.smallest_normal)
    raised = blend(is_subnormal, const(width, x.dtype), 0)
    return _split_normal(blend(is_subnormal, call("mul", x, 2.0**width), x), raised)


def _split_normal(x: Expr, raised: Expr) -> tuple[Expr, Expr]:
    """The same for x / 2^raised."""
    width, root_half = fraction_bits(x), bits_of(math.sqrt(0.5), x)
    moved = bits(x) + (bits_of(1, x) - root_half)
    significand = call("and", moved, (1 << width) - 1) + root_half
    # An integer in the low bits of 2^width is added to it.
    biased = call("or", call("shr", moved, width), bits_of(2.0**width, x))
    origin = raised + (2**width + x.dtype.exponent_bias)
    return ir.BitCast(biased, x.dtype) - origin, ir.BitCast(significand, x.dtype) - 1
