"""Operations on whole tensors, each made of ordinary definitions."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from polyopt.frontends.compute.nodes import Axis
from polyopt.frontends.compute.places import errors_at_caller, here, mistake
from polyopt.frontends.compute.promotion import convert
from polyopt.frontends.compute.reductions import reduced, stored
from polyopt.frontends.compute.tensors import Tensor, default_axis_names, define, extents, index_expression
from polyopt.frontends.compute.values import checked_name, describe, element_type, parts, typed, weak
from polyopt.frontends.numpy import contractions
from polyopt.frontends.numpy.axes import normalised_axes
from polyopt.frontends.numpy.promotion import float_type, result_type
from polyopt.model import definitions
from polyopt.model.dtypes import DType
from polyopt.model.expr import FALSE, ONE, TRUE, ZERO, Const, Expr, all_of, cast, op, select
from polyopt.model.linear import simplify
from polyopt.model.program import Requirement

__all__ = ["einsum", "pad", "softmax"]


@errors_at_caller()
def softmax(X: Tensor, axis: int | tuple[int, ...] = -1, name: str = "softmax") -> Tensor:
    """`exp(X - max) / sum` over one axis or several, which need not be adjacent.

    Its stages are `NAME_max`, `NAME_exp`, `NAME_sum` and `NAME`. Its loops are `i`, `j`, `k`, `l` in the
    order of X's axes (`i0`, `i1`, ... past four). All stages share the loops that are not normalised.
    """
    shape, name = _shape(X, "softmax"), checked_name(name)
    if axis is not None and not all(isinstance(each, int | np.integer) for each in parts(axis)):
        raise mistake(f"{axis!r} is not an axis of {X.name}: give an integer or a tuple of them")
    chosen = sorted(normalised_axes(None if axis is None else parts(axis), X.ndim))
    labels = default_axis_names(X.ndim)
    in_order = sorted(range(X.ndim), key=lambda position: position in chosen)
    made = {position: Axis.new(labels[position], ZERO, shape[position], False) for position in in_order}
    axes = tuple(made[position] for position in range(X.ndim))
    along = tuple(axes[position] for position in chosen)
    element = typed(X[tuple(map(weak, axes))]).expr
    x = cast(element, float_type(element.dtype))
    power = stored(op("exp", op("sub", x, reduced("max", x, along, f"{name}_max"))), f"{name}_exp")
    share = op("div", power, reduced("sum", power, along, f"{name}_sum"))
    return define((name,), axes, (cast(share, element.dtype) if element.dtype.is_half else share,))[0]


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


@errors_at_caller()
def einsum(spec: str, *operands: Tensor, dtype: Any = None, name: str = "einsum") -> Tensor:
    """NumPy's `einsum`, as one sum of products in `dtype`, by default the operands' common type.

    Its statements are `NAME_init` and `NAME_update`, or `NAME` if nothing is summed. Its loops are the
    letters: those of the result, then the others as they appear. `...` stands for `b0`, `b1`, ...
    """
    form = contractions.einsum(spec, [len(_shape(X, "einsum")) for X in operands])
    stops, requirements = _label_extents(operands, form.operands)
    axes = {label: Axis.new(label, ZERO, stops[label], False) for label in form.result}
    summed = {label: Axis.new(label, ZERO, stops[label], True) for label in form.summed}
    common = result_type(X.source.dtype for X in operands) if dtype is None else element_type(dtype)
    working, factors = common.working if summed else common, []
    for X, labels in zip(operands, form.operands, strict=True):
        indices = (
            0 if extent == ONE != stops[label] else weak((axes | summed)[label])
            for label, extent in zip(labels, X.source.shape, strict=True)
        )
        factors.append(cast(cast(typed(X[tuple(indices)]).expr, common), working))
    value = reduced("sum", reduce(partial(definitions.apply, "mul"), factors), (*summed.values(),))
    return define((checked_name(name),), tuple(axes.values()), (cast(value, common),), tuple(requirements))[0]


def _label_extents(
    operands: Sequence[Tensor], terms: Sequence[contractions.Labels]
) -> tuple[dict[str, Expr], list[Requirement]]:
    """The extent of each label, and what the call must test for its axes to agree."""
    stops: dict[str, Expr] = {}
    requirements = []
    for X, labels in zip(operands, terms, strict=True):
        shape = X.source.shape
        for position, (label, extent) in enumerate(zip(labels, shape, strict=True)):
            if all(other == ONE for each, other in zip(labels, shape, strict=True) if each == label):
                continue  # it is broadcast
            agrees = simplify(op("eq", stops.setdefault(label, extent), extent))
            reason = (
                f"einsum: axis {position} of {X.name} differs in extent from the first axis marked {label}"
            )
            if agrees == FALSE:
                raise mistake(reason)
            if agrees != TRUE:
                requirements.append(Requirement(agrees, reason, here()))
    return {label: stops.get(label, ONE) for labels in terms for label in labels}, requirements


def _shape(X: Any, operation: str) -> tuple[Expr, ...]:
    if not isinstance(X, Tensor):
        raise mistake(f"{operation} takes a tensor made by po.placeholder or po.compute, not {describe(X)}")
    return X.source.shape
