"""Stores once what both sides of a branch in a vector loop store. Under a mask, a scatter is lane by lane.

if wall:                                if wall:
    G[x, 0], G[x, 1] = a, b                 g0, g1 = a, b
else:                           ->      else:
    G[x, 1], G[x, 0] = c, d                 g1, g0 = c, d
                                        G[x, 0], G[x, 1] = g0, g1
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import count

from polyopt.codegen import ir
from polyopt.codegen.passes.loop_ranges import are_disjoint, assignments, is_affine
from polyopt.model.expr import Expr, Load, loads, may_fault, replace_nodes
from polyopt.model.program import Array, Role
from polyopt.model.tree import LoopKind

FEWEST_STORES, MOST_STORES = 4, 128  # the search for overlaps is quadratic in them


def merge_stores(block: ir.Block) -> ir.Block:
    numbers = count()

    def in_loop(node: ir.Stmt) -> ir.Block:
        if not (isinstance(node, ir.For) and node.kind is LoopKind.VECTOR):
            return (node,)
        if not node.independent or node.partials or not node.is_static or node.loop_count > 1:
            return (node,)
        return (replace(node, body=ir.rewrite_nodes(node.body, lambda each: (_merged(each, numbers),))),)

    return ir.rewrite_nodes(block, in_loop)


def _merged(branch: ir.Stmt, numbers: Iterator[int]) -> ir.Stmt:
    if not (isinstance(branch, ir.If) and branch.otherwise):
        return branch
    otherwise = set(_always_stored(branch.otherwise))
    common = [each for each in dict.fromkeys(_always_stored(branch.then)) if each in otherwise]
    if not FEWEST_STORES <= len(common) <= MOST_STORES or may_fault(*ir.expressions((branch,))):
        return branch
    steps = assignments((branch,))
    conditions = (node.condition for node in ir.nodes((branch,)) if isinstance(node, ir.If))
    subscripts = (index for step in steps for target in step.targets for index in target.children)
    read = set(loads(*conditions, *subscripts, *(value for step in steps for value in step.values)))
    used = loads(*ir.expressions((branch,)))

    def is_alone(element: Load) -> bool:
        rivals = (other for other in used if other.array == element.array and other != element)
        return element not in read and all(are_disjoint(element, other) for other in rivals)

    scalars = {
        element: Array(f"{element.array}$stored{next(numbers)}", element.dtype, (), Role.TEMPORARY)
        for element in filter(is_alone, common)
    }
    names: dict[Expr, Expr] = {element: scalar.at() for element, scalar in scalars.items()}
    body = ir.map_expressions((branch,), lambda expr: replace_nodes(expr, names))
    body += tuple(ir.Assign((element,), (value,)) for element, value in names.items())
    for scalar in scalars.values():
        body = (ir.Allocate(scalar, body),)
    return body[0]


def _always_stored(block: ir.Block) -> Iterator[Load]:
    for node in block:
        if isinstance(node, ir.Allocate):
            yield from (each for each in _always_stored(node.body) if each.array != node.array.name)
        elif isinstance(node, ir.Assign):
            yield from (t for t in node.targets if isinstance(t, Load) and t.indices and is_affine(t))
