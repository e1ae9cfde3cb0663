"""Runs an extremum that forgets at each NaN as a true reduction, and again in order if there was one."""

from __future__ import annotations

from dataclasses import replace

from polyopt.errors import IllegalTransform, ScheduleError
from polyopt.model import tree
from polyopt.model.analysis.expansion import loop_values
from polyopt.model.analysis.reductions import as_extremum
from polyopt.model.dtypes import BOOL
from polyopt.model.expr import TRUE, Expr, Op, Select, Var, loads, may_fault, negation, op, select
from polyopt.model.polyhedra.affine import isl_name
from polyopt.model.program import fresh_name
from polyopt.model.statement import Statement
from polyopt.model.tree import Leaf, Loop, Node
from polyopt.schedule.data.staging import (
    Place,
    buffer_name,
    domain_of,
    new_buffer,
    rebuilt,
    require_rewritable,
    users_of,
)
from polyopt.schedule.names import find_statements
from polyopt.schedule.nest import Nest


def speculate(nest: Nest, statement: str) -> Nest:
    """Make a reduction of `m = max(x, m)` on floats, which starts afresh after each NaN.

        for i in range(n):                  for i in range(n):
            m = max(A[i], m)        ->          m = np.maximum(m, A[i])
                                            if np.isnan(m):
                                                for i in range(n):
                                                    m = max(A[i], m)

    The second loop may start from NaN: either it meets one anyway, or the first loop started from one.
    """
    *_, old = find_statements(nest, statement)
    require_rewritable(nest, [old])
    value, path = without_forgetting(old), nest.paths[old.name]
    depth = len(old.targets[0].variables.intersection(old.iterators))
    if (
        value is None
        or depth == len(old.iterators)
        or not old.targets[0].variables.isdisjoint(old.iterators[depth:])
    ):
        raise ScheduleError(
            f"{statement} is no `m = max(x, m)` or `min` of floats, along its innermost loops"
        )
    if loop_values(old, path) != tuple(map(Var, old.iterators)):
        raise ScheduleError(f"the loops round {old.name} have changed; take this step first")
    if nest.strict_fp:
        raise IllegalTransform(f"speculate: {statement} could give the other zero, which strict_fp forbids")
    others = [nest.program.by_name[name] for name in path[depth].statements if name != old.name]
    (state,) = old.targets
    if users_of(others, state.array) or any(other.arrays_written & old.arrays_read for other in others):
        raise IllegalTransform(
            f"speculate: the loop {path[depth].name!r} uses {state.array} or changes its items"
        )

    place, outer = Place(nest, path[:depth]), old.iterators[:depth]
    flag = new_buffer(buffer_name(nest, None, f"{state.array}_is_nan", ["_test"]), BOOL, depth)
    met_nan, name = flag.at(*map(Var, outer)), f"{flag.name}_test"
    domain = domain_of(name, outer, place.iteration(old).range())
    test = Statement(name, outer, domain, (met_nan,), (op("isnan", state),), location=old.location)
    name = fresh_name(f"{old.name}_again", nest.program.names)
    again = replace(
        old, name=name, domain=old.domain.set_tuple_name(isl_name(name)), aliases=(), guard=met_nan
    )
    again = replace(again, values=(select(old.guard, old.values[0], state),))
    loops: Node = Leaf(name)
    for loop, iterator in reversed(list(zip(path, old.iterators, strict=True))[depth:]):
        loops = Loop(loop.name, {name: again.scope.value(Var(iterator))}, loops, loop.descending)
    order = place.surrounding({old.name}, None, tree.sequence([Leaf(test.name), loops]), [test, again])
    program = rebuilt(nest, order, [replace(old, values=(value,), guard=TRUE), test, again], [flag])
    return replace(nest.with_program(program), rare=nest.rare | {name}, copies=nest.copies | {name})


def without_forgetting(statement: Statement) -> Expr | None:
    """If a statement takes its item unless its target is better, the extremum in which NaN wins."""
    if len(statement.targets) != 1 or not statement.targets[0].dtype.is_float:
        return None
    (state,), (value,) = statement.targets, statement.values
    match select(statement.guard, value, state):
        case Op("min" | "max", (item, last)) as extremum if last == state:
            found: Expr | None = extremum
        case Select(keeps, first, item) if first == state:
            found = as_extremum(keeps, state, item, keeps_zero=False)
        case Select(takes, item, last) if last == state:
            found = as_extremum(negation(takes), state, item, keeps_zero=False)
        case _:
            return None
    if not isinstance(found, Op) or found.name not in ("min", "max") or may_fault(*statement.expressions):
        return None
    return (
        None
        if any(read.array == state.array for read in loads(item))
        else op(f"{found.name}imum", state, item)
    )
