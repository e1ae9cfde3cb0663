"""The optimiser's options and working state: the schedule so far, and the reasons for it."""

from __future__ import annotations

import copy
import enum
import math
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from itertools import count, islice
from typing import Concatenate, NamedTuple, ParamSpec, TypeVar

from polyopt.auto.directions import Directions
from polyopt.model import tree
from polyopt.model.analysis.extents import trip_counts
from polyopt.model.budgets.work import check_time
from polyopt.model.expr import Expr, Var, all_of, const, op
from polyopt.model.linear import evaluate
from polyopt.model.polyhedra.affine import IN, size_set
from polyopt.model.statement import Statement
from polyopt.model.tree import Loop, Node
from polyopt.runtime.pool.cpus import usable_cores
from polyopt.schedule.contract.borders import fill_border
from polyopt.schedule.contract.contract import contract
from polyopt.schedule.data import cache, compute_at, layout, prune, rfactor
from polyopt.schedule.data.accumulators import seed_sum, store_first
from polyopt.schedule.data.double_buffer import double_buffer
from polyopt.schedule.data.extrema import carry_best, note_index, speculate
from polyopt.schedule.data.grouping import group
from polyopt.schedule.data.narrow_product import narrow_product
from polyopt.schedule.data.online.primitive import online
from polyopt.schedule.data.pad import pad
from polyopt.schedule.data.reassociate import reassociate
from polyopt.schedule.data.scans import carry, extrapolate, scan
from polyopt.schedule.data.seeds import seed_chunks
from polyopt.schedule.data.statements import if_convert, split_read, split_targets
from polyopt.schedule.handles import Halves, forward
from polyopt.schedule.loops import affine, fusion, mapping, partitioning, reindexing, reordering, rerolling
from polyopt.schedule.loops.trip_counts import most_iterations
from polyopt.schedule.names import find_loop, names_near
from polyopt.schedule.nest import Nest
from polyopt.schedule.pipelines.pipeline import pipeline
from polyopt.schedule.schedule import Schedule
from polyopt.target import Target

P = ParamSpec("P")
T = TypeVar("T")

TYPICAL_CORES = 8
WARNING = "warning: "  # begins such a reason


@dataclass(frozen=True)
class Options:
    strict_fp: bool = False
    target: Target | None = None
    sizes: Mapping[str, int] = field(default_factory=dict)
    tile: bool = True
    threads: bool = True
    cores: int | None = None  # to keep busy; by default those of this process, if it is the target
    fuse: bool = True
    seconds: float = math.inf  # of processor time, if it is to have less than its share of the compilation
    # Values to use in place of the optimiser's own, by the names that `Plan.choose` is given.
    choices: Mapping[str, int] = field(default_factory=dict)
    typical: Mapping[str, int] = field(default_factory=dict)  # sizes that only `Plan.typical` goes by
    directions: Directions | None = None  # to follow in place of the strategies


class Threads(enum.Enum):
    """Whether a loop may be given to the threads."""

    FREE = enum.auto()
    JOIN = enum.auto()  # it is the whole body of a parallel loop, and can be collapsed with that
    TAKEN = enum.auto()

    @property
    def uncollapsed(self) -> Threads:
        """For a loop that cannot be collapsed with the parallel loop round it."""
        return Threads.TAKEN if self is Threads.JOIN else self


class Snapshot(NamedTuple):
    schedule: Schedule
    reasons: tuple[str, ...]
    last_steps: tuple[Callable[[], object], ...]


def _step(primitive: Callable[Concatenate[Nest, P], object]) -> Callable[Concatenate[Plan, P], bool]:
    """A method that takes the step if it is legal, and says whether it was."""

    def take(plan: Plan, /, *args: P.args, **keywords: P.kwargs) -> bool:
        plan.check_time()
        if plan.finished and any(map(plan.is_finished, args[:1])):
            return False
        taken = plan.schedule.attempt(primitive.__name__, *args, **keywords)
        if taken and any(taken.nest.program.by_name.get(s) is not plan.statement(s) for s in plan.finished):
            return False
        plan.schedule = taken or plan.schedule
        return taken is not None

    return take


def _making(
    primitive: Callable[Concatenate[Nest, P], tuple[Nest, T]],
) -> Callable[Concatenate[Plan, P], T | None]:
    """The same, but the method gives the primitive's handles, or None."""
    take = _step(primitive)
    return lambda plan, /, *args, **keywords: plan.schedule.handles if take(plan, *args, **keywords) else None


class Plan:
    """Its primitives answer False or None to an illegal step, and raise at a mistake such as a dead handle.

    They take any handle. Analyses need a loop of the present nest, which `loop` gives.
    """

    reorder = _step(reordering.reorder)
    reverse = _step(reordering.reverse)
    skew = _step(reordering.skew)
    wavefront = _step(reordering.wavefront)
    fuse = _making(fusion.fuse)
    distribute = _making(fusion.distribute)
    reorder_statements = _step(fusion.reorder_statements)
    partition = _making(partitioning.partition)
    affine = _making(affine.affine)
    reindex = _step(reindexing.reindex)
    reroll = _step(rerolling.reroll)
    parallel = _step(mapping.parallel)
    vectorize = _step(mapping.vectorize)
    unroll = _step(mapping.unroll)
    prefetch = _step(mapping.prefetch)
    precompute = _making(cache.precompute)
    contract = _making(contract)
    fill_border = _step(fill_border)
    cache = _step(cache.cache)
    inline = _step(compute_at.inline)
    compute_at = _step(compute_at.compute_at)
    pipeline = _making(pipeline)
    layout = _step(layout.layout)
    prune = _step(prune.prune)
    double_buffer = _step(double_buffer)
    rfactor = _step(rfactor.rfactor)
    reassociate = _step(reassociate)
    narrow_product = _making(narrow_product)
    pad = _making(pad)
    online = _making(online)
    seed_sum = _step(seed_sum)
    store_first = _step(store_first)
    carry_best = _step(carry_best)
    note_index = _step(note_index)
    scan = _step(scan)
    carry = _step(carry)
    extrapolate = _step(extrapolate)
    speculate = _step(speculate)
    split_targets = _step(split_targets)
    split_read = _step(split_read)
    if_convert = _step(if_convert)
    group = _step(group)

    def __init__(self, schedule: Schedule, options: Options) -> None:
        self.schedule = schedule
        self.options = options
        self.target = schedule.target
        self.cores = options.cores or (usable_cores() if self.target == Target() else TYPICAL_CORES)
        self._reasons: list[str] = []
        self._choices: dict[str, int] = {}
        self._consulted: set[str] = set()
        self.finished: set[str] = set()  # statements that have their schedule, and that no step may rewrite
        self._last: list[Callable[[], object]] = []
        program = schedule.nest.program
        self._source_loops = {loop.name for loop, _ in tree.loops(program.order)}
        hints = tuple(op("eq", Var(name), const(value)) for name, value in options.sizes.items())
        self._hints = hints and replace(program, conditions=(*program.conditions, *hints)).context

    @property
    def nest(self) -> Nest:
        return self.schedule.nest

    def statement(self, name: str) -> Statement:
        return self.nest.program.by_name[name]

    def statements(self, node: Node) -> list[Statement]:
        return [self.statement(name) for name in node.statements]

    def is_finished(self, subject: object) -> bool:
        """Whether it is a loop, a statement or an array of the finished statements."""
        if isinstance(subject, Loop):
            return self.finished.issuperset(subject.statements)
        return isinstance(subject, str) and any(
            subject == name or subject in self.statement(name).arrays_written for name in self.finished
        )

    def loop(self, handle: Loop, statement: str | None = None) -> Loop:
        """The handle's loop as it is now. If there are copies, `statement` picks the first one round it."""
        return forward(self.nest, handle, statement)[0] if statement else find_loop(self.nest, handle)

    def copies(self, *handles: Loop) -> list[Loop]:
        """All the loops that the handles have become, in the order printed."""
        found = dict.fromkeys(loop for handle in handles for loop in forward(self.nest, handle))
        return sorted(found, key=lambda loop: self.nest.rank[loop.statements[0]])

    def inside(self, handle: Loop) -> list[Loop]:
        """The loops directly inside a loop."""
        return [inner for loop in self.copies(handle) for inner in tree.top_loops(loop.body)]

    def depth(self, loop: Loop) -> int:
        return len(self.nest.outer_loops(loop))

    def split(self, loop: Loop, n: int) -> Halves | None:
        return _making(reordering.split)(self, loop, n, self._half_names([loop]))

    def seed_chunks(self, loop: Loop, n: int) -> Halves | None:
        return _making(seed_chunks)(self, loop, n, self._half_names([loop]))

    def tile(self, sizes: Mapping[Loop, int]) -> tuple[Halves, ...] | None:
        return _making(reordering.tile)(self, dict(sizes.items()), self._half_names(sizes))

    def unroll_and_jam(self, loop: Loop, n: int) -> Halves | None:
        return _making(mapping.unroll_and_jam)(self, loop, n, self._half_names([loop]))

    def tensorize(self, loop: Loop, instruction: str) -> bool:
        """Maps a nest to one of the built-in intrinsics, which go by their names."""
        taken = self.schedule.attempt("tensorize", loop, instruction)
        self.schedule = taken or self.schedule
        return taken is not None

    def _half_names(self, loops: Collection[Loop]) -> list[str]:
        names: list[str] = []
        for loop in loops:
            names += islice(self.level_names(self.loop(loop), set(names)), 2)
        return names

    def level_names(self, loop: Loop, taken: Collection[str]) -> Iterator[str]:
        """Free names for the levels of a loop, from the outside in: i0, i1, ... for i; i1, i2, ... for i1."""
        stem = loop.name.rstrip("0123456789")
        level = loop.name[len(stem) :]
        if level and loop.name in self._source_loops:
            stem, level = f"{loop.name}_", ""
        iterators = {name for statement in self.statements(loop) for name in statement.iterators}
        hidden = {*names_near(self.nest, loop), *(iterators - {loop.name}), *taken}
        return (name for n in count(int(level or 0)) if (name := f"{stem}{n}") not in hidden)

    def extent(self, loop: Loop) -> int | None:
        """A bound on the loop's iterations, at the sizes to tune for if there are any."""
        nest = self.nest
        if self._hints:
            nest = replace(nest, program=replace(nest.program))
            vars(nest.program)["context"] = self._hints
        return most_iterations(nest, loop)

    def typical(self, loop: Loop) -> int | None:
        """The loop's iterations in a typical call, if that is known. It is no bound.

        Code that rests on the answer is kept for a class of sizes, so ask only where it changes a decision.
        """
        sizes = sorted(
            {
                name
                for statement in self.statements(loop)
                for n, trips in enumerate(trip_counts(statement))
                if loop.positions[statement.name].involves_dims(IN, n, 1)
                for name in trips.variables
            }
        )
        values = {Var(name): self.typical_value(Var(name)) for name in sizes}
        facts = (op("eq", size, const(value)) for size, value in values.items() if value is not None)
        program = replace(self.nest.program)
        vars(program)["context"] = size_set(all_of(*facts))
        return most_iterations(replace(self.nest, program=program), loop)

    def typical_value(self, expr: Expr) -> int | None:
        """The same for an expression of sizes."""
        self._consulted |= expr.variables
        known = {**self.options.typical, **self.options.sizes}
        with suppress(ZeroDivisionError):
            return evaluate(expr, known) if expr.variables <= known.keys() else None
        return None

    def choose(self, name: str, default: int) -> int:
        """A number that `tune` may vary."""
        self._choices.setdefault(name, default)
        return self.options.choices.get(name, default)

    def check_time(self) -> None:
        check_time()

    def allows(self, steps: Callable[P, object], /, *args: P.args, **keywords: P.kwargs) -> bool:
        """Whether `steps` would succeed. The plan stays as it is."""
        before = self.snapshot()
        is_legal = bool(steps(*args, **keywords))
        self.restore(before)
        return is_legal

    def all_or_nothing(self, steps: Callable[P, T], /, *args: P.args, **keywords: P.kwargs) -> T:
        """What `steps` gives. If that is false, whatever it did is undone."""
        before = self.snapshot()
        if not (result := steps(*args, **keywords)):
            self.restore(before)
        return result

    def snapshot(self) -> Snapshot:
        return Snapshot(self.schedule, tuple(self._reasons), tuple(self._last))

    def restore(self, snapshot: Snapshot) -> None:
        # `finish` may be running through the last steps, so the lists stay the same objects.
        self.schedule, self._reasons[:], self._last[:] = snapshot

    @contextmanager
    def inside_part(self, part: str, has_threads: bool) -> Iterator[Plan]:
        """A plan for an affine part of a body. Its steps become this one's, also if time runs out."""
        options = replace(self.options, threads=self.options.threads and has_threads)
        inner = Plan(self.schedule.inside((part,)), options)
        inner._reasons, inner._choices, inner._consulted = self._reasons, self._choices, self._consulted
        try:
            yield inner
        finally:
            self.schedule = self.schedule.with_inside((part,), inner.schedule)

    def at_the_end(self, steps: Callable[[], object]) -> None:
        """Steps that add statements come last, so that the analysis of the rest never sees them."""
        self._last.append(steps)

    def finish(self) -> None:
        for steps in self._last:
            steps()

    def explain(self, reason: str) -> None:
        self._reasons.append(reason)

    def warn(self, reason: str) -> None:
        """One of the user's directions cannot be followed."""
        self.explain(WARNING + reason)

    def result(self) -> Schedule:
        schedule = copy.copy(self.schedule)
        schedule.reasons, schedule.choices = tuple(self._reasons), dict(self._choices)
        schedule.consulted = frozenset(self._consulted)
        return schedule
