"""exp, log and tanh, inline and without branches.

A scalar goes through the same operations as a lane, so both give the same bits. Each function reduces its
argument to a short interval, where a polynomial stands in for a Taylor series.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cache

import numpy as np

from polyopt.codegen.llvm.builder import Builder, Operand, Value, constant
from polyopt.model.dtypes import DType

_LN2 = sum(Fraction(1, n << n) for n in range(1, 120))
_EXP_RADIUS = 0.3467  # ln(2) / 2
_LOG_RADIUS = 0.1716  # (sqrt(2) - 1) / (sqrt(2) + 1)


@dataclass(frozen=True)
class _Format:
    fraction_bits: int
    bias: int
    exp_limit: float  # beyond it, exp is 0 or infinite
    tanh_limit: float  # beyond it, tanh rounds to 1
    exp_terms: int
    tanh_terms: int
    log_terms: int

    @property
    def ln2(self) -> tuple[float, float]:
        """In two parts. The first is so short that its product with any exponent is exact."""
        unit = 1 << (self.fraction_bits - self.bias.bit_length() - 1)
        high = Fraction(round(_LN2 * unit), unit)
        return float(high), float(_LN2 - high)


_FORMATS = {
    DType.FLOAT32: _Format(23, 127, exp_limit=110, tanh_limit=10, exp_terms=5, tanh_terms=6, log_terms=3),
    DType.FLOAT64: _Format(52, 1023, exp_limit=760, tanh_limit=20, exp_terms=10, tanh_terms=11, log_terms=7),
}


def exp(code: Builder, x: Value) -> Value:
    """exp(x) = 2^k exp(r). 2^k may be out of range when the result is not, so it comes in two factors."""
    form = _FORMATS[x.dtype]
    clamped = _at_most(code, x, form.exp_limit)
    clamped = code.select(code.compare("olt", clamped, -form.exp_limit), -form.exp_limit, clamped)
    exponent, r = _reduce(code, clamped, bias=2 * form.bias)
    slope = _polynomial(code, (1.0, *_exp_tail(form.exp_terms)), r)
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
    small = _muladd(code, code.binary("fmul", r, r), _polynomial(code, _exp_tail(form.tanh_terms), r), r)
    e = _muladd(code, power, small, code.binary("fsub", power, 1))
    return code.intrinsic("copysign", code.binary("fdiv", e, code.binary("fadd", e, 2)), x)


def log(code: Builder, x: Value) -> Value:
    """log(2^k (1 + f)) = k ln 2 + 2 atanh(s), where s = f / (2 + f) and so 2s = f - sf."""
    form = _FORMATS[x.dtype]
    k, f = _split(code, x)
    s = code.binary("fdiv", f, code.binary("fadd", f, 2))
    square = code.binary("fmul", s, s)
    series = _polynomial(code, _atanh_tail(form.log_terms), square)
    high, low = form.ln2
    excess = code.binary("fsub", code.binary("fmul", square, series), f)
    correction = _muladd(code, s, excess, code.binary("fmul", k, low))
    result = _muladd(code, k, high, code.binary("fadd", f, correction))
    edge = code.select(code.compare("oeq", x, 0), constant(-math.inf, x.dtype), math.nan)
    result = code.select(code.compare("olt", x, math.inf), result, x)
    return code.select(code.compare("ole", x, 0), edge, result)


INLINE: dict[str, Callable[[Builder, Value], Value]] = {"exp": exp, "log": log, "tanh": tanh}


def _reduce(code: Builder, x: Value, bias: int) -> tuple[Value, Value]:
    """x = k ln 2 + r with |r| <= ln(2) / 2. Gives k + bias where a float has its exponent, and r."""
    form = _FORMATS[x.dtype]
    # At this size floats are one apart: the sum is rounded to an integer, which its low bits hold.
    shifter = 1.5 * 2**form.fraction_bits + bias
    shifted = _muladd(code, x, float(1 / _LN2), shifter)
    k = code.binary("fsub", shifted, shifter)
    high, low = form.ln2
    r = _muladd(code, k, -low, _muladd(code, k, -high, x))
    return code.binary("shl", code.bits(shifted), form.fraction_bits), r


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


@cache
def _exp_tail(terms: int) -> tuple[float, ...]:
    """(exp(r) - 1 - r) / r^2."""
    return _economise([1 / math.factorial(n + 2) for n in range(terms + 8)], terms, _EXP_RADIUS)


@cache
def _atanh_tail(terms: int) -> tuple[float, ...]:
    """(2 atanh(s) - 2s) / s^3, in powers of s^2."""
    series = [0 if n % 2 else 2 / (n + 3) for n in range(2 * terms + 12)]
    return _economise(series, 2 * terms, _LOG_RADIUS)[::2]


def _economise(series: list[float], terms: int, radius: float) -> tuple[float, ...]:
    """Shortens a power series on [-radius, radius] by cancelling its top terms with Chebyshev polynomials.

    Of all polynomials with a given top term those are the smallest, so the result is nearly the best.
    """
    for degree in reversed(range(terms, len(series))):
        chebyshev = np.polynomial.chebyshev.cheb2poly([0] * degree + [1])
        scale = series[degree] / chebyshev[degree]
        series = [series[n] - scale * chebyshev[n] * radius ** (degree - n) for n in range(degree)]
    return tuple(map(float, series))
