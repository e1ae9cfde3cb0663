"""Other spellings of one statement: its targets or a read apart, or its guard as a choice of values."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import permutations

from polyopt import limits
from polyopt.errors import ScheduleError
from polyopt.model import tree
from polyopt.model.analysis.affine_choices import settled
from polyopt.model.analysis.reductions import as_extremum
from polyopt.model.body import run_of
from polyopt.model.dtypes import BOOL
from polyopt.model.expr import (
    FALSE,
    TRUE,
    Const,
    Expr,
    Select,
    Var,
    all_of,
    any_of,
    may_fault,
    negation,
    operands,
    rewrite,
    select,
    walk,
)
from polyopt.model.polyhedra.affine import isl_name
from polyopt.model.program import fresh_name
from polyopt.model.statement import Statement
from polyopt.model.tree import Leaf
from polyopt.schedule.data.patterns import Pattern
from polyopt.schedule.data.staging import (
    buffer_name,
    leaf_of,
    new_buffer,
    rebuilt,
    require_rewritable,
    united,
    with_reads,
)
from polyopt.schedule.loops.fusion import ordered_components
from polyopt.schedule.names import find_statements
from polyopt.schedule.nest import Nest


def split_targets(nest: Nest, statement: str) -> Nest:
    """Give each target a statement of its own, which runs before those that overwrite what it reads.

        lo, hi = min(lo, A[i]), max(hi, A[i])       ->      lo = min(lo, A[i])
                                                            hi = max(hi, A[i])

    The parts of `S` are `S_0`, `S_1`, ..., after their targets' places. Targets that need each other's old
    values, as in a swap, stay together.
    """
    before = nest
    for whole in find_statements(nest, statement):
        require_rewritable(nest, [whole])
        if len(groups := _separable(whole)) > 1:
            nest = _with_parts(nest, whole, groups)
    if nest is before:
        raise ScheduleError(f"{statement} has no targets that can be written one after another")
    if len(nest.paths) > limits.MAX_STATEMENTS:
        raise ScheduleError(f"this would make more than the limit of {limits.MAX_STATEMENTS} statements")
    return nest


def _only(statement: Statement, places: Sequence[int]) -> Statement:
    targets, values = tuple(statement.targets[n] for n in places), tuple(statement.values[n] for n in places)
    return replace(statement, targets=targets, values=values, reduction=None)


def _separable(statement: Statement) -> list[list[int]]:
    """The places of the targets, in groups that can run in this order."""
    parts = [_only(statement, [n]) for n in range(len(statement.targets))]

    def must_precede(first: int, second: int) -> bool:
        write = parts[second].accesses[-1]
        return any(
            access.array == write.array
            and (first < second or not access.is_write)
            and not access.relation.is_disjoint(write.relation)
            for access in parts[first].accesses
        )

    edges = ((str(a), str(b)) for a, b in permutations(range(len(parts)), 2) if must_precede(a, b))
    return [[*map(int, group)] for group in ordered_components([*map(str, range(len(parts)))], edges)]


def _with_parts(nest: Nest, whole: Statement, groups: list[list[int]]) -> Nest:
    parts = []
    for group in groups:
        name = fresh_name(f"{whole.name}_{group[0]}", nest.program.names)
        domain = whole.domain.set_tuple_name(isl_name(name))
        parts.append(
            replace(_only(whole, group), name=name, domain=domain, aliases=(whole.name, *whole.aliases))
        )
    order = tree.replace_node(
        nest.order,
        leaf_of(nest, whole.name),
        tree.sequence(Leaf(part.name) for part in parts),
        lambda loop, name: nest.memory.renamed(loop.positions[whole.name], name),
    )
    return nest.with_program(rebuilt(nest, order, parts))


def split_read(nest: Nest, statement: str, element: str) -> Nest:
    """Node splitting: give one read a statement of its own, which can then move ahead of a store.

    A[i] = B[i]                                     A[i] = B[i]
    C[i] = A[i] + A[i + 1]              ->          A_read = A[i + 1]
                                                    C[i] = A[i] + A_read
    split_read("S1", "A[i + 1]")
    """
    *_, old = find_statements(nest, statement)
    require_rewritable(nest, [old])
    match = Pattern(element, nest.program.arrays).find(old)
    reads = [each for each in old.accesses if match and each.reference == match.expr and not each.is_write]
    if not reads or run_of(old):
        raise ScheduleError(f"{statement} does not read {element}")
    source = reads[0].reference
    assert source is not None
    if may_fault(source):
        raise ScheduleError(f"{element} could fail, so it must stay where {statement} reads it")
    name = buffer_name(nest, None, f"{source.array}_read", ["_load"])
    buffer = new_buffer(name, source.dtype, len(old.iterators))
    copy = buffer.at(*map(Var, old.iterators))
    domain = united(each.relation.domain() for each in reads).set_tuple_name(isl_name(f"{name}_load"))
    load = Statement(f"{name}_load", old.iterators, domain, (copy,), (source,), location=old.location)
    order = tree.replace_node(
        nest.order,
        leaf_of(nest, old.name),
        tree.sequence([Leaf(load.name), Leaf(old.name)]),
        lambda loop, name: nest.memory.renamed(loop.positions[old.name], name),
    )
    return nest.with_program(rebuilt(nest, order, [load, with_reads(old, {source: copy})], [buffer]))


def if_convert(nest: Nest, statement: str) -> Nest:
    """Write a statement's target every time, and let its guard choose the value.

        if A[i] < B[i]:                     ->      B[i] = min(B[i], A[i])
            B[i] = A[i]
        if A[i] > 0:                        ->      B[i] = B[i] + A[i] if A[i] > 0 else B[i]
            B[i] += A[i]

    A choice that is an extremum becomes one with the same rule for NaN, also if it was no guard.
    """
    found = find_statements(nest, statement)
    require_rewritable(nest, found)
    changed = [new for old in found if (new := if_converted(nest, old))]
    if not changed:
        raise ScheduleError(
            f"{statement} has no choice to convert: it needs one target with affine subscripts, "
            "and a guard or a conditional value"
        )
    return nest.with_program(rebuilt(nest, nest.order, changed))


def if_converted(nest: Nest, statement: Statement) -> Statement | None:
    """The statement without a guard, or None if it has no other form."""
    if len(statement.targets) != 1 or not statement.accesses[-1].exact:
        return None
    (state,) = statement.targets

    def converted(node: Expr) -> Expr:
        if not isinstance(node, Select):
            return node
        if node.then == state:
            condition, item = negation(node.condition), node.otherwise
        elif node.otherwise == state:
            condition, item = node.condition, node.then
        else:
            return _logical(statement, node)
        if node.dtype is BOOL and isinstance(item, Const):
            return any_of(state, condition) if item.value else all_of(state, negation(condition))
        return _extremum(condition, item, state, nest.strict_fp) or _logical(statement, node)

    value = rewrite(settled(statement, select(statement.guard, statement.values[0], state)), converted)
    if value == statement.values[0] and statement.guard == TRUE:
        return None
    return replace(statement, values=(value,), guard=TRUE, reduction=None)


def chosen(condition: Expr, item: Expr, state: Expr, strict_fp: bool) -> Expr:
    """`item if condition else state`, as an extremum if it is one."""
    return _extremum(condition, item, state, strict_fp) or select(condition, item, state)


def _extremum(condition: Expr, item: Expr, state: Expr, strict_fp: bool) -> Expr | None:
    """`item if condition else state`, where one term of the condition compares the two."""
    if isinstance(condition, Select) and condition.otherwise == FALSE:
        inner = _extremum(condition.then, item, state, strict_fp)
        return inner and select(condition.condition, inner, state)
    terms = operands(condition, "and")
    for term in () if len(terms) > 1 and may_fault(condition) else terms:
        if extremum := as_extremum(term, item, state, keeps_zero=strict_fp):
            return select(all_of(*(other for other in terms if other is not term)), extremum, state)
    return None


def _logical(statement: Statement, node: Select) -> Expr:
    """A short-circuiting `and` or `or` as a plain one, if it protects nothing."""
    if node.dtype is not BOOL or may_fault(node.then, node.otherwise):
        return node
    if any(part.dtype is BOOL and statement.scope.where(part) is not None for part in walk(node.condition)):
        return node
    if node.otherwise == FALSE:
        return all_of(node.condition, node.then)
    return any_of(node.condition, node.otherwise) if node.then == TRUE else node
