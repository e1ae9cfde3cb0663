"""Makes the random numbers of a serial loop in vectors, a strip ahead. They depend on no earlier iteration.

for i: x = f(x, draw(i))      ->      for strip: (vector k: drawn[k] = draw(strip + k));  for i in strip: ...
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from polyopt.codegen import ir
from polyopt.codegen.backend import Backend
from polyopt.codegen.passes.elementary import has_functions
from polyopt.codegen.passes.loop_ranges import assignments
from polyopt.model.expr import (
    ZERO,
    Expr,
    Load,
    Var,
    const,
    is_draw,
    may_fault,
    op,
    replace_nodes,
    substitute,
    walk,
)
from polyopt.model.program import Array, Role
from polyopt.model.tree import LoopKind

STRIP = 128  # iterations


def draw_ahead(function: ir.Function, backend: Backend) -> ir.Block:
    def visit(node: ir.Stmt) -> ir.Stmt:
        if isinstance(node, ir.For) and node.kind is LoopKind.VECTOR:
            return node
        if isinstance(node, ir.For) and node.kind is LoopKind.SERIAL and node.loop_count == node.step == 1:
            return _with_draws_ahead(node, backend)
        return ir.map_blocks(node, lambda block: tuple(map(visit, block)))

    has_draws = any(map(is_draw, walk(*ir.expressions(function.body))))
    return tuple(map(visit, function.body)) if has_draws else function.body


def _with_draws_ahead(loop: ir.For, backend: Backend) -> ir.Stmt:
    always = set(ir.always_evaluated(expr for node in loop.body for expr in ir.own_expressions(node)))
    # Plain bits gain only where vectors multiply, and then cost so little that they need not be used.
    draws = [
        draw for draw in _draws(loop) if (draw in always if has_functions(draw) else backend.converts_int64)
    ]
    if not draws:
        return loop
    strip, first, lane = (Var(f"{loop.variable}${name}") for name in ("strip", "first", "lane"))
    stop, width = op("min", strip + STRIP, loop.stop), backend.vector_bytes // 4
    arrays = {
        draw: Array(f"{loop.variable}$drawn{n}", draw.dtype, (const(STRIP),), Role.TEMPORARY)
        for n, draw in enumerate(draws)
    }
    ahead = {loop.variable: strip + first + lane}
    fill = tuple(ir.Assign((a.at(first + lane),), (substitute(draw, ahead),)) for draw, a in arrays.items())
    vector = ir.For(lane.name, ZERO, const(width), 1, fill, LoopKind.VECTOR, width, (0, width - 1))
    drawn = {draw: array.at(Var(loop.variable) - strip) for draw, array in arrays.items()}
    body = ir.map_expressions(loop.body, lambda expr: replace_nodes(expr, drawn))
    block: ir.Block = (
        ir.For(first.name, ZERO, stop - strip, width, (vector,)),
        replace(loop, start=strip, stop=stop, body=body),
    )
    for array in arrays.values():
        block = (ir.Allocate(array, block),)
    return ir.For(strip.name, loop.start, loop.stop, STRIP, block)


def _draws(loop: ir.For) -> Iterator[Expr]:
    """The largest random values that cannot fault, and change only with the loop's variable."""
    targets = (target for assign in assignments(loop.body) for target in assign.targets)
    changing = {*targets, *map(Var, ir.variables_bound(loop.body))}
    stack, seen = ir.expressions(loop.body), set()
    while stack:
        if (node := stack.pop()) in seen or loop.variable not in node.variables:
            continue
        seen.add(node)
        parts = list(walk(node))
        if not any(is_draw(part) and loop.variable in part.variables for part in parts):
            continue
        reads_memory = any(isinstance(part, Load) and part.indices for part in parts)
        if reads_memory or may_fault(node) or not changing.isdisjoint(parts) or node.dtype.kind == "b":
            stack += node.children
        else:
            yield node
