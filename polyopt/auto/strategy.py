"""The interface of a strategy: a function from a plan and a Site to an Outcome, or None if it does not apply.

A strategy that answers None need not clean up: its steps are undone.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

from polyopt.auto.analysis.contractions import Contraction, find_contraction, has_independent_tiles
from polyopt.auto.analysis.dependence_graph import Carries, carries
from polyopt.auto.analysis.strides import deepest, free_loops, has_long_loops_inside, iterators, references
from polyopt.auto.plan import Plan, Threads
from polyopt.model.tree import Loop


@dataclass(frozen=True)
class Site:
    """A loop to schedule, and the facts that several strategies ask for before they take any step."""

    plan: Plan
    loop: Loop
    threads: Threads

    @cached_property
    def is_tiled(self) -> bool:
        """Whether this loop, or one round it, runs over tiles."""
        moved = iterators(self.plan, self.loop.statements[-1])
        return any(each not in moved for each in (*self.plan.nest.outer_loops(self.loop), self.loop))

    @cached_property
    def has_reuse(self) -> bool:
        """Whether later iterations come back to what the long loops inside have been through."""
        if self.is_tiled or not has_long_loops_inside(self.plan, self.loop):
            return False
        name = deepest(self.plan, self.loop)[0]
        free = free_loops(self.plan, name, self.plan.depth(self.loop))
        swept = (e for e in references(self.plan.statement(name)) if e.variables & set(free.values()))
        return self.is_recurrence or any(free.get(self.loop) not in element.variables for element in swept)

    @cached_property
    def is_recurrence(self) -> bool:
        return carries(self.plan, self.loop) is Carries.DEPENDENCE

    @cached_property
    def contractions(self) -> list[Contraction]:
        depth = self.plan.depth(self.loop)
        return [found for name in self.loop.statements if (found := find_contraction(self.plan, name, depth))]

    @cached_property
    def has_independent_tiles(self) -> bool:
        depth = self.plan.depth(self.loop)
        return all(has_independent_tiles(self.plan, each, depth) for each in self.contractions)


@dataclass(frozen=True)
class Region:
    """Sibling loops that are still to be scheduled."""

    loops: Sequence[Loop]
    threads: Threads
    in_tile: bool = False  # they fit the cache, so distributing them costs no locality
    regroup: bool = True  # whether to distribute, interchange and fuse them first


class Outcome:
    """What a strategy leaves to do: some regions, and `then` its own last steps."""

    def __init__(self, *regions: Region, then: Callable[[], object] = lambda: None) -> None:
        self.regions, self.then = regions, then


Strategy = Callable[[Plan, Site], Outcome | None]
