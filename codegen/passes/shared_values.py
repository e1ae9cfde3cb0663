"""Gives names to the floats that a large statement uses twice.

    y = (a * a - 1) * (a * a - 1)      ->      t = a * a - 1;  y = t * t

Each part of a complex product uses both parts of each factor, so a chain of n products has 2^n nodes.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from polyopt.codegen import ir
from polyopt.codegen.passes.loop_ranges import assignments
from polyopt.model.expr import Expr, Load, Select, replace_nodes, walk
from polyopt.model.program import Array, Role

MOST_NODES = 400  # of a statement that is left as it is
FEW_NODES = 6


def with_shared_values(node: ir.Stmt, numbers: Iterator[int]) -> ir.Block:
    roots = ir.own_expressions(node)
    if sum(root.size for root in roots) <= MOST_NODES:
        return (node,)
    everything = list(walk(*roots))
    uses = Counter([*roots, *(child for each in everything for child in each.children)])
    # What reads the state of a reduction stays in its statement, where passes replace it by partial results.
    staying = {target for each in assignments((node,)) if each.reduction for target in each.targets}
    for each in sorted(everything, key=lambda each: each.depth):
        staying.update([each] * (not staying.isdisjoint(each.children)))
    arrays: list[Array] = []

    def variable(like: Expr) -> Load:
        arrays.append(Array(f"part${next(numbers)}", like.dtype, (), Role.TEMPORARY))
        return arrays[-1].at()

    def branch(target: Load, side: Expr, done: dict[Expr, Expr]) -> ir.Block:
        steps: list[ir.Stmt] = []
        value = named(side, steps, dict(done))
        return *steps, ir.Assign((target,), (value,))

    def named(expr: Expr, steps: list[ir.Stmt], done: dict[Expr, Expr]) -> Expr:
        if expr in done or expr.size <= FEW_NODES or isinstance(expr, Load):
            return done.get(expr, expr)
        may_move = expr.dtype.is_float and expr not in staying
        if type(expr) is not Select and not isinstance(expr, ir.Fallback):
            done[expr] = expr.with_children(tuple(named(child, steps, done) for child in expr.children))
            if may_move and uses[expr] > 1:
                steps.append(ir.Assign((target := variable(expr),), (done[expr],)))
                done[expr] = target
            return done[expr]
        condition, sides = named(expr.children[0], steps, done), expr.children[1:]
        if may_move:
            done[expr] = target = variable(expr)
            steps.append(ir.If(condition, *(branch(target, side, done) for side in sides)))
            return target
        return expr.with_children((condition, *(replace_nodes(side, done) for side in sides)))

    steps: list[ir.Stmt] = []
    done: dict[Expr, Expr] = {}
    last = ir.map_own_expressions(node, lambda expr: named(expr, steps, done))
    block = (*steps, last)
    for array in arrays:
        block = (ir.Allocate(array, block),)
    return block
