"""Matches the tiles of a nest against an intrinsic's program: their domains, expressions and accesses."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import islpy as isl

from polyopt.errors import ScheduleError
from polyopt.model.dtypes import INDEX
from polyopt.model.expr import TRUE, Cast, Const, Expr, Load, Op, Select, loads, may_fault
from polyopt.model.program import Array, Role
from polyopt.schedule.data.patterns import text_of
from polyopt.schedule.tensorize.tiles import Box, Vector, only_point

_COMMUTATIVE = frozenset({"add", "mul", "and", "or", "xor", "eq", "ne", "minimum", "maximum"})


@dataclass(frozen=True)
class Pairing:
    """A statement of the intrinsic and its counterpart, whose loop `loops[n]` is the pattern's loop n."""

    pattern: Box
    box: Box
    loops: tuple[int, ...]

    def steps(self, indices: tuple[Expr, ...]) -> list[Vector | None]:
        """The box's steps, in the order of the pattern's loops."""
        steps = self.box.steps(indices)
        return [steps[n] for n in self.loops]


@dataclass(frozen=True)
class Use:
    """A reference of the intrinsic, and what stands in its place. `path` leads there from `roots`."""

    pairing: Pairing
    wanted: Load
    found: Expr
    path: tuple[int, ...]


@dataclass(frozen=True)
class Match:
    pairings: tuple[Pairing, ...] = ()
    uses: tuple[Use, ...] = ()

    def uses_of(self, array: str) -> list[Use]:
        return [use for use in self.uses if use.wanted.array == array]


def roots(box: Box) -> tuple[Expr, ...]:
    return *box.statement.values, *box.statement.targets


class Matcher:
    """Tries each order of the loops and of commuting operands, and remembers the nearest miss."""

    def __init__(self, patterns: Sequence[Box], arrays: Mapping[str, Array], boxes: Sequence[Box]) -> None:
        self._patterns, self._arrays, self._boxes = patterns, arrays, boxes
        self._nearest = -1, ""

    def match(self) -> Match:
        if len(self._patterns) != len(self._boxes):
            wanted, found = (
                ", ".join(b.statement.name for b in side) for side in (self._patterns, self._boxes)
            )
            raise ScheduleError(f"the nest has the statements {found}, but the intrinsic has {wanted}")
        for pattern, box in zip(self._patterns, self._boxes, strict=True):
            _check_domain(pattern, box)
            if not box.tiles.is_equal(self._boxes[0].tiles):
                raise ScheduleError(
                    f"{box.statement.name} and {self._boxes[0].statement.name} run in different tiles"
                )
        for match in self._statements(Match()):
            return match
        raise ScheduleError(self._nearest[1])

    def _miss(self, progress: int, reason: str) -> None:
        if progress > self._nearest[0]:
            self._nearest = progress, reason

    def _statements(self, match: Match) -> Iterator[Match]:
        if len(match.pairings) == len(self._boxes):
            yield match
            return
        pattern, box = self._patterns[len(match.pairings)], self._boxes[len(match.pairings)]
        if box.statement.guard != TRUE or len(roots(box)) != len(roots(pattern)):
            self._miss(1 << 30, f"{box.statement.name} has a condition or targets that the intrinsic lacks")
            return
        # Targets come first, since they are what settles the order of the loops.
        parts = [(*pair, (n,)) for n, pair in enumerate(zip(roots(pattern), roots(box), strict=True))][::-1]
        for loops in itertools.permutations(range(len(box.loops))):
            if tuple(box.extents[n] for n in loops) == pattern.extents:
                paired = replace(match, pairings=(*match.pairings, Pairing(pattern, box, loops)))
                for longer in self._parts(parts, paired):
                    yield from self._statements(longer)

    def _parts(self, parts: Sequence[tuple[Expr, Expr, tuple[int, ...]]], match: Match) -> Iterator[Match]:
        if not parts:
            yield match
            return
        for longer in self._expression(*parts[0], match):
            yield from self._parts(parts[1:], longer)

    def _expression(self, wanted: Expr, found: Expr, path: tuple[int, ...], match: Match) -> Iterator[Match]:
        pairing = match.pairings[-1]
        if wanted.dtype is not found.dtype:
            difference = f"{found.dtype} where the intrinsic has {wanted.dtype}: {text_of(found)}"
        elif isinstance(wanted, Load):
            longer = replace(match, uses=(*match.uses, Use(pairing, wanted, found, path)))
            if self._is_operand(longer.uses_of(wanted.array)):
                yield longer
                return
            difference = f"{_both(found, wanted)}, and they do not move alike over the tile"
        elif (wanted == found and isinstance(wanted, Const)) or _same_index(pairing, wanted, found):
            yield match
            return
        elif _same_operator(wanted, found):
            numbers = tuple(range(len(wanted.children)))
            commutes = isinstance(wanted, Op) and wanted.name in _COMMUTATIVE
            for order in (numbers, numbers[::-1]) if commutes else (numbers,):
                parts = [
                    (w, found.children[n], (*path, n)) for w, n in zip(wanted.children, order, strict=True)
                ]
                yield from self._parts(parts, match)
            return
        else:
            difference = _both(found, wanted)
        self._miss(len(match.uses), f"{pairing.box.statement.name} has {difference}")

    def _is_operand(self, uses: Sequence[Use]) -> bool:
        """Whether one block of one array, or one value, can stand for all these references."""
        first, last = uses[0], uses[-1]
        if self._arrays[first.wanted.array].role is Role.SCALAR:
            return last.found == first.found and _is_constant(last.pairing.box, last.found, self._boxes)
        if (
            not isinstance(last.found, Load)
            or may_fault(last.found)
            or loads(first.found)[0].array != last.found.array
        ):
            return False
        choices = itertools.combinations(range(len(last.found.indices)), len(first.wanted.indices))
        return any(all(_lies_along(axes, first, use) for use in uses) for axes in choices)


def _both(found: Expr, wanted: Expr) -> str:
    return f"{text_of(found)} where the intrinsic has {text_of(wanted)}"


def _check_domain(pattern: Box, box: Box) -> None:
    if sorted(pattern.extents) != sorted(box.extents):
        raise ScheduleError(
            f"{box.statement.name} runs over {_described(box)}, but the intrinsic's "
            f"{pattern.statement.name} over {_described(pattern)}{_short_loop_advice(pattern, box)}"
        )
    if (loop := box.partial_loop()) is not None:
        advice = _padding_advice(loop.name, box.extents[box.loops.index(loop)])
        raise ScheduleError(f"some tiles are partial along {loop.name!r}{advice}")


def _described(box: Box) -> str:
    extents = (f"{loop.name} < {extent}" for loop, extent in zip(box.loops, box.extents, strict=True))
    return ", ".join(extents) or "a single point"


def _short_loop_advice(pattern: Box, box: Box) -> str:
    if len(pattern.loops) == len(box.loops):
        for loop, extent, wanted in zip(box.loops, box.extents, pattern.extents, strict=True):
            if extent != wanted:
                return (
                    _padding_advice(loop.name, wanted)
                    if extent < wanted
                    else f"; split {loop.name!r} by {wanted}"
                )
    return ""


def _padding_advice(loop: str, extent: int) -> str:
    whole = loop.removesuffix("_inner")
    before = f'pad("{whole}", {extent}) before it is split, or ' if whole != loop else ""
    return f'; mend that with {before}pad("{loop}", {extent})'


def _same_operator(wanted: Expr, found: Expr) -> bool:
    if isinstance(wanted, Op) and isinstance(found, Op):
        return wanted.name == found.name
    return type(wanted) is type(found) and isinstance(wanted, Cast | Select)


def _same_index(pairing: Pairing, wanted: Expr, found: Expr) -> bool:
    """Whether both are affine, and equal all over every tile."""
    pattern, box = pairing.pattern, pairing.box
    if wanted.dtype is not INDEX or pattern.statement.scope.value(wanted) is None:
        return False
    if box.statement.scope.value(found) is None:
        return False
    steps = list(pattern.steps((wanted,)))
    origin = only_point(pattern.origin((wanted,)).range())
    is_linear = origin is not None and None not in steps
    return (
        is_linear and steps == pairing.steps((found,)) and origin == only_point(box.origin((found,)).range())
    )


def _is_constant(box: Box, expr: Expr, boxes: Sequence[Box]) -> bool:
    """Whether an expression has one value all over a tile."""
    written = {array for each in boxes for array in each.statement.arrays_written}
    if may_fault(expr) or any(load.array in written for load in loads(expr)):
        return False
    if expr.dtype is INDEX and box.statement.scope.value(expr) is not None:
        return all(step == (0,) for step in box.steps((expr,)))
    return all(_is_constant(box, child, boxes) for child in expr.children)


def _lies_along(axes: Sequence[int], first: Use, use: Use) -> bool:
    """Whether the reference is where the intrinsic's is, in a block whose axes are these of the array's."""

    def embedded(vector: Vector | None) -> Vector | None:
        placed = dict(zip(axes, vector or (), strict=False))
        return None if vector is None else tuple(placed.get(n, 0) for n in range(len(use.found.children)))

    wanted = list(map(embedded, use.pairing.pattern.steps(use.wanted.indices)))
    origins = [
        (u.pairing.pattern.origin(u.wanted.indices), u.pairing.box.origin(u.found.children))
        for u in (first, use)
    ]
    distance, actual = (_distance(one, other) for one, other in zip(*origins, strict=True))
    is_linear = distance is not None and None not in wanted
    return is_linear and wanted == use.pairing.steps(use.found.children) and embedded(distance) == actual


def _distance(one: isl.Map, other: isl.Map) -> Vector | None:
    return only_point(one.reverse().apply_range(other).deltas())
