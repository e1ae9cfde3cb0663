"""Proves that the online form raises the errors that the statements which it replaces would raise."""

from __future__ import annotations

from collections.abc import Iterable

from polyopt.errors import IllegalTransform
from polyopt.model.expr import TRUE, Expr, Raising, Select, Var, all_of, loads, op, walk
from polyopt.model.polyhedra.affine import PARAM, isl_name, size_set
from polyopt.model.statement import Statement
from polyopt.schedule.data.online.cascade import Cascade, varying_faults
from polyopt.schedule.data.online.points import Points, instances, where, without


def require_same_faults(cascade: Cascade, removed: Iterable[Statement], usual: Points) -> None:
    """A formula leaves out the values that nothing needs, and those that a choice passes over.

    A block, in turn, may compute a value that a choice of the source passed over.
    """
    has_choices = any(isinstance(node, Select) for node in walk(*cascade.formulas))
    for statement in removed:
        for fault in varying_faults(*statement.expressions):
            if _is_of_weight(cascade, statement, fault):
                continue
            if has_choices and not (cascade.is_of_batch(statement, fault) and _is_certain(statement, fault)):
                raise IllegalTransform(
                    f"online: {statement.name} may raise an error for an item that is masked"
                )
            if not _is_reached(cascade, statement, fault, usual):
                raise IllegalTransform(
                    f"online: {statement.name} may raise an error for an item that is unused"
                )


def _is_of_weight(cascade: Cascade, statement: Statement, fault: Expr) -> bool:
    """If a weight, its logarithm or its quotient by a sum raises for one item, it does for the best."""
    rank, inside = cascade.nest.rank, cascade.inside
    first = min(rank[name] for name in cascade.members if name in inside)
    if not (isinstance(fault, Raising) and statement.name in inside and rank[statement.name] > first):
        return False
    written = {array for each in inside.values() for array in each.arrays_written}
    is_of_results = all(read.array in written or not read.indices for read in loads(fault.args[-1]))
    return fault.name == "exp" or (fault.name in ("div", "log") and is_of_results)


def _is_certain(statement: Statement, fault: Expr) -> bool:
    """Whether no condition of the statement can be what keeps it from raising."""
    choices = (node for node in walk(*statement.expressions) if isinstance(node, Select))
    tests = (node.condition for node in choices if fault in walk(node.then, node.otherwise))
    own = fault.variables.intersection(statement.iterators)
    return statement.guard == TRUE and all(
        size_set(test) is not None and own.isdisjoint(test.variables) for test in tests
    )


def _is_reached(cascade: Cascade, statement: Statement, fault: Expr, usual: Points) -> bool:
    """Whether the formulas have it for all the values of its iterators at which the statement has."""
    outer = statement.iterators[: len(cascade.outer)]
    names = {name: Var(f"${name}") for name in statement.iterators}
    own = [name for name in names if name in fault.variables or name in outer]
    left = without(instances(statement, names), (f"${name}" for name in names if name not in own))
    left = left.intersect(usual)
    kept = {isl_name(name) for name in (*cascade.nest.program.sizes, *(f"${name}" for name in own))}
    for use in cascade.definitions.uses:
        if use.statement.name == statement.name:
            points = use.points.intersect(where(all_of(*(op("eq", names[i], use.values[i]) for i in own))))
            for n in reversed(range(points.dim(PARAM))):
                points = points if points.get_dim_name(PARAM, n) in kept else points.project_out(PARAM, n, 1)
            left = left.subtract(points)
    return bool(left.is_empty())
