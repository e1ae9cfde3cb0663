"""The types of enumerations, which gcc and clang choose by their values."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from pycparser import c_ast

from polyopt.frontends.c import library, values
from polyopt.frontends.c.values import INT, Value, constant, converted
from polyopt.model.dtypes import DType
from polyopt.model.expr import Const, op
from polyopt.model.linear import evaluate


def underlying_type(numbers: Sequence[int]) -> DType | None:
    """Unsigned unless a value is negative, and of 32 bits unless one needs more."""
    low, high = min(numbers), max(numbers)
    candidates = (INT, DType.INT64) if low < 0 else (DType.UINT32, DType.UINT64)
    return next((each for each in candidates if each.lowest <= low and high <= each.highest), None)


def folded(node: Any, meaning: Callable[[Any], Value | DType | None], char: DType) -> Value:
    """A constant expression, given the meanings of names and types. Raises ValueError for any other."""

    def fold(node: Any) -> Value:
        result = step(node)
        if not isinstance(result, Value) or not isinstance(result.expr, Const):
            raise ValueError("not a constant")
        return result

    def step(node: Any) -> object:
        match node:
            case c_ast.Constant():
                return library.literal(node.value, char)
            case c_ast.ID():
                return meaning(node)
            case c_ast.Cast() if isinstance(dtype := meaning(node.to_type), DType):
                return converted(fold(node.expr), dtype)
            case c_ast.UnaryOp(op="sizeof"):
                sized = meaning(node.expr) if isinstance(node.expr, c_ast.Typename) else fold(node.expr).dtype
                return constant(sized.itemsize, DType.UINT64) if isinstance(sized, DType) else None
            case c_ast.UnaryOp(op="!"):
                return constant(not library.number_of(fold(node.expr)), INT)
            case c_ast.UnaryOp(op="+" | "-" | "~"):
                value = values.promoted(fold(node.expr))
                if node.op == "~":
                    return binary("^", value, constant(-1, value.dtype))
                return values.negated(value) if node.op == "-" else value
            case c_ast.BinaryOp():
                return binary(node.op, fold(node.left), fold(node.right))
            case c_ast.TernaryOp():
                sides = values.balanced(fold(node.iffalse), fold(node.iftrue))
                return sides[bool(library.number_of(fold(node.cond)))]
        return None

    def binary(symbol: str, left: Value, right: Value) -> Value | None:
        if not (left.dtype.is_integer and right.dtype.is_integer):
            return None
        if symbol in ("&&", "||"):
            return constant((all if symbol == "&&" else any)(map(library.number_of, (left, right))), INT)
        if symbol in values.COMPARISONS:
            sides = (side.expr for side in values.balanced(left, right))
            return constant(evaluate(op(values.COMPARISONS[symbol], *sides), {}), INT)
        return values.arithmetic(symbol, left, right)

    return fold(node)
