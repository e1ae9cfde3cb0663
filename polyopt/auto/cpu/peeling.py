"""Peels the few iterations at each end of a loop in which a subscript clamps or wraps, or padding is read."""

from __future__ import annotations

from functools import partial, reduce

import islpy as isl

from polyopt.auto.analysis.strides import iterators, position
from polyopt.auto.plan import Plan
from polyopt.codegen.python import expression_text
from polyopt.model.analysis.affine_choices import affine_tests
from polyopt.model.expr import Const, Expr, Op, Var, const, op, operands
from polyopt.model.linear import linear, simplify
from polyopt.model.polyhedra.affine import set_expr, value_expr
from polyopt.model.statement import Statement
from polyopt.model.tree import Loop

WIDEST_BORDER = 16


def peel_borders(plan: Plan, loop: Loop) -> Loop:
    """Gives the loop over the interior, which is the whole loop if it has no borders."""
    starts: list[Expr] = []
    stops: list[Expr] = []
    for statement in plan.statements(loop):
        iterator = iterators(plan, statement.name).get(loop)
        if iterator and position(plan, loop, statement) == Var(iterator):
            for test in (*affine_tests(statement), *clipped_windows(plan, statement, loop)):
                if iterator in test.variables:
                    _find_border(statement, loop, test, starts, stops)
    for name, cuts in ("max", starts), ("min", stops):
        if cuts and (parts := plan.partition(loop, expression_text(_extreme(name, cuts)))):
            loop = plan.loop(parts[-1 if (name == "max") != loop.descending else 0])
            plan.explain(f"{loop.name}: the border runs apart, so that the interior tests nothing")
    return loop


def clipped_windows(plan: Plan, statement: Statement, loop: Loop) -> list[Expr]:
    """For each bound of the domain that involves a loop inside this one, the test that it is not reached."""
    inner = {
        i for other, i in iterators(plan, statement.name).items() if plan.depth(other) > plan.depth(loop)
    }
    if not inner:
        return []
    bounds = operands(set_expr(statement.domain, [Var(name) for name in statement.iterators]), "and")
    strict = {"ge": "gt", "le": "lt"}
    return [
        op(strict[bound.name], *bound.args)
        if bound.name in strict
        else op("lt", bound.args[0] + 1, bound.args[1])
        for bound in bounds
        if isinstance(bound, Op) and bound.name in ("ge", "le", "lt") and bound.variables & inner
    ]


def _extreme(name: str, cuts: list[Expr]) -> Expr:
    return simplify(reduce(partial(op, name), cuts))


def _find_border(statement: Statement, loop: Loop, test: Expr, starts: list[Expr], stops: list[Expr]) -> None:
    """A border is where the test has one outcome only near zero, or only from some size onwards."""
    values = isl.Map.from_pw_aff(loop.positions[statement.name])
    holds = statement.scope.where(test)
    sides = [
        side.apply(values) for side in (statement.domain.intersect(holds), statement.domain.subtract(holds))
    ]
    if any(side.is_empty() for side in sides):
        return
    for side in sides:
        last = side.dim_max_val(0)
        if last.is_int() and last.to_python() < WIDEST_BORDER:
            starts.append(const(last.to_python() + 1))
            return
    for side in sides:
        firsts = [value_expr(isl.PwAff.from_aff(aff)) for _, aff in side.dim_min(0).get_pieces()]
        near_end = [
            e for e in firsts if not isinstance(e, Const) and abs(linear(e).constant) <= WIDEST_BORDER
        ]
        least = side.dim_min_val(0)
        end = statement.domain.apply(values).dim_max_val(0)
        if least.is_int() and end.is_int() and end.to_python() - least.to_python() < WIDEST_BORDER:
            near_end = [const(least.to_python())]
        if near_end and _is_at_the_end(statement.domain.apply(values), side):
            stops += near_end
            return


def _is_at_the_end(everywhere: isl.Set, side: isl.Set) -> bool:
    """Whether `side` has the last value whenever it has any."""
    return bool(everywhere.lexmax().intersect_params(side.params()).is_subset(side))
