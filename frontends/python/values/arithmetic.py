"""Python's operators and NumPy's ufuncs on single elements, with NumPy 2's promotion rules."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from itertools import product

import numpy as np

from polyopt.errors import Location, SourceError
from polyopt.frontends.numpy.ufuncs import (
    BIT_OPERATORS,
    COMPARING,
    FLOAT_TESTS,
    FORMULAS,
    LOGICAL,
    OPERATOR_OF,
    compare_mixed_signs,
    primitive,
)
from polyopt.frontends.python.values.python_numbers import coerced, marked, wrapping
from polyopt.frontends.python.values.tensors import (
    PYTHON_BOOL,
    PYTHON_FLOAT,
    PYTHON_INT,
    Kind,
    Kinds,
    Tensor,
    Value,
    converted,
    describe,
    is_scalar,
    joined_kinds,
    storage_type,
    tensor,
)
from polyopt.frontends.python.values.unions import MAY_WRAP, applied, compared_exactly, one_of_two
from polyopt.model.dtypes import BOOL, INDEX, DType
from polyopt.model.expr import FALSE, TRUE, Cast, Const, Expr, Op, cast, const, loads, op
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
    stays_python = is_operator and all(_is_python(kind) for each in operands for kind in each.kinds)
    if name in COMPARING or name in LOGICAL or name in FLOAT_TESTS:
        return Tensor(_predicate(name, operands), frozenset({ScalarType(BOOL, stays_python)}), shape)
    if name not in OPERATOR_OF and name not in FORMULAS:
        raise SourceError(f"the ufunc {name} is not supported")
    combinations = product(*(operand.kinds for operand in operands))
    kinds = joined_kinds(_result_kind(ufunc, each, is_operator, stays_python) for each in combinations)
    dtype = storage_type(kinds)
    if name in MAY_WRAP and not any(operand.is_mixed for operand in operands):
        _refuse_uncertain_wrap(kinds, dtype)
    args = [coerced(operand, dtype) for operand in operands]
    if name == "power" and is_operator and shape and dtype.is_float and args[1] == const(0.5, dtype):
        return Tensor(op("sqrt", args[0]), kinds, shape)  # as NumPy does for arrays, but not for scalars
    expr = FORMULAS[name](*args) if name in FORMULAS else primitive(OPERATOR_OF[name], *args)
    if expr in args:
        return Tensor(expr, kinds, shape)
    if stays_python and name == "power":
        expr = op("pow", *args)  # `x ** 2` overflows where `x * x` gives infinity
    is_pythons = stays_python or (PYTHON_INT in kinds and dtype is INDEX)
    return Tensor(marked(expr, stays_python, location) if is_pythons else wrapping(expr), kinds, shape)


def _is_python(kind: Kind) -> bool:
    return isinstance(kind, int) or kind.weak


def _result_kind(ufunc: np.ufunc, kinds: Sequence[Kind], is_operator: bool, stays_python: bool) -> Kind:
    if not (is_operator and all(map(_is_python, kinds))):
        return ScalarType(_numpy_result(ufunc, kinds), False)
    name, last = ufunc.__name__, kinds[-1]
    if PYTHON_FLOAT in kinds and name in BIT_OPERATORS:
        raise SourceError("a bitwise operator needs integers, not a float")
    if PYTHON_FLOAT in kinds or name == "divide" or (name == "power" and isinstance(last, int) and last < 0):
        return PYTHON_FLOAT
    if name.startswith("bitwise") and all(kind == PYTHON_BOOL for kind in kinds):
        return PYTHON_BOOL
    if not stays_python and all(isinstance(kind, int) for kind in kinds):
        return _literal_result(ufunc, kinds)
    return PYTHON_INT


def _literal_result(ufunc: np.ufunc, literals: Sequence[Kind]) -> Kind:
    """Following `s = 0` through `s + 1` shows that it still fits the type that `s` otherwise has."""
    if ufunc.__name__ in ("power", "left_shift") and literals[-1] not in range(65):
        return PYTHON_INT
    try:
        result = int(ufunc(*(np.array(literal, object) for literal in literals)))
    except (ArithmeticError, ValueError):
        return PYTHON_INT
    return result if result.bit_length() < 64 else PYTHON_INT


def _numpy_spelling(kind: Kind) -> object:
    if isinstance(kind, int) or kind == PYTHON_INT:
        return int
    return float if kind == PYTHON_FLOAT else kind.dtype.numpy


def _numpy_result(ufunc: np.ufunc, kinds: Sequence[Kind]) -> DType:
    spellings = tuple(map(_numpy_spelling, kinds))
    types = " and ".join(getattr(each, "__name__", str(each)) for each in spellings)
    try:
        result = ufunc.resolve_dtypes((*spellings, None))[-1]  # type: ignore[arg-type]
    except TypeError:
        raise SourceError(f"NumPy does not define {ufunc.__name__} for {types}") from None
    if result == np.float16:
        raise SourceError(f"{ufunc.__name__} of {types} gives float16 in NumPy: convert it to float32 first")
    return DType.of(result)


def _refuse_uncertain_wrap(kinds: Kinds, dtype: DType) -> None:
    for kind in kinds:
        if isinstance(kind, int) or kind.weak or kind.dtype is dtype or kind.dtype.is_float:
            continue
        if not kind.dtype.is_signed or kind.dtype.itemsize < 4:
            raise SourceError(
                f"whether this wraps round as {kind.dtype} depends on the path taken, since an operand is "
                f"{kind.dtype} only on some: convert it with int() or np.{kind.dtype}()"
            )


def _predicate(name: str, operands: Sequence[Tensor]) -> Expr:
    if name in LOGICAL:
        return LOGICAL[name](*(converted(operand, BOOL) for operand in operands))
    if name in COMPARING:
        return _compare(COMPARING[name], *operands)
    (value,) = operands
    if value.dtype.is_float:
        return op(name, value.expr)
    if name == "signbit":
        return _compare("lt", value, tensor(0))
    return TRUE if name == "isfinite" else FALSE


def _compare(name: str, left: Tensor, right: Tensor) -> Expr:
    """NumPy compares integers by their values, whatever their types."""
    if (exact := compared_exactly(name, left, right)) is not None:
        return exact
    types = {left.dtype, right.dtype}
    if DType.UINT64 in types and any(dtype.is_signed for dtype in types):
        return compare_mixed_signs(name, left.expr, right.expr)
    if all(dtype.is_integer and dtype is not DType.UINT64 for dtype in types) and not loads(
        left.expr, right.expr
    ):
        return op(name, widened(left.expr), widened(right.expr))
    dtype = storage_type(left.kinds | right.kinds)
    dtype = DType.UINT8 if dtype is BOOL else dtype
    return op(name, cast(left.expr, dtype), cast(right.expr, dtype))


def widened(expr: Expr) -> Expr:
    """An integer as int64. Sums of int32 sizes and loop variables are taken not to overflow."""
    if expr.dtype is DType.INT32 and not loads(expr):
        match expr:
            case Cast(value) if value.dtype is INDEX:
                return value
            case Op("add" | "sub" | "neg" | "min" | "max" | "floordiv" | "mod" as name, args):
                return op(name, *map(widened, args))
            case Op("mul", args) if any(isinstance(arg, Const) and abs(arg.value) <= 1024 for arg in args):
                return op("mul", *map(widened, args))
    return cast(expr, INDEX)


def as_index(value: Value, what: str) -> Expr:
    if not is_scalar(value) or not (scalar := tensor(value)).dtype.is_integer:
        raise SourceError(f"{what} must be an integer, not {describe(value)}")
    return converted(scalar, INDEX) if isinstance(scalar.expr, Const) else widened(scalar.expr)


def truth(value: Value) -> Expr:
    if not isinstance(value, Tensor):
        return const(bool(value), BOOL)
    if value.shape:
        raise SourceError("the truth value of an array is ambiguous: use .any(), .all() or np.where")
    return converted(value, BOOL)


def one_of(combine: Callable[[Expr, Expr], Expr], first: Tensor, second: Tensor) -> Tensor:
    """A scalar that is either `first` or `second`, keeping that one's type, as Python's `max` does."""
    return one_of_two(combine, first, second, partial(apply, is_operator=True))


def common_type(operands: Sequence[Tensor]) -> DType:
    """The type of the array that NumPy makes from these."""
    spellings = (_numpy_spelling(kind) for operand in operands for kind in operand.kinds)
    return DType.of(np.result_type(*(each() if isinstance(each, type) else each for each in spellings)))  # type: ignore[arg-type]
