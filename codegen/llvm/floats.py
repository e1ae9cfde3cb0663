"""The operators on floats."""

from __future__ import annotations

import math
from collections.abc import Sequence

from polyopt.codegen.llvm.builder import Builder, Value, constants, type_of
from polyopt.model.dtypes import DType
from polyopt.model.expr import COMPARISONS, EXTREMA
from polyopt.model.operators import OPERATORS

# The functions of libm for which LLVM has an instruction that gives the same bits.
_INTRINSICS = {"fabs", "sqrt", "floor", "ceil", "trunc", "rint", "round", "copysign", "fma"}


def float_operator(code: Builder, name: str, args: list[Value]) -> Value:
    x, y = args[0], args[-1]
    if name in ("add", "sub", "mul"):
        return code.binary(f"f{name}", x, y)
    if name in COMPARISONS:
        return code.compare("une" if name == "ne" else f"o{name}", x, y)
    if name in EXTREMA:
        return _extremum(code, name, x, y)
    match name:
        case "muladd":
            return code.intrinsic("fma", *args)
        case "scale":
            return _scale(code, *code.alike(x, y))
        case "div":
            return code.binary("fdiv", x, y)
        case "neg":
            return x._replace(text=code.pure(f"fneg {x}"))
        case "isnan":
            return code.compare("uno", x, 0)
        case "isinf" | "isfinite":
            return code.compare("oeq" if name == "isinf" else "one", code.intrinsic("fabs", x), math.inf)
        case "signbit":
            return code.compare("slt", code.bits(x), 0)
    row = OPERATORS[name]
    assert row.c, f"{name} is not defined on {x.dtype}"
    return code.intrinsic(row.c[0], *args) if row.c[0] in _INTRINSICS else _libm(code, row.c[0], args)


def _extremum(code: Builder, name: str, x: Value, y: Value) -> Value:
    plain = code.select(code.compare("olt" if "min" in name else "ogt", y, x), y, x)
    if name in ("min", "max"):
        return plain
    # With a NaN on either side, `plain` is x. Unless it is frozen, LLVM joins the two choices, and `plain`
    # is no longer one instruction.
    plain = plain._replace(text=code.pure(f"freeze {plain}"))
    return code.select(code.compare("uno", x if name in ("fmin", "fmax") else y, 0), y, plain)


def _scale(code: Builder, x: Value, k: Value) -> Value:
    """x 2^k, by AVX-512's instruction, a register at a time."""
    size, letter = x.dtype.itemsize, "s" if x.dtype.itemsize == 4 else "d"
    width = min(max(x.lanes, 16 // size), 64 // size)
    name = f"llvm.x86.avx512.mask.scalef.p{letter}.{8 * size * width}"
    rest = f"i{max(width, 8)} -1" + ", i32 4" * (size * width == 64)  # every lane, and the usual rounding
    parts = []
    for first in range(0, x.lanes, width):
        a, b = (code.shuffle([each], [(first + n) % x.lanes for n in range(width)]) for each in (x, k))
        parts.append(a._replace(text=code.pure(f"call {a.type} @{name}({a}, {b}, {a}, {rest})")))
    return code.part(code.joined(parts), 0, x.lanes)


def picked(code: Builder, index: Value, entries: Sequence[float]) -> Value:
    """See `ir.Pick`. By AVX-512's permutation, a register at a time."""
    table, width, parts = constants(entries, DType.FLOAT32), len(entries), []
    for first in range(0, max(1 << (index.lanes - 1).bit_length(), width), width):
        places = code.shuffle([index], [(first + n) % index.lanes for n in range(width)])
        call = f"call {table.type} @llvm.x86.avx512.permvar.sf.512({table}, {places})"
        parts.append(table._replace(text=code.pure(call)))
    return code.part(code.joined(parts), 0, index.lanes)


def _libm(code: Builder, name: str, args: list[Value]) -> Value:
    """One call for each lane."""
    args = code.alike(*args)
    dtype = args[0].dtype
    symbol, scalar = name + dtype.libm_suffix, type_of(dtype)
    parameters = ", ".join([scalar] * len(args))
    code.definitions[symbol] = f"declare {scalar} @{symbol}({parameters}) nounwind willreturn memory(none)"
    lanes = [", ".join(str(code.lane(arg, lane)) for arg in args) for lane in range(args[0].lanes)]
    return code.vector([Value(code.pure(f"call {scalar} @{symbol}({lane})"), dtype) for lane in lanes])
