"""The operators on floats."""

from __future__ import annotations

import math

from polyopt.codegen.llvm.builder import Builder, Value, type_of
from polyopt.codegen.llvm.elementary import INLINE, is_large_angle, sine
from polyopt.codegen.llvm.integers import constant_power
from polyopt.model.dtypes import DType
from polyopt.model.expr import COMPARISONS, DIVISIONS, EXTREMA, MATH

# These are exact, so an instruction gives the same bits as libm.
_INTRINSICS = {"sqrt", "floor", "ceil", "trunc", "rint", "round", "copysign", "fma"}
COSTLY = MATH - _INTRINSICS | DIVISIONS | {"pow"}


def float_operator(
    code: Builder, name: str, args: list[Value], strict: bool, known: float | None = None
) -> Value:
    """`known` is the last operand, if that is a constant."""
    x, y = args[0], args[-1]
    if name in ("add", "sub", "mul"):
        return code.binary(f"f{name}", x, y)
    if name in COMPARISONS:
        return code.compare("une" if name == "ne" else f"o{name}", x, y)
    if name in EXTREMA:
        return _extremum(code, name, x, y)
    if name in _INTRINSICS:
        return code.intrinsic(name, *args)
    if name in INLINE and not strict:
        return INLINE[name](code, x)
    match name:
        case "muladd":
            return code.intrinsic("fma", *args)
        case "div":
            return code.binary("fdiv", x, y)
        case "neg":
            return x._replace(text=code.pure(f"fneg {x}"))
        case "abs":
            return code.intrinsic("fabs", x)
        case "isnan":
            return code.compare("uno", x, 0)
        case "isinf" | "isfinite":
            return code.compare("oeq" if name == "isinf" else "one", code.intrinsic("fabs", x), math.inf)
        case "signbit":
            return code.compare("slt", code.bits(x), 0)
        case "truncdiv":
            return code.intrinsic("trunc", code.binary("fdiv", x, y))
        case "truncmod":
            return _libm(code, "fmod", args)
        case "floordiv" | "mod":
            quotient, remainder = _floor_divide(code, x, y)
            return quotient if name == "floordiv" else remainder
        case "sin" | "cos" if not strict:
            return _sine(code, name, x)
        case "pow" if not strict and known in (-1, 0, 0.5, 1, 2, 3, 4):
            return _simple_power(code, x, known)
    assert name in MATH or name == "pow", f"{name} is not defined on {x.dtype}"
    return _libm(code, name, args)


def _extremum(code: Builder, name: str, x: Value, y: Value) -> Value:
    plain = code.select(code.compare("olt" if "min" in name else "ogt", y, x), y, x)
    if name in ("min", "max"):
        return plain
    # With a NaN on either side, `plain` is x.
    return code.select(code.compare("uno", x if name in ("fmin", "fmax") else y, 0), y, plain)


def _sine(code: Builder, name: str, x: Value) -> Value:
    """Large angles are rare and hard to reduce, so they go to libm."""
    usual, is_large = sine(code, x, quadrants=int(name == "cos")), is_large_angle(code, x)
    has_large = code.intrinsic("expect", code.any(is_large), 0)
    result = code.either(
        has_large, lambda: code.select(is_large, _libm(code, name, [x]), usual), lambda: usual
    )
    assert result
    return result


def _simple_power(code: Builder, x: Value, exponent: float) -> Value:
    if exponent == -1:
        return code.binary("fdiv", 1, x)
    if exponent == 0.5:  # pow and sqrt differ at -0 and -inf
        root = code.intrinsic("fabs", code.intrinsic("sqrt", x))
        return code.select(code.compare("oeq", x, -math.inf), math.inf, root)
    return constant_power(code, "fmul", x, int(exponent))


def _floor_divide(code: Builder, x: Value, y: Value) -> tuple[Value, Value]:
    """Quotient and remainder, rounded step for step as NumPy's divmod rounds them."""
    remainder = _libm(code, "fmod", [x, y])
    quotient = code.binary("fdiv", code.binary("fsub", x, remainder), y)
    is_inexact = code.compare("une", remainder, 0)
    signs_differ = code.binary("xor", code.compare("olt", y, 0), code.compare("olt", remainder, 0))
    rounded_up = code.binary("and", is_inexact, signs_differ)
    quotient = code.select(rounded_up, code.binary("fsub", quotient, 1), quotient)
    remainder = code.select(rounded_up, code.binary("fadd", remainder, y), remainder)
    remainder = code.select(is_inexact, remainder, code.intrinsic("copysign", 0, y))

    whole = code.intrinsic("floor", quotient)
    is_low = code.compare("ogt", code.binary("fsub", quotient, whole), 0.5)
    whole = code.select(is_low, code.binary("fadd", whole, 1), whole)
    ratio = code.binary("fdiv", x, y)
    whole = code.select(code.compare("une", quotient, 0), whole, code.intrinsic("copysign", 0, ratio))
    return code.select(code.compare("oeq", y, 0), ratio, whole), remainder


def _libm(code: Builder, name: str, args: list[Value]) -> Value:
    """One call for each lane."""
    args = code.alike(*args)
    dtype = args[0].dtype
    symbol, scalar = name + "f" * (dtype is DType.FLOAT32), type_of(dtype)
    parameters = ", ".join([scalar] * len(args))
    code.definitions[symbol] = f"declare {scalar} @{symbol}({parameters}) nounwind willreturn memory(none)"
    lanes = [", ".join(str(code.lane(arg, lane)) for arg in args) for lane in range(args[0].lanes)]
    return code.vector([Value(code.pure(f"call {scalar} @{symbol}({lane})"), dtype) for lane in lanes])
