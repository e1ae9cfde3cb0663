"""Whether a change in the last bits of a float can change anything but the last bits of other floats."""

from __future__ import annotations

from collections.abc import Collection

from polyopt.model.body import run_of
from polyopt.model.expr import Cast, Const, Expr, Load, Op, Raising, Select, loads, walk
from polyopt.model.program import Program, Role

# These have no jump, no pole and no end to their domain.
_CONTINUOUS = frozenset(
    {"add", "sub", "mul", "neg", "abs", "fma", "square", "hypot", "positive", "radians", "degrees"}
    | {"min", "max", "minimum", "maximum", "fmin", "fmax", "complex", "real", "imag", "conj"}
    | {"exp", "exp2", "expm1", "expit", "sin", "cos", "atan", "sinh", "cosh", "tanh", "asinh", "erf", "erfc"}
)


def tolerates_rounding(program: Program, scalar: str) -> bool:
    """Whether all that the program computes from the scalar, in any statement, is continuous in it."""
    changed = {scalar}
    while True:
        readers = [each for each in program.statements if not changed.isdisjoint(each.arrays_read)]
        written = {array for each in readers for array in each.arrays_written}
        if written <= changed:
            break
        changed |= written
    # The C round a region may test a scalar that it gets back, as `while (t < end)` does.
    copies = (
        t.array for each in readers for t, v in zip(each.targets, each.values, strict=True) if _is(v, scalar)
    )
    handed_back = (program.arrays[name] for name in (scalar, *copies))
    if any(array.role is Role.ARGUMENT and not array.rank for array in handed_back):
        return False
    nodes = walk(*(expr for each in readers for expr in each.expressions))
    return not any(map(run_of, readers)) and all(_is_continuous(node, changed) for node in nodes)


def _is(value: Expr, scalar: str) -> bool:
    return isinstance(value, Load) and value.array == scalar


def _is_continuous(node: Expr, changed: Collection[str]) -> bool:
    def is_changed(expr: Expr) -> bool:
        return any(each.array in changed for each in loads(expr))

    if isinstance(node, Load) or not is_changed(node):
        return True
    match node.plain if isinstance(node, Raising) else node:
        case Cast() | Select():
            return node.dtype.is_inexact
        case Op("div", (_, divisor)):
            return not is_changed(divisor) or _is_positive(divisor)
        case Op("sqrt" | "log", (value,)):
            return _is_positive(value)
        case Op("pow", (_, Const(exponent))):
            return isinstance(exponent, int | float) and exponent >= 0 and float(exponent).is_integer()
        case Op(name):
            return name in _CONTINUOUS
    return False


def _is_positive(expr: Expr, or_zero: bool = False) -> bool:
    """By its form, as `1 + x * x` is."""
    match expr.plain if isinstance(expr, Raising) else expr:
        case _ if not expr.dtype.is_float:
            return False
        case Const(value):
            return bool(value > 0)
        case Op("add", args):
            is_signed = not all(_is_positive(arg, or_zero=True) for arg in args)
            return not is_signed and (or_zero or any(map(_is_positive, args)))
        case Op("mul", (one, other)):
            return or_zero and one == other
        case Op("abs" | "square" | "exp") | Op("pow", (_, Const(2))):
            return or_zero
    return False
