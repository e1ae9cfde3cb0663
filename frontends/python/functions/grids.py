"""Ranges of numbers, grids of coordinates, and arrays side by side."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from polyopt.errors import SourceError
from polyopt.frontends.numpy.promotion import element_type, result_type
from polyopt.frontends.python.emit.emitter import Emitter
from polyopt.frontends.python.emit.extents import held, product, unravelled
from polyopt.frontends.python.emit.integers import as_index
from polyopt.frontends.python.emit.reshapes import in_one_axis
from polyopt.frontends.python.emit.shapes import permuted, reused, shape_from, with_unit_axes
from polyopt.frontends.python.emit.stores import computed
from polyopt.frontends.python.functions.arrays import as_array, concatenate
from polyopt.frontends.python.functions.elementwise import SCALAR_FUNCTIONS, as_type, folded, operate
from polyopt.frontends.python.functions.views import FUNCTIONS as VIEWS
from polyopt.frontends.python.values.tensors import (
    Tensor,
    Value,
    axis,
    is_number,
    is_scalar,
    known_integer,
    python_number,
    stacked,
    tensor,
    typed,
)
from polyopt.model.dtypes import INDEX, DType
from polyopt.model.expr import ONE, ZERO, Checked, Const, Expr, cast, op, select
from polyopt.model.linear import simplify

_UFUNCS = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide}


def _do(out: Emitter, name: str, left: Value, right: Value) -> Value:
    return operate(out, getattr(operator, name), _UFUNCS[name], [left, right])


def _call(out: Emitter, function: Callable[..., Value], x: Value) -> Value:
    return folded(function, [x]) if is_number(x) else SCALAR_FUNCTIONS[function](out, x)


def _is_integral(*numbers: Value) -> bool:
    if not all(map(is_scalar, numbers)):
        raise SourceError("the bounds and the step of a range must be numbers")
    return all(tensor(each).dtype.is_integer for each in numbers)


def _count(out: Emitter, start: Value, stop: Value, step: Value) -> Expr:
    """Of the numbers from `start` to before `stop`, if that is not negative."""
    if not _is_integral(start, stop, step):
        steps = _call(out, float, _do(out, "truediv", _do(out, "sub", stop, start), step))
        return held(out, tensor(_call(out, math.ceil, steps)).expr)
    first, end, stride = (held(out, as_index(out, each, "a bound")) for each in (start, stop, step))
    out.require(op("ne", stride, ZERO), "the step of a range cannot be zero", "division")
    if isinstance(stride, Const):
        return simplify(
            ((end - first if stride.value > 0 else first - end) + (abs(stride.value) - 1))
            // abs(stride.value)
        )
    return held(out, -((first - end) // stride))


def _arange(
    out: Emitter, /, start: Value = None, stop: Value = None, step: Value = None, dtype: Value = None
) -> Tensor:
    start, stop = (0, start) if stop is None else (0 if start is None else start, stop)
    step = 1 if step is None else step
    count = _count(out, start, stop, step)
    shape = [count if out.try_assume(op("ge", count, ZERO)) else op("max", count, ZERO)]
    if _is_integral(start, stop, step) and (dtype is None or not element_type(dtype).is_half):
        first, stride = (held(out, as_index(out, each, "a bound")) for each in (start, step))
        return typed(cast(first + axis(0) * stride, INDEX if dtype is None else element_type(dtype)), shape)
    # NumPy stores the first two numbers, and goes on by their difference.
    own = result_type([INDEX, *(tensor(each).dtype for each in (start, stop, step))])
    own = own if dtype is None else element_type(dtype)
    first, second = (as_type(own, each).expr for each in (start, _do(out, "add", start, step)))
    start, next_one = (cast(each, own.working) for each in (first, second))
    later = cast(start + cast(axis(0), own.working) * (next_one - start), own)
    return typed(select(op("eq", axis(0), ONE), second, later), shape)


def _on_axes(vectors: Sequence[Tensor], is_sparse: bool) -> tuple[Tensor, ...]:
    """Vector n along axis n of a grid."""
    shape = [vector.shape[0] for vector in vectors]
    return tuple(
        vector.viewed([axis(n)], [e if k == n or not is_sparse else ONE for k, e in enumerate(shape)]).read()
        for n, vector in enumerate(vectors)
    )


def _meshgrid(
    out: Emitter, /, *xi: Value, copy: Value = True, sparse: Value = False, indexing: Value = "xy"
) -> Value:
    if indexing not in ("xy", "ij") or not known_integer(copy, "copy"):
        raise SourceError('np.meshgrid takes the indexing "xy" or "ij", and makes copies')
    vectors = [reused(out, in_one_axis(out, tensor(as_array(out, x)))) for x in xi]
    grids = _on_axes(vectors, bool(known_integer(sparse, "sparse")))
    if indexing == "ij" or len(grids) < 2:
        return grids
    return tuple(permuted(grid, [1, 0, *range(2, len(grids))]) for grid in grids)


def _indices(out: Emitter, /, dimensions: Value, dtype: Value = int, sparse: Value = False) -> Value:
    vectors = [typed(cast(axis(0), element_type(dtype)), [n]) for n in shape_from(out, dimensions)]
    return _on_axes(vectors, True) if known_integer(sparse, "sparse") else stacked(_on_axes(vectors, False))


def _is_count(step: Value) -> bool:
    """A step such as `50j` is a number of points, the last of which is the stop."""
    return isinstance(step, complex) or (isinstance(step, Tensor) and step.dtype.numpy.kind == "c")


def _grid_axis(out: Emitter, part: slice, dtype: DType) -> Tensor:
    start, step = 0 if part.start is None else part.start, 1 if part.step is None else part.step
    if _is_count(step):
        points = _call(out, int, abs(step) if isinstance(step, complex) else _call(out, abs, step))
        (count,) = shape_from(out, points)
        gaps = python_number(simplify(select(op("eq", count, ONE), ONE, count - 1)))
        step = _do(out, "truediv", as_type(dtype, _do(out, "sub", part.stop, start)), gaps)
    else:
        (count,) = shape_from(out, python_number(_count(out, start, part.stop, step)))
    first, stride = (as_type(dtype, each).expr for each in (start, step))
    return typed(cast(axis(0), dtype) * stride + first, [count])


def _grid(is_sparse: bool, out: Emitter, key: Value) -> Value:
    parts = key if isinstance(key, tuple) else (key,)
    if not all(isinstance(part, slice) and part.stop is not None for part in parts):
        raise SourceError("a grid takes a slice with an end for each axis")
    if not isinstance(key, tuple) and not _is_count(key.step):
        return _arange(out, key.start, key.stop, key.step)
    numbers = [each for part in parts for each in (part.start, part.stop, part.step) if each is not None]
    dtype = DType.FLOAT64 if any(map(_is_count, numbers)) or not _is_integral(*numbers) else INDEX
    grids = _on_axes([_grid_axis(out, part, dtype) for part in parts], is_sparse)
    return grids[0] if not isinstance(key, tuple) else grids if is_sparse else stacked(grids)


def _ix(out: Emitter, /, *args: Value) -> Value:
    vectors = [tensor(each) for each in args]
    if not all(vector.rank == 1 and vector.dtype.is_integer for vector in vectors):
        raise SourceError("np.ix_ takes vectors of integers")
    return _on_axes(vectors, True)


def _unravel_index(out: Emitter, /, indices: Value, shape: Value) -> Value:
    given, extents = as_type(INDEX, indices), shape_from(out, shape)
    total = product(out, extents)
    position = Checked(given.expr, total, False, "the shape", out.location)
    return tuple(typed(index, given.shape) for index in unravelled(out, position, extents, total))


def _joined(rank: int, along: int, out: Emitter, /, tup: Value) -> Value:
    parts = tuple(VIEWS[getattr(np, f"atleast_{rank}d")](out, part) for part in _sequence(tup))
    return concatenate(out, parts, min(along, parts[0].rank - 1))


def _column_stack(out: Emitter, /, tup: Value) -> Value:
    parts = (tensor(as_array(out, part)) for part in _sequence(tup))
    return concatenate(out, tuple(with_unit_axes(part, range(part.rank, 2)) for part in parts), 1)


def _sequence(arrays: Value) -> tuple[Value, ...]:
    if not (isinstance(arrays, tuple) and arrays):
        raise SourceError("expected a tuple or a list of arrays")
    return arrays


def _append(out: Emitter, /, arr: Value, values: Value, axis: Value = None) -> Value:
    parts = [tensor(as_array(out, each)) for each in (arr, values)]
    return concatenate(out, tuple(in_one_axis(out, p) if axis is None else p for p in parts), axis or 0)


def _block(out: Emitter, /, arrays: Value) -> Value:
    depth, first = 0, arrays
    while isinstance(first, tuple):
        depth, first = depth + 1, _sequence(first)[0]
    rank = max(depth, *(tensor(each).rank for each in _leaves(arrays, depth)))

    def joined(value: Value, level: int) -> Value:
        if level == depth:
            return with_unit_axes(leaf := tensor(as_array(out, value)), range(rank - leaf.rank))
        parts = tuple(computed(out, joined(each, level + 1)) for each in value)
        return concatenate(out, parts, level - depth)

    return joined(arrays, 0) if depth else tensor(arrays).read()


def _leaves(value: Value, depth: int) -> list[Value]:
    if isinstance(value, tuple) != bool(depth):
        raise SourceError("the lists of np.block must all be nested equally deep")
    return [leaf for each in _sequence(value) for leaf in _leaves(each, depth - 1)] if depth else [value]


def _along_rows(out: Emitter, key: Value) -> Value:
    """`np.r_`, in which a number takes the type of the arrays."""
    items = (_grid(False, out, p) if isinstance(p, slice) else tensor(p) for p in _parts(key))
    parts = tuple(with_unit_axes(item, range(item.rank, 1)) for item in items)
    return computed(out, concatenate(out, parts))


def _parts(key: Value) -> tuple[Value, ...]:
    return key if type(key) is tuple else (key,)


FUNCTIONS: dict[object, Callable[..., Value]] = {
    np.arange: _arange,
    np.meshgrid: _meshgrid,
    np.indices: _indices,
    np.ix_: _ix,
    np.unravel_index: _unravel_index,
    np.hstack: partial(_joined, 1, 1),
    np.vstack: partial(_joined, 2, 0),
    np.dstack: partial(_joined, 3, 2),
    np.column_stack: _column_stack,
    np.block: _block,
    np.append: _append,
}
# NumPy's objects that are subscripted in place of a call, by their ids.
SUBSCRIPTED: dict[int, Callable[[Emitter, Value], Value]] = {
    id(np.mgrid): partial(_grid, False),
    id(np.ogrid): partial(_grid, True),
    id(np.r_): _along_rows,
    id(np.c_): lambda out, key: _column_stack(out, _parts(key)),
    id(np.s_): lambda out, key: key,
}
