"""Chooses the schedules of a region, which has no call whose sizes could be seen."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace

from polyopt.auto.directions import Diamonds, Directions
from polyopt.auto.driver import Options, optimise
from polyopt.auto.strategies.time_tiling import DIAMOND_WIDTH
from polyopt.frontends.c.lowering import Lowered
from polyopt.frontends.c.typical_sizes import typical_sizes
from polyopt.model.analysis.collapse import collapsed
from polyopt.model.analysis.conditions import row_length, stride_of
from polyopt.model.analysis.constant_sizes import with_constant_sizes, with_short_sums_plain, without_checks
from polyopt.model.analysis.extents import (
    estimated_work,
    shaping_sizes,
    step_sizes,
    trip_counts,
    window_sizes,
)
from polyopt.model.expr import ONE, Var, const, loads, op, substitute
from polyopt.model.linear import evaluate, simplify
from polyopt.model.program import Program
from polyopt.runtime.call.size_classes import LEAST_WORK, LONGEST_CONSTANT, LONGEST_WINDOW
from polyopt.runtime.pool.cpus import usable_cores
from polyopt.schedule.schedule import Schedule
from polyopt.target import Target

_USUAL_WINDOW = 3  # taps of a filter over a picture, or its radius
_UNKNOWN_SIZE = 1000  # for an estimate of the work


@dataclass(frozen=True)
class Scheduler:
    options: Options
    sizes: Mapping[str, int] | int | None = None  # the user's: for some names, or for all
    directions: Directions = field(default_factory=Directions)
    least_size: int | None = None  # that the new loops may assume
    cache_bytes: int | None = None
    element_bytes: int | None = None

    def __call__(self, lowered: Lowered) -> list[Schedule]:
        """The last is for any sizes. One before it is for unit steps and the file's short extents."""
        program = self._in_context(lowered)
        named = dict.fromkeys(program.sizes, self.sizes) if isinstance(self.sizes, int) else self.sizes or {}
        given = {
            name: named[name] for name in program.sizes if name in named
        }  # the others are for other nests
        typical = typical_sizes(lowered) | given
        if (
            evaluate(estimated_work(program), dict.fromkeys(program.sizes, _UNKNOWN_SIZE) | typical)
            < LEAST_WORK
        ):
            typical = given  # so small a call is only a test
        windows = window_sizes(program)
        guessed = dict.fromkeys(sorted(_tap_sizes(program) - typical.keys()), _USUAL_WINDOW)
        options = self._for_cache(replace(self.options, sizes=given | guessed, typical=typical), program)
        short = {
            name: typical[name]
            for name in shaping_sizes(program)
            if 1 <= typical.get(name, 0) <= (LONGEST_WINDOW if name in windows else LONGEST_CONSTANT)
        }
        short = dict.fromkeys(sorted(step_sizes(program) - typical.keys()), 1) | short
        # Loops that stay in place use the source's own subscripts, which must keep within their rows.
        is_in_place = lowered.context.unit.source.assumed.is_bare or lowered.context.region.is_inline
        if not (short or self.is_directed or is_in_place) and (
            merged := _collapsed(program, options.strict_fp)
        ):
            return [self._scheduled(merged, replace(options, typical=_with_derived(merged, typical)))]
        general = self._scheduled(program, options)
        if not short or self.is_directed:
            return [general]
        return [self._scheduled(_fixed(program, short, options.strict_fp), options), general]

    @property
    def is_directed(self) -> bool:
        """The optimiser does some of these unasked, and diamonds matter only to a stencil."""
        rest = replace(
            self.directions,
            counts_reads=False,
            splits_index_sets=False,
            fits_cache=False,
            diamonds=Diamonds.FIRST,
        )
        return rest != Directions()

    def _scheduled(self, program: Program, options: Options) -> Schedule:
        if not self.is_directed:
            schedule = optimise(program, options)
            if self.directions.diamonds is Diamonds.FIRST or DIAMOND_WIDTH not in schedule.choices:
                return schedule
        return optimise(program, replace(options, directions=self.directions))

    def _in_context(self, lowered: Lowered) -> Program:
        program = lowered.program
        if self.least_size is None:
            return program
        sizes = (name for name in program.sizes if name in lowered.links.variables)
        bounds = (op("ge", Var(name), const(self.least_size)) for name in sizes)
        return replace(program, conditions=(*program.conditions, *bounds))

    def _for_cache(self, options: Options, program: Program) -> Options:
        """Elements that count for more bytes than they have are as in a smaller cache."""
        if not (self.cache_bytes or self.element_bytes):
            return options
        target = options.target or Target()
        widest = max((each.dtype.itemsize for each in program.arrays.values() if each.shape), default=8)
        room = max((self.cache_bytes or target.l2_bytes) * widest // (self.element_bytes or widest), 1024)
        cores = options.cores or (usable_cores() if target == Target() else None)
        return replace(
            options, target=replace(target, l1_bytes=min(target.l1_bytes, room), l2_bytes=room), cores=cores
        )


def _tap_sizes(program: Program) -> set[str]:
    """The sizes that alone give the lengths of `u` and `v`, in a read such as `image[y + u][x + v]`."""
    found: set[str] = set()
    for statement in program.statements:
        for read in loads(*statement.values):
            depths = (
                [n for n, name in enumerate(statement.iterators) if name in index.variables]
                for index in read.indices
            )
            taps = {pair[1] for pair in depths if len(pair) == 2}
            trips = [trip_counts(statement)[n].variables for n in taps] if len(taps) > 1 else []
            found.update(*(sizes for sizes in trips if len(sizes) == 1))
    return found


def _fixed(program: Program, sizes: Mapping[str, int], strict_fp: bool) -> Program:
    fixed = without_checks(with_constant_sizes(program, sizes))
    fixed = fixed if strict_fp else with_short_sums_plain(fixed)
    tests = (op("eq", Var(name), const(value)) for name, value in sizes.items())
    return replace(fixed, conditions=(*fixed.conditions, *tests))


def _collapsed(program: Program, strict_fp: bool) -> Program | None:
    """With one loop for those that walk through whole rows, since the rows may be short."""
    if any(array.strides or array.record or array.has_row_pointers for array in program.arrays.values()):
        return None
    dense = {name: replace(array, flat=False) for name, array in program.arrays.items()}
    merged, needs = collapsed(replace(program, arrays=dense), strict_fp)
    strides = {stride_of(a.name, n).name: row_length(a, n) for a in dense.values() for n in range(a.rank)}
    tests = [simplify(substitute(need, strides)) for need in needs]
    # The strides of a flat array follow from its shape, so the new shape must give the old ones.
    flat = {name: replace(merged.arrays[name], flat=True) for name, a in program.arrays.items() if a.flat}
    for name, array in flat.items() if tests else ():
        moving = (axis for axis, extent in enumerate(array.shape) if extent != ONE)
        same = (op("eq", row_length(array, axis), row_length(dense[name], axis)) for axis in moving)
        tests += map(simplify, same)
    # Tests that pass at unrelated sizes will pass at the real ones. They are made all the same.
    sample = _with_derived(merged, {name: 101 + 2 * number for number, name in enumerate(program.sizes)})
    if not tests or not all(test.variables <= sample.keys() and evaluate(test, sample) for test in tests):
        return None
    return replace(merged, arrays={**merged.arrays, **flat}, conditions=(*merged.conditions, *tests))


def _with_derived(program: Program, sizes: Mapping[str, int]) -> dict[str, int]:
    known = dict(sizes)
    for name, value in program.derived.items():
        if value.variables <= known.keys():
            with suppress(ZeroDivisionError):
                known[name] = evaluate(value, known)
    return known
