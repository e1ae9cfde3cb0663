"""The one legality check.

A tree is legal if it runs every instance at a time of its own, keeps every conflicting pair in the order of
the reference, and has no parallel or vector loop that runs such a pair at once. Pairs that only accumulate
are relaxed as far as their reduction allows.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import islpy as isl

from polyopt.model import tree
from polyopt.model.analysis.conflicts import may_conflict
from polyopt.model.analysis.pairs import pair_classes
from polyopt.model.statement import Statement
from polyopt.model.tree import Loop, LoopKind, Node, shared_loops
from polyopt.schedule.legality.concurrency import concurrency_violation
from polyopt.schedule.legality.directions import Axis, Level, axes, forward, level_along, levels
from polyopt.schedule.legality.violation import Fault, Violation
from polyopt.schedule.nest import Nest

_CONCURRENT = (LoopKind.PARALLEL, LoopKind.VECTOR)


def find_violation(nest: Nest, previous: Nest | None = None) -> Violation | None:
    """Why the nest is illegal, or None. What it shares with a legal `previous` nest is not proved again."""
    if previous and nest.memory.has("same order", _identities(nest, previous)):
        return None
    for group in _in_question(nest, previous):
        statements = tuple(nest.program.by_name[name] for name in group)
        for statement in statements:
            if violation := _simultaneous(nest, statement):
                return violation
        for each in pair_classes(statements, nest.program.paths, nest.paths):
            if violation := _pair_violation(nest, each.first, each.second):
                return violation
    return None


def note_same_order(nest: Nest, previous: Nest) -> None:
    """Record that two nests run the same instances in the same order, so that both are legal if one is."""
    nest.memory.recall("same order", _identities(nest, previous), lambda: True)


def _identities(*nests: Nest) -> tuple[object, ...]:
    return tuple(part for nest in nests for part in (nest.program, nest.order))


def _in_question(nest: Nest, previous: Nest | None) -> Iterator[Sequence[str]]:
    """Groups of statements, such that any pair that may be at fault lies within one."""
    if previous is not None and previous.program is nest.program:
        yield _moved(previous.order, nest.order)
        return
    yield _moved(nest.program.order, nest.order)
    for loop, outer in tree.loops(nest.order):
        if loop.kind in _CONCURRENT and not any(other.kind in _CONCURRENT for other in outer):
            yield loop.statements


def _moved(old: Node, new: Node) -> Sequence[str]:
    """The statements of the smallest part in which the trees differ, widened to any concurrent loop."""
    before, after = list(tree.items(old)), list(tree.items(new))
    for _ in range(2):
        while before and after and before[-1] is after[-1]:
            del before[-1], after[-1]
        before, after = before[::-1], after[::-1]
    match before, after:
        case [Loop() as one], [Loop() as other] if _run_alike(one, other):
            return _moved(one.body, other.body)
    return [name for item in after for name in item.statements]


def _run_alike(old: Loop, new: Loop) -> bool:
    return (
        old.kind not in _CONCURRENT
        and new.kind not in _CONCURRENT
        and old.descending == new.descending
        and (
            old.positions is new.positions
            or all(old.positions[name] is new.positions[name] for name in new.statements)
        )
    )


def related_pairs(statements: Sequence[Statement]) -> list[tuple[Statement, Statement]]:
    """The ordered pairs that may conflict, found by way of the arrays that they use."""
    pairs = {pair for each in pair_classes(statements) for pair in each.pairs()}
    return [
        (statements[a], statements[b]) for a, b in sorted(pairs) if may_conflict(statements[a], statements[b])
    ]


def _simultaneous(nest: Nest, statement: Statement) -> Violation | None:
    name = statement.name
    tied: frozenset[Axis] = frozenset()
    for axis in axes(nest.memory, nest.paths[name], name, name):
        tied = axis.joined(tied)
    if all(axis.follows_from(tied) for axis in axes(nest.memory, nest.program.paths[name], name, name)):
        return None

    def compute() -> isl.Map | None:
        pairs = level_along(statement.domain.lex_lt_set(statement.domain), wholes)
        return None if pairs.is_empty() else pairs

    wholes = frozenset(axis for axis in tied if axis.whole not in tied)
    pairs = nest.memory.recall(("simultaneous", wholes), (statement,), compute)
    return None if pairs is None else Violation(Fault.SIMULTANEOUS, statement, statement, pairs, None)


def _pair_violation(nest: Nest, first: Statement, second: Statement) -> Violation | None:
    reference = shared_loops(nest.program.paths[first.name], nest.program.paths[second.name])
    ties = nest.reference_rank[first.name] < nest.reference_rank[second.name]
    loops = shared_loops(nest.paths[first.name], nest.paths[second.name])
    along = axes(nest.memory, loops, first.name, second.name)
    for level in levels(nest, first, second, reference, ties):
        if violation := _level_violation(nest, first, second, level, list(zip(loops, along, strict=True))):
            return violation
    return None


def _level_violation(
    nest: Nest, first: Statement, second: Statement, level: Level, path: list[tuple[Loop, Axis]]
) -> Violation | None:
    """Follow the pairs down the shared loops, until each has been separated by one."""
    commutes = level.reducing and first.reduction is not None and first.reduction.commutative
    is_free = commutes and nest.may_reorder(first)
    if is_free and not any(loop.kind in _CONCURRENT for loop, _ in path):
        return None
    fault = Fault.REASSOCIATED if commutes else Fault.REVERSED
    tied = level.tied
    for loop, axis in path:
        if not is_free and (pairs := level.having(tied, axis, -forward(loop))) is not None:
            return Violation(fault, first, second, pairs, loop, level.reducing)
        for sign in (1, -1) if loop.kind in _CONCURRENT else ():
            if (pairs := level.having(tied, axis, sign)) is not None:
                carried = Violation(Fault.CONCURRENT, first, second, pairs, loop, level.reducing)
                if violation := concurrency_violation(nest, carried, loop):
                    return violation
        if not level.may_have(tied, axis, 0):
            return None
        tied = axis.joined(tied)
    if is_free or nest.rank[first.name] <= nest.rank[second.name]:
        return None
    pairs = level.within(tied)
    return None if pairs is None else Violation(fault, first, second, pairs, None, level.reducing)
