"""Peels the iteration whose scalar is read after the loop, so that the others need not keep theirs."""

from __future__ import annotations

from polyopt.auto.analysis.dependence_graph import Carries, carries
from polyopt.auto.analysis.strides import position, references, users
from polyopt.auto.plan import Plan
from polyopt.codegen.python import expression_text
from polyopt.model.expr import Load
from polyopt.model.linear import simplify
from polyopt.model.program import Array, Role
from polyopt.model.statement import Statement

MOST_STATEMENTS_COPIED = 32
FEW_ITERATIONS = 1024


def peel_last_values(plan: Plan) -> None:
    for array in list(plan.nest.program.arrays.values()):
        if array.role is not Role.TEMPORARY or not array.expanded or array.shape:
            continue
        statements = users(plan, array.name)
        lasts = {
            load
            for statement in statements
            for load in references(statement)
            if load.array == array.name and load.variables.isdisjoint(statement.iterators)
        }
        writers = [statement for statement in statements if array.name in statement.arrays_written]
        if len(lasts) == 1 and writers:
            _peel(plan, array, writers[0], lasts.pop())


def _peel(plan: Plan, array: Array, writer: Statement, last: Load) -> None:
    own = next(target for target in writer.targets if target.array == array.name)
    name = writer.name
    for handle in plan.nest.paths[name]:
        loop = plan.loop(handle, name)
        value, extent = position(plan, loop, plan.statement(name)), plan.extent(loop)
        if value not in own.indices or (extent is not None and extent <= FEW_ITERATIONS):
            continue
        if len(loop.statements) > MOST_STATEMENTS_COPIED or carries(plan, loop) is Carries.DEPENDENCE:
            continue
        point = simplify(last.indices[own.indices.index(value)] + int(loop.descending))
        if plan.partition(loop, expression_text(point)):
            plan.explain(f"{loop.name}: the last iteration runs apart, since its {array.name} is read later")
            name = plan.nest.parts([name])[-1]
