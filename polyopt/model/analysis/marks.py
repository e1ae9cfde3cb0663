"""Reductions that keep what the last item to meet a condition gave, or the first.

    if v[i] < 0:                        if at < 0 and v[i] < 0:
        at, value = i, v[i]                 at, value = i, v[i]

Lanes take items in turn, so their partial results are merged by a *key*: a target that is given the index.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import islpy as isl

from polyopt.model.analysis.expansion import loop_values
from polyopt.model.dtypes import BOOL, INDEX, DType
from polyopt.model.expr import (
    COMPARISONS,
    FALSE,
    TRUE,
    Cast,
    Const,
    Expr,
    Load,
    Op,
    Select,
    Slot,
    Var,
    all_of,
    any_of,
    cast,
    const,
    loads,
    may_fault,
    negation,
    op,
    operands,
    replace_nodes,
    select,
    walk,
)
from polyopt.model.linear import evaluate, step_along
from polyopt.model.program import Program, Role
from polyopt.model.statement import Reduction, Statement
from polyopt.model.tree import Loop

MOST_BOUND = 2**31 - 2**20  # leaves room for `i + 1`


@dataclass(frozen=True)
class _Key:
    position: int
    rising: bool


def as_index(statement: Statement, value: Expr) -> Expr | None:
    """An integer of loop variables and sizes as an int64, if it does not wrap round in the statement.

    A loop whose variable is kept in an int32 is taken to have bounds that fit one.
    """
    index = _widened(value)
    if index is None or value.dtype is INDEX or isinstance(index, Const):
        return index
    domain, where = statement.domain, statement.scope.where
    for n, name in enumerate(domain.get_var_names(isl.dim_type.param)):
        if domain.involves_dims(isl.dim_type.param, n, 1) and (
            bounded := where(_within(Var(name), MOST_BOUND))
        ):
            domain = domain.intersect(bounded)
    fits = where(_within(index, int(DType.INT32.highest)))
    return index if fits is not None and domain.is_subset(fits) else None


def _within(value: Expr, most: int) -> Expr:
    return all_of(op("ge", value, const(-most)), op("le", value, const(most)))


def _widened(value: Expr) -> Expr | None:
    if value.dtype is INDEX or value.dtype is not DType.INT32 or loads(value):
        return value if value.dtype is INDEX and not loads(value) else None
    match value:
        case Const(number):
            return const(number)
        case Cast(wide) if wide.dtype is INDEX:
            return wide
        case Op("add" | "sub" | "mul" | "neg" as name, args):
            indices = [index for index in map(_widened, args) if index]
            return op(name, *indices) if len(indices) == len(args) else None
    return None


def marking(
    statement: Statement, path: tuple[Loop, ...], guard: Expr, values: Sequence[Expr]
) -> Reduction | None:
    """The reduction that `if guard: targets = values` is, if no value uses the targets."""
    states, inner = statement.targets, statement.iterators[-1:]
    if guard == TRUE or not inner or any(inner[0] in state.variables or may_fault(state) for state in states):
        return None
    key = _key(statement, path, values)
    tests = [term for term in operands(guard, "and") if not set(states).isdisjoint(walk(term))]
    if tests:
        return (
            _first(statement, tests[0], values, key)
            if not tests[1:] and not may_fault(guard, *values)
            else None
        )
    old, new = _slots(states)
    if key is None:
        mark = values[0]
        if len(states) > 1 or not (isinstance(mark, Const) and mark.dtype.is_integer):
            return None
        merge = (select(op("eq", new[0], mark), new[0], old[0]),)
        return Reduction("mark", (const(mark.value + 1, mark.dtype),), merge, True, merge, True)
    at, dtype = key.position, states[key.position].dtype
    never = const(dtype.lowest if key.rising else dtype.highest, dtype)
    identity = tuple(never if n == at else const(0, state.dtype) for n, state in enumerate(states))
    interleaved = _chosen(op("gt" if key.rising else "lt", new[at], old[at]), new, old)
    return Reduction(
        "last index", identity, _chosen(op("ne", new[at], never), new, old), False, interleaved, True, inner
    )


def may_outrun_its_array(program: Program, statement: Statement) -> bool:
    """Whether it stops reading at its answer, as `at < 0 && s[i] == 0` does, and `s` may end there."""
    if not program.has_open_extents:
        return False
    states = set(statement.targets)
    skipped: set[Load] = set()
    certain: set[Load] = set()

    def visit(node: Expr, is_certain: bool) -> None:
        if isinstance(node, Select) or (
            isinstance(node, Op) and node.name in ("and", "or") and node.dtype is BOOL
        ):
            first, *later = node.children
            visit(first, is_certain)
            if not states.isdisjoint(walk(first)):
                skipped.update(loads(*later))
                return
            for each in later:
                visit(each, False)
            return
        if isinstance(node, Load) and is_certain:
            certain.add(node)
        for each in node.children:
            visit(each, is_certain)

    for target, value in zip(statement.targets, statement.values, strict=True):
        visit(select(statement.guard, value, target), True)
    unsure = (program.arrays[element.array] for element in skipped - certain - states if element.indices)
    return any(array.role is not Role.TEMPORARY for array in unsure)


def _first(statement: Statement, test: Expr, values: Sequence[Expr], key: _Key | None) -> Reduction | None:
    """`test` says that nothing has been found yet, and the statement's own value makes it false."""
    states, read = statement.targets, loads(test)
    if len(read) != 1 or not test.variables.isdisjoint(statement.iterators):
        return None
    flag = states.index(read[0])
    unset = next(
        (each for each in _near(test, read[0]) if _always(statement, test, read[0], each, True)), None
    )
    if unset is None or not _always(statement, test, read[0], values[flag], False):
        return None
    old, new = _slots(states)
    is_unset, is_found = (
        replace_nodes(test, {read[0]: old[flag]}),
        negation(replace_nodes(test, {read[0]: new[flag]})),
    )
    identity = tuple(unset if n == flag else const(0, state.dtype) for n, state in enumerate(states))
    interleaved = merge = _chosen(all_of(is_found, is_unset), new, old)
    if key is not None:
        is_earlier = op("lt" if key.rising else "gt", new[key.position], old[key.position])
        interleaved = _chosen(all_of(is_found, any_of(is_unset, is_earlier)), new, old)
    elif not all(isinstance(value, Const) for value in values):
        return Reduction("first index", identity, merge, False, None, True)
    return Reduction("first index", identity, merge, False, interleaved, True, statement.iterators[-1:])


def _near(test: Expr, state: Load) -> list[Expr]:
    """Values of the state of which one is likely to pass the test."""
    if state.dtype is BOOL:
        return [FALSE, TRUE]
    sides = (
        side for node in walk(test) if isinstance(node, Op) and node.name in COMPARISONS for side in node.args
    )
    bounds = [cast(side, state.dtype) for side in sides if state.dtype.is_integer and not loads(side)]
    return [bound + step for bound in bounds for step in (0, -1, 1)]


def _always(statement: Statement, test: Expr, state: Load, value: Expr, outcome: bool) -> bool:
    """Whether the test has this outcome in every instance, if the state has this value."""
    if isinstance(test, Op) and test.name == "invert":
        return _always(statement, test.args[0], state, value, not outcome)
    test = replace_nodes(test, {state: value})
    if not (test.variables or loads(test) or any(node.dtype.is_inexact for node in walk(test))):
        return bool(evaluate(test, {})) is outcome
    if not (isinstance(test, Op) and test.name in COMPARISONS):
        return False
    left, right = (as_index(statement, side) for side in test.args)
    holds = left and right and statement.scope.where(op(test.name, left, right))
    return holds is not None and bool(
        (statement.domain.is_subset if outcome else statement.domain.is_disjoint)(holds)
    )


def _key(statement: Statement, path: tuple[Loop, ...], values: Sequence[Expr]) -> _Key | None:
    for position, index in enumerate(as_index(statement, value) for value in values):
        if index and (slope := step_along(index, statement.iterators[-1])):
            if loop_values(statement, path) != tuple(map(Var, statement.iterators)) or may_fault(index):
                return None
            if all(abs(node.value) < 2**20 for node in walk(index) if isinstance(node, Const)):
                return _Key(position, (slope > 0) != path[-1].descending)
    return None


def _slots(states: Sequence[Load]) -> tuple[list[Expr], list[Expr]]:
    count = len(states)
    return [Slot(n, s.dtype) for n, s in enumerate(states)], [
        Slot(count + n, s.dtype) for n, s in enumerate(states)
    ]


def _chosen(condition: Expr, new: Sequence[Expr], old: Sequence[Expr]) -> tuple[Expr, ...]:
    return tuple(Select(condition, *pair) for pair in zip(new, old, strict=True))
