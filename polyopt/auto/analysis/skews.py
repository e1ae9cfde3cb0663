"""Skews and shifts that make two loops permutable, from the distances of their dependences."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import islpy as isl

from polyopt.auto.analysis.dependence_graph import Edge, edges
from polyopt.auto.plan import Plan
from polyopt.model.expr import Expr
from polyopt.model.polyhedra.affine import PARAM, SET, tuple_map
from polyopt.model.tree import Loop

STEEPEST_SKEW = 8


def distances(plan: Plan, loop: Loop, points: Mapping[str, Sequence[Expr]]) -> dict[Edge, isl.Set]:
    """How far each dependence inside the loop goes, at any sizes, if each statement is at its point."""
    places = {s.name: tuple_map(s.domain, map(s.scope.value, points[s.name])) for s in plan.statements(loop)}
    found = {}
    for (a, b), pairs in edges(plan, loop.statements, plan.nest.outer_loops(loop)).items():
        deltas = (
            pairs.apply_domain(places[a])
            .apply_range(places[b])
            .deltas()
            .intersect_params(plan.nest.program.context)
        )
        found[a, b] = deltas.project_out(PARAM, 0, deltas.dim(PARAM)).coalesce()
    return {edge: deltas for edge, deltas in found.items() if not deltas.is_empty()}


def least_skew(
    deltas: Mapping[Edge, isl.Set], names: Sequence[str], axis: int = 1, sign: int = 1, least: int = 0
) -> tuple[int, dict[str, int]] | None:
    """A skew, and shifts, such that `skew * x[0] + sign * x[axis] + shift` never falls along a dependence."""
    for skew in range(least, STEEPEST_SKEW + 1):
        gaps = {}
        for edge, each in deltas.items():
            space = isl.LocalSpace.from_space(each.get_space())
            outer, inner = (isl.Aff.var_on_domain(space, SET, n) for n in (0, axis))
            gaps[edge] = each.min_val(outer.scale_val(skew).add(inner.scale_val(sign)))
        if not all(gap.is_int() for gap in gaps.values()):
            continue
        lengths = {edge: int(gap.to_python()) for edge, gap in gaps.items()}
        # Bellman-Ford: shift[sink] >= shift[source] - gap. If that never settles, the skew is too small.
        shifts = dict.fromkeys(names, 0)
        for _ in range(len(names) + 1):
            if all(shifts[b] >= shifts[a] - gap for (a, b), gap in lengths.items()):
                return skew, shifts
            for (a, b), gap in lengths.items():
                shifts[b] = max(shifts[b], shifts[a] - gap)
    return None
