"""Tests a subscript once, at the two ends of a loop along which it is linear.

for t in range(m):                      if 0 <= p < n and 0 <= p + (m - 1) * s < n:
    x[checked(p + t * s)] = 0     ->        for t in range(m): x[p + t * s] = 0
                                        else: (as it was, in scalars)
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace
from functools import partial, reduce

from polyopt.codegen import ir
from polyopt.codegen.backend import Backend
from polyopt.codegen.passes.blends import is_data_only
from polyopt.codegen.passes.inductions import as_counted
from polyopt.codegen.passes.loop_ranges import (
    assignments,
    has_iterations,
    is_affine,
    trip_count,
    varying_in,
)
from polyopt.model.dtypes import INDEX, DType
from polyopt.model.expr import (
    FALSE,
    Cast,
    Checked,
    Const,
    Expr,
    Load,
    Op,
    Proven,
    Raising,
    Select,
    Var,
    all_of,
    const,
    loads,
    may_fault,
    op,
    replace_nodes,
    select,
    substitute,
    walk,
)
from polyopt.model.linear import linear, simplify
from polyopt.model.tree import LoopKind

FEWEST_ITERATIONS = 4  # that pay for the test
_RING = ("add", "sub", "mul", "neg")


def drop_proven_tests(body: ir.Block) -> ir.Block:
    if not any(isinstance(node, Proven) for node in walk(*ir.expressions(body))):
        return body
    return ir.rewrite_everywhere(body, lambda node: node.index if isinstance(node, Proven) else node)


def hoist_subscript_tests(function: ir.Function, backend: Backend) -> ir.Block:
    def in_block(block: ir.Block) -> ir.Block:
        return tuple(map(visit, block))

    def visit(node: ir.Stmt) -> ir.Stmt:
        if isinstance(node, ir.For | ir.While) and node.loop_count == 1:
            is_opaque = any(isinstance(each, ir.Call | ir.Resize) for each in ir.nodes(node.body))
            return node if is_opaque else _versions(node, function.may_overlap)
        if (
            isinstance(node, ir.If)
            and node.otherwise
            and ir.statements_in(node.then) == ir.statements_in(node.otherwise)
        ):
            return replace(node, then=in_block(node.then))  # the other side is a copy for rare cases
        is_vector = isinstance(node, ir.For) and node.kind is LoopKind.VECTOR
        return node if is_vector or not node.loop_count else ir.map_blocks(node, in_block)

    return function.body if all(node.is_static for node in function.body) else in_block(function.body)


def _versions(loop: ir.For | ir.While, may_overlap: bool) -> ir.Stmt:
    is_vector = isinstance(loop, ir.For) and loop.kind is LoopKind.VECTOR
    stores = [t for assign in assignments(loop.body) for t in assign.targets if isinstance(t, Load)]
    written = {store.array for store in stores}
    written |= {node.array.name for node in ir.nodes(loop.body) if isinstance(node, ir.Allocate)}
    varying = varying_in(loop)

    def is_fixed(expr: Expr) -> bool:
        read = loads(expr)
        if read and (may_overlap or is_vector or any(isinstance(node, Select) for node in walk(expr))):
            return False  # a vector tests its own ends, and the side of a choice may not exist
        stays = all(element.array not in written and is_affine(element) for element in read)
        return stays and expr.variables.isdisjoint(varying) and not may_fault(expr)

    lets: dict[str, Expr] = {}
    counted = loop
    # A loop that stores nothing may be a search, which has tests of its own.
    if isinstance(loop, ir.While) and any(store.indices for store in stores) and not may_overlap:
        lets, counted = as_counted(loop, is_fixed) or (lets, loop)
    quick = _without_tests(counted, is_fixed, map(Var, lets))
    if quick is None:
        return loop
    slow = replace(loop, kind=LoopKind.SERIAL, partials=()) if isinstance(loop, ir.For) else loop
    runs, is_safe = has_iterations(counted), quick[0]
    if isinstance(loop, ir.For):
        runs = simplify(op("ge", trip_count(loop), const(FEWEST_ITERATIONS)))
    result: ir.Stmt = ir.If(select(runs, is_safe, FALSE), (quick[1],), (slow,))
    for name, value in lets.items():
        result = ir.Let(name, value, (result,))
    return result


def _without_tests(
    loop: ir.For | ir.While, is_fixed: Callable[[Expr], bool], modest: Iterable[Expr]
) -> tuple[Expr, ir.Stmt] | None:
    """A condition, and the loop for when it holds and has iterations. It keeps `modest` values small too."""
    if loop.stop is None:
        return None
    counter, leaves = Var(loop.variable), dict.fromkeys(modest)
    plain: dict[Checked, Expr] = {}
    for subscript in dict.fromkeys(_usual_subscripts(loop.body)):
        found: dict[Expr, None] = {}
        index = _polynomial(subscript.index, counter, is_fixed, found)
        # In a `For`, the model has tested what is affine, so this is the copy for when that test fails.
        is_known = isinstance(loop, ir.For) and all(isinstance(a, Var) for a in linear(subscript.index).terms)
        if index and _degree(index, counter) <= 1 and is_fixed(subscript.extent) and not is_known:
            plain[subscript] = index
            leaves |= {} if is_fixed(subscript.index) else found
    bounds = (2**n for n in range(56, 12, -1))
    computed = [index for subscript, index in plain.items() if not is_fixed(subscript.index)]
    bound = next((b for b in bounds if all(_size(e, leaves, b) < 2**62 for e in computed)), 0)
    if not bound or not any(loop.variable in index.variables for index in plain.values()):
        return None
    trips = trip_count(ir.For("", loop.start, loop.stop, loop.step, ()))
    last = loop.stop - loop.step if abs(loop.step) == 1 else loop.start + (trips - 1) * loop.step
    values = dict.fromkeys(
        end for leaf in leaves for end in ((loop.start, last) if leaf == counter else (leaf,))
    )
    shifted = [value + bound for value in values if not isinstance(value, Const) or abs(value.value) >= bound]
    tests = [_is_below(reduce(partial(op, "or"), shifted), const(2 * bound))] if shifted else []
    for subscript, index in plain.items():
        limit = simplify(op("max", subscript.extent, const(0)))
        tests += (_is_below(substitute(index, {loop.variable: end}), limit) for end in (loop.start, last))
    return all_of(*tests), replace(
        loop, body=ir.map_expressions(loop.body, lambda e: replace_nodes(e, plain))
    )


def _is_below(value: Expr, limit: Expr) -> Expr:
    """And not negative."""
    return op("lt", Cast(ir.Opaque(value, INDEX), DType.UINT64), Cast(limit, DType.UINT64))


def _usual_subscripts(block: ir.Block) -> Iterator[Checked]:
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
                yield from _usual_subscripts(inner)
        elif node.may_break:
            return


def _polynomial(
    expr: Expr, counter: Var, is_fixed: Callable[[Expr], bool], leaves: dict[Expr, None]
) -> Expr | None:
    """The expression without its tests for overflow, if it is a polynomial in `leaves`, which it adds to."""
    if isinstance(expr, Const):
        return expr
    if expr == counter or is_fixed(expr):
        leaves[expr] = None
        return expr
    if isinstance(expr, Op | Raising) and expr.name in _RING:
        args = [_polynomial(arg, counter, is_fixed, leaves) for arg in expr.args]
        return Op(expr.name, tuple(filter(None, args)), INDEX) if all(args) else None
    return None


def _degree(expr: Expr, counter: Var) -> int:
    if not isinstance(expr, Op) or counter.name not in expr.variables:
        return int(expr == counter)
    degrees = [_degree(arg, counter) for arg in expr.args]
    return sum(degrees) if expr.name == "mul" else max(degrees)


def _size(expr: Expr, leaves: Collection[Expr], bound: int) -> int:
    """The most that it or any part of it can be in magnitude, while no leaf is beyond the bound."""
    if isinstance(expr, Const) or expr in leaves:
        return max(abs(expr.value), 1) if isinstance(expr, Const) else bound
    sizes = [_size(child, leaves, bound) for child in expr.children]
    return math.prod(sizes) if isinstance(expr, Op) and expr.name == "mul" else sum(sizes)
