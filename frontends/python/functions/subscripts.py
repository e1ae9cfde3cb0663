"""NumPy's functions that read or write through arrays of subscripts, and the methods of ufuncs."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from polyopt.errors import SourceError
from polyopt.frontends.numpy.promotion import element_type
from polyopt.frontends.python.emit.emitter import Emitter
from polyopt.frontends.python.emit.indexing import element
from polyopt.frontends.python.emit.reshapes import in_one_axis
from polyopt.frontends.python.emit.scatters import Scatter, aligned, assign, emit_each, target
from polyopt.frontends.python.emit.shapes import axis_number, axis_numbers, broadcast_to, with_unit_axes
from polyopt.frontends.python.emit.stores import Pending, computed, store
from polyopt.frontends.python.functions.elementwise import as_type, call_ufunc, folded, stored_in_out
from polyopt.frontends.python.functions.reductions import FUNCTIONS as REDUCTIONS
from polyopt.frontends.python.functions.views import cycled
from polyopt.frontends.python.values.arithmetic import apply
from polyopt.frontends.python.values.tensors import (
    Tensor,
    Value,
    axis,
    is_array,
    known_integer,
    tensor,
    typed,
)
from polyopt.model.dtypes import INDEX, DType
from polyopt.model.expr import ONE, TRUE, ZERO, Expr, op

_NAMED: dict[np.ufunc, Callable[..., Value]] = {
    np.add: np.sum,
    np.multiply: np.prod,
    np.maximum: np.max,
    np.minimum: np.min,
    np.logical_or: np.any,
    np.logical_and: np.all,
}


def _in_mode(indices: Value, extent: Expr, mode: Value) -> Value:
    if mode == "raise":
        return indices
    if mode not in ("wrap", "clip") or not tensor(indices).dtype.is_integer:
        raise SourceError('the subscripts must be integers, and the mode "raise", "wrap" or "clip"')
    given = as_type(INDEX, indices)
    clipped = op("max", op("min", given.expr, extent - 1), ZERO)
    return typed(given.expr % extent if mode == "wrap" else clipped, given.shape)


def _take(
    emitter: Emitter,
    /,
    a: Value,
    indices: Value,
    axis: Value = None,
    out: Value = None,
    mode: Value = "raise",
) -> Value:
    value = in_one_axis(emitter, tensor(a)) if axis is None else tensor(a)
    along = axis_number(axis or 0, value.rank)
    key = (*[slice(None)] * along, _in_mode(tensor(indices), value.shape[along], mode))
    return stored_in_out(emitter, element(emitter, value, key).read(), out)


def _writable(out: Emitter, a: Value) -> Tensor:
    if not is_array(a):
        raise SourceError("only an array can be assigned to")
    return out.writable(a)


def _store_at(out: Emitter, base: Tensor, key: Value, values: Value) -> None:
    if isinstance(place := target(out, base, key), Scatter):
        assign(out, place, aligned(out, place, values))
    else:
        store(out, place, values)


def _put(out: Emitter, /, a: Value, ind: Value, v: Value, mode: Value = "raise") -> None:
    flat, positions = in_one_axis(out, _writable(out, a)), in_one_axis(out, as_type(INDEX, ind))
    _store_at(out, flat, _in_mode(positions, flat.shape[0], mode), cycled(out, v, positions.shape[0]))


def _along_axis(out: Emitter, array: Tensor, indices: Value, spec: Value) -> tuple[Tensor, Value]:
    """The array and its key: the indices, with every position along each other axis."""
    array = in_one_axis(out, array) if spec is None else array
    along, given = axis_number(spec or 0, array.rank), tensor(indices)
    if given.rank != array.rank:
        raise SourceError("the subscripts must have as many dimensions as the array")
    shapes = ([e if k == n else ONE for k, e in enumerate(array.shape)] for n in range(array.rank))
    return array, tuple(given if n == along else typed(axis(n), shape) for n, shape in enumerate(shapes))


def _take_along_axis(out: Emitter, /, arr: Value, indices: Value, axis: Value = -1) -> Value:
    return element(out, *_along_axis(out, tensor(arr), indices, axis))


def _put_along_axis(out: Emitter, /, arr: Value, indices: Value, values: Value, axis: Value) -> None:
    _store_at(out, *_along_axis(out, _writable(out, arr), indices, axis), values)


def _at(ufunc: np.ufunc, out: Emitter, a: Value, indices: Value, /, *operands: Value) -> None:
    """Unlike `a[indices] += b`, it updates an element once for each time that it is named."""
    place = target(out, base := _writable(out, a), indices)
    place = place if isinstance(place, Scatter) else Scatter(place)
    if place.mask and out.may_overlap(place.mask.reads, base.reads):
        place = replace(place, mask=out.to_temporary(place.mask, "staged"))
    view, others = place.view, []
    for operand in operands:
        items = tensor(aligned(out, place, as_type(tensor(operand).dtype, operand)))
        items = out.to_temporary(items, "staged") if out.may_overlap(items.reads, base.reads) else items
        others.append(broadcast_to(out, items, view.shape))
    result = as_type(view.dtype, call_ufunc(ufunc, out, view.read(), *others))
    emit_each(out, place, result)


def _items(method: Callable[..., Value], a: Value, dtype: Value) -> Tensor:
    """In the type that NumPy combines them in."""
    sample = np.ones(2, tensor(a).dtype.numpy)
    return as_type(DType.of(folded(method, [sample]).dtype) if dtype is None else element_type(dtype), a)


def _step(ufunc: np.ufunc, state: Expr, item: Expr) -> Expr:
    return as_type(state.dtype, apply(ufunc, [typed(state), typed(item)])).expr


def _reduce(
    ufunc: np.ufunc,
    emitter: Emitter,
    /,
    array: Value,
    axis: Value = 0,
    dtype: Value = None,
    out: Value = None,
    keepdims: Value = False,
    initial: Value = None,
) -> Value:
    items = _items(ufunc.reduce, array, dtype)
    reduced = axis_numbers(axis, items.rank)
    if ufunc in _NAMED and initial is None:
        result = as_type(items.dtype, computed(emitter, REDUCTIONS[_NAMED[ufunc]](emitter, items, axis)))
    elif ufunc in (np.add, np.multiply) and items.dtype.is_half:
        wide, first = as_type(items.dtype.working, items), as_type(items.dtype, initial)
        result = as_type(items.dtype, _folded_along(emitter, ufunc, wide, reduced, first))
    else:
        folded(partial(ufunc.reduce, axis=tuple(reduced)), [np.ones([1] * items.rank, items.dtype.numpy)])
        result = _folded_along(emitter, ufunc, items, reduced, initial)
    result = with_unit_axes(result, reduced) if known_integer(keepdims, "keepdims") else result
    return stored_in_out(emitter, result, out)


def _folded_along(out: Emitter, ufunc: np.ufunc, items: Tensor, reduced: list[int], initial: Value) -> Tensor:
    if initial is None and ufunc.identity is not None:
        initial = ufunc.reduce(np.ones(0, items.dtype.numpy))
    kept = [n for n in range(items.rank) if n not in reduced]
    result = out.allocate("total", items.dtype, [items.shape[n] for n in kept])
    for n in reduced if initial is None else ():
        out.require(op("gt", items.shape[n], ZERO), f"the {ufunc.__name__} of an empty array is not defined")

    def item(outer: tuple[Expr, ...], inner: tuple[Expr, ...]) -> Expr:
        places = dict(zip([*kept, *reduced], [*outer, *inner], strict=True))
        return items.at([places[n] for n in range(items.rank)])

    with out.nest(result.shape) as outer:
        state, corner = result.at(outer), (ZERO,) * len(reduced)
        out.emit(
            [state], [item(outer, corner) if initial is None else as_type(items.dtype, initial).expr], "init"
        )
        with out.nest([items.shape[n] for n in reduced]) as inner:
            is_new = op("gt", sum(inner, ZERO), ZERO) if initial is None else TRUE
            with out.builder.condition(is_new, out.location):
                out.emit([state], [_step(ufunc, state, item(outer, inner))], "update")
    return result if kept else result.read()


def _accumulate(
    ufunc: np.ufunc,
    emitter: Emitter,
    /,
    array: Value,
    axis: Value = 0,
    dtype: Value = None,
    out: Value = None,
) -> Value:
    items = _items(ufunc.accumulate, array, dtype)
    along = axis_number(axis, items.rank)

    def write(result: Tensor, update: str) -> None:
        with emitter.nest(items.shape) as position:
            previous = result.at([p - 1 if n == along else p for n, p in enumerate(position)])
            for is_first in emitter.cases(op("eq", position[along], ZERO)):
                value = items.at(position) if is_first else _step(ufunc, previous, items.at(position))
                emitter.emit([result.at(position)], [value], "init" if is_first else "update")

    return stored_in_out(emitter, Pending("running", items.dtype, items.shape, items.reads, write), out)


_UFUNCS = [each for each in vars(np).values() if isinstance(each, np.ufunc) and not each.signature]

FUNCTIONS: dict[object, Callable[..., Value]] = {
    np.take: _take,
    np.put: _put,
    np.take_along_axis: _take_along_axis,
    np.put_along_axis: _put_along_axis,
    **{ufunc.at: partial(_at, ufunc) for ufunc in _UFUNCS if ufunc.nout == 1},
    **{ufunc.reduce: partial(_reduce, ufunc) for ufunc in _UFUNCS if (ufunc.nin, ufunc.nout) == (2, 1)},
    **{
        ufunc.accumulate: partial(_accumulate, ufunc)
        for ufunc in _UFUNCS
        if (ufunc.nin, ufunc.nout) == (2, 1)
    },
}
