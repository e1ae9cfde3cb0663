"""Integers that are tested once for a call: those that isl computes with, and those that meet an array."""

from __future__ import annotations

from polyopt.errors import SourceError
from polyopt.frontends.python.emit.emitter import Emitter
from polyopt.frontends.python.values.python_numbers import PythonCast
from polyopt.frontends.python.values.tensors import Value, converted, describe, is_scalar, tensor
from polyopt.model.dtypes import INDEX, DType
from polyopt.model.expr import Cast, Const, Expr, Load, Op, Slot, all_of, cast, const, op, walk
from polyopt.model.faults import out_of_bounds

_LARGEST_FACTOR = 1024  # a larger one is more likely a hash's, which is meant to wrap round


def within(value: Expr, dtype: DType) -> Expr:
    """Whether an int64 is a value of an integer type."""
    low, high = max(dtype.lowest, INDEX.lowest), min(dtype.highest, INDEX.highest)
    return all_of(op("ge", value, const(low)), op("le", value, const(high)))


def as_index(out: Emitter, value: Value, what: str) -> Expr:
    if not is_scalar(value) or not (scalar := tensor(value)).dtype.is_integer:
        raise SourceError(f"{what} must be an integer, not {describe(value)}")
    return converted(scalar, INDEX) if isinstance(scalar.expr, Const) else widened(out, scalar.expr)


def widened(out: Emitter, expr: Expr) -> Expr:
    """An integer as int64. isl cannot wrap round, so affine int32 arithmetic is required not to overflow."""
    if expr.dtype is not DType.INT32 or any(isinstance(node, Slot | Load) for node in walk(expr)):
        return cast(expr, INDEX)
    match expr:
        case Cast(value) if value.dtype is INDEX:
            wide = value
        case Op("add" | "sub" | "neg" | "min" | "max" | "floordiv" | "mod" as name, args):
            wide = op(name, *(widened(out, arg) for arg in args))
        case Op("mul", args) if any(isinstance(a, Const) and abs(a.value) <= _LARGEST_FACTOR for a in args):
            wide = op("mul", *(widened(out, arg) for arg in args))
        case _:
            return cast(expr, INDEX)
    if (affine := out.builder.affine(wide, out.location)) is None:
        return cast(expr, INDEX)
    why = "this int32 overflows in a bound, a subscript or a comparison: convert its operands with int()"
    out.require(within(affine, DType.INT32), why, "overflow")
    return wide


def require_fit(out: Emitter, conversion: Expr, unless: Expr | None = None) -> None:
    """NumPy converts a Python integer once for a whole array, even if no element then uses it."""
    if not isinstance(conversion, PythonCast) or out.builder.depends_on_data:
        return
    if conversion.value.dtype is INDEX and out.builder.is_affine(conversion.value):
        fits = within(conversion.value, conversion.dtype)
        why = out_of_bounds(conversion.dtype)
        out.require(fits if unless is None else op("or", unless, fits), why.message, why.kind)
