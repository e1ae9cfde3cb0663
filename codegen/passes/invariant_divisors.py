"""Divides vectors by a value that the loop does not change with a product and two fused multiply-adds.

    x / d      ->      q = x * r;  q - (d * q - x) * r,  where r = 1 / d

With one rounding in each fused step this is the quotient to the last bit (Brisebarre, Muller and Raina),
unless something overflows or underflows. Lanes that come near that are divided.
"""

from __future__ import annotations

from functools import partial

from polyopt.codegen import ir
from polyopt.codegen.passes.loop_ranges import assignments
from polyopt.model.dtypes import DType
from polyopt.model.expr import (
    Const,
    Expr,
    Load,
    Op,
    all_of,
    any_of,
    const,
    may_fault,
    negation,
    op,
    rewrite,
    select,
    walk,
)

# The divisor lies within 2 ** +-first, and the dividend within 2 ** +-second.
EXPONENTS = {DType.FLOAT32: (40, 72), DType.FLOAT64: (300, 600)}
# The divider works beside the other units, so it costs nothing in a loop with this many operations for each.
OPERATIONS_PER_DIVISION = {DType.FLOAT32: 10, DType.FLOAT64: 24}


def multiply_by_reciprocals(block: ir.Block) -> ir.Block:
    def rule(loop: ir.Stmt) -> ir.Block:
        if not isinstance(loop, ir.For) or loop.step == 1:
            return (loop,)
        work = [
            n
            for n in walk(*ir.expressions(loop.body))
            if isinstance(n, Op) and n.lanes > 1 and n.dtype.is_float
        ]
        divisions = [node for node in work if node.name == "div" and node.dtype in EXPONENTS]
        if len(work) > sum(OPERATIONS_PER_DIVISION[node.dtype] for node in divisions):
            return (loop,)
        if any(isinstance(node, ir.For) for node in ir.nodes(loop.body)):
            return (loop,)
        divisors = {node.args[1] for node in divisions if _is_invariant(node.args[1], loop)}
        change = partial(rewrite, rule=lambda n: _quotient(n) if _divides_by(n, divisors) else n)
        return ir.map_expressions((loop,), change) if divisors else (loop,)

    return ir.rewrite_nodes(block, rule)


def _is_invariant(divisor: Expr, loop: ir.For) -> bool:
    if isinstance(divisor, Const):
        return bool(divisor.value > 0 and not divisor.value.hex().startswith("0x1.0000000000000p"))
    written = {
        t.array if isinstance(t, Load) else t for assign in assignments(loop.body) for t in assign.targets
    }
    read = (node.array if isinstance(node, Load) else node for node in walk(divisor))
    return (
        divisor.lanes == 1
        and loop.variable not in divisor.variables
        and written.isdisjoint(read)
        and not may_fault(divisor)
    )


def _divides_by(node: Expr, divisors: set[Expr]) -> bool:
    return isinstance(node, Op) and node.name == "div" and node.lanes > 1 and node.args[1] in divisors


def _quotient(division: Expr) -> Expr:
    dtype, (x, d) = division.dtype, ir.parameters(division.children)
    least_divisor, least, most_divisor, most = (
        const(2.0 ** (sign * exponent), dtype) for sign in (-1, 1) for exponent in EXPONENTS[dtype]
    )
    reciprocal, size = op("div", const(1, dtype), d), op("abs", x)
    first = x * reciprocal
    # These signs leave a zero with its own.
    corrected = op("fma", op("fma", d, first, -x), -reciprocal, first)
    limit = select(all_of(op("ge", d, least_divisor), op("le", d, most_divisor)), most, const(-1, dtype))
    is_tiny = all_of(op("lt", size, least), op("ne", x, const(0, dtype)))
    is_extreme = any_of(negation(op("le", size, limit)), is_tiny)
    return ir.Inline("div", division.children, ir.Unlikely(is_extreme, op("div", x, d), corrected))
