"""Sums of products of integers, and how their factors fit narrow types.

A sum into an integer of w bits is arithmetic modulo 2**w. So an operation that keeps w bits, or that never
wraps, may be read as one on whole numbers, and rearranged as algebra allows.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

from polyopt.model.analysis.ranges import Range, Ranges
from polyopt.model.dtypes import DType
from polyopt.model.expr import TRUE, Cast, Const, Expr, Load, Op, cast, const, loads, may_fault
from polyopt.model.program import Program
from polyopt.model.statement import Statement


@dataclass(frozen=True)
class Term:
    sign: int
    value: Expr
    known: Range  # with the sign


@dataclass(frozen=True)
class Narrowed:
    """A factor is `value + offset`, where the offset stays the same along the sum."""

    value: Expr
    magnitude: int
    offset: Expr | None


@dataclass(frozen=True)
class Factor:
    terms: tuple[Term, ...]
    summed: frozenset[str]
    dtype: DType  # of the sum

    @property
    def moving(self) -> list[Term]:
        return [term for term in self.terms if term.value.variables & self.summed]

    @property
    def variables(self) -> frozenset[str]:
        return frozenset().union(*(term.value.variables for term in self.terms))

    def narrowed(self, dtype: DType) -> Narrowed | None:
        """The factor in a narrow type, with no offset if it needs none."""
        for terms in self.terms, self.moving:
            low, high = (sum(term.known[end] for term in terms) for end in (0, 1))
            fits = dtype.lowest <= low and high <= dtype.highest
            if fits or (terms is not self.terms and high - low <= dtype.highest - dtype.lowest):
                shift = 0 if fits else int(dtype.lowest - low)
                rest = (t for t in self.terms if terms is not self.terms and t not in terms)
                offset = _total(rest, -shift, self.dtype)
                magnitude = max(abs(low + shift), abs(high + shift))
                is_zero = offset == const(0, self.dtype)
                return Narrowed(_total(terms, shift, dtype), magnitude, None if is_zero else offset)
        return None


def _total(terms: Iterable[Term], constant: int, dtype: DType) -> Expr:
    total: Expr = const(0, dtype)
    for term in terms:
        if isinstance(term.value, Const):
            constant += term.known.low
        else:
            total = total + cast(term.value, dtype) if term.sign > 0 else total - cast(term.value, dtype)
    return total + constant


@dataclass(frozen=True)
class IntegerProduct:
    """`target += sign * left * right`, summed over the iterators that the target lacks."""

    target: Load
    sign: int
    factors: tuple[Factor, Factor]


def integer_product(program: Program, statement: Statement) -> IntegerProduct | None:
    reduction, targets = statement.reduction, statement.targets
    if reduction is None or len(targets) != 1 or not targets[0].dtype.is_integer or statement.guard != TRUE:
        return None
    if not statement.values or may_fault(*statement.expressions):
        return None
    (target,) = targets
    # Alone in its program, so that nothing is assumed of what it reads.
    ranges = Ranges(replace(program, statements=()), 2**63)

    def is_exact(expr: Cast | Op) -> bool:
        if not all(each.dtype.is_integer for each in (expr, *expr.children)):
            return False
        if expr.dtype.bits >= target.dtype.bits:
            return True
        known = (
            ranges.of(statement, expr.value)
            if isinstance(expr, Cast)
            else ranges.before_wrapping(statement, expr)
        )
        return known.within(expr.dtype.lowest, expr.dtype.highest)

    def terms(expr: Expr, sign: int = 1) -> list[Term]:
        match expr:
            case Cast(value) if is_exact(expr):
                return terms(value, sign)
            case Op("add" | "sub" as name, (left, right)) if is_exact(expr):
                return terms(left, sign) + terms(right, sign if name == "add" else -sign)
        low, high, _ = ranges.of(statement, expr)
        return [Term(sign, expr, Range(low, high) if sign > 0 else Range(-high, -low))]

    summed = frozenset(statement.iterators) - target.variables
    match sorted(terms(statement.values[0]), key=lambda term: term.value != target):
        case [Term(1, state), Term(sign, Op("mul", args) as item)] if state == target and is_exact(item):
            left, right = (Factor(tuple(terms(arg)), summed, target.dtype) for arg in args)
            if left.moving and right.moving and all(each.array != target.array for each in loads(item)):
                return IntegerProduct(target, sign, (left, right))
    return None
