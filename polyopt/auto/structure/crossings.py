"""Cuts a loop where two references to one array cross, as `A[i]` and `A[n - 1 - i]` do in the middle."""

from __future__ import annotations

from functools import reduce

import islpy as isl

from polyopt.auto.analysis.dependence_graph import Carries, carries, edges
from polyopt.auto.analysis.strides import is_short, iterators, references
from polyopt.auto.plan import Plan
from polyopt.codegen.python import expression_text
from polyopt.model.analysis.conflicts import in_order
from polyopt.model.expr import Select, Var, walk
from polyopt.model.linear import simplify, step_along
from polyopt.model.polyhedra.affine import tuple_map, value_expr
from polyopt.model.tree import Loop


def cut_at_crossing(plan: Plan, loop: Loop) -> bool:
    """Whether it has made two loops that carry nothing: every dependence goes from the one to the other."""
    if loop.inner_loops or not _has_opposite_walks(plan, loop) or is_short(plan, loop):
        return False
    outer, lower = plan.nest.outer_loops(loop), []
    for (first, second), pairs in edges(plan, loop.statements, outer).items():
        carried = in_order(pairs, [loop], first, second, False)
        name, points = (second, carried.range()) if loop.descending else (first, carried.domain())
        runs = tuple_map(points, (each.positions[name] for each in outer))
        lower.append(runs.reverse().apply_range(isl.Map.from_pw_aff(loop.positions[name])))
    values = reduce(isl.Map.union, lower).coalesce() if lower else None
    if values is None or values.is_empty() or values.is_single_valued():
        return False
    at = simplify(value_expr(values.dim_max(0), [Var(each.name) for each in outer]) + 1)
    if any(isinstance(node, Select) for node in walk(at)):
        return False
    plan.explain(f"{loop.name}: its references cross at {expression_text(at)}, so each side runs apart")
    parts = plan.partition(loop, expression_text(at)) or ()
    return len(parts) == 2 and all(carries(plan, plan.loop(part)) is not Carries.DEPENDENCE for part in parts)


def _has_opposite_walks(plan: Plan, loop: Loop) -> bool:
    statements = plan.statements(loop)
    walks = {
        (element.array, step > 0)
        for statement in statements
        for element in references(statement)
        for index in element.indices
        if (step := step_along(index, iterators(plan, statement.name).get(loop, "")))
    }
    written = (array for statement in statements for array in statement.arrays_written)
    return any({(array, True), (array, False)} <= walks for array in written)
