"""Assumes that an integer parameter which is taken from bytes, as a zero point is, is itself small.

Sums of products such as `(int(a) - zero) * int(b)` then need no test for overflow. A call with a larger one
runs as written.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from polyopt.model.dtypes import DType
from polyopt.model.expr import Cast, Expr, Load, Op, Var, const, op, walk
from polyopt.model.program import Program

LARGEST_ZERO_POINT = 2**15


def with_small_zero_points(program: Program, parameters: Collection[str]) -> Program:
    products = filter(_multiplies_bytes, walk(*(value for s in program.statements for value in s.values)))
    found = {name for product in products for factor in product.children if (name := _zero_point(factor))}
    bounds = (
        op("le", op("abs", Var(name)), const(LARGEST_ZERO_POINT)) for name in sorted(found & {*parameters})
    )
    return replace(program, conditions=(*program.conditions, *bounds)) if found else program


def _multiplies_bytes(node: Expr) -> bool:
    return isinstance(node, Op) and node.name == "mul" and all(map(_is_byte, map(_minuend, node.args)))


def _minuend(factor: Expr) -> Expr:
    return factor.args[0] if isinstance(factor, Op) and factor.name == "sub" else factor


def _is_byte(value: Expr) -> bool:
    is_widened = isinstance(value, Cast) and isinstance(value.value, Load) and value.dtype.is_integer
    return is_widened and value.children[0].dtype in (DType.INT8, DType.UINT8)


def _zero_point(factor: Expr) -> str | None:
    match factor:
        case Op("sub", (_, Var(name) | Cast(Var(name)))):
            return name
    return None
