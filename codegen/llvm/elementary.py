"""exp, log, tanh, erf, sin and cos, inline and without branches.

A scalar goes through the same operations as a lane, so both give the same bits. Each function reduces its
argument to a short interval, where a polynomial stands in for it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import pairwise

from polyopt.codegen.llvm import series
from polyopt.codegen.llvm.builder import Builder, Operand, Value, constant
from polyopt.model.dtypes import DType

_LN2 = sum((Fraction(1, n << n) for n in range(1, 120)), Fraction())
# Euler's series: pi / 2 = sum of n! / (2n + 1)!!
_HALF_PI = sum((Fraction(2**n, (2 * n + 1) * math.comb(2 * n, n)) for n in range(170)), Fraction())


@dataclass(frozen=True)
class _Format:
    fraction_bits: int
    bias: int
    exp_limit: float  # beyond it, exp is 0 or infinite
    tanh_limit: float  # beyond it, tanh rounds to 1
    erf_limit: float  # and erf
    exp_terms: int
    tanh_terms: int
    log_terms: int
    erf_terms: tuple[int, int]  # below 1, and above
    sine_terms: int
    angle_bits: int  # `sine` takes angles below 2 to this power

    @property
    def ln2(self) -> tuple[float, float]:
        """In two parts. The first is so short that its product with any exponent is exact."""
        unit = 1 << (self.fraction_bits - self.bias.bit_length() - 1)
        high = Fraction(round(_LN2 * unit), unit)
        return float(high), float(_LN2 - high)

    @property
    def half_pi(self) -> list[float]:
        """In four parts. Three are so short that their products with any number of quadrants are exact."""
        width = self.fraction_bits + 1 - self.angle_bits
        units = (1 << (width * n - 1) for n in (1, 2, 3))
        sums = [Fraction(0), *(Fraction(math.floor(_HALF_PI * unit), unit) for unit in units), _HALF_PI]
        return [float(longer - shorter) for shorter, longer in pairwise(sums)]


_FORMATS = {
    DType.FLOAT32: _Format(
        fraction_bits=23,
        bias=127,
        exp_limit=110,
        tanh_limit=10,
        erf_limit=4,
        exp_terms=5,
        tanh_terms=6,
        log_terms=3,
        erf_terms=(7, 7),
        sine_terms=4,
        angle_bits=11,
    ),
    DType.FLOAT64: _Format(
        fraction_bits=52,
        bias=1023,
        exp_limit=760,
        tanh_limit=20,
        erf_limit=6,
        exp_terms=10,
        tanh_terms=11,
        log_terms=7,
        erf_terms=(13, 17),
        sine_terms=7,
        angle_bits=21,
    ),
}


def exp(code: Builder, x: Value) -> Value:
    """exp(x) = 2^k exp(r). 2^k may be out of range when the result is not, so it comes in two factors."""
    form = _FORMATS[x.dtype]
    clamped = _at_most(code, x, form.exp_limit)
    clamped = code.select(code.compare("olt", clamped, -form.exp_limit), -form.exp_limit, clamped)
    exponent, r = _reduce(code, clamped, bias=2 * form.bias)
    slope = _polynomial(code, (1.0, *series.exp_tail(form.exp_terms)), r)
    is_negative = code.compare("slt", code.bits(x), 0)
    half = form.bias // 2
    first = code.select(is_negative, constant(2.0**-half, x.dtype), 2.0**half)
    second = code.convert("bitcast", code.binary("sub", exponent, code.bits(first)), x.dtype)
    return code.binary("fmul", code.binary("fmul", _muladd(code, slope, r, 1), first), second)


def tanh(code: Builder, x: Value) -> Value:
    """tanh|x| = e / (e + 2), where e = exp(2|x|) - 1 = 2^k (exp(r) - 1) + (2^k - 1)."""
    form = _FORMATS[x.dtype]
    size = _at_most(code, code.intrinsic("fabs", x), form.tanh_limit)
    exponent, r = _reduce(code, code.binary("fadd", size, size), bias=form.bias)
    power = code.convert("bitcast", exponent, x.dtype)
    small = _muladd(
        code, code.binary("fmul", r, r), _polynomial(code, series.exp_tail(form.tanh_terms), r), r
    )
    e = _muladd(code, power, small, code.binary("fsub", power, 1))
    return code.intrinsic("copysign", code.binary("fdiv", e, code.binary("fadd", e, 2)), x)


def log(code: Builder, x: Value) -> Value:
    """log(2^k (1 + f)) = k ln 2 + 2 atanh(s), where s = f / (2 + f) and so 2s = f - sf."""
    form = _FORMATS[x.dtype]
    k, f = _split(code, x)
    s = code.binary("fdiv", f, code.binary("fadd", f, 2))
    square = code.binary("fmul", s, s)
    tail = _polynomial(code, series.atanh_tail(form.log_terms), square)
    high, low = form.ln2
    excess = code.binary("fsub", code.binary("fmul", square, tail), f)
    correction = _muladd(code, s, excess, code.binary("fmul", k, low))
    result = _muladd(code, k, high, code.binary("fadd", f, correction))
    edge = code.select(code.compare("oeq", x, 0), constant(-math.inf, x.dtype), math.nan)
    result = code.select(code.compare("olt", x, math.inf), result, x)
    return code.select(code.compare("ole", x, 0), edge, result)


def erf(code: Builder, x: Value) -> Value:
    """Its Taylor series below 1. Above, 1 - exp(-x^2) g(t), where g is smooth in t = (x - c) / (x + c)."""
    form = _FORMATS[x.dtype]
    size = _at_most(code, code.intrinsic("fabs", x), form.erf_limit)
    square = code.binary("fmul", size, size)
    near = _muladd(code, _polynomial(code, series.erf_tail(form.erf_terms[0]), square), size, size)
    centre = math.sqrt(form.erf_limit)
    t = code.binary("fdiv", code.binary("fsub", size, centre), code.binary("fadd", size, centre))
    g = _polynomial(code, series.scaled_erfc(form.erf_terms[1], centre), t)
    far = code.binary("fsub", 1, code.binary("fmul", exp(code, code.binary("fsub", 0, square)), g))
    return code.intrinsic("copysign", code.select(code.compare("olt", size, 1), near, far), x)


def is_large_angle(code: Builder, x: Value) -> Value:
    return code.compare("oge", code.intrinsic("fabs", x), 2 ** _FORMATS[x.dtype].angle_bits)


def sine(code: Builder, x: Value, quadrants: int) -> Value:
    """sin(x + quadrants * pi/2), unless x is large. With x = k pi/2 + r it is +-sin(r) or +-cos(r)."""
    form = _FORMATS[x.dtype]
    turned, k = _nearest_multiple(code, x, _HALF_PI, bias=quadrants)
    r = x
    for part in form.half_pi:
        r = _muladd(code, k, -part, r)
    square = code.binary("fmul", r, r)
    tails = (_polynomial(code, series.sine_tail(form.sine_terms, odd), square) for odd in (True, False))
    sin_over_r, cos = (_muladd(code, tail, square, 1) for tail in tails)
    sign = 8 * x.dtype.itemsize - 1
    is_odd = code.compare("slt", code.binary("shl", turned, sign), 0)
    value = code.select(is_odd, cos, code.binary("fmul", sin_over_r, r))
    flip = code.binary("shl", code.binary("lshr", turned, 1), sign)
    return code.convert("bitcast", code.binary("xor", code.bits(value), flip), x.dtype)


INLINE: dict[str, Callable[[Builder, Value], Value]] = {"exp": exp, "log": log, "tanh": tanh, "erf": erf}


def _reduce(code: Builder, x: Value, bias: int) -> tuple[Value, Value]:
    """x = k ln 2 + r with |r| <= ln(2) / 2. Gives k + bias where a float has its exponent, and r."""
    form = _FORMATS[x.dtype]
    biased, k = _nearest_multiple(code, x, _LN2, bias)
    high, low = form.ln2
    r = _muladd(code, k, -low, _muladd(code, k, -high, x))
    return code.binary("shl", biased, form.fraction_bits), r


def _nearest_multiple(code: Builder, x: Value, unit: Fraction, bias: int) -> tuple[Value, Value]:
    """For the k nearest to x / unit: an integer whose low bits are k + bias, and k as a float."""
    shifter = 1.5 * 2 ** _FORMATS[x.dtype].fraction_bits + bias  # at this size, floats are one apart
    shifted = _muladd(code, x, float(1 / unit), shifter)
    return code.bits(shifted), code.binary("fsub", shifted, shifter)


def _split(code: Builder, x: Value) -> tuple[Value, Value]:
    """k and f in x = 2^k (1 + f), where 1 + f is between sqrt(1/2) and sqrt(2). For a finite x > 0."""
    form = _FORMATS[x.dtype]
    width = form.fraction_bits
    is_subnormal = code.compare("olt", x, 2.0 ** (1 - form.bias))
    normal = code.binary("fmul", x, code.select(is_subnormal, constant(2.0**width, x.dtype), 1))
    one = form.bias << width
    root_half = one - (1 << width) + round((math.sqrt(2) - 1) * 2**width)
    moved = code.binary("add", code.bits(normal), one - root_half)
    significand = code.binary("add", code.binary("and", moved, (1 << width) - 1), root_half)
    # An integer in the low bits of 2^width is added to it.
    biased = code.binary("or", code.binary("lshr", moved, width), (form.bias + width) << width)
    zero = 2.0**width + form.bias
    origin = code.select(is_subnormal, constant(zero + width, x.dtype), zero)
    k = code.binary("fsub", code.convert("bitcast", biased, x.dtype), origin)
    return k, code.binary("fsub", code.convert("bitcast", significand, x.dtype), 1)


def _at_most(code: Builder, x: Value, limit: float) -> Value:
    """NaN stays NaN."""
    return code.select(code.compare("ogt", x, limit), limit, x)


def _muladd(code: Builder, x: Operand, y: Operand, z: Operand) -> Value:
    return code.intrinsic("fmuladd", x, y, z)


def _polynomial(code: Builder, coefficients: Sequence[float], x: Value) -> Value:
    """By Horner's rule. A long one goes by pairs of terms, which halves its latency."""
    terms: list[Operand] = list(coefficients)
    if len(terms) > 4:
        pairs = [_muladd(code, x, odd, even) for even, odd in zip(terms[::2], terms[1::2], strict=False)]
        terms, x = [*pairs, *terms[2 * len(pairs) :]], code.binary("fmul", x, x)
    total = _muladd(code, x, terms[-1], terms[-2])
    for term in reversed(terms[:-2]):
        total = _muladd(code, total, x, term)
    return total
