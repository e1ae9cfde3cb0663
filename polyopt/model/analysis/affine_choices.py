"""The affine choices in a statement: conditions, clamps and wrapped subscripts."""

from __future__ import annotations

from polyopt.model.dtypes import INDEX
from polyopt.model.expr import (
    COMPARISONS,
    FALSE,
    TRUE,
    Expr,
    Op,
    Select,
    all_of,
    any_of,
    negation,
    op,
    rewrite,
    select,
    walk,
)
from polyopt.model.statement import Statement


def _test_in(node: Expr) -> Expr | None:
    """The node if it compares indices; for a min or max of indices, when its first operand wins."""
    if not isinstance(node, Op) or node.args[0].dtype is not INDEX:
        return None
    if node.name in ("min", "minimum", "max", "maximum"):
        return op("le" if node.name.startswith("min") else "ge", *node.args)
    return node if node.name in COMPARISONS else None


def affine_tests(statement: Statement) -> list[Expr]:
    tests = filter(None, map(_test_in, walk(*statement.expressions)))
    return [test for test in tests if statement.scope.where(test) is not None]


def settled(statement: Statement, expr: Expr) -> Expr:
    """An expression of the statement, with the choices folded that are constant on its domain."""

    def rule(node: Expr) -> Expr:
        match node:
            case Select(condition, then, otherwise):
                return select(condition, then, otherwise)
            case Op("and" | "or" | "invert" as name, args) if TRUE in args or FALSE in args:
                return {"and": all_of, "or": any_of}.get(name, lambda *only: negation(only[0]))(*args)
        test = _test_in(node)
        holds = statement.scope.where(test) if test else None
        if holds is None:
            return node
        if_true, if_false = (TRUE, FALSE) if test is node else node.children
        if statement.domain.is_subset(holds):
            return if_true
        return if_false if statement.domain.is_disjoint(holds) else node

    return rewrite(expr, rule)
