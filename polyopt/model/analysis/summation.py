"""Marks the sums whose order is unspecified, and which must be as accurate as a pairwise sum."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import combinations

from polyopt.model.expr import ZERO, Expr, Op, loads
from polyopt.model.linear import constant_value

MOST_PLAIN_TERMS = 32  # up to here, a sequential sum has about the error of a pairwise one


@dataclass(frozen=True, eq=False)
class Summation(Op):
    """`state + item` or `state - item` in `np.sum`, `po.sum` and the like. Schedules treat it as any sum."""

    axes: int = 1  # the sum runs over this many of the statement's last iterators
    is_contraction: bool = False  # whether each operand serves many sums, as in a matrix product
    length: Expr = ZERO  # how many items a contraction has

    def with_children(self, children: tuple[Expr, ...]) -> Expr:
        return replace(self, args=children)

    def _key(self) -> tuple[object, ...]:
        return self.name, self.args, self.axes, self.is_contraction, self.length


def summation(update: Expr, iterators: Sequence[str], extents: Sequence[Expr]) -> Expr:
    """An update of a sum over the innermost `iterators`, marked unless it is exact or plainly short."""
    if not (
        isinstance(update, Op) and update.name in ("add", "sub") and update.dtype.is_inexact and iterators
    ):
        return update
    known = [constant_value(extent) for extent in extents]
    if math.prod(math.inf if extent is None else extent for extent in known) <= MOST_PLAIN_TERMS:
        return update
    summed = set(iterators)
    kept = [read.variables - summed for read in loads(update.args[1]) if read.variables & summed]
    is_contraction = any(one - other and other - one for one, other in combinations(kept, 2))
    length = reduce(operator.mul, extents) if is_contraction else ZERO
    return Summation(update.name, update.args, update.dtype, len(iterators), is_contraction, length)
