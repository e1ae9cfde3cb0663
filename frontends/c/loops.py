"""`for`, `while` and `do`. The tests that count become the loop's bounds, and the others a `break`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from polyopt.frontends.c import swaps, values
from polyopt.frontends.c.bindings import Bindings
from polyopt.frontends.c.branches import Branches
from polyopt.frontends.c.derived import owner_of
from polyopt.frontends.c.iterations import candidates, one_iteration
from polyopt.frontends.c.lessons import Lessons
from polyopt.frontends.c.liveness import contains
from polyopt.frontends.c.structured import Loop
from polyopt.frontends.c.sweeps import sweep
from polyopt.frontends.c.symbols import Node, Variable
from polyopt.frontends.c.trips import Range, Trips
from polyopt.frontends.c.unit import Unit
from polyopt.frontends.c.values import Value, converted
from polyopt.model.expr import ZERO, Expr, Var, negation
from polyopt.model.linear import simplify
from polyopt.model.program import Role


class Loops(Branches):
    def __init__(self, unit: Unit, bindings: Bindings, lessons: Lessons) -> None:
        super().__init__(unit, bindings, lessons)
        self._starting: list[Variable] = []  # whose first value, if data gives it, goes straight to a let
        self._stored_at_break: list[Variable] = []
        # Those whose steps differ in a loop round here. `close_inductions` solves the whole nest for them.
        self._uneven: set[Variable] = set()

    def store(self, variable: Variable, value: Value, node: Node, name: str | None = None) -> None:
        if variable in self._starting and value.exact is None and variable.cell_type:
            value = self.held(converted(value, variable.cell_type), f"{variable.name}_first", node)
        super().store(variable, value, node, name)

    def loop(self, loop: Loop) -> None:
        bindings, lessons, flow = self.bindings, self.lessons, self.flow
        label, self.label = self.label, None
        written = flow.written(*loop.iteration) | flow.escaped(*loop.iteration)
        live = flow.exposed(loop.iteration)[0] - lessons.escaped
        moving = [each for each in candidates(self, loop, live) if (loop, each) not in lessons.mistakes]
        left = self._uneven.difference(flow.mentioned(*loop.tests))
        moving = [each for each in moving if each not in left]
        started = [v for v in moving if v in flow.written(*loop.start) or v in flow.declared(*loop.start)]
        with self._not_storing(started):
            outer, self._starting = self._starting, started
            self.block(loop.start)
            self._starting = outer
        moving = [each for each in moving if each in bindings.assignable]
        self._note_first_test(loop)
        iteration = one_iteration(self, loop, moving, written, lessons.escaped)
        for variable in started:
            if variable not in iteration.steps and variable in bindings.known:
                self.store(variable, bindings.known[variable], loop, f"{variable.name}_init")
        trips = Trips(self, loop, iteration, (loop, None) not in lessons.mistakes)
        span = trips.range()
        lessons.steering.update(*(head.variables for head in span.heads.values()))
        may_break = loop.may_break or len(span.settled) < len(loop.tests) or span.stop is None
        cycle = swaps.arrangements(self, loop, written, live)
        bindings.forget(written)
        if may_break and span.stop is not None:  # a `break` then stores values of its own
            self._finish(loop, trips, span)
        if not self.is_trial:
            self.label = label
            uneven, self._uneven = self._uneven, self._uneven | (set() if may_break else iteration.uneven)
            self._run(loop, trips, span, may_break, written - live, cycle)
            self._uneven = uneven
            self.label = None
        bindings.forget(written)
        if not may_break:
            self._finish(loop, trips, span)
            bindings.known |= swaps.after(cycle, _done(span, trips.end(span))) if cycle else {}

    def _note_first_test(self, loop: Loop) -> None:
        """It may become a bound, but it is sure to follow its pointers to structs, as `i < p->n` does."""
        if self.lessons.is_embedded and loop.tests and not loop.tests_last and self.bindings.plan.needed:
            with self.trial():
                self.condition(loop.tests[0])
                followed = self.bindings.followed
            self.bindings.followed.update(followed)

    def _run(
        self,
        loop: Loop,
        trips: Trips,
        span: Range,
        may_break: bool,
        dead: set[Variable],
        cycle: list[swaps.Arrangement],
    ) -> None:
        bindings, builder, location = self.bindings, self.builder, self.unit.location(loop)
        after = self.lessons.live_after[loop]
        outer_break, known, loaded = self._stored_at_break, dict(bindings.known), bindings.loaded
        self._stored_at_break = [
            each for each in span.heads if each in after and each in bindings.plan.stored
        ]
        bindings.loaded = set()
        with (
            self._not_storing(span.heads),
            builder.condition(span.entered, location),
            self._opened(loop, span, may_break) as (at, depth),
            self._own_cells(dead - after - self.lessons.escaped, depth),
        ):
            self._enter(loop, trips, span, at)
            swaps.in_each(self, cycle, _done(span, at), lambda: self._iterate(loop, span), loop)
            self._check_bounds(loop, trips.hoisted)
        self.lessons.mistakes.update((loop, each) for each in bindings.loaded.intersection(span.heads))
        self._stored_at_break, bindings.known, bindings.loaded = outer_break, known, loaded | bindings.loaded

    @contextmanager
    def _opened(self, loop: Loop, span: Range, may_break: bool) -> Iterator[tuple[Expr, int]]:
        """The loop's variable, and how many loops make it."""
        name, location = self._name_of(loop, span), self.unit.location(loop)
        if span.stop is not None and not may_break and (span.start, span.step) == (ZERO, 1):
            with sweep(self, loop, name, span.stop, location) as opened:
                yield opened
        else:
            with self.builder.loop(name, span.start, span.stop, span.step, location, may_break) as at:
                yield at, 1

    def _iterate(self, loop: Loop, span: Range) -> None:
        if not loop.tests_last:
            self._test(loop, span)
        if not self.block(loop.body):
            self.block(loop.step)
            if loop.tests_last:
                self._test(loop, span)

    def _name_of(self, loop: Loop, span: Range) -> str:
        stepped = (each for each, _ in self.flow.writes(*loop.step) if each in span.heads)
        counter = span.counter or next(stepped, None)
        if counter is not None and counter.is_scalar and counter.name.isidentifier():
            return counter.name
        return self.builder.fresh("k")

    def _enter(self, loop: Loop, trips: Trips, span: Range, at: Expr) -> None:
        bindings, builder = self.bindings, self.builder
        dtype = span.counter and span.counter.cell_type
        for name in at.variables.difference(builder.sizes):
            bindings.facts[name] = values.in_range(Var(name), dtype) if dtype and not dtype.is_signed else []
        for variable, value in trips.values_at(span, at).items():
            # A step of sizes makes rows. With any other, the loops inside are affine in a let.
            exact = value.exact or at
            is_row = exact.variables <= {*at.variables, *builder.sizes} or not builder.is_dynamic(exact)
            if not is_row and contains(Loop, *loop.body):
                held = self.variable_for(exact, variable.name, loop)
                value = replace(values.of_index(held, value.dtype), wraps=value.wraps)
            bindings.known[variable] = value

    def _test(self, loop: Loop, span: Range) -> None:
        for test in loop.tests:
            if test not in span.settled:
                self.if_else(negation(self.condition(test)), lambda: self.leave(loop), lambda: None, test)

    def leave(self, node: Node) -> bool:
        for variable in () if self.is_trial else self._stored_at_break:
            if variable in self.bindings.known:
                self._store_last(variable, node)
        self.builder.leave(self.unit.location(node))
        return True

    def _finish(self, loop: Loop, trips: Trips, span: Range) -> None:
        """The induction variables as they are once a bound has ended the loop."""
        self.bindings.known |= trips.values_at(span, trips.end(span), is_end=True)
        for variable in span.heads:
            is_wanted = self.lessons.keeps_statements or variable in self.lessons.live_after[loop]
            if is_wanted and (
                variable in self.bindings.plan.stored or self.bindings.known[variable].exact is None
            ):
                self._store_last(variable, loop)

    def _store_last(self, variable: Variable, node: Node) -> None:
        cell = self.bindings.cell(variable)
        self.emit(cell, self.bindings.known[variable], node, f"{variable.name}_final")

    def _check_bounds(self, loop: Loop, hoisted: set[str]) -> None:
        """A bound that was read before the loop must not change in it."""
        arrays, written = self.builder.arrays, self.builder.written_in_loop() if hoisted else set()
        read, changed = (
            [arrays[name].dtype for name in names if arrays[name].role is Role.ARGUMENT]
            for names in (hoisted, written)
        )
        may_overlap = any(values.may_alias(one, other) for one in read for other in changed)
        self.lessons.needs_fallback |= may_overlap
        if hoisted & written or (may_overlap and not self.bindings.plan.assumes):
            self.lessons.mistakes.add((loop, None))

    @contextmanager
    def _not_storing(self, variables: Iterable[Variable]) -> Iterator[None]:
        stored = self.bindings.plan.stored
        held_back = stored.intersection(variables)
        stored -= held_back
        try:
            yield
        finally:
            stored |= held_back

    @contextmanager
    def _own_cells(self, dead: set[Variable], depth: int) -> Iterator[None]:
        """Only its declaration shows that each iteration has its own copy of a scalar that a body uses. So
        one that is declared further out, and whose value no iteration needs or leaves, is declared anew."""
        bindings = self.bindings
        outside = list(bindings.assignable)
        own = [each for each in outside if owner_of(each) in dead] if self.lessons.has_control else []
        cells = {variable: bindings.release(variable) for variable in own}
        yield
        for variable in outside:
            if variable in cells:
                bindings.release(variable, cells[variable])
            elif cell := bindings.existing_cell(variable):
                self.builder.share_between_iterations(cell.name, depth)


def _done(span: Range, place: Expr) -> Expr:
    """The number of iterations before this value of the loop's variable."""
    return simplify((place - span.start) * (1 if span.step > 0 else -1) // abs(span.step))
