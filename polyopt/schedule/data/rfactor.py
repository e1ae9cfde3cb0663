"""Gives each iteration of a reduction's loop a partial result of its own."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from itertools import islice

from polyopt.errors import ScheduleError
from polyopt.model import tree
from polyopt.model.analysis.conflicts import conflicts, in_order, same_iteration
from polyopt.model.analysis.dataflow import elements
from polyopt.model.analysis.expansion import loop_values, redirected
from polyopt.model.analysis.reductions import is_float_product
from polyopt.model.analysis.summation import Summation
from polyopt.model.expr import Expr, Load, Var, fill
from polyopt.model.program import fresh_name
from polyopt.model.statement import Statement
from polyopt.model.tree import Loop
from polyopt.schedule.data.staging import (
    Place,
    answering_to,
    buffer_name,
    domain_of,
    new_buffer,
    rebuilt,
    require_rewritable,
    tidied,
    united,
)
from polyopt.schedule.handles import LoopRef, Loops, with_new_loops
from polyopt.schedule.legality.concurrency import used_by
from polyopt.schedule.legality.preservation import Unpreserved
from polyopt.schedule.legality.violation import Fault, Violation
from polyopt.schedule.loops.trip_counts import most_iterations
from polyopt.schedule.names import find_loop
from polyopt.schedule.nest import Nest

INIT, MERGE = "_init", "_merge"


def rfactor(nest: Nest, loop: LoopRef) -> tuple[Nest, Loops]:
    """Accumulate one partial result for each value of `loop`, and merge them afterwards.

        for k_outer in range(n // 8):               for k_inner in range(8):
            for k_inner in range(8):                    s_partial[k_inner] = -0.0
                s += A[8 * k_outer + k_inner]       for k_outer in range(n // 8):
                                            ->          for k_inner in range(8):
        rfactor("k_inner")                                  s_partial[k_inner] += A[8 * k_outer + k_inner]
                                                    for k_inner in range(8):
                                                        s += s_partial[k_inner]

    The new statements are `s_partial_init` and `s_partial_merge`, and `loop` no longer carries the reduction.
    Unless the reduction is commutative, they go directly round `loop`, which keeps the items in order.
    """
    found = find_loop(nest, loop)
    depth = len(nest.outer_loops(found))
    statements = [nest.program.by_name[name] for name in found.statements]
    is_single = most_iterations(nest, found) == 1  # then the reduction just gets a state of its own
    groups: dict[object, list[str]] = {}
    for statement in statements:
        if statement.reduction and (
            (is_single and nest.may_regroup(statement))
            or _carried(nest.paths[statement.name][: depth + 1], statement)
        ):
            is_alone = len(statement.targets) > 1
            key = statement if is_alone else (statement.targets[0].array, statement.reduction)
            groups.setdefault(key, []).append(statement.name)
    if not groups:
        raise ScheduleError(f"the loop {loop!r} carries no reduction")
    before = nest
    for names in groups.values():
        group = [nest.program.by_name[name] for name in names]
        require_rewritable(nest, group)
        path = nest.paths[names[0]][: depth + 1]
        nest = _factored(_place_for(nest, group, path), group, path)
    return with_new_loops(before, nest)


def _carried(path: tuple[Loop, ...], statement: Statement) -> Violation | None:
    """The instances that accumulate into one element in different iterations of the last loop, if any do."""
    name = statement.name
    for conflict in conflicts(statement, statement):
        if conflict.reducing:
            pairs = in_order(
                same_iteration(conflict.relation, path[:-1], name, name), path[-1:], name, name, False
            )
            if not pairs.is_empty():
                return Violation(Fault.REASSOCIATED, statement, statement, pairs, path[-1], reducing=True)
    return None


def _place_for(nest: Nest, group: list[Statement], path: tuple[Loop, ...]) -> Place:
    """Outside as many of the reduction's loops as nothing else needs the state in."""
    first = group[0]
    if not nest.may_reorder(first) and (pairs := _carried(path, first)):
        if is_float_product(first.reduction):
            raise Unpreserved(nest, pairs, "A partial product could overflow where the whole does not.")
        raise Unpreserved(
            nest, pairs, "The partial results would be rounded apart. Without strict_fp they may."
        )

    def exposure(depth: int) -> Violation | None:
        others = [nest.program.by_name[name] for name in path[depth].statements]
        uses = (used_by(nest, statement, other, path[:depth]) for statement in group for other in others)
        return next(filter(None, uses), None)

    innermost = len(path) - 1
    if violation := exposure(innermost):
        raise Unpreserved(
            nest, violation, f"The partial results would be merged only after {path[-1].name!r}."
        )
    commutes = first.reduction is not None and first.reduction.commutative
    wider = (d for d in range(innermost) if commutes and _carried(path[: d + 1], first) and not exposure(d))
    return Place(nest, path[: next(wider, innermost)])


def _factored(place: Place, group: list[Statement], path: tuple[Loop, ...]) -> Nest:
    nest, first, loop = place.nest, group[0], path[-1]
    assert first.reduction is not None
    # The loop's subscript goes last where that makes the lanes of a vector adjacent.
    rank = len(_subscripts(first))
    axis = rank if nest.paths[first.name][-1] is loop else 0

    def cell(statement: Statement) -> tuple[Expr, ...]:
        subscripts = _subscripts(statement)
        inner = (*subscripts[:axis], *loop_values(statement, [loop]), *subscripts[axis:])
        return (*loop_values(statement, place.loops), *inner)

    names = place.loop_names(zip(*map(_subscripts, group), strict=True), first.targets[0].array)
    names = [fresh_name(name, {loop.name}) for name in names]
    names.insert(axis, loop.name)
    iterators = place.iterators(names)
    buffers = [
        new_buffer(
            buffer_name(nest, None, f"{target.array}_partial", (INIT, MERGE)), target.dtype, len(iterators)
        )
        for target in first.targets
    ]
    updates = []
    for statement in group:
        partials = {
            t: buffer.at(*cell(statement)) for t, buffer in zip(statement.targets, buffers, strict=True)
        }
        updates.append(answering_to(redirected(statement, partials), statement.targets[0].array))
    cells = tidied(united(elements(update, buffers[0].name, True).range() for update in updates))

    variables = [Var(name) for name in iterators]
    own = variables[len(place.loops) :]
    state = _targets_at(first, own[:axis] + own[axis + 1 :])
    partial = tuple(buffer.at(*variables) for buffer in buffers)

    def new(suffix: str, targets: tuple[Load, ...], values: Iterable[Expr]) -> Statement:
        name = buffers[0].name + suffix
        domain = domain_of(name, iterators, cells)
        return Statement(name, iterators, domain, targets, tuple(values), location=first.location)

    init = new(INIT, partial, first.reduction.identity)
    merged = [fill(template, (*state, *partial)) for template in first.reduction.merge]
    if isinstance(first.values[0], Summation):
        merged = [Summation("add", (*state, *partial), state[0].dtype, axes=len(own) - axis)]
    merge = new(MERGE, state, merged)
    nests = [place.nest_for(statement, names, keep_all=False) for statement in (init, merge)]
    for inner, _ in tree.loops(nests[1]):
        if inner.name == loop.name and loop.descending:
            nests[1] = tree.replace_node(nests[1], inner, replace(inner, descending=True))
    order = place.surrounding({update.name for update in updates}, nests[0], nests[1], [init, merge])
    result = nest.with_program(rebuilt(nest, order, [*updates, init, merge], buffers))
    return replace(result, copies=result.copies | {init.name, merge.name})


def _subscripts(statement: Statement) -> tuple[Expr, ...]:
    """The subscripts that tell one state from another."""
    return tuple(
        index for indices in dict.fromkeys(t.indices for t in statement.targets) for index in indices
    )


def _targets_at(statement: Statement, values: list[Var]) -> tuple[Load, ...]:
    """The statement's targets, given a value for each of its `_subscripts`."""
    left = iter(values)
    distinct = dict.fromkeys(target.indices for target in statement.targets)
    new = {indices: tuple(islice(left, len(indices))) for indices in distinct}
    return tuple(target.with_children(new[target.indices]) for target in statement.targets)
