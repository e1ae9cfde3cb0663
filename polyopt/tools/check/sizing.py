"""Choosing sizes at which a program is in bounds, with loops as long as wanted and arrays no larger."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property, reduce

import islpy as isl

from polyopt.errors import ArgumentError
from polyopt.model.analysis.bounds import overruns
from polyopt.model.analysis.conditions import Assumption, Conditions, derived_if_dense
from polyopt.model.analysis.ranges import LARGEST_OPTIMISED_SIZE
from polyopt.model.expr import ONE, ZERO, Expr, Var, const, negation, op, substitute
from polyopt.model.linear import evaluate
from polyopt.model.polyhedra.affine import PARAM, SET, Scope, fix_sizes, size_names
from polyopt.model.program import Program, Role
from polyopt.model.statement import Statement
from polyopt.schedule.schedule import Schedule
from polyopt.tools.instances import instances, is_fixed

Sizes = dict[str, int]
Given = Mapping[str, int] | int | None  # some sizes by name, or one value for all that lengthen loops

_OFFSET = 2  # for a size that lengthens no loop, such as a start or a shift
_TRIPS = 10  # for the loops of a statement that only data limits
_TABLE = 101  # for an extent that only data-dependent subscripts reach
_MOST_GROWTH = 16  # of all arrays together, when such extents are made longer


class Sizer:
    """`named` are the sizes that the user has fixed."""

    def __init__(self, program: Program, named: Mapping[str, int] | None = None) -> None:
        self.program = program
        self.named = {name: _checked_size(program, name, value) for name, value in (named or {}).items()}

    @cached_property
    def lengths(self) -> tuple[str, ...]:
        """The sizes that make some loop longer as they grow."""
        statements = self.program.statements
        found = {size for s in statements for n in range(len(s.iterators)) for size in self.lengthening(s, n)}
        return tuple(size for size in self.program.sizes if size in found)

    def lengthening(self, statement: Statement, axis: int) -> set[str]:
        """The sizes that give one iterator of a statement more values as they grow."""
        values = statement.domain.remove_divs().project_out(
            SET, axis + 1, len(statement.iterators) - axis - 1
        )
        found = set()
        for piece in values.project_out(SET, 0, axis).remove_divs().get_basic_sets():
            for bound in piece.get_constraints():
                for n, size in enumerate(size_names(piece)):
                    if bound.involves_dims(SET, 0, 1) and bound.get_coefficient_val(PARAM, n).is_pos():
                        found |= self._sources(size)
        return found

    @cached_property
    def derived(self) -> Mapping[str, Expr]:
        return derived_if_dense(self.program)

    def _sources(self, size: str) -> set[str]:
        if size not in self.derived:
            return {size}
        return set().union(*map(self._sources, self.derived[size].variables))

    @cached_property
    def assumptions(self) -> tuple[Expr, ...]:
        """What must hold for optimised code to run."""
        on_sizes = Conditions.of(self.program, self.program).on_sizes
        return tuple(each.condition for each in on_sizes if isinstance(each, Assumption))

    @cached_property
    def _extents(self) -> list[Expr]:
        arrays = self.program.arrays.values()
        shapes = (array.shape for array in arrays if array.role not in (Role.TEMPORARY, Role.RESIZABLE))
        return [extent for shape in shapes for extent in shape]

    @cached_property
    def _conditions(self) -> list[Expr]:
        """The hard constraints of a call, then each soft constraint that keeps them satisfiable."""
        needed = [requirement.condition for requirement in self.program.requirements]
        needed += [op("ge", extent, ZERO) for extent in self._extents]
        needed += [negation(overrun.happens) for overrun in overruns(self.program)]
        needed += [op("eq", Var(size), value) for size, value in self.derived.items()]
        lengths = [op("gt", Var(size), ONE) for size in self.lengths]
        conditions = list(dict.fromkeys(needed))
        feasible = _solutions(conditions, self.named, Scope())
        for preference in dict.fromkeys(
            [*lengths, *(op("ge", e, ONE) for e in self._extents), *self.assumptions]
        ):
            narrower = feasible.intersect(_solutions([preference], self.named, Scope())).coalesce()
            if not narrower.is_empty():
                feasible = narrower
                conditions.append(preference)
        return conditions

    def near(self, wanted: Mapping[str, int] | int) -> Sizes:
        """Every size, with each of `lengths` as near as it can be to what is wanted."""
        targets = dict.fromkeys(self.lengths, wanted) if isinstance(wanted, int) else dict(wanted)
        parameters = {parameter.name: parameter.default for parameter in self.program.parameters}
        bounded = frozenset().union(*(condition.variables for condition in self.assumptions))
        order, least = sorted(targets, key=lambda size: -targets[size]), set()
        for size in sorted(self.program.sizes, key=lambda size: size not in parameters):
            if size not in targets and size not in self.derived:
                is_extent = any(size in extent.variables for extent in self._extents)
                other = (0 if size in bounded else _TABLE) if is_extent else _OFFSET
                targets[size] = other if parameters.get(size) is None else int(parameters[size])
                order.append(size)
                least |= {size} if is_extent and not targets[size] and size not in self.named else set()
        known = dict(self.named)
        try:
            for size in order:
                self._derive(known)
                value = known[size] if size in known else self._nearest(size, targets[size], known)
                if size in least and value <= _OFFSET and self.program.has_control:  # only data reaches far
                    value = self._nearest(size, _TABLE, known)
                known[size] = value
            self._derive(known)
            is_valid = not _solutions(self._conditions, known, Scope()).is_empty()
        except ZeroDivisionError:
            is_valid = False
        if not is_valid:
            raise self._impossible()
        return {size: known[size] for size in self.program.sizes}

    def with_other_tables(self, sizes: Sizes) -> list[Sizes]:
        """The same loops, with the extents that lengthen none as long as the longest loop, or one longer."""
        lengths = {size: sizes[size] for size in self.lengths}
        extents = (size for extent in self._extents for size in sorted(extent.variables))
        tables = [size for size in extents if size not in (*lengths, *self.named, *self.derived)]
        longest, found = max(lengths.values(), default=0), []
        for length in (longest, longest + 1) if tables and lengths else ():
            others = self.near(lengths | dict.fromkeys(tables, length))
            if others != sizes and self.elements(others) <= _MOST_GROWTH * max(self.elements(sizes), 2**16):
                found.append(others)
        return found

    def with_powers_of_two(self, sizes: Sizes) -> list[Sizes]:
        """With each loop shortened to one, if any is not."""
        others = self.near({size: 2 ** (max(sizes[size], 1).bit_length() - 1) for size in self.lengths})
        return [others] * (others != sizes)

    def _derive(self, known: Sizes) -> None:
        for size, value in self.derived.items():
            if value.variables <= known.keys():
                known[size] = evaluate(value, known)

    def _nearest(self, size: str, wanted: int, known: Sizes) -> int:
        scope = Scope("", (size,))
        relevant = [condition for condition in self._conditions if not condition.variables <= known.keys()]
        values = _solutions(relevant, known, scope)
        values = values.project_out(PARAM, 0, values.dim(PARAM))
        above = values.intersect(scope.where(op("ge", Var(size), const(wanted))))
        best = values.lexmax() if above.is_empty() else above.lexmin()
        if best.is_empty():
            raise self._impossible()
        return int(best.sample_point().get_coordinate_val(SET, 0).to_python())

    def _impossible(self) -> ArgumentError:
        program = self.program
        given = f" with {sizes_text(self.named)}" if self.named else ""
        broken = (
            r for r in program.requirements if _solutions([r.condition], self.named, Scope()).is_empty()
        )
        reason = next(
            (r.message.format_map(_Known(self.named)) for r in broken), "an access is out of bounds"
        )
        return ArgumentError(f"no sizes were found at which {program.name} can run{given}: {reason}")

    def work(self, sizes: Sizes) -> int:
        """How many statement instances run. It is a guess where data decides."""
        found = (instances(self.program, statement, sizes) for statement in self.program.statements)
        return sum(count if is_bounded else count * _TRIPS for count, is_bounded in found)

    def elements(self, sizes: Sizes) -> int:
        program = self.program
        shapes = ([e for e in array.shape if is_fixed(e, program)] for array in program.arrays.values())
        return sum(math.prod(max(evaluate(extent, sizes), 0) for extent in shape) for shape in shapes)

    def resolve(self, given: Given, work: int) -> Sizes:
        """The given length, or else the longest loops that run about `work` instances at most."""
        if isinstance(given, int):
            length = _checked_size(self.program, None, given)
            is_degenerate = length < 2  # `near` keeps every loop longer than that
            return Sizer(self.program, dict.fromkeys(self.lengths * is_degenerate, length)).near(length)
        best = self.near(2)
        for length in _round_numbers():
            sizes = self.near(length)
            is_stuck = sizes == best and length > 2**12
            if (
                is_stuck
                or self.work(sizes) > work
                or self.elements(sizes) > max(work // 4, self.elements(best))
            ):
                break
            best = sizes
        return best

    def shown(self, sizes: Mapping[str, int]) -> Sizes:
        """The sizes that the others follow from."""
        parameters = {parameter.name for parameter in self.program.parameters}
        return {size: sizes[size] for size in sizes if size in (*self.lengths, *self.named, *parameters)}


class _Known(dict[str, object]):
    def __missing__(self, name: str) -> str:
        return name


def sizer_for(subject: Program | Schedule, given: Given) -> Sizer:
    """A schedule may take fewer sizes than its source does, as after `specialize`."""
    program = subject.program if isinstance(subject, Schedule) else subject
    if isinstance(subject, Schedule):
        working = subject.nest.program
        program = replace(program, requirements=working.requirements, conditions=working.conditions)
    if not isinstance(given, Mapping | int | None):
        raise ArgumentError(f'sizes must be a number or a mapping such as {{"n": 100}}, not {given!r}')
    return Sizer(program, given if isinstance(given, Mapping) else None)


def sizes_text(sizes: Mapping[str, int]) -> str:
    return ", ".join(f"{name}={value}" for name, value in sizes.items())


def span(statement: Statement, axis: int, sizes: Sizes) -> int:
    """How far apart the first and last values of an iterator are, plus one. It is 0 if data decides."""
    points = fix_sizes(statement.domain, sizes)
    if points.is_empty():
        return 0
    width = points.dim_max_val(axis).sub(points.dim_min_val(axis))
    return int(width.to_python()) + 1 if width.is_int() and width.to_python() < LARGEST_OPTIMISED_SIZE else 0


def _round_numbers() -> Iterator[int]:
    yield from (3, 4, 6, 8)
    for power in range(1, 8):
        yield from (int(leading * 10**power) for leading in (1, 1.5, 2, 3, 5, 7))


def _checked_size(program: Program, name: str | None, value: int) -> int:
    free = [size for size in program.sizes if size not in program.derived]
    if name is not None and name not in free:
        known = f"its sizes are {', '.join(free)}" if free else "all its sizes are constants"
        raise ArgumentError(f"{program.name} has no size {name}; {known}")
    if not hasattr(value, "__index__") or abs(value) >= LARGEST_OPTIMISED_SIZE:
        raise ArgumentError(f"{name or 'a size'} must be a whole number below 2**40, not {value!r}")
    return operator.index(value)


def _solutions(conditions: list[Expr], known: Mapping[str, int], scope: Scope) -> isl.Set:
    """The points that satisfy the conditions, ignoring any that is not affine at the known sizes."""
    values = {name: const(value) for name, value in known.items()}
    sets = (scope.where(substitute(condition, values)) for condition in conditions)
    found = (points for points in sets if points is not None)
    return reduce(lambda one, other: one.intersect(other).coalesce(), found, scope.universe())
