"""Integer expressions as linear forms, and the simplifier for subscripts and bounds that rests on them."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache, reduce
from typing import Any

from polyopt.errors import ConstantOverflow
from polyopt.model.dtypes import BOOL, INDEX
from polyopt.model.expr import (
    COMPARISONS,
    Const,
    Expr,
    Op,
    Select,
    Var,
    all_of,
    any_of,
    const,
    negation,
    op,
    operands,
    rewrite,
    select,
)

Interval = tuple[float, float]  # inclusive; an end that is not known is infinite
Ranges = Mapping[Expr, Interval]
UNBOUNDED: Interval = (-math.inf, math.inf)
_MAX_BITS = 2**16  # of a number that is computed from sizes


@dataclass(frozen=True)
class Linear:
    """`constant + sum(coefficient * atom)`, where an atom is any expression that is not itself linear."""

    terms: Mapping[Expr, int]
    constant: int = 0

    def __add__(self, other: Linear) -> Linear:
        terms = dict(self.terms)
        for atom, coefficient in other.terms.items():
            terms[atom] = terms.get(atom, 0) + coefficient
        return Linear({atom: c for atom, c in terms.items() if c}, self.constant + other.constant)

    def __mul__(self, factor: int) -> Linear:
        return Linear({atom: c * factor for atom, c in self.terms.items() if factor}, self.constant * factor)

    def __sub__(self, other: Linear) -> Linear:
        return self + other * -1

    def coefficient(self, atom: Expr) -> int | None:
        """The factor of `atom`, or None if it is also buried inside another term."""
        if any(other != atom and _contains(other, atom) for other in self.terms):
            return None
        return self.terms.get(atom, 0)

    def without(self, atom: Expr) -> Linear:
        return Linear({other: c for other, c in self.terms.items() if other != atom}, self.constant)

    def expr(self) -> Expr:
        """The form as a person would write it: added terms, subtracted terms, then the constant."""
        added = [atom if c == 1 else const(c) * atom for atom, c in self.terms.items() if c > 0]
        subtracted = [atom if c == -1 else const(-c) * atom for atom, c in self.terms.items() if c < 0]
        constant = self.constant
        if not added and subtracted and constant <= 0:
            added = [-subtracted.pop(0)]
        elif not added:
            added, constant = [const(constant)], 0
        total: Expr = reduce(operator.sub, subtracted, reduce(operator.add, added))
        return total + constant if constant >= 0 else total - -constant


def _contains(expr: Expr, part: Expr) -> bool:
    if isinstance(part, Var):
        return part.name in expr.variables
    return expr == part or any(_contains(child, part) for child in expr.children)


@lru_cache(maxsize=1 << 14)
def linear(expr: Expr) -> Linear:
    """The linear form of an int64 expression."""
    match expr:
        case Const(value):
            return Linear({}, int(value))
        case Op("add", (left, right)):
            return linear(left) + linear(right)
        case Op("sub", (left, right)):
            return linear(left) - linear(right)
        case Op("neg", (value,)):
            return linear(value) * -1
        case Op("mul", (left, right)):
            for factor, other in (linear(left), linear(right)), (linear(right), linear(left)):
                if not factor.terms:
                    return other * factor.constant
    return Linear({expr: 1})


def constant_value(expr: Expr) -> int | None:
    form = linear(expr)
    return None if form.terms else form.constant


def interval(expr: Expr, ranges: Ranges) -> Interval:
    """Bounds on an int64 expression, given bounds on some of its parts."""
    return _form_interval(linear(expr), ranges)


def _form_interval(form: Linear, ranges: Ranges) -> Interval:
    low: float = form.constant
    high: float = form.constant
    for atom, coefficient in form.terms.items():
        ends = [coefficient * end for end in _atom_interval(atom, ranges)]
        low, high = low + min(ends), high + max(ends)
    return low, high


def _atom_interval(atom: Expr, ranges: Ranges) -> Interval:
    if atom in ranges:
        return ranges[atom]
    return _derived_interval(atom, ranges) if ranges else _own_interval(atom)


@lru_cache(maxsize=1 << 14)  # nested bounds share parts, which would be visited once for each path to them
def _own_interval(atom: Expr) -> Interval:
    return _derived_interval(atom, {})


def _derived_interval(atom: Expr, ranges: Ranges) -> Interval:
    match atom:
        case Op("mod", (_, Const(divisor))) if divisor > 0:
            return 0, divisor - 1
        case Op("floordiv", (value, Const(divisor))) if divisor > 0:
            low, high = (end if math.isinf(end) else end // divisor for end in interval(value, ranges))
            return low, high
        case Op("min" | "max" as name, (left, right)):
            low, high = map(min if name == "min" else max, interval(left, ranges), interval(right, ranges))
            return low, high
        case Select(_, then, otherwise):
            lows, highs = zip(interval(then, ranges), interval(otherwise, ranges), strict=True)
            return min(lows), max(highs)
    return UNBOUNDED


def simplify(expr: Expr, ranges: Ranges | None = None) -> Expr:
    """Simplify the index arithmetic in a subscript, a bound or a condition on them.

    It assumes that nothing overflows, so it is not for the values that a program computes.
    """
    if not expr.children:
        return expr
    return rewrite(expr, lambda node: _simplify_node(node, ranges)) if ranges else _simplified(expr)


@lru_cache(maxsize=1 << 12)
def _simplified(expr: Expr) -> Expr:
    return rewrite(expr, lambda node: _simplify_node(node, {}))


def _simplify_node(node: Expr, ranges: Ranges) -> Expr:
    match node:
        case Select(condition, then, otherwise):
            return select(condition, then, otherwise)
        case Op("and", args) if node.dtype is BOOL:
            return all_of(*args)
        case Op("or", args) if node.dtype is BOOL:
            return any_of(*args)
        case Op("invert", (condition,)) if node.dtype is BOOL:
            return negation(condition)
        case Op(name, (left, right)) if name in COMPARISONS and left.dtype is INDEX:
            outcome = _decide(name, _form_interval(linear(left) - linear(right), ranges))
            return node if outcome is None else const(outcome, BOOL)
    if node.dtype is not INDEX or not isinstance(node, Op):
        return node
    match node:
        case Op("floordiv" | "mod" as name, (value, Const(divisor))) if divisor > 0:
            quotient, remainder = _divide(linear(value), divisor, ranges)
            return quotient if name == "floordiv" else remainder
        case Op("min" | "max" as name, _):
            return _extremum(name, operands(node, name), ranges)
    return _without_needless_remainders(linear(node)).expr()


def _without_needless_remainders(form: Linear) -> Linear:
    """x - x % d is d * (x // d)."""
    for atom, coefficient in form.terms.items():
        match atom:
            case Op("mod", (value, Const(divisor))) if divisor > 0:
                remainder = linear(value) - Linear({value // divisor: divisor})
                shorter = form.without(atom) + remainder * coefficient
                if len(shorter.terms) < len(form.terms):
                    return _without_needless_remainders(shorter)
    return form


def _decide(comparison: str, difference: Interval) -> bool | None:
    """The outcome of comparing `difference` with zero, if it is the same all over the interval."""
    low, high = difference
    samples = [low, high, 0] if low <= 0 <= high else [low, high]
    outcomes = {getattr(operator, comparison)(sample, 0) for sample in samples}
    return outcomes.pop() if len(outcomes) == 1 else None


def _divide(form: Linear, divisor: int, ranges: Ranges) -> tuple[Expr, Expr]:
    """Quotient and remainder, from (d*q + r) // d = q + r // d."""
    whole = Linear({atom: c // divisor for atom, c in form.terms.items() if c % divisor == 0})
    rest = form - whole * divisor
    low, high = _form_interval(rest, ranges)
    if math.isfinite(low) and math.isfinite(high) and low // divisor == high // divisor:
        carry = Linear({}, int(low // divisor))
        return (whole + carry).expr(), (rest - carry * divisor).expr()
    # With 0 <= r < g and g dividing d, (g*q + r) // d = q // (d/g): the inner loops of a tiling drop out.
    for factor in sorted({math.gcd(c, divisor) for c in rest.terms.values()} - {1}, reverse=True):
        coarse = Linear({atom: c // factor for atom, c in rest.terms.items() if c % factor == 0})
        fine = rest - coarse * factor
        low, high = _form_interval(fine, ranges)
        if math.isfinite(low) and math.isfinite(high) and low // factor == high // factor:
            carry = Linear({}, int(low // factor))
            coarse, fine = coarse + carry, fine - carry * factor
            quotient, remainder = _divide(coarse, divisor // factor, ranges)
            return (whole + linear(quotient)).expr(), (linear(remainder) * factor + fine).expr()
    return (whole + linear(rest.expr() // divisor)).expr(), rest.expr() % divisor


def _extremum(name: str, candidates: list[Expr], ranges: Ranges) -> Expr:
    def wins(one: Expr, other: Expr) -> bool:
        low, high = _form_interval(linear(one) - linear(other), ranges)
        return high <= 0 if name == "min" else low >= 0

    kept: list[Expr] = []
    for candidate in candidates:
        if not any(wins(other, candidate) for other in kept):
            kept = [other for other in kept if not wins(candidate, other)] + [candidate]
    return reduce(lambda left, right: op(name, left, right), kept)


def compare_with_zero(comparison: str, value: Expr) -> Expr:
    """`value >= 0` or `value == 0`, with the subtracted terms moved to the other side."""
    form = linear(value)
    left = Linear({atom: c for atom, c in form.terms.items() if c > 0})
    right = left - form
    if not left.terms:
        return simplify(
            op("le" if comparison == "ge" else "eq", Linear(right.terms).expr(), const(form.constant))
        )
    if comparison == "ge" and right.terms and right.constant == 1:
        return op("lt", Linear(right.terms).expr(), left.expr())
    return op(comparison, left.expr(), right.expr())


def truncated_quotient(left: int, right: int) -> int:
    return abs(left) // abs(right) * (1 if (left < 0) == (right < 0) else -1)


def _power(base: int, exponent: int) -> Any:
    if (abs(base).bit_length() - 1) * max(exponent, 0) > _MAX_BITS:
        raise ConstantOverflow(f"{base} ** {exponent} is too large for a size")
    return base**exponent


_INTEGER_OPERATORS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "abs", "floordiv", "mod")},
    **{name: getattr(operator, name) for name in (*COMPARISONS, "xor")},
    **dict.fromkeys(("min", "minimum"), min),
    **dict.fromkeys(("max", "maximum"), max),
    "and": operator.and_,
    "or": operator.or_,
    "bit_length": int.bit_length,
    "pow": _power,
    "shl": lambda left, right: left * _power(2, right) if left and right > 0 else left << right,
    "shr": operator.rshift,
    "truncdiv": truncated_quotient,
    "truncmod": lambda left, right: left - right * truncated_quotient(left, right),
}


def evaluate(expr: Expr, sizes: Mapping[str, int]) -> int:
    """The value of an integer or boolean expression of sizes alone. May raise ZeroDivisionError."""
    match expr:
        case Const(value):
            return int(value)
        case Var(name):
            return sizes[name]
        case Select(condition, then, otherwise):
            return evaluate(then if evaluate(condition, sizes) else otherwise, sizes)
        case Op("invert", (value,)):
            return 1 - evaluate(value, sizes) if expr.dtype is BOOL else ~evaluate(value, sizes)
        case Op(name, args):
            number = int(_INTEGER_OPERATORS[name](*(evaluate(arg, sizes) for arg in args)))
            wraps = expr.dtype.is_integer and expr.dtype is not INDEX  # as it does in compiled code
            return int(const(number, expr.dtype).value) if wraps else number
    (operand,) = expr.children
    return int(const(evaluate(operand, sizes), expr.dtype).value)


def step_along(expr: Expr, variable: str) -> int | None:
    """How much an int64 expression grows when `variable` grows by one, if that is a constant."""
    if variable not in expr.variables:
        return 0
    return linear(expr).coefficient(Var(variable))
