"""Turns a subscript that goes round a short cycle, as `k` does under `k = 1 - k`, into a remainder."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product

from polyopt.model import tree
from polyopt.model.dtypes import INDEX
from polyopt.model.expr import (
    FALSE,
    TRUE,
    Checked,
    Const,
    Expr,
    Load,
    Raising,
    Var,
    const,
    loads,
    op,
    replace_nodes,
    rewrite,
    walk,
)
from polyopt.model.linear import evaluate, simplify
from polyopt.model.polyhedra.affine import SET, value_expr
from polyopt.model.program import Program, Role
from polyopt.model.statement import Statement
from polyopt.model.tree import Loop

LONGEST_CYCLE = 4

State = Mapping[Expr, Expr]  # the numbers that scalars hold


def with_affine_phases(program: Program) -> Program:
    changed: dict[str, Statement] = {}
    conditions = list(program.conditions)
    for loop in () if program.has_control else tree.top_loops(program.order):
        inside = [program.by_name[name] for name in loop.statements]
        if any(len(s.iterators) == 1 and _sets_integers(program, s) for s in inside) and not loop.descending:
            changed |= _rewritten(program, loop, inside, conditions)
    statements = tuple(changed.get(s.name, s) for s in program.statements)
    return (
        replace(program, statements=statements, conditions=tuple(dict.fromkeys(conditions)))
        if changed
        else program
    )


def _sets_integers(program: Program, statement: Statement) -> bool:
    arrays = (program.arrays[target.array] for target in statement.targets)
    return all(a.role is Role.TEMPORARY and a.dtype is INDEX and not a.shape for a in arrays)


def _rewritten(
    program: Program, loop: Loop, inside: Sequence[Statement], conditions: list[Expr]
) -> dict[str, Statement]:
    updates = [s for s in inside if len(s.iterators) == 1 and _sets_integers(program, s)]
    steps = updates[0].domain.reset_tuple_id()
    if steps.n_basic_set() != 1 or not steps.plain_is_equal(steps.remove_divs()):
        return {}
    updates = [s for s in updates if s.guard == TRUE and s.domain.reset_tuple_id().is_equal(steps)]
    state: State = {}
    for name in program.order.statements[: program.order.statements.index(loop.statements[0])]:
        earlier = program.by_name[name]
        state = _after(
            state,
            earlier,
            not earlier.iterators and earlier.guard == TRUE and earlier.domain.plain_is_universe(),
        )
    # Only what the loop's subscripts use need come round again, so a counter beside it does no harm.
    used = {e for s in inside for n in walk(*s.expressions) if isinstance(n, Checked) for e in loads(n.index)}
    while more := {e for s in updates if not used.isdisjoint(s.targets) for e in loads(*s.values)} - used:
        used |= more
    # Any other write may also come before the statements that are printed above it.
    unknown = {target for s in inside if s not in updates for target in s.targets}
    start = {scalar: value for scalar, value in state.items() if scalar in used - unknown}
    seen: dict[str, list[State]] = {s.name: [] for s in inside}
    state = start
    for _ in range(LONGEST_CYCLE if start else 0):
        for statement in inside:
            seen[statement.name].append(state)
            state = _after(state, statement, statement in updates)
            state = {scalar: value for scalar, value in state.items() if scalar not in unknown}
        if start.items() <= state.items():
            step = simplify(Var(loop.name) - value_expr(steps.dim_min(0)))
            users = (
                s
                for s in inside
                if s.domain.project_out(SET, 1, len(s.iterators) - 1).reset_tuple_id().is_subset(steps)
            )
            return {s.name: _with_remainders(s, seen[s.name], step, conditions) for s in users}
    return {}


def _after(state: State, statement: Statement, runs_once: bool) -> State:
    values = (_value(state, value) if runs_once else None for value in statement.values)
    new: dict[Expr, Expr | None] = dict(state)
    new.update(zip(statement.targets, values, strict=True))
    return {scalar: value for scalar, value in new.items() if value is not None and not scalar.children}


def _value(state: State, expr: Expr) -> Const | None:
    known = rewrite(
        replace_nodes(expr, state), lambda node: node.plain if isinstance(node, Raising) else node
    )
    if known.variables or any(isinstance(node, Load) or node.dtype.is_inexact for node in walk(known)):
        return None
    if any(isinstance(node, Const) and abs(node.value) > LONGEST_CYCLE for node in walk(known)):
        return None
    try:
        number = evaluate(known, {})
    except (ArithmeticError, LookupError, ValueError):
        return None
    return const(number, expr.dtype) if abs(number) <= LONGEST_CYCLE else None


def _with_remainders(
    statement: Statement, states: Sequence[State], step: Expr, conditions: list[Expr]
) -> Statement:
    """It adds the `conditions` that the axes are long enough: nothing else tests a slice's or a table's."""
    period = len(states)

    def rule(node: Expr) -> Expr:
        if isinstance(node, Checked) and loads(node.index):
            fits = simplify(op("le", const(period), node.extent))
            if fits == FALSE or loads(fits) or not fits.variables.isdisjoint(statement.iterators):
                return node
            values = [_value(state, node.index) for state in states]
            for sign, offset in product((1, -1), range(period)):
                if values == [const((sign * n + offset) % period) for n in range(period)]:
                    conditions.extend({fits} - {TRUE})
                    return simplify((step * sign + offset) % period)
        return node

    return statement.rewritten(lambda expr: rewrite(expr, rule))
