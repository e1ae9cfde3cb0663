"""Computes once, into a table, the elementary functions that an outer loop would compute in every iteration.

    for h in range(heads):                      for j in range(n):
        for j in range(n):              ->          table[j] = cos(j * step)
            y[h, j] *= cos(j * step)            for h in range(heads): ...  y[h, j] *= table[j]

A value that the innermost loop does not change needs no table: LLVM moves it out.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

from polyopt.auto.analysis.strides import iterators
from polyopt.auto.normalise.names import is_product, keeps_errors, named_values
from polyopt.auto.plan import Plan
from polyopt.codegen.passes.elementary import has_functions
from polyopt.codegen.python import expression_text
from polyopt.model.body import run_of
from polyopt.model.dtypes import BOOL
from polyopt.model.expr import TRUE, Checked, Expr, Load, loads, replace_nodes, walk
from polyopt.model.statement import Statement
from polyopt.model.tree import Loop

FEWEST_REPEATS = 4
UNROLLED = 16  # iterations; a function of so few is folded to constants
MOST_TABLES = 8


@dataclass(frozen=True)
class _Table:
    value: Expr
    at: Loop | None  # it is made anew in each iteration of this loop
    layout: list[Loop]


def tabulate_repeated_values(plan: Plan) -> None:
    if plan.options.tile and has_functions(*(v for s in plan.nest.program.statements for v in s.values)):
        plan.all_or_nothing(_tabulate, plan)


def _tabulate(plan: Plan) -> bool:
    names = named_values(plan)
    wanted = {
        scalar
        for statement in _statements(plan)
        for value in statement.values
        for table in _tables(plan, statement, replace_nodes(value, names))
        for scalar in _scalars_in(value, table.value, names)
    }
    for statement in plan.nest.program.statements[::-1]:  # the scalars that those are computed from
        for target, value in zip(statement.targets, statement.values, strict=True):
            wanted.update(names.keys() & loads(value) if target in wanted else ())
    for scalar in reversed(names):
        if scalar in wanted and not (keeps_errors(plan, scalar.array) and plan.inline(scalar.array)):
            return False
    made = 0
    while made < MOST_TABLES and (table := next(_all_tables(plan), None)):
        text = expression_text(table.value)
        if not plan.precompute(text, at=table.at, layout=table.layout):
            return False
        plan.explain(f"{text} goes in a table, since an outer loop would compute it again and again")
        made += 1
    return made > 0


def _scalars_in(value: Expr, part: Expr, names: dict[Load, Expr]) -> Iterator[Load]:
    """Those that the value reads and that stand for some of `part`."""
    inside = set(walk(part))
    return (scalar for scalar in loads(value) if names.get(scalar) in inside)


def _statements(plan: Plan) -> Iterator[Statement]:
    """A contraction packs its operands by itself."""
    for each in plan.nest.program.statements:
        is_plain = each.guard == TRUE and not (each.pinned or each.name in plan.finished or run_of(each))
        if is_plain and len(each.iterators) > 1 and not (len(each.targets) == 1 and is_product(each)):
            yield each


def _all_tables(plan: Plan) -> Iterator[_Table]:
    return (table for s in _statements(plan) for value in s.values for table in _tables(plan, s, value))


def _tables(plan: Plan, statement: Statement, value: Expr) -> Iterator[_Table]:
    """For the largest parts of the value that are worth one."""
    seen, stack = set(), [value]
    while stack:
        part = stack.pop()
        if part in seen or statement.iterators[-1] not in part.variables or not has_functions(part):
            continue
        seen.add(part)
        if table := _table(plan, statement, part):
            yield table
        else:
            stack += part.children


def _table(plan: Plan, statement: Statement, value: Expr) -> _Table | None:
    if isinstance(value, Load | Checked) or value.dtype is BOOL:
        return None
    if any(element.array in plan.nest.program.arrays_written for element in loads(value)):
        return None
    path, moved = plan.nest.paths[statement.name], iterators(plan, statement.name)
    repeating = [loop for loop in path if loop in moved and moved[loop] not in value.variables]
    repeating = [loop for loop in repeating if plan.extent(loop) != 1]
    if math.prod(plan.extent(loop) or FEWEST_REPEATS for loop in repeating) < FEWEST_REPEATS:
        return None
    depth = path.index(repeating[0])
    layout = [loop for loop in path[depth:] if moved.get(loop) in value.variables]
    if any(loop not in moved and plan.extent(loop) != 1 for loop in path) or not layout:
        return None
    if all((plan.extent(loop) or UNROLLED + 1) <= UNROLLED for loop in layout):
        return None
    if layout[1:]:  # one row is never large beside the arrays that it serves
        count = math.prod(plan.extent(loop) or plan.typical(loop) or math.inf for loop in layout)
        if count * value.dtype.itemsize > plan.target.l2_bytes:
            return None
    return _Table(value, path[depth - 1] if depth else None, layout)
