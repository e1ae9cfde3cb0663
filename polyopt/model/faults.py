"""When an operator stops the kernel, as conditions on its operands.

An `Op` on integers has the precondition of its row. A `Raising` stops wherever Python raises an exception.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache

from polyopt.model.dtypes import INDEX, DType
from polyopt.model.expr import (
    FALSE,
    ZERO,
    Const,
    Expr,
    Failure,
    Guarded,
    Op,
    Raising,
    all_of,
    any_of,
    cast,
    const,
    negation,
    op,
    precondition,
)
from polyopt.model.operators import OPERATORS

Test = tuple[Expr, Failure]  # a condition under which the kernel stops, and why

_DIVIDING = ("div", "floordiv", "mod")
RAISING_ON_FLOATS = frozenset(
    {
        *_DIVIDING,
        *(row.name for row in OPERATORS.values() if row.domain or row.raises_on_nan or row.overflows),
    }
)
RAISING_ON_INTEGERS = frozenset({"add", "sub", "mul", "neg", "abs", "shl", "shr", "pow", "floordiv"})

TOO_LARGE = Failure(
    "overflow",
    "this Python integer needs more than the 64 bits that a kernel gives it: "
    "compute in floats, or keep only its low bits with & or %",
)
POLE = Failure("pole", "zero cannot be raised to a negative power")
_OUTSIDE_DOMAIN = Failure("value", "math domain error")


def out_of_bounds(dtype: DType) -> Failure:
    return Failure("overflow", f"this number is out of bounds for {dtype}")


@lru_cache(maxsize=1 << 10)
def _tests(node: Raising) -> tuple[Test, ...]:
    if node.name == "cast":
        return tuple(_conversion(node.args[0], node.dtype))
    return tuple(_on_floats(node) if node.dtype.is_float else _on_integers(node))


def fault_tests(node: Expr) -> list[Test]:
    """The node's own tests, in the order in which they are made. A `Checked` subscript is not among them."""
    if isinstance(node, Guarded):
        return [(negation(node.holds), node.failure)]
    if not isinstance(node, Raising):
        if not isinstance(node, Op) or (test := negation(precondition(node))) == FALSE:
            return []
        needs = OPERATORS[node.name].precondition
        assert needs
        return [(test, Failure(needs.kind, needs.message))]
    return [(test, replace(why, location=node.location)) for test, why in _tests(node) if test != FALSE]


def _compare(name: str, value: Expr, number: float) -> Expr:
    if isinstance(value, Const):
        outcomes = {"lt": value.value < number, "gt": value.value > number, "eq": value.value == number}
        return const(outcomes[name], DType.BOOL)
    return op(name, value, const(number, value.dtype))


def _conversion(value: Expr, dtype: DType) -> Iterator[Test]:
    value = cast(value, value.dtype.working)
    source, lowest, highest = value.dtype, dtype.lowest, dtype.highest
    why = out_of_bounds(dtype)
    if not source.is_float:
        below = _compare("lt", value, lowest) if source.lowest < lowest else FALSE
        yield any_of(below, _compare("gt", value, highest) if source.highest > highest else FALSE), why
        return
    yield op("isnan", value), Failure("value", "cannot convert float NaN to integer")
    # Truncation brings lowest - 0.5 into range. The limits are powers of two, which floats hold exactly.
    is_exact = const(lowest - 1, source).value == lowest - 1
    below = op("le", value, const(lowest - 1, source)) if is_exact else _compare("lt", value, lowest)
    yield any_of(below, op("ge", value, const(highest + 1, source))), why


def _on_integers(node: Raising) -> Iterator[Test]:
    if node.name in ("shl", "shr"):
        yield _compare("lt", node.args[1], 0), Failure("value", "negative shift count")
    yield all_of(negation(node.may_wrap), overflows(node)), TOO_LARGE


def overflows(node: Raising) -> Expr:
    """Whether an integer operator's result needs more than 64 bits."""
    x, y, result = node.args[0], node.args[-1], node.plain
    match node.name:
        case "add":
            return op("lt", op("and", op("xor", x, result), op("xor", y, result)), ZERO)
        case "sub":
            return op("lt", op("and", op("xor", x, y), op("xor", x, result)), ZERO)
        case "neg" | "abs":
            return _compare("eq", x, INDEX.lowest)
        case "floordiv":
            return all_of(_compare("eq", x, INDEX.lowest), _compare("eq", y, -1))
        case "shl":
            return op("ne", op("shr", result, y), x)
        case "mul" | "pow":
            # A result that has wrapped round is off by a multiple of 2^64, far more than any rounding.
            estimate = op(node.name, cast(x, DType.FLOAT64), cast(y, DType.FLOAT64))
            return _compare("gt", op("abs", estimate - cast(result, DType.FLOAT64)), 2**62)
    return FALSE


def _on_floats(node: Raising) -> Iterator[Test]:
    name, x, y, result = node.name, node.args[0], node.args[-1], node.plain
    are_finite = all_of(*(op("isfinite", arg) for arg in node.args if not _is_finite_constant(arg)))
    if domain := OPERATORS[name].domain:
        low, high = domain
        above = _compare("gt", x, high) if high < math.inf else FALSE
        yield any_of(_compare("lt", x, low), above), _OUTSIDE_DOMAIN
    elif name in _DIVIDING:
        yield _compare("eq", y, 0), Failure("division", "float division by zero")
    elif OPERATORS[name].raises_on_nan:
        are_numbers = negation(any_of(*(op("isnan", arg) for arg in node.args)))
        yield all_of(op("isnan", result), are_numbers), _OUTSIDE_DOMAIN
    elif name in ("tgamma", "lgamma"):
        is_pole = all_of(op("le", x, const(0, x.dtype)), op("eq", x, op("floor", x)))
        yield all_of(is_pole, are_finite) if name == "lgamma" else is_pole, _OUTSIDE_DOMAIN
    elif name == "pow":
        is_pole = all_of(_compare("eq", x, 0), _compare("lt", y, 0), are_finite)
        yield is_pole, POLE
        is_fraction = op("ne", y, op("floor", y))
        if isinstance(y, Const):
            is_fraction = const(not y.value.is_integer(), DType.BOOL)
        is_complex = all_of(_compare("lt", x, 0), is_fraction, are_finite)
        yield is_complex, Failure("value", "a negative number to a fractional power is not a real number")
    if OPERATORS[name].overflows:
        yield all_of(op("isinf", result), are_finite), Failure("overflow", "math range error")


def _is_finite_constant(expr: Expr) -> bool:
    return isinstance(expr, Const) and math.isfinite(expr.value)
