"""Nests the lifetimes of many temporaries round the nodes of one block."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from operator import attrgetter

from polyopt.codegen.ir import Allocate, Block, Stmt
from polyopt.model.program import Array


@dataclass
class _Scope:
    """The nodes from `first` to `last`. With no array, it is one node."""

    first: int
    last: int
    array: Array | None = None
    inside: list[_Scope] = field(default_factory=list)


def in_scopes(nodes: Sequence[Stmt], spans: Iterable[tuple[Array, int, int]]) -> Block:
    """Each array lives from its first node to its last, and across any earlier scope that this cuts."""
    top = [_Scope(n, n) for n in range(len(nodes))]
    for array, first, last in spans:
        level = top
        while True:
            start = bisect_left(level, first, key=attrgetter("last"))
            stop = bisect_right(level, last, key=attrgetter("first"))
            if stop > start + 1 or level[start].array is None:
                break
            level = level[start].inside
        level[start:stop] = [_Scope(level[start].first, level[stop - 1].last, array, level[start:stop])]

    def built(scope: _Scope) -> Stmt:
        return Allocate(scope.array, tuple(map(built, scope.inside))) if scope.array else nodes[scope.first]

    return tuple(map(built, top))
