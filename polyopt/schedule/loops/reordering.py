"""Primitives that change the order within one nest of loops."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import islpy as isl

from polyopt.errors import ScheduleError
from polyopt.model import tree
from polyopt.model.tree import Loop, LoopKind
from polyopt.schedule.arguments import at_least, integer
from polyopt.schedule.expression_text import affine_value
from polyopt.schedule.handles import Halves, LoopRef
from polyopt.schedule.loops.nesting import chain_through, check_names, halves, rearranged
from polyopt.schedule.names import find_loop, find_nested_loops, loop_names
from polyopt.schedule.nest import Nest


def split(nest: Nest, loop: LoopRef, n: int, names: Sequence[str] | None = None) -> tuple[Nest, Halves]:
    """Run `loop` in groups of `n` iterations, as the loops `loop_outer` and `loop_inner`, or `names`.

    Groups start at multiples of `n`. `split("i", 4)`:

        for i in range(n):            for i_outer in range((n + 3) // 4):
            A[i] = 0           ->         for i_inner in range(min(4, n - 4 * i_outer)):
                                              A[4 * i_outer + i_inner] = 0
    """
    found = find_loop(nest, loop)
    made = halves(nest, found, integer(n, "the factor", least=1), names)
    return nest.with_node(found, replace(made.outer, body=made.inner)), made


def tile(
    nest: Nest, sizes: Mapping[LoopRef, int], names: Sequence[str] | None = None
) -> tuple[Nest, tuple[Halves, ...]]:
    """Split each loop by its size, and put all the outer loops first, in the order given.

    `names` has an outer and an inner name for each loop.
    Statements between the loops get their own copies of the loops that they need. `tile({"i": 8, "j": 8})`:

        for i in range(64):           for i_outer in range(8):
            for j in range(64):   ->      for j_outer in range(8):
                S(i, j)                       for i_inner in range(8):
                                                  for j_inner in range(8):
                                                      S(8 * i_outer + i_inner, 8 * j_outer + j_inner)
    """
    if not isinstance(sizes, Mapping):
        raise ScheduleError(f'give a size for each loop, as in {{"i": 32, "j": 32}}, not {sizes!r}')
    at_least(1, sizes, "loop")
    loops = find_nested_loops(nest, list(sizes))
    check_names(names, 2 * len(loops))
    parts: dict[Loop, Halves] = {}
    for n, (loop, (name, size)) in enumerate(zip(loops, sizes.items(), strict=True)):
        factor = integer(size, f"the size for {name!r}", least=1)
        parts[loop] = halves(nest, loop, factor, names and names[2 * n : 2 * n + 2])
    chain = chain_through(nest, loops)
    inner = [parts[loop].inner if loop in parts else loop for loop in chain]
    return rearranged(nest, chain, [*(outer for outer, _ in parts.values()), *inner]), tuple(parts.values())


def reorder(nest: Nest, *loops: LoopRef) -> Nest:
    """Nest the loops in this order, outermost first. Loops that are not named keep their places.

    Statements between the loops get their own copies of the loops that they need. `reorder("j", "i")`:

        for i in range(m):            for i in range(m):
            S0(i)                         S0(i)
            for j in range(n):    ->  for j in range(n):
                S1(i, j)                  for i in range(m):
                                              S1(i, j)
    """
    at_least(1, loops, "loop")
    found = find_nested_loops(nest, loops)
    chain = chain_through(nest, found)
    wanted = iter(found)
    return rearranged(nest, chain, [next(wanted) if loop in found else loop for loop in chain])


def skew(nest: Nest, loop: LoopRef, by: LoopRef, factor: int = 1) -> Nest:
    """Make `loop` run over `loop + factor * by`. It keeps its name.

    `skew("i", "t")`:

        for t in range(steps):        for t in range(steps):
            for i in range(n):    ->      for i in range(t, t + n):
                S(t, i)                       S(t, i - t)
    """
    skewed, other = find_nested_loops(nest, [loop, by])
    if outside := [name for name in skewed.statements if name not in other.positions]:
        raise ScheduleError(
            f"{outside[0]} is inside {loop!r} but not inside {by!r}; distribute {loop!r} first"
        )
    return nest.with_node(skewed, _plus(nest, skewed, other.positions, integer(factor, "the factor")))


def _plus(nest: Nest, loop: Loop, terms: Mapping[str, isl.PwAff], factor: int = 1) -> Loop:
    def total(position: isl.PwAff, term: isl.PwAff) -> isl.PwAff:
        scaled = isl.Val(str(factor))
        return nest.memory.recall(
            ("plus", factor), (position, term), lambda: position.add(term.scale_val(scaled))
        )

    return replace(
        loop, positions={name: total(loop.positions[name], terms[name]) for name in loop.statements}
    )


def shift(nest: Nest, loop: LoopRef, offset: int | str) -> Nest:
    """Make `loop` run over `loop + offset`: an integer, or an expression of sizes and outer loops.

    This lines loops up for `fuse`. `shift("i", 1)`:

        for i in range(n):     ->     for i in range(1, n + 1):
            S(i)                          S(i - 1)
    """
    found = find_loop(nest, loop)
    amount = offset if isinstance(offset, str) else integer(offset, "the offset")
    offsets = {name: affine_value(nest, amount, name) for name in found.statements}
    return nest.with_node(found, _plus(nest, found, offsets))


def reverse(nest: Nest, loop: LoopRef) -> Nest:
    """Run `loop` the other way.

    `reverse("i")`:

        for i in range(n):     ->     for i in range(n - 1, -1, -1):
            S(i)                          S(i)
    """
    found = find_loop(nest, loop)
    return nest.with_node(found, replace(found, descending=not found.descending))


def wavefront(nest: Nest, *loops: LoopRef) -> Nest:
    """Run the diagonals of nested loops in order, and each diagonal in parallel.

    The first loop runs over the sum of them all, and the others are parallel. `wavefront("i", "j")`:

        for i in range(m):            for i in range(m + n - 1):
            for j in range(n):    ->      for j in range(max(0, i - m + 1), min(n, i + 1)):  # parallel
                S(i, j)                       S(i - j, j)
    """
    at_least(2, loops, "loop")
    named = find_nested_loops(nest, loops)
    chain = chain_through(nest, named)
    if named[0] is not chain[0]:
        raise ScheduleError(f"name the outermost loop, {chain[0].name!r}, first", loop_names(nest).values())
    front = chain[0].around(chain[-1].body)
    for loop in named[1:]:
        front = _plus(nest, front, loop.positions, 1 if loop.descending == front.descending else -1)
    body = chain[-1].body
    for loop in reversed(chain[1:]):
        body = (replace(loop, kind=LoopKind.PARALLEL, width=0) if loop in named else loop).around(body)
    everything = chain[0].statements
    start = everything.index(body.statements[0])
    others = everything[:start], everything[start + len(body.statements) :]
    before, after = (tree.restrict(chain[0], set(names)) for names in others)
    return nest.with_node(chain[0], tree.sequence([before, front.around(body), after]))
