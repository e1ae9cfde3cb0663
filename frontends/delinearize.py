"""Recovers rows and columns from a flat subscript such as `i * n + j`.

With 0 <= j < n, element `i * n + j` is element `[i, j]` of an array whose rows have n elements, and that is
affine. The row length is the factor that every non-affine term shares. The range of `j` is a condition that
each call tests.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce

from polyopt.frontends.blocks import Region
from polyopt.model.expr import ONE, ZERO, Const, Expr, Op, Var, all_of, const, negation, op
from polyopt.model.linear import linear, simplify

_SHORTEST_CONSTANT_ROW = 16  # a smaller constant factor is more likely a step, or a field of a record
_MAX_TERMS = 64

Term = tuple[int, tuple[Expr, ...]]  # a coefficient and its factors


@dataclass(frozen=True)
class Use:
    """A subscript, and the values that the loop counters in it take."""

    index: Expr
    region: Region


def row_lengths(uses: Sequence[Use]) -> tuple[Expr, ...]:
    """The extents, but for the first, of the array that the subscripts suggest. Empty if there is none."""
    for length in _candidates(uses):
        parts = [split(use, length) for use in uses]
        if all(parts):
            rows = [Use(part[0], use.region) for part, use in zip(parts, uses, strict=True) if part]
            outer = row_lengths(rows)
            if outer or all(not _strides(row) for row in rows):
                return (*outer, length)
    return ()


def is_strided(uses: Sequence[Use], lengths: Sequence[Expr]) -> bool:
    """Whether the subscripts only step along, as `i * gap` does, with no loop over a row."""
    if len(lengths) != 1 or isinstance(lengths[0], Const):
        return False
    return all((parts := split(use, lengths[0])) and parts[1] == ZERO for use in uses)


def split(use: Use, length: Expr) -> tuple[Expr, Expr] | None:
    """Row and column, such that the column can be in range."""
    ((scale, divisors),) = _terms(length, use.region, is_factor=True)
    row: Expr = ZERO
    column: Expr = ZERO
    for coefficient, factors in _terms(use.index, use.region):
        if Counter(divisors) <= Counter(factors):
            whole = round(coefficient / scale)
            row += _product(whole, tuple((Counter(factors) - Counter(divisors)).elements()))
            coefficient -= whole * scale
        column += _product(coefficient, factors)
    # In `i * n + n - 1 - j` the lone n belongs to the column, and in `i * n + j + n` to the row.
    for shift in 0, 1, -1, 2, -2:
        shifted = simplify(column + length * shift)
        if _can_be_in_range(shifted, length, use.region):
            return simplify(row - shift), shifted
    return None


def column_in_range(column: Expr, length: Expr) -> Expr:
    return all_of(op("ge", column, ZERO), op("lt", column, length))


def _candidates(uses: Sequence[Use]) -> Iterator[Expr]:
    strides = [stride for use in uses for stride in _strides(use)]
    if strides:
        shared = tuple(reduce(Counter.__and__, (Counter(factors) for _, factors in strides)).elements())
        if shared:
            yield _product(1, shared)
            yield _product(math.gcd(*(coefficient for coefficient, _ in strides)), shared)
        return
    steps = {abs(step) for use in uses for step in linear(use.index).terms.values()}
    long_steps = [step for step in steps if step >= _SHORTEST_CONSTANT_ROW]
    if 1 in steps and long_steps and math.gcd(*long_steps) >= _SHORTEST_CONSTANT_ROW:
        yield const(math.gcd(*long_steps))


def _strides(use: Use) -> list[Term]:
    """What the loop counters are multiplied by, where that is not a constant."""
    found = []
    for coefficient, factors in _terms(use.index, use.region):
        fixed = tuple(factor for factor in factors if _is_fixed(factor, use.region))
        if len(fixed) < len(factors) and use.region.scope.value(_product(1, factors)) is None:
            found.append((coefficient, fixed if len(fixed) == len(factors) - 1 else ()))
    return found


def _terms(expr: Expr, region: Region, is_factor: bool = False) -> list[Term]:
    """The expression multiplied out. A factor that is a sum of sizes, like `n + 2`, stays whole."""
    form = linear(expr)
    if is_factor and len(form.terms) + bool(form.constant) > 1 and _is_fixed(expr, region):
        return [(1, (simplify(expr),))]
    terms: list[Term] = [(form.constant, ())] if form.constant else []
    for atom, coefficient in form.terms.items():
        products: list[Term] = [(1, (atom,))]
        if isinstance(atom, Op) and atom.name == "mul":
            left, right = (_terms(side, region, is_factor=True) for side in atom.args)
            if len(left) * len(right) <= _MAX_TERMS:
                products = [(a * b, first + second) for a, first in left for b, second in right]
        terms += [(coefficient * number, factors) for number, factors in products]
    return terms


def _is_fixed(expr: Expr, region: Region) -> bool:
    return expr.variables.isdisjoint(region.iterators)


def _product(coefficient: int, factors: tuple[Expr, ...]) -> Expr:
    return reduce(Expr.__mul__, [ONE, *factors]) * coefficient if coefficient else ZERO


def _can_be_in_range(column: Expr, length: Expr, region: Region) -> bool:
    """For a constant length it must be so always, since the subscript is affine as it stands."""
    if region.scope.value(column) is None:
        return False
    affine_length = length if region.scope.value(length) is not None else Var("$length")
    strays = region.where(negation(column_in_range(column, affine_length))).points
    if isinstance(length, Const) or strays.is_empty():
        return bool(strays.is_empty())
    # Short rows prove nothing: with n = 1, `2 * j` is in range too.
    is_long = region.where(op("ge", affine_length, const(_SHORTEST_CONSTANT_ROW))).points.params()
    # Nor does one value of a size: `start + j` fills a row only if the start is 0, and it may be anything.
    allowed = is_long.subtract(strays.params())
    return not allowed.is_empty() and bool(
        is_long.remove_divs().affine_hull().is_subset(allowed.affine_hull())
    )
