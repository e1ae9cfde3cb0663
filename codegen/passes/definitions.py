"""Writes in simpler operators those that no back end translates: the table's formulas, and float division.

    truncdiv(x, y)      ->      trunc(x / y)

Each becomes an `Inline`, so it evaluates its operands once, and runs in vectors like any other expression.
"""

from __future__ import annotations

from functools import lru_cache

from polyopt.codegen import ir
from polyopt.model.definitions import expand
from polyopt.model.expr import Expr, Op, const, op, rewrite
from polyopt.model.operators import OPERATORS


def expand_definitions(block: ir.Block) -> ir.Block:
    return ir.rewrite_everywhere(block, _expanded)


def _expanded(node: Expr) -> Expr:
    if not isinstance(node, Op) or node.name not in OPERATORS:
        return node
    if OPERATORS[node.name].definition or (
        node.dtype.is_float and node.name in ("floordiv", "mod", "truncdiv")
    ):
        return ir.Inline(node.name, node.args, _body(op(node.name, *ir.parameters(node.args))))
    return node


@lru_cache(maxsize=256)
def _body(node: Op) -> Expr:
    if OPERATORS[node.name].definition:
        return rewrite(expand(node), _expanded)
    if node.name == "truncdiv":
        return op("trunc", op("div", *node.args))
    quotient, remainder = _divmod(*node.args)
    return quotient if node.name == "floordiv" else remainder


def _divmod(x: Expr, y: Expr) -> tuple[Expr, Expr]:
    """Rounded step for step as NumPy's divmod rounds them."""
    zero, half = const(0, x.dtype), const(0.5, x.dtype)
    rest, ratio = op("truncmod", x, y), op("div", x, y)
    is_inexact = op("ne", rest, zero)
    rounded_up = op("and", is_inexact, op("xor", op("lt", y, zero), op("lt", rest, zero)))
    quotient = op("div", x - rest, y)
    quotient = ir.Blend(rounded_up, quotient - 1, quotient)
    whole: Expr = op("floor", quotient)
    whole = ir.Blend(op("gt", quotient - whole, half), whole + 1, whole)
    whole = ir.Blend(op("ne", quotient, zero), whole, op("copysign", zero, ratio))
    remainder = ir.Blend(is_inexact, ir.Blend(rounded_up, rest + y, rest), op("copysign", zero, y))
    return ir.Blend(op("eq", y, zero), ratio, whole), remainder
