"""Operators and functions that work element by element, on scalars and arrays alike."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from polyopt.errors import ConstantDivision, ConstantOverflow, ConstantValue, SourceError
from polyopt.frontends.numpy.elementwise import rounded, where_wraps
from polyopt.frontends.numpy.promotion import PYTHON_INT, check_output, element_type, is_python_int
from polyopt.frontends.numpy.ufuncs import COMPARING
from polyopt.frontends.python.emit.emitter import Emitter
from polyopt.frontends.python.emit.integers import require_fit, widened
from polyopt.frontends.python.emit.shapes import broadcast
from polyopt.frontends.python.emit.stores import items_as, store
from polyopt.frontends.python.values.arithmetic import apply, common_type, one_of, truth
from polyopt.frontends.python.values.python_numbers import PythonCast, coerced, fitted, marked
from polyopt.frontends.python.values.tensors import (
    Tensor,
    Value,
    converted,
    describe,
    from_own_type,
    is_array,
    is_number,
    known_integer,
    python_number,
    tensor,
    typed,
    widened_to,
)
from polyopt.model import definitions
from polyopt.model.dtypes import BOOL, INDEX, DType
from polyopt.model.expr import Const, Expr, cast, const, loads, op, select, walk
from polyopt.model.operators import BY_MATH, OPERATORS
from polyopt.model.signature import ScalarType

_FLOAT = DType.FLOAT64
_MAX_CONSTANT_BITS = 2**16
_REFUSALS: dict[type, type[SourceError]] = {
    OverflowError: ConstantOverflow,
    ZeroDivisionError: ConstantDivision,
    ValueError: ConstantValue,
}


def folded(function: Callable[..., Any], operands: Sequence[Value]) -> Value:
    """Python's own result for constant operands."""
    if all(isinstance(x, int) for x in operands) and _bits_needed(function, *operands) > _MAX_CONSTANT_BITS:
        raise SourceError(f"this constant is too large: it has more than {_MAX_CONSTANT_BITS} bits")
    try:
        with np.errstate(all="ignore"):
            return function(*operands)
    except (ArithmeticError, ValueError, TypeError) as error:
        refusal = _REFUSALS.get(type(error), SourceError)
        raise refusal(f"this constant cannot be computed: {error}") from None


def _bits_needed(function: Callable[..., Any], x: int = 0, y: int = 0, *others: int) -> int:
    """About how large the numbers get while Python applies a function to integers."""
    if function in (operator.pow, pow) and not others:
        return (abs(x).bit_length() - 1) * y if y > 0 else 0
    if function is operator.lshift:
        return x.bit_length() + y
    return -4 * y if function is round else x.bit_length() + y.bit_length()


def operate(out: Emitter, function: Callable[..., Any], ufunc: np.ufunc, operands: Sequence[Value]) -> Value:
    """One of Python's operators."""
    if all(map(is_number, operands)):
        return folded(function, operands)
    if any(isinstance(operand, tuple) for operand in operands) and not any(map(is_array, operands)):
        raise SourceError("arithmetic on tuples and lists is not supported: use an array")
    if ufunc is np.power and is_array(operands[0]) and type(operands[1]) is int and operands[1] == 2:
        ufunc, operands = np.square, operands[:1]  # as NumPy does, which shows in the type for bools
    return _applied(out, ufunc, operands, is_operator=True)


def _applied(out: Emitter, ufunc: np.ufunc, operands: Sequence[Value], is_operator: bool = False) -> Tensor:
    tensors = broadcast(out, operands)
    exprs = [each.expr for each in tensors]
    if ufunc.__name__ in COMPARING and not loads(*exprs) and all(expr.dtype.is_integer for expr in exprs):
        tensors = [typed(widened(out, t.expr), t.shape) if t.dtype is DType.INT32 else t for t in tensors]
    result = apply(ufunc, tensors, is_operator, out.location if is_operator else None)
    if result.shape and (integers := [each.expr for each in tensors if each.kinds == {PYTHON_INT}]):
        for node in walk(result.expr):
            if isinstance(node, PythonCast) and node.value in integers:
                require_fit(out, node)
    return result


def call_ufunc(ufunc: np.ufunc, emitter: Emitter, /, *operands: Value, out: Value = None) -> Value:
    if len(operands) == ufunc.nin + 1 and out is None:
        *inputs, out = operands
        operands = tuple(inputs)
    if len(operands) != ufunc.nin:
        raise SourceError(f"{ufunc.__name__} takes {ufunc.nin} operands, not {len(operands)}")
    is_constant = all(map(is_number, operands))
    result = folded(ufunc, operands) if is_constant else _applied(emitter, ufunc, operands)
    return stored_in_out(emitter, result, out)


def stored_in_out(emitter: Emitter, result: Value, out: Value) -> Value:
    """The result, stored in the array that was given as `out=` if there is one."""
    if out is None:
        return result
    if not is_array(out):
        raise SourceError(f"out= must be an array, not {describe(out)}")
    check_output(element_type(result.dtype), out.dtype, "for out=")
    target = emitter.writable(out)
    store(emitter, target, result)
    return target


def _scalar(value: Value) -> Tensor:
    if (scalar := tensor(value)).shape:
        raise SourceError("this function takes scalars: for an array, use NumPy's function")
    return scalar


def _double(value: Value) -> Expr:
    if (scalar := _scalar(value)).dtype.is_complex:
        raise SourceError("this function takes real numbers: use z.real, abs(z), or a function of cmath")
    return converted(scalar, _FLOAT)


def _math(name: str, out: Emitter, /, *operands: Value) -> Value:
    """The `math` module works on Python floats, whatever it is given."""
    row = OPERATORS[name]
    if len(operands) != row.arity:
        raise SourceError(
            f"this function takes {row.arity} argument{'s' * (row.arity != 1)}, not {len(operands)}"
        )
    build = definitions.apply if row.is_inlined else op
    return python_number(marked(build(name, *map(_double, operands)), location=out.location))


def _log(out: Emitter, x: Value, base: Value = None, /) -> Value:
    value = _math("log", out, x)
    return value if base is None else _math("div", out, value, _math("log", out, base))


def _to_integer(rounding: str, out: Emitter, x: Value, /) -> Value:
    return python_number(from_own_type(partial(_rounded, rounding, out))(_scalar(x), INDEX))


def _rounded(rounding: str, out: Emitter, value: Tensor, dtype: DType) -> Expr:
    number = value.expr
    is_numpys = all(isinstance(kind, ScalarType) and not kind.weak for kind in value.kinds)
    if rounding in ("floor", "ceil") and is_numpys and value.dtype in (INDEX, DType.UINT64):
        # NumPy's integers have no __floor__, so `math` makes floats of them. A loop bound must stay affine.
        if out.builder.is_affine(number):
            is_exact = op("le", op("abs", number), const(2**53))
            out.require(is_exact, f"math.{rounding} would round this NumPy integer: use int()", "overflow")
        else:
            number = cast(number, _FLOAT)
    return fitted(op(rounding, number) if number.dtype.is_float and rounding != "trunc" else number, dtype)


def _round(out: Emitter, number: Value, /) -> Value:
    if ScalarType(BOOL, weak=False) in _scalar(number).kinds:
        raise SourceError("NumPy's bool cannot be rounded: use int()")
    if ScalarType(DType.BFLOAT16, weak=False) in _scalar(number).kinds:
        raise SourceError("ml_dtypes does not define round for bfloat16: use round(float(x))")
    return _to_integer("rint", out, number)


def extremum(name: str, out: Emitter, operands: Sequence[Value]) -> Value:
    """Python's min or max."""
    if not operands:
        raise SourceError(f"{name} of nothing")
    return reduce(partial(one_of, partial(definitions.apply, name)), map(_scalar, operands))


def _divmod(out: Emitter, x: Value, y: Value, /) -> Value:
    quotient = operate(out, operator.floordiv, np.floor_divide, [x, y])
    return quotient, operate(out, operator.mod, np.mod, [x, y])


def as_type(dtype: DType, value: Value) -> Tensor:
    """As `np.array(value, dtype)` converts it."""
    source = tensor(items_as(dtype, value))
    return typed(coerced(source, dtype), source.shape)


def _where(out: Emitter, condition: Value, x: Value, y: Value, /) -> Value:
    chosen, *sides = broadcast(out, [condition, x, y])
    dtype = common_type(sides)
    values = (widened_to(side, dtype) if where_wraps() else coerced(side, dtype) for side in sides)
    return typed(select(converted(chosen, BOOL), *values), chosen.shape)


def _clip(
    emitter: Emitter,
    /,
    a: Value,
    a_min: Value = None,
    a_max: Value = None,
    out: Value = None,
    *,
    min: Value = None,
    max: Value = None,
) -> Value:
    value = as_type(tensor(a).dtype, a)
    low, high = a_min if min is None else min, a_max if max is None else max
    bounds = [(np.maximum, low), (np.minimum, high)]
    bounds = [(ufunc, bound) for ufunc, bound in bounds if bound is not None]
    dtype = common_type([value, *(tensor(bound) for _, bound in bounds)])
    if dtype is DType.BFLOAT16 and len(bounds) == 2:  # ml_dtypes has no loop for it
        dtype = DType.of(np.clip(np.zeros(1, dtype.numpy), 0, 1).dtype)
    own, value = value.dtype, as_type(dtype, value)
    for ufunc, bound in bounds:
        limit = _clip_limit(emitter, tensor(bound), own, dtype, is_low=ufunc is np.maximum)
        if limit is not None:
            value = _applied(emitter, ufunc, [value, limit])
    return stored_in_out(emitter, value, out)


def _clip_limit(out: Emitter, bound: Tensor, clipped: DType, dtype: DType, is_low: bool) -> Tensor | None:
    """NumPy drops a bound that is a Python integer at or beyond its own end of the array's type."""
    if not (clipped.is_integer and all(map(is_python_int, bound.kinds))):
        return bound
    end, neutral = (clipped.lowest, dtype.lowest) if is_low else (clipped.highest, dtype.highest)
    if isinstance(bound.expr, Const):
        return None if (bound.expr.value <= end if is_low else bound.expr.value >= end) else bound
    if not bound.dtype.lowest <= end <= bound.dtype.highest:
        return bound
    is_dropped = op("le" if is_low else "ge", bound.expr, const(end, bound.dtype))
    limit = coerced(bound, dtype)
    require_fit(out, limit, unless=is_dropped)
    return typed(select(is_dropped, const(neutral, dtype), limit))


def _round_array(out: Emitter, /, a: Value, decimals: Value = 0) -> Value:
    value = tensor(a)
    return typed(rounded(value.expr, known_integer(decimals, "decimals")), value.shape)


# Given constants alone, these run in Python.
SCALAR_FUNCTIONS: dict[object, Callable[..., Value]] = {
    **{getattr(math, name): partial(_math, row.name) for name, row in BY_MATH.items()},
    **{getattr(math, name): partial(_to_integer, name) for name in ("floor", "ceil", "trunc")},
    math.log: _log,
    int: partial(_to_integer, "trunc"),
    float: lambda out, x, /: python_number(_double(x)),
    bool: lambda out, x, /: python_number(truth(x)),
    round: _round,
    divmod: _divmod,
    abs: lambda out, x, /: operate(out, abs, np.absolute, [x]),
    pow: lambda out, x, y, /: operate(out, pow, np.power, [x, y]),
}
FUNCTIONS: dict[object, Callable[..., Value]] = {
    np.where: _where,
    np.clip: _clip,
    np.round: _round_array,
    np.around: _round_array,
}
