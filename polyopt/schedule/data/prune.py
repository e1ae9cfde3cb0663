"""Dead code elimination, instance by instance."""

from __future__ import annotations

from dataclasses import replace

import islpy as isl

from polyopt.errors import ScheduleError
from polyopt.model import tree
from polyopt.model.analysis.dataflow import ArrayFlow
from polyopt.model.expr import may_fault
from polyopt.model.program import Role
from polyopt.schedule.data.staging import find_array, rebuilt, require_rewritable, tidied
from polyopt.schedule.nest import Nest


def prune(nest: Nest, temporary: str) -> Nest:
    """Drop the writes to a temporary whose values nothing reads.

        for i in range(n):                              T[0] = 0
            T[i] = 0                    ->              for i in range(1, n):
        for i in range(1, n):                               T[i] = T[i - 1] + A[i]
            T[i] = T[i - 1] + A[i]

        prune("T")

    A statement that writes another array too, or that could raise an error, keeps all its instances.
    """
    if find_array(nest, temporary).role is not Role.TEMPORARY:
        raise ScheduleError(f"{temporary} is not a temporary, so the caller may read any of it")
    flows = ArrayFlow(replace(nest.program, order=nest.order), temporary)
    require_rewritable(nest, flows.writers)
    changed, dead = [], set()
    for writer in flows.writers:
        if writer.arrays_written != {temporary} or writer.pinned or may_fault(*writer.expressions):
            continue
        live = isl.Set.empty(writer.domain.get_space())
        for flow in flows.of_reads:
            if writer.name in flow.sources:
                live = live.union(flow.sources[writer.name].domain())
        if live.is_empty():
            dead.add(writer.name)
        elif not writer.domain.is_subset(live) and temporary not in writer.arrays_read:
            changed.append(replace(writer, domain=tidied(live)))
    order = tree.restrict(nest.order, set(nest.order.statements) - dead)
    return nest.with_program(rebuilt(nest, order, changed))
