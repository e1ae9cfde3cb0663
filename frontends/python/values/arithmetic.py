"""Python's operators and NumPy's ufuncs on single elements.

The NumPy layer has NumPy's rules. This module adds Python's, for operators on its own numbers.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from itertools import product

import numpy as np

from polyopt.errors import Location, SourceError
from polyopt.frontends.numpy.elementwise import arithmetic, is_nonzero, is_predicate, may_wrap, predicate
from polyopt.frontends.numpy.promotion import (
    PYTHON_BOOL,
    PYTHON_COMPLEX,
    PYTHON_FLOAT,
    PYTHON_INT,
    Kind,
    Kinds,
    all_weak,
    loop_type,
    operand_type,
    result_type,
    storage_type,
)
from polyopt.frontends.numpy.ufuncs import COMPARING, LOGICAL
from polyopt.frontends.python.values.python_numbers import coerced, marked, wrapping
from polyopt.frontends.python.values.tensors import (
    Container,
    Tensor,
    Value,
    converted,
    joined_kinds,
)
from polyopt.frontends.python.values.unions import applied, compared_exactly, one_of_two
from polyopt.model import definitions
from polyopt.model.dtypes import BOOL, INDEX, DType
from polyopt.model.expr import (
    FALSE,
    ZERO,
    Const,
    Expr,
    Failure,
    any_of,
    cast,
    const,
    guarded,
    loads,
    negation,
    op,
    parts,
)
from polyopt.model.operators import BY_UFUNC, Group
from polyopt.model.signature import ScalarType


def apply(
    ufunc: np.ufunc, operands: Sequence[Tensor], is_operator: bool = False, location: Location | None = None
) -> Tensor:
    """A ufunc of operands that have one shape. An operator on Python numbers alone gives a Python number."""
    return applied(ufunc.__name__, partial(_in_one_type, ufunc, is_operator, location), operands)


def _in_one_type(
    ufunc: np.ufunc, is_operator: bool, location: Location | None, operands: Sequence[Tensor]
) -> Tensor:
    name, shape = ufunc.__name__, operands[0].shape
    stays_python = is_operator and all(all_weak(operand.kinds) for operand in operands)
    if is_predicate(name):
        return Tensor(_predicate(name, operands), frozenset({ScalarType(BOOL, stays_python)}), shape)
    combinations = product(*(operand.kinds for operand in operands))
    kinds = joined_kinds(_result_kind(ufunc, each, is_operator, stays_python) for each in combinations)
    dtype = storage_type(kinds)
    if may_wrap(name) and not any(operand.is_mixed for operand in operands):
        _refuse_uncertain_wrap(kinds, dtype)
    args = [coerced(each, operand_type(dtype, (each.dtype for each in operands))) for each in operands]
    if stays_python and dtype.is_complex and name in ("divide", "power"):
        expr = (_python_quotient if name == "divide" else _python_power)(args[0], args[1], location)
    elif name == "power" and is_operator and not shape:
        # A scalar's `** 0.5` is no square root, and Python's `x ** 2` overflows where `x * x` gives infinity.
        expr = op("pow", *args) if stays_python else definitions.apply("pow", *args)
    else:
        expr = arithmetic(name, args, is_operator)
    if expr in args:
        return Tensor(expr, kinds, shape)
    is_pythons = stays_python or (PYTHON_INT in kinds and dtype is INDEX)
    return Tensor(marked(expr, stays_python, location) if is_pythons else wrapping(expr), kinds, shape)


def _python_quotient(x: Expr, y: Expr, location: Location | None) -> Expr:
    why = Failure("pole", "complex division by zero", location)
    return guarded(op("python_div", x, y), is_nonzero(y), why)


def _python_power(x: Expr, y: Expr, location: Location | None) -> Expr:
    power, (real, imag) = definitions.apply("pow", x, y), parts(y)
    if isinstance(real, Const) and real.value >= 0 and is_nonzero(imag) == FALSE:
        return power
    is_pole = any_of(op("lt", real, const(0, real.dtype)), is_nonzero(imag))
    why = Failure("pole", "zero cannot be raised to a negative or complex power", location)
    return guarded(power, any_of(is_nonzero(x), negation(is_pole)), why)


def _result_kind(ufunc: np.ufunc, kinds: Sequence[Kind], is_operator: bool, stays_python: bool) -> Kind:
    if not (is_operator and all_weak(kinds)):
        return ScalarType(loop_type(ufunc, kinds), False)
    name, last = ufunc.__name__, kinds[-1]
    if PYTHON_COMPLEX in kinds:
        return PYTHON_FLOAT if name == "absolute" else PYTHON_COMPLEX
    if PYTHON_FLOAT in kinds and BY_UFUNC[name].group is Group.BITWISE:
        raise SourceError("a bitwise operator needs integers, not a float")
    if PYTHON_FLOAT in kinds or name == "divide" or (name == "power" and isinstance(last, int) and last < 0):
        return PYTHON_FLOAT
    if name.startswith("bitwise") and all(kind == PYTHON_BOOL for kind in kinds):
        return PYTHON_BOOL
    if not stays_python and all(isinstance(kind, int) for kind in kinds):
        return _literal_result(ufunc, kinds)
    return PYTHON_INT


def _literal_result(ufunc: np.ufunc, literals: Sequence[Kind]) -> Kind:
    """Propagates known integers, so that `s + 1` after `s = 0` is still seen to fit a narrow type."""
    if ufunc.__name__ in ("power", "left_shift") and literals[-1] not in range(65):
        return PYTHON_INT
    try:
        result = int(ufunc(*(np.array(literal, object) for literal in literals)))
    except (ArithmeticError, ValueError):
        return PYTHON_INT
    return result if result.bit_length() < 64 else PYTHON_INT


def _refuse_uncertain_wrap(kinds: Kinds, dtype: DType) -> None:
    for kind in kinds:
        if isinstance(kind, int) or kind.weak or kind.dtype is dtype or kind.dtype.is_inexact:
            continue
        if not kind.dtype.is_signed or kind.dtype.itemsize < 4:
            raise SourceError(
                f"whether this wraps round as {kind.dtype} depends on the path taken, since an operand is "
                f"{kind.dtype} only on some: convert it with int() or np.{kind.dtype}()"
            )


def _predicate(name: str, operands: Sequence[Tensor]) -> Expr:
    args = [converted(operand, BOOL) if name in LOGICAL else operand.expr for operand in operands]
    if name in COMPARING:
        if (exact := compared_exactly(COMPARING[name], *operands)) is not None:
            return exact
        if all(arg.dtype.is_integer and arg.dtype is not DType.UINT64 for arg in args) and not loads(*args):
            return op(COMPARING[name], *(cast(arg, INDEX) for arg in args))  # where it can be affine
    return predicate(name, args, frozenset().union(*(operand.kinds for operand in operands)))


def truth(value: Value) -> Expr:
    if isinstance(value, Container):
        return FALSE if value.length == ZERO else op("gt", value.length, ZERO)
    if not isinstance(value, Tensor):
        return const(bool(value), BOOL)
    if value.shape:
        raise SourceError("the truth value of an array is ambiguous: use .any(), .all() or np.where")
    return converted(value, BOOL)


def one_of(combine: Callable[[Expr, Expr], Expr], first: Tensor, second: Tensor) -> Tensor:
    """A scalar that is either `first` or `second`, keeping that one's type, as Python's `max` does."""
    return one_of_two(combine, first, second, partial(apply, is_operator=True))


def common_type(operands: Sequence[Tensor]) -> DType:
    return result_type(kind for operand in operands for kind in operand.kinds)
