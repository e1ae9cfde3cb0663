"""Writes the conversions to and from float16 and bfloat16 as arithmetic on their bits.

    float32(b)      ->      float32 with the bits uint32(bits(b)) << 16

Only those between float16 and float32 are left, if the machine has them. Each rounds once, to the nearest
and to even. AVX-512's own conversion to bfloat16 is of no use, since it flushes subnormals to zero.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

from polyopt.codegen import ir
from polyopt.codegen.backend import Backend
from polyopt.codegen.passes.elementary.arithmetic import bits, blend, call
from polyopt.codegen.passes.halves import SINGLE, fits_half
from polyopt.model.dtypes import DType
from polyopt.model.expr import Cast, Expr, Op, cast, walk

HALF, BRAIN, DOUBLE = DType.FLOAT16, DType.BFLOAT16, DType.FLOAT64
SHORT, WORD = DType.UINT16, DType.UINT32
# If one of these gives NaN, that is an operand's or the machine's own.
_KEEP_PAYLOADS = ("add", "sub", "mul", "div", "sqrt")
_REBIAS = (SINGLE.exponent_bias - HALF.exponent_bias) << 23
_INFINITY = 0x7F800000

Formula = Callable[[Expr], Expr]


def expand_half_conversions(function: ir.Function, backend: Backend) -> ir.Block:
    if not any(node.dtype.is_half for node in walk(*ir.expressions(function.body))):
        return function.body
    return ir.rewrite_everywhere(function.body, _Expander(backend.converts_float16).rule)


class _Expander:
    def __init__(self, converts_float16: bool) -> None:
        self._converts_float16 = converts_float16
        self._rounded: dict[Expr, Expr] = {}  # for a bfloat16 that was computed, its value as a float32
        self._known: set[Expr] = set()  # the float32s that are bfloat16s

    def rule(self, node: Expr) -> Expr:
        if not isinstance(node, Cast) or not (node.dtype.is_half or node.value.dtype.is_half):
            return node
        value, dtype = node.value, node.dtype
        value = self._widened(value) if value.dtype.is_half else value
        if dtype.is_half:
            return self._narrowed(_as_single(value, dtype), dtype)
        return value if dtype is SINGLE else node.with_children((value,))

    def _widened(self, half: Expr) -> Expr:
        if half.dtype is HALF:
            return Cast(half, SINGLE) if self._converts_float16 else _call(from_float16, half)
        wide = self._rounded.get(half) or _call(from_bfloat16, half)
        self._known.add(wide)
        return wide

    def _narrowed(self, value: Expr, dtype: DType) -> Expr:
        if dtype is HALF:
            return Cast(value, HALF) if self._converts_float16 else _call(to_float16, value)
        if self._is_bfloat16(value):
            rounded = value
        elif (
            isinstance(value, Op) and value.name in _KEEP_PAYLOADS and all(map(self._is_bfloat16, value.args))
        ):
            rounded = _call(round_result, value)
        else:
            rounded = _call(round_bfloat16, value)
        half = _call(to_bfloat16, rounded)
        self._rounded[half] = rounded
        return half

    def _is_bfloat16(self, value: Expr) -> bool:
        return fits_half(value, BRAIN, self._known)


def _call(formula: Formula, value: Expr) -> Expr:
    return ir.Inline(formula.__name__, (value,), _body(formula, *ir.parameters([value])))


@cache
def _body(formula: Formula, parameter: Expr) -> Expr:
    return formula(parameter)


def _as_single(value: Expr, half: DType) -> Expr:
    """A float32 that rounds to the same half. An integer that float32 would round overflows a float16."""
    if value.dtype is DOUBLE:
        return _call(round_to_odd, value)
    if value.dtype is SINGLE or value.dtype.bits < 32 or half is HALF:
        return cast(value, SINGLE)
    return _call(round_to_odd, cast(value, DOUBLE) if value.dtype.bits == 32 else _call(odd_double, value))


def round_to_odd(x: Expr) -> Expr:
    """To float32: towards zero, with the last bit set if any were lost. A second rounding is harmless."""
    nearest = cast(x, SINGLE)
    back = cast(nearest, DOUBLE)
    truncated = bits(nearest) - cast(call("gt", call("abs", back), call("abs", x)), WORD)
    return ir.BitCast(call("or", truncated, cast(call("ne", back, x), WORD)), SINGLE)


def odd_double(n: Expr) -> Expr:
    """The same from 64-bit integers to float64, which holds all but their lowest 11 bits."""
    low, plain = 0x7FF, cast(n, DOUBLE)
    odd = call("and", call("or", n, call("and", n, low) + low), ~low)
    return blend(call("lt", call("abs", plain), 2**53), plain, cast(odd, DOUBLE))


def from_bfloat16(b: Expr) -> Expr:
    return ir.BitCast(call("shl", cast(bits(b), WORD), 16), SINGLE)


def to_bfloat16(x: Expr) -> Expr:
    """Of a float32 that is rounded already."""
    return ir.BitCast(cast(call("shr", bits(x), 16), SHORT), BRAIN)


def _with_carry(word: Expr, dropped: int) -> Expr:
    """Cutting off so many of its low bits now rounds them. A carry may run on into the exponent."""
    return word + ((1 << dropped - 1) - 1) + call("and", call("shr", word, dropped), 1)


def round_result(x: Expr) -> Expr:
    """To the digits of bfloat16. The low bits of a NaN must be 0, or else a carry could make it a number."""
    return ir.BitCast(call("and", _with_carry(bits(x), 16), 0xFFFF0000), SINGLE)


def round_bfloat16(x: Expr) -> Expr:
    word = blend(call("ne", x, x), call("or", bits(x), 1 << 22), _with_carry(bits(x), 16))
    return ir.BitCast(call("and", word, 0xFFFF0000), SINGLE)


def from_float16(h: Expr) -> Expr:
    word = cast(bits(h), WORD)
    size = call("and", word, 0x7FFF)
    normal = call("shl", size, 13) + _REBIAS
    subnormal = bits(call("mul", cast(cast(size, DType.INT32), SINGLE), 2.0**-24))
    chosen = blend(
        call("lt", size, 0x400), subnormal, blend(call("lt", size, 0x7C00), normal, normal + _REBIAS)
    )
    return ir.BitCast(call("or", chosen, call("shl", word - size, 16)), SINGLE)


def to_float16(x: Expr) -> Expr:
    size = call("and", bits(x), 0x7FFFFFFF)
    normal = call("min", call("shr", _with_carry(size - _REBIAS, 13), 13), 0x7C00)
    # The last place of 1/2 is that of a subnormal float16, so this addition rounds to it.
    subnormal = bits(call("add", ir.BitCast(size, SINGLE), 0.5)) - 0x3F000000
    number = blend(call("lt", size, _REBIAS + (1 << 23)), subnormal, normal)
    chosen = blend(call("gt", size, _INFINITY), 0x7E00, number)
    return ir.BitCast(cast(call("or", chosen, call("shr", bits(x) - size, 16)), SHORT), HALF)
