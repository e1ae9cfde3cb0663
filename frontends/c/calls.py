"""Calls of the C library and of the compilers' builtins that give a value."""

from __future__ import annotations

import math
from collections.abc import Sequence

from polyopt.frontends.c import complex_numbers, library, values
from polyopt.frontends.c.values import INT, Value, constant, converted
from polyopt.model.dtypes import DType
from polyopt.model.expr import Expr, cast, const, op, parts

_BIT_FUNCTIONS = {
    name + suffix: (name, dtype)
    for name in ("popcount", "parity", "clz", "ctz", "ffs")
    for suffix, dtype in (("", DType.UINT32), ("l", DType.UINT64), ("ll", DType.UINT64))
} | {f"bswap{dtype.bits}": ("bswap", dtype) for dtype in (DType.UINT16, DType.UINT32, DType.UINT64)}
_INFINITIES = {
    name + t.libm_suffix: t for name in ("inf", "huge_val") for t in (library.FLOAT, library.DOUBLE)
}
PARTS = ("__real__", "__imag__")
_OF_COMPLEX = {operator for operator, _ in complex_numbers.FUNCTIONS.values()}


def arity(callee: str) -> int | None:
    """None unless the function is known."""
    name = callee.removeprefix("__builtin_")
    if name in library.FUNCTIONS:
        return library.arity(name)
    if name in complex_numbers.FUNCTIONS:
        return complex_numbers.arity(complex_numbers.FUNCTIONS[name][0])
    if name in (*PARTS, "isdigit"):
        return 1
    builtins = {**dict.fromkeys(_BIT_FUNCTIONS, 1), **dict.fromkeys(_INFINITIES, 0), "complex": 2}
    return builtins.get(name) if name != callee else None


def call(callee: str, arguments: Sequence[Value], is_generic: bool) -> Value:
    """With <tgmath.h> a function `is_generic`: `sqrt` may be `sqrtf` or `csqrt`."""
    name, exprs = callee.removeprefix("__builtin_"), [each.expr for each in arguments]
    is_single = all(each.dtype.real is library.FLOAT for each in arguments)
    common = DType.COMPLEX64 if is_single else DType.COMPLEX128
    if name in complex_numbers.FUNCTIONS:
        operator, dtype = complex_numbers.FUNCTIONS[name]
        return Value(complex_numbers.call(operator, exprs, common if is_generic else dtype))
    if name == "complex" or (is_generic and name in _OF_COMPLEX and any(e.dtype.is_complex for e in exprs)):
        return Value(complex_numbers.call(name, exprs, common))
    if name in PARTS:
        (number,) = arguments
        pair = (
            map(Value, parts(number.expr)) if number.dtype.is_complex else (number, constant(0, number.dtype))
        )
        return list(pair)[PARTS.index(name)]
    if name in _BIT_FUNCTIONS:
        function, dtype = _BIT_FUNCTIONS[name]
        return Value(_of_bits(function, converted(arguments[0], dtype).expr))
    if name in _INFINITIES:
        return constant(math.inf, _INFINITIES[name])
    if name == "isdigit":  # the only class of characters that no locale changes
        digit = converted(arguments[0], DType.UINT32).expr - ord("0")
        return values.of_truth(op("le", digit, const(9, DType.UINT32)), False)
    return library.call(name, arguments, is_generic)


def _of_bits(function: str, word: Expr) -> Expr:
    dtype = word.dtype
    if function == "bswap":
        swapped: Expr = const(0, dtype)
        for shift in range(0, dtype.bits, 8):
            byte = op("and", op("shr", word, const(shift, dtype)), const(255, dtype))
            swapped += op("shl", byte, const(dtype.bits - 8 - shift, dtype))
        return swapped
    if function == "clz":
        word = op("invert", op("fill_below", word))
    elif function == "ctz":
        word = op("and", op("invert", word), word - 1)
    elif function == "ffs":
        word = op("xor", word, word - 1) * cast(op("ne", word, const(0, dtype)), dtype)
    count = cast(op(f"bit_count{dtype.bits}", word), INT)
    return op("and", count, const(1, INT)) if function == "parity" else count
