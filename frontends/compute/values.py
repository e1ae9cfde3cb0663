"""The expressions that users handle: Python's operators build them, and anything else is explained."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from polyopt import limits
from polyopt.frontends.builder import within_limits
from polyopt.frontends.compute.nodes import Axis
from polyopt.frontends.compute.places import errors_at_caller, here, mistake
from polyopt.frontends.compute.promotion import Typed, apply
from polyopt.frontends.numpy import promotion
from polyopt.model.dtypes import INDEX, DType
from polyopt.model.expr import Const, Expr, Var, cast, const, op
from polyopt.model.linear import simplify


class Operand(NDArrayOperatorsMixin):
    """Anything that may stand in an expression. Operators and NumPy's functions work on it."""

    def as_typed(self) -> Typed:
        raise NotImplementedError

    @property
    def real(self) -> Value:
        operand = self.as_typed()
        return Value(operand._replace(expr=cast(operand.expr, operand.expr.dtype.real)))

    @property
    def imag(self) -> Value:
        expr, is_weak = self.as_typed()
        return Value(Typed(op("imag", expr) if expr.dtype.is_complex else const(0, expr.dtype), is_weak))

    def astype(self, dtype: Any) -> Value:
        """The value in another type. Floats truncate towards zero and saturate, and NaN gives 0."""
        return Value(Typed(cast(self.as_typed().expr, element_type(dtype))))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if method != "__call__":
            raise mistake("NumPy's reductions do not apply here; use po.sum(expr, axis=k) and its kin")
        if options.pop("out", (self,))[0] is not self or options:  # `x += y` passes x as `out`
            raise mistake(f"numpy.{ufunc.__name__} takes no keywords in a definition")
        if ufunc is np.divmod:
            return inputs[0] // inputs[1], inputs[0] % inputs[1]
        if ufunc is np.matmul:
            raise mistake('@ does not apply here; use po.ops.einsum("ik,kj->ij", A, B)')
        return Value(apply(ufunc, *map(typed, inputs)))

    def __bool__(self) -> bool:
        operand = self.as_typed()
        if operand.weak and isinstance(known := simplify(operand.expr), Const):
            return bool(known.value)
        raise mistake(
            "Python's if, and, or, not, min, max and chained comparisons need a value, and an expression "
            "has none yet; use po.where(condition, a, b), &, |, ~, po.minimum and po.maximum"
        )

    def _as_number(self, *args: Any, **options: Any) -> NoReturn:
        raise mistake(
            "an expression has no value yet, so Python and NumPy cannot compute with it; use .astype for "
            "int and float, po.exp for math.exp, po.reduce_axis for range, and a placeholder for a table"
        )

    __int__ = __float__ = __index__ = __round__ = __array__ = _as_number
    __hash__ = object.__hash__


class Value(Operand):
    """A scalar expression."""

    def __init__(self, operand: Typed) -> None:
        expr = operand.expr
        if expr.depth > limits.MAX_EXPRESSION_DEPTH or expr.size > limits.MAX_EXPRESSION_NODES:
            within_limits(expr, here())
        self._operand = operand

    def as_typed(self) -> Typed:
        return self._operand

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._operand.expr.dtype.numpy

    def __getitem__(self, subscripts: Any) -> NoReturn:
        raise mistake("a scalar has no subscripts; write A[i, j] rather than A[i][j]")

    def __repr__(self) -> str:
        expr = self._operand.expr
        if isinstance(expr, Var):
            return expr.label if isinstance(expr, Axis) else expr.name
        return f"<{expr.dtype} expression>"


class LoneSize(Value):
    """Lets both `n = po.sizes("n")` and `(n,) = po.sizes("n")` work."""

    def __iter__(self) -> Iterator[Value]:
        yield Value(self._operand)


def typed(value: Any) -> Typed:
    """An operand or a number as an expression."""
    if isinstance(value, Operand):
        return value.as_typed()
    if isinstance(value, np.ndarray) and not value.ndim:
        value = value[()]
    if not isinstance(value, int | float | complex | np.generic):
        hint = "; pass an array as a po.placeholder" if isinstance(value, np.ndarray) else ""
        raise mistake(f"expected an expression or a number, not {describe(value)}{hint}")
    if isinstance(value, int) and not INDEX.lowest <= value <= DType.UINT64.highest:
        raise mistake(f"{value} does not fit in 64 bits")
    with errors_at_caller():
        expr, kind = promotion.literal(value)
    return Typed(expr, promotion.all_weak([kind]))


def weak(expr: Expr) -> Value:
    return Value(Typed(expr, weak=True))


def parts(value: Any) -> tuple[Any, ...]:
    """One thing or several, as a tuple."""
    return tuple(value) if isinstance(value, tuple | list) else (value,)


def describe(value: Any) -> str:
    return repr(value) if value is None or isinstance(value, Operand) else f"a {type(value).__name__}"


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


@errors_at_caller()
def element_type(dtype: Any) -> DType:
    return promotion.element_type(dtype)


def checked_name(name: Any) -> str:
    if not isinstance(name, str) or not name.isidentifier():
        raise mistake(f"a name must be an identifier, and {name!r} is not")
    return name
