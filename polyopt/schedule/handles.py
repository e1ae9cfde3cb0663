"""Loop handles: a loop of one nest stands for the same loop in the nests that later steps make.

A handle follows its loop through interchange, skewing, marks and fusion. Where a step copies the loop, as
`distribute` does, it means the copies round its own statements. A split ends it, and returns two new handles.
"""

from __future__ import annotations

from typing import NamedTuple

from polyopt.model.tree import Loop
from polyopt.schedule.nest import Nest

LoopRef = str | Loop  # a name or a handle
Loops = tuple[Loop, ...]


class Halves(NamedTuple):
    outer: Loop
    inner: Loop


def forward(nest: Nest, handle: Loop, statement: str | None = None) -> list[Loop]:
    """The loops that a handle now means, in the order printed; with `statement`, only those round it."""
    if statement is None and handle in nest.paths.get(handle.statements[0], ()):
        return [handle]
    wanted = {statement} if statement else {*handle.statements}
    # Statements whose targets have been split live on only as aliases.
    names = nest.parts(wanted) or [n for n in nest.paths if wanted & {*nest.program.by_name[n].aliases}]
    paths = (nest.paths[name] for name in names)
    return list(dict.fromkeys(loop for path in paths for loop in path if loop.identity & handle.identity))


def with_new_loops(old: Nest, new: Nest) -> tuple[Nest, Loops]:
    """`new`, and handles to the loops that `old` lacks."""
    known = {token for loop in old.loops for token in loop.identity}
    return new, tuple(loop for loop in new.loops if known.isdisjoint(loop.identity))
