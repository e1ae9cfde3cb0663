"""Finds the reads of a variable that may come before any assignment, and has them raise as Python does.

Most reads follow an assignment on every path through the text. For the others, isl finds the instances that
no assignment is sure to precede. If the sizes decide that one fails, that is a requirement of the call.
Otherwise those instances are tested as they run, against a flag that the assignments set.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Set
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import count

import islpy as isl

from polyopt.errors import Location
from polyopt.frontends.blocks import Region, conjuncts
from polyopt.frontends.python.emit.emitter import Emitter, OpenLoop
from polyopt.frontends.python.values.tensors import Site, axes
from polyopt.model.dtypes import BOOL
from polyopt.model.expr import FALSE, TRUE, Expr, Failure, Load, Var, fill, guarded, loads, negation
from polyopt.model.polyhedra.affine import IN, OUT, SET, set_expr
from polyopt.model.program import Requirement


@dataclass(frozen=True)
class Assigned:
    """The names that every path to some place assigns."""

    always: frozenset[str] = frozenset()
    # On the paths that have not jumped, and so go on with the next statement. None if there is no such path.
    running: frozenset[str] | None = frozenset()

    def __contains__(self, name: str) -> bool:
        return self.running is None or name in self.running

    def with_names(self, names: Set[str]) -> Assigned:
        return Assigned(self.always | names, None if self.running is None else self.running | names)

    def joined(self, other: Assigned) -> Assigned:
        running = [each.running for each in (self, other) if each.running is not None]
        return Assigned(self.always & other.always, frozenset.intersection(*running) if running else None)


@dataclass(frozen=True, eq=False)
class _Guard:
    """A condition that the current place is under."""

    condition: Expr
    region: Region  # inside it
    time: int
    depth: int  # the number of loops round it
    dynamic: Collection[str]  # the variables whose ranges data decides

    @cached_property
    def on_data(self) -> list[Expr]:
        """The terms that the region does not reflect."""
        terms = ((term, self.region.scope.where(term)) for term in conjuncts(self.condition))
        return [
            term
            for term, points in terms
            if points is None
            or not term.variables.isdisjoint(self.dynamic)
            or not self.region.points.is_subset(points)
        ]


@dataclass(frozen=True, eq=False)
class _Event:
    """An assignment, or a read. A read that does not raise shows as well that the variable is set."""

    region: Region
    loops: tuple[OpenLoop, ...]
    guards: tuple[_Guard, ...]
    is_assignment: bool


@dataclass(frozen=True)
class _Read:
    key: Site
    variable: Site
    event: _Event
    position: int  # among the variable's events
    location: Location | None
    requirements_before: int


class DefiniteAssignment:
    """One pass's assignments and doubtful reads. A variable is keyed by its call path and its name."""

    def __init__(self, out: Emitter) -> None:
        self._out = out
        self._guards: list[_Guard] = []
        self._loops = count()
        self._calls: Counter[Site] = Counter()
        self._depths: dict[Site, int] = {}  # the number of loops round each call
        self._events: dict[Site, list[_Event]] = defaultdict(list)
        self._reads: list[_Read] = []
        self._flags: dict[Site, Expr] = {}

    @contextmanager
    def under(self, condition: Expr) -> Iterator[None]:
        """Enter this just inside the builder's branch."""
        out = self._out
        self._guards.append(
            _Guard(condition, out.builder.region, out.time, len(out.loops), out.builder.dynamic)
        )
        yield
        self._guards.pop()

    def as_data_decides(self) -> AbstractContextManager[None]:
        """Enter this just outside a loop of which any iteration may not run."""
        return self.under(Load(f"$loop {next(self._loops)}", (), BOOL))

    def is_known(self, term: Expr) -> bool:
        """Whether the current place is under this test, and nothing that it reads has changed since."""
        return any(
            term in conjuncts(guard.condition)
            and guard.depth == len(self._out.loops)
            and not self._out.written_since(guard.time, [load.array for load in loads(term)])
            for guard in self._guards
        )

    def enter(self, path: Site) -> None:
        """A call begins, with none of its variables set."""
        self._calls[path] += 1
        self._depths[path] = len(self._out.loops)
        for variable in self._out.facts.flagged:
            if variable == self._variable(path, str(variable[-1])):
                name = f"{variable[-1]}_is_set"
                self._flags[variable] = self._out.allocate(name, BOOL, ()).expr
                self._out.emit([self._flags[variable]], [FALSE], name=f"{name}_init")

    def _variable(self, path: Site, name: str) -> Site:
        return (*path, self._calls[path], name)

    def _note(self, variable: Site, is_assignment: bool) -> _Event:
        event = _Event(self._out.builder.region, tuple(self._out.loops), tuple(self._guards), is_assignment)
        self._events[variable].append(event)
        return event

    def assign(self, path: Site, name: str) -> Expr | None:
        """Note an assignment that may be the first. Gives the flag that it must set, if there is one."""
        self._note(self._variable(path, name), True)
        return self._flags.get(self._variable(path, name))

    def read(self, path: Site, name: str, location: Location | None) -> None:
        """Note a read that may come first, and test it where the last pass found that necessary."""
        out, variable = self._out, self._variable(path, name)
        position = len(self._events[variable])
        key = (*variable, position)
        event = self._note(variable, False)
        self._reads.append(_Read(key, variable, event, position, location, len(out.builder.requirements)))
        if key in out.facts.tested:
            where = fill(out.facts.tested[key], tuple(map(Var, event.region.iterators)))
            failure = Failure("unassigned", _message(name), location)
            with out.builder.condition(where, location):
                test = guarded(TRUE, self._flags.get(variable, FALSE), failure)
                out.emit([out.allocate(f"{name}_is_read", BOOL, ()).expr], [test], name=f"{name}_test")

    def settle(self) -> None:
        """At the end of a pass, decide how each doubtful read is made to raise."""
        tested: dict[Site, Expr] = {}
        flagged: dict[Site, bool] = {}
        for read in reversed(self._reads):
            event = read.event
            events = list(enumerate(self._events[read.variable]))
            doubtful = event.region.points
            for position, other in events:
                if doubtful.is_empty():
                    break
                if (depth := self._depth_if_sure(other, event)) is not None:
                    doubtful = doubtful.subtract(self._after(other, position, read, depth))
            unset = doubtful
            for position, other in events:
                if other.is_assignment and not unset.is_empty():
                    unset = unset.subtract(self._after(other, position, read, 0))
            for n, name in enumerate(event.region.iterators):
                if name in self._out.builder.lets:  # only data can tell which of its values it has
                    unset = unset.subtract(event.region.points.subtract(unset).eliminate(SET, n, 1))
            if not any(guard.on_data for guard in event.guards):
                self._require(read, negation(set_expr(unset.params())))
                doubtful = doubtful.subtract(unset)
            if not doubtful.is_empty():
                where = doubtful.coalesce().gist(event.region.points)
                tested[read.key] = set_expr(where, axes(len(event.region.iterators)))
                if not doubtful.is_subset(unset):
                    flagged[read.variable] = True
        facts = self._out.facts
        facts.changed |= (tested, flagged) != (facts.tested, facts.flagged)
        facts.tested, facts.flagged = tested, flagged

    def _require(self, read: _Read, condition: Expr) -> None:
        builder = self._out.builder
        if builder.holds(condition):
            return
        if builder.conditions:
            builder.assume(condition)  # it may fail only by an assumption, so the fallback decides
            return
        message = _message(str(read.variable[-1]))
        requirement = Requirement(condition, message, read.location, "unassigned")
        builder.requirements.insert(read.requirements_before, requirement)

    def _depth_if_sure(self, earlier: _Event, read: _Event) -> int | None:
        """How many loops must be at the same iteration for the read to imply that `earlier` has run.

        None if `earlier` is under a condition on data that the read is not under.
        """
        shared = _shared_loops(earlier, read)
        depth = 0
        for guard in earlier.guards:
            if not guard.on_data:
                continue
            if guard not in read.guards and not (
                guard.depth <= shared and all(self._is_retested(t, guard, read) for t in guard.on_data)
            ):
                return None
            depth = guard.depth
        return depth

    def _is_retested(self, term: Expr, first: _Guard, read: _Event) -> bool:
        """Whether the read is under the same test, of the same values."""
        out, arrays = self._out, [load.array for load in loads(term)]
        for guard in read.guards:
            if term in conjuncts(guard.condition):
                start = min(first.time, guard.time)
                end = max(first.time, guard.time) if guard.depth == first.depth else out.time
                written = {t.array for t in out.accesses if t.is_write and start < t.time <= end}
                if not out.may_overlap(arrays, written):
                    return True
        return False

    def _after(self, earlier: _Event, position: int, read: _Read, depth: int) -> isl.Set:
        """The instances of the read that follow one of `earlier`, in one iteration of the first loops."""
        depth = max(depth, self._depths[read.variable[:-2]])
        shared = _shared_loops(earlier, read.event)
        level = isl.Map.from_domain_and_range(earlier.region.points, read.event.region.points)
        ordered = isl.Map.empty(level.get_space())
        loops = {loop.variable.name: (number, loop) for number, loop in enumerate(earlier.loops[:shared])}
        for n, (name, other) in enumerate(
            zip(earlier.region.iterators, read.event.region.iterators, strict=False)
        ):
            if name != other or not (name in loops or name in self._out.builder.lets):
                break
            if name in loops and loops[name][0] >= depth:
                is_upwards = loops[name][1].step > 0
                ordered = ordered.union((level.order_lt if is_upwards else level.order_gt)(IN, n, OUT, n))
            level = level.equate(IN, n, OUT, n)
        return (ordered.union(level) if position < read.position else ordered).range()


def _shared_loops(one: _Event, other: _Event) -> int:
    return sum(a is b for a, b in zip(one.loops, other.loops, strict=False))


def _message(name: str) -> str:
    return f"{name} is read, but no assignment to it has run"
