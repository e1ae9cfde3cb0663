"""Divides vectors of integers by way of floats, since machines divide integers a lane at a time.

    x // y      ->      q = rint(x * (1 / y));  r = x - q * y;  q - 1 if r has the wrong sign else q

The estimate is within one of the quotient unless that is huge, and the remainder is exact, as integers wrap.
"""

from __future__ import annotations

from functools import lru_cache

from polyopt.codegen import ir
from polyopt.codegen.backend import Backend
from polyopt.codegen.passes.elementary.arithmetic import call
from polyopt.model.dtypes import INDEX, DType
from polyopt.model.expr import DIVISIONS, Cast, Const, Expr, Op, all_of, cast, negation, op


def divide_integers_as_floats(function: ir.Function, backend: Backend) -> ir.Block:
    def rule(node: Expr) -> Expr:
        if not (
            isinstance(node, Op) and node.name in DIVISIONS and node.dtype.is_integer and node.lanes >= 4
        ):
            return node
        wide = DType.INT32 if node.dtype.highest <= DType.INT32.highest else INDEX
        if node.dtype is DType.UINT64 or (wide is INDEX and not backend.converts_int64):
            return node
        divisor = node.args[1]
        if isinstance(divisor, Const) and (node.dtype is not INDEX or divisor.value.bit_count() <= 1):
            return node  # LLVM multiplies or shifts
        return ir.Inline(node.name, node.args, _body(node.name, wide, *ir.parameters(node.args)))

    return ir.rewrite_everywhere(function.body, rule)


@lru_cache(maxsize=64)
def _body(name: str, wide: DType, dividend: Expr, divisor: Expr) -> Expr:
    x, y = cast(dividend, wide), cast(divisor, wide)
    estimate = op("rint", cast(x, DType.FLOAT64) * call("div", 1, cast(y, DType.FLOAT64)))
    quotient: Expr = Cast(estimate, wide, wraps=True)
    rest = x - quotient * y
    # Python's remainder has the sign of y, and C's that of x.
    sign = y if name in ("floordiv", "mod") else x
    is_wrong = all_of(call("ne", rest, 0), call("lt", op("xor", rest, sign), 0))
    is_negative = call("lt", op("xor", sign, y), 0)
    if name in ("floordiv", "mod"):
        value = (
            ir.Blend(is_wrong, quotient - 1, quotient)
            if name == "floordiv"
            else ir.Blend(is_wrong, rest + y, rest)
        )
    elif name == "truncdiv":
        value = ir.Blend(is_wrong, ir.Blend(is_negative, quotient + 1, quotient - 1), quotient)
    else:
        value = ir.Blend(is_wrong, ir.Blend(is_negative, rest - y, rest + y), rest)
    result = cast(value, dividend.dtype)
    if dividend.dtype is not INDEX:
        return result
    return ir.Unlikely(negation(call("lt", op("abs", estimate), 2**49)), op(name, dividend, divisor), result)
