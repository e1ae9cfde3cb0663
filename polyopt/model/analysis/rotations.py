"""Subscripts that rotate an axis by an amount that data decides, such as `(x + shift[q]) % n`.

Where such a subscript points is unknown, but instances with one amount and different `x` never meet. If the
amount is written between two instances, their dependences on that write keep them in order anyway.
"""

from __future__ import annotations

from collections.abc import Iterator

import islpy as isl

from polyopt.model.expr import FALSE, Checked, Expr, Load, Op, Raising, Var
from polyopt.model.polyhedra.affine import IN, OUT
from polyopt.model.statement import Statement


def rotation(index: Expr) -> tuple[Op | Raising, Expr] | None:
    """The sum of a variable and an amount in a checked subscript, and the period of the subscript."""
    if not isinstance(index, Checked):
        return None
    total, period = index.position, index.extent
    if isinstance(total, Op | Raising) and total.name == "mod":
        total, period = total.args
    is_sum = isinstance(total, Op | Raising) and total.name in ("add", "sub")
    return (total, period) if is_sum and isinstance(total, Op | Raising) and any(_moved(total)) else None


def _moved(total: Op | Raising) -> Iterator[tuple[Var, Expr]]:
    pairs = total.args, total.args[::-1]
    return ((x, amount) for x, amount in pairs if isinstance(x, Var) and x.name not in amount.variables)


def kept_apart(pairs: isl.Map, first: Statement, second: Statement, element: Load) -> isl.Map:
    """The pairs of instances, without those that the element's subscripts are sure to tell apart."""
    for index in element.indices if first.iterators == second.iterators else ():
        if not isinstance(index, Checked) or (found := rotation(index)) is None:
            continue
        total, period = found
        # A sum that wraps round is out of bounds, unless its remainder is taken.
        is_exact = total is index.index or (isinstance(total, Raising) and total.may_wrap == FALSE)
        length = first.scope.value(period) if period.variables.isdisjoint(first.iterators) else None
        for x, amount in _moved(total) if is_exact and length is not None else ():
            here, there = first.scope.value(x), second.scope.value(x)
            assert here is not None
            apart = here.lt_map(there).intersect(here.add(length).gt_map(there))
            apart = apart.union(here.gt_map(there).intersect(here.sub(length).lt_map(there)))
            for n, name in enumerate(first.iterators):
                apart = apart.equate(IN, n, OUT, n) if name in amount.variables else apart
            pairs = pairs.subtract(apart)
    return pairs
