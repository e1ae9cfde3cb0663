"""NumPy's functions that make arrays, and those that rearrange them."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial, reduce

import numpy as np

from polyopt.errors import SourceError
from polyopt.frontends.numpy.promotion import element_type
from polyopt.frontends.python.emit.emitter import Emitter
from polyopt.frontends.python.emit.integers import as_index, require_fit
from polyopt.frontends.python.emit.shapes import (
    axis_number,
    axis_numbers,
    broadcast_to,
    permuted,
    same_extent,
    shape_from,
    with_unit_axes,
)
from polyopt.frontends.python.emit.stores import Pending, store
from polyopt.frontends.python.functions.elementwise import as_type
from polyopt.frontends.python.functions.iteration import with_ranges_as_arrays
from polyopt.frontends.python.values.arithmetic import common_type
from polyopt.frontends.python.values.python_numbers import wrapped
from polyopt.frontends.python.values.tensors import (
    Tensor,
    Value,
    axes,
    axis,
    is_array,
    is_scalar,
    known_integer,
    python_number,
    tensor,
    typed,
)
from polyopt.model.dtypes import BOOL, DType
from polyopt.model.expr import ONE, ZERO, Expr, all_of, const, op, select
from polyopt.model.linear import simplify


def _type_or(spec: Value, default: DType) -> DType:
    return default if spec is None else element_type(spec)


def _made(out: Emitter, shape: tuple[Expr, ...], fill_value: Value, dtype: DType) -> Value:
    if not shape:
        raise SourceError("an array with no dimensions cannot be made: use a scalar")
    if fill_value is None:
        return Pending("scratch", dtype, shape, frozenset(), lambda target, update: None)
    value = tensor(fill_value)
    filling = typed(wrapped(value, dtype), value.shape) if value.dtype.is_float else as_type(dtype, value)
    require_fit(out, filling.expr)
    return broadcast_to(out, filling, shape)


def _filled(
    fill_value: Value, out: Emitter, /, shape: Value, dtype: Value = None, order: Value = "C"
) -> Value:
    _in_order(out, order)
    return _made(out, shape_from(out, shape), fill_value, _type_or(dtype, DType.FLOAT64))


def _filled_like(
    fill_value: Value, out: Emitter, /, a: Value, dtype: Value = None, *, shape: Value = None
) -> Value:
    model = tensor(a)
    out.orders.is_modelled |= not out.orders.is_row_major(model)
    extents = model.shape if shape is None else shape_from(out, shape)
    return _made(out, extents, fill_value, _type_or(dtype, model.dtype))


def _full(out: Emitter, /, shape: Value, fill_value: Value, dtype: Value = None) -> Value:
    return _filled(fill_value, out, shape, _type_or(dtype, tensor(fill_value).dtype))


def _full_like(out: Emitter, /, a: Value, fill_value: Value, dtype: Value = None) -> Value:
    return _filled_like(tensor(fill_value), out, a, dtype)


def _eye(out: Emitter, /, N: Value, M: Value = None, k: Value = 0, dtype: Value = None) -> Value:
    element = _type_or(dtype, DType.FLOAT64)
    on_diagonal = op("eq", axis(0) + as_index(out, k, "k"), axis(1))
    shape = shape_from(out, (N, N if M is None else M))
    return typed(select(on_diagonal, const(1, element), const(0, element)), shape)


def _triangle(comparison: str, out: Emitter, /, m: Value, k: Value = 0) -> Value:
    value = tensor(m)
    if value.rank < 2:
        raise SourceError("a triangle needs an array of two or more dimensions")
    inside = op(comparison, axis(value.rank - 1), axis(value.rank - 2) + as_index(out, k, "k"))
    return typed(select(inside, value.expr, const(0, value.dtype)), value.shape)


def _copy(out: Emitter, /, a: Value, dtype: Value = None) -> Value:
    a = with_ranges_as_arrays(out, a)
    return as_type(_type_or(dtype, tensor(a).dtype), a)


def _copy_method(out: Emitter, a: Value, /, order: Value = "C") -> Value:
    _in_order(out, order)
    return out.orders.in_row_major(_copy(out, a)) if order == "C" else _copy(out, a)


def as_array(out: Emitter, /, a: Value, dtype: Value = None) -> Value:
    return a if is_array(a) and _type_or(dtype, a.dtype) is a.dtype else _copy(out, a, dtype)


def _astype(out: Emitter, a: Value, /, dtype: Value, *, copy: Value = True) -> Value:
    return (_copy if known_integer(copy, "copy") else as_array)(out, a, dtype)


def _transpose(out: Emitter, /, a: Value, axes: Value = None) -> Value:
    value = tensor(a)
    return permuted(value, axis_numbers(axes, value.rank)[:: -1 if axes is None else 1])


def _swapaxes(out: Emitter, /, a: Value, axis1: Value, axis2: Value) -> Value:
    value = tensor(a)
    first, second = axis_number(axis1, value.rank), axis_number(axis2, value.rank)
    return permuted(value, [{first: second, second: first}.get(n, n) for n in range(value.rank)])


def _expand_dims(out: Emitter, /, a: Value, axis: Value) -> Value:
    value = tensor(a)
    return with_unit_axes(
        value, axis_numbers(axis, value.rank + (len(axis) if isinstance(axis, tuple) else 1))
    )


def _pad(
    out: Emitter, /, array: Value, pad_width: Value, mode: Value = "constant", *, constant_values: Value = 0
) -> Value:
    value = tensor(array)
    if mode not in ("constant", "edge") or not is_scalar(constant_values):
        raise SourceError('np.pad supports the modes "edge" and "constant", with one constant')
    inside, indices, extents = [], [], []
    for n, (extent, widths) in enumerate(zip(value.shape, _pad_widths(pad_width, value.rank), strict=True)):
        before, after = shape_from(out, widths)
        index = axis(n) - before
        inside += [op("ge", index, ZERO)] * (before != ZERO) + [op("lt", index, extent)] * (after != ZERO)
        is_clamped = mode == "edge" and (before, after) != (ZERO, ZERO)
        indices.append(op("min", op("max", index, ZERO), extent - 1) if is_clamped else index)
        extents.append(simplify(before + extent + after))
    outside = as_type(value.dtype, constant_values).expr
    return typed(
        value.at(indices) if mode == "edge" else select(all_of(*inside), value.at(indices), outside), extents
    )


def _pad_widths(spec: Value, rank: int) -> list[Value]:
    """Before and after, for each axis."""
    rows = spec if isinstance(spec, tuple) and spec and isinstance(spec[0], tuple) else (spec,)
    pairs = [row if isinstance(row, tuple) else (row,) for row in rows]
    if len(pairs) not in (1, rank) or any(len(pair) not in (1, 2) for pair in pairs):
        raise SourceError(f"the widths of np.pad do not suit an array of {rank} dimensions")
    return [(pair[0], pair[-1]) for pair in pairs] * (rank // len(pairs))


def concatenate(out: Emitter, arrays: Value, /, axis: Value = 0) -> Value:
    parts = _parts(arrays)
    along, dtype = axis_number(axis, parts[0].rank), common_type(parts)
    extents = list(parts[0].shape)
    extents[along] = simplify(reduce(operator.add, (part.shape[along] for part in parts)))
    for part in parts:
        for n in set(range(part.rank)) - {along}:
            same_extent(out, extents[n], part.shape[n], "the arrays to join differ in shape")

    def write(target: Tensor, update: str) -> None:
        start: Expr = ZERO
        for part in parts:
            indices = [
                position + start if n == along else position for n, position in enumerate(axes(part.rank))
            ]
            if (place := target.viewed(indices, part.shape)).expr != part.expr:
                store(out, place, part)
            start += part.shape[along]

    reads = frozenset().union(*(part.reads for part in parts))
    return Pending("joined", dtype, tuple(extents), reads, write, parts=() if along else tuple(parts))


def _stack(out: Emitter, /, arrays: Value, axis: Value = 0) -> Value:
    return concatenate(out, tuple(_expand_dims(out, part, axis) for part in _parts(arrays)), axis)


def _parts(arrays: Value) -> list[Tensor]:
    parts = [tensor(part) for part in arrays] if isinstance(arrays, tuple) else []
    if len({part.rank for part in parts}) != 1:
        raise SourceError("expected a tuple or a list of arrays of one rank")
    return parts


def _copyto(out: Emitter, /, dst: Value, src: Value, *, where: Value = None) -> None:
    if not is_array(dst):
        raise SourceError("only an array can be filled")
    target = out.writable(dst)
    if where is not None:
        mask, items = (
            broadcast_to(out, as_type(t, each), target.shape)
            for t, each in ((BOOL, where), (target.dtype, src))
        )
        src = typed(select(mask.expr, items.expr, target.expr), target.shape)
    store(out, target, src)


def _in_order(out: Emitter, order: Value) -> None:
    """Arrays are laid out as the optimiser likes. Their order in NumPy matters only to a reshape."""
    if order not in ("C", "F", "K", "A"):
        raise SourceError('the order must be "C", "F", "K" or "A"')
    out.orders.is_modelled |= order == "F"


def size(value: Tensor) -> Value:
    return python_number(reduce(operator.mul, value.shape, ONE))


def shape(value: Tensor) -> Value:
    return tuple(map(python_number, value.shape))


FUNCTIONS: dict[object, Callable[..., Value]] = {
    np.empty: partial(_filled, None),
    np.ndarray: partial(_filled, None),
    np.zeros: partial(_filled, 0),
    np.ones: partial(_filled, 1),
    np.full: _full,
    np.empty_like: partial(_filled_like, None),
    np.zeros_like: partial(_filled_like, 0),
    np.ones_like: partial(_filled_like, 1),
    np.full_like: _full_like,
    np.eye: _eye,
    np.identity: lambda out, /, n, dtype=None: _eye(out, n, dtype=dtype),
    np.tril: partial(_triangle, "le"),
    np.triu: partial(_triangle, "ge"),
    np.copy: lambda out, /, a, order="K": _copy_method(out, a, order),
    np.array: _copy,
    np.asarray: as_array,
    np.transpose: _transpose,
    np.swapaxes: _swapaxes,
    np.expand_dims: _expand_dims,
    np.pad: _pad,
    np.concatenate: concatenate,
    np.stack: _stack,
    np.copyto: _copyto,
    np.shape: lambda out, a, /: shape(tensor(a)),
    np.size: lambda out, a, /: size(tensor(a)),
    np.ndim: lambda out, a, /: tensor(a).rank,
}
# Methods whose parameters are not those of the function of the same name.
METHODS: dict[str, Callable[..., Value]] = {
    "astype": _astype,
    "fill": _copyto,
    "copy": _copy_method,
    "transpose": lambda out, a, first=None, /, *rest: _transpose(out, a, (first, *rest) if rest else first),
}
