"""Keeps the state of the inner loops in registers, for a block of iterations of the loops round them.

Whatever those inner loops sum, search or recur on, the lanes run across one outer loop. A second one is
jammed, so that its iterations share what the lanes load. This is a contraction's register tile, for any body.
"""

from __future__ import annotations

import math

from polyopt.auto.analysis.dependence_graph import Carries, carries
from polyopt.auto.analysis.strides import (
    deepest,
    depends_on_outer_loops,
    free_loops,
    is_short,
    lanes,
    needs_single_registers,
    operations,
    references,
    stride,
)
from polyopt.auto.cpu.prefetching import stream_inner_loops
from polyopt.auto.plan import Plan, Threads
from polyopt.auto.structure.interchange import perfect_chain
from polyopt.codegen.python import expression_text
from polyopt.model import tree
from polyopt.model.expr import Load
from polyopt.model.tree import Loop, LoopKind

MOST_STATEMENTS = 32
MOST_OPERATIONS = 96  # in all copies of the innermost body
MOST_ROWS = 4
LONGEST_PANEL = 4096  # rows of a packed operand


def has_inner_state(plan: Plan, loop: Loop) -> bool:
    """Whether the busiest statements come back to one element all along a long loop inside this one."""
    if len(loop.statements) > MOST_STATEMENTS or not any(tree.loops(loop.body)):
        return False
    return bool(_state(plan, loop))


def has_scalar_state(plan: Plan, loop: Loop) -> bool:
    return not any(plan.nest.program.arrays[element.array].shape for element in _state(plan, loop))


def _state(plan: Plan, loop: Loop) -> set[Load]:
    found = set()
    for statement in map(plan.statement, deepest(plan, loop)):
        free = free_loops(plan, statement.name, plan.depth(loop))
        long = [iterator for each, iterator in free.items() if not is_short(plan, each)]
        if loop in free and not is_short(plan, loop) and len(long) > 1:
            found |= {t for t in statement.targets if long[0] in t.variables and long[-1] not in t.variables}
    return found


def block_for_registers(plan: Plan, loop: Loop, threads: Threads) -> bool:
    state, heavy = _state(plan, loop), deepest(plan, loop)
    free = free_loops(plan, heavy[0], plan.depth(loop))
    chain = []
    for each in perfect_chain(loop):
        if each not in free or not any(tree.loops(each.body)) or carries(plan, each) is not Carries.NOTHING:
            break
        chain.append(each)
    long = [each for each in chain if not is_short(plan, each)]
    if not long:
        return False
    inner = {iterator for each, iterator in free.items() if each not in chain}
    arrays = plan.nest.program.arrays
    streamed = {
        element: None
        for name in heavy
        for element in references(plan.statement(name))
        if element.variables & inner and arrays[element.array].shape
    }

    def strided(across: Loop) -> list[Load]:
        return [element for element in streamed if stride(plan, element, free[across]) > 1]

    vector = min(reversed(long), key=lambda each: len(strided(each)))
    in_lanes = [element for element in streamed if free[vector] in element.variables]
    sharing = (each for each in long if any(free[each] not in element.variables for element in in_lanes))
    row = next((each for each in sharing if not _is_ragged(plan, each)), None)
    statements = plan.statements(vector)
    register, work = lanes(plan, statements), sum(operations(plan.statement(name)) for name in heavy)
    # Half the registers hold state. Eight chains hide any latency, and more only share loads.
    room = max(min(plan.target.vector_registers // 2 // len(state), MOST_OPERATIONS // max(work, 1)), 1)
    rows = min(1 << (room.bit_length() // 2), MOST_ROWS) if row else 1
    vectors = 1 if needs_single_registers(statements) else min(1 << (room // rows).bit_length() - 1, 4)
    if not row and strided(vector):
        vectors = max(8 // register, 1)  # every lane is a stream, and few can be followed
    extent = plan.typical(vector) or 1 << 30
    while vectors > 1 and extent < vectors * register * (
        1 if row or threads is Threads.TAKEN else plan.cores
    ):
        vectors //= 2
    width = register * plan.choose("outer vectors", vectors)
    count = plan.extent(vector) or 0
    if not row and strided(vector) and count < 4 * width:
        width = math.gcd(width, count)  # a partial vector of streams would run as scalars
    if width < 2 or not (halves := plan.split(vector, width)):
        return False
    others = [each for each in chain if each is not vector and each is not row]
    order = [*others, halves.outer, *([row] if row else []), halves.inner]
    if len(order) > 2 and not plan.reorder(*order):
        return False
    if _is_ragged(plan, plan.loop(halves.inner)) and not _sink(plan, halves.inner):
        return False
    if not all(plan.vectorize(each, width) for each in plan.copies(halves.inner)):
        return False
    if row:
        _pack(
            plan,
            heavy[0],
            [e for e in strided(vector) if free[row] not in e.variables],
            halves.outer,
            halves.inner,
        )
        if rows > 1:
            plan.unroll_and_jam(row, plan.choose("jammed rows", rows))
    for each in plan.copies(halves.inner):
        _unroll_constant_loops(plan, each, work * vectors * rows)
    if not row and len(lanes_loops := plan.copies(halves.inner)) == 1:
        stream_inner_loops(plan, lanes_loops[0])
    if threads is not Threads.TAKEN:
        plan.parallel(*others, halves.outer)
    shape = f"{rows} x {width}" if rows > 1 else width
    plan.explain(f"{loop.name}: {shape} of {', '.join(sorted({e.array for e in state}))} stay in registers")
    return True


def _is_ragged(plan: Plan, loop: Loop) -> bool:
    return any(depends_on_outer_loops(plan, inner, [loop]) for inner, _ in tree.loops(loop.body))


def _sink(plan: Plan, vector: Loop) -> bool:
    """Innermost, the lanes of a triangle are tested only at its edge."""
    while ragged := [each for each in plan.copies(vector) if _is_ragged(plan, each)]:
        if not plan.reorder(tree.top_loops(ragged[0].body)[0], ragged[0]):
            return False
    return True


def _pack(plan: Plan, name: str, operands: list[Load], strip: Loop, vector: Loop) -> None:
    """All rows read the same strided operands, so a copy in the order of the lanes pays."""
    for operand in operands:
        across = plan.loop(vector, name)
        free = free_loops(plan, name, plan.depth(plan.loop(strip)) + 1)
        layout = [each for each, i in free.items() if i in operand.variables and each is not across]
        if len(layout) == 1 and (plan.typical(layout[0]) or 0) <= LONGEST_PANEL:
            plan.precompute(expression_text(operand), at=strip, layout=[*layout, across])


def _unroll_constant_loops(plan: Plan, vector: Loop, work: int) -> None:
    for handle in [each for each, _ in tree.loops(vector.body) if not any(tree.loops(each.body))]:
        loop = plan.loop(handle)
        count = plan.extent(loop) or 0
        if (
            loop.kind is LoopKind.SERIAL
            and count > 1
            and is_short(plan, loop)
            and count * work <= 4 * MOST_OPERATIONS
        ):
            plan.unroll(loop)
