"""The functions of `x[mask]` that need no compaction. A reduction runs over all of `x`, under the mask."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from polyopt.errors import SourceError
from polyopt.frontends.numpy import reductions as rules
from polyopt.frontends.numpy.axes import flat_index
from polyopt.frontends.python.emit.emitter import Emitter
from polyopt.frontends.python.emit.indexing import element, expanded_key, key_parts
from polyopt.frontends.python.emit.selections import (
    Selection,
    compacted,
    elementwise,
    is_mask,
    selected,
    under_mask,
)
from polyopt.frontends.python.emit.shapes import same_extent
from polyopt.frontends.python.emit.stores import computed
from polyopt.frontends.python.functions.elementwise import FUNCTIONS as ELEMENTWISE
from polyopt.frontends.python.functions.elementwise import as_type
from polyopt.frontends.python.functions.reductions import FUNCTIONS as REDUCTIONS
from polyopt.frontends.python.values.arithmetic import apply
from polyopt.frontends.python.values.tensors import (
    Tensor,
    Value,
    axes,
    axis,
    is_array,
    lookup_table,
    python_number,
    typed,
)
from polyopt.model.dtypes import BOOL
from polyopt.model.expr import FALSE, ZERO, Expr, Failure, cast, const, guarded, op

Axes = tuple[int, ...]
_ELEMENTWISE = (abs, np.where, np.clip, np.round, np.around, np.copy)
METHODS = ("sum", "prod", "max", "min", "any", "all", "mean", "var", "std", "clip", "round", "copy")


def _reduced(out: Emitter, function: object, items: Tensor, along: Axes) -> Tensor:
    result: Tensor = computed(out, REDUCTIONS[function](out, items, along))
    return result


def count(out: Emitter, selection: Selection) -> Expr:
    """The number of items."""
    return _reduced(out, np.count_nonzero, selection.mask, tuple(range(selection.mask.rank))).expr


def _count_along(out: Emitter, selection: Selection, along: Axes) -> Expr:
    total = count(out, selection)
    for n in along[selection.mask.rank :]:
        total *= selection.values.shape[n]
    return total


def _with_neutral(function: object, neutral: int, out: Emitter, selection: Selection, along: Axes) -> Tensor:
    return _reduced(out, function, selection.filled(const(neutral, selection.values.dtype)), along)


def _extremum(name: str, out: Emitter, selection: Selection, along: Axes) -> Tensor:
    empty = Failure("value", f"the {rules.OPERATOR_OF[name]} of an empty array is not defined", out.location)
    has_items = op("gt", _count_along(out, selection, along), ZERO)
    found = _reduced(
        out, getattr(np, name), selection.filled(rules.start(name, selection.values.dtype)), along
    )
    return replace(found, expr=guarded(found.expr, has_items, empty)).read()


def _as_float(selection: Selection) -> Selection:
    return replace(selection, values=as_type(rules.mean_type(selection.values.dtype), selection.values))


def _average(out: Emitter, selection: Selection, along: Axes, number: Expr) -> Tensor:
    total = _with_neutral(np.sum, 0, out, selection, along)
    return typed(op("div", total.expr, cast(number, total.dtype)), total.shape)


def _mean(out: Emitter, selection: Selection, along: Axes) -> Tensor:
    return _average(out, _as_float(selection), along, _count_along(out, selection, along))


def _variance(out: Emitter, selection: Selection, along: Axes) -> Tensor:
    items, number = _as_float(selection), _count_along(out, selection, along)
    mean = _average(out, items, along, number).viewed(
        axes(items.values.rank)[len(along) :], items.values.shape
    )
    deviation = apply(np.absolute, [apply(np.subtract, [items.values, mean])])
    return _average(out, replace(items, values=apply(np.square, [deviation])), along, number)


def _truths(function: object, neutral: int, out: Emitter, selection: Selection, along: Axes) -> Tensor:
    return _with_neutral(
        function, neutral, out, replace(selection, values=as_type(BOOL, selection.values)), along
    )


_REDUCTIONS: dict[object, Callable[[Emitter, Selection, Axes], Tensor]] = {
    np.sum: partial(_with_neutral, np.sum, 0),
    np.prod: partial(_with_neutral, np.prod, 1),
    np.count_nonzero: partial(_truths, np.count_nonzero, 0),
    np.any: partial(_truths, np.any, 0),
    np.all: partial(_truths, np.all, 1),
    **dict.fromkeys((np.max, np.amax), partial(_extremum, "max")),
    **dict.fromkeys((np.min, np.amin), partial(_extremum, "min")),
    np.mean: _mean,
    np.var: _variance,
    np.std: lambda out, selection, along: apply(np.sqrt, [_variance(out, selection, along)]),
}


def subscript(out: Emitter, base: Value, key: Value) -> Value:
    """`base[key]`, where either may be a selection or a tuple of them, and the key may be a mask."""
    if isinstance(base, tuple) and isinstance(key, int):
        return element(out, base, key)
    is_nested = isinstance(base, Selection) and isinstance(key, Selection) and key.values.dtype is BOOL
    if is_nested and under_mask(key, base.mask, 0) is not None:  # as in y[y > 0] after y = x[mask]
        return Selection(base.values, key.filled(FALSE))
    base = compacted(out, base)
    parts = key if type(key) is tuple else (key,)
    if is_array(base) and parts and all(_is_whole(part) for part in parts[1:]) and len(parts) <= base.rank:
        is_dense = isinstance(parts[0], Selection) and parts[0].values.dtype is not BOOL
        if not is_dense and is_mask(mask := compacted(out, parts[0])):
            return selected(out, base, mask)
    are_positions = all(isinstance(part, Selection) and part.values.dtype.is_integer for part in parts)
    if is_array(base) and parts and are_positions:
        return elementwise(out, lambda indices: element(out, base, tuple(indices)), parts)
    key = compacted(out, key)
    if is_array(base) and any(map(is_mask, key_parts(key))):
        key = with_positions(out, base, key_parts(key))
    return element(out, base, key)


def with_positions(out: Emitter, base: Tensor, parts: tuple[Value, ...]) -> tuple[Value, ...]:
    """The key with `np.nonzero` of each mask in its place."""
    marks = [
        each
        for part in parts
        for each in ([slice((part, n)) for n in range(part.rank)] if is_mask(part) else [part])
    ]
    placed = expanded_key(tuple(marks), base.rank)
    for extent, item in zip(base.shape, (item for item in placed if item is not None), strict=True):
        if isinstance(item, slice) and isinstance(item.stop, tuple):
            mask, number = item.stop
            same_extent(out, extent, mask.shape[number], "a mask must have the shape of its array")
    return tuple(
        each for part in parts for each in (compacted(out, nonzero(out, part)) if is_mask(part) else [part])
    )


def nonzero(out: Emitter, /, a: Value) -> tuple[Selection, ...]:
    mask = as_type(BOOL, a)
    if not mask.shape:
        raise SourceError("a scalar has no positions: use np.atleast_1d")
    return tuple(Selection(typed(position, mask.shape), mask) for position in axes(mask.rank))


def _flatnonzero(out: Emitter, /, a: Value) -> Value:
    mask = nonzero(out, a)[0].mask
    return Selection(typed(flat_index(axes(mask.rank), mask.shape), mask.shape), mask)


def _argwhere(out: Emitter, /, a: Value) -> Value:
    mask = nonzero(out, a)[0].mask
    return Selection(
        typed(lookup_table(axis(mask.rank), axes(mask.rank)), (*mask.shape, const(mask.rank))), mask
    )


def _where(out: Emitter, condition: Value, /, *sides: Value) -> Value:
    if len(sides) not in (0, 2):
        raise SourceError("np.where takes a condition, and either both of x and y or neither")
    return ELEMENTWISE[np.where](out, condition, *sides) if sides else nonzero(out, condition)


FUNCTIONS: dict[object, Callable[..., Value]] = {
    np.nonzero: nonzero,
    np.flatnonzero: _flatnonzero,
    np.argwhere: _argwhere,
    np.where: _where,
}


def _is_whole(part: Value) -> bool:
    return isinstance(part, slice) and (part.start, part.stop, part.step) == (None, None, None)


def attribute(out: Emitter, selection: Selection, name: str) -> Value | None:
    """None if it takes the items side by side."""
    match name:
        case "size":
            return python_number(_count_along(out, selection, tuple(range(selection.values.rank))))
        case "shape":
            return tuple(map(python_number, (count(out, selection), *selection.item_shape)))
        case "dtype":
            return selection.values.dtype.numpy
    return None


def call(
    out: Emitter,
    function: Value,
    positional: list[Value],
    keywords: dict[str, Value],
    on_arrays: Callable[[list[Value]], Value],
) -> Value | None:
    """A call with a selection among its arguments. None if it takes the items side by side."""
    is_ufunc = isinstance(function, np.ufunc) and function.nin == len(positional) and not function.signature
    if (is_ufunc or (function in _ELEMENTWISE and len(positional) in (1, 3))) and not keywords:
        return (
            None if function is np.where and len(positional) == 1 else elementwise(out, on_arrays, positional)
        )
    if not positional or not isinstance(selection := positional[0], Selection) or keywords.keys() - {"axis"}:
        return None
    if function is len:
        return python_number(count(out, selection))
    given = [*positional[1:], *keywords.values()] or [None]
    if function not in _REDUCTIONS or not (given == [None] or (type(given[0]) is int and given == [0])):
        return None
    rank = selection.values.rank if given == [None] else selection.mask.rank
    return _REDUCTIONS[function](out, selection, tuple(range(rank)))
