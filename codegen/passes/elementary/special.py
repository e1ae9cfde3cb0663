"""erf, erfc and lgamma."""

from __future__ import annotations

import math
from fractions import Fraction
from functools import reduce

from polyopt.codegen import ir
from polyopt.codegen.passes.elementary import series
from polyopt.codegen.passes.elementary.arithmetic import (
    blend,
    by_type,
    call,
    is_outside,
    muladd,
    nearest_multiple,
    polynomial,
    product,
)
from polyopt.codegen.passes.elementary.exponentials import exp_in_range, exp_of_pair, scaled
from polyopt.codegen.passes.elementary.logarithms import log_as_pair
from polyopt.model.expr import Expr, op


def erf(x: Expr) -> Expr:
    """Its Taylor series below 1. Above, 1 - exp(-x^2) g(t), where g is smooth in t = (x - c) / (x + c)."""
    limit = by_type(x, 4, 6)  # beyond which it rounds to 1
    size = call("min", op("abs", x), limit)
    near = muladd(polynomial(series.erf_tail(by_type(x, 7, 13)), size * size), size, size)
    centre = math.sqrt(limit)
    t = op("div", call("sub", size, centre), call("add", size, centre))
    g = polynomial(series.scaled_erfc(by_type(x, 7, 17), centre), t)
    far = muladd(-exp_in_range(-(size * size)), g, 1)
    return op("copysign", blend(call("lt", size, 1), near, far), x)


def erf_in_pieces(x: Expr) -> Expr:
    """For float32, by a short polynomial round the nearest of 16 points. At the last, it rounds to 1."""
    step = 17 / 64
    size = call("min", op("abs", x), (ir.Pick.ENTRIES - 1) * step)
    piece, k = nearest_multiple(size, Fraction(step), bias=0)
    t = muladd(k, -step, size)
    pieces = (series.erf_piece(n * step, step / 2) for n in range(ir.Pick.ENTRIES))
    coefficients: list[Expr] = [ir.Pick(piece, column) for column in zip(*pieces, strict=True)]
    return op("copysign", reduce(lambda total, c: muladd(total, t, c), reversed(coefficients)), x)


def erfc(x: Expr) -> Expr:
    """exp(-x^2) (1 + p) / (1 + 2x) for x >= 0, where p is small, and smooth in u = x / (x + c)."""
    limit, centre = by_type(x, (10.1, 2), (27.3, 4))  # beyond the limit it rounds to 0
    size = call("min", op("abs", x), limit)
    width = muladd(size, 2, 1)
    both = call("div", 1, width * (size + centre))
    u, inverse = size * (both * width), both * (size + centre)
    p = u * polynomial(series.erfc_tail(by_type(x, 10, 24), centre, limit), call("sub", u, 0.5))
    gaussian, k = exp_of_pair(product(-size, size))
    # A step of Newton's method mends the roundings of the quotient and of its denominator.
    rough = muladd(gaussian, p, gaussian) * inverse
    residual = muladd(gaussian, p, muladd(rough * -2, size, gaussian - rough))
    result = scaled(muladd(residual, inverse, rough), k)
    return blend(call("lt", x, 0), call("sub", 2, result), result)


def lgamma(x: Expr) -> Expr:
    """Stirling's series from 8 on. Below, gamma(x + 1) = x gamma(x) leads to 2 + t. Negative x go to libm."""
    whole = op("floor", call("add", x, 0.75))
    t, is_large, is_small = x - whole, call("ge", x, 8), call("lt", whole, 2)
    factors = blend(call("eq", whole, 0), muladd(x, x, x), blend(is_small, x, 1))
    for n in range(2, 8):
        factors = blend(call("gt", whole, n), factors * (t + n), factors)
    log = log_as_pair(blend(is_large, x, factors), is_precise=False)
    high, low = (blend(is_small, call("sub", 0, part), part) for part in log)
    near = muladd(muladd(t, t, t), polynomial(series.lgamma_near_two(by_type(x, 10, 21)), t), high) + low
    inverse, less_half = call("div", 1, x), call("sub", x, 0.5)
    tail = polynomial(series.stirling_tail(by_type(x, 2, 6)), inverse * inverse)
    rest = muladd(less_half, log.low, muladd(inverse, tail, (math.log(2 * math.pi) - 1) / 2))
    usual = blend(is_large, muladd(less_half, log.high - 1, rest), near)
    return ir.Unlikely(is_outside(x, x.dtype.smallest_normal, x.dtype.largest), op("lgamma", x), usual)
