"""Pictures as functions of their subscripts, in a graph where a shifted copy of a value is the same node.

    (A[y, x - 1] + A[y, x]) * (A[y + 1, x] + A[y + 1, x + 1])    is    f(y, x - 1) * f(y + 1, x),
                                                                      with f(u, v) = A[u, v] + A[u, v + 1]

So the stages of a pipeline are found again, however many of them the source or its front end has written out.
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

from polyopt.model.analysis.ranges import Range, node_range
from polyopt.model.dtypes import BOOL, DType
from polyopt.model.expr import (
    TRUE,
    ZERO,
    Checked,
    Const,
    Expr,
    Guarded,
    Load,
    Raising,
    Select,
    Var,
    any_of,
    op,
    precondition,
    replace_nodes,
    select,
    substitute,
    walk,
)
from polyopt.model.linear import simplify
from polyopt.schedule.pipelines.indices import Unsupported, at, common_part, is_index

MOST_FORMULAS = 3000
_NARROW_TYPES = DType.UINT8, DType.INT16, DType.UINT16, DType.INT32


@dataclass(frozen=True, eq=False, repr=False)
class Formula:
    """One operation on other formulas, or a load. Those that it uses have lower numbers."""

    number: int
    variables: tuple[str, ...]
    body: Expr
    owner: str  # the array in whose value it first stood

    @property
    def use(self) -> Use:
        """At its own variables."""
        return Use(self, tuple(map(Var, self.variables)))

    @cached_property
    def uses(self) -> tuple[Use, ...]:
        return tuple(uses_in(self.body))

    @cached_property
    def reads_picture(self) -> bool:
        is_own = any(
            isinstance(n, Load) and len(n.variables & set(self.variables)) > 1 for n in walk(self.body)
        )
        return is_own or any(use.formula.reads_picture for use in self.uses)

    @cached_property
    def stored_type(self) -> DType:
        """The narrowest type that holds all its values."""
        dtype, values = self.body.dtype, self.values
        narrower = (each for each in _NARROW_TYPES if dtype.is_integer and each.itemsize < dtype.itemsize)
        return next((each for each in narrower if values.within(each.lowest, each.highest)), dtype)

    @cached_property
    def values(self) -> Range:
        return _range(self.body)

    @cached_property
    def may_fault(self) -> bool:
        return has_fault(self.body) or any(use.formula.may_fault for use in self.uses)


@dataclass(frozen=True, eq=False)
class Use(Expr):
    """The value of a formula at some indices."""

    formula: Formula
    indices: tuple[Expr, ...]

    @property
    def dtype(self) -> DType:  # type: ignore[override]
        return self.formula.body.dtype

    @property
    def children(self) -> tuple[Expr, ...]:
        return self.indices

    def with_children(self, children: tuple[Expr, ...]) -> Use:
        return Use(self.formula, children)

    def _key(self) -> tuple[object, ...]:
        return self.formula.number, self.indices


def _chosen_index(condition: Expr, then: Expr, otherwise: Expr) -> Expr:
    """Both borders of an axis often have one formula."""
    if isinstance(otherwise, Select) and simplify(otherwise.then - then) == ZERO:
        return Select(any_of(otherwise.condition, condition), then, otherwise.otherwise)
    return then if then == otherwise else Select(condition, then, otherwise)


def _range(expr: Expr) -> Range:
    return expr.formula.values if isinstance(expr, Use) else node_range(expr, _range)


def uses_in(*roots: Expr) -> Iterator[Use]:
    return (node for node in walk(*roots) if isinstance(node, Use))


def has_fault(expr: Expr) -> bool:
    """Whether it can stop the kernel, leaving aside the formulas that it uses.

    A subscript that is proven to be in range counts too, since the proof speaks of the source's domain.
    """
    return any(
        (isinstance(node, Checked | Guarded | Raising) or precondition(node) != TRUE) and not is_index(node)
        for node in walk(expr)
    )


def reachable(roots: Iterable[Expr]) -> list[Formula]:
    """The formulas that the roots need, each before those that it uses."""
    found: set[Formula] = set()
    stack = [use.formula for use in uses_in(*roots)]
    while stack:
        if (formula := stack.pop()) not in found:
            found.add(formula)
            stack += (use.formula for use in formula.uses)
    return sorted(found, key=lambda formula: -formula.number)


class Graph:
    def __init__(self, sizes: Iterable[str]) -> None:
        self.sizes = frozenset(sizes)
        self.owner = ""  # of the formulas that are made next
        self._formulas: dict[Expr, Formula] = {}
        self._opened: dict[Use, Expr] = {}

    def use(self, node: Expr, may_bend: bool = True) -> Expr:
        """A node whose operands are uses or indices, as a use."""
        by_variable: dict[str, list[Expr]] = {}
        for index in dict.fromkeys(self._along_one_axis(node)):
            by_variable.setdefault(min(index.variables - self.sizes), []).append(index)
        names = tuple(f"${n}" for n in range(len(by_variable)))
        arguments: list[Expr] = []
        inside: dict[Expr, Expr] = {}
        for name, (variable, indices) in zip(names, by_variable.items(), strict=True):
            argument, relative = common_part(indices, variable, may_bend)
            arguments.append(argument)
            inside |= {
                i: substitute(r, {variable: Var(name)}) for i, r in zip(indices, relative, strict=True)
            }
        body = replace_nodes(node, inside)
        if body not in self._formulas:
            if len(self._formulas) == MOST_FORMULAS:
                raise Unsupported(f"they have more than {MOST_FORMULAS} different operations")
            formula = self._formulas[body] = Formula(len(self._formulas), names, body, self.owner)
            _ = formula.values, formula.may_fault, formula.reads_picture  # now, so that no recursion is deep
        return Use(self._formulas[body], tuple(arguments))

    def _along_one_axis(self, node: Expr) -> Iterator[Expr]:
        count = len(node.variables - self.sizes)
        if count == 1 and node.dtype is not BOOL and is_index(node):
            yield node
        elif count:
            for child in node.children:
                yield from self._along_one_axis(child)

    def choice(self, condition: Expr, then: Expr, otherwise: Expr) -> Expr:
        """A choice between two places of one formula is that formula, at a choice of places."""
        if isinstance(condition, Const) or then == otherwise:
            return then if then == otherwise else select(condition, then, otherwise)
        if isinstance(then, Use) and isinstance(otherwise, Use) and then.formula is otherwise.formula:
            pairs = list(zip(then.indices, otherwise.indices, strict=True))
            indices = tuple(_chosen_index(condition, a, b) for a, b in pairs)
            if all(is_index(index) and len(index.variables - self.sizes) <= 1 for index in indices):
                return Use(then.formula, indices)
        inner = self.opened(otherwise) if isinstance(otherwise, Use) else None
        test = self.opened(condition) if isinstance(condition, Use) else None
        if isinstance(inner, Select) and test == op("invert", inner.condition):  # the `else` of that `if`
            return self.choice(inner.condition, inner.then, then)
        choice = Select(condition, then, otherwise)
        return simplify(choice) if is_index(choice) else self.use(choice)

    def opened(self, use: Use) -> Expr:
        """The formula's operation at the use's indices."""
        if use not in self._opened:
            self._opened[use] = at(
                use.formula.body, dict(zip(use.formula.variables, use.indices, strict=True))
            )
        return self._opened[use]

    def expanded(self, expr: Expr, stored: Container[Formula]) -> Expr:
        """The expression with every formula written out, but for those that are stored."""
        done: dict[Expr, Expr] = {}

        def visit(node: Expr) -> Expr:
            if node not in done:
                if isinstance(node, Use):
                    done[node] = node if node.formula in stored else visit(self.opened(node))
                else:
                    done[node] = (
                        node if is_index(node) else node.with_children(tuple(map(visit, node.children)))
                    )
            return done[node]

        return visit(expr)
