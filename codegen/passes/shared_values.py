"""Gives names to the floats that a large statement uses twice.

    y = (a * a - 1) * (a * a - 1)      ->      t = a * a - 1;  y = t * t

Each part of a complex product uses both parts of each factor, so a chain of n products has 2^n nodes.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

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
    namer = _Namer(node, numbers)
    steps, values = namer.block(roots, {})
    block = (*steps, ir.map_own_expressions(node, lambda expr: values.get(expr, expr)))
    for array in namer.variables:
        block = (ir.Allocate(array, block),)
    return block


def _is_branch(expr: Expr) -> bool:
    return type(expr) is Select or isinstance(expr, ir.Fallback)


class _Namer:
    def __init__(self, node: ir.Stmt, numbers: Iterator[int]) -> None:
        self.variables: list[Array] = []
        self._numbers = numbers
        everything = sorted(walk(*ir.own_expressions(node)), key=lambda each: each.depth)
        self._uses = Counter([*ir.own_expressions(node), *(x for each in everything for x in each.children)])
        # What reads the state of a reduction stays in its statement, where passes give it partial results.
        self._staying = {target for each in assignments((node,)) if each.reduction for target in each.targets}
        for each in everything:
            if not self._staying.isdisjoint(each.children):
                self._staying.add(each)

    def _may_move(self, expr: Expr) -> bool:
        return expr.dtype.is_float and expr not in self._staying

    def _variable(self, like: Expr) -> Load:
        self.variables.append(Array(f"part${next(self._numbers)}", like.dtype, (), Role.TEMPORARY))
        return self.variables[-1].at()

    def block(self, roots: Sequence[Expr], known: dict[Expr, Expr]) -> tuple[ir.Block, dict[Expr, Expr]]:
        """The assignments that prepare for the roots, and what then stands for each expression."""
        steps: list[ir.Stmt] = []
        done = dict(known)
        choices = [each for each in ir.always_evaluated(roots) if _is_branch(each) and self._may_move(each)]

        def named(expr: Expr) -> Expr:
            if expr in done or expr.size <= FEW_NODES or isinstance(expr, Load):
                return done.get(expr, expr)
            if not _is_branch(expr):
                done[expr] = expr.with_children(tuple(map(named, expr.children)))
                if self._may_move(expr) and self._uses[expr] > 1:
                    steps.append(ir.Assign((variable := self._variable(expr),), (done[expr],)))
                    done[expr] = variable
                return done[expr]
            condition = named(expr.children[0])
            if not self._may_move(expr):
                done[expr] = expr.with_children(
                    (condition, *(replace_nodes(x, done) for x in expr.children[1:]))
                )
                return done[expr]
            # Choices on one condition, such as the two parts of a number, share a branch.
            alike = [x for x in choices if x.children[0] == expr.children[0] and x not in done]
            targets = tuple(map(self._variable, alike))
            sides = ([each.children[side] for each in alike] for side in (1, 2))
            then, otherwise = (self._assigned(targets, side, done) for side in sides)
            steps.append(ir.If(condition, then, otherwise))
            done.update(zip(alike, targets, strict=True))
            return done[expr]

        for root in roots:
            named(root)
        return tuple(steps), done

    def _assigned(
        self, targets: tuple[Load, ...], values: Sequence[Expr], known: dict[Expr, Expr]
    ) -> ir.Block:
        steps, done = self.block(values, known)
        return *steps, ir.Assign(targets, tuple(done.get(value, value) for value in values))
