"""Literals, and what the standard headers provide."""

from __future__ import annotations

import codecs
import math
import re
from collections.abc import Sequence
from fractions import Fraction
from functools import cache
from itertools import product

from polyopt.frontends.c.values import INT, Value, constant, converted, of_truth
from polyopt.model.definitions import apply
from polyopt.model.dtypes import DType
from polyopt.model.expr import Const, const, op, select
from polyopt.model.operators import BY_C, OPERATORS

FLOAT, DOUBLE = DType.FLOAT32, DType.FLOAT64
STANDARD_TYPES = {
    **{dtype.c_name: dtype for dtype in DType if dtype.is_integer},
    **{dtype.c_name.replace("int", "int_least"): dtype for dtype in DType if dtype.is_integer},
    **dict.fromkeys(("size_t", "uintptr_t", "uintmax_t", "ulong"), DType.UINT64),
    **dict.fromkeys(("ssize_t", "ptrdiff_t", "intptr_t", "intmax_t"), DType.INT64),
    **{"bool": DType.BOOL, "uint": DType.UINT32, "ushort": DType.UINT16},
    "_Float16": DType.FLOAT16,
}

FLOAT_TESTS = [name for name, row in BY_C.items() if row.is_predicate]
_REAL = {name: row.name for name, row in BY_C.items() if not row.is_predicate}
# name: (operator, operands' type, result's type)
FUNCTIONS: dict[str, tuple[str, DType | None, DType]] = {
    **{name + t.libm_suffix: (_REAL[name], t, t) for name in _REAL for t in (FLOAT, DOUBLE)},
    **{
        long + name + t.libm_suffix: (name, t, DType.INT64)
        for long, name, t in product(("l", "ll"), ("rint", "round"), (FLOAT, DOUBLE))
    },
    **{name: (BY_C[name].name, None, INT) for name in FLOAT_TESTS},
    "abs": ("abs", INT, INT),
    **dict.fromkeys(("labs", "llabs"), ("abs", DType.INT64, DType.INT64)),
}
ALLOCATORS = frozenset({"malloc", "calloc"})
PROCEDURES = frozenset({"assert", "memset", "memcpy", "memmove", "free", *ALLOCATORS})
# These give their first argument, and those do nothing that a program can see.
HINTS = frozenset(f"__builtin_{name}" for name in ("expect", "expect_with_probability", "assume_aligned"))
IDLE = frozenset({"_mm_prefetch", *(f"__builtin_{name}" for name in ("prefetch", "unreachable", "assume"))})
GENERIC = [name for name, (_, operand, _) in FUNCTIONS.items() if operand is DOUBLE]  # in <tgmath.h>

_LIMITED = {
    **{str(dtype).upper(): dtype for dtype in DType if dtype.is_integer},
    **{"SCHAR": DType.INT8, "UCHAR": DType.UINT8, "SHRT": DType.INT16, "USHRT": DType.UINT16},
    **{"INT": INT, "UINT": DType.UINT32, "LONG": DType.INT64, "ULONG": DType.UINT64},
    **{"LLONG": DType.INT64, "ULLONG": DType.UINT64, "SIZE": DType.UINT64},
    **dict.fromkeys(("INTPTR", "INTMAX", "PTRDIFF"), DType.INT64),
    **dict.fromkeys(("UINTPTR", "UINTMAX"), DType.UINT64),
}
_MATH_CONSTANTS = {
    **{"M_PI": math.pi, "M_PI_2": math.pi / 2, "M_PI_4": math.pi / 4, "M_E": math.e, "HUGE_VAL": math.inf},
    **{"M_1_PI": 0.31830988618379067154, "M_2_PI": 0.63661977236758134308},
    **{"M_SQRT2": 1.41421356237309504880, "M_SQRT1_2": 0.70710678118654752440},
    **{"M_LN2": 0.69314718055994530942, "M_LN10": 2.30258509299404568402},
    **{"M_LOG2E": 1.4426950408889634074, "M_LOG10E": 0.43429448190325182765},
    "M_2_SQRTPI": 1.12837916709551257390,
}
_CONSTANTS = {
    **{name: constant(number, DOUBLE) for name, number in _MATH_CONSTANTS.items()},
    **{
        f"{prefix}_{end}": constant(number, INT if dtype.itemsize < 4 else dtype)
        for prefix, dtype in _LIMITED.items()
        for end, number in (("MIN", dtype.lowest), ("MAX", dtype.highest))
        if number
    },
    **{
        f"{prefix}_{name}": constant(getattr(dtype, field), dtype)
        for prefix, dtype in (("FLT", FLOAT), ("DBL", DOUBLE))
        for name, field in (("MAX", "largest"), ("MIN", "smallest_normal"), ("EPSILON", "epsilon"))
    },
    **dict.fromkeys(("INFINITY", "HUGE_VALF"), constant(math.inf, FLOAT)),
    **dict.fromkeys(("I", "_Complex_I"), constant(1j, DType.COMPLEX64)),
    **{"NAN": constant(math.nan, FLOAT), "true": constant(1, INT), "false": constant(0, INT)},
}
CONSTANTS = frozenset({*_CONSTANTS, "CHAR_MIN", "CHAR_MAX"})


@cache
def constants(char: DType) -> dict[str, Value]:
    """The value of each of `CONSTANTS`, given what plain `char` is."""
    return _CONSTANTS | {"CHAR_MIN": constant(char.lowest, INT), "CHAR_MAX": constant(char.highest, INT)}


def number_of(value: Value) -> int:
    assert isinstance(value.expr, Const)
    return int(value.expr.value) if value.dtype.is_integer else int(bool(value.expr.value))


def arity(function: str) -> int:
    return OPERATORS[FUNCTIONS[function][0]].arity


def call(function: str, arguments: Sequence[Value], is_generic: bool) -> Value:
    """With <tgmath.h> the functions are generic: `sqrt` of a float is `sqrtf`."""
    operator, operand, result = FUNCTIONS[function]
    if (is_generic and operand is DOUBLE) or operand is None:
        operand = FLOAT if all(each.dtype.working is FLOAT for each in arguments) else DOUBLE
        result = operand if result.is_float else result
    values = [converted(each, operand).settled() for each in arguments]
    expr = apply(operator, *(each.expr for each in values))
    if operator == "isinf":  # the GNU C library's has the sign
        sign = select(op("lt", values[0].expr, const(0, operand)), const(-1, INT), const(1, INT))
        return Value(select(expr, sign, const(0, INT)))
    if expr.dtype is DType.BOOL:
        return of_truth(expr, False)
    if values[0].exact is not None:
        return Value(expr, op(operator, values[0].exact), values[0].needs)
    return converted(Value(expr), result)


def literal(text: str, char: DType) -> Value:
    """Raises ValueError, with the reason, for one that is not supported."""
    if text.endswith('"'):
        raise ValueError("strings are not supported")
    if text.endswith("'"):
        return _character(text, char)
    lower = text.lower()
    is_hex = lower.startswith("0x")
    if not re.search(r"p" if is_hex else r"[.e]", lower):
        return _integer(lower)
    if lower.endswith("l"):
        raise ValueError("long double is not supported")
    digits = lower.removesuffix("f")
    number = float.fromhex(digits) if is_hex else float(digits)
    if digits == lower:
        return constant(number, DOUBLE)
    if 2.0**-160 < number < 2.0**130:
        # Rounding twice errs at a tie. It does not if the first rounding is to an odd last bit.
        error = _fraction(digits) - Fraction(number)
        if error and not math.frexp(number)[0] * 2**53 % 2:
            number = math.nextafter(number, math.inf if error > 0 else 0)
    return constant(number, FLOAT)


def _fraction(digits: str) -> Fraction:
    if not digits.startswith("0x"):
        return Fraction(digits)
    mantissa, _, exponent = digits[2:].partition("p")
    whole, _, part = mantissa.partition(".")
    return int(whole + part, 16) * Fraction(2) ** (int(exponent) - 4 * len(part))


def _integer(text: str) -> Value:
    """Its type is the first that holds it, of those that its base and suffix allow."""
    digits = text.rstrip("ul")
    suffix, is_decimal = text[len(digits) :], not digits.startswith("0")
    number = int(digits, 8 if not is_decimal and digits.isdigit() else 0)
    for dtype in (INT, DType.UINT32, DType.INT64, DType.UINT64)[2 * ("l" in suffix) :]:
        is_allowed = "u" not in suffix if dtype.is_signed else "u" in suffix or not is_decimal
        if is_allowed and number <= dtype.highest:
            return constant(number, dtype)
    raise ValueError(f"{text} is too large for any integer type")


def _character(text: str, char: DType) -> Value:
    inside = text[1:-1].replace("\\?", "?")
    if not re.fullmatch(r"""[ -\[\]-~]|\\([abfnrtv\\'"]|[0-3]?[0-7]{1,2}|x[0-9a-fA-F]{2})""", inside):
        raise ValueError(f"the character constant {text} is not supported")
    return converted(constant(ord(codecs.decode(inside, "unicode_escape")), char), INT)
