"""Footprints, and the traffic into each cache that follows from them.

If one iteration of a loop fits a cache, the loop fetches its footprint once. Otherwise nothing is left from
one iteration to the next.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Mapping

from polyopt.auto.analysis.strides import references, stored_stride, users
from polyopt.auto.cost.trips import trips
from polyopt.auto.plan import Plan
from polyopt.codegen.passes.prefetch import CACHE_LINE_BYTES
from polyopt.model import tree
from polyopt.model.expr import Load, Var
from polyopt.model.linear import linear
from polyopt.model.program import Role
from polyopt.model.tree import Loop, Node

# Bytes a cycle that one core draws into the first cache, the second and the third.
BANDWIDTHS = (32, 10, 5)
USABLE = 0.75  # of a cache, before conflicts evict what is still needed
MOST_STREAMS = 16  # rows that the hardware's prefetcher can follow at once
RUN_START_BYTES = 448  # what the start of a run costs, until the hardware's prefetcher has caught on


def memory_cycles(plan: Plan, loop: Loop) -> Counter[str]:
    """By statement. Each loop's traffic is charged to its busiest statement."""
    target, depth = plan.target, plan.depth(loop)
    caches = target.l1_bytes, target.l2_bytes, max(target.l3_bytes // 2, target.l2_bytes)
    sizes: dict[tuple[Node, int], float] = {}
    cycles: Counter[str] = Counter()

    def size(node: Node, depth: int) -> float:
        if (node, depth) not in sizes:
            sizes[node, depth] = footprint(plan, node.statements, depth)
        return sizes[node, depth]

    def fetch(node: Node, depth: int, level: int) -> None:
        if isinstance(node, Loop) and size(node, depth + 1) > USABLE * caches[level]:
            for item in tree.items(node.body):
                fetch(item, depth + 1, level)
        else:
            busiest = max(node.statements, key=lambda name: trips(plan, name).instances)
            moved = footprint(plan, node.statements, depth, RUN_START_BYTES) if level else size(node, depth)
            cycles[busiest] += round(trips(plan, busiest).executions(depth) * moved / BANDWIDTHS[level])

    for level, capacity in enumerate(caches):
        if size(loop, depth) > USABLE * capacity:
            fetch(loop, depth, level)
    return cycles


def footprint(plan: Plan, names: Iterable[str], depth: int, start_bytes: int = 0) -> float:
    """The bytes that the statements touch while the loops outside `depth` stand still."""
    parts: dict[object, float] = {}
    for name in names:
        for element in references(plan.statement(name)):
            spans = trips(plan, name).spans(max(depth, _storage_depth(plan, name, element)))
            size = touched_bytes(plan, element, spans)
            size += start_bytes and start_bytes * size / _run_bytes(plan, name, element)
            # References that differ by constants, as a stencil's do, touch nearly the same lines.
            key = element.array, *(frozenset(linear(index).terms.items()) for index in element.indices)
            parts[key] = max(parts.get(key, 0), size)
    return sum(parts.values())


def touched_bytes(plan: Plan, element: Load, spans: Mapping[str, float]) -> float:
    """In whole cache lines, if each iterator takes so many values."""
    moving = {name: span for name, span in spans.items() if name in element.variables and span > 1}
    elements = 1.0
    for index in element.indices:
        steps = linear(index).terms
        if all(isinstance(atom, Var) for atom in steps):
            elements *= 1 + sum(abs(steps.get(Var(name), 0)) * (span - 1) for name, span in moving.items())
        else:
            elements *= math.prod(span for name, span in moving.items() if name in index.variables)
    elements = min(elements, math.prod(moving.values()))
    steps_in_line = CACHE_LINE_BYTES // element.dtype.itemsize
    strides = {name: stored_stride(plan, element, name) for name in moving}
    along = min(moving, key=strides.__getitem__, default="")
    if not along or strides[along] >= steps_in_line:
        return elements * CACHE_LINE_BYTES
    run = moving[along] * strides[along] * element.dtype.itemsize
    # The axes of a whole row that is short, such as the three channels of a pixel, run on into the next row.
    is_whole = any(step < steps_in_line for name, step in strides.items() if name != along)
    return elements / moving[along] * (run if is_whole else max(run, CACHE_LINE_BYTES))


def _run_bytes(plan: Plan, name: str, element: Load) -> float:
    """How far along a row the reference goes before a loop takes it to another row."""
    counted, size = trips(plan, name), element.dtype.itemsize
    steps = {iterator: stored_stride(plan, element, iterator) * size for iterator in counted.extents}
    jumps = (
        n
        for n, level in enumerate(counted.levels)
        if steps.get(level.iterator, 0) > CACHE_LINE_BYTES and level.trips > MOST_STREAMS
    )
    spans = counted.spans(max(jumps, default=-1) + 1)
    runs = (spans[iterator] * step for iterator, step in steps.items() if step <= CACHE_LINE_BYTES)
    return max(*runs, 2 * CACHE_LINE_BYTES, 0)


def _storage_depth(plan: Plan, name: str, element: Load) -> int:
    """How many loops lie round the allocation of a temporary, which all their iterations reuse."""
    if plan.nest.program.arrays[element.array].role is not Role.TEMPORARY:
        return 0
    shared = tree.shared_loops(*(plan.nest.paths[user.name] for user in users(plan, element.array)))
    levels = trips(plan, name).levels[: len(shared)]
    return next((n for n, level in enumerate(levels) if level.iterator not in element.variables), len(levels))
