"""The dependences that a parallel or vector loop may carry: reductions, and those a vector apart."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import islpy as isl

from polyopt.model.analysis.conflicts import conflicts, in_order, may_conflict, same_iteration
from polyopt.model.analysis.scans import scan_of
from polyopt.model.analysis.segments import inspected
from polyopt.model.body import run_of
from polyopt.model.polyhedra.affine import tuple_map
from polyopt.model.statement import Statement
from polyopt.model.tree import Loop, LoopKind, shared_loops
from polyopt.schedule.legality.violation import Fault, Violation
from polyopt.schedule.loops.trip_counts import stride
from polyopt.schedule.nest import Nest


def concurrency_violation(nest: Nest, carried: Violation, loop: Loop) -> Violation | None:
    """What is wrong with `loop` separating the pairs of `carried`, if anything is."""
    if not carried.reducing and loop.kind is LoopKind.VECTOR:
        return _lanes_out_of_order(nest, carried, loop)
    if not carried.reducing:
        pair, path = (carried.first, carried.second), (*nest.outer_loops(loop), loop)
        return None if all(map(run_of, pair)) and inspected(nest.program, path, *pair) else carried
    if not nest.may_regroup(carried.first):
        return replace(carried, fault=Fault.REASSOCIATED)
    for statement in dict.fromkeys((carried.first, carried.second)):
        if violation := _exposed(nest, statement, loop):
            return violation
        if loop.kind is LoopKind.VECTOR and _scatters(nest, statement, loop):
            return replace(carried, fault=Fault.SCATTERED)
        if loop.kind is LoopKind.VECTOR and not _can_interleave(nest, statement, loop):
            return replace(carried, fault=Fault.INTERLEAVED)
    return None


def _positions(loops: Sequence[Loop], *statements: Statement) -> tuple[isl.PwAff, ...]:
    return tuple(loop.positions[statement.name] for loop in loops for statement in statements)


def _lanes_out_of_order(nest: Nest, carried: Violation, loop: Loop) -> Violation | None:
    """Pairs that may fall into one vector must be ordered by the body, which all lanes run together."""
    first, second = carried.first.name, carried.second.name
    shared = shared_loops(nest.paths[first], nest.paths[second])
    inner = shared[shared.index(loop) + 1 :]
    reach = loop.width * stride(nest, loop)
    comes_first = nest.rank[first] < nest.rank[second]
    scanned = _scanned(nest, carried.first, loop) if first == second else None

    def compute() -> Violation | None:
        horizon = loop.time(first).add_constant_val(isl.Val(str(reach)))
        near = carried.pairs.intersect(horizon.gt_map(loop.time(second)))
        for conflict in conflicts(carried.first, carried.second):
            if not conflict.reducing and conflict.array != scanned:
                pairs = near.intersect(conflict.relation)
                ties = comes_first or (first == second and conflict.kind == "anti")
                pairs = pairs.subtract(in_order(pairs, inner, first, second, ties))
                if not pairs.is_empty():
                    return replace(carried, pairs=pairs, conflict=conflict)
        return None

    question = ("lanes", scanned, reach, comes_first, tuple(other.descending for other in (loop, *inner)))
    objects = (carried.pairs, *_positions((loop, *inner), carried.first, carried.second))
    violation = nest.memory.recall(question, objects, compute)
    return violation and replace(violation, loop=loop)


def _scanned(nest: Nest, statement: Statement, loop: Loop) -> str | None:
    """The array that holds the state, if the statement is a scan along the loop, which lanes can run."""
    scan, path = scan_of(statement), nest.paths[statement.name]
    if scan is None or path[-1] is not loop or (nest.strict_fp and not scan.exact):
        return None
    array = scan.state.array
    others = (nest.program.by_name[name] for name in loop.statements if name != statement.name)
    if any(array in other.arrays_read | other.arrays_written for other in others):
        return None
    runs = tuple_map(statement.domain, (outer.positions[statement.name] for outer in path[:-1]))
    return array if statement.accesses[-1].relation.apply_domain(runs).is_single_valued() else None


def _exposed(nest: Nest, statement: Statement, loop: Loop) -> Violation | None:
    """Partial results are merged after the loop, so until then only alike reductions may touch the state."""
    outer = list(nest.outer_loops(loop))
    while loop.kind is LoopKind.PARALLEL and outer and outer[-1].kind is loop.kind and outer[-1].body is loop:
        loop = outer.pop()  # collapsed loops share their partial results
    state = _state(nest, statement, loop)
    for name in loop.statements:
        other = nest.program.by_name[name]
        if may_conflict(statement, other) and (violation := used_by(nest, statement, other, outer, state)):
            return replace(violation, loop=loop)
    return None


def _state(nest: Nest, statement: Statement, loop: Loop) -> frozenset[str]:
    """The arrays that get partial results. A body's other targets are written as any statement's are."""
    if not (statement.reduction and statement.reduction.parts):
        return statement.arrays_written
    outer = [each for each in nest.outer_loops(loop) if each.kind is not LoopKind.PARALLEL]
    return frozenset(
        conflict.array
        for other in loop.statements
        for conflict in conflicts(statement, nest.program.by_name[other])
        if conflict.reducing
        for pairs in [same_iteration(conflict.relation, outer, statement.name, other)]
        if not pairs.is_subset(same_iteration(pairs, (*nest.outer_loops(loop), loop), statement.name, other))
    )


def used_by(
    nest: Nest,
    statement: Statement,
    other: Statement,
    outer: Sequence[Loop],
    state: frozenset[str] | None = None,
) -> Violation | None:
    def compute() -> Violation | None:
        may_share = statement is other or (statement.reduction and statement.reduction.commutative)
        for conflict in conflicts(statement, other):
            is_state = state is None or conflict.array in state
            if is_state and conflict.kind != "anti" and not (conflict.reducing and may_share):
                pairs = same_iteration(conflict.relation, outer, statement.name, other.name)
                if not pairs.is_empty():
                    return Violation(Fault.EXPOSED, statement, other, pairs, None, conflict=conflict)
        return None

    return nest.memory.recall(
        ("exposed", state), (statement, other, *_positions(outer, statement, other)), compute
    )


def _scatters(nest: Nest, statement: Statement, loop: Loop) -> bool:
    """Whether instances that differ only in their lane accumulate into different elements."""
    others = [other for other in nest.paths[statement.name] if other is not loop]

    def compute() -> bool:
        every = isl.Map.from_domain_and_range(statement.domain, statement.domain)
        lanes = same_iteration(every, others, statement.name, statement.name)
        state = _state(nest, statement, loop)
        writes = (each.relation for each in statement.accesses if each.is_write and each.array in state)
        return not all(lanes.apply_domain(write).apply_range(write).is_identity() for write in writes)

    return nest.memory.recall("scatters", (statement, *_positions(others, statement)), compute)


def _can_interleave(nest: Nest, statement: Statement, loop: Loop) -> bool:
    reduction = statement.reduction
    if reduction is None or reduction.merge_interleaved is None:
        return False
    outer = nest.outer_loops(loop)

    def compute() -> bool:
        return all(
            pairs.is_subset(pairs.equate(isl.dim_type.in_, n, isl.dim_type.out, n))
            for conflict in conflicts(statement, statement)
            if conflict.reducing
            for pairs in [same_iteration(conflict.relation, outer, statement.name, statement.name)]
            for n, iterator in enumerate(statement.iterators)
            if iterator not in reduction.interleaves_along
        )

    objects = (statement, *_positions(outer, statement))
    return reduction.commutative or nest.memory.recall("interleaves", objects, compute)
