"""The pairs of statements that may conflict, in classes for which one pair can answer.

Many statements that use one array make quadratically many pairs, but they seldom use it in many ways. Two
pairs are in one class if they use the array alike, share the same loops, have the same positions in them and
stand in the same order. Sets of statements are bit masks, so that a class is found without listing its pairs.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, reduce
from itertools import accumulate, product
from operator import and_, or_

from polyopt.model.analysis.conflicts import may_conflict
from polyopt.model.polyhedra.affine import OUT, isl_name
from polyopt.model.statement import Access, Statement
from polyopt.model.tree import Loop

FEW = 5  # so many users of an array are quicker to pair than to classify

Paths = Mapping[str, tuple[Loop, ...]]  # with the statements in the order printed


@dataclass
class PairClass:
    """The pairs that conflict in `array` as `first` and `second` do. With no array, it is that pair alone."""

    first: Statement
    second: Statement
    array: str | None
    # The number of each first statement, with the mask of its second ones.
    members: list[tuple[int, int]] = field(default_factory=list)

    def pairs(self) -> Iterator[tuple[int, int]]:
        return ((first, second) for first, mask in self.members for second in bits(mask))


def bits(mask: int) -> Iterator[int]:
    while mask:
        yield _lowest(mask)
        mask &= mask - 1


def _lowest(mask: int) -> int:
    return (mask & -mask).bit_length() - 1


def pair_classes(statements: Sequence[Statement], *orders: Paths) -> list[PairClass]:
    """Classes that hold every ordered pair that conflicts. They serve for questions about these orders."""
    users: dict[str, list[int]] = defaultdict(list)
    for n, statement in enumerate(statements):
        for array in statement.arrays_read | statement.arrays_written:
            users[array].append(n)
    sharing: set[tuple[int, int]] = set()
    classes: list[PairClass] = []
    placement = _Placement(statements, orders)
    for array, using in sorted(users.items()):
        writers = [n for n in using if array in statements[n].arrays_written]
        if writers and len(using) > FEW:
            classes += _classes(placement, array, using)
        else:
            sharing |= {(min(pair), max(pair)) for pair in product(writers, using)}
    related = {(a, b) for a, b in sharing if may_conflict(statements[a], statements[b])}
    single = sorted(related | {(b, a) for a, b in related})
    return [PairClass(statements[a], statements[b], None, [(a, 1 << b)]) for a, b in single] + classes


class _Placement:
    """Where the statements stand in each order, in the terms that tell classes apart."""

    def __init__(self, statements: Sequence[Statement], orders: Sequence[Paths]) -> None:
        self.statements, self._orders = statements, orders

    @cached_property
    def positions(self) -> list[Hashable]:
        """Each statement's positions in its loops, without its name."""

        def texts(name: str, path: tuple[Loop, ...]) -> tuple[str, ...]:
            return tuple(str(loop.positions[name]).replace(f"{isl_name(name)}[", "[") for loop in path)

        return [tuple(texts(s.name, paths[s.name]) for paths in self._orders) for s in self.statements]

    @cached_property
    def neighbours(self) -> list[list[tuple[Hashable, int]]]:
        """For each statement, all of them by the innermost loop shared with it, and the side they are on."""
        found: list[list[tuple[Hashable, int]]] = [[((), -1)] for _ in self.statements]
        for paths in self._orders:
            for n, sides in self._sides(paths):
                parts = product(found[n], sides)
                found[n] = [((key, side), both) for (key, a), (side, b) in parts if (both := a & b)]
        return found

    def _sides(self, paths: Paths) -> Iterator[tuple[int, list[tuple[Hashable, int]]]]:
        numbers = {statement.name: n for n, statement in enumerate(self.statements)}
        inside: dict[Loop | None, int] = defaultdict(int)
        for name, n in numbers.items():
            for loop in None, *paths[name]:
                inside[loop] |= 1 << n
        earlier = 0
        for name in filter(numbers.__contains__, paths):
            nearer = 1 << numbers[name]
            sides: list[tuple[Hashable, int]] = [(paths[name], nearer)]
            for loop in *reversed(paths[name]), None:
                ring, nearer = inside[loop] & ~nearer, inside[loop]
                sides += [((loop, "before"), ring & earlier), ((loop, "after"), ring & ~earlier)]
            yield numbers[name], [side for side in sides if side[1]]
            earlier |= 1 << numbers[name]


def _classes(placement: _Placement, array: str, users: list[int]) -> Iterable[PairClass]:
    statements = placement.statements
    kinds: dict[Hashable, int] = {}
    kind = {n: kinds.setdefault((_use(statements[n], array), placement.positions[n]), n) for n in users}
    alike: dict[int, int] = defaultdict(int)
    for n in users:
        alike[kind[n]] |= 1 << n
    accesses = [
        (alike[n], access) for n in alike for access in statements[n].accesses if access.array == array
    ]
    touched = _Boxes(accesses, are_measured=len(alike) > FEW)
    written = _Boxes([each for each in accesses if each[1].is_write], are_measured=len(alike) > FEW)
    partners: dict[int, int] = defaultdict(int)
    for mask, access in accesses:
        partners[_lowest(mask)] |= (touched if access.is_write else written).meeting(access)
    classes: dict[Hashable, PairClass] = {}
    for n in users:
        for side, mask in placement.neighbours[n]:
            left = mask & partners[kind[n]]
            while left:
                other = _lowest(left)
                key = kind[n], kind[other], side
                if key not in classes:
                    classes[key] = PairClass(statements[n], statements[other], array)
                classes[key].members.append((n, left & alike[kind[other]]))
                left &= ~alike[kind[other]]
    return classes.values()


def _use(statement: Statement, array: str) -> Hashable:
    """How a statement uses an array. What a reduction may do depends on all of its state."""
    is_state = statement.reduction is not None and array in statement.arrays_written
    arrays = statement.arrays_written if is_state else {array}
    accesses = frozenset(
        (access.pattern, access.exact or access.reference, access.is_write, statement.accumulates(access))
        for access in statement.accesses
        if access.array in arrays
    )
    return accesses, is_state and (statement.reduction, len(statement.targets), statement.iterators)


class _Boxes:
    """Finds the statements whose accesses may meet an access, by the constant bounds of each subscript."""

    def __init__(self, accesses: list[tuple[int, Access]], are_measured: bool) -> None:
        self._all = reduce(or_, (mask for mask, _ in accesses))
        self._axes = []
        for axis in range(accesses[0][1].relation.dim(OUT) if are_measured else 0):
            lows = sorted((access.box[axis][0], mask) for mask, access in accesses)
            highs = sorted((access.box[axis][1], mask) for mask, access in accesses)
            begun = list(accumulate((mask for _, mask in lows), or_, initial=0))
            unended = list(accumulate((mask for _, mask in reversed(highs)), or_, initial=0))[::-1]
            self._axes.append(([low for low, _ in lows], begun, [high for high, _ in highs], unended))

    def meeting(self, access: Access) -> int:
        along = (
            begun[bisect_right(lows, access.box[axis][1])] & unended[bisect_left(highs, access.box[axis][0])]
            for axis, (lows, begun, highs, unended) in enumerate(self._axes)
        )
        return reduce(and_, along, self._all)
