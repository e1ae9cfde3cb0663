"""Operations on whole tensors, each made of ordinary definitions."""

from __future__ import annotations

import operator
from collections import Counter
from functools import reduce
from typing import Any

import numpy as np

from polyopt.frontends.compute import functions
from polyopt.frontends.compute.nodes import Axis
from polyopt.frontends.compute.places import here, mistake
from polyopt.frontends.compute.promotion import convert
from polyopt.frontends.compute.reductions import reduced, stored
from polyopt.frontends.compute.tensors import Tensor, default_axis_names, define, extents, index_expression
from polyopt.frontends.compute.values import checked_name, describe, element_type, parts, typed, weak
from polyopt.frontends.numpy.ufuncs import primitive
from polyopt.model.dtypes import DType
from polyopt.model.expr import FALSE, TRUE, ZERO, Const, Expr, all_of, cast, op, select
from polyopt.model.linear import simplify
from polyopt.model.program import Requirement

__all__ = ["einsum", "pad", "softmax"]


def softmax(X: Tensor, axis: int | tuple[int, ...] = -1, name: str = "softmax") -> Tensor:
    """`exp(X - max) / sum` over one axis or several, which need not be adjacent.

    Its stages are `NAME_max`, `NAME_exp`, `NAME_sum` and `NAME`. Its loops are `i`, `j`, `k`, `l` in the
    order of X's axes (`i0`, `i1`, ... past four). All stages share the loops that are not normalised.
    """
    shape, name = _shape(X, "softmax"), checked_name(name)
    chosen = _positions(axis, X)
    labels = default_axis_names(X.ndim)
    in_order = sorted(range(X.ndim), key=lambda position: position in chosen)
    made = {position: Axis.new(labels[position], ZERO, shape[position], False) for position in in_order}
    axes = tuple(made[position] for position in range(X.ndim))
    along = tuple(axes[position] for position in chosen)
    element = X[tuple(map(weak, axes))]
    x = typed(element.astype(functions.exp(element).dtype)).expr
    power = stored(op("exp", op("sub", x, reduced("max", x, along, f"{name}_max"))), f"{name}_exp")
    return define((name,), axes, (op("div", power, reduced("sum", power, along, f"{name}_sum")),))[0]


def _positions(axis: Any, X: Tensor) -> list[int]:
    positions: list[int] = []
    for each in range(X.ndim) if axis is None else parts(axis):
        if not isinstance(each, int | np.integer) or not -X.ndim <= each < X.ndim:
            raise mistake(f"{each!r} is not an axis of {X.name}, whose axes are numbered 0 to {X.ndim - 1}")
        if each % X.ndim in positions:
            raise mistake(f"axis {each % X.ndim} of {X.name} is given twice")
        positions.append(int(each) % X.ndim)
    return sorted(positions)


def pad(X: Tensor, widths: Any, value: Any = 0, name: str | None = None) -> Tensor:
    """X with `(before, after)` elements of `value` added along each axis. A negative amount crops.

    It is one statement, `NAME`, by default `X_pad`, with loops named as in `softmax`. The padding stays:
    no schedule drops its elements, or those of a definition that reads it.
    """
    shape = _shape(X, "pad")
    pairs = [parts(pair) for pair in parts(widths)]
    if len(pairs) != X.ndim or any(len(pair) != 2 for pair in pairs):
        raise mistake(f"pad needs a pair (before, after) for each of the {X.ndim} axes of {X.name}")
    axes, indices, inside = [], [], []
    for label, extent, pair in zip(default_axis_names(X.ndim), shape, pairs, strict=True):
        before, after = (index_expression(width, "a padding") for width in pair)
        axes.append(Axis.new(label, ZERO, extents(weak(before + extent + after))[0], False))
        indices.append(weak(simplify(axes[-1] - before)))
        if not _crops(before):
            inside.append(op("ge", axes[-1], before))
        if not _crops(after):
            inside.append(op("lt", axes[-1], simplify(before + extent)))
    element = typed(X[tuple(indices)]).expr
    padded = select(all_of(*inside), element, _filling(value, X))
    return define((checked_name(name or f"{X.name}_pad"),), tuple(axes), (padded,), pinned=True)[0]


def _filling(value: Any, X: Tensor) -> Expr:
    operand, dtype = typed(value), DType.of(X.dtype)
    if isinstance(operand.expr, Const) and operand.expr.dtype.is_float and dtype.is_integer:
        if not operand.expr.value.is_integer():
            raise mistake(f"{X.name} holds {dtype}, so it cannot be padded with {value}")
        operand = typed(int(operand.expr.value))
    return convert(operand, dtype)


def _crops(width: Expr) -> bool:
    return isinstance(width, Const) and width.value <= 0


def einsum(spec: str, *operands: Tensor, dtype: Any = None, name: str = "einsum") -> Tensor:
    """NumPy's `einsum`, as one sum of products in `dtype`, by default the operands' common type.

    Its statements are `NAME_init` and `NAME_update`, or `NAME` if nothing is summed. Its loops are the
    letters: those of the result, then the others as they appear. `...` stands for `b0`, `b1`, ...
    """
    shapes = [_shape(X, "einsum") for X in operands]
    terms, result = _parse(spec, operands)
    stops: dict[str, Expr] = {}
    requirements = []
    for X, shape, term in zip(operands, shapes, terms, strict=True):
        for position, (letter, extent) in enumerate(zip(term, shape, strict=True)):
            agrees = simplify(op("eq", stops.setdefault(letter, extent), extent))
            reason = (
                f"einsum: axis {position} of {X.name} differs in extent from the first axis marked {letter}"
            )
            if agrees == FALSE:
                raise mistake(reason)
            if agrees != TRUE:
                requirements.append(Requirement(agrees, reason, here()))
    axes = {letter: Axis.new(letter, ZERO, stops[letter], False) for letter in result}
    summed = {
        letter: Axis.new(letter, ZERO, stop, True) for letter, stop in stops.items() if letter not in axes
    }
    common = DType.of(np.result_type(*(X.dtype for X in operands))) if dtype is None else element_type(dtype)
    factors = (
        cast(typed(X[tuple(weak((axes | summed)[letter]) for letter in term)]).expr, common)
        for X, term in zip(operands, terms, strict=True)
    )
    value = reduced(
        "sum", reduce(lambda left, right: primitive("mul", left, right), factors), (*summed.values(),)
    )
    return define((checked_name(name),), tuple(axes.values()), (value,), tuple(requirements))[0]


def _parse(spec: Any, operands: tuple[Tensor, ...]) -> tuple[list[list[str]], list[str]]:
    """The letters of each operand, and those of the result."""
    if not isinstance(spec, str):
        raise mistake(f'einsum takes a string such as "ik,kj->ij" first, not {describe(spec)}')
    left, arrow, right = spec.replace(" ", "").partition("->")
    texts = left.split(",")
    if len(texts) != len(operands):
        raise mistake(f"{spec!r} describes {len(texts)} operands, but einsum is given {len(operands)}")
    spare = [X.ndim - len(text.replace("...", "")) for X, text in zip(operands, texts, strict=True)]
    for X, text, count in zip(operands, texts, spare, strict=True):
        if count < 0 or (count and "..." not in text):
            raise mistake(f"{text!r} in {spec!r} does not fit {X.name}, which has {X.ndim} dimensions")
    batch = [f"b{n}" for n in range(max(spare))]
    terms = [_letters(text, batch[len(batch) - count :]) for text, count in zip(texts, spare, strict=True)]
    counts = Counter(reduce(operator.add, terms))
    once = sorted(letter for letter, count in counts.items() if count == 1 and letter not in batch)
    result = _letters(right, batch) if arrow else batch + once
    for letter in result:
        if letter not in counts or result.count(letter) > 1:
            raise mistake(f"{letter!r} in the result of {spec!r} must be there once, and in an operand too")
    if not set(batch) <= set(result):
        raise mistake(f"the result of {spec!r} needs '...' too")
    return terms, result


def _letters(text: str, batch: list[str]) -> list[str]:
    before, dots, after = text.partition("...")
    for letter in before + after:
        if not letter.isalpha():
            raise mistake(f"{letter!r} in an einsum is not a letter")
    return [*before, *(batch if dots else ()), *after]


def _shape(X: Any, operation: str) -> tuple[Expr, ...]:
    if not isinstance(X, Tensor):
        raise mistake(f"{operation} takes a tensor made by po.placeholder or po.compute, not {describe(X)}")
    return X._source.shape
