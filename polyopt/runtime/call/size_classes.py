"""Sorts the calls of a program into classes of size. A class has code of its own, and a guard that admits it.

Short extents are compiled in, with the strides that follow from them, and contiguous axes are collapsed. Long
extents fall into a few coarse ranges, which count only if the optimiser asked about them. A convolution has
all its sizes and strides compiled in, since its rows are then laid end to end in vectors.
"""

from __future__ import annotations

import bisect
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace

from polyopt.model.analysis.affine_lets import without_affine_lets
from polyopt.model.analysis.collapse import collapsed
from polyopt.model.analysis.conditions import stride_of
from polyopt.model.analysis.constant_sizes import (
    with_constant_sizes,
    with_short_sums_plain,
    without_checks,
    without_passed_tests,
)
from polyopt.model.analysis.convolutions import has_convolution, placing_sizes
from polyopt.model.analysis.extents import (
    divided_sizes,
    estimated_work,
    shaping_sizes,
    step_sizes,
    window_sizes,
)
from polyopt.model.analysis.size_cases import cases, in_case
from polyopt.model.budgets.work import OverBudget, allowance, budget
from polyopt.model.expr import (
    FALSE,
    ONE,
    TRUE,
    ZERO,
    Expr,
    Var,
    all_of,
    any_of,
    const,
    negation,
    op,
    substitute,
)
from polyopt.model.linear import evaluate
from polyopt.model.program import Array, Program, Role

LONGEST_CONSTANT, LONGEST_WINDOW = 16, 33
RANGE_ENDS = (96, 768, 6144)
MOST_VARIANTS = 8
LEAST_WORK = 20_000  # statement instances; in a smaller call, the general code loses only microseconds
MOST_SHAPES, LEAST_WORK_OF_SHAPE = 100, 30_000  # the same for convolutions: a network has dozens
_NEVER = 2**63 - 1

Facts = Mapping[str, int]  # a call's sizes and strides


def least_work(variants: int, has_code: bool = True) -> int:
    """The work of a call that is worth another variant. It grows, so sizes that keep changing get few."""
    if not has_code:  # something must be compiled anyway
        return LEAST_WORK // 10
    return int(LEAST_WORK * 3**variants) if variants < MOST_VARIANTS else _NEVER


@dataclass(frozen=True)
class Guard:
    """Code is right for the calls that meet its `needs`, and is the best for those that meet its `wants`."""

    needs: tuple[Expr, ...] = ()
    wants: Expr = TRUE
    work: Expr = ZERO

    def admits(self, facts: Facts, least: int) -> bool:
        is_right = all(evaluate(need, facts) for need in self.needs)
        return is_right and bool(
            min(evaluate(self.work, facts), _NEVER - 1) < least or evaluate(self.wants, facts)
        )


@dataclass(frozen=True)
class SizeClass:
    """What is compiled in. With none of it, this is the general code."""

    is_collapsed: bool = False
    constants: tuple[tuple[str, int], ...] = ()
    strides: tuple[tuple[str, tuple[int, ...]], ...] = ()  # as in `Array`
    ranges: tuple[int, ...] = ()  # that of each size, if the optimiser is told them
    example: Mapping[str, int] = field(default_factory=dict, compare=False)  # the sizes of one such call
    cases: tuple[Expr, ...] = ()  # conditions that settle the program's forks
    is_exact: bool = False  # whether every loop and subscript has constants for its sizes

    @property
    def typical(self) -> Mapping[str, int]:
        return self.example if self.ranges else {}

    def program(self, source: Program, strict_fp: bool) -> Program:
        """The source, as it is for these calls."""
        program = collapsed(source, strict_fp)[0] if self.is_collapsed else source
        program = in_case(program, self.cases) if self.cases else program
        if self.constants:
            program = with_constant_sizes(program, dict(self.constants))
            program = (
                without_passed_tests(without_affine_lets(program))
                if self.is_exact
                else without_checks(program, self.example)
            )
            program = program if strict_fp else with_short_sums_plain(program)
        arrays = {name: replace(program.arrays[name], strides=known) for name, known in self.strides}
        return replace(program, arrays={**program.arrays, **arrays}) if arrays else program


@dataclass(frozen=True)
class _Form:
    """A program, collapsed or not. Its expressions speak of the source's sizes."""

    sizes: Mapping[str, Expr]
    shaping: Mapping[str, int]  # with the greatest value that is compiled in
    arrays: tuple[Array, ...]
    needs: tuple[Expr, ...]
    has_steps: bool = False  # whether a size is the step of an innermost loop through memory

    @staticmethod
    def of(program: Program, source: Program, needs: tuple[Expr, ...] = ()) -> _Form:
        sizes: dict[str, Expr] = {}
        for name in program.sizes:
            sizes[name] = Var(name) if name in source.sizes else substitute(program.derived[name], sizes)
        arrays = tuple(a for a in program.arrays.values() if a.role in (Role.ARGUMENT, Role.OUTPUT))
        windows = window_sizes(program)
        shaping = {n: LONGEST_WINDOW if n in windows else LONGEST_CONSTANT for n in shaping_sizes(program)}
        shaping |= {name: LONGEST_CONSTANT * parts for name, parts in divided_sizes(program).items()}
        return _Form(
            sizes, shaping, arrays, tuple(substitute(e, sizes) for e in needs), bool(step_sizes(program))
        )

    def dense_strides(self, constants: Mapping[str, int]) -> Iterator[tuple[Array, tuple[int, ...]]]:
        """The arrays that have short rows, and their strides if they have no gaps."""
        for array in self.arrays:
            strides, step = [0] * array.rank, 1
            for inner, axis in zip(array.inner_axes, array.inner_axes[1:], strict=False):
                if not array.shape[inner].variables <= constants.keys():
                    break
                step = strides[axis] = step * max(evaluate(array.shape[inner], constants), 0)
            if any(strides) and evaluate(array.shape[array.inner_axes[0]], constants) <= LONGEST_CONSTANT:
                yield array, tuple(strides)

    def actual_strides(self, facts: Facts) -> Iterator[tuple[str, tuple[int, ...]]]:
        for array in self.arrays:
            if array.contiguous_axis is not None and not array.flat and not array.record:
                steps = [max(facts.get(stride_of(array.name, n).name, 0), 0) for n in range(array.rank)]
                steps[array.contiguous_axis] = 0
                yield from [(array.name, tuple(steps))] if any(steps) else ()

    def has_strides(self, array: Array, strides: tuple[int, ...]) -> Expr:
        return all_of(
            *(
                any_of(op("eq", stride_of(array.name, axis), const(step)), op("le", extent, ONE))
                for axis, step in enumerate(strides)
                if step and not array.flat and (extent := substitute(array.shape[axis], self.sizes)) != ONE
            )
        )


@dataclass(frozen=True)
class Classifier:
    """It is plain data, so a process that finds it on disk can choose code without the Program."""

    plain: _Form = field(default_factory=lambda: _Form({}, {}, (), ()))
    collapsed: _Form | None = None
    work: Expr = ZERO
    follows_ranges: bool = False
    cases: tuple[tuple[Expr, ...], ...] = ()
    follows_shapes: bool = False
    placing: tuple[str, ...] = ()  # the sizes that make a shape

    @staticmethod
    def of(program: Program, strict_fp: bool, follows_ranges: bool) -> Classifier:
        with suppress(OverBudget), budget(allowance(len(program.statements))):
            merged, needs = collapsed(program, strict_fp)
            form = _Form.of(merged, program, needs) if needs else None
            return Classifier(
                _Form.of(program, program),
                form,
                estimated_work(program),
                follows_ranges,
                tuple(cases(program)),
                (is_layer := has_convolution(program)),
                placing_sizes(program) if is_layer else (),
            )
        return Classifier()

    def least_work(self, variants: int, has_code: bool) -> int:
        least = least_work(variants, has_code)
        return min(least, LEAST_WORK_OF_SHAPE) if self.follows_shapes and variants < MOST_SHAPES else least

    def classify(self, facts: Facts, least: int) -> SizeClass:
        met = tuple(case for fork in self.cases for case in fork if evaluate(case, facts))
        if self.follows_shapes and min(evaluate(self.work, facts), _NEVER - 1) >= least:
            exact = {name: evaluate(value, facts) for name, value in self.plain.sizes.items()}
            actual = tuple(self.plain.actual_strides(facts))
            return SizeClass(
                False,
                tuple((name, exact[name]) for name in self.placing),
                actual,
                (),
                exact,
                met,
                is_exact=True,
            )
        form = self.collapsed
        if form is None or not all(evaluate(need, facts) for need in form.needs):
            form = self.plain
        sizes = {name: evaluate(value, facts) for name, value in form.sizes.items()}
        constants = {name: sizes[name] for name, most in form.shaping.items() if 1 <= sizes[name] <= most}
        # With no long loop, a small call gains little.
        if len(constants) == len(form.shaping) and not form.has_steps:
            least = max(least, LEAST_WORK)
        if min(evaluate(self.work, facts), _NEVER - 1) < least:
            return SizeClass(form is self.collapsed, cases=met)
        strides = tuple(
            (array.name, steps)
            for array, steps in form.dense_strides(constants)
            if evaluate(form.has_strides(array, steps), facts)
        )
        ranges = tuple(bisect.bisect_left(RANGE_ENDS, size) for size in sizes.values() if self.follows_ranges)
        return SizeClass(form is self.collapsed, tuple(constants.items()), strides, ranges, sizes, met)

    def guard(self, chosen: SizeClass, consulted: Collection[str]) -> Guard:
        """`consulted` has the sizes whose typical values the optimiser asked for."""
        form = self.collapsed if self.collapsed and chosen.is_collapsed else self.plain
        constants, known = dict(chosen.constants), dict(chosen.strides)
        needs = [
            *(op("eq", form.sizes[name], const(n)) for name, n in chosen.constants),
            *form.needs,
            *chosen.cases,
        ]
        if self.follows_shapes:
            needs += (
                form.has_strides(array, known[array.name]) for array in form.arrays if array.name in known
            )
            return Guard(
                tuple(need for need in needs if need != TRUE), TRUE if chosen.is_exact else FALSE, self.work
            )
        short = (_between(form.sizes[n], 1, most) for n, most in form.shaping.items() if n not in constants)
        wants = list(map(negation, short))
        for array, steps in form.dense_strides(constants):
            if array.name in known:
                needs.append(form.has_strides(array, steps))
            elif array.role is Role.ARGUMENT:
                wants.append(negation(form.has_strides(array, steps)))
        if self.collapsed and not chosen.is_collapsed:
            made = {
                stride_of(a.name, n).name for a in form.arrays if a.role is Role.OUTPUT for n in range(a.rank)
            }
            wants.append(negation(all_of(*(e for e in self.collapsed.needs if e.variables.isdisjoint(made)))))
        for name in sorted(form.sizes.keys() & consulted) if self.follows_ranges else ():
            wants.append(_in_range_of(form.sizes[name], chosen.typical.get(name)))
        return Guard(tuple(need for need in needs if need != TRUE), all_of(*wants), self.work)


def _between(size: Expr, low: int, high: int) -> Expr:
    return all_of(op("ge", size, const(low)), op("le", size, const(high)))


def _in_range_of(size: Expr, typical: int | None) -> Expr:
    if typical is None:
        return FALSE
    ends, n = (-_NEVER, *RANGE_ENDS, _NEVER), bisect.bisect_left(RANGE_ENDS, typical)
    return _between(size, ends[n] + 1, ends[n + 1])
