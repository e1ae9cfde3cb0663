"""In a pipeline, asks for the rows of the arguments that the next step is the first to read.

The other rows of a window are in cache already. The hardware cannot foresee the new ones: the stages take
turns, and the rows of a tile are far apart.
"""

from __future__ import annotations

from dataclasses import replace

from polyopt.codegen import ir
from polyopt.codegen.backend import Backend
from polyopt.codegen.passes.loop_ranges import assignments, depends_on_data
from polyopt.model.expr import Expr, Load, Unfollowed, Var, loads, substitute, walk
from polyopt.model.linear import evaluate
from polyopt.model.program import Role
from polyopt.model.tree import LoopKind

LARGE_SIZE, INSIDE = 2**16, 24  # where to look at a subscript, so that no border bends it


def prefetch_new_rows(function: ir.Function, backend: Backend) -> ir.Block:
    def visit(node: ir.Stmt, step: str | None) -> ir.Stmt:
        if isinstance(node, ir.For) and node.kind is LoopKind.VECTOR:
            requests = _requests(function, node, step) if step else []
            return replace(node, body=(*requests, *node.body))
        inner = node.variable if isinstance(node, ir.For) else step
        return ir.map_blocks(node, lambda block: tuple(visit(each, inner) for each in block))

    is_pipeline = any(isinstance(node, Unfollowed) for node in walk(*ir.expressions(function.body)))
    return tuple(visit(node, None) for node in function.body) if is_pipeline else function.body


def _requests(function: ir.Function, loop: ir.For, step: str) -> list[ir.Prefetch]:
    def at_step(index: Expr, number: int) -> int:
        values = {name: LARGE_SIZE if name in function.program.sizes else 0 for name in index.variables}
        return evaluate(index.index if isinstance(index, Unfollowed) else index, values | {step: number})

    windows: dict[object, dict[int, tuple[int, Load]]] = {}
    for element in loads(*(value for assign in assignments(loop.body) for value in assign.values)):
        rows = [n for n, index in enumerate(element.indices) if step in index.variables]
        is_argument = function.arrays[element.array].role is not Role.TEMPORARY
        if not is_argument or len(rows) != 1 or loop.variable not in element.variables:
            continue
        if isinstance(index := element.indices[rows[0]], Unfollowed) and not any(
            map(depends_on_data, element.indices)
        ):
            window = windows.setdefault((element.array, element.indices[: rows[0]]), {})
            window.setdefault(at_step(index, INSIDE), (at_step(index, INSIDE + 1), element))
    new = (
        element for window in windows.values() for later, element in window.values() if later not in window
    )
    return [
        ir.Prefetch(e.with_children(tuple(substitute(i, {step: Var(step) + 1}) for i in e.indices)))
        for e in new
    ]
