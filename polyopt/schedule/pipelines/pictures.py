"""A run of nests as a pipeline: its results, their axes, and the values that could be stages."""

from __future__ import annotations

import copy
import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import NamedTuple

import islpy as isl

from polyopt.model.analysis.bounds import in_bounds
from polyopt.model.expr import Const, Expr, Load, Var, all_of, loads, substitute
from polyopt.model.linear import constant_value, linear, simplify
from polyopt.model.polyhedra.affine import SET, size_set
from polyopt.model.program import Role, fresh_name
from polyopt.model.tree import Node
from polyopt.schedule.data.staging import united
from polyopt.schedule.nest import Nest
from polyopt.schedule.pipelines.formulas import Formula, Use, reachable, uses_in
from polyopt.schedule.pipelines.indices import (
    SHORT_INDEX,
    Sizes,
    Span,
    Unsupported,
    along,
    at,
    hull_of,
    in_large_picture,
    slope,
    where,
)
from polyopt.schedule.pipelines.reading import Reader, element
from polyopt.schedule.pipelines.separation import Separation

# The variables of every stage. Axes in front of the rows that nothing mixes are `$batch0`, `$batch1`, ...
ROW, COLUMN, CHANNEL = "$row", "$column", "$channel"
MIXED = ""  # for a variable that is none of them throughout
MOST_CHANNELS = 4
LONGEST_SHORT_AXIS = 16


class Axis(NamedTuple):
    """How a variable of a formula is used. Its values are `step * variable + phase`."""

    variable: str
    step: int = 1
    phase: int = 0
    rate: Fraction = Fraction(1)  # how far it moves, while the first result moves by one


@dataclass(frozen=True, eq=False)
class Result:
    target: Load
    value: Expr
    spans: Mapping[str, Span]
    rates: Mapping[str, Fraction]


class Pictures:
    def __init__(self, nest: Nest, nests: Sequence[Node]) -> None:
        program = nest.program
        self.statements = [name for each in nests for name in each.statements]
        end, inside = nest.rank[self.statements[-1]], set(self.statements)
        others = [s for s in program.statements if s.name not in inside]
        earlier = {name for name, a in program.arrays.items() if a.role not in (Role.TEMPORARY, Role.OUTPUT)}
        earlier.update(*(s.arrays_written for s in others if nest.rank[s.name] < end))
        self.nest, self.reader = nest, Reader(nest, earlier)
        self.graph = self.reader.graph
        for each in nests:
            try:
                self.reader.read(each)
            except Unsupported as refusal:
                refusal.culprit = each
                raise
        used = {name for s in others for name in s.arrays_read}
        self.written = {
            name: version
            for name, version in self.reader.versions.items()
            if name in used or program.arrays[name].role is not Role.TEMPORARY
        }
        if not self.written:
            raise Unsupported("nothing reads what they write")
        self.values = {name: version.whole for name, version in self.reader.versions.items()}
        self.evaluated, self.required = self.reader.evaluated, self.reader.required
        self.formulas = reachable(map(self.values.__getitem__, self.written))
        for read in loads(*(formula.body for formula in self.formulas)):
            if read.array in self.reader.versions:
                raise Unsupported(f"{read.array} is updated in place")
            if program.arrays[read.array].expanded or program.arrays[read.array].role is Role.RESIZABLE:
                raise Unsupported(f"{read.array} has no fixed shape")
        self.has_elements, self.sizes = self._sizes()
        self._boxes = {name: self._box(name) for name in self.written}
        self._arrange(planes_are_apart=True)
        self._planes_are_apart = self._has_independent_planes()
        if not self._planes_are_apart:
            self._arrange(planes_are_apart=False)

    @cached_property
    def separated(self) -> Pictures:
        """With each separable window as two passes. It is this same object if there is none."""
        axes = {}
        for formula in filter(self.can_store, self.formulas):
            names = {
                axis.variable: name for axis, name in zip(self.axes[formula], formula.variables, strict=True)
            }
            axes[formula] = names[ROW], names[COLUMN]
        new = Separation(self.graph, self.formulas, axes, self.required, self.nest.strict_fp)
        if not new.is_changed:
            return self
        other = copy.copy(self)
        vars(other).pop("stages", None)
        other.values = {name: new.of(value) for name, value in self.values.items()}
        other.required = {use.formula for f in self.required for use in uses_in(new.of(f.use))}
        other.evaluated = {}
        for use, condition in (pair for pairs in self.evaluated.values() for pair in pairs):
            if isinstance(changed := new.of(use), Use):
                other.evaluated.setdefault(changed.formula, []).append((changed, condition))
        other.formulas = reachable(map(other.values.__getitem__, self.written))
        other._arrange(self._planes_are_apart)  # noqa: SLF001
        return other

    def _sizes(self) -> tuple[isl.Set, Sizes]:
        """Only sizes at which something is written matter."""
        program = self.nest.program
        has_elements = united(version.written.params() for version in self.written.values())
        has_elements = has_elements.compute_divs().gist_params(program.context).coalesce()
        if has_elements.n_basic_set() != 1:
            has_elements = isl.Set.from_basic_set(has_elements.remove_divs().simple_hull())
        context = program.context.intersect(has_elements)
        bounds = (fact for fact in map(size_set, in_bounds(program)) if fact is not None)
        for fact in (*self.reader.spellings.facts, *bounds):
            narrower = context.intersect(fact).coalesce()
            context = narrower if narrower.n_basic_set() == 1 else context
        return has_elements, Sizes(program.sizes, context)

    def _box(self, array: str) -> list[Span]:
        written = self.written[array].written.intersect_params(self.sizes.context)
        rank = written.dim(SET)
        spans = [span for axis in range(rank) if (span := hull_of(along(written, axis)))]
        places = element(len(spans))
        box = where([each.name for each in places], all_of(*map(Span.contains, spans, places)))
        if len(spans) < rank or not box.intersect_params(self.sizes.context).is_subset(written):
            raise Unsupported(f"the elements of {array} that are written do not make a rectangle")
        return spans

    def _arrange(self, planes_are_apart: bool) -> None:
        self.results: list[Result] = []
        for name in self.written:
            self.results.append(self._result(name, planes_are_apart))
        batches = [{v: span for v, span in r.spans.items() if is_batch(v)} for r in self.results]
        self.batch = batches[0]
        self._has_one_batch = all(batch == self.batch for batch in batches)
        if not planes_are_apart and not self._has_one_batch:
            raise Unsupported("their results have different leading axes")
        self.mixes_planes = False  # as a stencil in three dimensions does
        self.axes: dict[Formula, tuple[Axis, ...]] = {}
        for result in self.results:
            self._note(
                result.value, {v: Axis(v, rate=result.rates.get(v, Fraction(1))) for v in result.spans}
            )
        for formula in self.formulas:
            if formula in self.axes:
                self._note(formula.body, dict(zip(formula.variables, self.axes[formula], strict=True)))
        self.formulas = [formula for formula in self.formulas if formula in self.axes]

    def _has_independent_planes(self) -> bool:
        pictures = (self.axes[formula] for formula in self.formulas if formula.reads_picture)
        has_all = all(self.batch.keys() <= {axis.variable for axis in axes} for axes in pictures)
        return self._has_one_batch and has_all

    def _result(self, name: str, planes_are_apart: bool) -> Result:
        array, spans = self.nest.program.arrays[name], self._boxes[name]
        lengths = [constant_value(span.high - span.low + 1) or math.inf for span in spans]
        order = [n for n in range(array.rank) if lengths[n] != 1][:: -1 if array.contiguous_axis == 0 else 1]
        long = [n for n in order if lengths[n] > LONGEST_SHORT_AXIS]
        if len(long) < 2 or array.expanded:
            raise Unsupported(f"{name} is no picture: it has fewer than two long axes")
        variables = {long[-2]: ROW, long[-1]: COLUMN}
        leading = order[: order.index(long[-2])]
        channels = [n for n in order if n not in leading and n not in variables]
        if not channels and not planes_are_apart:
            channels = [n for n in leading if lengths[n] <= MOST_CHANNELS][-1:]
        if len(channels) > 1 or any(lengths[n] > MOST_CHANNELS for n in channels):
            raise Unsupported(f"{name} has more than {MOST_CHANNELS} channels")
        variables |= dict.fromkeys(channels, CHANNEL)
        variables |= {n: f"$batch{k}" for k, n in enumerate(n for n in leading if n not in channels)}
        indices = [Var(variables[n]) if n in variables else spans[n].low for n in range(array.rank)]
        places = {place.name: index for place, index in zip(element(array.rank), indices, strict=True)}
        own = {variables[n]: spans[n] for n in order}
        first = self.results[0].spans if self.results else own
        rates = {variable: _ratio(own[variable], first[variable]) for variable in (ROW, COLUMN)}
        return Result(array.at(*indices), at(self.values[name], places), own, rates)

    def _note(self, body: Expr, axes: Mapping[str, Axis]) -> None:
        for use in uses_in(body):
            found = tuple(_axis_of(index, axes) for index in use.indices)
            for index, axis in zip(use.indices, found, strict=True):
                moving = (axes[name].variable for name in index.variables & axes.keys())
                self.mixes_planes |= axis.variable == MIXED and any(map(is_batch, moving))
            self.axes[use.formula] = tuple(map(_joined, found, self.axes.get(use.formula, found)))

    def can_store(self, formula: Formula) -> bool:
        variables = [axis.variable for axis in self.axes[formula]]
        is_plain = MIXED not in variables and len(set(variables)) == len(variables)
        return is_plain and {ROW, COLUMN} <= set(variables) and not formula.body.dtype.is_complex

    def own_use(self, formula: Formula) -> Use:
        """The formula at the variables of its stage."""
        return Use(formula, tuple(Var(axis.variable) * axis.step + axis.phase for axis in self.axes[formula]))

    def place(self, use: Use) -> dict[str, Expr]:
        """The values of its stage's variables that a use stands for."""
        pairs = zip(self.axes[use.formula], use.indices, strict=True)
        return {axis.variable: simplify((index - axis.phase) // axis.step) for axis, index in pairs}

    @cached_property
    def stages(self) -> dict[str, Formula]:
        """The values that may be stored, with producers first: arrays of the source, and what is used twice.

        One that has no name takes that of the array in whose value it first stands, and a number.
        """
        named: dict[Formula, str] = {}
        for name, value in self.values.items():
            if name not in self.written and isinstance(value, Use):
                named.setdefault(value.formula, name)
        bodies = [(r.value, set(r.spans)) for r in self.results]
        bodies += [(formula.body, set(formula.variables)) for formula in self.formulas]
        uses: Counter[Formula] = Counter()
        for body, variables in bodies:
            for use in uses_in(body):
                uses[use.formula] += 1 + _serves_many(use, variables)
        found: dict[str, Formula] = {}
        taken, counts = set(self.nest.program.names), Counter[str]()
        for formula in reversed(self.formulas):
            is_wanted = formula in named or formula in self.required
            if self.can_store(formula) and (is_wanted or (uses[formula] > 1 and formula.reads_picture)):
                counts[formula.owner] += formula not in named
                name = named.get(formula) or fresh_name(f"{formula.owner}_part{counts[formula.owner]}", taken)
                taken.add(name)
                found[name] = formula
        return found


def repeated(pictures: Pictures) -> set[Formula]:
    """The formulas that inlining would compute more than once for an element."""
    places: dict[Formula, set[tuple[object, Use]]] = {}
    found: set[Formula] = set()

    def note(stage: object, body: Expr, variables: Collection[str]) -> None:
        for use in uses_in(body):
            places.setdefault(use.formula, set()).add((stage, use))
            if _serves_many(use, variables):
                found.add(use.formula)

    for result in pictures.results:
        note(result, result.value, result.spans)
    for formula in pictures.formulas:
        (stage, use), *others = places.get(formula) or [(None, None)]
        if (
            others
            or use is None
            or formula in found
            or any(index.size > SHORT_INDEX for index in use.indices)
        ):
            found.add(formula)
            note(formula, formula.body, formula.variables)
        else:
            note(stage, pictures.graph.opened(use), use.variables - pictures.sizes.names)
    return found


def _serves_many(use: Use, variables: Collection[str]) -> bool:
    """Whether it is broadcast or enlarged."""
    slopes = (slope(index, name) for index in use.indices for name in index.variables.intersection(variables))
    return len(use.indices) < len(variables) or any(each < 1 for each in slopes)


def is_batch(variable: str) -> bool:
    return variable.startswith("$batch")


def _ratio(one: Span, other: Span) -> Fraction:
    first, second = (max(in_large_picture(span.high - span.low + 1), 1) for span in (one, other))
    ratio = Fraction(min(round(max(first, second) / min(first, second)), 64))
    return ratio if first > second else 1 / ratio


def _axis_of(index: Expr, axes: Mapping[str, Axis]) -> Axis:
    moving = index.variables & axes.keys()
    if len(moving) != 1:
        return Axis(CHANNEL if isinstance(index, Const) else MIXED)
    (name,) = moving
    outer = axes[name]
    if outer.variable not in (ROW, COLUMN):
        return outer if index == Var(name) or not is_batch(outer.variable) else Axis(MIXED)
    form = linear(substitute(index, {name: Var(name) * outer.step + outer.phase}))
    step, rate = math.gcd(*form.terms.values()) or 1, outer.rate * slope(index, name)
    return Axis(outer.variable if rate else MIXED, step, form.constant % step, rate)


def _joined(one: Axis, other: Axis) -> Axis:
    if (one.variable, one.rate) != (other.variable, other.rate):
        return Axis(MIXED)
    step = math.gcd(one.step, other.step, one.phase - other.phase)
    return one._replace(step=step, phase=one.phase % step)
