"""C's arithmetic.

An integer that depends only on sizes and loop counters is carried twice: in its C type, which is what a
statement computes, and as an unbounded integer, which is what isl can reason about. Signed overflow is
undefined, so there the two agree. Unsigned arithmetic and narrowing wrap round: there they agree only if the
unbounded value is in the type's range, and that condition travels with the value.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from polyopt.frontends.c import complex_numbers
from polyopt.model.dtypes import BOOL, INDEX, DType
from polyopt.model.expr import ONE, ZERO, Cast, Const, Expr, Op, Select, cast, const, may_fault, op, select
from polyopt.model.linear import constant_value, evaluate, linear

INT = DType.INT32
COMPARISONS = {"<": "lt", "<=": "le", ">": "gt", ">=": "ge", "==": "eq", "!=": "ne"}
INTEGER_ONLY = {"%": "truncmod", "&": "and", "|": "or", "^": "xor", "<<": "shl", ">>": "shr"}
_RING = {"+": "add", "-": "sub", "*": "mul"}
_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}


@dataclass(frozen=True)
class Value:
    """Provided that the `needs` hold, `exact` equals `expr`; or, if it `wraps`, is congruent to it."""

    expr: Expr
    exact: Expr | None = None
    needs: tuple[Expr, ...] = ()
    wraps: bool = False

    @property
    def dtype(self) -> DType:
        return self.expr.dtype

    def settled(self) -> Value:
        """The value with `exact` equal to it."""
        if self.exact is None or not self.wraps:
            return self
        return Value(self.expr, self.exact, (*self.needs, *in_range(self.exact, self.dtype)))


def in_range(exact: Expr, dtype: DType) -> list[Expr]:
    """No size or counter comes near the ends of int64."""
    bounds = [("ge", dtype.lowest), ("le", dtype.highest)]
    return [op(name, exact, const(bound)) for name, bound in bounds if abs(bound) <= 2**32]


def is_about_huge_sizes(need: Expr) -> bool:
    """Whether one of the conditions of `in_range` can fail only at sizes in the millions."""
    exact, bound = map(linear, need.children)
    return abs(bound.constant) >= 2**31 - 1 and all(
        abs(each) < 2**10 for each in (*exact.terms.values(), exact.constant)
    )


def constant(number: complex, dtype: DType) -> Value:
    expr = const(number, dtype)
    is_exact = not dtype.is_inexact and abs(expr.value) < 2**62
    return Value(expr, const(expr.value) if is_exact else None)


def of_index(exact: Expr, dtype: DType) -> Value:
    """An integer that is known to be in the range of its type."""
    return constant(exact.value, dtype) if isinstance(exact, Const) else Value(cast(exact, dtype), exact)


def of_truth(condition: Expr, is_affine: bool) -> Value:
    if isinstance(condition, Const):
        return constant(condition.value, INT)
    return Value(Cast(condition, INT), select(condition, ONE, ZERO) if is_affine else None)


def converted(value: Value, dtype: DType) -> Value:
    if value.dtype is dtype:
        return value
    expr = value.expr
    if expr.dtype.is_complex or dtype.is_complex:
        expr = cast(expr, dtype if dtype.is_complex or dtype is BOOL else expr.dtype.real)
        return converted(Value(expr), dtype)
    if isinstance(expr, Const) and not (expr.dtype.is_float and dtype.is_integer):
        return constant(expr.value, dtype)
    if isinstance(expr, Const) and dtype.lowest <= expr.value < dtype.highest:
        return constant(int(expr.value), dtype)
    if dtype is BOOL:
        return Value(expr.value if is_truth(expr) else op("ne", expr, const(0, expr.dtype)))  # type: ignore[attr-defined]
    if dtype.is_float or value.exact is None:
        return Value(cast(expr, dtype))
    if dtype.itemsize > value.dtype.itemsize:
        value = value.settled()
    fits = dtype.lowest <= value.dtype.lowest and value.dtype.highest <= dtype.highest
    result = replace(value, expr=cast(expr, dtype), wraps=value.wraps or not fits)
    is_index = dtype is INDEX and not (result.wraps or result.needs)
    return of_index(value.exact or expr, dtype) if is_index else result


def are_equal(one: Value, other: Value) -> bool:
    """Whether two exact integers are, however each was worked out."""
    if one.exact is None or other.exact is None or one.needs or other.needs or one.wraps != other.wraps:
        return one == other
    return constant_value(one.exact - other.exact) == 0


def may_alias(one: DType, other: DType) -> bool:
    """Whether C lets the same memory be used as both."""
    is_alike = one.real is other.real or (one.is_integer and other.is_integer and one.bits == other.bits)
    return is_alike or 1 in (one.itemsize, other.itemsize)


def is_truth(expr: Expr) -> bool:
    return isinstance(expr, Cast) and expr.value.dtype is BOOL


def promoted(value: Value) -> Value:
    """As in gcc, arithmetic on halves is done in float, and only an assignment or a cast rounds it."""
    if value.dtype.itemsize >= INT.itemsize:
        return value
    return converted(value, value.dtype.working if value.dtype.is_half else INT)


def common_type(left: DType, right: DType) -> DType:
    """Of two promoted operands."""
    real = max(left.real, right.real, key=lambda each: (each.is_float, each.itemsize, not each.is_signed))
    return real.complex if left.is_complex or right.is_complex else real


def balanced(left: Value, right: Value) -> tuple[Value, Value]:
    """The usual arithmetic conversions."""
    left, right = promoted(left), promoted(right)
    common = common_type(left.dtype, right.dtype)
    return converted(left, common), converted(right, common)


def arithmetic(symbol: str, left: Value, right: Value) -> Value:
    if left.dtype.is_complex or right.dtype.is_complex:
        left, right = promoted(left), promoted(right)
        dtype = common_type(left.dtype, right.dtype)
        return Value(complex_numbers.arithmetic(symbol, left.expr, right.expr, dtype))
    if symbol in ("<<", ">>"):
        left = promoted(left)
        is_too_far = isinstance(right.expr, Const) and not 0 <= right.expr.value < left.dtype.bits
        right = converted(right, left.dtype)
        if is_too_far:  # C leaves it undefined, and its unbounded value may be enormous
            return Value(op(INTEGER_ONLY[symbol], left.expr, right.expr))
    else:
        left, right = balanced(left, right)
    name = _RING.get(symbol) or INTEGER_ONLY.get(symbol) or ("div" if left.dtype.is_float else "truncdiv")
    expr = op(name, left.expr, right.expr)
    if left.dtype.is_float:
        return Value(expr)
    if isinstance(left.expr, Const) and isinstance(right.expr, Const) and not may_fault(expr):
        return constant(evaluate(expr, {}), left.dtype)
    return _with_exact(expr, name, left, right)


def _with_exact(expr: Expr, name: str, left: Value, right: Value) -> Value:
    is_modular = name in _RING.values() and not expr.dtype.is_signed
    if not is_modular:
        left, right = left.settled(), right.settled()
    if left.exact is None or right.exact is None:
        return Value(expr)
    exact = op(name, left.exact, right.exact)
    mask = right.exact
    if name == "and" and isinstance(mask, Const) and mask.value >= 0 and not mask.value & (mask.value + 1):
        exact = left.exact % (mask.value + 1)
    form = linear(exact)
    if any(abs(number) >= 2**31 for number in form.terms.values()) or abs(form.constant) >= 2**62:
        return Value(expr)  # a hash, say, which overflows on purpose
    return Value(
        expr, exact, (*left.needs, *right.needs), is_modular or (name == "shl" and not expr.dtype.is_signed)
    )


def negated(value: Value) -> Value:
    value = promoted(value)
    if isinstance(value.expr, Const):
        return constant(-value.expr.value, value.dtype)
    if value.exact is None:
        return Value(op("neg", value.expr))
    return replace(
        value, expr=op("neg", value.expr), exact=-value.exact, wraps=value.wraps or not value.dtype.is_signed
    )


def chosen(condition: Expr, then: Value, otherwise: Value, is_affine: bool) -> Value:
    then, otherwise = balanced(then, otherwise)
    if isinstance(condition, Const):
        return then if condition.value else otherwise
    expr = _as_floor_mod(as_extremum(select(condition, then.expr, otherwise.expr)))
    if not is_affine or then.exact is None or otherwise.exact is None:
        return Value(expr)
    exact = _as_floor_mod(as_extremum(select(condition, then.exact, otherwise.exact)))
    return Value(expr, exact, (*then.needs, *otherwise.needs), then.wraps or otherwise.wraps)


def _as_floor_mod(expr: Expr) -> Expr:
    """`a % 8 < 0 ? a % 8 + 8 : a % 8`, which is how C goes round a ring."""
    match expr:
        case Select(Op("lt", (Op("truncmod", (_, Const() as size)) as rest, Const(0))), then, otherwise):
            if (
                size.value > 0
                and then == op("add", rest, size)
                and otherwise in (rest, op("mod", *rest.args))
            ):
                return op("mod", *rest.args)
    return expr


def as_extremum(expr: Expr) -> Expr:
    """`a < b ? a : b` and its kin as the min or max that agrees with it on NaN and on the sign of zero."""
    if not (isinstance(expr, Select) and isinstance(expr.condition, Op) and expr.condition.name in _MIRRORED):
        return expr
    name, compared = expr.condition.name, expr.condition.args
    if compared == (expr.otherwise, expr.then):
        name = _MIRRORED[name]
    elif compared != (expr.then, expr.otherwise):
        return expr
    extremum = "min" if name in ("lt", "le") else "max"
    if not expr.dtype.is_float:
        return op(extremum, *compared)
    return op(extremum, expr.otherwise, expr.then) if name in ("lt", "gt") else expr
