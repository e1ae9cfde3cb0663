"""NumPy's comparisons and logical ufuncs, which do not simply convert their operands to one type."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from polyopt.model.dtypes import BOOL, DType
from polyopt.model.expr import Const, Expr, all_of, any_of, cast, const, negation, op
from polyopt.model.operators import BY_UFUNC, Group

COMPARING = {name: row.name for name, row in BY_UFUNC.items() if row.group is Group.COMPARISON}
LOGICAL: dict[str, Callable[..., Expr]] = {
    "logical_and": partial(op, "and"),
    "logical_or": partial(op, "or"),
    "logical_xor": partial(op, "xor"),
    "logical_not": negation,
}


def compare_mixed_signs(name: str, left: Expr, right: Expr) -> Expr:
    """An exact comparison of a uint64 with a signed integer, although no type holds both."""
    unsigned = op(name, cast(left, DType.UINT64), cast(right, DType.UINT64))
    signed, below = (left, ("lt", "le", "ne")) if left.dtype.is_signed else (right, ("gt", "ge", "ne"))
    if isinstance(signed, Const):
        return unsigned if signed.value >= 0 else const(name in below, BOOL)
    is_negative = op("lt", signed, const(0, signed.dtype))
    return any_of(is_negative, unsigned) if name in below else all_of(negation(is_negative), unsigned)
