"""NumPy's universal functions on expressions: their types, by NumPy's own rules, and their operators."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from polyopt.frontends.compute.places import mistake
from polyopt.model.dtypes import BOOL, INDEX, DType
from polyopt.model.expr import COMPARISONS, ZERO, Const, Expr, cast, const, op, select
from polyopt.model.linear import evaluate


class Typed(NamedTuple):
    """`weak` is a Python number, an axis, a size, or anything computed from these alone."""

    expr: Expr
    weak: bool = False


_SAME_NAME = (
    "add maximum minimum fmax fmin invert isnan isinf isfinite signbit sqrt cbrt exp exp2 expm1 log log2 "
    "log10 log1p sin cos tan sinh cosh tanh floor ceil trunc rint hypot copysign"
)
_RENAMED = (
    "subtract:sub multiply:mul divide:div floor_divide:floordiv remainder:mod fmod:truncmod power:pow "
    "negative:neg absolute:abs bitwise_and:and bitwise_or:or bitwise_xor:xor left_shift:shl right_shift:shr "
    "less:lt less_equal:le greater:gt greater_equal:ge equal:eq not_equal:ne arcsin:asin arccos:acos "
    "arctan:atan arctan2:atan2 arcsinh:asinh arccosh:acosh arctanh:atanh"
)
# NumPy's name for a function, and the model's.
OPERATOR_OF = {name: name for name in _SAME_NAME.split()} | dict(pair.split(":") for pair in _RENAMED.split())
_ON_BOOL = {"add": "or", "maximum": "or", "fmax": "or", "mul": "and", "minimum": "and", "fmin": "and"}


def apply(function: np.ufunc, *operands: Typed) -> Typed:
    name = function.__name__
    if name not in OPERATOR_OF and name not in _COMPOSED:
        raise mistake(f"numpy.{name} is not supported in a definition")
    operator = OPERATOR_OF.get(name, name)
    if operator in COMPARISONS and all(operand.expr.dtype.is_integer for operand in operands):
        result = _compare_integers(operator, *operands)
    elif name.startswith("logical_"):
        result = _COMPOSED[name](*(truth(operand.expr) for operand in operands))
    else:
        dtype = _loop_type(function, operands)
        args = [convert(operand, dtype) for operand in operands]
        result = _COMPOSED[name](*args) if name in _COMPOSED else combine(operator, *args)
    return Typed(result, all(operand.weak for operand in operands))


def combine(operator: str, *args: Expr) -> Expr:
    """An operator on operands of one type, with NumPy's meaning for booleans and integers."""
    dtype = args[0].dtype
    if dtype is BOOL:
        operator = _ON_BOOL.get(operator, operator)
    if not dtype.is_float and operator in ("isnan", "isinf", "isfinite"):
        return const(operator == "isfinite", BOOL)
    if not dtype.is_float and operator in ("floor", "ceil", "trunc"):
        return args[0]
    if operator == "abs" and not (dtype.is_float or dtype.is_signed):
        return args[0]
    if operator == "pow" and isinstance(args[1], Const):
        return _power(args[0], args[1])
    if dtype.is_integer and operator in ("floordiv", "mod", "truncmod") and args[1] == const(0, dtype):
        raise mistake("integer division by zero")
    if dtype.is_integer and operator in ("add", "sub", "mul", "floordiv", "mod", "neg"):
        folded: Expr = getattr(args[0], f"__{operator}__")(*args[1:])
        return folded
    return op(operator, *args)


def _power(base: Expr, exponent: Const) -> Expr:
    """NumPy takes the same short cuts."""
    if exponent.value < 0 and base.dtype.is_integer:
        raise mistake("an integer cannot be raised to a negative integer power; convert it with .astype")
    if exponent.value == 2:
        return op("mul", base, base)
    return op("sqrt", base) if exponent.value == 0.5 else op("pow", base, exponent)


def _sign(value: Expr) -> Expr:
    zero, one = const(0, value.dtype), const(1, value.dtype)
    otherwise = select(op("eq", value, zero), zero, value)
    return select(
        op("gt", value, zero), one, select(op("lt", value, zero), const(-1, value.dtype), otherwise)
    )


_COMPOSED: dict[str, Callable[..., Expr]] = {
    "positive": lambda value: value,
    "fabs": lambda value: op("abs", value),
    "square": lambda value: op("mul", value, value),
    "sign": _sign,
    "logical_not": lambda value: op("invert", value),
    "logical_and": lambda left, right: op("and", left, right),
    "logical_or": lambda left, right: op("or", left, right),
    "logical_xor": lambda left, right: op("xor", left, right),
}


def truth(value: Expr) -> Expr:
    return value if value.dtype is BOOL else op("ne", value, const(0, value.dtype))


def _compare_integers(operator: str, left: Typed, right: Typed) -> Expr:
    """Exact whatever the two types are, as in NumPy."""
    for one, other in (left, right), (right, left):
        if isinstance(one.expr, Const) and _fits(one.expr.value, other.expr.dtype):
            return op(operator, cast(left.expr, other.expr.dtype), cast(right.expr, other.expr.dtype))
    common = DType.of(np.promote_types(left.expr.dtype.numpy, right.expr.dtype.numpy))
    if common.is_integer:
        return op(operator, cast(left.expr, common), cast(right.expr, common))
    sides = left.expr, right.expr
    signed = next(side for side in sides if side.dtype.is_signed)
    if_negative = evaluate(op(operator, *(const(-1 if side is signed else 0) for side in sides)), {})
    unsigned = op(operator, *(cast(side, DType.UINT64) for side in sides))
    return select(op("lt", cast(signed, INDEX), ZERO), const(if_negative, BOOL), unsigned)


def _fits(value: int, dtype: DType) -> bool:
    return dtype.lowest <= value <= dtype.highest


def _kinds(operands: Sequence[Typed]) -> list[Any]:
    """What NumPy is asked to promote: a dtype, or `int` or `float` for a value that adapts to the others.

    An axis or a size may not fit a narrow integer, so among those it counts as the int64 that it is.
    """
    strong = [operand.expr.dtype for operand in operands if not operand.weak]
    has_room = any(dtype.is_float or dtype is DType.UINT64 for dtype in strong)

    def kind(operand: Typed) -> Any:
        dtype = operand.expr.dtype
        if not (operand.weak and strong) or dtype is BOOL:
            return dtype.numpy
        if dtype.is_float:
            return float
        return int if has_room or isinstance(operand.expr, Const) else dtype.numpy

    return list(map(kind, operands))


def _loop_type(function: np.ufunc, operands: Sequence[Typed]) -> DType:
    try:
        chosen = function.resolve_dtypes((*_kinds(operands), None))[0]
    except TypeError:
        types = " and ".join(str(operand.expr.dtype) for operand in operands)
        raise mistake(f"{function.__name__} is not defined for {types}; convert with .astype") from None
    return DType.FLOAT32 if chosen == np.float16 else DType.of(chosen)


def common_type(*operands: Typed) -> DType:
    return DType.of(
        np.result_type(*(kind(0) if isinstance(kind, type) else kind for kind in _kinds(operands)))
    )


def convert(operand: Typed, dtype: DType) -> Expr:
    """A conversion that the user did not ask for, which must not change a literal."""
    value = operand.expr
    is_literal = operand.weak and isinstance(value, Const) and value.dtype.is_integer
    if isinstance(value, Const) and is_literal and dtype.is_integer and not _fits(value.value, dtype):
        raise mistake(f"{value.value} does not fit in {dtype}; convert the other operand with .astype")
    return cast(value, dtype)
