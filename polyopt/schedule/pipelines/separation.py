"""Writes a window whose weights are a product of a column and a row as two passes, the vertical one first.

    sum of u[i] * v[j] * f(y + i, x + j)    is    sum of v[j] * g(y, x + j),
                                                  with g(y, x) the sum of u[i] * f(y + i, x)

That takes m + n operations in place of m * n, and `g` needs one row of storage and no overlap between strips.
The greatest or the least of a window is separated in the same way.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from fractions import Fraction
from functools import reduce

from polyopt.model.dtypes import BOOL
from polyopt.model.expr import Const, Expr, Op, Var, const, op, replace_nodes
from polyopt.schedule.pipelines.formulas import Formula, Graph, Use, uses_in
from polyopt.schedule.pipelines.indices import SHORT_INDEX, at, is_index

MOST_TERMS = 256
_FREE = Var("$free")

Terms = dict[Expr, Fraction]  # with their weights


class Separation:
    def __init__(
        self,
        graph: Graph,
        formulas: Sequence[Formula],
        axes: Mapping[Formula, tuple[str, str]],
        kept: Collection[Formula],
        strict_fp: bool,
    ) -> None:
        """`axes` has the variables for the row and the column, of the formulas that have both.

        Those that are `kept` are not taken apart for their readers.
        """
        self._graph, self._axes, self._strict_fp = graph, axes, strict_fp
        self._new: dict[Formula, Expr] = {}
        # A sum that something else needs is computed anyway, and so is a term of its own.
        shared = {u.formula for f in formulas for u in f.uses if self._family(u.formula) != self._family(f)}
        inside = {use.formula for formula in formulas for use in formula.uses}.difference(shared, kept)
        self._shared = shared.union(kept)
        self.is_changed = False
        for formula in reversed(formulas):
            self._graph.owner = formula.owner
            if formula not in inside and (new := self._separated(formula)):
                self._new[formula], self.is_changed = new, True
            elif (body := self.of(formula.body)) != formula.body:
                self._new[formula] = graph.use(body, may_bend=not isinstance(body, Use))

    def of(self, expr: Expr) -> Expr:
        changed = (use for use in uses_in(expr) if use.formula in self._new)
        places = {use: dict(zip(use.formula.variables, use.indices, strict=True)) for use in changed}
        return replace_nodes(expr, {use: at(self._new[use.formula], place) for use, place in places.items()})

    def _family(self, formula: Formula) -> str:
        """The operator that the formula is a part of a window of, if that may be regrouped."""
        body = formula.body
        if type(body) is not Op or body.dtype is BOOL or body.dtype.is_complex or body.dtype.is_half:
            return ""
        if body.dtype.is_float and self._strict_fp:
            return ""
        if body.name in ("minimum", "maximum") or (body.name in ("min", "max") and body.dtype.is_integer):
            return body.name if body.dtype.is_float else body.name[:3]
        is_scaled = body.name == "mul" and any(_is_weight(arg) for arg in body.args)
        return (
            "add" if is_scaled or body.name == "add" or (body.name == "sub" and body.dtype.is_integer) else ""
        )

    def _terms(self, formula: Formula, family: str) -> Terms | None:
        terms: Terms = {}
        stack, visits = [(formula.body, Fraction(1))], 0
        while stack:
            node, weight = stack.pop()
            if (visits := visits + 1) > 8 * MOST_TERMS:
                return None
            if (
                isinstance(node, Use)
                and self._family(node.formula) == family
                and node.formula not in self._shared
            ):
                if any(index.size > SHORT_INDEX for index in node.indices):
                    return None
                node = self._graph.opened(node)
                if is_index(node):
                    return None
            elif node is not formula.body:
                terms[node] = terms.get(node, Fraction(0)) + weight if family == "add" else weight
                continue
            assert isinstance(node, Op)
            left, right = node.args
            if node.name == "mul":
                factor, other = (left, right) if _is_weight(left) else (right, left)
                assert isinstance(factor, Const)
                stack.append((other, weight * Fraction(factor.value)))
            else:
                stack += (right, -weight if node.name == "sub" else weight), (left, weight)
        return {term: weight for term, weight in terms.items() if weight}

    def _separated(self, formula: Formula) -> Expr | None:
        family = self._family(formula)
        if not family or formula not in self._axes or not (terms := self._terms(formula, family)):
            return None
        row, column = self._axes[formula]
        windows: dict[Expr, dict[tuple[Expr, Expr], Fraction]] = {}
        rest: list[tuple[Expr, Fraction]] = []  # two of them may become the same formula
        for term, weight in terms.items():
            rows, columns = ([i for i in term.children if name in i.variables] for name in (row, column))
            if isinstance(term, Use) and len(rows) == len(columns) == 1:
                others = replace_nodes(term, {rows[0]: Var(row), columns[0]: _FREE})
                windows.setdefault(others, {})[rows[0], columns[0]] = weight
            else:
                rest.append((self.of(term), weight))
        factors = {term: _factors(window) for term, window in windows.items()}
        if not any(factors.values()):
            return None
        weights = [w for each in factors.values() for part in each or () for w in part.values()]
        if formula.body.dtype.is_float and not all(
            const(float(w), formula.body.dtype).value == w for w in (*weights, *terms.values())
        ):
            return None
        for term, window in windows.items():
            if found := factors[term]:
                down = self._folded(family, [(self.of(at(term, {row: i})), w) for i, w in found[0].items()])
                across = [(at(down, {_FREE.name: j}), w) for j, w in found[1].items()]
                rest.append((self._folded(family, across), Fraction(1)))
            else:
                rest += ((self.of(at(term, {row: i, _FREE.name: j})), w) for (i, j), w in window.items())
        return self._folded(family, rest)

    def _folded(self, family: str, terms: Sequence[tuple[Expr, Fraction]]) -> Expr:
        """Terms of one weight are added before they are scaled."""
        by_weight: dict[Fraction, list[Expr]] = {}
        for term, weight in sorted(terms, key=lambda pair: pair[1] < 0):
            by_weight.setdefault(weight, []).append(term)
        total: Expr | None = None
        for weight, alike in by_weight.items():
            part = reduce(lambda left, right: self._graph.use(op(family, left, right)), alike)
            factor = weight if total is None else abs(weight)
            if factor != 1:
                part = self._graph.use(op("mul", const(factor, part.dtype), part))
            total = (
                part if total is None else self._graph.use(op("sub" if weight < 0 else family, total, part))
            )
        assert total is not None
        return total


def _is_weight(expr: Expr) -> bool:
    """Floats are regrouped only as the terms of a sum are, with no cancellation that the source lacks."""
    return isinstance(expr, Const) and (expr.dtype.is_integer or 2**-20 < expr.value < 2**20)


def _factors(window: Mapping[tuple[Expr, Expr], Fraction]) -> tuple[Terms, Terms] | None:
    """The weights down a column and along a row, if their product gives the window's."""
    rows, columns = (list(dict.fromkeys(axis)) for axis in zip(*window, strict=True))
    if min(len(rows), len(columns)) < 2 or len(window) != len(rows) * len(columns):
        return None
    down = {i: window[i, columns[0]] for i in rows}
    is_whole = all(weight.denominator == 1 for weight in window.values())
    unit = Fraction(math.gcd(*map(int, down.values()))) if is_whole else min(down.values())
    down = {i: weight / unit for i, weight in down.items()}
    across = {j: window[rows[0], j] / down[rows[0]] for j in columns}
    is_product = all(weight == down[i] * across[j] for (i, j), weight in window.items())
    return (down, across) if is_product else None
