"""The nests inside the bodies of statements, and which of them a step is meant for.

Each affine part of a body is a nest of its own. A step picks one with `within`, or by naming its loops.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

import islpy as isl

from polyopt.errors import ScheduleError
from polyopt.model.analysis.expansion import expand
from polyopt.model.analysis.members import loop_label, why_serial
from polyopt.model.analysis.outlining import outlined
from polyopt.model.analysis.reductions import with_reductions
from polyopt.model.body import AffinePart, Body, Controlled, affine_parts, group_of, run_of
from polyopt.model.budgets.work import reading
from polyopt.model.program import Program, Role
from polyopt.model.statement import Statement, union_map
from polyopt.model.tree import Loop, Node, items
from polyopt.schedule.arguments import Misuse
from polyopt.schedule.names import listed, loop_names, matching_loops, qualified_name, unknown
from polyopt.schedule.nest import Nest
from polyopt.schedule.script import Step
from polyopt.target import Target

WITHIN = "within"
# These give a statement other iterators or a smaller domain, and leave its references what they were.
_KEEP_REFERENCES = ("partition", "reindex")

Route = tuple[str, ...]  # the affine parts that lead to a nest, outermost first


def nest_of(program: Program, strict_fp: bool, target: Target) -> Nest:
    """The program as written, rewritten so that only true data flow limits its order."""
    with reading(program.name, program.location, len(program.statements)):
        working = with_reductions(outlined(program))
    working = expand(working)
    parts = (
        (part for statement in working.statements for part in affine_parts(statement))
        if program.has_control
        else ()
    )
    inner = {part.name: nest_of(part.program, strict_fp, target) for part in parts}
    return Nest(working, working.order, strict_fp, target, inner=inner, source=program)


def nests(nest: Nest, route: Route = ()) -> Iterator[tuple[Route, Nest]]:
    """The nest, and all those inside it."""
    yield route, nest
    for name, inner in nest.inner.items():
        yield from nests(inner, (*route, name))


def nest_at(nest: Nest, route: Route) -> Nest:
    return nest_at(nest.inner[route[0]], route[1:]) if route else nest


def with_nest(nest: Nest, route: Route, new: Nest) -> Nest:
    if not route:
        return new
    return replace(nest, inner={**nest.inner, route[0]: with_nest(nest.inner[route[0]], route[1:], new)})


def aimed_at(step: Step, route: Route) -> Step:
    """A step of an inner nest, as the whole schedule takes it."""
    return (
        replace(step, keywords={**step.keywords, WITHIN: step.keywords.get(WITHIN, route[-1])})
        if route
        else step
    )


@dataclass(frozen=True)
class Placed:
    """A loop of one of the nests, or the header of a loop that may be left early."""

    loop: Loop | Statement
    route: Route
    around: tuple[Loop | Statement, ...]  # across all nests, outermost first


def placed_loops(
    nest: Nest, route: Route = (), around: tuple[Loop | Statement, ...] = ()
) -> Iterator[Placed]:
    """In the order printed. The parts of a partitioned statement share one body, which is listed once."""
    seen: set[Body] = set()

    def in_tree(node: Node, outer: tuple[Loop | Statement, ...]) -> Iterator[Placed]:
        for item in items(node):
            if isinstance(item, Loop):
                yield Placed(item, route, outer)
                yield from in_tree(item.body, (*outer, item))
            elif (run := run_of(nest.program.by_name[item.statements[0]])) and run.body not in seen:
                seen.add(run.body)
                yield from in_body(run.body, outer)

    def in_body(body: Body, outer: tuple[Loop | Statement, ...]) -> Iterator[Placed]:
        for step in body.steps:
            if isinstance(step, AffinePart):
                yield from placed_loops(nest.inner[step.name], (*route, step.name), outer)
            elif isinstance(step, Controlled):
                own = [step.header] if step.header.control and step.header.control.repeats else []
                yield from (Placed(header, route, outer) for header in own)
                for side in step.bodies:
                    yield from in_body(side, (*outer, *own))

    return in_tree(nest.order, around)


def all_loop_names(nest: Nest) -> dict[Loop, str]:
    """For each loop of each nest, in the order printed, the shortest name that means it alone."""
    names = {loop: name for _, each in nests(nest) for loop, name in loop_names(each).items()}
    if not nest.inner:
        return names
    uses = Counter(name for loop in names for name in {loop.name, *loop.aliases})
    loops = (each.loop for each in placed_loops(nest) if isinstance(each.loop, Loop))
    return {loop: names[loop] if uses[loop.name] == 1 else qualified_name(loop) for loop in loops}


def route_of(nest: Nest, arguments: Iterable[object], within: object = None) -> Route:
    """The nest that a step is for: the one with the first loop or statement that it names, or else array."""
    if within is not None:
        routes = {route[-1]: route for route, _ in nests(nest) if route}
        if not isinstance(within, str) or within not in routes:
            known = f"they are {listed(routes)}" if routes else "the program has none"
            raise Misuse(f"no nest inside a loop that data decides is called {within!r}; {known}", routes)
        return routes[within]
    names = list(_names(arguments)) if nest.inner else []
    for has in _has_loop_or_statement, _has_temporary:
        for name in names:
            found = [route for route, each in nests(nest) if has(each, name)]
            found = [route for route in found if _has_own_statement(nest_at(nest, route), name)] or found
            if len(found) > 1 and found[0]:
                choices = [f'within="{route[-1]}"' for route in found]
                raise Misuse(f"the name {name!r} is ambiguous: say {' or '.join(choices)}", choices)
            if found:
                return found[0]
    return ()


def routed(nest: Nest, step: Step) -> tuple[Route, Step]:
    """The nest that a step is for, and the step as that nest takes it."""
    keywords = {key: value for key, value in step.keywords.items() if key != WITHIN}
    route = route_of(nest, (*step.args, *keywords.values()), step.keywords.get(WITHIN))
    return route, replace(step, keywords=keywords)


@contextmanager
def explained_misuse(nest: Nest, route: Route, arguments: Iterable[object]) -> Iterator[None]:
    """Says so if a step fails because it names something that is not in its nest, but is in the program."""
    try:
        yield
    except Misuse as error:
        if any(map(run_of, nest.program.statements)):
            _explain(nest, route, arguments, error)
        raise


def _explain(nest: Nest, route: Route, arguments: Iterable[object], error: Misuse) -> None:
    own, placed = nest_at(nest, route), list(placed_loops(nest))
    for name in (name for name in _names(arguments) if not _has_loop_or_statement(own, name)):
        if any(_has_loop_or_statement(each, name) for _, each in nests(nest)):
            raise ScheduleError(
                f"{name!r} is not in the same nest as the rest of this step: a loop or a bound that data "
                "decides lies between them, and no step reaches across that"
            )
        for each in placed:
            header, source = each.loop, nest_at(nest, each.route).source
            if isinstance(header, Statement) and source and str(name).split(".")[-1] in _names_of(header):
                at = f" at {header.location}" * bool(header.location)
                raise ScheduleError(
                    f"the loop {name}{at} must run in order, since {why_serial(source, header)}; "
                    "the loops round it and inside it can be scheduled"
                )
        if holder := _holder(nest, name):
            raise ScheduleError(
                f"{name} is inside {holder}, whose control flow data decides, and moves only with that"
            )
        if not route and f"there is no loop {name!r}" in str(error):
            raise unknown(f"there is no loop {name!r}", "loops", all_loop_names(nest).values(), str(name))


def _names_of(header: Statement) -> tuple[str, ...]:
    return (header.control.variable, loop_label(header)) if header.control else ()


def _holder(nest: Nest, name: str | Loop) -> str | None:
    """The statement whose body has a statement of this name outside its nests."""
    for _, each in nests(nest):
        for statement in each.program.statements:
            steps = run.body.walk() if (run := run_of(statement)) else ()
            inside = (step.header if isinstance(step, Controlled) else step for step in steps)
            if any(step.name == name for step in inside):
                return statement.name
    return None


def check_bodies(step: str, new: Nest, old: Nest, is_inner: bool) -> None:
    """A step may move a statement that has a body, but not see into it. Inside, it must write no more."""
    if new.program is old.program:
        return
    if step not in (*_KEEP_REFERENCES, "group"):
        before, after = _with_bodies(old), _with_bodies(new)
        for name in (name for name in {**before, **after} if not _is_same(before.get(name), after.get(name))):
            if group_of(before.get(name) or after[name]):
                raise ScheduleError(f"{step}: this would look into the group {name}; take it before `group`")
            raise ScheduleError(
                f"{step}: this would change what {name} reads or writes, and data decides how {name} runs; "
                "apply the step to the loops inside it instead"
            )
    if is_inner and _needs(new.program) != _needs(old.program):
        raise ScheduleError(f"{step}: this puts a condition on the whole call, so take it without `{WITHIN}`")
    if is_inner and not _shared_writes(new.program).is_subset(_shared_writes(old.program)):
        raise ScheduleError(f"{step}: this would write elements that the loops round this nest may be using")


def _needs(program: Program) -> tuple[object, ...]:
    """What a call is tested for, or computes. For an inner nest nothing does so."""
    return program.requirements, program.conditions, program.sizes


def _with_bodies(nest: Nest) -> dict[str, Statement]:
    return {statement.name: statement for statement in nest.program.statements if run_of(statement)}


def _is_same(one: Statement | None, other: Statement | None) -> bool:
    if one is None or other is None or one is other:
        return one is other
    return one.expressions == other.expressions and bool(one.domain.is_equal(other.domain))


def _shared_writes(program: Program) -> isl.UnionSet:
    accesses = (
        access for statement in program.statements for access in statement.accesses if access.is_write
    )
    shared = (each.relation for each in accesses if program.arrays[each.array].role is not Role.TEMPORARY)
    return union_map(shared).range().intersect_params(program.context)


def _names(arguments: Iterable[object]) -> Iterator[str | Loop]:
    for each in arguments:
        if isinstance(each, Mapping | list | tuple):
            yield from _names(each)
        elif isinstance(each, str | Loop):
            yield each


def _has_loop_or_statement(nest: Nest, name: str | Loop) -> bool:
    with suppress(Misuse):
        return bool(matching_loops(nest, name))
    return any(name == each.name or name in each.aliases for each in nest.program.statements)


def _has_own_statement(nest: Nest, name: str | Loop) -> bool:
    """Whether it names a statement, or a loop round one, and not by an alias or by the array written."""
    owner = (name.rpartition(".")[0] or name) if isinstance(name, str) else None
    return owner in nest.paths and _has_loop_or_statement(nest, name)


def _has_temporary(nest: Nest, name: str | Loop) -> bool:
    array = nest.program.arrays.get(name) if isinstance(name, str) else None
    return array is not None and array.role is Role.TEMPORARY
