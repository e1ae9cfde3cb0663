"""Primitives that map loops to the machine: threads, vectors, unrolling and prefetches."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from polyopt import limits
from polyopt.errors import ScheduleError
from polyopt.model import tree
from polyopt.model.dtypes import INDEX
from polyopt.model.expr import Expr, Load
from polyopt.model.tree import Leaf, Loop, LoopKind, Node
from polyopt.schedule.arguments import at_least, integer
from polyopt.schedule.handles import Halves, LoopRef
from polyopt.schedule.loops.nesting import assembled, chain_through, halves
from polyopt.schedule.loops.trip_counts import most_iterations
from polyopt.schedule.names import find_loop, find_nested_loops
from polyopt.schedule.nest import Nest


def _marked(loop: Loop, kind: LoopKind, width: int = 0) -> Loop:
    if loop.kind not in (LoopKind.SERIAL, kind):
        raise ScheduleError(
            f"the loop {loop.name!r} is already {_ADJECTIVES[loop.kind]}; split it, and mark each half"
        )
    return replace(loop, kind=kind, width=width)


_ADJECTIVES = {LoopKind.PARALLEL: "parallel", LoopKind.VECTOR: "vectorized", LoopKind.UNROLLED: "unrolled"}


def parallel(nest: Nest, *loops: LoopRef) -> Nest:
    """Share a loop's iterations among threads. Several loops, each directly inside the last, are collapsed.

    A reduction gets a partial result for each thread. A call with too little work runs on one thread.
    `parallel("i")`:

        for i in range(n):     ->     for i in range(n):  # parallel
            S(i)                          S(i)
    """
    at_least(1, loops, "loop")
    found = find_nested_loops(nest, loops)
    chain = chain_through(nest, found)
    for outer, inner in pairwise(chain):
        if inner not in found:
            raise ScheduleError(
                f"the loop {inner.name!r} lies between the loops to collapse; reorder them first"
            )
        if outer.body is not inner:
            raise ScheduleError(
                f"{outer.name!r} holds more than {inner.name!r}, so they cannot be collapsed; "
                f"distribute {outer.name!r} first"
            )
    marked = [_marked(loop, LoopKind.PARALLEL) for loop in chain]
    return nest.with_node(chain[0], assembled([(marked, chain[-1].body)]))


def vectorize(nest: Nest, loop: LoopRef, width: int | None = None) -> Nest:
    """Run `width` iterations of `loop` at a time, in the lanes of vectors.

    The loop may be an outer one, and of any length. By default the width fills a register of the target
    with the widest type in the loop. `vectorize("i", 8)`:

        for i in range(n):     ->     for i in range(n):  # vector, 8 lanes
            S(i)                          S(i)
    """
    found = find_loop(nest, loop)
    if width is None:
        width = nest.target.lanes(_widest_type(nest, found))
    width = integer(width, "the width", least=1, most=limits.MAX_VECTOR_WIDTH)
    return nest.with_node(found, _marked(found, LoopKind.VECTOR, width))


def _widest_type(nest: Nest, loop: Loop) -> int:
    """In bytes, among the data. Subscripts and other arithmetic on loop variables or sizes do not count."""
    sizes: dict[Expr, int] = {}

    def widest(expr: Expr) -> int:
        if expr not in sizes:
            inside = 0 if isinstance(expr, Load) else max(map(widest, expr.children), default=0)
            varies = inside or not expr.variables.issubset(nest.program.sizes)
            is_data = isinstance(expr, Load) or (expr.dtype is not INDEX and bool(varies))
            sizes[expr] = max(inside, expr.dtype.real.itemsize * is_data)
        return sizes[expr]

    statements = (nest.program.by_name[name] for name in loop.statements)
    found = [widest(expr) for statement in statements if statement.targets for expr in statement.expressions]
    return max(found, default=INDEX.itemsize)


def unroll(nest: Nest, loop: LoopRef) -> Nest:
    """Write out every iteration of `loop`, whose length must have a constant bound.

    `unroll("i")`:

        for i in range(3):     ->     for i in range(3):  # unrolled
            S(i)                          S(i)
    """
    found = find_loop(nest, loop)
    return nest.with_node(found, _marked(found, LoopKind.UNROLLED, most_iterations(nest, found) or 0))


def unroll_and_jam(
    nest: Nest, loop: LoopRef, n: int, names: Sequence[str] | None = None
) -> tuple[Nest, Halves]:
    """Split `loop` by `n`, move the inner half inside all the loops that it holds, and unroll it there.

    `unroll_and_jam("i", 2)`:

        for i in range(64):           for i_outer in range(32):
            for j in range(n):    ->      for j in range(n):
                S(i, j)                       for i_inner in range(2):  # unrolled
                                                  S(2 * i_outer + i_inner, j)
    """
    found = find_loop(nest, loop)
    outer, inner = halves(nest, found, integer(n, "the factor", least=1), names)
    jammed = _marked(replace(inner, prefetches=()), LoopKind.UNROLLED, n)
    outer = replace(outer, body=_sunk(jammed, found.body), prefetches=found.prefetches)
    return nest.with_node(found, outer), Halves(outer, inner)


def _sunk(loop: Loop, node: Node) -> Node:
    """The tree with a copy of `loop` round each run of statements."""
    return assembled(
        [
            ((loop,), item) if isinstance(item, Leaf) else ((), _sunk_into(loop, item))
            for item in tree.items(node)
        ]
    )


def _sunk_into(loop: Loop, item: Node) -> Node:
    assert isinstance(item, Loop)
    return replace(item, body=_sunk(loop, item.body))


def prefetch(nest: Nest, array: str, at: LoopRef, distance: int = 1) -> Nest:
    """In each iteration of the loop `at`, ask for what `array` will supply `distance` iterations later.

    It is a hint to the processor, and changes no result. `prefetch("A", "i", 2)`:

        for i in range(n):     ->     for i in range(n):  # prefetch A, 2 ahead
            s += A[i, 0]                  s += A[i, 0]
    """
    found = find_loop(nest, at)
    statements = [nest.program.by_name[name] for name in found.statements]
    used = sorted({access.array for s in statements for access in s.accesses})
    used = [name for name in used if nest.program.arrays[name].shape or nest.program.arrays[name].expanded]
    if array not in used:
        raise ScheduleError(
            f"the loop {at!r} does not use an array {array!r}; it uses {', '.join(used)}", used
        )
    request = (array, integer(distance, "the distance", least=1))
    others = tuple(other for other in found.prefetches if other[0] != array)
    return nest.with_node(found, replace(found, prefetches=(*others, request)))
