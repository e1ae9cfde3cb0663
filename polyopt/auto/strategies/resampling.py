"""Schedules loops that read each row of a picture at computed columns, as a resize does.

Where a column lies and what it weighs is the same in every row, so tables hold that. The vectors then run
along the row, with as many lanes as one permutation can pick from a window of it.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

from polyopt.auto.analysis.dependence_graph import Carries, carries
from polyopt.auto.analysis.short_nests import LONGEST
from polyopt.auto.analysis.strides import FAR, iterators, references, users
from polyopt.auto.normalise.names import named_values, work
from polyopt.auto.plan import Plan
from polyopt.auto.strategies.general import descend
from polyopt.auto.strategy import Outcome, Site
from polyopt.codegen.ir import always_evaluated
from polyopt.codegen.python import expression_text
from polyopt.model import tree
from polyopt.model.dtypes import BOOL, INDEX
from polyopt.model.expr import (
    TRUE,
    Checked,
    Expr,
    Load,
    Op,
    Raising,
    loads,
    may_fault,
    replace_nodes,
    walk,
)
from polyopt.model.polyhedra.affine import SET
from polyopt.model.statement import Statement
from polyopt.model.tree import Loop

MOST_TABLES = 24
MOST_COPIES = 48  # of a statement, by the short loops round it
_SCALING = frozenset({"floordiv", "truncdiv", "shr"})


def tabulate_coordinates(plan: Plan) -> None:
    """Puts in tables what a resampling nest computes from its column alone, or from its row."""
    if not plan.options.fuse or not any(map(_has_checked_row, plan.nest.program.statements)):
        return
    names = named_values(plan)
    for top in tree.top_loops(plan.nest.order):
        statements = plan.statements(top)
        resolved = (
            (s, replace_nodes(e, names)) for s in statements if _has_checked_row(s) for e in references(s)
        )
        if any(_is_resampled(plan, statement, element) for statement, element in resolved):
            _inline_coordinates(plan, plan.loop(top))
            _tabulate(plan, plan.loop(top))


def _has_checked_row(statement: Statement) -> bool:
    elements = (element for element in references(statement) if len(element.indices) > 1)
    return not statement.pinned and any(
        isinstance(node, Checked) for e in elements for node in walk(*e.indices)
    )


def _long_iterators(plan: Plan, statement: Statement) -> dict[str, Loop]:
    found = iterators(plan, statement.name)
    return {name: loop for loop, name in found.items() if (plan.extent(loop) or FAR) > LONGEST}


def _is_resampled(plan: Plan, statement: Statement, element: Expr) -> bool:
    """Whether one subscript scales the innermost long loop alone, and another follows a loop round it."""
    *outer, column = _long_iterators(plan, statement) or [""]
    for index in element.children:
        if column in index.variables and index.variables.isdisjoint(outer[-1:]) and _scales(index, column):
            return not element.variables.isdisjoint(outer[-1:])
    return False


def _scales(index: Expr, column: str) -> bool:
    """Whether it rounds a quotient or a float, or comes from a table of the columns."""
    if not any(isinstance(node, Checked) for node in walk(index)):
        return False
    return any(
        (isinstance(node, Op | Raising) and node.name in _SCALING)
        or node.dtype.is_float
        or isinstance(node, Load)
        for node in walk(index)
        if column in node.variables
    )


def _inline_coordinates(plan: Plan, top: Loop) -> None:
    """The scalars that follow just one long loop, the last first."""
    names, written = named_values(plan), _written(plan, top)
    for name in reversed(top.statements):
        if (statement := plan.nest.program.by_name.get(name)) is None:
            continue
        long = _long_iterators(plan, statement)
        for target in statement.targets:
            value = names.get(target)
            if (
                value is None
                or len(value.variables & long.keys()) > 1
                or any(e.array in written for e in loads(value))
            ):
                continue
            if target.array in plan.nest.program.arrays and _keeps_errors(plan, target.array):
                plan.inline(target.array)


def _keeps_errors(plan: Plan, array: str) -> bool:
    """Whether a reader would still compute each of the scalar's values, if those can raise an error."""
    first, *later = writers = [user for user in users(plan, array) if array in user.arrays_written]
    if not any(may_fault(*writer.expressions) for writer in writers):
        return True

    def always_reads(user: Statement) -> bool:
        roots = user.values if user.guard == TRUE else (user.guard,)
        return any(isinstance(node, Load) and node.array == array for node in always_evaluated(roots))

    def follows(reader: Statement) -> bool:
        shared, extra = len(first.iterators), len(reader.iterators) - len(first.iterators)
        if not always_reads(reader) or reader.iterators[:shared] != first.iterators:
            return False
        reached = reader.domain.project_out(SET, shared, extra).reset_tuple_id()
        return bool(
            first.domain.intersect_params(plan.nest.program.context).reset_tuple_id().is_subset(reached)
        )

    last = max(plan.nest.rank[writer.name] for writer in writers)
    readers = (user for user in users(plan, array) if plan.nest.rank[user.name] > last)
    return all(map(follows, later)) and any(map(follows, readers))


def _written(plan: Plan, top: Loop) -> frozenset[str]:
    return frozenset().union(*(statement.arrays_written for statement in plan.statements(top)))


def _tabulate(plan: Plan, top: Loop) -> None:
    written = _written(plan, top)
    found = {
        part: at for statement in plan.statements(top) for part, at in _shared_parts(plan, statement, written)
    }
    fills = []
    for part in sorted(found, key=lambda part: -part.size)[:MOST_TABLES]:
        if loops := plan.precompute(expression_text(part), at=found[part]):
            plan.explain(f"{loops[-1].statements[0]} fills a table, whose entries many pixels share")
            fills += [loops[-1]] if found[part] is None else []
    for fill in fills:  # it is too small to be worth threads, or any more thought
        plan.vectorize(fill, plan.target.lanes(INDEX.itemsize))
    plan.finished.update(name for fill in fills for name in fill.statements)


def _shared_parts(
    plan: Plan, statement: Statement, written: frozenset[str]
) -> Iterator[tuple[Expr, Loop | None]]:
    """The largest parts that leave out the row or the column, each with the loop that its table is for."""
    long = _long_iterators(plan, statement)
    if len(long) < 2:
        return
    *_, row, column = long
    moved = {name: loop for loop, name in iterators(plan, statement.name).items()}
    inner = set(statement.iterators) - {
        name for name, loop in moved.items() if plan.depth(loop) < plan.depth(long[row])
    }

    def parts(expr: Expr) -> Iterator[Expr]:
        own = expr.variables & inner
        if not own & {row, column} or (expr.dtype is INDEX and statement.scope.value(expr) is not None):
            return
        is_plain = not any(isinstance(node, Checked) for node in walk(expr)) and expr.dtype is not BOOL
        is_fixed = written.isdisjoint(element.array for element in loads(expr))
        if not {row, column} <= own and is_plain and is_fixed:
            yield from [expr] if work(expr) > 1 else []
        else:
            for child in expr.children:
                yield from parts(child)

    for part in (part for value in statement.values for part in parts(value)):
        around = [loop for name, loop in moved.items() if name in part.variables and name not in inner]
        yield part, around[-1] if around else None


def resample_rows(plan: Plan, site: Site) -> Outcome | None:
    """Vectors along a row whose columns come from tables, with the channels and the taps unrolled."""
    loop, statements = site.loop, plan.statements(site.loop)
    if not any(map(_has_checked_row, statements)) or site.is_recurrence or site.contractions:
        return None
    gathered = {
        element: list(_long_iterators(plan, statement).values())[-1]
        for statement in statements
        for element in references(statement)
        if element not in statement.targets and _is_resampled(plan, statement, element)
    }
    if len(columns := set(gathered.values())) != 1 or not _can_be_lanes(plan, column := columns.pop()):
        return None
    if plan.depth(column) > plan.depth(loop):
        return descend(plan, loop, site.threads)
    if column is not loop or not all(
        plan.unroll(inner) for inner, _ in reversed(list(tree.loops(loop.body)))
    ):
        return None
    plan.explain(f"{loop.name}: its lanes pick their columns from a window of the row")
    lanes = plan.target.lanes(max(4, *(element.dtype.itemsize for element in gathered)))
    return Outcome() if plan.vectorize(loop, lanes) else None


def _can_be_lanes(plan: Plan, column: Loop) -> bool:
    """Whether its pixels are independent, and the loops inside it make little straight code."""
    depth = plan.depth(column) + 1
    paths = (plan.nest.paths[name][depth:] for name in column.statements)
    copies = max(math.prod(plan.extent(inner) or FAR for inner in path) for path in paths)
    return copies <= MOST_COPIES and carries(plan, column) is Carries.NOTHING
