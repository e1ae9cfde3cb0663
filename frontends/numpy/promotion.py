"""The types of results, by NumPy 2's rules. NumPy itself is asked wherever it can answer."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from polyopt.errors import ConstantOverflow, SourceError
from polyopt.model.dtypes import BOOL, INDEX, DType
from polyopt.model.expr import Const, const
from polyopt.model.operators import BY_UFUNC
from polyopt.model.signature import ScalarType

# The type of an operand. Python's numbers are weak: they take the type of the NumPy value that they meet.
# An int stands for a Python integer whose value is known.
Kind = ScalarType | int
Kinds = frozenset[Kind]
PYTHON_BOOL, PYTHON_INT, PYTHON_FLOAT = (ScalarType(dtype, True) for dtype in (BOOL, INDEX, DType.FLOAT64))
PYTHON_COMPLEX = ScalarType(DType.COMPLEX128, True)


def element_type(spec: Any) -> DType:
    """The type that a `dtype=` argument names."""
    try:
        if spec is not None:
            return DType.of(spec)
    except (TypeError, ValueError):
        pass
    name = spec if isinstance(spec, str | np.dtype | None) else getattr(spec, "__name__", "this value")
    raise SourceError(f"{name} is not a supported type: use one of {', '.join(map(str, DType))}")


def literal(number: complex | np.generic) -> tuple[Const, Kind]:
    """A Python or NumPy number as a constant. An integer beyond 64 bits is rounded to a float64."""
    if isinstance(number, np.generic):
        kind = ScalarType(element_type(number.dtype), False)
    elif isinstance(number, bool):
        kind = PYTHON_BOOL
    elif not isinstance(number, int):
        kind = PYTHON_FLOAT if isinstance(number, float) else PYTHON_COMPLEX
    else:
        return const(number, storage_type(frozenset({number}))), int(number)
    return const(number, kind.dtype), kind


def is_python_int(kind: Kind) -> bool:
    return isinstance(kind, int) or kind == PYTHON_INT


def has_numpy_integer(kinds: Kinds) -> bool:
    return any(not (isinstance(kind, int) or kind.weak or kind.dtype.is_inexact) for kind in kinds)


def all_weak(kinds: Iterable[Kind]) -> bool:
    return all(isinstance(kind, int) or kind.weak for kind in kinds)


def fits(integer: int, dtype: DType) -> bool:
    return dtype.is_inexact or (dtype.is_integer and dtype.lowest <= integer <= dtype.highest)


def check_fits(integer: int, dtype: DType) -> None:
    """NumPy refuses a Python integer that does not fit the type that it meets."""
    if dtype is not BOOL and not fits(integer, dtype):
        raise ConstantOverflow(f"the Python integer {integer} is out of bounds for {dtype}")


def converts_exactly(wide: DType, narrow: DType) -> bool:
    """Whether every value of `narrow` converts to `wide` unchanged."""
    is_rounded = wide.is_inexact and not narrow.is_inexact and narrow.itemsize >= wide.real.itemsize
    return bool(np.can_cast(narrow.numpy, wide.numpy)) and not is_rounded


def check_output(result: DType, target: DType, where: str) -> None:
    """A ufunc writes to an existing array only if that loses no more than width."""
    if not np.can_cast(result.numpy, target.numpy, "same_kind"):
        raise SourceError(f"NumPy does not cast the {result} result to {target} {where}")


def _spelling(kind: Kind | DType) -> Any:
    """A dtype, or the class of a weak number."""
    if isinstance(kind, DType):
        return kind.numpy
    if isinstance(kind, int) or (kind.weak and kind.dtype.is_integer):
        return int
    if kind.weak and kind.dtype.is_inexact:
        return complex if kind.dtype.is_complex else float
    return kind.dtype.numpy


def result_type(kinds: Iterable[Kind | DType]) -> DType:
    """The type of the array that NumPy makes from these operands, as `np.where` and `np.einsum` do."""
    spellings = map(_spelling, kinds)
    return element_type(np.result_type(*(each() if isinstance(each, type) else each for each in spellings)))


@lru_cache(maxsize=256)
def storage_type(kinds: Kinds) -> DType:
    """As `result_type`, but widened where a Python integer would not fit."""
    literals = [kind for kind in kinds if isinstance(kind, int)]
    strong = [kind for kind in kinds if not all_weak([kind])]
    dtype = result_type(strong) if strong else BOOL
    if PYTHON_COMPLEX in kinds:
        return dtype.complex if dtype.is_inexact else DType.COMPLEX128
    if dtype is DType.BFLOAT16 and PYTHON_FLOAT in kinds:  # older releases of ml_dtypes give float32
        return loop_type(np.add, [ScalarType(dtype, False), PYTHON_FLOAT])
    if dtype.is_inexact:
        return dtype
    if PYTHON_FLOAT in kinds:
        return DType.FLOAT64
    candidates = [dtype] if PYTHON_INT not in kinds or dtype is DType.UINT64 else []
    candidates += [INDEX, DType.UINT64] if dtype is not DType.UINT64 else []
    holding = (each for each in candidates if all(fits(integer, each) for integer in literals))
    found = next(holding, None)
    if not found and not strong and all(fits(n, INDEX) or fits(n, DType.UINT64) for n in literals):
        raise SourceError(
            f"no 64-bit integer holds both {min(literals)} and {max(literals)}, which this value can be; "
            "use a float, or np.uint64 on every path"
        )
    return found or DType.FLOAT64


def loop_type(ufunc: np.ufunc, kinds: Sequence[Kind]) -> DType:
    """The type that a ufunc gives. It must not be a predicate. See `operand_type` too."""
    name, spellings = ufunc.__name__, tuple(map(_spelling, kinds))
    if name not in BY_UFUNC:
        raise SourceError(
            f"the ufunc {name} is not supported: write its formula, or call it outside and pass the result"
        )
    types = " and ".join(getattr(each, "__name__", None) or each.name for each in spellings)
    try:
        result = ufunc.resolve_dtypes((*spellings, None))[-1]
    except TypeError:
        raise SourceError(f"NumPy does not define {name} for {types}") from None
    return element_type(result)


def operand_type(result: DType, operands: Iterable[DType]) -> DType:
    """What a ufunc converts its operands to: the type of its result, but for `abs` of a complex number."""
    return result.complex if any(dtype.is_complex for dtype in operands) else result


def matmul_type(left: DType, right: DType) -> DType:
    """It is the common type, but that `@` gives float32 for bfloat16."""
    return DType.of(np.matmul.resolve_dtypes((left.numpy, right.numpy, None))[-1])


def float_type(dtype: DType) -> DType:
    """The type in which a function of floats that NumPy lacks is computed, such as a softmax."""
    return result_type([dtype, DType.FLOAT32])
