"""Gives each chunk of a loop the values that the chunks before it would have handed on."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import islpy as isl

from polyopt import limits
from polyopt.errors import IllegalTransform, ScheduleError
from polyopt.model.analysis.conflicts import same_iteration
from polyopt.model.analysis.expansion import loop_values, redirected
from polyopt.model.analysis.scans import scan_of
from polyopt.model.expr import TRUE, Expr, Load, Select, Var, const, loads, select
from polyopt.model.linear import constant_value
from polyopt.model.polyhedra.affine import set_expr, tuple_map
from polyopt.model.program import fresh_name
from polyopt.model.statement import Statement
from polyopt.model.tree import Leaf, Loop, sequence
from polyopt.schedule.data.staging import Place, buffer_name, new_buffer, rebuilt, users_of
from polyopt.schedule.data.sweeps import Sweep, assignment_at
from polyopt.schedule.handles import Halves, LoopRef
from polyopt.schedule.legality.preservation import Timeline, writes_of
from polyopt.schedule.loops.reordering import split
from polyopt.schedule.nest import Nest

DEEPEST_CHAIN = 16


def seed_chunks(nest: Nest, loop: LoopRef, n: int, names: Sequence[str] | None = None) -> tuple[Nest, Halves]:
    """`split`, and work out beforehand what each of the loop's delays holds as each chunk begins.

                                                for c in range(chunks):
        for i in range(n):                          seed[c] = A[8 * c - 1] if c else last
            old, last = last, A[i]      ->      for c in range(chunks):
            A[i] -= old                             for i in range(8 * c, min(8 * c + 8, n)):
                                                        old, seed[c] = seed[c], A[i]
        seed_chunks("i", 8)                             A[i] -= old
                                                last = seed[chunks - 1]

    The delays, which `scan` makes, then no longer tie the chunks together.
    """
    sweep = Sweep.of(nest, loop)
    delays = [each for each in sweep.statements if (found := scan_of(each)) and not found.merge]
    delays = [each for each in delays if each.targets[-1].variables.isdisjoint(sweep.values[-1].variables)]
    if not delays:
        raise ScheduleError(f"the loop {sweep.loop.name!r} has no statement such as `old, last = last, item`")
    values = _Replay(sweep, delays)
    nest, halves = split(nest, loop, n, names)
    path = nest.paths[delays[0].name][:-1]
    place, chunks = Place(nest, path[:-1]), loop_values(delays[0], path)
    chunk_of = tuple_map(sweep.iterations, map(sweep.scope.value, chunks))
    later = sweep.back().apply_range(chunk_of).intersect(chunk_of).domain()
    beginnings = chunk_of.subtract_domain(later).reverse().coalesce()
    iterators = place.iterators([path[-1].name])
    buffers, seeds, changed, finals = [], [], [], []
    for delay in delays:
        state = delay.targets[-1]
        buffer = new_buffer(
            buffer_name(nest, None, f"{state.array}_seed", ["_load", "_store"]), state.dtype, len(path)
        )
        own = buffer.at(*chunks)
        seed = assignment_at(f"{buffer.name}_load", iterators, sweep, own, values.held_by(delay), beginnings)
        seeds.append(replace(seed, targets=(buffer.at(*map(Var, iterators)),)))
        changed.append(redirected(delay, {state: own}))
        finals.append(sweep.beside(f"{buffer.name}_store", state, own, sweep.last))
        buffers.append(buffer)
    name = fresh_name(f"{path[-1].name}_seeds", {*nest.program.names, *(each.name for each in nest.loops)})
    positions = {each.name: each.scope.value(Var(iterators[-1])) for each in seeds}
    before = Loop(name, positions, sequence(Leaf(each.name) for each in seeds))
    order = place.surrounding(
        {delays[0].name}, before, sequence(Leaf(each.name) for each in finals), [*seeds, *finals]
    )
    nest = nest.with_program(rebuilt(nest, order, [*seeds, *changed, *finals], buffers))
    return replace(nest, copies=nest.copies | positions.keys()), halves


class _Replay:
    """Finds values in an iteration as expressions of what memory held before the loop."""

    def __init__(self, sweep: Sweep, delays: Sequence[Statement]) -> None:
        self._sweep, self._delays = sweep, delays
        self._timeline = Timeline(sweep.nest.order)
        self._has_earlier = set_expr(
            sweep.back().domain().gist(sweep.iterations), [*map(Var, sweep.scope.iterators)]
        )
        self._value = cache(self._evaluated)
        self._depth = 0
        for delay in delays:
            if len(users_of(sweep.statements, delay.targets[-1].array)) > 1 or not sweep.is_always_run(delay):
                raise IllegalTransform(
                    f"only {delay.name} may use {delay.targets[-1].array}, in every iteration"
                )

    def held_by(self, delay: Statement) -> Expr:
        """Its state at the top of an iteration."""
        self._depth += 1
        if self._depth > DEEPEST_CHAIN:
            raise IllegalTransform(f"{delay.targets[-1].array} depends on too many iterations before it")
        item = self._value(delay.values[-1], delay)
        self._depth -= 1
        if item.size > limits.MAX_EXPRESSION_DEPTH * 4 or item.depth > limits.MAX_EXPRESSION_DEPTH // 2:
            raise ScheduleError(f"the value of {delay.targets[-1].array} is too long to compute again")
        return select(self._has_earlier, self._sweep.earlier(item), delay.targets[-1])

    def _evaluated(self, expr: Expr, statement: Statement) -> Expr:
        if isinstance(expr, Load):
            return self._element(expr, statement, statement)
        return expr.with_children(tuple(self._value(child, statement) for child in expr.children))

    def _element(self, element: Load, reader: Statement, before: Statement) -> Expr:
        """What a statement reads, going by the writes that come before another in the same iteration."""
        sweep = self._sweep
        if reader in self._delays and element == reader.targets[-1]:
            return self.held_by(reader)
        for writer in reversed(sweep.statements[: sweep.statements.index(before)]):
            for target, value in reversed(list(zip(writer.targets, writer.values, strict=True))):
                if target == element and not loads(*target.indices) and sweep.is_always_run(writer):
                    new = self._value(value, writer)
                    if writer.guard == TRUE:
                        return new
                    return Select(
                        self._value(writer.guard, writer), new, self._element(element, reader, writer)
                    )
                if target.array == element.array and not _are_apart(target, element):
                    raise IllegalTransform(
                        f"{writer.name} may change what {reader.name} reads of {element.array}"
                    )
        self._require_unwritten(element, reader)
        if (
            sweep.nest.program.arrays[element.array].expanded
            and element.indices == sweep.values
            and before is not reader
        ):
            return const(0, element.dtype)  # a scalar of this iteration that has no value yet
        return element.with_children(tuple(self._value(index, reader) for index in element.indices))

    def _require_unwritten(self, element: Load, reader: Statement) -> None:
        """No earlier iteration may write it."""
        sweep = self._sweep
        reads = (read for read in reader.accesses if read.reference == element and not read.is_write)
        for read in reads:
            for writer, write in writes_of(sweep.statements, element.array):
                pairs: isl.Map = write.relation.apply_range(read.relation.reverse())
                earlier = self._timeline.before(pairs, writer.name, reader.name, depth=len(sweep.place.loops))
                if not earlier.is_subset(same_iteration(earlier, [sweep.loop], writer.name, reader.name)):
                    raise IllegalTransform(
                        f"{reader.name} reads what {writer.name} wrote in an earlier iteration"
                    )


def _are_apart(one: Load, other: Load) -> bool:
    return any(
        not loads(a, b) and constant_value(a - b) for a, b in zip(one.indices, other.indices, strict=True)
    )
