"""Bounds inference for reductions: one on a side of an affine `where` runs only where that side is chosen."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence

import islpy as isl

from polyopt.frontends.compute.nodes import Axis, Result, Stage, stages_in, walk_deep
from polyopt.model.expr import TRUE, Expr, Select
from polyopt.model.polyhedra.affine import PARAM, isl_name, set_expr, size_set


def demand(axes: Sequence[Axis], values: Sequence[Expr]) -> dict[Stage, Expr]:
    """For each stage in the values, the condition on its free axes under which its result is used."""
    stages = {node.stage: None for node in walk_deep(*values) if isinstance(node, Result)}
    used: dict[Stage, isl.Set] = {}
    everywhere: set[Stage] = set()
    conditions: dict[Stage, Expr] = {}

    def note(exprs: Iterable[Expr], bound: Collection[Axis], condition: Expr) -> None:
        for expr in exprs:
            for stage, points in _uses(expr, size_set(condition)):
                if points.plain_is_universe():
                    everywhere.add(stage)
                else:
                    points = without(points & ranges(bound), set(bound) - stage.free_axes)
                    used[stage] = used[stage] | points if stage in used else points

    note(values, axes, TRUE)
    for stage in sorted(stages, key=lambda stage: -stage.height):
        points = isl.Set("{ : }") if stage in everywhere else used[stage].gist(ranges(stage.free_axes))
        conditions[stage] = set_expr(points)
        note(stage.expressions, (*stage.free_axes, *stage.axes), conditions[stage])
    return conditions


def _uses(expr: Expr, points: isl.Set) -> Iterator[tuple[Stage, isl.Set]]:
    if isinstance(expr, Result):
        yield expr.stage, points
    elif stages_in(expr):
        chosen = size_set(expr.condition) if isinstance(expr, Select) else None
        places = (
            [points] * len(expr.children) if chosen is None else [points, points & chosen, points - chosen]
        )
        for child, place in zip(expr.children, places, strict=True):
            yield from _uses(child, place)


def ranges(axes: Iterable[Axis]) -> isl.Set:
    """The points of those axes whose ranges are affine, with the axes as parameters."""
    points = isl.Set("{ : }")
    for axis in axes:
        if (in_range := size_set(axis.in_range)) is not None:
            points &= in_range
    return points


def without(points: isl.Set, axes: Iterable[Axis]) -> isl.Set:
    """The points for which some values of the axes exist."""
    for axis in axes:
        if (position := points.find_dim_by_name(PARAM, isl_name(axis.name))) >= 0:
            points = points.project_out(PARAM, position, 1)
    return points
