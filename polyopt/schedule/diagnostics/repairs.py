"""Cheap ways to get what a refused step was after. Each is checked before it is offered."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import permutations, product

import islpy as isl

from polyopt.errors import ScheduleError
from polyopt.model.analysis.conflicts import conflicts, in_order, same_iteration
from polyopt.model.tree import Loop, items, shared_loops
from polyopt.schedule.legality.violation import Fault, Violation
from polyopt.schedule.loops.fusion import ordered_components
from polyopt.schedule.names import find_loop, find_nested_loops, loop_names, qualified_name
from polyopt.schedule.nest import Nest
from polyopt.schedule.script import Step

Attempt = Callable[[list[Step]], Nest | None]  # the nest after some steps, if they are all legal

MOST_ATTEMPTS = 60
MOST_STATEMENTS_GROUPED = 30


def find_repair(nest: Nest, step: Step, violation: Violation, attempt: Attempt) -> list[Step] | None:
    """Steps that are legal on `nest`, to take in place of `step`. Its arguments are all positional."""
    search = _Search(nest, step, violation, attempt)
    try:
        return next((steps for steps in search.candidates() if search.is_legal(steps)), None)
    except ScheduleError:
        return None


class _Search:
    def __init__(self, nest: Nest, step: Step, violation: Violation, attempt: Attempt) -> None:
        self._nest, self._step, self._violation, self._attempt = nest, step, violation, attempt
        self._names = loop_names(nest)
        self._attempts_left = MOST_ATTEMPTS

    def is_legal(self, steps: list[Step]) -> bool:
        self._attempts_left -= 1
        return self._attempts_left >= 0 and self._attempt(steps) is not None

    def candidates(self) -> Iterator[list[Step]]:
        name, args = self._step.name, self._step.args
        if self._violation.fault in (Fault.SIMULTANEOUS, Fault.REASSOCIATED):
            return
        if name == "fuse":
            yield from self._shifts([find_loop(self._nest, loop) for loop in args])
        elif name == "distribute":
            loop = find_loop(self._nest, args[0])
            if len(groups := _dependent_groups(self._nest, loop)) > 1:
                yield [Step("distribute", (args[0], groups))]
        elif name in ("tile", "reorder", "wavefront"):
            yield from self.permutable(self.named_loops())
            yield from self._fused_first()
        elif name == "unroll_and_jam":
            path = self._nest.paths[self._violation.second.name]
            loop = find_loop(self._nest, args[0])
            yield from self.permutable(path[path.index(loop) :] if loop in path else [loop])
        elif name in ("parallel", "vectorize", "reverse"):
            yield from self._independent(
                find_nested_loops(self._nest, args if name == "parallel" else args[:1])[0]
            )

    def named_loops(self) -> list[Loop]:
        """The loops that the step nests anew, outermost first."""
        args = self._step.args
        loops = find_nested_loops(self._nest, list(args[0] if self._step.name == "tile" else args))
        return sorted(loops, key=lambda loop: len(self._nest.outer_loops(loop)))

    def _fused_first(self) -> Iterator[list[Step]]:
        """The sweeps of a stencil cannot be parted, so they must become one nest, each behind the last."""
        inner = [qualified_name(loop) for loop in self.named_loops()[1:]]
        for lag in 1, 2:
            steps: list[Step] = []
            nest: Nest | None = self._nest
            for name in inner:
                steps += _staggered_fusion(nest, name, lag) if nest else []
                nest = self._attempt(steps)
            if nest and steps:
                self._attempts_left = MOST_ATTEMPTS
                search = _Search(nest, self._step, self._violation, partial(self._attempt_after, steps))
                yield from ([*steps, *more] for more in search.permutable(search.named_loops()))

    def _attempt_after(self, first: list[Step], steps: list[Step]) -> Nest | None:
        return self._attempt([*first, *steps])

    def _shifts(self, loops: Sequence[Loop]) -> Iterator[list[Step]]:
        """Delay the later loops."""
        first, *later = sorted(loops, key=lambda loop: self._nest.rank[loop.statements[0]])
        sign = -1 if first.descending else 1
        offender = [loop for loop in later if self._violation.second.name in loop.positions]
        for lag in dict.fromkeys([*self._lag(), 1, 2, 3, 4]):
            for offsets in (dict.fromkeys(offender, lag), {loop: lag * n for n, loop in enumerate(later, 1)}):
                yield [*(Step("shift", (self._names[k], sign * v)) for k, v in offsets.items()), self._step]

    def _lag(self) -> list[int]:
        """By how many iterations the pairs at fault are out of order at most, if that is a constant."""
        violation = self._violation
        if violation.loop is None:
            return []
        first, second = (
            isl.Map.from_pw_aff(violation.loop.time(s.name)) for s in (violation.first, violation.second)
        )
        least = violation.pairs.apply_domain(first).apply_range(second).deltas().dim_min_val(0)
        return [-int(least.to_python())] if least.is_int() else []

    def permutable(self, loops: Sequence[Loop]) -> Iterator[list[Step]]:
        """Skew, so that no dependence runs backwards along any of the loops, given outermost first."""
        names = [self._names[loop] for loop in loops]
        for n, inner in enumerate(loops):
            for outer, factor in product(loops[:n], (1, 2)):
                yield [self._skew(inner, outer, factor), self._step]
        skews: list[Step] = []
        for n in range(1, len(loops)):
            band = Step("tile", (dict.fromkeys(names[: n + 1], 2),))
            choices = sorted(
                product(range(3), repeat=min(n, 3)), key=lambda factors: (sum(factors[1:]), factors)
            )
            options = (
                [self._skew(loops[n], outer, f) for outer, f in zip(loops, factors, strict=False) if f]
                for factors in choices
            )
            skews += next((more for more in options if self.is_legal([*skews, *more, band])), [])
        if skews:
            yield [*skews, self._step]
        for name in names[1:]:
            yield [Step("reverse", (name,)), self._step]

    def _skew(self, loop: Loop, by: Loop, factor: int) -> Step:
        factor *= 1 if loop.descending == by.descending else -1
        return Step("skew", (self._names[loop], self._names[by], *([factor] if factor != 1 else [])))

    def _independent(self, loop: Loop) -> Iterator[list[Step]]:
        """Move the dependences that a loop carries out of it."""
        step, name = self._step, self._names[loop]
        groups = _dependent_groups(self._nest, loop)
        if len(groups) > 1 and (step.name != "parallel" or len(step.args) == 1):
            is_plain = groups == [[statement] for statement in loop.statements]
            steps = [Step("distribute", (name,) if is_plain else (name, groups))]
            apart = self._attempt(steps)
            depth = len(self._nest.outer_loops(loop))
            for group in groups if apart else ():
                copy = qualified_name(apart.paths[group[0]][depth]) if apart else name
                marked = replace(step, args=(copy, *step.args[1:]))
                steps += [marked] if self.is_legal([*steps, marked]) else []
            if len(steps) > 1:
                yield steps
        if step.name == "vectorize" and self._violation.loop is not None:
            widths = (2**n for n in range(self._violation.loop.width.bit_length() - 1, 0, -1))
            yield from ([Step("vectorize", (name, width))] for width in widths)
        if step.name != "reverse":
            for outer in self._nest.outer_loops(loop)[-1:]:
                yield [self._skew(outer, loop, 1), step]
                yield [self._skew(loop, outer, 1), self._skew(outer, loop, 1), step]
        if step.name == "parallel" and isinstance(loop.body, Loop):
            front = Step("wavefront", (name, self._names[loop.body]))
            yield [front]
            yield [self._skew(loop.body, loop, 1), front]


def _staggered_fusion(nest: Nest, name: str, lag: int) -> list[Step]:
    """Fuse a loop with its siblings, each shifted by `lag` more than the one before."""
    siblings = items(nest.outer_loops(find_loop(nest, name))[-1].body)
    names = [qualified_name(node) for node in siblings if isinstance(node, Loop)]
    shifts = [Step("shift", (later, n * lag)) for n, later in enumerate(names[1:], 1)]
    return [*shifts, Step("fuse", tuple(names))] if shifts else []


def _dependent_groups(nest: Nest, loop: Loop) -> list[list[str]]:
    """The statements of a loop in the smallest groups that it can be distributed over, in a legal order."""
    names = loop.statements
    if len(names) > MOST_STATEMENTS_GROUPED:
        return [list(names)]
    return ordered_components(
        names, (pair for pair in permutations(names, 2) if _must_precede(nest, loop, *pair))
    )


def _must_precede(nest: Nest, loop: Loop, first: str, second: str) -> bool:
    outer = nest.outer_loops(loop)
    inner = shared_loops(nest.paths[first], nest.paths[second])[len(outer) :]
    ties = nest.rank[first] < nest.rank[second]
    return any(
        not in_order(same_iteration(c.relation, outer, first, second), inner, first, second, ties).is_empty()
        for c in conflicts(nest.program.by_name[first], nest.program.by_name[second])
    )
