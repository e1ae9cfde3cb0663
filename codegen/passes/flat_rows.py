"""Addresses an array whose short rows have no gaps as one long row.

    points[p, j]      ->      points[0, 3 * p + j]

The passes after this then see that vectors across `p` interleave, and that a row follows on from the last.
"""

from __future__ import annotations

from polyopt.codegen import ir
from polyopt.codegen.backend import Backend
from polyopt.codegen.passes.loop_ranges import is_affine
from polyopt.model.expr import ZERO, Expr, Load, loads, rewrite
from polyopt.model.linear import simplify


def flatten_rows(function: ir.Function, backend: Backend) -> ir.Block:
    arrays = {name: array for name, array in function.program.arrays.items() if any(array.strides)}
    if not arrays or any(isinstance(node, ir.Call) for node in ir.nodes(function.body)):
        return function.body
    for element in loads(*ir.expressions(function.body)):
        if not is_affine(element):  # references are compared axis by axis, so all of them change or none
            arrays.pop(element.array, None)

    def flat(node: Expr) -> Expr:
        if not isinstance(node, Load) or node.array not in arrays:
            return node
        array, indices = arrays[node.array], list(node.indices)
        row = array.contiguous_axis
        assert row is not None
        for axis, step in enumerate(array.strides):
            if step:
                indices[row], indices[axis] = simplify(indices[row] + indices[axis] * step), ZERO
        return node.with_children(tuple(indices))

    return ir.map_expressions(function.body, lambda expr: rewrite(expr, flat))
