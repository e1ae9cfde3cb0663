"""Inlines temporaries, or computes them in strips inside their consumers."""

from __future__ import annotations

import math

from polyopt.auto.analysis.dependence_graph import Carries, carries
from polyopt.auto.analysis.strides import iterators, operations, references, users
from polyopt.auto.normalise.last_values import peel_last_values
from polyopt.auto.normalise.names import keeps_errors
from polyopt.auto.normalise.storage_reuse import accumulate_in_place, store_in_place
from polyopt.auto.plan import Plan
from polyopt.auto.structure.fusion import MOST_OPERATIONS
from polyopt.model.expr import TRUE, Expr, Var
from polyopt.model.linear import linear
from polyopt.model.program import Role
from polyopt.model.statement import Statement

STRIP_ROWS, FEWEST_STRIPS = 32, 3
MOST_RECOMPUTED = 32  # operations for each element of the reader


def prepare_producers(plan: Plan) -> None:
    accumulate_in_place(plan)  # again, since its loops may have new coordinates
    store_in_place(plan)
    peel_last_values(plan)
    arrays = [a.name for a in plan.nest.program.arrays.values() if a.role is Role.TEMPORARY and a.rank >= 2]
    for array in reversed(arrays) if plan.options.fuse else ():
        writers = [s for s in users(plan, array) if array in s.arrays_written]
        readers = [s for s in users(plan, array) if array not in s.arrays_written]
        if writers and readers and not any(s.pinned or s.name in plan.finished for s in (*writers, *readers)):
            if len(writers) == 1 and _is_term(plan, array, writers[0], readers) and plan.inline(array):
                plan.explain(f"{array} is inlined, so that the sum that uses it is one statement")
            elif _is_quicker_again(plan, array, writers, readers) and plan.inline(array):
                plan.explain(f"{array} is inlined, since its planes take longer to fetch than to compute")
            elif plan.options.tile:
                _compute_in_strips(plan, array, writers, readers)


def _is_term(plan: Plan, array: str, writer: Statement, readers: list[Statement]) -> bool:
    """Whether it only names a part of the item of a reduction, as `d` does in `d = a - b; s += d * d`."""
    path = plan.nest.paths[writer.name]
    if len(path) < 3 or writer.guard != TRUE or array in writer.arrays_read or operations(writer) > 16:
        return False
    if len(readers) != 1 or readers[0].reduction is None:
        return False
    if plan.nest.paths[readers[0].name] == path and not keeps_errors(plan, array):
        return False
    return len(writer.targets[0].indices) == len(readers[0].iterators) == len(path)


def _is_quicker_again(plan: Plan, array: str, writers: list[Statement], readers: list[Statement]) -> bool:
    """Whether it is a light stage of a stencil in three dimensions, where even a strip outgrows the cache."""
    (writer, *others), reader = writers, readers[0]
    if others or readers[1:] or writer.guard != TRUE or array in writer.arrays_read or reader.reduction:
        return False
    paths = plan.nest.paths[writer.name], plan.nest.paths[reader.name]
    if any(len(path) != 3 or any(plan.extent(loop) for loop in path) for path in paths):
        return False
    uses = len({element for element in references(reader) if element.array == array})
    work = uses * operations(writer)
    is_light = work <= MOST_RECOMPUTED and work + operations(reader) <= MOST_OPERATIONS
    return paths[0][0] is not paths[1][0] and uses > 1 and is_light and keeps_errors(plan, array)


def _compute_in_strips(plan: Plan, array: str, writers: list[Statement], readers: list[Statement]) -> None:
    """A stage whose neighbouring rows the next stage reads is computed by strips, with the overlap."""
    tops = [{plan.nest.paths[s.name][:1] for s in side} for side in (writers, readers)]
    if any(len(top) != 1 or () in top for top in tops) or tops[0] == tops[1]:
        return
    ((consumer,),) = tops[1]
    strips = {loop for s in readers for loop in list(iterators(plan, s.name))[:1]}
    rows: set[Expr] = set()
    is_window = False
    for reader in readers:
        iterator = next(iter(iterators(plan, reader.name).values()), None)
        subscripts = (index for e in references(reader) if e.array == array for index in e.indices)
        rows |= (own := {index for index in subscripts if iterator in index.variables})
        is_window |= len(own) > 1 or any(len(row.variables & set(reader.iterators)) > 1 for row in own)
    if not is_window or not all(isinstance(atom, Var) for row in rows for atom in linear(row).terms):
        return
    # A pooling layer leaves a ragged edge unread, and the tests for that would cost a long sum its tiles.
    skips = any(abs(step) > 1 for row in rows for step in linear(row).terms.values())
    if skips and any(len(s.iterators) > len(s.targets[0].indices) + 1 for s in writers):
        return
    if carries(plan, consumer) is not Carries.NOTHING:
        return
    if consumer in strips and (plan.typical(consumer) or math.inf) <= FEWEST_STRIPS * STRIP_ROWS:
        return  # they would save little memory, and leave threads idle

    def steps() -> bool:
        at = consumer
        if consumer in strips:
            if not (halves := plan.split(consumer, plan.choose("strip rows", STRIP_ROWS))):
                return False
            at = halves.outer
        plan.explain(f"{array} is computed strip by strip, just before it is read")
        return plan.compute_at(array, at)

    plan.all_or_nothing(steps)
