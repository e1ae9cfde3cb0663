"""Cuts a loop along rows where a subscript stops wrapping or clamping, if sizes decide how far in that is.

    for i in range(n):                 for i in range(k):
        B[i] = A[i - k]       ->           B[i] = A[n + i - k]
                                       for i in range(k, n):
                                           B[i] = A[i - k]

Such a border may be most of the loop, so each part is optimised. `cpu/peeling.py` takes the narrow ones.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial, reduce

import islpy as isl

from polyopt.auto.analysis.dependence_graph import Carries, carries
from polyopt.auto.analysis.strides import iterators, position, references
from polyopt.auto.cpu.peeling import WIDEST_BORDER, clipped_windows
from polyopt.auto.plan import Plan
from polyopt.codegen.python import expression_text
from polyopt.model import tree
from polyopt.model.analysis.affine_choices import affine_tests, settled
from polyopt.model.expr import Expr, Var, op
from polyopt.model.linear import linear, simplify
from polyopt.model.polyhedra.affine import SET, tuple_map, value_expr
from polyopt.model.statement import Statement
from polyopt.model.tree import Loop

MOST_STATEMENTS = 16


def cut_wide_borders(plan: Plan) -> None:
    for handle, _ in list(tree.loops(plan.nest.order)):
        copies = plan.copies(handle) if len(handle.statements) <= MOST_STATEMENTS else []
        if len(copies) == 1 and plan.finished.isdisjoint(handle.statements):
            _cut(plan, copies[0])


def _cut(plan: Plan, loop: Loop) -> None:
    def cuts() -> set[tuple[Expr, bool]]:
        return {cut for statement in plan.statements(loop) for cut in _cuts(plan, loop, statement)}

    if all(_is_narrow(*cut) for cut in cuts()) or carries(plan, loop) is Carries.DEPENDENCE:
        return
    for name, is_stop in ("max", False), ("min", True):
        points = sorted((point for point, side in cuts() if side == is_stop), key=expression_text)
        at = points and expression_text(simplify(reduce(partial(op, name), points)))
        if at and (parts := plan.partition(loop, at)):
            plan.explain(f"{loop.name}: it is cut at {at}, so that the interior tests nothing")
            loop = plan.loop(parts[-1 if is_stop == loop.descending else 0])


def _is_narrow(point: Expr, is_stop: bool) -> bool:
    form = linear(point)
    return len(form.terms) == is_stop and abs(form.constant) <= WIDEST_BORDER


def _cuts(plan: Plan, loop: Loop, statement: Statement) -> Iterator[tuple[Expr, bool]]:
    """Where the interior starts or, with True, stops."""
    name, arrays = loop.name, plan.nest.program.arrays
    rows = [
        (e.indices[axis], array.shape[axis - array.expanded])
        for e in references(statement)
        if (array := arrays[e.array]).shape and (axis := array.contiguous_axis) is not None
        if axis >= array.expanded and name in e.indices[axis].variables
    ]
    if all(linear(index).terms == {Var(name): 1} for index, _ in rows) or position(
        plan, loop, statement
    ) != Var(name):
        return
    inner = {
        i for other, i in iterators(plan, statement.name).items() if plan.depth(other) > plan.depth(loop)
    }
    targets = (index for t in statement.targets for index in t.indices[-1:])
    if not any(name in index.variables for index in targets):
        return
    tests = affine_tests(statement.rewritten(partial(settled, statement)))
    is_sliding = any(index.variables & inner for index, _ in rows)
    tests += clipped_windows(plan, statement, loop) if is_sliding else []
    lengths = frozenset().union(*(extent.variables for _, extent in rows))
    anywhere = statement.domain.drop_constraints_involving_dims(SET, statement.iterators.index(name), 1)
    anywhere = anywhere.remove_divs() if anywhere.n_basic_set() > 1 else anywhere
    sizes = statement.domain.params().intersect(plan.nest.program.context)
    values = tuple_map(anywhere.intersect_params(sizes), [loop.positions[statement.name]])
    for test in tests:
        if name not in test.variables or test.variables & set(statement.iterators) - inner - {name}:
            continue
        if (holds := statement.scope.where(test)) is None:
            continue
        sides = [side.apply(values).gist_params(sizes) for side in (holds, holds.complement())]
        start = next(filter(None, (_bound(side, is_upper=True) for side in sides)), None)
        stop = next(filter(None, (_bound(side, is_upper=False) for side in sides)), None)
        if start and stop:
            yield (stop, True) if stop.variables & lengths else (simplify(start + 1), False)


def _bound(values: isl.Set, is_upper: bool) -> Expr | None:
    """The greatest or the least of the values, if there is one, and it has one formula."""
    # isl's own tests for a bound only look for a constraint, which a remainder satisfies too.
    one_side = (values.lower_bound_val if is_upper else values.upper_bound_val)(SET, 0, isl.Val(0))
    if values.is_empty() or not one_side.is_bounded():
        return None
    bound = (values.dim_max(0) if is_upper else values.dim_min(0)).coalesce()
    return value_expr(bound) if bound.n_piece() == 1 else None
