"""Applies the NumPy layer to the operands of a definition."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from polyopt.frontends.compute.places import errors_at_caller, mistake
from polyopt.frontends.numpy import elementwise, promotion
from polyopt.frontends.numpy.promotion import Kind
from polyopt.model.dtypes import DType
from polyopt.model.expr import TRUE, Const, Expr, cast
from polyopt.model.faults import fault_tests
from polyopt.model.signature import ScalarType


class Typed(NamedTuple):
    """`weak` is a Python number, an axis, a size, or anything computed from these alone."""

    expr: Expr
    weak: bool = False


@errors_at_caller()
def apply(function: np.ufunc, *operands: Typed) -> Typed:
    name, kinds = function.__name__, _kinds(operands)
    if elementwise.is_predicate(name):
        expr = elementwise.predicate(name, [operand.expr for operand in operands], frozenset(kinds))
    else:
        dtype = promotion.operand_type(
            promotion.loop_type(function, kinds), (each.expr.dtype for each in operands)
        )
        expr = elementwise.arithmetic(name, [convert(operand, dtype) for operand in operands], True)
        for test, failure in fault_tests(expr):
            if test == TRUE:
                raise mistake(failure.message)
    return Typed(expr, all(operand.weak for operand in operands))


truth = elementwise.is_nonzero


def _kinds(operands: Sequence[Typed]) -> list[Kind]:
    """An axis or a size may not fit a narrow integer, so among those it counts as the int64 that it is."""
    strong = [operand.expr.dtype for operand in operands if not operand.weak]
    has_room = any(dtype.is_inexact or dtype is DType.UINT64 for dtype in strong)

    def kind(operand: Typed) -> Kind:
        expr, is_weak = operand.expr, operand.weak and bool(strong)
        if is_weak and expr.dtype.is_integer and isinstance(expr, Const):
            return int(expr.value)
        return ScalarType(expr.dtype, is_weak and (has_room or not expr.dtype.is_integer))

    return list(map(kind, operands))


def common_type(*operands: Typed) -> DType:
    return promotion.result_type(_kinds(operands))


@errors_at_caller()
def convert(operand: Typed, dtype: DType) -> Expr:
    """A conversion that the user did not ask for, which must not change a literal."""
    if operand.weak and isinstance(operand.expr, Const) and operand.expr.dtype.is_integer:
        promotion.check_fits(operand.expr.value, dtype)
    return cast(operand.expr, dtype)
