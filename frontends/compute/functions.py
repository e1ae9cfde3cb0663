"""The functions that may stand in a definition. Each means what NumPy's of the same name does."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cache, reduce
from typing import Any

import numpy as np

from polyopt.frontends.blocks import conjuncts
from polyopt.frontends.compute.nodes import Axis, Read, Result, Stage, axes_in, walk_deep
from polyopt.frontends.compute.places import mistake
from polyopt.frontends.compute.promotion import Typed, apply, common_type, convert, truth
from polyopt.frontends.compute.values import Value, typed
from polyopt.model.budgets.lock import locked
from polyopt.model.expr import (
    FALSE,
    TRUE,
    Const,
    Expr,
    all_of,
    const,
    may_fault,
    negation,
    op,
    rewrite,
    select,
)
from polyopt.model.polyhedra.affine import size_set


@locked
def where(condition: Any, then: Any, otherwise: Any) -> Value:
    """`then` where the condition holds, else `otherwise`. Only the chosen side is evaluated."""
    sides = typed(then), typed(otherwise)
    dtype = common_type(*sides)
    chosen, other = (convert(side, dtype) for side in sides)
    test = truth(typed(condition).expr)
    terms = conjuncts(test)
    affine = [term for term in terms if size_set(term) is not None]
    if len(affine) < len(terms):
        # The affine terms go outside, where the model can see which elements they keep from being read.
        data = reduce(_and_then, (term for term in terms if term not in affine)) if affine else test
        other = _guarded(other, negation(_and_then(all_of(*affine), data)))
        chosen, test = select(data, _guarded(chosen, data), other), all_of(*affine)
    return Value(Typed(select(test, chosen, other), all(side.weak for side in sides)))


def _and_then(first: Expr, second: Expr) -> Expr:
    return first if second == TRUE else select(first, second, FALSE)


def _guarded(expr: Expr, condition: Expr) -> Expr:
    """A reduction runs ahead of the expression that holds it, so one that may fault gets the condition."""
    axes = axes_in(condition)

    @cache
    def guard(stage: Stage) -> Stage:
        if not axes.isdisjoint(stage.axes) or not _may_fault(stage):
            return stage
        return replace(
            stage,
            guard=_and_then(condition, inside(stage.guard)),
            init=tuple(map(start, stage.init)),
            step=tuple(map(inside, stage.step)),
        )

    def start(value: Expr) -> Expr:
        return value if isinstance(value, Const) else select(condition, inside(value), const(0, value.dtype))

    def inside(part: Expr) -> Expr:
        return rewrite(part, lambda n: Result(guard(n.stage), n.position) if isinstance(n, Result) else n)

    return inside(expr)


def _may_fault(stage: Stage) -> bool:
    nodes = list(walk_deep(*stage.expressions))
    subscripts = (index for node in nodes if isinstance(node, Read) for index in node.indices)
    return may_fault(*nodes) or not all(isinstance(index, Axis) for index in subscripts)


def clip(value: Any, low: Any, high: Any) -> Value:
    """The value, kept between `low` and `high`. Either may be None."""
    result = Value(typed(value))
    dtype = typed(value).expr.dtype
    # As in NumPy, a literal bound that lies beyond an integer type leaves that side open.
    if low is not None and not (type(low) is int and dtype.is_integer and low <= dtype.lowest):
        result = maximum(result, low)
    if high is not None and not (type(high) is int and dtype.is_integer and high >= dtype.highest):
        result = minimum(result, high)
    return result


def round(value: Any) -> Value:
    """The nearest whole number, halves to even, in the same type."""
    operand = typed(value)
    return Value(apply(np.rint, operand) if operand.expr.dtype.is_float else operand)


def erf(value: Any) -> Value:
    """The error function."""
    like = apply(np.exp, typed(value))
    return Value(Typed(op("erf", convert(typed(value), like.expr.dtype)), like.weak))


def _function(ufunc: np.ufunc) -> Callable[..., Value]:
    def function(*operands: Any) -> Value:
        if len(operands) != ufunc.nin:
            raise mistake(f"{ufunc.__name__} takes {ufunc.nin} arguments, not {len(operands)}")
        return Value(apply(ufunc, *map(typed, operands)))

    function.__name__ = function.__qualname__ = ufunc.__name__
    function.__doc__ = f"`numpy.{ufunc.__name__}` in a definition."
    return function


maximum, minimum, abs, sign = map(_function, (np.maximum, np.minimum, np.absolute, np.sign))
exp, log, sqrt, tanh, sin, cos = map(_function, (np.exp, np.log, np.sqrt, np.tanh, np.sin, np.cos))
floor, ceil, trunc, isnan = map(_function, (np.floor, np.ceil, np.trunc, np.isnan))
