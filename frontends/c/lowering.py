"""From a region to a Program."""

from __future__ import annotations

from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache

from polyopt.errors import SourceError
from polyopt.frontends.builder import Builder
from polyopt.frontends.c.bindings import Bindings, Plan
from polyopt.frontends.c.boundary import Boundary, Links
from polyopt.frontends.c.lessons import Lessons
from polyopt.frontends.c.region_context import RegionContext
from polyopt.frontends.c.region_exits import RegionExits
from polyopt.frontends.c.regions import Region, reject_thread_pragmas, token_span
from polyopt.frontends.c.size_limits import reject_large
from polyopt.frontends.c.statements import Statements
from polyopt.frontends.c.sweeps import learn_rows
from polyopt.frontends.c.symbols import Variable
from polyopt.frontends.c.unit import Unit
from polyopt.frontends.c.unknown_macros import reject_doubts
from polyopt.frontends.c.values import as_extremum
from polyopt.frontends.c.wide_counters import with_wide_counters
from polyopt.frontends.delinearize import is_strided, row_lengths
from polyopt.frontends.flat_arrays import with_rows
from polyopt.frontends.inductions import Arithmetic, close_inductions
from polyopt.model.analysis.bounds import steering_sizes
from polyopt.model.analysis.dynamic_values import is_controlled
from polyopt.model.dtypes import DType
from polyopt.model.expr import Checked, Expr, Var, loads, rewrite, walk
from polyopt.model.program import Array, Program
from polyopt.model.tree import Node, restrict, sequence

_WITHIN_INT = (DType.INT8, DType.UINT8, DType.INT16, DType.UINT16, DType.INT32)


@dataclass(frozen=True)
class Lowered:
    program: Program
    links: Links
    context: RegionContext
    exits: RegionExits
    has_closed_forms: bool = False
    stepwise: Callable[[], Lowered] | None = None  # whose program is `program.stepwise()`


def lower_region(
    unit: Unit, region: Region, embedded: bool = False, also_used: Collection[str] = ()
) -> Lowered:
    reject_thread_pragmas(unit, token_span(unit, region))
    reject_large(unit, region.statements)
    context = RegionContext(unit, region, also_used)
    if context.returned is not None and not embedded:
        reject_large(unit, [context.returned])
    if not embedded:  # embedded code tests its guesses when it is compiled
        reject_doubts(context)
    lowered = _with_fallback(context, embedded)
    if not lowered.has_closed_forms:
        return lowered
    stepwise = cache(lambda: _with_fallback(context, embedded, is_stepwise=True))
    program = replace(lowered.program, stepwise=lambda: stepwise().program)
    return replace(lowered, program=program, stepwise=stepwise)


def _with_fallback(context: RegionContext, embedded: bool, is_stepwise: bool = False) -> Lowered:
    lowered, lessons = _settled(context, embedded, assumes=True, is_stepwise=is_stepwise)
    is_flat = any(array.flat for array in lowered.program.arrays.values())
    if not (lowered.program.conditions or is_flat or lowered.has_closed_forms or lessons.needs_fallback):
        return lowered
    fallback = cache(lambda: _settled(context, embedded, assumes=False)[0].program)
    return replace(lowered, program=replace(lowered.program, fallback=fallback))


def _settled(
    context: RegionContext, embedded: bool, assumes: bool, is_stepwise: bool = False
) -> tuple[Lowered, Lessons]:
    """Each pass tells the next what it found: first the shapes of flat arrays, then the integers' roles."""
    plan, lessons = Plan(assumes=assumes, is_stepwise=is_stepwise), Lessons(embedded)
    exits = RegionExits(context, lessons)
    lowered, bindings = _lower_with_stores(context, plan, lessons, exits)
    flat = _row_lengths(bindings, lessons) if assumes else {}
    while learn_rows(lessons, flat):
        lowered, bindings = _lower_with_stores(context, plan, lessons, exits)
        flat = _row_lengths(bindings, lessons)
    if flat:
        plan.row_lengths = flat
        lowered, _ = _lower_with_stores(context, plan, lessons, exits)
    if plain := _plain_integers(lowered, lessons.steering):
        plan.plain = plain
        with suppress(SourceError):  # one of them is an extent of an array that nothing uses
            lowered, _ = _lower_with_stores(context, plan, lessons, exits)
    return lowered, lessons


def _lower_with_stores(
    context: RegionContext, plan: Plan, lessons: Lessons, exits: RegionExits
) -> tuple[Lowered, Bindings]:
    while True:
        known, plan.settled = (len(lessons.mistakes), lessons.has_control), plan.revision
        try:
            lowered, bindings = _lower(context, plan, lessons, exits)
        except SourceError:
            if not plan.is_revised:
                raise
        if plan.is_revised:  # the pass rested on a wrong guess, and so may all that it found
            plan.stored, lessons.mistakes, lessons.has_control = set(), set(), False
            continue
        lessons.has_control |= lowered.program.has_control
        missing = {each for each in bindings.loaded if not _is_float(each)} - plan.stored
        if not missing and known == (len(lessons.mistakes), lessons.has_control):
            return lowered, bindings
        plan.stored |= missing


def _lower(
    context: RegionContext, plan: Plan, lessons: Lessons, exits: RegionExits
) -> tuple[Lowered, Bindings]:
    unit, region, embedded = context.unit, context.region, lessons.is_embedded
    name = region.function.decl.name
    builder = Builder(reserved={str(unit.tokens[n].value) for n in unit.definitions[name]})
    bindings = Bindings(builder, plan)
    lower = Statements(unit, bindings, lessons)
    boundary = Boundary(lower, context, embedded)
    boundary.enter()
    boundary.shape_flat_arrays()
    exits.enter(lower)
    lower.block(exits.statements)
    boundary.leave(exits.returned)
    exits.hand_back(lower, boundary)
    if plan.is_revised:
        raise SourceError("the pass is to be repeated")
    is_closed = (
        plan.assumes and not plan.is_stepwise and close_inductions(builder, _arithmetic(boundary.links))
    )
    program = builder.build(
        name,
        boundary.parameters,
        results=tuple(boundary.results),
        returns_tuple=len(boundary.results) > 1,
        declares_scalar_types=True,
        has_open_extents=embedded,
        location=unit.location(region.function.decl),
    )
    # The builder joins `if (a < b) x = a; else x = b;` into one choice, which may be a min or a max.
    joined = tuple(each.rewritten(lambda expr: rewrite(expr, as_extremum)) for each in program.statements)
    program = with_wide_counters(replace(program, statements=joined))
    counters = [bindings.arrays[each].name for each in context.counters if each in bindings.arrays]
    order = _counters_last(program, counters, boundary.exits)
    program = replace(program, order=order)
    if is_closed:  # subscripts that were data may now be rows and columns
        pointers = {name for name, array in program.arrays.items() if _has_own_extent(array, boundary.links)}
        program = with_rows(program, program.arrays.keys() - pointers, closed_forms=True)
    lessons.needs_fallback |= bindings.copies_in_place or bool(bindings.distinct)
    return Lowered(boundary.finished(program), boundary.links, context, exits, is_closed), bindings


def _arithmetic(links: Links) -> Arithmetic:
    ints = [name for name, variable in links.variables.items() if variable.type.dtype in _WITHIN_INT]
    return Arithmetic(trusts_int32=True, int32_sizes=ints)


def _has_own_extent(array: Array, links: Links) -> bool:
    return array.rank == 1 and isinstance(array.shape[0], Var) and array.shape[0].name in links.extents


def _counters_last(program: Program, counters: list[str], exits: list[str]) -> Node:
    """A counter that matters only after the region gets its value in loops of its own, out of the way."""
    inside = [statement for statement in program.statements if statement.name not in exits]
    written = frozenset().union(*(statement.arrays_written for statement in inside))
    moved: set[str] = set()
    for counter in counters:
        users = [each for each in inside if counter in each.arrays_read | each.arrays_written]
        is_free = not any(is_controlled(program, each) for each in users)
        if is_free and all(
            each.arrays_written == {counter} and written.isdisjoint(each.arrays_read) for each in users
        ):
            moved.update(each.name for each in users)
    groups = {each.name for each in inside} - moved, moved, exits
    return sequence(restrict(program.order, group) for group in groups) if moved else program.order


def _is_float(variable: Variable) -> bool:
    return variable.type.dtype is not None and variable.type.dtype.is_inexact and variable.is_scalar


def _plain_integers(lowered: Lowered, stepping: set[str]) -> set[Variable]:
    program = lowered.program
    exprs: list[Expr] = [*program.derived.values(), *program.conditions]
    exprs += [each.condition for each in program.requirements if each.location]
    # Once the sizes are known `i * stride + j` is affine, so a call can be refused before it writes.
    nodes = (node for statement in program.statements for node in walk(*statement.expressions))
    exprs += [node.index for node in nodes if isinstance(node, Checked) and not loads(node.index)]
    steering = steering_sizes(program).union(stepping, *(expr.variables for expr in exprs))
    given = lowered.links.variables
    return {given[name] for name in program.sizes if name in given and name not in steering}


def _row_lengths(bindings: Bindings, lessons: Lessons) -> dict[Variable, tuple[Expr, ...]]:
    found = {}
    for variable, uses in bindings.flat_uses.items():
        if all(uses):
            exact = [use for use in uses if use]
            lengths = row_lengths(exact)
            # A caller's array may end in the middle of the last stride, and rows must be whole.
            if lessons.is_embedded or not (lessons.gaps.issuperset(lengths) and is_strided(exact, lengths)):
                found[variable] = lengths
    return {variable: lengths for variable, lengths in found.items() if lengths}
