"""Iterators over the positions in a shape. Each is one flat range, which gets a loop for each axis."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence

import numpy as np

from polyopt.errors import SourceError
from polyopt.frontends.python.emit.emitter import Emitter
from polyopt.frontends.python.emit.extents import product, unravelled
from polyopt.frontends.python.emit.layouts import is_in_memory_order
from polyopt.frontends.python.emit.shapes import permuted, shape_from
from polyopt.frontends.python.functions.iteration import Iteration, item_at, iteration, watched
from polyopt.frontends.python.values.tensors import Tensor, Value, axis, known_integer, python_number, tensor
from polyopt.model.expr import ONE, ZERO, Expr, fill, op
from polyopt.model.linear import simplify


def _positions(
    out: Emitter, shape: Sequence[Expr], item: Callable[[Sequence[Expr]], Value], counts: bool = False
) -> Iteration:
    total = product(out, shape)
    digits = tuple(unravelled(out, axis(0), shape, total))

    def at(position: Expr) -> Value:
        return item([fill(digit, (position,)) for digit in digits])

    return Iteration(
        ZERO, total, 1, at, is_iterator=True, counts=len(shape) * (counts and ONE not in shape), digits=digits
    )


def _numbers(indices: Sequence[Expr]) -> Value:
    return tuple(map(python_number, indices))


def _ndindex(out: Emitter, /, *shape: Value) -> Value:
    spec = shape[0] if len(shape) == 1 and isinstance(shape[0], tuple) else shape
    return _positions(out, shape_from(out, spec), _numbers, counts=True)


def _ndenumerate(out: Emitter, /, arr: Value) -> Value:
    array = watched(out, tensor(arr))
    return _positions(out, array.shape, lambda at: (_numbers(at), item_at(out, array, at)), counts=True)


def _nditer(out: Emitter, /, op: Value, *, op_flags: Value = None, order: Value = "K") -> Value:
    """Its items are views of single elements, but unless they are written, numbers serve as well."""
    if isinstance(op, tuple) or order not in ("K", "C", "F"):
        raise SourceError('np.nditer takes one array, and the order "K", "C" or "F": use np.ndindex')
    array = tensor(op)
    if order == "F" or (order == "K" and not out.orders.is_row_major(array)):
        array = permuted(array, range(array.rank)[::-1])
    if order == "K":
        _require_memory_order(out, array)
    if op_flags is None or "readonly" in op_flags:
        array = watched(out, array)
        return _positions(out, array.shape, lambda at: item_at(out, array, at))
    view = watched(out, out.writable(array))
    return _positions(out, view.shape, lambda at: view.viewed(at, ()))


def _require_memory_order(out: Emitter, array: Tensor) -> None:
    why = 'np.nditer would follow the order of this array in memory: give it order="C"'
    if array.is_view:
        out.require(is_in_memory_order(out, array), why)
    elif not out.orders.is_row_major(array):
        raise SourceError(why)


def _product(out: Emitter, /, *iterables: Value, repeat: Value = 1) -> Value:
    iterables *= known_integer(repeat, "repeat")
    if all(isinstance(each, tuple) for each in iterables):
        return tuple(itertools.product(*iterables))
    parts = [iteration(out, each) for each in iterables]
    shape = [
        part.count if out.try_assume(op("ge", part.count, ZERO)) else simplify(op("max", part.count, ZERO))
        for part in parts
    ]
    return _positions(out, shape, lambda at: tuple(map(Iteration.nth, parts, at)))


FUNCTIONS: dict[object, Callable[..., Value]] = {
    np.ndindex: _ndindex,
    np.ndenumerate: _ndenumerate,
    np.nditer: _nditer,
    itertools.product: _product,
}
