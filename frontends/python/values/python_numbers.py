"""Marks the operations on Python's own numbers, which raise or grow where NumPy's wrap round.

The rest of the front end sees a marked node as an ordinary operator or cast. At the end, `number_checks`
turns each into a plain one, or into one that is tested as it runs.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from polyopt.errors import Location, SourceError
from polyopt.frontends.numpy.promotion import (
    PYTHON_COMPLEX,
    PYTHON_FLOAT,
    PYTHON_INT,
    check_fits,
    fits,
    has_numpy_integer,
)
from polyopt.frontends.python.values.tensors import Accuracy, Tensor, chosen_from, converted, from_own_type
from polyopt.model.dtypes import INDEX, DType
from polyopt.model.expr import (
    FALSE,
    TRUE,
    Cast,
    Const,
    Expr,
    Failure,
    Op,
    Raising,
    all_of,
    cast,
    const,
    guarded,
    loads,
    op,
    rewrite,
    select,
    walk,
)
from polyopt.model.linear import simplify

# isl takes affine arithmetic for exact. With larger coefficients, loops of a plausible length overflow.
_LARGEST_COEFFICIENT = 2**31
_LARGEST_CONSTANT = 2**62
_NOT_REAL = "a complex number does not convert to a real one: use z.real or abs(z)"


@dataclass(frozen=True, eq=False)
class PythonOp(Op):
    """An operator on Python numbers. Unless `is_certain`, they are NumPy's on some paths."""

    is_certain: bool = True
    location: Location | None = field(default=None, repr=False)

    def with_children(self, children: tuple[Expr, ...]) -> Expr:
        return replace(self, args=children)

    def _key(self) -> tuple[object, ...]:
        return self.name, self.args, self.is_certain


@dataclass(frozen=True, eq=False)
class PythonCast(Cast):
    """A conversion to an integer type that the value must fit."""

    def with_children(self, children: tuple[Expr, ...]) -> Expr:
        return PythonCast(children[0], self.dtype)


def marked(expr: Expr, is_certain: bool = True, location: Location | None = None) -> Expr:
    """Marks the root operator as Python's."""
    if type(expr) is not Op or expr.args[0].dtype.is_complex:
        return expr
    if _has_huge_terms(expr):
        return Raising(expr.name, expr.args, expr.dtype, FALSE, location)
    return PythonOp(expr.name, expr.args, expr.dtype, is_certain, location)


def wrapping(expr: Expr) -> Expr:
    """Hides a NumPy operator from isl if it is likely to wrap round."""
    if type(expr) is not Op or not _has_huge_terms(expr):
        return expr
    return Raising(expr.name, expr.args, expr.dtype, may_wrap=TRUE)


def _has_huge_terms(expr: Op) -> bool:
    """Whether it is affine arithmetic that may overflow for plausible sizes."""
    if expr.dtype is not INDEX or expr.name not in ("add", "sub", "mul", "shl") or loads(expr):
        return False
    coefficient, constant = _magnitudes(expr)
    return coefficient > _LARGEST_COEFFICIENT or constant > _LARGEST_CONSTANT


def _magnitudes(expr: Expr) -> tuple[int, int]:
    """Bounds on the coefficients and on the constant of affine arithmetic."""
    match expr:
        case Const(value):
            return 0, abs(value)
        case Op("add" | "sub" | "neg", args):
            coefficients, constants = zip(*map(_magnitudes, args), strict=True)
            return sum(coefficients), sum(constants)
        case Op("mul", (Const(factor), other) | (other, Const(factor))):
            coefficient, constant = _magnitudes(other)
            return coefficient * abs(factor), constant * abs(factor)
        case Op("shl", (other, Const(count))) if 0 <= count < 64:
            coefficient, constant = _magnitudes(other)
            return coefficient << count, constant << count
    return 1, 0


def unmarked(expr: Expr) -> Expr:
    """The same arithmetic without any of its tests."""

    def plain(node: Expr) -> Expr:
        if isinstance(node, PythonOp):
            return Op(node.name, node.args, node.dtype)
        if isinstance(node, PythonCast):
            return Cast(node.value, node.dtype)
        return node.plain if isinstance(node, Raising) else node

    return rewrite(expr, plain)


def all_marked(expr: Expr) -> Expr:
    """Marks every int64 operator as Python's."""
    return rewrite(expr, lambda node: marked(node) if node.dtype is INDEX else node)


def simplified(expr: Expr) -> Expr:
    """Affine arithmetic in its shortest form. If it was Python's, it stays so."""
    is_pythons = any(isinstance(node, PythonOp) for node in walk(expr))
    return all_marked(simplify(expr)) if is_pythons else simplify(expr)


def fitted(value: Expr, dtype: DType) -> Expr:
    """A number as an integer type, as `int` truncates it. It is an error if it does not fit."""
    source = value.dtype
    if source.is_complex:
        raise SourceError(_NOT_REAL)
    if source is dtype:
        return value
    if source.is_half:
        return PythonCast(cast(value, source.working), dtype)
    if source.is_float or source.lowest < dtype.lowest or source.highest > dtype.highest:
        return PythonCast(value, dtype)
    return Cast(value, dtype)


@from_own_type
def wrapped(value: Tensor, dtype: DType) -> Expr:
    """The value as `astype` converts it."""
    if not (value.dtype.is_inexact and dtype.is_integer):
        return converted(value, dtype)
    number = cast(value.expr, value.dtype.real.working)
    result = Cast(number, dtype, wraps=True)
    if value.dtype is DType.BFLOAT16:  # ml_dtypes gives 0 for what does not fit
        low, high = const(dtype.lowest, number.dtype), const(dtype.highest + 1, number.dtype)
        return select(all_of(op("ge", number, low), op("lt", number, high)), result, const(0, dtype))
    if dtype is not DType.UINT32:
        return result
    # Beyond this range NumPy's own result depends on the element's position.
    low, high = const(-(2**31), number.dtype), const(2**32, number.dtype)
    why = Failure("overflow", "this float is out of bounds for uint32")
    return guarded(result, all_of(op("ge", number, low), op("lt", number, high)), why)


@from_own_type
def coerced(value: Tensor, dtype: DType) -> Expr:
    """The value as `np.uint8(value)` and its kin convert it: only a Python number must fit."""
    if value.kinds == {PYTHON_COMPLEX} and dtype.kind not in "bc":
        raise SourceError(_NOT_REAL)
    if dtype.is_integer and value.is_mixed and value.dtype.is_inexact and has_numpy_integer(value.kinds):
        return chosen_from(value.parts(), lambda part: coerced(part, dtype))
    literals = [kind for kind in value.kinds if isinstance(kind, int) and not fits(kind, dtype)]
    if literals and len(value.kinds) == 1 and isinstance(value.expr, Const):
        check_fits(literals[0], dtype)
    if dtype.is_integer and (literals or not value.kinds.isdisjoint({PYTHON_INT, PYTHON_FLOAT})):
        return fitted(value.expr, dtype)
    return wrapped(value, dtype)


@from_own_type
def stored(value: Tensor, dtype: DType) -> Expr:
    """The value as an assignment to an array converts it. For a signed type, NumPy's scalars must fit too."""
    if (value.dtype.real, dtype.real) == (DType.FLOAT32, DType.FLOAT64) and value.accuracy > Accuracy.EXACT:
        return chosen_from(value.parts(), lambda part: coerced(part, dtype))
    is_literal = all(isinstance(kind, int) for kind in value.kinds)
    if dtype.is_signed and not value.is_array and not is_literal:
        return fitted(value.expr, dtype)
    return coerced(value, dtype)
