"""Python's operators and NumPy's ufuncs on single elements, with NumPy 2's promotion rules."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import product

import numpy as np

from polyopt.errors import SourceError
from polyopt.frontends.python.values import (
    PYTHON_BOOL,
    PYTHON_FLOAT,
    PYTHON_INT,
    Kind,
    Kinds,
    Tensor,
    Value,
    converted,
    describe,
    is_scalar,
    joined_kinds,
    storage_type,
    tensor,
)
from polyopt.model.dtypes import BOOL, INDEX, DType
from polyopt.model.expr import (
    FALSE,
    MATH,
    TRUE,
    Cast,
    Const,
    Expr,
    Op,
    all_of,
    any_of,
    cast,
    const,
    loads,
    negation,
    op,
    select,
)
from polyopt.model.signature import ScalarType

_COMPARISONS = {
    **{"less": "lt", "less_equal": "le", "greater": "gt", "greater_equal": "ge"},
    **{"equal": "eq", "not_equal": "ne"},
}
_LOGICAL: dict[str, Callable[..., Expr]] = {
    "logical_and": partial(op, "and"),
    "logical_or": partial(op, "or"),
    "logical_xor": partial(op, "xor"),
    "logical_not": negation,
}
_FLOAT_TESTS = ("isnan", "isinf", "isfinite", "signbit")
_BITWISE = {
    **{"bitwise_and": "and", "bitwise_or": "or", "bitwise_xor": "xor"},
    **{"invert": "invert", "left_shift": "shl", "right_shift": "shr"},
}
_OPERATORS = {
    **{name: name for name in (*MATH, "add", "maximum", "minimum", "fmax", "fmin")},
    **{f"arc{name[1:]}": name for name in ("asin", "acos", "atan", "asinh", "acosh", "atanh", "atan2")},
    **{"subtract": "sub", "multiply": "mul", "divide": "div", "negative": "neg", "gammaln": "lgamma"},
    **{"floor_divide": "floordiv", "remainder": "mod", "fmod": "truncmod", "absolute": "abs", "fabs": "abs"},
    **{"power": "pow", "float_power": "pow", "gamma": "tgamma"},
    **_BITWISE,
}
_ON_INTEGERS = {"fmax": "maximum", "fmin": "minimum"}
_ON_BOOLS = {
    **dict.fromkeys(("add", "maximum", "max"), "or"),
    **dict.fromkeys(("mul", "minimum", "min"), "and"),
}
_MAY_WRAP = ("add", "subtract", "multiply", "negative", "power", "square", "left_shift", "invert")


def _sign(x: Expr) -> Expr:
    zero = const(0, x.dtype)
    rest = select(op("isnan", x), x, zero) if x.dtype.is_float else zero
    return select(op("gt", x, zero), const(1, x.dtype), select(op("lt", x, zero), const(-1, x.dtype), rest))


def _reciprocal(x: Expr) -> Expr:
    return op("div" if x.dtype.is_float else "truncdiv", const(1, x.dtype), x)


_FORMULAS: dict[str, Callable[..., Expr]] = {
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


def apply(ufunc: np.ufunc, operands: Sequence[Tensor], is_operator: bool = False) -> Tensor:
    """A ufunc of operands that have one shape. An operator on Python numbers alone gives a Python number."""
    name, shape = ufunc.__name__, operands[0].shape
    stays_python = is_operator and all(_is_python(kind) for each in operands for kind in each.kinds)
    if name in _COMPARISONS or name in _LOGICAL or name in _FLOAT_TESTS:
        return Tensor(_predicate(name, operands), frozenset({ScalarType(BOOL, stays_python)}), shape)
    if name not in _OPERATORS and name not in _FORMULAS:
        raise SourceError(f"the ufunc {name} is not supported")
    combinations = product(*(operand.kinds for operand in operands))
    kinds = joined_kinds(_result_kind(ufunc, each, is_operator, stays_python) for each in combinations)
    dtype = storage_type(kinds)
    if name in _MAY_WRAP:
        _refuse_uncertain_wrap(kinds, dtype)
    args = [converted(operand, dtype) for operand in operands]
    if name == "power" and is_operator and shape and dtype.is_float and args[1] == const(0.5, dtype):
        return Tensor(op("sqrt", args[0]), kinds, shape)  # as NumPy does for arrays, but not for scalars
    expr = _FORMULAS[name](*args) if name in _FORMULAS else primitive(_OPERATORS[name], *args)
    return Tensor(expr, kinds, shape)


def _is_python(kind: Kind) -> bool:
    return isinstance(kind, int) or kind.weak


def _result_kind(ufunc: np.ufunc, kinds: Sequence[Kind], is_operator: bool, stays_python: bool) -> Kind:
    if not (is_operator and all(map(_is_python, kinds))):
        return ScalarType(_numpy_result(ufunc, kinds), False)
    name, last = ufunc.__name__, kinds[-1]
    if PYTHON_FLOAT in kinds and name in _BITWISE:
        raise SourceError("a bitwise operator needs integers, not a float")
    if PYTHON_FLOAT in kinds or name == "divide" or (name == "power" and isinstance(last, int) and last < 0):
        return PYTHON_FLOAT
    if name.startswith("bitwise") and all(kind == PYTHON_BOOL for kind in kinds):
        return PYTHON_BOOL
    if not stays_python and all(isinstance(kind, int) for kind in kinds):
        return _literal_result(ufunc, kinds)
    return PYTHON_INT


def _literal_result(ufunc: np.ufunc, literals: Sequence[Kind]) -> Kind:
    """Following `s = 0` through `s + 1` shows that it still fits the type that `s` otherwise has."""
    if ufunc.__name__ in ("power", "left_shift") and literals[-1] not in range(65):
        return PYTHON_INT
    try:
        result = int(ufunc(*(np.array(literal, object) for literal in literals)))
    except (ArithmeticError, ValueError):
        return PYTHON_INT
    return result if result.bit_length() < 64 else PYTHON_INT


def _numpy_spelling(kind: Kind) -> object:
    if isinstance(kind, int) or kind == PYTHON_INT:
        return int
    return float if kind == PYTHON_FLOAT else kind.dtype.numpy


def _numpy_result(ufunc: np.ufunc, kinds: Sequence[Kind]) -> DType:
    spellings = tuple(map(_numpy_spelling, kinds))
    types = " and ".join(getattr(each, "__name__", str(each)) for each in spellings)
    try:
        result = ufunc.resolve_dtypes((*spellings, None))[-1]  # type: ignore[arg-type]
    except TypeError:
        raise SourceError(f"NumPy does not define {ufunc.__name__} for {types}") from None
    if result == np.float16:
        raise SourceError(f"{ufunc.__name__} of {types} gives float16 in NumPy: convert it to float32 first")
    return DType.of(result)


def _refuse_uncertain_wrap(kinds: Kinds, dtype: DType) -> None:
    for kind in kinds:
        if isinstance(kind, int) or kind.weak or kind.dtype is dtype or kind.dtype.is_float:
            continue
        if not kind.dtype.is_signed or kind.dtype.itemsize < 4:
            raise SourceError(
                f"whether this wraps round as {kind.dtype} depends on the path taken, since an operand is "
                f"{kind.dtype} only on some: convert it with int() or np.{kind.dtype}()"
            )


def _predicate(name: str, operands: Sequence[Tensor]) -> Expr:
    if name in _LOGICAL:
        return _LOGICAL[name](*(converted(operand, BOOL) for operand in operands))
    if name in _COMPARISONS:
        return _compare(_COMPARISONS[name], *operands)
    (value,) = operands
    if value.dtype.is_float:
        return op(name, value.expr)
    if name == "signbit":
        return _compare("lt", value, tensor(0))
    return TRUE if name == "isfinite" else FALSE


def _compare(name: str, left: Tensor, right: Tensor) -> Expr:
    """NumPy compares integers by their values, whatever their types."""
    types = {left.dtype, right.dtype}
    if DType.UINT64 in types and any(dtype.is_signed for dtype in types):
        unsigned = op(name, cast(left.expr, DType.UINT64), cast(right.expr, DType.UINT64))
        signed, below = (left, ("lt", "le")) if left.dtype.is_signed else (right, ("gt", "ge"))
        if isinstance(signed.expr, Const):
            return unsigned if signed.expr.value >= 0 else const(name in (*below, "ne"), BOOL)
        is_negative = op("lt", signed.expr, const(0, signed.dtype))
        return (
            any_of(is_negative, unsigned)
            if name in (*below, "ne")
            else all_of(negation(is_negative), unsigned)
        )
    if all(dtype.is_integer and dtype is not DType.UINT64 for dtype in types) and not loads(
        left.expr, right.expr
    ):
        return op(name, widened(left.expr), widened(right.expr))
    dtype = storage_type(left.kinds | right.kinds)
    dtype = DType.UINT8 if dtype is BOOL else dtype
    return op(name, cast(left.expr, dtype), cast(right.expr, dtype))


def widened(expr: Expr) -> Expr:
    """An integer as int64. Sums of int32 sizes and loop variables are taken not to overflow."""
    if expr.dtype is DType.INT32 and not loads(expr):
        match expr:
            case Cast(value) if value.dtype is INDEX:
                return value
            case Op("add" | "sub" | "neg" | "min" | "max" | "floordiv" | "mod" as name, args):
                return op(name, *map(widened, args))
            case Op("mul", args) if any(isinstance(arg, Const) and abs(arg.value) <= 1024 for arg in args):
                return op("mul", *map(widened, args))
    return cast(expr, INDEX)


def as_index(value: Value, what: str) -> Expr:
    if not is_scalar(value) or not (scalar := tensor(value)).dtype.is_integer:
        raise SourceError(f"{what} must be an integer, not {describe(value)}")
    return converted(scalar, INDEX) if isinstance(scalar.expr, Const) else widened(scalar.expr)


def truth(value: Value) -> Expr:
    if not isinstance(value, Tensor):
        return const(bool(value), BOOL)
    if value.shape:
        raise SourceError("the truth value of an array is ambiguous: use .any(), .all() or np.where")
    return converted(value, BOOL)


def one_of(combine: Callable[[Expr, Expr], Expr], first: Tensor, second: Tensor) -> Tensor:
    """A scalar that is either `first` or `second`, keeping that one's type, as Python's `max` does."""
    kinds = joined_kinds(first.kinds, second.kinds)
    dtype = storage_type(kinds)
    return Tensor(combine(cast(first.expr, dtype), cast(second.expr, dtype)), kinds)


def common_type(operands: Sequence[Tensor]) -> DType:
    """The type of the array that NumPy makes from these."""
    spellings = (_numpy_spelling(kind) for operand in operands for kind in operand.kinds)
    return DType.of(np.result_type(*(each() if isinstance(each, type) else each for each in spellings)))  # type: ignore[arg-type]
