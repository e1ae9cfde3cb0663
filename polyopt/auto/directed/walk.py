"""Orders a program, tiles its bands, and then gives its loops to threads, vectors and registers."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import takewhile

from polyopt.auto.analysis.dependence_graph import Carries, carries
from polyopt.auto.analysis.strides import (
    cost,
    deepest,
    depends_on_outer_loops,
    free_loops,
    has_long_loops_inside,
    is_short,
    iterators,
    position,
    references,
)
from polyopt.auto.cpu.threads import share_out
from polyopt.auto.cpu.unroll_and_jam import jam
from polyopt.auto.directed.order import choose_order, cycles_of
from polyopt.auto.directed.tiles import band, make_wavefront, tile
from polyopt.auto.directions import Directions, Fusion
from polyopt.auto.plan import Plan, Threads
from polyopt.auto.strategies.vectorisation import CHUNK, innermost_loop
from polyopt.auto.strategy import Site
from polyopt.auto.structure.distribution import distribute
from polyopt.auto.structure.interchange import perfect_chain
from polyopt.model import tree
from polyopt.model.tree import Loop, LoopKind

REGISTER_ROWS, MOST_JAMMED = 4, 2
SERIAL_COST = 2  # of an innermost loop that carries a sum or a recurrence, beside one that does not


def follow_directions(plan: Plan, directions: Directions) -> None:
    choose_order(plan, directions)
    walk = _Walk(plan, directions)
    walk.tile_bands(tree.top_loops(plan.nest.order), plan.options.threads)
    if directions.interchanges:
        walk.interchange(tree.top_loops(plan.nest.order))
    if plan.options.threads:
        walk.choose_threads(tree.top_loops(plan.nest.order))
    walk.map_loops(tree.top_loops(plan.nest.order))


class _Walk:
    def __init__(self, plan: Plan, directions: Directions) -> None:
        self._plan, self._directions = plan, directions
        self._tiles: set[str] = set()  # the names of the loops over tiles
        self._mapped: set[str] = set()  # statements whose inner loops are finished

    def _is_parallel(self, loop: Loop) -> bool:
        return self._plan.extent(loop) != 1 and carries(self._plan, loop) is Carries.NOTHING

    def tile_bands(self, loops: Sequence[Loop], has_threads: bool) -> None:
        plan, directions = self._plan, self._directions
        may_skew = has_threads and directions.has_wavefronts and not directions.keeps_order
        for loop in map(plan.loop, loops):
            faces = band(plan, loop) if isinstance(loop.body, Loop) else []
            if len(faces) < 2:
                self.tile_bands(plan.inside(loop), has_threads and not self._is_parallel(loop))
            elif plan.options.tile:
                self._tiles.update(each.name for each in tile(plan, loop, faces, directions, has_threads))
            elif may_skew and not any(map(self._is_parallel, (loop, *loop.inner_loops))):
                make_wavefront(plan, loop, faces)

    def interchange(self, loops: Sequence[Loop]) -> None:
        """Inside each tile, statements that want different orders part, and the cheapest loop goes last."""
        plan = self._plan
        for handle in loops:
            loop = plan.loop(handle)
            is_in_tile = plan.options.tile and not self._is_over_tiles(loop)
            is_in_tile = is_in_tile and any(map(self._is_over_tiles, plan.nest.outer_loops(loop)))
            if is_in_tile and self._directions.fusion is Fusion.SMART:
                self._distribute(loop)
            for part in plan.copies(loop):
                if self._is_over_tiles(part) or not self._sink_cheapest(plan.loop(part)):
                    self.interchange(plan.inside(part))

    def _distribute(self, loop: Loop) -> None:
        """A vector that loads what the one before it has just stored, a lane or two along, must wait."""
        plan = self._plan
        if loop.inner_loops or carries(plan, loop) is not Carries.DEPENDENCE:
            distribute(plan, loop, in_tile=True)
        elif len(cycles := cycles_of(plan, loop)) > 1:
            plan.distribute(loop, cycles)

    def _is_over_tiles(self, loop: Loop) -> bool:
        return loop.name in self._tiles

    def _sink_cheapest(self, loop: Loop) -> bool:
        plan, chain = self._plan, perfect_chain(loop)
        if len(chain) < 2 or chain[-1].inner_loops:
            return False
        heavy = deepest(plan, loop)

        def price(member: Loop) -> float:
            if any(member not in free_loops(plan, name, 0) for name in heavy) or is_short(plan, member):
                return float("inf")
            for statement in map(plan.statement, heavy):  # a skewed loop would move with it
                others = (position(plan, each, statement) for each in chain if each is not member)
                if any(iterators(plan, statement.name)[member] in each.variables for each in others):
                    return float("inf")
            is_free = carries(plan, member) is Carries.NOTHING
            return sum(cost(plan, name, member, True) for name in heavy) * (1 if is_free else SERIAL_COST)

        better = sorted((each for each in chain if price(each) < price(chain[-1])), key=price)
        return any(plan.reorder(*(each for each in chain if each is not last), last) for last in better)

    def choose_threads(self, loops: Sequence[Loop]) -> None:
        plan = self._plan
        for loop in map(plan.loop, loops):
            if loop.kind is LoopKind.PARALLEL:
                continue
            if not self._is_parallel(loop) or (is_short(plan, loop) and not self._is_over_tiles(loop)):
                self.choose_threads(plan.inside(loop))
            elif not loop.inner_loops:
                if (plan.extent(loop) or 2 * CHUNK) >= 2 * CHUNK:
                    share_out(plan, loop, CHUNK)
            else:
                chain = [each for each in perfect_chain(loop) if each.inner_loops]
                shared = list(takewhile(self._is_parallel, chain[: 2 if self._directions.collapses else 1]))
                if self._is_jammed(shared[-1]):
                    shared[-1] = self._jam(shared[-1])
                plan.parallel(*shared)

    def _is_jammed(self, loop: Loop) -> bool:
        """Whether it is the loop of points that lies directly round the innermost ones."""
        inner = tree.top_loops(loop.body)
        is_last = bool(inner) and not any(has_long_loops_inside(self._plan, each) for each in inner)
        return is_last and self._directions.jam_factor != 1 and not self._is_over_tiles(loop)

    def _jam(self, loop: Loop) -> Loop:
        """Maps the loops inside too. Returns the loop that takes its place."""
        plan, factor = self._plan, self._directions.jam_factor
        self.map_loops(plan.inside(loop))
        self._mapped.update(plan.loop(loop).statements)
        if factor is None:
            return self._jam_for_reuse(plan.loop(loop))
        if halves := plan.unroll_and_jam(plan.loop(loop), factor):
            plan.explain(f"{loop.name}: unrolled by {factor} and jammed")
        else:
            plan.warn(f"the loop {loop.name} is not unrolled and jammed, since that would break a dependence")
        return halves.outer if halves else loop

    def _jam_for_reuse(self, loop: Loop) -> Loop:
        """A register tile, where two loops each leave some operand of the innermost as it is."""
        plan = self._plan
        rows = [each for each in (*plan.nest.outer_loops(loop)[-1:], loop) if self._reuses(each, loop)]
        if loop not in rows or not (halves := plan.unroll_and_jam(loop, REGISTER_ROWS)):
            return jam(plan, loop)
        outer = plan.loop(rows[0]) if len(rows) > 1 else None
        if outer and outer.kind is LoopKind.SERIAL and isinstance(outer.body, Loop):
            plan.unroll_and_jam(outer, REGISTER_ROWS)
        return halves.outer

    def _reuses(self, outer: Loop, loop: Loop) -> bool:
        plan, inner = self._plan, loop.body
        if not isinstance(inner, Loop) or inner.inner_loops or len(loop.statements) > MOST_JAMMED:
            return False
        if (
            self._is_over_tiles(outer)
            or is_short(plan, outer)
            or depends_on_outer_loops(plan, inner, [outer])
        ):
            return False
        if any(len(position(plan, inner, each).variables) > 1 for each in plan.statements(inner)):
            return False  # it is skewed
        moving = (
            (iterators(plan, each.name), element.variables)
            for each in plan.statements(loop)
            for element in references(each)
        )
        return any(
            outer in moved and moved.get(inner) in used and moved[outer] not in used for moved, used in moving
        )

    def map_loops(self, loops: Sequence[Loop]) -> None:
        plan = self._plan
        for loop in map(plan.loop, loops):
            if self._mapped.issuperset(loop.statements):
                continue
            if loop.kind is LoopKind.SERIAL and self._is_jammed(loop):
                self._jam(loop)
            elif (
                self._is_over_tiles(loop)
                or loop.kind is not LoopKind.SERIAL
                or has_long_loops_inside(plan, loop)
            ):
                self.map_loops(plan.inside(loop))
            elif self._directions.vectorizes:
                plan.all_or_nothing(innermost_loop, plan, Site(plan, loop, Threads.TAKEN))
