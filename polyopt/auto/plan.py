"""The optimiser's working state: the schedule so far, and the reasons for it."""

from __future__ import annotations

import copy
import enum
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any

from polyopt.auto.options import Options
from polyopt.model import tree
from polyopt.model.budgets.work import check_time
from polyopt.model.expr import Var, const, op
from polyopt.model.statement import Statement
from polyopt.model.tree import Loop, Node
from polyopt.schedule.loops.trip_counts import most_iterations
from polyopt.schedule.names import matching_loops
from polyopt.schedule.nest import Nest
from polyopt.schedule.schedule import Schedule


class Threads(enum.Enum):
    """Whether a loop may be given to the threads."""

    FREE = enum.auto()
    JOIN = enum.auto()  # it is the whole body of a parallel loop, and can be collapsed with that
    TAKEN = enum.auto()


class Plan:
    """Loops are values that every step replaces, so callers hold on to statement names and depths."""

    def __init__(self, schedule: Schedule, options: Options) -> None:
        self.schedule = schedule
        self.options = options
        self.target = schedule.target
        self._reasons: list[str] = []
        self._choices: dict[str, int] = {}
        self._last: list[Callable[[], object]] = []
        program = schedule.nest.program
        hints = tuple(op("eq", Var(name), const(value)) for name, value in options.sizes.items())
        self._hints = hints and replace(program, conditions=(*program.conditions, *hints)).context

    @property
    def nest(self) -> Nest:
        return self.schedule.nest

    def statement(self, name: str) -> Statement:
        return self.nest.program.by_name[name]

    def statements(self, node: Node) -> list[Statement]:
        return [self.statement(name) for name in node.statements]

    def parts(self, names: Collection[str]) -> list[str]:
        """What has become of some statements, which may have been partitioned, in the order printed."""
        wanted, origins = set(names), self.nest.origins

        def is_part(name: str) -> bool:  # an alias alone is not enough: `C_init` answers to `C` too
            wholes = wanted.intersection(self.statement(name).aliases)
            return any(origins.get(name) == origins.get(whole, whole) for whole in wholes)

        return [name for name in self.nest.paths if name in wanted or is_part(name)]

    def loop(self, statement: str, depth: int) -> Loop:
        paths = self.nest.paths
        return paths[statement if statement in paths else self.parts([statement])[0]][depth]

    def items(self, statements: Collection[str], depth: int) -> list[Node]:
        """The siblings at `depth` that hold the statements."""
        names = self.parts(statements)
        if not names:
            return []
        body = self.loop(names[0], depth - 1).body if depth else self.nest.order
        wanted = set(names)
        return [item for item in tree.items(body) if item.statements[0] in wanted]

    def loops(self, statements: Collection[str], depth: int) -> list[Loop]:
        return [item for item in self.items(statements, depth) if isinstance(item, Loop)]

    def depth(self, loop: Loop) -> int:
        return len(self.nest.outer_loops(loop))

    def name(self, loop: Loop) -> str:
        """What a script calls the loop."""
        if matching_loops(self.nest, loop.name) == [loop]:
            return loop.name
        owner = next((name for name in loop.statements if name not in self.nest.copies), loop.statements[0])
        return f"{owner}.{loop.name}"

    def extent(self, loop: Loop) -> int | None:
        """A bound on the loop's iterations, at the sizes to tune for if there are any."""
        nest = self.nest
        if self._hints:
            nest = replace(nest, program=replace(nest.program))
            vars(nest.program)["context"] = self._hints
        return most_iterations(nest, loop)

    def choose(self, name: str, default: int) -> int:
        """A number that `tune` may vary."""
        self._choices.setdefault(name, default)
        return self.options.choices.get(name, default)

    def check_time(self) -> None:
        check_time()

    def allows(self, primitive: str, *args: Any, **keywords: Any) -> bool:
        self.check_time()
        return self.schedule.attempt(primitive, *args, **keywords) is not None

    def take(self, primitive: str, *args: Any, **keywords: Any) -> bool:
        """Take a step if it is legal."""
        self.check_time()
        taken = self.schedule.attempt(primitive, *args, **keywords)
        self.schedule = taken or self.schedule
        return taken is not None

    def all_or_nothing(self, steps: Callable[[], bool]) -> bool:
        """Undo what `steps` did, unless it succeeds."""
        schedule, reasons, last = self.schedule, len(self._reasons), len(self._last)
        if steps():
            return True
        self.schedule = schedule
        del self._reasons[reasons:], self._last[last:]
        return False

    def at_the_end(self, steps: Callable[[], object]) -> None:
        """Steps that add statements come last, so that the analysis of the rest never sees them."""
        self._last.append(steps)

    def finish(self) -> None:
        for steps in self._last:
            steps()

    def explain(self, reason: str) -> None:
        self._reasons.append(reason)

    def result(self) -> Schedule:
        schedule = copy.copy(self.schedule)
        schedule.reasons, schedule.choices = tuple(self._reasons), dict(self._choices)
        return schedule
