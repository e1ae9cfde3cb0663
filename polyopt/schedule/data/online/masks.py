"""Finds the items that an affine mask makes neutral, and the tests on data under which they really are.

A masked weight is zero only if its exponent is low enough, and then the item is zero only if its other
factors are finite. Both follow from bounds on the operands, by interval arithmetic. Rounding is monotonic,
so those bounds hold for floats too. A bound is NaN if the value may be.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from polyopt.model.definitions import apply
from polyopt.model.dtypes import BOOL, DType
from polyopt.model.expr import (
    FALSE,
    TRUE,
    Cast,
    Const,
    Expr,
    Load,
    Op,
    Raising,
    Select,
    Slot,
    Var,
    all_of,
    cast,
    const,
    op,
    walk,
)
from polyopt.model.polyhedra.affine import size_set, value_expr
from polyopt.schedule.data.identities import folded
from polyopt.schedule.data.online.cascade import Cascade
from polyopt.schedule.data.online.definitions import Fold, Folded, folded_in
from polyopt.schedule.data.online.points import Points, as_domain, settled, without
from polyopt.schedule.data.online.weights import EXPONENTIALS, Factor, factorised

MOST_CELLS = 16
# What counts as a mask: a fill, or a term that is added to scores. A bound on those is loose.
HIGHEST_FILL, HIGHEST_TERM = -1e3, -1e8
_INCREASING = frozenset({"tanh", "atan", "asinh", "erf", *EXPONENTIALS})


@dataclass(frozen=True, eq=False)
class Largest(Expr):
    """The largest value of an expression over all the skipped items, or NaN."""

    value: Expr
    dtype: DType

    def _key(self) -> tuple[object, ...]:
        return (self.value,)


class _Unbounded(Exception):
    pass


class Masks:
    """`live` has the items of each reduction that must be computed, over its rows.

    The others are neutral in the rows in which each of `tests` holds. Those speak of the final extrema and of
    `Largest` values, which `searches` says where to look for.
    """

    def __init__(self, cascade: Cascade, usual: Points) -> None:
        self.cascade = cascade
        self.tests: dict[Expr, Points] = {}
        self.searches: dict[Largest, Points] = {}
        self._found: dict[Largest, Points] = {}
        self.live = {n: without(f.points.intersect(usual), f.columns) for n, f in cascade.members.items()}
        extrema = [fold for fold in cascade.members.values() if fold.kind != "add"]
        for fold in (*extrema, *(fold for fold in cascade.members.values() if fold.kind == "add")):
            for cell in self._cells(fold):
                # Nothing is saved where an extremum needs the scores anyway.
                if fold.kind != "add" or all(cell.is_disjoint(self.live[each.name]) for each in extrema):
                    self._try_to_skip(fold, cell)

    def _cells(self, fold: Fold) -> Iterator[Points]:
        """Parts of the domain on which each affine condition is settled."""
        pending, count = [self.live[fold.name]], 1
        while pending:
            cell = pending.pop()
            tests = (node for node in walk(settled(fold.item, cell)) if node.dtype is BOOL)
            tests = (test for test in tests if test.variables and test.variables.isdisjoint(fold.columns))
            holds = next((points for points in map(size_set, tests) if points is not None), None)
            if holds is None:
                yield from [cell] if count > 1 else []
            elif (count := count + 1) <= MOST_CELLS:
                pending += [cell.intersect(holds).coalesce(), cell.subtract(holds).coalesce()]

    def _try_to_skip(self, fold: Fold, cell: Points) -> None:
        self._found = {}
        points = fold.points.intersect(cell)
        try:
            test = self._neutrality(fold, settled(fold.item, cell), points)
        except _Unbounded:
            return
        if test is None:
            return
        self.live[fold.name] = self.live[fold.name].subtract(cell).coalesce()
        rows = without(cell, [self.cascade.item])
        self.tests[test] = rows.union(self.tests.get(test, rows)).coalesce()
        for search, where in self._found.items():
            self.searches[search] = where.union(self.searches.get(search, where)).coalesce()

    def _neutrality(self, fold: Fold, item: Expr, points: Points) -> Expr | None:
        """When the items of a cell change nothing. None unless the cell is masked, so that this is likely."""
        if fold.kind != "add":
            value, best = (item, fold.node) if fold.kind == "max" else (-item, -fold.node)
            return op("le", self._upper(value, points), best) if self._is_masked(value) else None
        product = factorised(self.cascade, fold, fold.item)
        factors = [
            replace(x, value=settled(x.value, points)) for x in (*map(Factor, product.weights), *product.free)
        ]
        if item == const(0, item.dtype) and settled(fold.update, points) == Slot(0, item.dtype):
            return TRUE
        if settled(all_of(*product.conditions), points) == FALSE:
            # The zero stands for some of the factors, and multiplies the rest.
            factors = [Factor(const(0, item.dtype)), *(x for x in factors if x.value in walk(item))]
        for factor in factors:
            value = factor.value
            if factor.is_divisor:
                continue
            if isinstance(value, Const) and value.value == 0:
                tests = []
            elif (
                isinstance(value, Op | Raising)
                and value.name in EXPONENTIALS
                and self._is_masked(value.args[0])
            ):
                vanishing = math.log2(value.dtype.smallest_normal) - value.dtype.bits
                tests = [op("lt", self._upper(value.args[0], points), const(vanishing, value.dtype))]
            else:
                continue
            others = [other for other in factors if other is not factor]
            if any(
                isinstance(n, Op | Raising) and n.name in EXPONENTIALS for x in others for n in walk(x.value)
            ):
                return None  # the bound on it would often overflow
            sizes = (op("div", const(1, x.value.dtype), x.value) if x.is_divisor else x.value for x in others)
            bounds = [cast(self._size(size, points), item.dtype) for size in sizes]
            return all_of(*tests, *([op("isfinite", reduce(Expr.__mul__, bounds))] if bounds else []))
        return None

    def _is_masked(self, value: Expr) -> bool:
        """Whether a value is far below any score, on ordinary data."""

        def ordinary(node: Expr) -> Expr:
            if self.cascade.is_member(node):
                return const(0, node.dtype)
            if isinstance(node, Load | Var | Folded):
                return const(1, node.dtype)
            if isinstance(node, Select):  # data may choose the higher side
                return op("max", ordinary(node.then), ordinary(node.otherwise))
            plain = node.plain if isinstance(node, Raising) else node
            made = plain.with_children(tuple(map(ordinary, plain.children)))
            number = folded(made)
            return const(1 if number is None else number, node.dtype)

        with np.errstate(all="ignore"):
            number = folded(ordinary(value))
        has_scores = any(not self.cascade.is_member(n) for n in folded_in(value))
        return bool(float(number) <= (HIGHEST_TERM if has_scores else HIGHEST_FILL))

    def _varying(self, node: Expr) -> frozenset[str]:
        cascade = self.cascade
        return node.variables.difference(cascade.outer, cascade.rows, cascade.nest.program.sizes)

    def _is_exact(self, node: Expr) -> bool:
        return not self._varying(node) and all(map(self.cascade.is_member, folded_in(node)))

    def _is_searched(self, node: Expr) -> bool:
        """A search of operands that belong to a row and to an item would take as long as the scores."""
        is_apart = not {self.cascade.item, self.cascade.lane} <= node.variables
        return not folded_in(node) and (
            is_apart or isinstance(node, Load | Cast) or self._varying(node) == {self.cascade.item}
        )

    def _search(self, node: Expr, points: Points) -> Expr:
        cascade, search = self.cascade, Largest(node, node.dtype)
        folds = (*cascade.members.values(), *cascade.scores.values())
        names = {*cascade.rows, *(name for fold in folds for name in (*fold.summed, *fold.columns))}
        points = without(points, names - node.variables)
        self._found[search] = points.union(self._found.get(search, points))
        return search

    def _upper(self, node: Expr, points: Points) -> Expr:
        if self._is_exact(node):
            return node
        match node.plain if isinstance(node, Raising) else node:
            case Op("add", (left, right)):
                return self._upper(left, points) + self._upper(right, points)
            case Op("sub", (left, right)):
                return self._upper(left, points) + self._upper(-right, points)
            case Op("neg", (Op("neg", (inner,)),)):
                return self._upper(inner, points)
            case Op("neg", (Op("add" | "sub" as name, (left, right)),)):
                return self._upper(op("sub" if name == "add" else "add", -left, right), points)
            case Op("mul" | "div" as name, (value, factor)) if self._is_exact(factor):
                return self._scaled(name, value, factor, points)
            case Op("mul", (factor, value)) if self._is_exact(factor):
                return self._scaled("mul", value, factor, points)
            case Op("neg", (Op("mul" | "div" as name, (value, factor)),)) if self._is_exact(factor):
                return self._scaled(name, -value, factor, points)
            case Cast(inner) if inner.dtype.is_float:
                return cast(self._upper(inner, points), node.dtype)
            case Select(_, then, otherwise):
                return op("maximum", self._upper(then, points), self._upper(otherwise, points))
        is_element = isinstance(node, Load) or (
            isinstance(node, Op) and node.name == "neg" and isinstance(node.args[0], Load)
        )
        return self._search(node, points) if is_element else self._size(node, points)

    def _scaled(self, name: str, value: Expr, factor: Expr, points: Points) -> Expr:
        high = op(name, self._upper(value, points), factor)
        if isinstance(factor, Const) and factor.value > 0:
            return high
        return op("maximum", high, op(name, -self._upper(-value, points), factor))

    def _size(self, node: Expr, points: Points) -> Expr:
        """A bound on the absolute value."""
        if self._is_exact(node):
            return apply("abs", node)
        plain = node.plain if isinstance(node, Raising) else node
        is_wide = {self.cascade.item, self.cascade.lane} <= node.variables or bool(folded_in(node))
        match plain:
            case Folded():
                score = self.cascade.scores[plain]
                terms = self._size(score.item, points.intersect(score.points))
                # Twice the count covers the rounding of a sum.
                return self._size(score.start, points) + terms * cast(self._count(score) * 2, node.dtype)
            case Op("add" | "sub" | "mul" as name, (left, right)) if is_wide:
                return op(
                    "mul" if name == "mul" else "add", self._size(left, points), self._size(right, points)
                )
            case Op("div", (value, divisor)) if is_wide and self._is_exact(divisor):
                return op("div", self._size(value, points), apply("abs", divisor))
            case Op("pow", (value, Const(2))) if is_wide:
                return self._size(value * value, points)
            case Op("neg" | "abs", (value,)):
                return self._size(value, points)
            case Op("max" | "min" | "maximum" | "minimum") | Select() if is_wide:
                return op("maximum", *(self._size(side, points) for side in plain.children[-2:]))
            case Op(name, (value,)) if is_wide and name in _INCREASING:
                bound = self._size(value, points)
                return op(name, bound) + (bound - bound)  # an infinite bound may hide a NaN
            case Cast(value) if is_wide and value.dtype.is_float:
                return cast(self._size(value, points), node.dtype)
        if not self._is_searched(node):
            raise _Unbounded
        return self._search(apply("abs", node), points)

    def _count(self, score: Fold) -> Expr:
        cascade = self.cascade
        points = without(score.points, (*cascade.outer, *cascade.rows, cascade.item))
        terms = as_domain(points, "terms", score.summed)
        spans = (terms.dim_max(n).sub(terms.dim_min(n)) for n in range(len(score.summed)))
        return reduce(Expr.__mul__, (value_expr(span) + 1 for span in spans))
