"""Functions of single elements that are made of others, and conversions."""

from __future__ import annotations

from typing import Any

import numpy as np

from polyopt.frontends.python.kernels.registry import (
    Array,
    Type,
    broadcast_shape,
    common_type,
    implements,
    is_tuple,
    refuse,
    unrolled,
)


@implements(np.select)
def select(condlist: Any, choicelist: Any, default: Array = 0) -> Array:
    if not (is_tuple(condlist) and is_tuple(choicelist)) or len(condlist) != len(choicelist):
        refuse("np.select takes two lists of the same length, written out as in [x < 0, x > 1]")
    result = np.asarray(default, common_type(default, *choicelist))
    for n in unrolled(len(condlist) - 1, -1, -1):
        if common_type(condlist[n]) != np.bool_:
            refuse("the conditions of np.select must be arrays of bool")
        result = np.where(condlist[n], choicelist[n], result)
    return result


@implements(np.isposinf)
def isposinf(x: Array) -> Array:
    return np.isinf(x) & (np.asarray(x) > 0)


@implements(np.isneginf)
def isneginf(x: Array) -> Array:
    return np.isinf(x) & (np.asarray(x) < 0)


@implements(np.fix)
def fix(x: Array) -> Array:
    return np.trunc(x)


@implements(np.divmod)
def divmod_of_arrays(x1: Array, x2: Array, /) -> tuple[Array, Array]:
    return np.floor_divide(x1, x2), np.remainder(x1, x2)


@implements(np.modf)
def modf(x: Array, /) -> tuple[Array, Array]:
    whole = np.trunc(np.copysign(x, x))
    return np.copysign(np.where(np.isinf(x), 0, x - whole), whole), whole


@implements(np.asanyarray)
def asanyarray(a: Array, dtype: Type = None) -> Array:
    return np.asarray(a, dtype)


@implements(np.asarray_chkfinite)
def asarray_chkfinite(a: Array, dtype: Type = None) -> Array:
    items = np.asarray(a, dtype)
    if not np.all(np.isfinite(items)):
        raise ValueError("array must not contain infs or NaNs")
    return items


@implements(np.broadcast_shapes)
def broadcast_shapes(*shapes: Any) -> Any:
    return broadcast_shape(*shapes)
