"""Finds the first of a vector's iterations in which a loop would be left.

The lanes after it read elements that the source does not. A pointer of C's may have none there, so its
vectors stay on pages that the source reads, and the few that would cross to another are taken lane by lane.
"""

from __future__ import annotations

from collections.abc import Collection

from polyopt.codegen import ir
from polyopt.codegen.backend import Backend
from polyopt.model.dtypes import BOOL
from polyopt.model.expr import (
    FALSE,
    TRUE,
    ZERO,
    Const,
    Expr,
    Load,
    Op,
    Select,
    Var,
    all_of,
    const,
    loads,
    substitute,
)
from polyopt.model.program import Role


def open_ended(function: ir.Function, backend: Backend) -> frozenset[str]:
    """The arrays whose extents are only inferred."""
    arrays = function.arrays.values() if backend.is_embedded else ()
    return frozenset(array.name for array in arrays if array.role is not Role.TEMPORARY)


def first_lane(
    found: ir.Register, event: Expr, variable: str, first: Expr, lanes: int, open_arrays: Collection[str]
) -> ir.Block:
    """Sets `found` to the first lane in which the event holds, or to `lanes`.

    `variable` counts iterations. The source has gone through number `first`, or the one before it.
    """

    def at(expr: Expr, number: Expr) -> Expr:
        return substitute(expr, {variable: number})

    look = (ir.Assign((found,), (ir.FirstLane(at(event, first + ir.Lanes(lanes))),)),)
    given = [x for x in _open_elements(event, open_arrays) if variable in x.variables]
    ends = ([ir.Address(x.array, at(x, n).children) for n in (first - 1, first + (lanes - 1))] for x in given)
    is_safe = all_of(*(Op("same_page", (*both,), BOOL) for both in ends))
    if is_safe == TRUE:
        return look
    lane = Var(f"{found.name}$lane")
    step = ir.If(at(event, first + lane), (ir.Break(),)), ir.Assign((found,), (lane + 1,))
    one_by_one = ir.Assign((found,), (ZERO,)), ir.While(lane.name, ZERO, const(lanes), 1, step)
    return (ir.If(is_safe, look, one_by_one, hint=ir.Hint.USUAL),)


def can_read_ahead(event: Expr, open_arrays: Collection[str]) -> bool:
    """Whether the source is known to touch each page: in the iteration before, or in the one that leaves."""
    elements = _open_elements(event, open_arrays)
    return not elements or (_read_if(event, False) | _read_if(event, True)).issuperset(elements)


def _open_elements(event: Expr, open_arrays: Collection[str]) -> list[Load]:
    return [element for element in loads(event) if element.indices and element.array in open_arrays]


def _read_if(test: Expr, outcome: bool) -> set[Expr]:
    """What is certain to have been evaluated when the test has this outcome."""
    match test:
        case Op("invert", (inner,)):
            return _read_if(inner, not outcome)
        case Op("and", (left, right)):
            return _read_if(Select(left, right, FALSE), outcome)
        case Op("or", (left, right)):
            return _read_if(Select(left, TRUE, right), outcome)
        case Select(condition, then, otherwise):
            ways = [
                _read_if(condition, holds) | _read_if(side, outcome)
                for holds, side in ((True, then), (False, otherwise))
                if not isinstance(side, Const) or bool(side.value) is outcome
            ]
            return set.intersection(*ways) if ways else set()
    return set(ir.always_evaluated([test]))
