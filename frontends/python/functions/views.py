"""NumPy's functions that give an array's elements under other axes, most of them as a view."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from itertools import pairwise

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from polyopt.errors import SourceError
from polyopt.frontends.python.emit.emitter import Emitter
from polyopt.frontends.python.emit.extents import held, is_unit, product
from polyopt.frontends.python.emit.indexing import Flat, subscripted
from polyopt.frontends.python.emit.integers import as_index
from polyopt.frontends.python.emit.reshapes import contiguous, in_one_axis, ravelled, reshaped
from polyopt.frontends.python.emit.shapes import (
    axis_number,
    axis_numbers,
    broadcast,
    permuted,
    reused,
    same_extent,
    shape_from,
    spread,
    with_unit_axes,
)
from polyopt.frontends.python.emit.stores import store
from polyopt.frontends.python.functions.arrays import as_array
from polyopt.frontends.python.values.tensors import (
    FixedList,
    Tensor,
    Value,
    axes,
    axis,
    known_integer,
    python_number,
    tensor,
    typed,
)
from polyopt.model.expr import ONE, ZERO, Expr, all_of, const, negation, op, select
from polyopt.model.linear import simplify


def _reversed_axes(value: Tensor) -> Tensor:
    return permuted(value, range(value.rank)[::-1])


def _in_order(order: Value, change: Callable[[Tensor], Tensor], a: Value) -> Tensor:
    """Fortran's order is C's with the axes reversed."""
    if order not in ("C", "F"):
        raise SourceError('the order must be "C" or "F"')
    value = tensor(a)
    return change(value) if order == "C" else _reversed_axes(change(_reversed_axes(value)))


def _reshape(
    out: Emitter,
    a: Value,
    /,
    shape: Value = None,
    order: Value = "C",
    *,
    newshape: Value = None,
    copy: Value = None,
) -> Value:
    spec = newshape if shape is None else shape
    spec = spec[::-1] if order == "F" and isinstance(spec, tuple) else spec
    copies = None if copy is None else bool(known_integer(copy, "copy"))
    return _in_order(order, lambda value: reshaped(out, value, spec, copies), a)


def _ravel(out: Emitter, /, a: Value, order: Value = "C") -> Tensor:
    return _in_order(order, partial(ravelled, out), a)


def _flatten(out: Emitter, a: Value, /, order: Value = "C") -> Tensor:
    return _in_order(order, partial(in_one_axis, out), a).read()


def flat(out: Emitter, value: Tensor) -> Tensor:
    return Flat(**{name: getattr(in_one_axis(out, value), name) for name in Tensor.__dataclass_fields__})


def _contiguous(order: str, out: Emitter, /, a: Value, dtype: Value = None) -> Value:
    return _in_order(order, partial(contiguous, out), _at_least(1, out, as_array(out, a, dtype)))


def _squeeze(out: Emitter, /, a: Value, axis: Value = None) -> Value:
    value = tensor(a)
    dropped = [n for n in axis_numbers(axis, value.rank) if axis is not None or value.shape[n] == ONE]
    kept = [n for n in range(value.rank) if n not in dropped]
    for n in dropped:
        same_extent(out, value.shape[n], ONE, "only an axis of one element can be squeezed out")
    for is_long in (negation(is_unit(value.shape[n])) for n in kept if axis is None):
        if out.general or not out.builder.is_of_sizes(is_long):
            out.require(is_long, "the rank of this array would depend on the sizes: give squeeze an axis")
        elif not out.builder.holds(is_long):
            out.builder.conditions.append(is_long)  # as it is written, a call gets code for its extent of 1
    indices = [axes(value.rank)[kept.index(n)] if n in kept else ZERO for n in range(value.rank)]
    result = value.viewed(indices, [value.shape[n] for n in kept])
    return result if kept else result.read()


def _at_least(rank: int, out: Emitter, /, *arrays: Value) -> Value:
    added = {(1, 0): [0], (2, 0): [0, 1], (2, 1): [0], (3, 0): [0, 1, 2], (3, 1): [0, 2], (3, 2): [2]}
    values = (tensor(as_array(out, each)) for each in arrays)
    results = tuple(with_unit_axes(value, added.get((rank, value.rank), [])) for value in values)
    return results[0] if len(results) == 1 else results


def moveaxis(out: Emitter, /, a: Value, source: Value, destination: Value) -> Tensor:
    value = tensor(a)
    moved, places = (axis_numbers(spec, value.rank) for spec in (source, destination))
    if len(moved) != len(places):
        raise SourceError("np.moveaxis takes as many destinations as sources")
    order = [n for n in range(value.rank) if n not in moved]
    for place, n in sorted(zip(places, moved, strict=True)):
        order.insert(place, n)
    return permuted(value, order)


def _flip(out: Emitter, /, m: Value, axis: Value = None) -> Tensor:
    value = tensor(m)
    flipped = axis_numbers(axis, value.rank)
    return subscripted(
        out, value, tuple(slice(None, None, -1 if n in flipped else 1) for n in range(value.rank))
    )


def _rot90(out: Emitter, /, m: Value, k: Value = 1, axes: Value = (0, 1)) -> Value:
    value = tensor(m)
    if len(plane := axis_numbers(axes, value.rank)) != 2:
        raise SourceError("np.rot90 takes two axes")
    for _ in range(known_integer(k, "the number of turns") % 4):
        value = moveaxis(out, _flip(out, value, plane[1]), tuple(plane), tuple(plane[::-1]))
    return value


def _broadcast_to(out: Emitter, /, array: Value, shape: Value) -> Value:
    value, extents = tensor(as_array(out, array)), shape_from(out, shape)
    if value.rank > len(extents):
        raise SourceError("an array cannot be broadcast to fewer axes")
    return spread(out, value, extents, checks=True)


def _diagonal(out: Emitter, /, a: Value, offset: Value = 0, axis1: Value = 0, axis2: Value = 1) -> Tensor:
    value = moveaxis(out, a, (axis1, axis2), (-2, -1))
    down, right = _corner(out, offset)
    *others, rows, columns = value.shape
    length = op("min", rows - down, columns - right)
    length = length if out.try_assume(op("ge", length, ZERO)) else op("max", length, ZERO)
    along = axis(len(others))
    return value.viewed([*axes(len(others)), along + down, along + right], [*others, simplify(length)])


def _corner(out: Emitter, offset: Value) -> tuple[Expr, Expr]:
    """The row and the column at which a diagonal begins."""
    k = held(out, as_index(out, offset, "the offset of a diagonal"))
    return simplify(op("max", -k, ZERO)), simplify(op("max", k, ZERO))


def _diag(out: Emitter, /, v: Value, k: Value = 0) -> Value:
    value = tensor(v)
    if value.rank == 2:
        return _diagonal(out, value, k)
    if value.rank != 1:
        raise SourceError("np.diag takes an array of one or two dimensions")
    down, right = _corner(out, k)
    is_on = op("eq", axis(0) - down, axis(1) - right)
    side = simplify(value.shape[0] + down + right)
    return typed(select(is_on, value.at([axis(0) - down]), const(0, value.dtype)), [side, side])


def _fill_diagonal(out: Emitter, /, a: Value, val: Value) -> None:
    value = out.writable(tensor(a))
    if value.rank < 2:
        raise SourceError("np.fill_diagonal takes an array of two or more dimensions")
    for extent in value.shape[1:] if value.rank > 2 else ():
        same_extent(out, value.shape[0], extent, "all the axes must have one extent")
    length = simplify(op("min", *value.shape[:2]))
    store(out, value.viewed([axis(0)] * value.rank, [length]), cycled(out, val, length))


def cycled(out: Emitter, values: Value, count: Expr) -> Value:
    """The values in one axis, cut or repeated to make `count` of them."""
    if not (items := tensor(values)).shape:
        return values
    items = in_one_axis(out, items)
    if out.try_assume(op("le", count, items.shape[0])):
        return items.viewed([axis(0)], [count]).read()
    out.require(op("or", op("gt", items.shape[0], ZERO), op("eq", count, ZERO)), "there are no values")
    return items.viewed([axis(0) % items.shape[0]], [count]).read()


def _sliding_windows(out: Emitter, /, x: Value, window_shape: Value, axis: Value = None) -> Value:
    value, widths = tensor(x), shape_from(out, window_shape)
    given = axis if isinstance(axis, tuple) else tuple(range(value.rank)) if axis is None else (axis,)
    if len(given) != len(widths):
        raise SourceError("a window needs one extent for each axis along which it slides")
    slots = axes(value.rank + len(widths))
    indices, shape = list(slots[: value.rank]), list(value.shape)
    for each, width, slot in zip(given, widths, slots[value.rank :], strict=True):
        n = axis_number(each, value.rank)
        out.require(op("le", width, shape[n]), "a window cannot be larger than its array")
        indices[n], shape[n] = indices[n] + slot, simplify(shape[n] - width + 1)
    return value.viewed(indices, [*shape, *widths])


def _repeated(out: Emitter, value: Tensor, counts: list[Expr], is_inner: bool) -> Tensor:
    """Each axis gets another beside it, which it is broadcast along and then merged with."""
    wide = with_unit_axes(reused(out, value), [2 * n + is_inner for n in range(value.rank)])
    pairs = [(own, count)[:: 1 if is_inner else -1] for own, count in zip(value.shape, counts, strict=True)]
    wide = spread(out, wide.read(), [extent for pair in pairs for extent in pair], checks=False)
    return reshaped(out, wide, tuple(python_number(product(out, pair)) for pair in pairs), copy=True)


def repeat_all(out: Emitter, /, a: Value, repeats: Value, axis: Value = None) -> Value:
    value = tensor(as_array(out, a))
    value = in_one_axis(out, value) if axis is None else value
    along = axis_number(axis or 0, value.rank)
    (count,) = shape_from(out, repeats)
    return _repeated(out, value, [count if n == along else ONE for n in range(value.rank)], True)


def _tile(out: Emitter, /, A: Value, reps: Value) -> Value:
    value, counts = tensor(as_array(out, A)), shape_from(out, reps)
    value = with_unit_axes(value, range(len(counts) - value.rank))
    return _repeated(out, value, [*[ONE] * (value.rank - len(counts)), *counts], False)


def _resize(out: Emitter, /, a: Value, new_shape: Value) -> Value:
    total = product(out, shape_from(out, new_shape))
    return reshaped(out, cycled(out, in_one_axis(out, tensor(as_array(out, a))), total), new_shape, copy=True)


def _roll(out: Emitter, /, a: Value, shift: Value, axis: Value = None) -> Value:
    value = tensor(a)
    if axis is None and value.rank != 1:
        rolled = _roll(out, in_one_axis(out, value), shift, 0)
        return reshaped(out, rolled, tuple(map(python_number, value.shape)), copy=True)
    shifts, along = (each if isinstance(each, tuple) else (each,) for each in (shift, axis or 0))
    count = max(len(shifts), len(along))
    if {len(shifts), len(along)} - {1, count}:
        raise SourceError("np.roll takes as many shifts as axes")
    for offset, n in zip(shifts * (count // len(shifts)), along * (count // len(along)), strict=True):
        value = _rolled(out, value, as_index(out, offset, "the shift"), axis_number(n, value.rank))
    return value


def _rolled(out: Emitter, value: Tensor, shift: Expr, along: int) -> Tensor:
    indices, extent = list(axes(value.rank)), value.shape[along]
    period = op("max", extent, ONE)
    offset = out.builder.affine(shift, out.location) or out.let(
        shift % period, "shift", lambda n: all_of(op("ge", n, ZERO), op("lt", n, period))
    )
    source = indices[along] - offset
    if out.try_assume(op("le", op("abs", offset), extent)):
        below, above = op("lt", source, ZERO), op("ge", source, extent)
        wrapped = (
            source if out.builder.holds(op("ge", offset, ZERO)) else select(above, source - extent, source)
        )
        indices[along] = (
            wrapped if out.builder.holds(op("le", offset, ZERO)) else select(below, source + extent, wrapped)
        )
    else:
        indices[along] = source % extent
    return value.viewed(indices, value.shape).read()


def _split(is_even: bool, out: Emitter, /, ary: Value, indices_or_sections: Value, axis: Value = 0) -> Value:
    value, cuts = tensor(ary), indices_or_sections
    along = axis_number(axis, value.rank)
    if not isinstance(cuts, tuple):
        if (count := known_integer(cuts, "the number of parts")) < 1:
            raise SourceError("the number of parts must be at least 1")
        least, longer = value.shape[along] // count, value.shape[along] % count
        if is_even:
            out.require(op("eq", longer, ZERO), "the array cannot be split into equal parts")
        extra = [ZERO if is_even else op("min", longer, const(n)) for n in range(count)]
        cuts = tuple(python_number(simplify(least * n + extra[n])) for n in range(1, count))
    keys = ((*[slice(None)] * along, slice(*ends)) for ends in pairwise((None, *cuts, None)))
    return FixedList(subscripted(out, value, key) for key in keys)


def _broadcast_arrays(out: Emitter, /, *args: Value) -> Value:
    values = [tensor(as_array(out, each)) for each in args]
    shape = broadcast(out, values)[0].shape
    return tuple(spread(out, value, shape, checks=False) for value in values)


FUNCTIONS: dict[object, Callable[..., Value]] = {
    np.reshape: _reshape,
    np.ravel: _ravel,
    np.ascontiguousarray: partial(_contiguous, "C"),
    np.asfortranarray: partial(_contiguous, "F"),
    np.squeeze: _squeeze,
    np.atleast_1d: partial(_at_least, 1),
    np.atleast_2d: partial(_at_least, 2),
    np.atleast_3d: partial(_at_least, 3),
    np.moveaxis: moveaxis,
    np.flip: _flip,
    np.flipud: lambda out, /, m: _flip(out, m, 0),
    np.fliplr: lambda out, /, m: _flip(out, m, 1),
    np.rot90: _rot90,
    np.broadcast_to: _broadcast_to,
    np.diagonal: _diagonal,
    np.diag: _diag,
    np.fill_diagonal: _fill_diagonal,
    sliding_window_view: _sliding_windows,
    np.resize: _resize,
    np.roll: _roll,
    np.split: partial(_split, True),
    np.array_split: partial(_split, False),
    np.vsplit: lambda out, /, ary, indices_or_sections: _split(True, out, ary, indices_or_sections),
    np.broadcast_arrays: _broadcast_arrays,
    np.tile: _tile,
}
METHODS: dict[str, Callable[..., Value]] = {
    "reshape": lambda out, a, first, /, *rest, order="C", copy=None: _reshape(
        out, a, (first, *rest) if rest else first, order, copy=copy
    ),
    "flatten": _flatten,
}
