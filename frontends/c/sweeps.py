"""Loops over the whole of a flat array that other loops use by rows, as a `memset` before a product is.

    for (k = 0; k < m * n; k++) C[k] = 0;      ->      for r in range(m): for k in range(n): C[r, k] = 0

One pass notes such loops, and once the rows are known the next gives them a loop for each axis.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import reduce

from polyopt.errors import Location
from polyopt.frontends.c.branches import Branches
from polyopt.frontends.c.lessons import Lessons
from polyopt.frontends.c.symbols import Node, Variable
from polyopt.model.expr import ONE, ZERO, Expr, op, operands, substitute
from polyopt.model.linear import linear, simplify


@contextmanager
def sweep(
    lower: Branches, node: Node, name: str, stop: Expr, location: Location
) -> Iterator[tuple[Expr, int]]:
    """Counts from zero. Gives the count, and how many loops make it."""
    builder, uses = lower.builder, lower.bindings.flat_uses
    extents = [builder.affine(each, location) or each for each in lower.lessons.rows.get(node, ())]
    total = substitute(stop, builder.derived)
    if (
        extents
        and all(map(builder.is_affine, extents))
        and _factors(total) == _factors(_product(lower.lessons.rows[node]))
    ):
        with ExitStack() as stack:
            count: Expr = ZERO
            for extent in extents:
                builder.assume(op("ge", extent, ZERO))
            for axis, (extent, length) in enumerate(zip(extents, lower.lessons.rows[node], strict=True), 1):
                own = name if axis == len(extents) else builder.fresh(f"{name}_row")
                at = stack.enter_context(builder.loop(own, ZERO, extent, 1, location))
                count = at if axis == 1 else count * length + at
            yield count, len(extents)
        return
    before = {variable: len(found) for variable, found in uses.items()}
    with builder.loop(name, ZERO, stop, 1, location) as at:
        yield at, 1
    if total != stop and total.variables.issubset(builder.sizes):
        lower.lessons.sweeps[node] = (
            total,
            [
                variable
                for variable, found in lower.bindings.flat_uses.items()
                if any(use and at.name in use.index.variables for use in found[before.get(variable, 0) :])
            ],
        )


def learn_rows(lessons: Lessons, row_lengths: Mapping[Variable, Sequence[Expr]]) -> bool:
    """Gives whether another sweep has been found to cover whole rows."""
    known = len(lessons.rows)
    for node, (total, variables) in lessons.sweeps.items():
        for lengths in filter(None, map(row_lengths.get, variables)):
            if node not in lessons.rows and (extents := as_rows(total, lengths)):
                lessons.rows[node] = extents
    return len(lessons.rows) > known


def as_rows(total: Expr, lengths: Sequence[Expr]) -> list[Expr]:
    """The total as a product that ends with these, or with what is left of them without constant factors."""
    scale, left = _factors(total)
    extents: list[Expr] = []
    for length in reversed(lengths):
        factor, parts = _factors(length)
        if not parts or any(parts.count(each) > left.count(each) for each in parts):
            break
        for each in parts:
            left.remove(each)
        factor = math.gcd(scale, factor)
        scale //= factor
        extents.insert(0, simplify(_product(parts) * factor))
    return [simplify(_product(left) * scale), *extents] if extents and scale > 0 else []


def _factors(product: Expr) -> tuple[int, list[Expr]]:
    """Its constant factor, and the others in a fixed order."""
    form = linear(product)
    if not form.terms:
        return form.constant, []
    (atom, scale), *others = form.terms.items()
    if others or form.constant:
        return 1, [simplify(product)]
    if len(parts := operands(atom, "mul")) == 1:
        return scale, parts
    found = [_factors(each) for each in parts]
    return scale * math.prod(n for n, _ in found), sorted((e for _, some in found for e in some), key=repr)


def _product(factors: Sequence[Expr]) -> Expr:
    return reduce(Expr.__mul__, [ONE, *factors])
