"""Stores a temporary array of integers in the narrowest type that holds all its values.

    int32 t[n];  t[i] = a[i] + b[i]      ->      int16 t[n];  t[i] = int16(a[i] + b[i])

Only arrays that vectors sweep are changed. Few machines gather, scatter or mask elements of under 32 bits.
"""

from __future__ import annotations

from dataclasses import replace

from polyopt.codegen import ir
from polyopt.codegen.passes.loop_ranges import depends_on_data, is_affine
from polyopt.codegen.passes.value_ranges import narrowest, ranges_of_temporaries
from polyopt.model.expr import Cast, Expr, Load, cast, loads, rewrite
from polyopt.model.tree import LoopKind


def narrow_temporaries(block: ir.Block) -> ir.Block:
    known = ranges_of_temporaries(block)
    every = list(ir.nodes(block)) if known else []
    wide = {node.array.name: node.array.dtype for node in every if isinstance(node, ir.Allocate)}
    dtypes = {
        name: dtype for name in known if (dtype := narrowest(known[name], wide[name])) is not wide[name]
    }
    if not dtypes:
        return block
    swept = ir.arrays_in(node for node in every if isinstance(node, ir.For) and node.kind is LoopKind.VECTOR)
    branches = (node for node in every if isinstance(node, ir.If) and depends_on_data(node.condition))
    masked = ir.arrays_in(inner for node in branches for inner in node.then + node.otherwise)
    summed = {e.array for n in every if isinstance(n, ir.Assign) and n.reduction for e in loads(*n.targets)}
    scattered = {element.array for element in loads(*ir.expressions(block)) if not is_affine(element)}
    dtypes = {name: dtype for name, dtype in dtypes.items() if name in swept - masked - summed - scattered}

    def widened(node: Expr) -> Expr:
        if isinstance(node, Load) and node.array in dtypes:
            return Cast(replace(node, dtype=dtypes[node.array]), node.dtype)
        return node

    def element(reference: Expr) -> Expr:
        new = rewrite(reference, widened)
        return new.value if isinstance(new, Cast) else new

    def rule(node: ir.Stmt) -> ir.Block:
        if dtypes.keys().isdisjoint(node.arrays) and not isinstance(node, ir.Allocate):
            return (node,)
        match node:
            case ir.Allocate(array):
                return (replace(node, array=replace(array, dtype=dtypes.get(array.name, array.dtype))),)
            case ir.Assign():
                targets = tuple(map(element, node.targets))
                values = (
                    cast(rewrite(v, widened), t.dtype) for t, v in zip(targets, node.values, strict=True)
                )
                return (replace(node, targets=targets, values=tuple(values)),)
            case ir.Prefetch():
                return (ir.map_own_expressions(node, element),)
        return (ir.map_own_expressions(node, lambda expr: rewrite(expr, widened)),)

    return ir.rewrite_nodes(block, rule) if dtypes else block
