"""The operators on vectors. None of them traps or is undefined, whatever its operands."""

from __future__ import annotations

import math

from polyopt.codegen.c.instruction_sets import SIGNED
from polyopt.codegen.c.vectors import Value, Vectors
from polyopt.model.dtypes import BOOL, DType
from polyopt.model.expr import COMPARISONS, DIVISIONS, EXTREMA, FALSE, TRUE, const


def vector_operator(vectors: Vectors, name: str, args: list[Value]) -> Value:
    dtype = args[0].dtype
    if dtype is BOOL:
        return _on_masks(vectors, name, args)
    if name in COMPARISONS:
        return vectors.compare(name, *args)
    if name in ("add", "sub", "mul", "div", "and", "or", "xor"):
        return vectors.binary(name, *args)
    return _on_floats(vectors, name, args) if dtype.is_float else _on_integers(vectors, name, args)


def _on_masks(vectors: Vectors, name: str, args: list[Value]) -> Value:
    if name == "invert":
        return vectors.negation(*args)
    if name in ("and", "or", "xor"):
        return vectors.binary(name, *args)
    if name in ("eq", "ne"):
        differ = vectors.binary("xor", *args)
        return differ if name == "ne" else vectors.negation(differ)
    return vectors.convert(
        vector_operator(vectors, name, [vectors.convert(x, DType.UINT8) for x in args]), BOOL
    )


def _on_floats(vectors: Vectors, name: str, args: list[Value]) -> Value:
    x = args[0]
    match name:
        case "neg":
            return vectors.each(x, "-{}", x)
        case "isnan":
            return vectors.compare("ne", x, x)
        case "isinf" | "isfinite":
            return vectors.compare("eq" if name == "isinf" else "lt", vectors.call("abs", x), math.inf)
        case "signbit":
            return vectors.compare("lt", vectors.bit_cast(x, SIGNED[x.dtype.itemsize]), 0)
    return vectors.call("fma" if name == "muladd" else name, *args)


def _on_integers(vectors: Vectors, name: str, args: list[Value]) -> Value:
    x, dtype = args[0], args[0].dtype
    known = int(args[-1].constant.value) if args[-1].constant else None
    if name in EXTREMA:
        return vectors.call("min" if "min" in name else "max", *args)
    if name in DIVISIONS and known is not None and known > 0:
        return _divided(vectors, name, x, known)
    match name:
        case "invert":
            return vectors.each(x, "~{}", x)
        case "abs" if not dtype.is_signed:
            return x
        case "shl" if known in range(dtype.bits):
            unsigned = vectors.unsigned(x)
            return vectors.bit_cast(vectors.each(unsigned, f"{{}} << {known}", unsigned), dtype)
        case "shr" if known in range(dtype.bits):
            return vectors.each(x, f"{{}} >> {known}", x)
        case "shr" if dtype.is_signed:
            return vectors.call("sar", *args)
        case "pow" if known is not None and known >= 0:
            return _power(vectors, x, known)
        case "signbit":
            return vectors.compare("lt", x, 0)
        case "isnan" | "isinf" | "isfinite":
            return vectors.splat(vectors.scalar(TRUE if name == "isfinite" else FALSE), x.lanes)
    return vectors.call(name, *args)


def _divided(vectors: Vectors, name: str, x: Value, divisor: int) -> Value:
    """For a positive divisor d and a negative x, x // d = ~(~x // d)."""
    is_quotient, literal = name.endswith("div"), vectors.printer.value(const(divisor, x.dtype))
    if name.startswith("trunc") or not x.dtype.is_signed:
        return vectors.each(x, f"{{}} {'/' if is_quotient else '%'} {literal}", x)
    if divisor.bit_count() == 1:
        shift = divisor.bit_length() - 1
        return (
            vectors.each(x, f"{{}} >> {shift}", x) if is_quotient else vectors.binary("and", x, divisor - 1)
        )
    sign = vectors.each(x, f"{{}} >> {x.dtype.bits - 1}", x)
    size = _divided(vectors, "truncdiv", vectors.unsigned(vectors.binary("xor", x, sign)), divisor)
    quotient = vectors.binary("xor", vectors.bit_cast(size, x.dtype), sign)
    return quotient if is_quotient else vectors.binary("sub", x, vectors.binary("mul", quotient, divisor))


def _power(vectors: Vectors, base: Value, exponent: int) -> Value:
    """By repeated squaring."""
    if exponent <= 1:
        return base if exponent else vectors.alike(base, 1)[1]
    root = _power(vectors, base, exponent // 2)
    square = vectors.binary("mul", root, root)
    return vectors.binary("mul", square, base) if exponent % 2 else square
