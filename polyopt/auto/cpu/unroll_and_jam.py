"""Unrolls an outer loop into the vector loops inside it, where its iterations share what they load."""

from __future__ import annotations

import islpy as isl

from polyopt.auto.analysis.dependence_graph import Carries, carries
from polyopt.auto.analysis.strides import (
    depends_on_outer_loops,
    is_private,
    iterators,
    operations,
    references,
)
from polyopt.auto.plan import Plan
from polyopt.model import tree
from polyopt.model.expr import Expr, Load, Var, loads, substitute
from polyopt.model.linear import simplify
from polyopt.model.polyhedra.affine import IN, OUT, tuple_map
from polyopt.model.tree import Loop, LoopKind
from polyopt.schedule.loops.trip_counts import stride


def _rows_to_jam(plan: Plan, outer: Loop, inner: Loop) -> int:
    """How many iterations of `outer` should share what one iteration of `inner` loads or stores."""
    if any(tree.loops(inner.body)) or not _is_rectangle(plan, outer, inner) or stride(plan.nest, inner) > 1:
        return 1
    rows = 1
    for statement in plan.statements(inner):
        moved = iterators(plan, statement.name)
        if outer in moved and inner in moved:
            used = [e for e in references(statement) if not is_private(plan, e.array, outer)]
            along = [element for element in used if moved[inner] in element.variables]
            # A map from rows to rows is bound by memory, which serves one stream best if the rows are short.
            is_map = not any(target in loads(*statement.values) for target in statement.targets)
            is_map = is_map and not statement.reduction and all(len(t.indices) > 1 for t in statement.targets)
            if not is_map and any(moved[outer] not in element.variables for element in along):
                # A vector times a matrix only waits for memory, which more streams keep busier.
                is_alone = len(inner.statements) == 1 and operations(statement) <= 2
                is_summed = all(moved[outer] not in target.variables for target in statement.targets)
                return 8 if is_alone and is_summed and statement.reduction else 4
            # In three dimensions the rows of other planes would be too many streams.
            # Registers as wide as a cache line gain more by aligning each row on its own.
            is_flat = all(len(element.indices) <= 2 for element in along) and plan.target.vector_bytes < 64
            if is_flat and _recurring(along, moved[outer]) > 1:
                rows = 2
    return rows


def _is_rectangle(plan: Plan, outer: Loop, inner: Loop) -> bool:
    """Whether `inner` has one range all through `outer`, as it may within a block of a triangle."""
    if not depends_on_outer_loops(plan, inner, [outer]):
        return True
    depth = plan.depth(outer)
    for statement in plan.statements(inner):
        positions = (loop.positions[statement.name] for loop in plan.nest.paths[statement.name])
        points = isl.Map.from_range(tuple_map(statement.domain, positions).range())
        points = points.move_dims(IN, 0, OUT, 0, depth)
        rows, columns = points.project_out(OUT, 1, 1), points.project_out(OUT, 0, 1)
        if not rows.flat_range_product(columns).is_subset(points):
            return False
    return True


def _recurring(elements: list[Load], iterator: str) -> int:
    """How many of the references are, in the next iteration, what another is in this one."""

    def shifted(by: int) -> set[Expr]:
        later = {iterator: Var(iterator) + by}
        return {e.with_children(tuple(simplify(substitute(i, later)) for i in e.indices)) for e in elements}

    return len(shifted(0) & shifted(1))


def is_jammed(plan: Plan, loop: Loop) -> bool:
    outer = plan.nest.outer_loops(loop)
    return bool(outer) and _jammed_rows(plan, outer[-1]) > 1


def _jammed_rows(plan: Plan, loop: Loop) -> int:
    inner = tree.top_loops(loop.body)
    work = sum(map(operations, plan.statements(loop)))
    if not inner or work > 16 or (plan.extent(loop) or 8) < 8 or carries(plan, loop) is Carries.DEPENDENCE:
        return 1
    return min(_rows_to_jam(plan, loop, other) for other in inner)


def jam(plan: Plan, loop: Loop) -> Loop:
    """Unroll a loop into the vector loops directly inside it, if that saves loads. Returns the outer loop."""
    inner = tree.top_loops(loop.body)
    if all(other.kind is LoopKind.VECTOR for other in inner) and (rows := _jammed_rows(plan, loop)) > 1:
        rows = plan.choose("jammed rows", rows)
        if halves := plan.unroll_and_jam(loop, rows):
            plan.explain(f"{loop.name}: {rows} iterations share their loads")
            return halves.outer
    return loop
