"""Separates the tiles in which every unrolled and vector iteration runs from those at an edge.

    unrolled i < min(4, m): S      ->      if m >= 4: (unrolled i < 4: S)  else: (for i < m: S)

Doing this here and not with isl's `isolate` makes one copy of the code for each nest, whatever the tiling.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from polyopt.codegen.ir import Block, For, If, Let, Prefetch, Stmt, While, map_blocks, nodes, rewrite_nodes
from polyopt.codegen.passes.loop_ranges import (
    assignments,
    depends_on_data,
    guarded,
    is_straight_line,
    slack,
    with_constant_bounds,
)
from polyopt.model.expr import FALSE, TRUE, Expr, Var, all_of, op, operands, select
from polyopt.model.linear import Linear, compare_with_zero, simplify
from polyopt.model.tree import LoopKind


def separate_full_tiles(block: Block) -> Block:
    return tuple(new for node in block for new in _separated(node))


def _separated(node: Stmt) -> Block:
    if is_straight_line(node):
        conditions: list[Expr] = []
        full = _assuming_full((node,), {}, set(), conditions)
        if isinstance(node, For) and node.kind is LoopKind.VECTOR:
            full = rewrite_nodes(full, _separated_if_serial)  # a single vector may hold long loops of tiles
        return guarded(all_of(*conditions), full, _edge(node))
    node = map_blocks(node, separate_full_tiles)
    if isinstance(node, For) and node.kind is not LoopKind.PARALLEL:
        match node.body:
            case (*hints, If(condition, full, edge)) if edge and not depends_on_data(condition):
                if any(map(is_straight_line, nodes(full))) and all(map(_only_prefetches, hints)):
                    return _test_moved_out(node, operands(condition, "and"), (*hints, *full), edge)
    return (node,)


def _separated_if_serial(node: Stmt) -> Block:
    is_serial = isinstance(node, For) and node.kind is LoopKind.SERIAL
    return _separated(node) if is_serial and all(map(is_straight_line, _loops_inside(node))) else (node,)


def _loops_inside(node: Stmt) -> list[Stmt]:
    return [inner for inner in nodes((node,)) if isinstance(inner, For) and inner is not node]


def _only_prefetches(node: Stmt) -> bool:
    return all(isinstance(inner, For | If | Prefetch) for inner in nodes((node,)))


def _edge(tile: Stmt) -> Block:
    """Edges are rare, so copies are worth compiling only where they keep accumulators in registers."""
    if any(assign.reduction for assign in assignments((tile,))):
        return (tile,)
    return rewrite_nodes((tile,), _rolled)


def _rolled(node: Stmt) -> Block:
    if isinstance(node, For) and node.kind is LoopKind.UNROLLED:
        return (replace(node, kind=LoopKind.SERIAL),)
    return (node,)


def _assuming_full(
    block: Block, windows: Mapping[str, tuple[int, int]], serial: set[str], conditions: list[Expr]
) -> Block:
    """The block without the tests that pass all over a full tile. Adds what that takes to `conditions`."""
    result: list[Stmt] = []
    for node in block:
        if isinstance(node, If) and not node.otherwise:
            kept = []
            for term in operands(node.condition, "and"):
                everywhere = _holds_everywhere(term, windows) if term.variables.isdisjoint(serial) else None
                conditions.append(everywhere or TRUE)
                kept.append(TRUE if everywhere else term)
            result += guarded(all_of(*kept), _assuming_full(node.then, windows, serial, conditions))
            continue
        inner_windows, inner_serial = windows, serial
        if isinstance(node, For) and is_straight_line(node):
            node = with_constant_bounds(node)
            assert node.window
            inner_windows = {**windows, node.variable: node.window}
        elif isinstance(node, For | While | Let):
            inner_serial = serial | {node.variable}
        result.append(_with_full_blocks(node, inner_windows, inner_serial, conditions))
    return tuple(result)


def _with_full_blocks(
    node: Stmt, windows: Mapping[str, tuple[int, int]], serial: set[str], conditions: list[Expr]
) -> Stmt:
    return map_blocks(node, lambda inner: _assuming_full(inner, windows, serial, conditions))


def _holds_everywhere(condition: Expr, windows: Mapping[str, tuple[int, int]]) -> Expr | None:
    """The condition at the worst corner of the windows, if it is a linear one that can hold there."""
    form = slack(condition, windows)
    if form is None or condition.variables.isdisjoint(windows):
        return None
    for name, (low, high) in windows.items():
        factor = form.coefficient(Var(name))
        if factor is None:
            return None
        form = form.without(Var(name)) + Linear({}, min(factor * low, factor * high))
    worst = simplify(compare_with_zero("ge", form.expr()))
    return None if worst == FALSE else worst


def _test_moved_out(loop: For, conditions: list[Expr], full: Block, edge: Block) -> Block:
    """Test outside the loop, so that each version can keep its accumulators in registers across it."""
    fixed = all_of(*(term for term in conditions if loop.variable not in term.variables))
    moving = [slack(term, {loop.variable}) for term in conditions if loop.variable in term.variables]
    if not moving:
        return guarded(fixed, (replace(loop, body=full),), (replace(loop, body=edge),))
    targets = [target for assign in assignments(full) for target in assign.targets]
    accumulates = all(loop.variable not in target.variables for target in targets)
    is_innermost = all(is_straight_line(node) for node in nodes(full) if isinstance(node, For))
    if not (accumulates or is_innermost) or is_straight_line(loop) or loop.step != 1:
        return (loop,)

    start, stop = loop.start, loop.stop
    for form in moving:
        factor = form.coefficient(Var(loop.variable)) if form else None
        if form is None or not factor:
            return (loop,)
        limit = form.without(Var(loop.variable)).expr() // abs(factor)
        start, stop = (op("max", start, -limit), stop) if factor > 0 else (start, op("min", stop, limit + 1))
    # The full tiles are the iterations from start to stop, with an edge before them, after them or both.
    has_head, has_tail = start is not loop.start, stop is not loop.stop
    if has_head:
        start = simplify(select(fixed, op("min", start, loop.stop), loop.stop))
    if has_tail:
        stop = simplify(select(fixed, op("max", stop, start), start))
    edges = replace(loop, body=edge, kind=LoopKind.SERIAL, partials=())
    head = (replace(edges, stop=start),) if has_head else ()
    tail = (replace(edges, start=stop),) if has_tail else ()
    return *head, replace(loop, start=start, stop=stop, body=full), *tail
