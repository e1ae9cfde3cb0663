"""What NumPy computes for one element. Ufuncs are given by name, and found in the table of operators."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

import numpy as np

from polyopt.errors import SourceError
from polyopt.frontends.numpy.promotion import Kinds, storage_type
from polyopt.frontends.numpy.ufuncs import COMPARING, LOGICAL, compare_mixed_signs
from polyopt.model import definitions
from polyopt.model.dtypes import BOOL, DType
from polyopt.model.expr import Const, Expr, cast, const, op, parts
from polyopt.model.operators import BY_UFUNC, Group


def is_predicate(name: str) -> bool:
    return name in LOGICAL or (name in BY_UFUNC and BY_UFUNC[name].is_predicate)


def may_wrap(name: str) -> bool:
    """Whether its result on integers may depend on their width."""
    row = BY_UFUNC[name]
    return row.group in (Group.ARITHMETIC, Group.FUNCTION) or row.name in ("shl", "invert")


def is_nonzero(value: Expr) -> Expr:
    if value.dtype is BOOL or isinstance(value, Const):
        return cast(value, BOOL)
    return op("ne", value, const(0, value.dtype))


def predicate(name: str, args: Sequence[Expr], kinds: Kinds) -> Expr:
    """A ufunc that gives a bool. Each operand has its own type, and `kinds` are those of them all."""
    if name in LOGICAL:
        return LOGICAL[name](*map(is_nonzero, args))
    if name not in COMPARING:
        return definitions.apply(BY_UFUNC[name].name, *args)
    # Integers are compared by their values, whatever their types.
    types = {arg.dtype for arg in args}
    if DType.UINT64 in types and any(dtype.is_signed for dtype in types):
        return compare_mixed_signs(COMPARING[name], *args)
    dtype = storage_type(kinds)
    return op(COMPARING[name], *(cast(arg, DType.UINT8 if dtype is BOOL else dtype) for arg in args))


def arithmetic(name: str, args: Sequence[Expr], is_array_operator: bool = False) -> Expr:
    """Any other ufunc, of operands that have its `loop_type`."""
    dtype = args[0].dtype
    is_root = name == "power" and dtype.is_inexact and args[1] == const(0.5, dtype)
    if is_root and (_power_takes_roots(dtype, is_array_operator) if dtype.is_float else is_array_operator):
        return op("sqrt", args[0])  # unlike C's pow at -0.0 and -inf
    if name == "sign" and dtype is DType.BFLOAT16:  # ml_dtypes keeps the sign of a zero
        return op("copysign", definitions.apply("sign", *args), args[0])
    return definitions.apply(BY_UFUNC[name].name, *args)


def squared_magnitude(value: Expr) -> Expr:
    """The items of a norm or a variance."""
    if not value.dtype.is_complex:
        return value * value
    real, imag = parts(value)
    return real * real + imag * imag


@cache
def _power_takes_roots(dtype: DType, is_operator: bool) -> bool:
    """Whether `a ** 0.5` or `np.power(a, 0.5)` is a square root. That depends on the release of NumPy."""
    zero = np.array([-0.0], dtype.numpy)
    return bool(np.signbit(zero**0.5 if is_operator else np.power(zero, 0.5))[0])


@cache
def where_wraps() -> bool:
    """Whether `np.where` lets a Python integer wrap round. That depends on the release of NumPy."""
    try:
        np.where(True, np.uint8(0), 256)
    except OverflowError:
        return False
    return True


def rounded(value: Expr, decimals: int = 0) -> Expr:
    """`np.round`, which scales by a power of ten and rounds halves to even."""
    dtype = value.dtype
    if dtype is BOOL or (dtype.is_integer and decimals < 0):
        raise SourceError(f"rounding {dtype} in this way is not supported: convert it to a float type")
    if dtype.is_integer:
        return value
    if dtype.is_complex:
        return op("complex", *(rounded(part, decimals) for part in parts(value)))
    if decimals == 0:
        return op("rint", value)
    scale = const(10.0 ** min(abs(decimals), 308), dtype)
    there, back = ("mul", "div") if decimals > 0 else ("div", "mul")
    return op(back, op("rint", op(there, value, scale)), scale)
