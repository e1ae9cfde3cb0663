"""Matrix products and their kin: a broadcast product, summed along some axes."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np

from polyopt.errors import SourceError
from polyopt.frontends.python.emit.emitter import Emitter
from polyopt.frontends.python.emit.shapes import broadcast, same_extent
from polyopt.frontends.python.functions.elementwise import as_type, stored_in_out
from polyopt.frontends.python.functions.reductions import reduction
from polyopt.frontends.python.values.arithmetic import apply
from polyopt.frontends.python.values.tensors import Tensor, Value, axis, tensor
from polyopt.model.dtypes import DType
from polyopt.model.expr import ONE, Expr

Labels = Sequence[object]


def _contraction(out: Emitter, operands: Sequence[Tensor], labels: Sequence[Labels], result: Labels) -> Value:
    """As einsum: each axis has a label, and those that the result lacks are summed."""
    order = list(dict.fromkeys([*result, *(label for each in labels for label in each)]))
    dtype = DType.of(np.result_type(*(operand.dtype.numpy for operand in operands)))
    factors = []
    for operand, own in zip(operands, labels, strict=True):
        extents: dict[object, Expr] = {}
        for label, extent in zip(own, operand.shape, strict=True):
            extents[label] = same_extent(out, extents.get(label, extent), extent, "a diagonal is not square")
        indices = [axis(order.index(label)) for label in own]
        factors.append(as_type(dtype, operand).viewed(indices, [extents.get(label, ONE) for label in order]))
    items = reduce(lambda left, right: apply(np.multiply, [left, right]), broadcast(out, factors))
    summed = range(len(result), len(order))
    return reduction(out, "add", items, summed, name="product") if summed else items


def _with_inner_matched(out: Emitter, left: Tensor, right: Tensor) -> tuple[Tensor, Tensor]:
    """The axis that a product sums is never broadcast."""
    inner = max(right.rank - 2, 0)
    extent = same_extent(out, left.shape[-1], right.shape[inner], "the inner dimensions of a product differ")
    shapes = (*left.shape[:-1], extent), (*right.shape[:inner], extent, *right.shape[inner + 1 :])
    return Tensor(left.expr, left.kinds, shapes[0]), Tensor(right.expr, right.kinds, shapes[1])


def matmul(emitter: Emitter, x1: Value, x2: Value, /, out: Value = None) -> Value:
    left, right = tensor(x1), tensor(x2)
    if not left.shape or not right.shape:
        raise SourceError("a matrix product needs arrays on both sides: scale with `*`")
    batch = [list(range(2 - operand.rank, 0)) for operand in (left, right)]
    rows, columns = ["row"][: left.rank - 1], ["column"][: right.rank - 1]
    labels: list[Labels] = [[*batch[0], *rows, "inner"], [*batch[1], "inner", *columns]]
    result = [*max(batch, key=len), *rows, *columns]
    return stored_in_out(
        emitter, _contraction(emitter, _with_inner_matched(emitter, left, right), labels, result), out
    )


def _dot(emitter: Emitter, /, a: Value, b: Value, out: Value = None) -> Value:
    left, right = tensor(a), tensor(b)
    own, others = [("left", n) for n in range(left.rank)], [("right", n) for n in range(right.rank)]
    if own and others:
        others[max(right.rank - 2, 0)] = own[-1]
        left, right = _with_inner_matched(emitter, left, right)
    result = [label for label in own + others if (label in own) != (label in others)]
    return stored_in_out(emitter, _contraction(emitter, [left, right], [own, others], result), out)


def _outer(out: Emitter, /, a: Value, b: Value) -> Value:
    if tensor(a).rank != 1 or tensor(b).rank != 1:
        raise SourceError("np.outer is supported for one-dimensional arrays only")
    return _contraction(out, [tensor(a), tensor(b)], ["i", "j"], "ij")


def _einsum(out: Emitter, subscripts: Value, /, *operands: Value, optimize: Value = False) -> Value:
    text = subscripts.replace(" ", "") if isinstance(subscripts, str) else ""
    if not re.fullmatch(r"[a-zA-Z,]+(->[a-zA-Z]*)?", text):
        raise SourceError('einsum needs subscripts such as "ik,kj->ij", without `...`')
    inputs, arrow, result = text.partition("->")
    result = result if arrow else "".join(sorted(c for c in inputs if c != "," and inputs.count(c) == 1))
    labels, tensors = inputs.split(","), [tensor(operand) for operand in operands]
    if [len(each) for each in labels] != [each.rank for each in tensors]:
        raise SourceError(f"the subscripts {inputs} do not match the operands' dimensions")
    if len(set(result)) < len(result) or not set(result) <= set(inputs):
        raise SourceError(f"each of the subscripts {result} must appear once, and in an operand")
    if len(tensors) == 1 and set(result) == set(inputs):
        raise SourceError("this einsum only gives a view of its operand: use .T or np.transpose")
    return _contraction(out, tensors, labels, result)


FUNCTIONS: dict[object, Callable[..., Value]] = {
    np.matmul: matmul,
    np.dot: _dot,
    np.outer: _outer,
    np.einsum: _einsum,
}
