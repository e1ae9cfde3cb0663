"""Matrix products and their kin: a broadcast product, summed along some axes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Literal

import numpy as np

from polyopt.errors import SourceError
from polyopt.frontends.numpy import contractions
from polyopt.frontends.numpy.contractions import Contraction
from polyopt.frontends.numpy.promotion import element_type, matmul_type, result_type
from polyopt.frontends.python.emit.emitter import Emitter
from polyopt.frontends.python.emit.reshapes import in_one_axis
from polyopt.frontends.python.emit.shapes import axis_number, broadcast, same_extent
from polyopt.frontends.python.emit.stores import computed
from polyopt.frontends.python.functions.elementwise import as_type, call_ufunc, stored_in_out
from polyopt.frontends.python.functions.reductions import FUNCTIONS as REDUCTIONS
from polyopt.frontends.python.functions.reductions import reduction, rounded_to
from polyopt.frontends.python.values.arithmetic import apply
from polyopt.frontends.python.values.tensors import Tensor, Value, axis, known_integer, tensor
from polyopt.model.expr import ONE, Expr, op
from polyopt.model.linear import simplify


def _contract(out: Emitter, operands: Sequence[Tensor], form: Contraction) -> Value:
    order = [*form.result, *form.summed]
    dtype = result_type(operand.dtype for operand in operands)
    working = dtype.working if form.summed else dtype
    factors = [
        _aligned(out, as_type(working, as_type(dtype, operand)), labels, order)
        for operand, labels in zip(operands, form.operands, strict=True)
    ]
    items = reduce(lambda left, right: apply(np.multiply, [left, right]), broadcast(out, factors))
    summed = range(len(form.result), len(order))
    return rounded_to(out, dtype, reduction(out, "sum", items, summed, name="product")) if summed else items


def _aligned(out: Emitter, operand: Tensor, labels: Sequence[str], order: Sequence[str]) -> Tensor:
    """The operand with an axis for each label in `order`. One that it lacks has extent 1."""
    extents: dict[str, Expr] = {}
    for label, extent in zip(labels, operand.shape, strict=True):
        extents[label] = same_extent(out, extents.get(label, extent), extent, "a diagonal is not square")
    indices = [axis(order.index(label)) for label in labels]
    return operand.viewed(indices, [extents.get(label, ONE) for label in order])


def _product(
    form_for: Callable[[int, int], Contraction], emitter: Emitter, /, a: Value, b: Value, out: Value = None
) -> Value:
    """Unlike einsum, `matmul` and `dot` never broadcast the axis that they sum."""
    left, right = tensor(a), tensor(b)
    form = form_for(left.rank, right.rank)
    for label in form.summed:
        m, n = (labels.index(label) for labels in form.operands)
        extent = same_extent(
            emitter, left.shape[m], right.shape[n], "the inner dimensions of a product differ"
        )
        left = Tensor(left.expr, left.kinds, (*left.shape[:m], extent, *left.shape[m + 1 :]))
        right = Tensor(right.expr, right.kinds, (*right.shape[:n], extent, *right.shape[n + 1 :]))
    return stored_in_out(emitter, _contract(emitter, [left, right], form), out)


def _in_type(
    dtype: Value, operands: Sequence[Value], casting: Literal["safe", "same_kind"]
) -> Sequence[Value]:
    """The operands of a product that is asked to work in `dtype`."""
    if dtype is None:
        return operands
    wanted = element_type(dtype)
    for source in (tensor(operand).dtype for operand in operands):
        if not np.can_cast(source.numpy, wanted.numpy, casting):
            raise SourceError(f"NumPy does not convert {source} to {wanted} for this product: use astype")
    return [as_type(wanted, operand) for operand in operands]


def matmul(emitter: Emitter, x1: Value, x2: Value, /, out: Value = None, *, dtype: Value = None) -> Value:
    x1, x2 = _in_type(dtype, (x1, x2), "same_kind")
    common = matmul_type(tensor(x1).dtype, tensor(x2).dtype)
    return _product(contractions.matmul, emitter, as_type(common, x1), as_type(common, x2), out)


def _multi_dot(emitter: Emitter, /, arrays: Value, *, out: Value = None) -> Value:
    """The optimiser chooses the order. Without it, a vector at the end goes first."""
    if not isinstance(arrays, tuple) or len(arrays) < 2:
        raise SourceError("np.linalg.multi_dot takes a list of at least two arrays")
    factors = [tensor(each) for each in arrays]
    if len(factors) > 2 and any(
        f.rank != 2 and (f.rank != 1 or 0 < n < len(factors) - 1) for n, f in enumerate(factors)
    ):
        raise SourceError("np.linalg.multi_dot takes matrices, and a vector only at either end")
    while len(factors) > 2:
        n = len(factors) - 2 if factors[-1].rank == 1 else 0
        pair = _product(contractions.dot, emitter, factors[n], factors[n + 1])
        factors[n : n + 2] = [tensor(computed(emitter, pair))]
    return _product(contractions.dot, emitter, factors[0], factors[1], out)


def _tensordot(out: Emitter, /, a: Value, b: Value, axes: Value = 2) -> Value:
    left, right = tensor(a), tensor(b)
    if isinstance(axes, tuple) and len(axes) == 2:
        sides = (side if isinstance(side, tuple) else (side,) for side in axes)
        ours, theirs = (
            [axis_number(n, each.rank) for n in side] for side, each in zip(sides, (left, right), strict=True)
        )
    else:
        count = known_integer(axes, "axes")
        ours, theirs = [*range(left.rank - count, left.rank)], [*range(count)]
    return _product(partial(contractions.tensordot, ours, theirs), out, left, right)


def _inner(out: Emitter, /, a: Value, b: Value) -> Value:
    return _tensordot(out, a, b, (-1, -1) if tensor(a).rank and tensor(b).rank else 0)


def _trace(out: Emitter, /, a: Value) -> Value:
    matrix = tensor(a)
    if matrix.rank != 2:
        raise SourceError("np.trace is supported for two-dimensional arrays only")
    diagonal = matrix.viewed([axis(0), axis(0)], [simplify(op("min", *matrix.shape))])
    return REDUCTIONS[np.sum](out, diagonal)


def _ufunc_outer(ufunc: np.ufunc, emitter: Emitter, a: Value, b: Value, /, out: Value = None) -> Value:
    """Older releases of NumPy make arrays of both, so that a Python number does not take the other's type."""
    left, right = tensor(a), tensor(b)
    if np.add.outer(np.zeros(1, np.int8), 1).dtype != np.int8:
        left, right = (as_type(each.dtype, each) for each in (left, right))
    widened = left.viewed([*map(axis, range(left.rank))], [*left.shape, *[ONE] * right.rank])
    return call_ufunc(ufunc, emitter, widened, right, out=out)


def _outer(out: Emitter, /, a: Value, b: Value) -> Value:
    return _einsum(out, "i,j", *(in_one_axis(out, tensor(each)) for each in (a, b)))


def _einsum(
    out: Emitter, subscripts: Value, /, *operands: Value, dtype: Value = None, optimize: Value = False
) -> Value:
    tensors = [tensor(operand) for operand in _in_type(dtype, operands, "safe")]
    form = contractions.einsum(subscripts, [each.rank for each in tensors])
    if len(tensors) == 1 and form.result and not form.summed:  # NumPy gives a view
        return _aligned(out, tensors[0], form.operands[0], form.result)
    return _contract(out, tensors, form)


_BINARY = [
    each for each in vars(np).values() if isinstance(each, np.ufunc) and each.nin == 2 and not each.signature
]

FUNCTIONS: dict[object, Callable[..., Value]] = {
    np.matmul: matmul,
    np.dot: partial(_product, contractions.dot),
    np.linalg.multi_dot: _multi_dot,
    np.tensordot: _tensordot,
    np.inner: _inner,
    np.trace: _trace,
    **{ufunc.outer: partial(_ufunc_outer, ufunc) for ufunc in _BINARY},
    np.outer: _outer,
    np.einsum: _einsum,
}
