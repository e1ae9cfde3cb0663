"""Schedules the loops round a statement whose control flow depends on data."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import starmap

from polyopt.auto.analysis.dependence_graph import Carries, carries, components
from polyopt.auto.analysis.scratch import oversized_groups
from polyopt.auto.analysis.strides import is_short, iterators, operations
from polyopt.auto.cpu.threads import share_out
from polyopt.auto.plan import Plan, Threads
from polyopt.auto.strategies.picked_rows import is_picked_row, strip_width
from polyopt.auto.strategy import Outcome, Region, Site
from polyopt.codegen.passes.elementary import has_functions
from polyopt.model.body import AffinePart, Body, Controlled, Run, Step, group_of, run_of
from polyopt.model.expr import (
    DIVISIONS,
    SLOW_OPERATIONS,
    Const,
    Expr,
    Load,
    Op,
    Raising,
    Var,
    is_draw,
    loads,
    walk,
)
from polyopt.model.linear import constant_value
from polyopt.model.operators import SLOW
from polyopt.model.program import Role
from polyopt.model.statement import Statement
from polyopt.model.tree import Loop, top_loops

FEWEST_REGISTERS, MOST_REGISTERS = 2, 4  # in a vector
VECTORS_PER_TASK = 2
FEW_ITERATIONS = 8
GATHER_COST = 24  # the operations that vectors must save to pay for one


def has_bodies(plan: Plan, loop: Loop) -> bool:
    """A group has no loops, and is scheduled like any other statement."""
    return any(run_of(each) and not group_of(each) for each in plan.statements(loop))


def separate_recurrences(plan: Plan, loop: Loop) -> None:
    """Distributes a loop, if that lets the statements with bodies run in parallel, or others in lanes."""
    if carries(plan, loop) is not Carries.DEPENDENCE:
        _separate_chains(plan, loop)
        return
    if plan.allows(plan.parallel, loop):
        return
    groups: list[list[str]] = []
    for cycle in components(plan, loop, oversized_groups(plan, loop)):
        is_serial = [carries(plan, loop, part) is Carries.DEPENDENCE for part in (*groups[-1:], cycle)]
        if groups and (all(is_serial) or carries(plan, loop, groups[-1] + cycle) is not Carries.DEPENDENCE):
            groups[-1] += cycle
        else:
            groups.append(cycle)
    free = (group for group in groups if carries(plan, loop, group) is not Carries.DEPENDENCE)
    if any(_gains_apart(plan, loop, plan.statement(name)) for group in free for name in group):
        plan.distribute(loop, groups)


def _separate_chains(plan: Plan, loop: Loop) -> None:
    """An affine recurrence beside a body, such as a bisection, gets a loop of its own, and so gets lanes."""
    affine = (inner for inner in top_loops(loop.body) if not has_bodies(plan, inner))
    if is_short(plan, loop) or not any(carries(plan, inner) is Carries.DEPENDENCE for inner in affine):
        return
    cycles = components(plan, loop, oversized_groups(plan, loop))
    first = next(n for n, cycle in enumerate(cycles) if any(run_of(plan.statement(name)) for name in cycle))
    before, rest = ([name for cycle in part for name in cycle] for part in (cycles[:first], cycles[first:]))
    if any(len(plan.nest.paths[name]) > plan.depth(loop) + 1 for name in before):
        plan.distribute(loop, [before, rest])


def _gains_apart(plan: Plan, loop: Loop, statement: Statement) -> bool:
    """Whether it does enough to pay for the arrays that scalars become. Copying and counting do not."""
    if run := run_of(statement):
        return not all(map(_is_brief, run.body.walk()))
    is_inner = len(plan.nest.paths[statement.name]) > plan.depth(loop) + 1
    arrays = plan.nest.program.arrays
    is_output = any(arrays[name].role is not Role.TEMPORARY for name in statement.arrays_written)
    return is_inner and (is_output or operations(statement) > 1)


def _is_brief(step: Step) -> bool:
    """Whether it is little enough to run while the processor waits for a recurrence."""
    if isinstance(step, AffinePart):
        return False
    if isinstance(step, Statement):
        return operations(step) < SLOW
    if not (step.header.control and step.header.control.repeats):
        return True
    start, *stops = step.header.values
    trips = constant_value(stops[0] - start) if stops else None
    return trips is not None and abs(trips) <= FEW_ITERATIONS


def round_bodies(plan: Plan, site: Site) -> Outcome | None:
    """Threads take the outermost loop that they can. Lanes take the innermost, if its bodies iterate."""
    loop = site.loop
    if not has_bodies(plan, loop):
        return None
    is_free = not site.is_recurrence and not is_short(plan, loop)
    # An inspector can give threads to what looks like a recurrence.
    wants_threads = (
        site.threads is Threads.FREE and not is_short(plan, loop) and plan.allows(plan.parallel, loop)
    )
    if inner := top_loops(loop.body):
        then = (lambda: plan.parallel(loop)) if wants_threads else (lambda: None)
        return Outcome(Region(inner, Threads.TAKEN if wants_threads else site.threads.uncollapsed), then=then)
    lanes = _lanes(plan, loop) if is_free and not _gathers_in_a_row(plan, loop) else 0
    if is_free and (rows := _picked_rows(plan, loop)):
        register = plan.target.lanes(max(row.dtype.working.itemsize for row in rows))
        lanes = strip_width(plan, loop, register, is_masked=True)
    width = lanes and plan.choose("lanes round a loop", lanes)
    if width and plan.allows(plan.vectorize, loop, width):
        vector = share_out(plan, loop, VECTORS_PER_TASK * width) if wants_threads else loop
        plan.explain(
            f"{loop.name}: its iterations run in lanes, until the last of them has left the loop inside"
        )
        plan.vectorize(vector, width)
    elif wants_threads:
        plan.parallel(loop)
    return Outcome()


def _picked_rows(plan: Plan, loop: Loop) -> list[Load]:
    """The rows that data picks and that the loop steps along, if its iterations all take one path."""
    found = []
    for statement in plan.statements(loop):
        run, iterator = run_of(statement), iterators(plan, statement.name).get(loop)
        if run is None or iterator is None:
            continue
        headers = [step.header for step in run.body.walk() if isinstance(step, Controlled)]
        deciding = [expr for header in headers for expr in header.expressions]
        if any(iterator in expr.variables for expr in deciding):
            return []
        if not statement.arrays_written.isdisjoint(element.array for element in loads(*deciding)):
            return []
        elements = loads(*(e for each, _ in _repeated(run.body, in_while=False) for e in each.values))
        found += [element for element in elements if is_picked_row(element, iterator)]
    return found


def _gathers_in_a_row(plan: Plan, loop: Loop) -> bool:
    """Whether the loop is over a sparse row, whose few lanes would each walk through memory alone."""
    for statement in plan.statements(loop):
        run, iterator = run_of(statement), iterators(plan, statement.name).get(loop)
        if run and iterator and not plan.depth(loop):
            repeated = (each for each, _ in _repeated(run.body, in_while=False))
            elements = loads(*(expr for each in repeated for expr in each.expressions))
            gathers = sum(bool(loads(*element.indices)) for element in elements)
            if gathers > 1 and not statement.domain.dim_min(statement.iterators.index(iterator)).is_cst():
                return True
    return False


def _lanes(plan: Plan, loop: Loop) -> int:
    """0 unless the bodies repeat work that suits lanes better than it suits vectors along their own loops."""
    runs = [run for run in map(run_of, plan.statements(loop)) if run]
    repeated = [pair for run in runs for pair in _repeated(run.body, in_while=False)]
    outer = {name for run in runs for name in run.parameters}

    def walks_memory(statement: Statement, in_while: bool) -> bool:
        if not statement.control and any(loads(*target.indices) for target in statement.targets):
            return True
        inner = set(statement.iterators) - outer
        moving = (
            e
            for e in loads(*statement.expressions)
            if e.array in plan.nest.program.arrays and e.variables & inner
        )
        # Lanes can share a table, or be neighbours in a row. A row for each lane would take gathers.
        return any(
            not in_while or (e.variables & outer and not e.indices[-1].variables & outer) for e in moving
        )

    if (
        not repeated
        or any(starmap(walks_memory, repeated))
        or _divides_by_trial([s for s, _ in repeated], outer)
        or _mostly_gathers([s for s, _ in repeated], runs, _set_by_lane(plan, loop))
    ):
        return 0
    parts = list(walk(*(expr for each, _ in repeated for expr in each.expressions)))
    sizes = (part.dtype.real.itemsize for part in parts if isinstance(part, Load) and part.dtype.is_inexact)
    # More registers hide a longer chain of operations, but more lanes wait for the slowest.
    is_slow = any(isinstance(part, Op | Raising) and _is_slow(part) for part in parts)
    registers = MOST_REGISTERS if is_slow and plan.target.vector_registers >= 32 else FEWEST_REGISTERS
    elements = loads(*(value for each, _ in repeated for value in each.values))
    if not is_slow and any(e.indices for e in elements) and all(e.dtype.itemsize == 1 for e in elements):
        return plan.target.lanes(1)
    return registers * plan.target.lanes(max(sizes, default=8))


def _is_slow(operation: Op | Raising) -> bool:
    last = operation.args[-1]
    is_shift = isinstance(last, Const) and last.dtype.is_integer and last.value.bit_count() == 1
    return operation.name in SLOW_OPERATIONS | DIVISIONS and not is_shift


def _repeated(body: Body, in_while: bool) -> Iterator[tuple[Statement, bool]]:
    """The statements in the body's loops, and whether one of the loops round each may be left early."""
    for step in body.steps:
        if isinstance(step, AffinePart):
            yield from ((each, in_while) for each in step.general.statements if in_while or each.iterators)
            continue
        if in_while:
            yield step.header if isinstance(step, Controlled) else step, True
        if isinstance(step, Controlled) and step.header.control:
            for inner in step.bodies:
                yield from _repeated(inner, in_while or step.header.control.repeats)


def _divides_by_trial(statements: list[Statement], outer: set[str]) -> bool:
    """Whether a divisor counts up. Most lanes would be done long before the last, and division is slow."""
    counters: set[Expr] = {Var(name) for each in statements for name in each.iterators if name not in outer}
    counters.update(target for target, _ in _steps(statements))
    parts = walk(*(expr for each in statements for expr in each.expressions))
    divisions = (
        p for p in parts if isinstance(p, Op | Raising) and p.name in DIVISIONS and p.dtype.is_integer
    )
    return any(not counters.isdisjoint(walk(division.args[1])) for division in divisions)


def _steps(statements: list[Statement]) -> Iterator[tuple[Expr, Expr]]:
    """Each variable that is added to, and the amount."""
    for each in statements:
        for target, value in zip(each.targets, each.values, strict=True):
            if isinstance(value, Op | Raising) and value.name == "add" and value.args[0] == target:
                yield target, value.args[1]


def _set_by_lane(plan: Plan, loop: Loop) -> set[str]:
    """The variables that are given a value of their own in each iteration, as by `j = i + 1`."""
    found = set()
    for statement in plan.statements(loop):
        run, iterator = run_of(statement), iterators(plan, statement.name).get(loop)
        steps = run.body.walk() if run else (statement,)
        inner = (step.general.statements if isinstance(step, AffinePart) else (step,) for step in steps)
        for each in (each for some in inner for each in some if isinstance(each, Statement)):
            for target, value in zip(each.targets, each.values, strict=False):
                if iterator in value.variables and target not in loads(value):
                    found.add(target.array)
    return found


def _mostly_gathers(statements: list[Statement], runs: list[Run], set_by_lane: set[str]) -> bool:
    """Whether a light loop gathers several elements, or only those that scalars would run ahead of.

    They do where only the exit waits for an element, and where a counter gives its place. A counter is one
    for all lanes, and so gathers nothing, unless each lane starts it somewhere else.
    """
    steps = (step for run in runs for step in run.body.walk() if isinstance(step, Controlled))
    exits = {step.header.name for step in steps if any(map(_is_break, step.bodies[0].steps))}
    counters = {target for target, amount in _steps(statements) if isinstance(amount, Const)}
    changing = {target for each in statements if not each.control for target in each.targets} - counters
    moving = changing | {each for each in loads(*counters) if each.array in set_by_lane}
    gathers = {
        (each.name, element)
        for each in statements
        for element in loads(*each.values)
        if not moving.isdisjoint(loads(*element.indices))
    }
    count = len({element for _, element in gathers})
    is_idle = count > 2 or all(name in exits or changing.isdisjoint(loads(*e.indices)) for name, e in gathers)
    values = [value for each in statements for value in each.values]
    is_heavy = has_functions(*values) or any(map(is_draw, walk(*values)))
    return is_idle and not is_heavy and sum(map(operations, statements)) < GATHER_COST * count


def _is_break(step: Step) -> bool:
    return isinstance(step, Statement) and step.control is not None
