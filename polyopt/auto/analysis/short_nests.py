"""Long loops whose bodies are small nests of constant extents, as over pixels, points or tiny matrices.

The vectors may run across the long loop, along one of the short ones, or nowhere. The costs here are in
instructions for one iteration of the long loop, with the short loops unrolled.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from polyopt.auto.analysis.contractions import find_contraction
from polyopt.auto.analysis.dependence_graph import Carries, carries, recurrent
from polyopt.auto.analysis.strides import (
    FAR,
    depends_on_outer_loops,
    is_private,
    iterators,
    lanes,
    operations,
    references,
    stride,
)
from polyopt.auto.plan import Plan
from polyopt.codegen.backend import most_interleaved
from polyopt.model import tree
from polyopt.model.expr import Checked, Load, may_fault
from polyopt.model.linear import step_along
from polyopt.model.statement import Statement
from polyopt.model.tree import Loop, LoopKind
from polyopt.schedule.loops import trip_counts

LONGEST = 16
MOST_STATEMENTS = 48
MOST_INSTRUCTIONS = 700  # of straight code
MOST_MOVES = 1500  # to and from lanes; more take LLVM seconds
MOST_HOISTED = 100  # loads that LLVM moves out of a loop
STORE, SHUFFLE = 2, 2  # in loads or arithmetic, of which a core does twice as many


@dataclass(frozen=True)
class Choice:
    """The short loops to vectorise, and what the body then costs."""

    cost: float
    vectors: tuple[Loop, ...] = ()


def _shuffles(step: int) -> float:
    """For each register of a field, to take apart records of so many fields: halvings, and then blends."""
    return 0 if step <= 1 else (step + 1) / 2 if step % 2 else 1 + _shuffles(step // 2)


def short_nest(plan: Plan, loop: Loop) -> ShortNest | None:
    """The nest, if its elements interleave along the long loop or its iterations must run in turn."""
    if len(loop.statements) > MOST_STATEMENTS or not any(tree.loops(loop.body)):
        return None
    extents: dict[Loop, int] = {}
    for inner, _ in tree.loops(loop.body):
        extents[inner] = plan.extent(inner) or FAR
        if extents[inner] > LONGEST or inner.kind is not LoopKind.SERIAL:
            return None
    if not all(loop in iterators(plan, name) for name in loop.statements):
        return None
    nest = ShortNest(plan, loop, extents)
    if nest.is_in_short_loop and not (nest.rolled() and plan.depth(loop) and nest.within().vectors):
        return None
    is_interleaved = any(1 < nest.step(each, e, loop) < FAR for each, e in nest.elements)
    if not is_interleaved and carries(plan, loop) is not Carries.DEPENDENCE:
        return None
    for each in (each for each in nest.statements if each.reduction):
        # A long sum of products needs a register tile, to hide its latency and share its loads.
        is_long = nest.copies(each) > LONGEST * nest.copies(each, each.targets[0])
        if is_long and find_contraction(plan, each.name, plan.depth(loop)):
            return None
    return nest


@dataclass(frozen=True)
class ShortNest:
    plan: Plan
    loop: Loop
    extents: dict[Loop, int]

    @cached_property
    def statements(self) -> list[Statement]:
        return self.plan.statements(self.loop)

    @property
    def is_in_short_loop(self) -> bool:
        """Many short loops round a large body do as a long one, but have no iterations to fill vectors."""
        return (self.plan.extent(self.loop) or FAR) <= LONGEST

    @cached_property
    def lanes(self) -> int:
        return lanes(self.plan, self.statements)

    @cached_property
    def elements(self) -> list[tuple[Statement, Load]]:
        """The references that are to memory."""
        every = [(each, element) for each in self.statements for element in references(each)]
        private = {name for name in {e.array for _, e in every} if is_private(self.plan, name, self.loop)}
        return [(each, element) for each, element in every if element.array not in private]

    def step(self, statement: Statement, element: Load, loop: Loop) -> int:
        iterator = iterators(self.plan, statement.name).get(loop)
        step = stride(self.plan, element, iterator) if iterator else 0
        return step and min(step * trip_counts.stride(self.plan.nest, loop), FAR)

    def is_reversed(self, statement: Statement, element: Load, loop: Loop) -> bool:
        """Whether it goes through the loop's elements in another direction than through the long loop's."""
        moved = iterators(self.plan, statement.name)
        signs = [(step_along(i, moved.get(x, "")) or 0) for i in element.indices for x in (loop, self.loop)]
        return min(signs) < 0 < max(signs)

    def copies(self, statement: Statement, element: Load | None = None, but: Iterable[Loop] = ()) -> int:
        """How many instances of the statement there are in the body, or different elements of a reference."""
        moved = iterators(self.plan, statement.name)
        inner = set(self.plan.nest.paths[statement.name]).intersection(self.extents).difference(but)
        return math.prod(
            self.extents[loop] for loop in inner if not element or moved.get(loop) in element.variables
        )

    def crossed_tables(self, vector: Loop) -> dict[Load, list[Loop]]:
        """The larger fixed operands that a short vector loop strides through, with their other loops."""
        written = frozenset().union(*(each.arrays_written for each in self.statements))
        return {
            element: [loop for loop in self.extents if loop is not vector and self.step(each, element, loop)]
            for each, element in self.elements
            if self.step(each, element, vector) > 1 and self.copies(each, element) > MOST_HOISTED
            if not self.step(each, element, self.loop)
            and element.array not in written
            and not may_fault(element)
        }

    def rolled(self, vectors: Iterable[Loop] = ()) -> list[Loop]:
        """The loops that stay loops, outermost first, so that the straight code inside them is not long."""
        kept, found = set(vectors), []

        def size(statement: Statement) -> int:
            return (operations(statement) + 1) * self.copies(statement, but=kept)

        most = min(MOST_INSTRUCTIONS, 2 * MOST_INSTRUCTIONS // len(tree.top_loops(self.loop.body)))
        for loop in self.extents:
            if loop not in kept and sum(map(size, self.plan.statements(loop))) > most:
                kept.add(loop)
                found.append(loop)
        return found

    def across(self) -> float:
        """With a lane for each iteration of the long loop. Unrolled references share their shuffles."""
        rolled = self.rolled()
        total = float(sum(operations(each) * self.copies(each) for each in self.statements))
        moves: dict[tuple[Load, bool], float] = {}
        for each, element in self.elements:
            step = self.step(each, element, self.loop)
            is_shared = not any(self.step(each, element, loop) for loop in rolled)
            longest = most_interleaved(self.plan.target.lanes(element.dtype.itemsize)) if is_shared else 1
            shuffles = _shuffles(step) if step <= longest else self.lanes
            moves[element, element in each.targets] = self.copies(each, element) * (1 + SHUFFLE * shuffles)
        return (total + moved) / self.lanes if (moved := sum(moves.values())) <= MOST_MOVES else math.inf

    def within(self, node: tree.Node | None = None) -> Choice:
        """The cheapest way with no vectors across the long loop."""
        choices = []
        for item in tree.items(node or self.loop.body):
            if not isinstance(item, Loop):
                choices.append(Choice(self._cost(self.plan.statement(item.statements[0]), None)))
                continue
            inside = self.within(item.body)
            cost = sum(self._cost(each, item) for each in self.plan.statements(item))
            choices.append(Choice(cost, (item,)) if cost < inside.cost and self._is_free(item) else inside)
        return Choice(sum(each.cost for each in choices), tuple(v for each in choices for v in each.vectors))

    def _is_free(self, loop: Loop) -> bool:
        inner = [other for other, _ in tree.loops(loop.body)]
        return not (
            depends_on_outer_loops(self.plan, loop)
            or any(depends_on_outer_loops(self.plan, other, [loop]) for other in inner)
            or carries(self.plan, loop) is Carries.DEPENDENCE
            # Each step would wait for the sum of the lanes.
            or (
                not loop.statements[1:]
                and carries(self.plan, loop)
                and loop.statements[0] in recurrent(self.plan, self.loop)
            )
        )

    def _cost(self, statement: Statement, vector: Loop | None) -> float:
        but, extent = ([vector], self.extents[vector]) if vector else ([], 1)
        registers = math.ceil(extent / self.lanes)
        total = float(operations(statement) * self.copies(statement, but=but) * registers)
        for element in (element for each, element in self.elements if each is statement):
            step = self.step(statement, element, vector) if vector else 0
            pieces = max(registers, extent.bit_count()) if step else 1
            is_fixed = not self.step(statement, element, self.loop) and element not in statement.targets
            if step > 1 and not is_fixed:
                pieces = SHUFFLE * extent
            if step and any(isinstance(index, Checked) for index in element.indices):
                pieces = 2 * SHUFFLE * extent
            total += (
                self.copies(statement, element, but) * pieces * (STORE if element in statement.targets else 1)
            )
        target = statement.targets[0]
        if vector and iterators(self.plan, statement.name).get(vector) not in target.variables:
            total += self.copies(statement, target) * (
                4 + 2 * SHUFFLE * math.log2(extent)
            )  # to add the lanes
        return total
