"""Finds the branches in which the sizes choose between two algorithms, as `if n < 8: ... else: ...` may."""

from __future__ import annotations

from collections.abc import Iterator, Sequence, Set

from polyopt.frontends.blocks import Block, For, If
from polyopt.model.expr import TRUE, Expr
from polyopt.model.polyhedra.affine import set_expr, size_set

_LEAST_LOOPS = 8  # on the two sides together; fewer are quick to compile as they are


def forks(blocks: Sequence[Block], sizes: Set[str]) -> Iterator[Expr]:
    for block in _everything(blocks):
        if isinstance(block, If) and block.data == TRUE and frozenset() < block.affine.variables <= sizes:
            sides = (_everything(side) for side in (block.then, block.otherwise))
            loops = [sum(isinstance(each, For) for each in side) for side in sides]
            if all(loops) and sum(loops) >= _LEAST_LOOPS and (holds := size_set(block.affine)) is not None:
                yield set_expr(holds)


def _everything(blocks: Sequence[Block]) -> Iterator[Block]:
    for block in blocks:
        yield block
        if isinstance(block, For | If):
            yield from _everything(block.body if isinstance(block, For) else [*block.then, *block.otherwise])
