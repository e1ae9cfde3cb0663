"""Says which loops store past the caches.

An ordinary store first reads its line from memory, which is a third of the traffic of a copy. A loop that
writes whole lines of an output too large for the caches can spare that.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence

from polyopt.codegen import ir
from polyopt.codegen.backend import Backend
from polyopt.codegen.passes.elementary import has_functions
from polyopt.codegen.passes.loop_ranges import assignments, is_affine, trip_count
from polyopt.model.expr import FALSE, ONE, Expr, Load, all_of, const, loads, op
from polyopt.model.linear import simplify
from polyopt.model.program import Role

SHORTEST_ROW_BYTES = 1024
MOST_NODES = 250  # of a body that memory might hold up


def only_written(function: ir.Function, nest: ir.Stmt) -> set[str]:
    """The arguments and results that a nest writes and never reads."""
    written = {t.array for assign in assignments((nest,)) for t in assign.targets if isinstance(t, Load)}
    written = {name for name in written if function.arrays[name].role is not Role.TEMPORARY}
    for node in ir.nodes((nest,)):
        if not written.isdisjoint(node.arrays):
            roots = ir.own_expressions(node)
            if isinstance(node, ir.Assign):
                roots = (*node.values, *(index for target in node.targets for index in target.children))
            written -= {element.array for element in loads(*roots)}
    return written


def streams_if(
    function: ir.Function, backend: Backend, loop: ir.For, targets: Sequence[Load], outputs: Collection[str]
) -> Expr:
    """The condition, for a vector loop that stores `targets` along rows."""
    if not backend.streamed_bytes or not targets or not all(target.array in outputs for target in targets):
        return FALSE
    roots, size = ir.expressions(loop.body), targets[0].dtype.itemsize
    is_short = loop.window and (loop.window[1] - loop.window[0]) * size < SHORTEST_ROW_BYTES
    is_even = loop.width & (loop.width - 1) == 0 and loop.width * size >= 16
    if is_short or not is_even or has_functions(*roots) or sum(map(_size, roots)) > MOST_NODES:
        return FALSE
    elements: Expr = ONE
    most = const(backend.streamed_bytes // size)
    for extent in function.arrays[targets[0].array].shape:
        # The extent of a pointer of C's may be so large that the product would overflow.
        elements = (
            op("min", elements, most) * op("min", extent, most) if backend.is_embedded else elements * extent
        )
    is_large = op("ge", elements, most)
    return simplify(all_of(is_large, op("ge", trip_count(loop), const(SHORTEST_ROW_BYTES // size))))


def _size(expr: Expr) -> int:
    """A long subscript costs no more than a short one, if it is computed outside the loop."""
    if isinstance(expr, Load) and is_affine(expr):
        return 1 + sum(min(index.size, 3) for index in expr.indices)
    return 1 + sum(map(_size, expr.children)) if expr.size < 16 * MOST_NODES else expr.size
