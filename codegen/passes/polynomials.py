"""Subscripts as polynomials in the variable of a loop, so that they can be tested at its ends."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import partial, reduce

from polyopt.codegen import ir
from polyopt.codegen.passes.blends import is_data_only
from polyopt.model.dtypes import INDEX, DType
from polyopt.model.expr import TRUE, Cast, Checked, Const, Expr, Op, Raising, Select, Var, const, op

_RING = ("add", "sub", "mul", "neg")


def are_modest(
    computed: Collection[Expr], leaves: Collection[Expr], ends: Mapping[Var, tuple[Expr, Expr]]
) -> Expr | None:
    """A test of the leaves under which no polynomial overflows. A loop's variable is tested at its `ends`."""
    bounds = (2**n for n in range(56, 12, -1))
    bound = next((b for b in bounds if all(_size(e, leaves, b) < 2**62 for e in computed)), 0)
    if not bound:
        return None
    values = dict.fromkeys(
        end for leaf in leaves for end in (ends[leaf] if isinstance(leaf, Var) and leaf in ends else (leaf,))
    )
    shifted = [value + bound for value in values if not isinstance(value, Const) or abs(value.value) >= bound]
    return is_below(reduce(partial(op, "or"), shifted), const(2 * bound)) if shifted else TRUE


def is_below(value: Expr, limit: Expr) -> Expr:
    """And not negative."""
    return op("lt", Cast(ir.Opaque(value, INDEX), DType.UINT64), Cast(limit, DType.UINT64))


def usual_subscripts(block: ir.Block) -> Iterator[Checked]:
    """Not those under a test of a variable, which is there because they would be out of range."""
    for node in block:
        stack = list(ir.own_expressions(node))
        seen: set[Expr] = set()
        while stack:
            if (expr := stack.pop()) not in seen:
                seen.add(expr)
                yield from (expr,) if isinstance(expr, Checked) else ()
                is_guard = isinstance(expr, Select) and not is_data_only(expr.condition)
                stack += expr.children[:1] if is_guard else expr.children
        if not isinstance(node, ir.If) or is_data_only(node.condition):
            for inner in ir.inner_blocks(node):
                yield from usual_subscripts(inner)
        elif node.may_break:
            return


def polynomial(
    expr: Expr, counter: Var, is_fixed: Callable[[Expr], bool], leaves: dict[Expr, None]
) -> Expr | None:
    """The expression without its tests for overflow, if it is a polynomial in `leaves`, which it adds to."""
    if isinstance(expr, Const):
        return expr
    if expr == counter or is_fixed(expr):
        leaves[expr] = None
        return expr
    if isinstance(expr, Op | Raising) and expr.name in _RING:
        args = [polynomial(arg, counter, is_fixed, leaves) for arg in expr.args]
        return Op(expr.name, tuple(filter(None, args)), INDEX) if all(args) else None
    return None


def degree(expr: Expr, counter: Var) -> int:
    if not isinstance(expr, Op) or counter.name not in expr.variables:
        return int(expr == counter)
    degrees = [degree(arg, counter) for arg in expr.args]
    return sum(degrees) if expr.name == "mul" else max(degrees)


def _size(expr: Expr, leaves: Collection[Expr], bound: int) -> int:
    """The most that it or any part of it can be in magnitude, while no leaf is beyond the bound."""
    if isinstance(expr, Const) or expr in leaves:
        return max(abs(expr.value), 1) if isinstance(expr, Const) else bound
    sizes = [_size(child, leaves, bound) for child in expr.children]
    return math.prod(sizes) if isinstance(expr, Op) and expr.name == "mul" else sum(sizes)
