"""An innermost loop that runs along one iterator of all its statements, as scans need it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import islpy as isl

from polyopt.errors import ScheduleError
from polyopt.model import tree
from polyopt.model.analysis.expansion import loop_values
from polyopt.model.body import run_of
from polyopt.model.expr import Expr, Load, Var, loads, substitute
from polyopt.model.polyhedra.affine import Scope, isl_name, tuple_map
from polyopt.model.program import Array
from polyopt.model.statement import Statement
from polyopt.model.tree import Leaf, Loop, LoopKind
from polyopt.schedule.data.staging import (
    Place,
    domain_of,
    functions_of,
    rebuilt,
    require_rewritable,
    tidied,
    united,
)
from polyopt.schedule.handles import LoopRef
from polyopt.schedule.loops.trip_counts import stride
from polyopt.schedule.names import find_loop
from polyopt.schedule.nest import Nest


@dataclass(frozen=True)
class Sweep:
    nest: Nest
    loop: Loop
    place: Place  # the body that holds the loop
    statements: tuple[Statement, ...]

    @staticmethod
    def of(nest: Nest, name: LoopRef) -> Sweep:
        loop = find_loop(nest, name)
        statements = tuple(nest.program.by_name[each] for each in loop.statements)
        require_rewritable(nest, statements)
        if loop.inner_loops or loop.kind is not LoopKind.SERIAL or any(map(run_of, statements)):
            raise ScheduleError(f"{loop.name!r} must be a serial loop with no loop inside it")
        path = nest.paths[statements[0].name]
        (_, values), *others = {(each.iterators, loop_values(each, path)) for each in statements}
        *outer, own = values
        if others or not isinstance(own, Var) or any(own.name in each.variables for each in outer):
            raise ScheduleError(
                f"the loop {loop.name!r} has been split, skewed or fused; take this step first"
            )
        return Sweep(nest, loop, Place(nest, path[:-1]), statements)

    @cached_property
    def values(self) -> tuple[Expr, ...]:
        """Of the loops round it, and last its own, in terms of its statements' iterators."""
        return loop_values(self.statements[0], (*self.place.loops, self.loop))

    @cached_property
    def step(self) -> int:
        return stride(self.nest, self.loop) * (-1 if self.loop.descending else 1)

    @cached_property
    def scope(self) -> Scope:
        return Scope("", self.statements[0].iterators)

    @cached_property
    def iterations(self) -> isl.Set:
        return united(each.domain.reset_tuple_id() for each in self.statements)

    def is_always_run(self, statement: Statement) -> bool:
        return bool(self.iterations.is_subset(statement.domain.reset_tuple_id()))

    def is_invariant(self, expr: Expr) -> bool:
        written = {array for each in self.statements for array in each.arrays_written}
        return expr.variables.isdisjoint(self.values[-1].variables) and all(
            each.array not in written for each in loads(expr)
        )

    def earlier(self, expr: Expr, count: int = 1) -> Expr:
        """The expression as it is so many iterations before."""
        (name,) = self.values[-1].variables
        return substitute(expr, {name: Var(name) - count * self.step})

    def back(self, count: int = 1) -> isl.Map:
        """From each iteration to the one so many before it, if there is one."""
        values = (self.scope.value(self.earlier(Var(name), count)) for name in self.scope.iterators)
        return tuple_map(self.iterations, values).intersect_range(self.iterations)

    def by_place(self, iterations: isl.Set) -> isl.Map:
        """From the values of the loops round it to these iterations."""
        return tuple_map(iterations, map(self.scope.value, self.values[:-1])).reverse()

    @cached_property
    def first(self) -> isl.Map:
        """From the values of the loops round it to its first iteration."""
        return self._only(self.iterations.subtract(self.back().domain()))

    @cached_property
    def last(self) -> isl.Map:
        return self._only(self.iterations.subtract(self.back().range()))

    def _only(self, iterations: isl.Set) -> isl.Map:
        if not (found := self.by_place(iterations).coalesce()).is_single_valued():
            raise ScheduleError(f"the iterations of {self.loop.name!r} are not evenly spaced")
        return found

    def inside(self, name: str, targets: Sequence[Load], values: Sequence[Expr]) -> Statement:
        """A new statement that runs in every iteration."""
        first = self.statements[0]
        domain = self.iterations.set_tuple_name(isl_name(name))
        return Statement(
            name, first.iterators, domain, tuple(targets), tuple(values), location=first.location
        )

    def beside(self, name: str, target: Load, value: Expr, iteration: isl.Map) -> Statement:
        """A new statement before or after the loop: `target = value`, as one iteration would run it."""
        iterators = self.place.iterators(())
        return assignment_at(name, iterators, self, target, value, iteration)

    def rewritten(
        self,
        body: Sequence[Statement],
        arrays: Iterable[Array],
        before: Sequence[Statement] = (),
        after: Sequence[Statement] = (),
    ) -> Nest:
        """The nest with these statements in the loop, in this order, and others before and after it."""
        nest, known = self.nest, self.statements[0].name
        leaves = tree.sequence(Leaf(each.name) for each in body)
        order = tree.replace_node(
            nest.order,
            self.loop.body,
            leaves,
            lambda loop, name: nest.memory.renamed(loop.positions[known], name),
        )
        if before or after:
            place = Place(replace(nest, order=order), tree.paths(order)[body[0].name][:-1])
            first, last = (
                tree.sequence(Leaf(each.name) for each in side) if side else None for side in (before, after)
            )
            order = place.surrounding({body[0].name}, first, last, [*before, *after])
        return nest.with_program(rebuilt(nest, order, [*before, *body, *after], arrays))


def assignment_at(
    name: str, iterators: Sequence[str], sweep: Sweep, target: Load, value: Expr, iteration: isl.Map
) -> Statement:
    """`target = value` as the iteration that each point of a new domain maps to would run it."""
    instance = dict(zip(sweep.scope.iterators, functions_of(iteration, iterators), strict=True))
    domain = domain_of(name, iterators, tidied(iteration.domain()))
    new = Statement(
        name, tuple(iterators), domain, (target,), (value,), location=sweep.statements[0].location
    )
    return new.rewritten(lambda expr: substitute(expr, instance))
