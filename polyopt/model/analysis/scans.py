"""Statements that hand a value from each iteration to the next, in a way that the lanes of a vector can too.

    before, state = state, item                         a delay
    before, after, state = state, f(state), f(state)    a scan: `f` adds, takes an extremum or may replace

The first target shows the other statements what the state was, so that none of them needs the state itself.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from polyopt.model.analysis.reductions import plain_update
from polyopt.model.dtypes import DType
from polyopt.model.expr import (
    FALSE,
    TRUE,
    Expr,
    Load,
    Select,
    Slot,
    cast,
    const,
    loads,
    op,
    replace_nodes,
    select,
    walk,
)
from polyopt.model.statement import Statement


@dataclass(frozen=True)
class Scan:
    """Each iteration gives n `items`. `merge` joins `Slot`s 0 to n-1 with later ones, n to 2n-1.

    The first is of the state's type. A delay has no `merge`, since its item replaces the state.
    """

    state: Load
    items: tuple[Expr, ...]
    identity: tuple[Expr, ...] = ()
    merge: tuple[Expr, ...] = ()
    exact: bool = True


def is_handed_on(targets: Sequence[Expr], values: Sequence[Expr]) -> bool:
    """Whether an assignment has the form of a scan, whatever it does to the state."""
    return len(targets) in (2, 3) and values[0] == targets[-1] and values[1] == values[-1]


def scan_in(targets: Sequence[Expr], values: Sequence[Expr]) -> Scan | None:
    if not is_handed_on(targets, values) or not isinstance(state := targets[-1], Load):
        return None
    others = loads(*targets[:-1], *state.indices, values[-1])
    if any(each.array == state.array and each != state for each in others) or state in loads(*targets[:-1]):
        return None
    return update_as_scan(state, values[-1])


def scan_of(statement: Statement) -> Scan | None:
    return scan_in(statement.targets, statement.values) if statement.guard == TRUE else None


def update_as_scan(state: Load, value: Expr) -> Scan | None:
    """A running sum of floats is none: regrouped, one of positive items could fall."""
    dtype = state.dtype
    if dtype.is_complex or dtype.is_half:
        return None
    if state not in walk(value):
        return Scan(state, (value,))
    if choice := _choice(state, value):
        # As wide as the item, since shuffles of truth values are slow.
        flag = DType.INT64 if dtype.itemsize == 8 else DType.INT32
        item, flags = (Slot(0, dtype), Slot(2, dtype)), (Slot(1, flag), Slot(3, flag))
        merge = select(op("ne", flags[1], const(0, flag)), item[1], item[0]), op("or", *flags)
        return Scan(state, (choice[1], cast(choice[0], flag)), (const(0, dtype), const(0, flag)), merge)
    reduction = plain_update(state.array, [state], [value])
    if reduction is None or (dtype.is_float and reduction.name == "sum"):
        return None
    item_alone = replace_nodes(value, {state: reduction.identity[0]})
    return Scan(state, (item_alone,), reduction.identity, reduction.merge, reduction.exact)


def _choice(state: Load, value: Expr) -> tuple[Expr, Expr] | None:
    """When an update replaces the state, and with what, if it otherwise keeps it."""
    if value == state:
        return FALSE, const(0, state.dtype)
    if state not in walk(value):
        return TRUE, value
    if not isinstance(value, Select) or state in walk(value.condition):
        return None
    then, otherwise = _choice(state, value.then), _choice(state, value.otherwise)
    if then is None or otherwise is None:
        return None
    is_plain = (then[0], otherwise[0]) == (TRUE, FALSE)
    replaces = value.condition if is_plain else select(value.condition, then[0], otherwise[0])
    return replaces, select(value.condition, then[1], otherwise[1])
