"""Sizes that exercise a schedule: they cross every tile, leave remainders, and use the threads."""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cache, cached_property

import islpy as isl

from polyopt.model.polyhedra.affine import IN
from polyopt.model.statement import Statement
from polyopt.model.tree import Loop, LoopKind
from polyopt.schedule.bodies import nests
from polyopt.schedule.nest import Nest
from polyopt.tools.check.sizing import Sizer, Sizes, span
from polyopt.tools.instances import flat_statements

_SHORTEST = 11
_THREADED_WORK = 4_000_000  # instances; surely enough for a parallel loop to use its threads
_MOST_ROUNDS = 6
_MOST_ELEMENTS = 30_000_000


@dataclass(frozen=True)
class _Tile:
    """An iterator that the schedule takes `length` values at a time."""

    statement: Statement
    axis: int
    length: int
    sizes: frozenset[str]  # those that lengthen the iterator


class Coverage:
    def __init__(self, nest: Nest, sizer: Sizer) -> None:
        self._sizer = sizer
        inside = [each for _, each in nests(nest)]
        self._is_threaded = any(loop.kind is LoopKind.PARALLEL for each in inside for loop in each.loops)
        lifted = {statement.name: statement for statement in flat_statements(nest)}
        self._tiles = []

        @cache
        def longest(sizes: frozenset[str]) -> Sizes:
            return sizer.near(
                {size: _MOST_ELEMENTS if size in sizes else _SHORTEST for size in sizer.lengths}
            )

        for each, name, path in ((one, *item) for one in inside for item in one.paths.items()):
            own = each.program.by_name[name]
            statement = own if each is nest else lifted.get(name, own)
            outer = len(statement.iterators) - len(own.iterators)
            for axis in range(outer, len(statement.iterators)):
                length = max(itertools.chain([1], *(_periods(loop, name, axis - outer) for loop in path)))
                sizes = sizer.lengthening(statement, axis).intersection(sizer.lengths) - sizer.named.keys()
                if sizes and span(statement, axis, longest(frozenset(sizes))) > length:
                    self._tiles.append(_Tile(statement, axis, length, frozenset(sizes)))

    def rounds(self, small_work: int, large_work: int) -> list[Sizes]:
        """Small sizes, then as many larger ones as it takes. Where all the tiles together would be more than
        `large_work` statement instances, one size at a time is long.
        """
        rounds = [self._within(small_work)]
        if self._uncrossed(rounds) or (self._is_threaded and self._sizer.work(rounds[0]) < _THREADED_WORK):
            everything = self._within(large_work, self._crossing.keys())
            rounds += [everything] * self._is_affordable(everything, large_work)
        for size in self._crossing:
            if len(rounds) < _MOST_ROUNDS and any(size in tile.sizes for tile in self._uncrossed(rounds)):
                sizes = self._within(large_work // 8, {size})
                rounds += [sizes] * self._is_affordable(sizes, large_work)
        if len(rounds) == 1 and self._uncrossed(rounds):
            rounds.append(self._within(large_work))
        return [sizes for n, sizes in enumerate(rounds) if sizes not in rounds[:n]]

    def _within(self, work: int, kept: Collection[str] = ()) -> Sizes:
        """Sizes that cross the tiles, with all but the `kept` ones shortened until they are affordable."""
        wanted = self._crossing
        sizes = self._primes_near(wanted)
        while self._is_threaded and self._sizer.work(sizes) < _THREADED_WORK <= work:
            wanted = {size: 3 * length // 2 for size, length in wanted.items()}
            previous, sizes = sizes, self._primes_near(wanted)
            if sizes == previous or self._sizer.elements(sizes) > _MOST_ELEMENTS // 4:
                break
        while not self._is_affordable(sizes, work):
            longest = max((length for size, length in wanted.items() if size not in kept), default=0)
            if longest <= 2:
                break
            wanted = {size: n if size in kept else min(n, 3 * longest // 4) for size, n in wanted.items()}
            sizes = self._primes_near(wanted)
        return sizes

    def equal_sizes(self, like: Sizes) -> Sizes:
        """About as much work with all loops equally long: some methods need no more columns than rows."""
        return self._sizer.resolve(None, self._sizer.work(like))

    def _is_affordable(self, sizes: Sizes, work: int) -> bool:
        return self._sizer.elements(sizes) <= _MOST_ELEMENTS and self._sizer.work(sizes) <= work

    def _uncrossed(self, rounds: list[Sizes]) -> list[_Tile]:
        tiles = (tile for tile in self._tiles if tile.length > 1)
        return [t for t in tiles if all(span(t.statement, t.axis, sizes) <= t.length for sizes in rounds)]

    def uncrossed(self, rounds: list[Sizes]) -> list[str]:
        """The iterators that stay within one tile, though other sizes would take them further."""
        return list(
            dict.fromkeys(f"{t.statement.iterators[t.axis]} ({t.length})" for t in self._uncrossed(rounds))
        )

    @cached_property
    def _crossing(self) -> dict[str, int]:
        """Sizes at which each iterator spans more than a tile. A bound like `n - w` needs several steps."""
        wanted = dict.fromkeys(self._sizer.lengths, _SHORTEST)
        for _ in range(4):
            sizes, longer = self._sizer.near(wanted), dict(wanted)
            for tile in self._tiles:
                enough = max(tile.length + min(tile.length, 32) + 3, _SHORTEST // 2)
                missing = enough - span(tile.statement, tile.axis, sizes)
                longer |= {size: max(longer[size], wanted[size] + missing) for size in tile.sizes}
            if longer == wanted:
                break
            wanted = longer
        return wanted

    def _primes_near(self, wanted: dict[str, int]) -> Sizes:
        """A prime leaves a remainder in every tile, and distinct sizes expose a mix-up of two."""
        chosen: dict[str, int] = {}
        for size, length in wanted.items():
            taken = chosen.values() if length >= _SHORTEST else ()
            chosen[size] = next(n for n in itertools.count(length) if _is_prime(n) and n not in taken)
        return self._sizer.near(chosen)


def _is_prime(n: int) -> bool:
    return n > 1 and all(n % factor for factor in range(2, math.isqrt(n) + 1))


def _periods(loop: Loop, statement: str, axis: int) -> Iterator[int]:
    """How many values of the iterator make one step, or one vector, of the loop."""
    for _, position in loop.positions[statement].get_pieces():
        if position.involves_dims(IN, axis, 1):
            yield loop.width
        for n in range(position.dim(isl.dim_type.div)):
            quotient = position.get_div(n)
            rate = quotient.get_coefficient_val(IN, axis).abs()
            if not rate.is_zero():
                yield rate.inv().ceil().to_python() * max(loop.width, 1)
