"""Products of extents, which isl cannot compare: as sizes of their own, and as monomials."""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Iterable, Sequence
from fractions import Fraction
from functools import reduce

from polyopt.frontends.python.emit.emitter import Emitter
from polyopt.frontends.python.values.digits import divided
from polyopt.frontends.python.values.python_numbers import unmarked
from polyopt.model.expr import ONE, ZERO, Const, Expr, Op, Select, Var, op
from polyopt.model.linear import simplify


def held(out: Emitter, value: Expr) -> Expr:
    """An integer that is affine from here on."""
    return out.let(value, "extent")


def product(out: Emitter, extents: Iterable[Expr]) -> Expr:
    total = reduce(operator.mul, extents, ONE)
    affine = out.builder.affine(total, out.location)
    if affine is None:
        affine = out.let(op("max", total, ZERO), "elements", lambda count: op("ge", count, ZERO))
        out.products[affine] = total
    return affine


def unravelled(out: Emitter, position: Expr, shape: Sequence[Expr], total: Expr) -> list[Expr]:
    """The indices of the element at a position, in row-major order. The shape has `total` elements."""
    if len(shape) < 2:
        return [position] * len(shape)
    rows = product(out, shape[:-1])
    row, column = divided(position, rows, shape[-1], total)
    return [*unravelled(out, row, shape[:-1], rows), column]


def have_one_product(
    out: Emitter, ones: Iterable[Expr], others: Iterable[Expr], if_divisible: bool = False
) -> bool:
    """Whether the products are sure to be equal or, `if_divisible`, equal where no `//` has a remainder."""
    scale, powers = Fraction(1), Counter[Expr]()
    pending = [*((each, 1) for each in ones), *((each, -1) for each in others)]
    while pending:
        factor, power = pending.pop()
        match _defined(out, factor):
            case Const(number) if number:
                scale *= Fraction(number) ** power
            case Op("mul", (left, right)):
                pending += [(left, power), (right, power)]
            case Op("floordiv", (left, right)) | Select(_, Op("floordiv", (left, right)), Const(0)) if (
                if_divisible
            ):
                pending += [(left, power), (right, -power)]
            case _:
                equal = (each for each in powers if out.are_equal(each, factor))
                powers[next(equal, factor)] += power
    return scale == 1 and not any(powers.values())


def _defined(out: Emitter, factor: Expr) -> Expr:
    factor = simplify(unmarked(out.products.get(factor, factor)))
    return unmarked(out.builder.derived.get(factor.name, factor)) if isinstance(factor, Var) else factor


def is_unit(extent: Expr) -> Expr:
    return simplify(op("eq", extent, ONE))
