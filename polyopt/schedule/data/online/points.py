"""Sets of values of named variables, and what an expression comes to on such a set.

Every variable is a parameter to isl, which then matches them by name.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TypeAlias

import islpy as isl
import numpy as np

from polyopt.model.dtypes import BOOL
from polyopt.model.expr import (
    FALSE,
    TRUE,
    Cast,
    Const,
    Expr,
    Op,
    Select,
    Var,
    all_of,
    any_of,
    const,
    negation,
    select,
    substitute,
)
from polyopt.model.polyhedra.affine import PARAM, SET, isl_name, set_expr, size_set
from polyopt.model.statement import Statement
from polyopt.schedule.data.identities import folded
from polyopt.schedule.data.staging import domain_of

Points: TypeAlias = isl.Set


def where(condition: Expr) -> Points:
    points = size_set(condition)
    assert points is not None, condition
    return points


def instances(statement: Statement, values: Mapping[str, Expr]) -> Points:
    """Where these values of its iterators are an instance of the statement."""
    return where(membership(statement.domain, statement.iterators, values))


def membership(domain: isl.Set, iterators: Sequence[str], values: Mapping[str, Expr]) -> Expr:
    return substitute(set_expr(domain, [*map(Var, iterators)]), values)


def without(points: Points, names: Iterable[str]) -> Points:
    """The values of the other variables."""
    for name in names:
        if (position := points.find_dim_by_name(PARAM, isl_name(name))) >= 0:
            points = points.project_out(PARAM, position, 1)
    return points.coalesce()


def as_domain(points: Points, name: str, iterators: Sequence[str]) -> isl.Set:
    result = isl.Set.from_params(points)
    for n, iterator in enumerate(iterators):
        position = result.find_dim_by_name(PARAM, isl_name(iterator))
        result = result.add_dims(SET, 1) if position < 0 else result.move_dims(SET, n, PARAM, position, 1)
    return domain_of(name, iterators, result.coalesce().remove_redundancies().drop_unused_params())


def choice(
    condition: Expr, then: Callable[[Points], Expr], otherwise: Callable[[Points], Expr], points: Points
) -> Expr:
    """A choice between sides that are each made for the points that reach them, if any do."""
    holds = size_set(condition)
    if holds is None:
        return select(condition, then(points), otherwise(points))
    if points.is_subset(holds):
        return then(points)
    if points.is_disjoint(holds):
        return otherwise(points)
    sides = then(points.intersect(holds)), otherwise(points.subtract(holds))
    return select(set_expr(holds.gist(points)), *sides)


def settled(expr: Expr, points: Points) -> Expr:
    """The expression without the choices that the points decide."""
    if isinstance(expr, Select):
        condition, then, otherwise = settled(expr.condition, points), expr.then, expr.otherwise
        return choice(condition, lambda at: settled(then, at), lambda at: settled(otherwise, at), points)
    if expr.dtype is BOOL and (holds := size_set(expr)) is not None:
        return TRUE if points.is_subset(holds) else FALSE if points.is_disjoint(holds) else expr
    return tidied(expr.with_children(tuple(settled(child, points) for child in expr.children)))


def readings(expr: Expr, points: Points, is_part: Callable[[Expr], bool]) -> Iterator[tuple[Expr, Points]]:
    """The outermost parts of a kind, each with the points at which it may be evaluated."""
    if is_part(expr):
        yield expr, points
    elif isinstance(expr, Select) and (holds := size_set(expr.condition)) is not None:
        yield from readings(expr.then, points.intersect(holds), is_part)
        yield from readings(expr.otherwise, points.subtract(holds), is_part)
    else:
        for child in dict.fromkeys(expr.children):
            yield from readings(child, points, is_part)


def renamed(points: Points, values: Mapping[str, Expr]) -> Points:
    return where(substitute(set_expr(points), values))


def tidied(node: Expr) -> Expr:
    """Arithmetic on constants is done, and that on a mask of constants gives another such mask."""
    match node:
        case Op("and" | "or" as name, args) if node.dtype is BOOL:
            return all_of(*args) if name == "and" else any_of(*args)
        case Op("invert", (inner,)) if node.dtype is BOOL:
            return negation(inner)
        case Cast(truth) if truth.dtype is BOOL and size_set(truth) is not None:
            return select(truth, const(1, node.dtype), const(0, node.dtype))
        case Op() | Cast():
            masks = [child for child in node.children if not isinstance(child, Const)]
            if not masks:
                with np.errstate(all="ignore"):
                    value = folded(node)
                return node if value is None else const(value, node.dtype)
            if len(masks) == 1 and isinstance(mask := masks[0], Select) and _is_mask(mask):
                sides = (
                    node.with_children(tuple(side if child is mask else child for child in node.children))
                    for side in (mask.then, mask.otherwise)
                )
                return select(mask.condition, *map(tidied, sides))
    match node:
        case Op("add" | "sub", (value, Const(0))) | Op("add", (Const(0), value)) if node.dtype.is_float:
            return value
        case Op("mul" | "div", (value, Const(1))) | Op("mul", (Const(1), value)) if node.dtype.is_float:
            return value
    return node


def _is_mask(value: Expr) -> bool:
    if isinstance(value, Select):
        return size_set(value.condition) is not None and _is_mask(value.then) and _is_mask(value.otherwise)
    return isinstance(value, Const)
