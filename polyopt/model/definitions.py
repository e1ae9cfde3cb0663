"""The formulas in the table of operators, as expressions.

A formula is a Python expression of the operands `x`, `y` and `z`. It may have `+ - * / & ^ >>`, comparisons,
`and`, `or`, `if`-`else`, calls of operators by their names in the table, and numbers (also `inf` and `nan`),
which take the operands' type.
"""

from __future__ import annotations

import ast
from collections.abc import Sequence
from functools import cache, partial, reduce

from polyopt.model.dtypes import BOOL, INDEX
from polyopt.model.expr import Expr, Op, Rounding, cast, const, op, parts, rewrite, select
from polyopt.model.operators import OPERATORS

_SYMBOLS: dict[type, str] = {
    **{ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "div", ast.And: "and", ast.Or: "or"},
    **{ast.BitAnd: "and", ast.BitOr: "or", ast.BitXor: "xor", ast.RShift: "shr"},
    **{ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge", ast.Eq: "eq", ast.NotEq: "ne"},
}


def apply(name: str, *args: Expr) -> Expr:
    """`op` for front ends: it takes operands of any one type, and expands what is inlined."""
    row, dtype = OPERATORS[name], args[0].dtype
    formula = row.on_bools if dtype is BOOL else ""
    formula = formula or ("" if dtype.is_inexact else row.on_integers)
    if dtype.is_complex and name == "abs":
        return op("hypot", *parts(args[0]))
    if dtype.is_complex and name == "sign":
        size = apply("abs", args[0])
        unit = op("complex", *(op("div", part, size) for part in parts(args[0])))
        return select(op("eq", size, const(0, size.dtype)), const(0, dtype), unit)
    if dtype.is_half and row.is_inlined and name != "positive":  # NumPy rounds the whole formula once
        return Rounding(apply(name, *(cast(arg, dtype.working) for arg in args)), dtype)
    if formula := formula or (row.definition if row.is_inlined else ""):
        return _build(args, _parse(formula))
    if (name == "abs" and dtype.kind in "bu") or (name == "conj" and not dtype.is_complex):
        return args[0]
    if name == "pow" and args[1] == const(2, dtype):
        return args[0] * args[0]
    if dtype is INDEX and name in ("add", "sub", "mul"):
        folded: Expr = getattr(args[0], f"__{name}__")(args[1])
        return folded
    return op(name, *args)


def expand(node: Expr) -> Expr:
    """An operator that has a definition, in operators that have none. Any other node is returned as it is."""
    if isinstance(node, Op) and node.name in OPERATORS and (formula := OPERATORS[node.name].definition):
        return rewrite(_build(node.args, _parse(formula)), expand)
    return node


@cache
def _parse(formula: str) -> ast.expr:
    return ast.parse(formula, mode="eval").body


def _build(args: Sequence[Expr], node: ast.expr) -> Expr:
    build, dtype = partial(_build, args), args[0].dtype
    match node:
        case ast.Constant(value):
            return const(value, BOOL if isinstance(value, bool) else dtype)
        case ast.Name("inf" | "nan" as name):
            return const(float(name), dtype)
        case ast.Name(name):
            return args["xyz".index(name)]
        case ast.UnaryOp(ast.USub(), ast.Constant(int(value) | float(value))):
            return const(-value, dtype)
        case ast.UnaryOp(ast.USub(), operand):
            return -build(operand)
        case ast.BinOp(ast.Constant(top), ast.Div(), ast.Constant(bottom)) if dtype.is_float:
            return const(const(top, dtype).value / const(bottom, dtype).value, dtype)
        case ast.BinOp(left, symbol, right) | ast.Compare(left, [symbol], [right]):
            return apply(_SYMBOLS[type(symbol)], build(left), build(right))
        case ast.BoolOp(connective, terms):
            return reduce(partial(op, _SYMBOLS[type(connective)]), map(build, terms))
        case ast.IfExp(condition, then, otherwise):
            return select(build(condition), build(then), build(otherwise))
        case ast.Call(ast.Name(name), operands):
            return apply(name, *map(build, operands))
    raise AssertionError(f"not a formula: {ast.unparse(node)}")
