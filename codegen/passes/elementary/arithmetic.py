"""What the formulas are written with. A number takes the type of the operand beside it."""

from __future__ import annotations

from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple, TypeVar

from polyopt.codegen import ir
from polyopt.model.dtypes import DType
from polyopt.model.expr import Expr, const, op

Operand = Expr | float
T = TypeVar("T")

_UNSIGNED = {dtype.bits: dtype for dtype in DType if dtype.kind == "u"}


class Pair(NamedTuple):
    """A number of twice the precision, as a sum. `low` is far the smaller."""

    high: Expr
    low: Expr


def by_type(x: Expr, single: T, double: T) -> T:
    return single if x.dtype is DType.FLOAT32 else double


def fraction_bits(x: Expr) -> int:
    return x.dtype.significand_bits - 1


def _typed(*operands: Operand) -> tuple[Expr, ...]:
    dtype = next(operand.dtype for operand in operands if isinstance(operand, Expr))
    return tuple(operand if isinstance(operand, Expr) else const(operand, dtype) for operand in operands)


def call(name: str, *operands: Operand) -> Expr:
    return op(name, *_typed(*operands))


def blend(condition: Expr, then: Operand, otherwise: Operand) -> Expr:
    return ir.Blend(condition, *_typed(then, otherwise))


def muladd(x: Operand, y: Operand, z: Operand) -> Expr:
    return ir.muladd(*_typed(x, y, z))


def clamp(x: Expr, low: float, high: float) -> Expr:
    """NaN stays."""
    return call("max", call("min", x, high), low)


def bits(x: Expr) -> Expr:
    return ir.BitCast(x, _UNSIGNED[x.dtype.bits])


def bits_of(number: float, like: Expr) -> int:
    return int(like.dtype.numpy.type(number).view(_UNSIGNED[like.dtype.bits].numpy))


def is_outside(x: Expr, low: float, high: float) -> Expr:
    """Whether x is NaN or not in [low, high], where 0 <= low. Positive floats are ordered like their bits."""
    return call("gt", bits(x) - bits_of(low, x), bits_of(high, x) - bits_of(low, x))


def parts(number: Fraction, like: Expr, count: int = 2) -> list[float]:
    """Floats whose sum is the number, each as near as can be to what those before it leave."""
    found: list[float] = []
    for _ in range(count):
        found.append(const(float(number - sum(map(Fraction, found))), like.dtype).value)
    return found


def product(x: Expr, y: Expr) -> Pair:
    """Exact."""
    high = x * y
    return Pair(high, muladd(x, y, -high))


def ordered_sum(larger: Operand, smaller: Expr) -> Pair:
    """Exact, if `larger` is zero or has the exponent of `smaller` at least."""
    high = call("add", larger, smaller)
    return Pair(high, call("sub", larger, high) + smaller)


def nearest_multiple(x: Expr, unit: Fraction, bias: int) -> tuple[Expr, Expr]:
    """For the k nearest to x / unit: an integer whose low bits are k + bias, and k as a float."""
    shifter = 1.5 * 2 ** fraction_bits(x) + bias  # at this size, floats are one apart
    shifted = muladd(x, float(1 / unit), shifter)
    return bits(shifted), call("sub", shifted, shifter)


def polynomial(coefficients: Sequence[float], x: Expr) -> Expr:
    """By Horner's rule. A long one goes by pairs of terms, which halves its latency."""
    terms: list[Operand] = list(coefficients)
    if len(terms) > 4:
        pairs = [muladd(x, odd, even) for even, odd in zip(terms[::2], terms[1::2], strict=False)]
        terms, x = [*pairs, *terms[2 * len(pairs) :]], x * x
    total = muladd(x, terms[-1], terms[-2])
    for term in reversed(terms[:-2]):
        total = muladd(total, x, term)
    return total
