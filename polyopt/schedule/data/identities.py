"""Makes an instance of a reduction add the identity: by a mask, or by neutral values in its operands."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from polyopt.model.dtypes import DType
from polyopt.model.expr import TRUE, Cast, Const, Expr, Load, Op, Slot, const, replace_nodes, select
from polyopt.model.statement import Statement

_MOST_ARRAYS = 5  # three fills are tried for each
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "abs", "xor")},
    **{name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")},
    **{"and": operator.and_, "or": operator.or_, "div": operator.truediv, "min": min, "max": max},
    **{name: getattr(np, name) for name in ("minimum", "maximum", "fmin", "fmax", "sqrt")},
}


def _item(statement: Statement) -> Expr | None:
    """What a reduction of the plain form `state = operator(state, item)` adds."""
    assert statement.reduction is not None
    match statement.values, statement.reduction.merge:
        case (Op(name, (left, right)),), (Op(merge, (Slot(0), Slot(1))),):
            if name == merge or (not left.dtype.is_float and name == f"{merge}imum"):
                # Python's min and max keep their first operand if either is NaN.
                is_symmetric = not (left.dtype.is_float and name in ("min", "max"))
                state = statement.targets[0]
                return right if left == state else left if right == state and is_symmetric else None
    return None


def masked(statement: Statement, is_real: Expr) -> tuple[Expr, ...]:
    """Values that change the state only where `is_real` holds, and read nothing else elsewhere."""
    assert statement.reduction is not None
    item, value = _item(statement), statement.values[0]
    if item is None or not isinstance(value, Op):
        return tuple(select(is_real, *pair) for pair in zip(statement.values, statement.targets, strict=True))
    neutral = select(is_real, item, statement.reduction.identity[0])
    return (value.with_children((statement.targets[0], neutral)),)


def neutral_fills(
    statement: Statement, fillable: Sequence[Load], settled: Mapping[str, Const], strict_fp: bool
) -> dict[str, Const] | None:
    """A value for the arrays of the `fillable` references that makes the whole item the identity.

    Anything else in the item rules that out: `alpha * 0` is NaN if `alpha` is infinite.
    """
    assert statement.reduction is not None
    item, identity = _item(statement), statement.reduction.identity[0]
    dtypes = {load.array: load.dtype for load in fillable}
    if (
        item is None
        or not isinstance(identity, Const)
        or statement.guard != TRUE
        or len(dtypes) > _MOST_ARRAYS
    ):
        return None
    choices = [
        [settled[array]] if array in settled else _fills(dtype, identity) for array, dtype in dtypes.items()
    ]
    for chosen in itertools.product(*choices):
        fills = dict(zip(dtypes, chosen, strict=True))
        with np.errstate(all="ignore"):
            value = folded(replace_nodes(item, {load: fills[load.array] for load in fillable}))
        # Adding 0.0 rather than -0.0 can change only the sign of a zero.
        if value is not None and (
            const(value, item.dtype) == identity or (not strict_fp and value == identity.value)
        ):
            return fills
    return None


def _fills(dtype: DType, identity: Const) -> list[Const]:
    """The likely values, the plainest first."""
    plain, same = [const(0, dtype), const(1, dtype)], [identity] if dtype is identity.dtype else []
    return same + plain if identity.value else plain + same


def folded(expr: Expr) -> Any:
    """The value of exact arithmetic on constants, else None."""
    if isinstance(expr, Const):
        return expr.dtype.numpy.type(expr.value)
    args = list(map(folded, expr.children))
    if any(arg is None for arg in args):
        return None
    if isinstance(expr, Cast) and not (expr.value.dtype.is_inexact and expr.dtype.is_integer):
        return args[0].astype(expr.dtype.numpy)
    if isinstance(expr, Op) and expr.name in _FUNCTIONS:
        return _FUNCTIONS[expr.name](*args)
    return None
