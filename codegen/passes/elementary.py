"""Replaces exp, log, tanh, erf, sin, cos and simple powers by arithmetic, which runs in vectors.

    exp(x)      ->      k = rint(x / ln 2);  r = x - k ln 2;  2^k (1 + r + r^2 / 2 + ...)

Each function reduces its argument to a short interval, where a polynomial stands in for it. A scalar goes
through the same operations as a lane, so both give the same bits. To add one, write it from `Expr` to `Expr`
and list it in `FUNCTIONS`. A value may be used any number of times: it is computed once.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache, partial
from itertools import pairwise

from polyopt.codegen import ir
from polyopt.codegen.backend import Backend
from polyopt.codegen.passes import series
from polyopt.model.dtypes import DType
from polyopt.model.expr import Const, Expr, Op, const, op, rewrite

Operand = Expr | float  # a number takes the type of the operand beside it

_UNSIGNED = {dtype.bits: dtype for dtype in DType if dtype.kind == "u"}
_LN2 = sum((Fraction(1, n << n) for n in range(1, 120)), Fraction())
# Euler's series: pi / 2 = sum of n! / (2n + 1)!!
_HALF_PI = sum((Fraction(2**n, (2 * n + 1) * math.comb(2 * n, n)) for n in range(170)), Fraction())


@dataclass(frozen=True)
class _Format:
    dtype: DType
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
    def fraction_bits(self) -> int:
        return self.dtype.significand_bits - 1

    @property
    def ln2(self) -> tuple[float, float]:
        """In two parts. The first is so short that its product with any exponent is exact."""
        unit = 1 << (self.fraction_bits - self.dtype.exponent_bits)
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
        DType.FLOAT32,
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
        DType.FLOAT64,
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


def expand_elementary(function: ir.Function, backend: Backend) -> ir.Block:
    def expanded(node: Expr) -> Expr:
        match node:
            case Op(name, args) if name in FUNCTIONS and node.dtype in _FORMATS:
                return ir.Inline(name, args, _body(name, ir.parameters(args), backend.has_fma))
            case Op("pow", (base, Const(-1 | 0 | 0.5 | 1 | 2 | 3 | 4 as exponent))) if node.dtype.is_float:
                return ir.Inline("pow", (base,), _simple_power(ir.parameters((base,))[0], exponent))
        return node

    return ir.rewrite_everywhere(function.body, expanded)


@lru_cache(maxsize=256)
def _body(name: str, parameters: tuple[Expr, ...], has_fma: bool) -> Expr:
    def unfused(node: Expr) -> Expr:
        is_fused = isinstance(node, Op) and node.name == "muladd"
        return node.children[0] * node.children[1] + node.children[2] if is_fused else node

    body = FUNCTIONS[name](*parameters)
    return body if has_fma else rewrite(body, unfused)


def exp(x: Expr) -> Expr:
    """exp(x) = 2^k exp(r). 2^k may be out of range when the result is not, so it comes in two factors."""
    form = _FORMATS[x.dtype]
    exponent, r = _reduce(
        _op("max", _op("min", x, form.exp_limit), -form.exp_limit), bias=2 * x.dtype.exponent_bias
    )
    slope = _polynomial((1.0, *series.exp_tail(form.exp_terms)), r)
    half = x.dtype.exponent_bias // 2
    first = _blend(op("signbit", x), const(2.0**-half, x.dtype), 2.0**half)
    return _muladd(slope, r, 1) * first * ir.BitCast(exponent - _bits(first), x.dtype)


def tanh(x: Expr) -> Expr:
    """tanh|x| = e / (e + 2), where e = exp(2|x|) - 1 = 2^k (exp(r) - 1) + (2^k - 1)."""
    form = _FORMATS[x.dtype]
    size = _op("min", op("abs", x), form.tanh_limit)
    exponent, r = _reduce(size + size, bias=x.dtype.exponent_bias)
    power = ir.BitCast(exponent, x.dtype)
    e = _muladd(power, _muladd(r * r, _polynomial(series.exp_tail(form.tanh_terms), r), r), power - 1)
    return op("copysign", op("div", e, e + 2), x)


def log(x: Expr) -> Expr:
    """log(2^k (1 + f)) = k ln 2 + 2 atanh(s), where s = f / (2 + f) and so 2s = f - sf."""
    form = _FORMATS[x.dtype]
    k, f = _split(x)
    s = op("div", f, f + 2)
    excess = s * s * _polynomial(series.atanh_tail(form.log_terms), s * s) - f
    high, low = form.ln2
    result = _muladd(k, high, f + _muladd(s, excess, _op("mul", k, low)))
    edge = _blend(_op("eq", x, 0), const(-math.inf, x.dtype), math.nan)
    return _blend(_op("le", x, 0), edge, _blend(_op("lt", x, math.inf), result, x))


def erf(x: Expr) -> Expr:
    """Its Taylor series below 1. Above, 1 - exp(-x^2) g(t), where g is smooth in t = (x - c) / (x + c)."""
    form = _FORMATS[x.dtype]
    size = _op("min", op("abs", x), form.erf_limit)
    near = _muladd(_polynomial(series.erf_tail(form.erf_terms[0]), size * size), size, size)
    centre = math.sqrt(form.erf_limit)
    t = op("div", _op("sub", size, centre), _op("add", size, centre))
    g = _polynomial(series.scaled_erfc(form.erf_terms[1], centre), t)
    far = _op("sub", 1, exp(_op("sub", 0, size * size)) * g)
    return op("copysign", _blend(_op("lt", size, 1), near, far), x)


def sine(name: str, x: Expr) -> Expr:
    """With x = k pi/2 + r, sin and cos are +-sin(r) or +-cos(r). Large angles are rare, and go to libm."""
    form = _FORMATS[x.dtype]
    quadrant, k = _nearest_multiple(x, _HALF_PI, bias=int(name == "cos"))
    r = x
    for part in form.half_pi:
        r = _muladd(k, -part, r)
    tails = (_polynomial(series.sine_tail(form.sine_terms, odd), r * r) for odd in (True, False))
    sin_over_r, cos = (_muladd(tail, r * r, 1) for tail in tails)
    sign = x.dtype.bits - 1
    value = _blend(_op("ge", _op("shl", quadrant, sign), 1 << sign), cos, sin_over_r * r)
    usual = ir.BitCast(op("xor", _bits(value), _op("shl", _op("shr", quadrant, 1), sign)), x.dtype)
    return ir.Unlikely(_op("ge", op("abs", x), 2**form.angle_bits), op(name, x), usual)


FUNCTIONS: dict[str, Callable[..., Expr]] = {
    **{function.__name__: function for function in (exp, log, tanh, erf)},
    **{name: partial(sine, name) for name in ("sin", "cos")},
}


def _simple_power(x: Expr, exponent: float) -> Expr:
    if exponent == 0.5:  # pow and sqrt differ at -0 and -inf
        return _blend(_op("eq", x, -math.inf), math.inf, op("abs", op("sqrt", x)))
    return (_op("div", 1, x), const(1, x.dtype), x, x * x, x * x * x, (x * x) * (x * x))[int(exponent) + 1]


def _reduce(x: Expr, bias: int) -> tuple[Expr, Expr]:
    """x = k ln 2 + r with |r| <= ln(2) / 2. Gives k + bias where a float has its exponent, and r."""
    form = _FORMATS[x.dtype]
    biased, k = _nearest_multiple(x, _LN2, bias)
    high, low = form.ln2
    return _op("shl", biased, form.fraction_bits), _muladd(k, -low, _muladd(k, -high, x))


def _nearest_multiple(x: Expr, unit: Fraction, bias: int) -> tuple[Expr, Expr]:
    """For the k nearest to x / unit: an integer whose low bits are k + bias, and k as a float."""
    shifter = 1.5 * 2 ** _FORMATS[x.dtype].fraction_bits + bias  # at this size, floats are one apart
    shifted = _muladd(x, float(1 / unit), shifter)
    return _bits(shifted), _op("sub", shifted, shifter)


def _split(x: Expr) -> tuple[Expr, Expr]:
    """k and f in x = 2^k (1 + f), where 1 + f is between sqrt(1/2) and sqrt(2). For a finite x > 0."""
    form = _FORMATS[x.dtype]
    width = form.fraction_bits
    is_subnormal = _op("lt", x, x.dtype.smallest_normal)
    one = x.dtype.exponent_bias << width
    root_half = one - (1 << width) + round((math.sqrt(2) - 1) * 2**width)
    moved = _bits(x * _blend(is_subnormal, const(2.0**width, x.dtype), 1)) + (one - root_half)
    significand = _op("and", moved, (1 << width) - 1) + root_half
    # An integer in the low bits of 2^width is added to it.
    biased = _op("or", _op("shr", moved, width), (x.dtype.exponent_bias + width) << width)
    zero = 2.0**width + x.dtype.exponent_bias
    origin = _blend(is_subnormal, const(zero + width, x.dtype), zero)
    return ir.BitCast(biased, x.dtype) - origin, ir.BitCast(significand, x.dtype) - 1


def _polynomial(coefficients: Sequence[float], x: Expr) -> Expr:
    """By Horner's rule. A long one goes by pairs of terms, which halves its latency."""
    terms: list[Operand] = list(coefficients)
    if len(terms) > 4:
        pairs = [_muladd(x, odd, even) for even, odd in zip(terms[::2], terms[1::2], strict=False)]
        terms, x = [*pairs, *terms[2 * len(pairs) :]], x * x
    total = _muladd(x, terms[-1], terms[-2])
    for term in reversed(terms[:-2]):
        total = _muladd(total, x, term)
    return total


def _typed(*operands: Operand) -> tuple[Expr, ...]:
    dtype = next(operand.dtype for operand in operands if isinstance(operand, Expr))
    return tuple(operand if isinstance(operand, Expr) else const(operand, dtype) for operand in operands)


def _op(name: str, *operands: Operand) -> Expr:
    return op(name, *_typed(*operands))


def _blend(condition: Expr, then: Operand, otherwise: Operand) -> Expr:
    return ir.Blend(condition, *_typed(then, otherwise))


def _muladd(x: Operand, y: Operand, z: Operand) -> Expr:
    return ir.muladd(*_typed(x, y, z))


def _bits(x: Expr) -> Expr:
    return ir.BitCast(x, _UNSIGNED[x.dtype.bits])
