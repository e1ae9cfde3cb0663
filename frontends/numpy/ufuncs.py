"""What NumPy's ufuncs, by name, are in the model's operators, once their operands have one type."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

from polyopt.model.dtypes import BOOL, INDEX, DType
from polyopt.model.expr import MATH, Const, Expr, all_of, any_of, cast, const, negation, op, select

COMPARING = {
    **{"less": "lt", "less_equal": "le", "greater": "gt", "greater_equal": "ge"},
    **{"equal": "eq", "not_equal": "ne"},
}
LOGICAL: dict[str, Callable[..., Expr]] = {
    "logical_and": partial(op, "and"),
    "logical_or": partial(op, "or"),
    "logical_xor": partial(op, "xor"),
    "logical_not": negation,
}
FLOAT_TESTS = ("isnan", "isinf", "isfinite", "signbit")
BIT_OPERATORS = {
    **{"bitwise_and": "and", "bitwise_or": "or", "bitwise_xor": "xor"},
    **{"invert": "invert", "left_shift": "shl", "right_shift": "shr"},
}
OPERATOR_OF = {
    **{name: name for name in MATH - {"round"}},  # SciPy's round is not C's
    **{name: name for name in ("add", "maximum", "minimum", "fmax", "fmin")},
    **{f"arc{name[1:]}": name for name in ("asin", "acos", "atan", "asinh", "acosh", "atanh", "atan2")},
    **{"subtract": "sub", "multiply": "mul", "divide": "div", "negative": "neg", "gammaln": "lgamma"},
    **{"floor_divide": "floordiv", "remainder": "mod", "fmod": "truncmod", "absolute": "abs", "fabs": "abs"},
    **{"power": "pow", "float_power": "pow", "gamma": "tgamma"},
    **BIT_OPERATORS,
}
_ON_INTEGERS = {"fmax": "maximum", "fmin": "minimum"}
_ON_BOOLS = {
    **dict.fromkeys(("add", "maximum", "max"), "or"),
    **dict.fromkeys(("mul", "minimum", "min"), "and"),
}


def _sign(x: Expr) -> Expr:
    zero = const(0, x.dtype)
    rest = select(op("isnan", x), x, zero) if x.dtype.is_float else zero
    return select(op("gt", x, zero), const(1, x.dtype), select(op("lt", x, zero), const(-1, x.dtype), rest))


def _reciprocal(x: Expr) -> Expr:
    return op("div" if x.dtype.is_float else "truncdiv", const(1, x.dtype), x)


FORMULAS: dict[str, Callable[..., Expr]] = {
    "positive": lambda x: x,
    "conjugate": lambda x: x,
    "square": lambda x: x * x,
    "sign": _sign,
    "reciprocal": _reciprocal,
    "expit": lambda x: _reciprocal(const(1, x.dtype) + op("exp", -x)),
    **dict.fromkeys(("deg2rad", "radians"), lambda x: x * const(math.pi / 180, x.dtype)),
    **dict.fromkeys(("rad2deg", "degrees"), lambda x: x * const(180 / math.pi, x.dtype)),
}


def primitive(name: str, *args: Expr) -> Expr:
    """`op`, for operands of any one type."""
    dtype = args[0].dtype
    if not dtype.is_float:
        name = _ON_INTEGERS.get(name, name)
        if name in ("floor", "ceil", "trunc") or (name == "abs" and not dtype.is_signed):
            return args[0]
    if dtype is BOOL:
        name = _ON_BOOLS.get(name, name)
    if name == "pow" and args[1] == const(2, dtype):
        return args[0] * args[0]
    if dtype is INDEX and name in ("add", "sub", "mul"):
        folded: Expr = getattr(args[0], f"__{name}__")(args[1])
        return folded
    return op(name, *args)


def compare_mixed_signs(name: str, left: Expr, right: Expr) -> Expr:
    """An exact comparison of a uint64 with a signed integer, although no type holds both."""
    unsigned = op(name, cast(left, DType.UINT64), cast(right, DType.UINT64))
    signed, below = (left, ("lt", "le", "ne")) if left.dtype.is_signed else (right, ("gt", "ge", "ne"))
    if isinstance(signed, Const):
        return unsigned if signed.value >= 0 else const(name in below, BOOL)
    is_negative = op("lt", signed, const(0, signed.dtype))
    return any_of(is_negative, unsigned) if name in below else all_of(negation(is_negative), unsigned)
