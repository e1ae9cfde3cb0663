"""A program on one side of each of its forks."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from polyopt.model import tree
from polyopt.model.expr import Expr, Select, all_of, loads, rewrite
from polyopt.model.polyhedra.affine import set_expr, size_set
from polyopt.model.program import Program

_MOST_FORKS = 6


def cases(program: Program) -> Iterator[tuple[Expr, ...]]:
    """For each fork, convex conditions of which every call meets just one. Each side is a union of them."""
    for fork in program.forks[:_MOST_FORKS]:
        if fork.variables <= set(program.sizes) and (taken := size_set(fork)) is not None:
            sides = (side.coalesce().make_disjoint() for side in (taken, taken.complement()))
            yield tuple(set_expr(piece.to_set()) for side in sides for piece in side.get_basic_sets())


def in_case(program: Program, facts: Sequence[Expr]) -> Program:
    """The program for the calls that meet these conditions."""
    known = size_set(all_of(*facts))
    assert known is not None

    def decided(node: Expr) -> Expr:
        if isinstance(node, Select) and not loads(node.condition):
            holds = size_set(node.condition) if node.condition.variables <= set(program.sizes) else None
            if holds is not None and (known.is_subset(holds) or known.is_disjoint(holds)):
                return node.then if known.is_subset(holds) else node.otherwise
        return node

    def simplest(condition: Expr) -> Expr:
        """What one side assumed may now be convex, and so known to the optimiser."""
        holds = size_set(condition)
        return condition if holds is None else set_expr(holds.intersect(known).coalesce().gist(known))

    statements = tuple(
        replace(each.rewritten(lambda e: rewrite(e, decided)), domain=domain.gist_params(known).coalesce())
        for each in program.statements
        if not (domain := each.domain.intersect_params(known)).is_empty()
    )
    return replace(
        program,
        statements=statements,
        order=tree.restrict(program.order, {each.name for each in statements}),
        arrays={
            name: replace(array, shape=tuple(rewrite(extent, decided) for extent in array.shape))
            for name, array in program.arrays.items()
        },
        conditions=(*map(simplest, program.conditions), *facts),
        fallback=None,
        stepwise=None,
    )
