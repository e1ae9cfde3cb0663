"""Finds the parts of a statement that a user's text, such as "alpha * A[i, k]", stands for."""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from functools import reduce

from polyopt.errors import ScheduleError
from polyopt.model.dtypes import DType
from polyopt.model.expr import Checked, Expr, Load, Op, loads, op, operands, replace_nodes, rewrite, walk
from polyopt.model.linear import linear
from polyopt.model.program import Array
from polyopt.model.regrouping import regrouped
from polyopt.model.statement import Statement
from polyopt.schedule.expression_text import index_expression, parse_expression

_CONVERSIONS = frozenset({"float", "int", *(dtype.value for dtype in DType)})


@dataclass(frozen=True)
class Match:
    """`statement` has `expr` as a part, once the factors of its products are regrouped."""

    statement: Statement
    expr: Expr
    reassociates: bool = False


class Pattern:
    """The text as printed, or as the source has it: without conversions and the subscripts of expansion."""

    def __init__(self, text: str, arrays: Mapping[str, Array]) -> None:
        self._syntax = parse_expression(text)
        self._arrays = arrays
        self._names = {node.id for node in ast.walk(self._syntax) if isinstance(node, ast.Name)}

    def find(self, statement: Statement) -> Match | None:
        indices = [index for target in statement.targets for index in target.indices]
        parts = [p for p in walk(statement.guard, *statement.values, *indices) if not isinstance(p, Checked)]
        for loosely in False, True:
            wanted = _form(self._syntax, loosely)
            for part in parts:
                if wanted in self._forms(part, loosely):
                    return Match(statement, part)
        products = [part for part in parts if isinstance(part, Op) and part.name == "mul"]
        # Those with just one more factor come first, since their regrouping is tested for overflow.
        products.sort(key=lambda product: len(operands(product, "mul")) != len(_factors(self._syntax)) + 1)
        return next(filter(None, (self._among_factors(statement, product) for product in products)), None)

    def _forms(self, expr: Expr, loosely: bool) -> set[Hashable]:
        spellings = {expr, rewrite(expr, self._unexpanded)} if loosely else {expr}
        spellings = {e for e in spellings if self._names.issuperset(load.array for load in loads(e))}
        return {_form(ast.parse(text_of(e), mode="eval").body, loosely) for e in spellings}

    def _unexpanded(self, node: Expr) -> Expr:
        if isinstance(node, Load) and self._arrays[node.array].expanded:
            return replace(node, indices=node.indices[self._arrays[node.array].expanded :])
        return node

    def _among_factors(self, statement: Statement, product: Expr) -> Match | None:
        missing = Counter(_form(factor, True) for factor in _factors(self._syntax))
        is_chosen: list[bool] = []
        chosen: list[Expr] = []
        others: list[Expr] = []
        for factor in operands(product, "mul"):
            form = next((form for form in self._forms(factor, True) if missing[form]), None)
            missing[form] -= form is not None
            (others if form is None else chosen).append(factor)
            is_chosen.append(form is not None)
        if missing.total():
            return None
        group = _product(chosen)
        if group in walk(product):
            return Match(statement, group)
        is_guarded = group.dtype.is_inexact and len(others) == 1
        new = {product: regrouped(product, group, is_chosen) if is_guarded else _product([group, *others])}
        return Match(statement.rewritten(lambda e: replace_nodes(e, new)), group, group.dtype.is_inexact)


def text_of(expr: Expr) -> str:
    from polyopt.codegen.python import expression_text

    return expression_text(expr)


def _product(factors: list[Expr]) -> Expr:
    return reduce(lambda left, right: op("mul", left, right), factors)


def _factors(node: ast.expr) -> list[ast.expr]:
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult):
        return _factors(node.left) + _factors(node.right)
    return [node]


def _form(node: object, loosely: bool) -> Hashable:
    """A value that is equal for all spellings of one expression."""
    match node:
        case ast.Constant(value):
            return "constant", value
        case ast.Name(name) | ast.Attribute(ast.Name(), name):
            return name
        case ast.Call(function, [value], []) if loosely and _form(function, loosely) in _CONVERSIONS:
            return _form(value, loosely)
        case ast.Subscript(array, index):
            base = _form(array, loosely)
            indices = index.elts if isinstance(index, ast.Tuple) else [index]
            return (
                *(base if isinstance(base, tuple) else (base,)),
                *(_index_form(i, loosely) for i in indices),
            )
        case ast.AST():
            return type(node), *(_form(value, loosely) for _, value in ast.iter_fields(node))
        case list():
            return tuple(_form(item, loosely) for item in node)
    return repr(node)


def _index_form(node: ast.expr, loosely: bool) -> Hashable:
    try:
        form = linear(index_expression(node))
    except ScheduleError:
        return _form(node, loosely)
    return frozenset(form.terms.items()), form.constant
