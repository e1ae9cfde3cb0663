"""Divides vectors by a number that a loop does not change, without the divider and with the same bits.

    x[i] / b      ->      r = 1 / b;  q = x[i] * r;  q - (q * b - x[i]) * r

With fused multiply-adds, that step of Newton's method gives the correctly rounded quotient, provided that
nothing leaves the range of normal floats. A vector in which something might is divided after all.
"""

from __future__ import annotations

import math
from dataclasses import replace
from functools import lru_cache

from polyopt.codegen import ir
from polyopt.codegen.passes.elementary.arithmetic import blend, call, is_outside, muladd
from polyopt.codegen.passes.loop_ranges import assignments, varying_in
from polyopt.model.dtypes import DType
from polyopt.model.expr import (
    Const,
    Expr,
    Load,
    Op,
    Raising,
    all_of,
    const,
    guarded,
    negation,
    op,
    rewrite,
    walk,
)
from polyopt.model.faults import fault_tests


def divide_by_reciprocals(block: ir.Block) -> ir.Block:
    return ir.rewrite_nodes(block, _in_loop)


def _is_quotient(node: Expr) -> bool:
    is_division = isinstance(node, Op | Raising) and node.name == "div"
    return is_division and node.dtype in (DType.FLOAT32, DType.FLOAT64) and node.children[0].lanes > 1


def _in_loop(loop: ir.Stmt) -> ir.Block:
    if not isinstance(loop, ir.For | ir.While) or loop.loop_count > 1:
        return (loop,)
    if any(isinstance(node, ir.Call) for node in ir.nodes(loop.body)):
        return (loop,)
    if not any(map(_is_quotient, walk(*ir.expressions(loop.body)))):
        return (loop,)
    targets = {target for assign in assignments(loop.body) for target in assign.targets}
    written = {target.array for target in targets if isinstance(target, Load)}

    def is_fixed(value: Expr) -> bool:
        changes = (
            node.array in written if isinstance(node, Load) else node in targets for node in walk(value)
        )
        return value.variables.isdisjoint(varying_in(loop)) and not any(changes)

    def rule(node: Expr) -> Expr:
        if not _is_quotient(node):
            return node
        x, b = node.children[:2]
        if not is_fixed(b) or (isinstance(b, Const) and abs(math.frexp(b.value)[0]) == 0.5):
            return node  # LLVM multiplies by the reciprocal of a power of two
        for fails, why in fault_tests(node):
            b = guarded(b, negation(fails), why)
        return ir.Inline("div", (x, b), _quotient(*ir.parameters((x, b))))

    return (replace(loop, body=ir.map_expressions(loop.body, lambda expr: rewrite(expr, rule))),)


@lru_cache(maxsize=64)
def _quotient(x: Expr, b: Expr) -> Expr:
    """A zero comes out right too, but for its sign if b is negative."""
    least = x.dtype.smallest_normal * 4.0 ** (x.dtype.significand_bits + 1)  # above it, remainders are exact
    is_unfit = is_outside(op("abs", b), least, 1 / least)
    r = blend(is_unfit, math.nan, call("div", 1, b))
    q = x * r
    quotient = muladd(-muladd(q, b, -x), r, q)  # NaN if q has overflowed
    is_large_enough = op("ge", op("abs", quotient), call("mul", call("max", op("abs", r), 1), least))
    harmless = blend(call("gt", r, 0), const(0, x.dtype), math.nan)
    is_rare = all_of(negation(is_large_enough), op("ne", x, harmless))
    return ir.Unlikely(is_rare, op("div", x, b), quotient)
