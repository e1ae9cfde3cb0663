"""NumPy's universal functions on expressions: their types, by NumPy's own rules, and their operators."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from polyopt.frontends.compute.places import mistake
from polyopt.frontends.numpy.ufuncs import (
    COMPARING,
    FLOAT_TESTS,
    FORMULAS,
    LOGICAL,
    OPERATOR_OF,
    compare_mixed_signs,
    primitive,
)
from polyopt.model.dtypes import BOOL, DType
from polyopt.model.expr import DIVISIONS, Const, Expr, cast, const, op

_OPERATORS = OPERATOR_OF | COMPARING | {name: name for name in FLOAT_TESTS}


class Typed(NamedTuple):
    """`weak` is a Python number, an axis, a size, or anything computed from these alone."""

    expr: Expr
    weak: bool = False


def apply(function: np.ufunc, *operands: Typed) -> Typed:
    return Typed(_applied(function, operands), all(operand.weak for operand in operands))


def _applied(function: np.ufunc, operands: Sequence[Typed]) -> Expr:
    name = function.__name__
    if name in LOGICAL:
        return LOGICAL[name](*(truth(operand.expr) for operand in operands))
    if name in COMPARING and all(operand.expr.dtype.is_integer for operand in operands):
        return _compare_integers(COMPARING[name], *(operand.expr for operand in operands))
    if name not in _OPERATORS and name not in FORMULAS:
        raise mistake(f"numpy.{name} is not supported in a definition")
    dtype = _loop_type(function, operands)
    args = [convert(operand, dtype) for operand in operands]
    return FORMULAS[name](*args) if name in FORMULAS else _operation(_OPERATORS[name], args)


def _operation(operator: str, args: Sequence[Expr]) -> Expr:
    dtype, literal = args[0].dtype, args[-1].value if isinstance(args[-1], Const) else None
    if operator in FLOAT_TESTS and not dtype.is_float:
        return const(operator == "isfinite", BOOL)
    if operator in DIVISIONS and dtype.is_integer and literal == 0:
        raise mistake("integer division by zero")
    if operator == "pow" and dtype.is_integer and literal is not None and literal < 0:
        raise mistake("an integer cannot be raised to a negative integer power; convert it with .astype")
    if operator == "pow" and literal == 0.5:
        return op("sqrt", args[0])  # as NumPy does for arrays
    return primitive(operator, *args)


def truth(value: Expr) -> Expr:
    return value if value.dtype is BOOL else op("ne", value, const(0, value.dtype))


def _compare_integers(operator: str, left: Expr, right: Expr) -> Expr:
    """Exact whatever the two types are, as in NumPy."""
    common = DType.of(np.promote_types(left.dtype.numpy, right.dtype.numpy))
    for one, other in (left, right), (right, left):
        if isinstance(one, Const) and _fits(one.value, other.dtype):
            common = other.dtype
    if common.is_float:
        return compare_mixed_signs(operator, left, right)
    return op(operator, cast(left, common), cast(right, common))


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
