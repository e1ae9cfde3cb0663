"""Tests a subscript once, at the two ends of a loop along which it is linear.

for t in range(m):                      if 0 <= p < n and 0 <= p + (m - 1) * s < n:
    x[checked(p + t * s)] = 0     ->        for t in range(m): x[p + t * s] = 0
                                        else: (as it was, in scalars)
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace

from polyopt.codegen import ir
from polyopt.codegen.backend import Backend
from polyopt.codegen.passes.inductions import as_counted
from polyopt.codegen.passes.loop_ranges import (
    LARGEST_OFFSET,
    assignments,
    has_iterations,
    is_affine,
    is_straight_line,
    trip_count,
    varying_in,
)
from polyopt.codegen.passes.nest_ranges import is_two_versions, with_corners_tested
from polyopt.codegen.passes.polynomials import are_modest, degree, is_below, polynomial, usual_subscripts
from polyopt.model.analysis.flat_subscripts import exact
from polyopt.model.expr import (
    FALSE,
    Checked,
    Expr,
    Load,
    Proven,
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
from polyopt.model.linear import linear, simplify, step_along
from polyopt.model.tree import LoopKind

FEWEST_ITERATIONS = 4  # that pay for the test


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
        if isinstance(node, ir.If) and is_two_versions(node):
            return replace(node, then=in_block(node.then))
        is_nest = isinstance(node, ir.For) and node.loop_count > 1 and not function.may_overlap
        if isinstance(node, ir.For) and is_nest and (versions := with_corners_tested(node)):
            return versions
        is_vector = isinstance(node, ir.For) and node.kind is LoopKind.VECTOR
        return node if is_vector or not node.loop_count else ir.map_blocks(node, in_block)

    def in_rows(node: ir.Stmt) -> ir.Block:
        """Where no loop depends on data, only vectors along a row that starts at, say, `i * (i + 1) // 2`."""
        if not (isinstance(node, ir.For) and node.kind is LoopKind.VECTOR and node.loop_count == 1):
            return (node,)
        tested = [each for each in walk(*ir.expressions(node.body)) if isinstance(each, Checked)]
        is_row = tested and all(not loads(e) and step_along(exact(e.index), node.variable) for e in tested)
        return (visit(node) if is_row and not is_straight_line(node) else node,)

    is_static = all(node.is_static for node in function.body)
    return ir.rewrite_nodes(function.body, in_rows) if is_static else in_block(function.body)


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
    for subscript in dict.fromkeys(usual_subscripts(loop.body)):
        found: dict[Expr, None] = {}
        index = polynomial(subscript.index, counter, is_fixed, found)
        # In a `For`, the model has tested what is affine, so this is the copy for when that test fails.
        is_known = isinstance(loop, ir.For) and all(isinstance(a, Var) for a in linear(subscript.index).terms)
        if index and degree(index, counter) <= 1 and is_fixed(subscript.extent) and not is_known:
            plain[subscript] = index
            leaves |= {} if is_fixed(subscript.index) else found
    if not any(loop.variable in index.variables for index in plain.values()):
        return None
    computed = [index for subscript, index in plain.items() if not is_fixed(subscript.index)]
    trips = trip_count(ir.For("", loop.start, loop.stop, loop.step, ()))
    last = loop.stop - loop.step if abs(loop.step) == 1 else loop.start + (trips - 1) * loop.step
    if (is_modest := are_modest(computed, leaves, {counter: (loop.start, last)})) is None:
        return None
    tests = [is_modest]
    if abs(loop.step) > 1:  # the count of iterations wraps round for a stop such as `sys.maxsize`
        tests.append(is_below(loop.stop + LARGEST_OFFSET, const(2 * LARGEST_OFFSET)))
    for subscript, index in plain.items():
        limit = simplify(op("max", subscript.extent, const(0)))
        tests += (is_below(substitute(index, {loop.variable: end}), limit) for end in (loop.start, last))
    return all_of(*tests), replace(
        loop, body=ir.map_expressions(loop.body, lambda e: replace_nodes(e, plain))
    )
