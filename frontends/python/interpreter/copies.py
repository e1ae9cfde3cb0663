"""Tests that a copy can stand for a second name: neither side may change while the other is in use."""

from __future__ import annotations

import ast
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import combinations

from polyopt.errors import SourceError
from polyopt.frontends.python.emit.emitter import Access, Emitter, OpenLoop
from polyopt.frontends.python.values.tensors import Site
from polyopt.model.program import Role

_OWN = (Role.TEMPORARY, Role.RESIZABLE)


@dataclass(eq=False)
class _Copy:
    """Memory was copied where Python would only have given it a second name."""

    sides: tuple[frozenset[str], frozenset[str]]
    since: int
    error: SourceError
    time: int
    scopes: tuple[object, ...]
    loops: tuple[OpenLoop, ...]
    site: Site
    until: float = math.inf  # when one of the two names was sure to be given something else


@dataclass(frozen=True)
class _Rebinding:
    """The writes after `start`, up to `end`, made a variable's memory stand for another array or list."""

    start: int
    end: int
    scopes: tuple[object, ...]


class Copies:
    def __init__(self, out: Emitter) -> None:
        self._out = out
        self._copies: list[_Copy] = []
        self.created: dict[str, int] = {}  # when each array last began its life
        self.carried: set[str] = set()  # the variables that may be read before a loop assigns to them
        self._rebindings: dict[str, list[_Rebinding]] = defaultdict(list)
        self._not_changes: set[int] = set()  # the times of writes that stand for a new array

    def note_created(self, arrays: Iterable[str]) -> None:
        self.created |= dict.fromkeys(arrays, self._out.time)

    def note_filled(self, start: int) -> None:
        """The writes since `start` change nothing that Python has."""
        self._not_changes.update(range(start + 1, self._out.time + 1))

    def note_rebound(self, arrays: list[str], start: int, is_own_part: bool = False) -> None:
        """The writes since `start` have made a variable's memory stand for another array or list.

        If that `is_own_part`, as after `a = a[1:]`, it still shares memory with its other names.
        """
        self._out.note_write(identity(arrays[0]))
        self.note_filled(start)
        self.note_created(arrays)
        if is_own_part:
            return
        name, scopes = arrays[0], self._out.builder.scopes
        for array in arrays:
            self._rebindings[array].append(_Rebinding(start, self._out.time, scopes))
        links = [c for c in self._copies if c.until == math.inf and name in c.sides[0] | c.sides[1]]
        ended = [copy for copy in links if copy.scopes == scopes]
        for one, other in combinations(links, 2):
            if one in ended or other in ended:  # their other sides are still aliases of each other
                sides = one.sides[name in one.sides[0]], other.sides[name in other.sides[0]]
                self._copies.append(replace(other, sides=sides, since=max(one.since, other.since)))
        for copy in ended:
            copy.since, copy.until = copy.time, start

    def note_copy(self, originals: list[str], copies: Iterable[str], why: str, site: Site = ()) -> None:
        """`why` is the message of a refusal, and `site` is the assignment."""
        out, original = self._out, originals[0]
        born = self.created.get(original, self._first_access(original)) if self._is_own(original) else -1
        since = next((loop.start_time for loop in out.loops if loop.start_time >= born), out.time)
        sides, error = (frozenset(originals), frozenset(copies)), SourceError(why, out.location)
        copy = _Copy(sides, since, error, out.time, out.builder.scopes, tuple(out.loops), site)
        further = [names for names in self._second_names(original) if names.isdisjoint(sides[1])]
        self._copies += [copy, *(replace(copy, sides=(names, sides[1]), since=out.time) for names in further)]

    def _second_names(self, array: str) -> set[frozenset[str]]:
        """What may be one with the array here. A copy of a copy stands for the first original too."""

        def is_parted(copy: _Copy) -> bool:
            later = (each for side in copy.sides for name in side for each in self._rebindings.get(name, ()))
            return any(each.start >= copy.time and self._out.builder.is_within(each.scopes) for each in later)

        linked = (copy for copy in self._copies if array in copy.sides[0] | copy.sides[1])
        return {
            copy.sides[array in copy.sides[0]]
            for copy in linked
            if copy.until == math.inf and not is_parted(copy)
        }

    def note_end(self, call: Site) -> None:
        """What stands between a `return` and the end of its function does not run after it."""
        for copy in self._copies:
            path, statement = copy.site[: len(call)], next(iter(copy.site[len(call) :]), None)
            if path == call and isinstance(statement, ast.Return) and copy.since == copy.time:
                copy.since = self._out.time

    def check(self, returned: Iterable[str]) -> None:
        seen = {*returned, *(name for name in self._out.builder.arrays if not self._is_own(name))}
        for copy in (*self._copies, *self._through_earlier_iterations()):
            changed = self._changes(copy.since, copy.until, copy).keys()
            in_use = self._reads(copy.since, math.inf) | seen
            if any(one & changed and other & in_use for one, other in (copy.sides, copy.sides[::-1])) or any(
                self._fails_across(copy, loop, seen) for loop in copy.loops
            ):
                self._out.facts.avoid_copies()
                raise copy.error

    def _through_earlier_iterations(self) -> Iterator[_Copy]:
        """A copy of a variable also stands for any lasting array that the last iteration gave it."""
        for copy in self._copies:
            for loop in copy.loops:
                if any(self._is_rebound_in(loop, name, copy) for name in copy.sides[0]):
                    continue
                for name in sorted(self._linked(copy.sides[0], loop) - copy.sides[0] - copy.sides[1]):
                    if not self._is_made_in(loop, name) and not self._is_rebound_in(loop, name):
                        sides = frozenset({name}), copy.sides[1]
                        yield replace(copy, sides=sides, since=copy.time, until=math.inf, loops=())

    def _is_rebound_in(self, loop: OpenLoop, array: str, before: _Copy | None = None) -> bool:
        """With `before`, only if that is so on every path to that copy."""
        inside = (r for r in self._rebindings.get(array, ()) if loop.start_time <= r.start < loop.end_time)
        return any(
            before is None or (each.end <= before.time and before.scopes[: len(each.scopes)] == each.scopes)
            for each in inside
        )

    def _fails_across(self, copy: _Copy, loop: OpenLoop, seen: set[str]) -> bool:
        """Whether it matters that the two are still one at the top of the loop's next iteration."""
        changes = self._changes(max(copy.since, copy.time), min(copy.until, loop.end_time), copy)
        if copy.until > loop.end_time:
            partings = (
                each.start
                for array in copy.sides[0] | copy.sides[1]
                for each in self._rebindings.get(array, ())
                if each.start >= loop.start_time and copy.scopes[: len(each.scopes)] == each.scopes
            )
            early = self._changes(loop.start_time, min([copy.time, *partings]))
            changes |= {array: time for array, time in early.items() if not self._is_made_in(loop, array)}
        return any(
            self._is_read_unbound(other, loop, changes[changed], seen)
            for side in copy.sides
            for changed in side & changes.keys()
            for other in self._linked(side, loop) - side
        )

    def _linked(self, side: frozenset[str], loop: OpenLoop) -> frozenset[str]:
        """All that an iteration may leave one with it."""
        made = (each for each in self._copies if any(loop is around for around in each.loops))
        live = [each.sides[0] | each.sides[1] for each in made if each.until > loop.end_time]
        while (wider := side.union(*(pair for pair in live if pair & side))) != side:
            side = wider
        return side

    def _is_read_unbound(self, array: str, loop: OpenLoop, changed: int, seen: set[str]) -> bool:
        """Whether what the array held at the top of an iteration can be read, before it gets another."""
        if self._is_made_in(loop, array):
            return False
        certain = (each for each in self._rebindings.get(array, ()) if self._is_always_in(loop, each.scopes))
        first = next(certain, None)
        if first and not any(changed <= time <= first.start for time in loop.exits):
            return array in self._reads(loop.start_time, first.end - 1)
        return array in self._reads(loop.start_time, math.inf) | seen

    def _is_made_in(self, loop: OpenLoop, array: str) -> bool:
        """Whether each iteration makes it anew, and no variable keeps it for the next."""
        return (
            self._is_own(array) and array not in self.carried and self._first_access(array) > loop.start_time
        )

    def _is_always_in(self, loop: OpenLoop, scopes: tuple[object, ...]) -> bool:
        """Whether every iteration that is not left passes a place with these scopes."""
        depth = len(loop.scopes)
        return scopes[:depth] == loop.scopes and self._out.only_ways_on.issuperset(scopes[depth:])

    def _changes(self, after: float, until: float, copy: _Copy | None = None) -> dict[str, int]:
        """When each array is first changed in place, while it may still be what a `copy` was made of."""
        return {
            each.array: each.time
            for each in reversed(self._out.accesses)
            if each.is_write and after < each.time <= until and each.time not in self._not_changes
            if not (copy and self._is_rebound_between(copy, each))
        }

    def _is_rebound_between(self, copy: _Copy, write: Access) -> bool:
        """Whether every path from one to the other gives the variable another array."""
        return any(
            copy.time <= each.start
            and each.end < write.time
            and write.scopes[: len(each.scopes)] == each.scopes
            for each in self._rebindings.get(write.array, ())
        )

    def _reads(self, since: float, until: float) -> set[str]:
        return {
            each.array for each in self._out.accesses if not each.is_write and since <= each.time <= until
        }

    def _first_access(self, array: str) -> int:
        return next((each.time for each in self._out.accesses if each.array == array), self._out.time)

    def _is_own(self, array: str) -> bool:
        return self._out.builder.arrays[array].role in _OWN


def identity(array: str) -> str:
    """A pseudo-array that is written when the variable is rebound, but not when its elements change."""
    return f"which {array}"


def two_names(name: object, sort: str) -> str:
    """The refusal for a variable that holds "arrays" or "lists"."""
    is_choice = name == "result"  # of a conditional expression or a helper
    advice = f"assign `{name}[:] = ...`" if sort == "arrays" and not is_choice else "change each by name"
    return (
        f"{'this value' if is_choice else name} names different {sort} on different paths, and one of them "
        f"is changed in place while it has two names: {advice}, or use .copy()"
    )
