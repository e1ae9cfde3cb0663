"""Schedules a long loop whose body is a small nest of constant extents."""

from __future__ import annotations

import math
from functools import partial

from polyopt.auto.analysis.dependence_graph import Carries, carries
from polyopt.auto.analysis.short_nests import LONGEST, MOST_INSTRUCTIONS, ShortNest, short_nest
from polyopt.auto.analysis.strides import (
    SHORT_LOOP,
    deepest,
    depends_on_outer_loops,
    free_loops,
    iterators,
    operations,
    references,
    stride,
)
from polyopt.auto.cpu.peeling import peel_borders
from polyopt.auto.cpu.threads import share_out, wants_chunks
from polyopt.auto.plan import Plan, Threads
from polyopt.auto.strategy import Outcome, Region, Site
from polyopt.auto.structure.interchange import CLEAR_GAIN
from polyopt.codegen.python import expression_text
from polyopt.model.expr import Load
from polyopt.model.tree import Loop

CHUNK = 1 << 15  # statement instances that a thread takes at a time
MOST_STREAMS = 4
MOST_WIDENED = 100  # operations
MOST_ROLLED = 16  # iterations round the straight code; a larger body is better off in register tiles


def unroll_short_nest(plan: Plan, site: Site) -> Outcome | None:
    """Unroll the short loops, with vectors wherever they take the fewest instructions."""
    if not (nest := short_nest(plan, site.loop)):
        return None
    if (interior := peel_borders(plan, site.loop)) is not site.loop and not (
        nest := short_nest(plan, interior)
    ):
        return None
    loop, within = nest.loop, nest.within()
    unrolled = nest.extents.keys() - nest.rolled(within.vectors)
    if any(nest.copies(each, but=unrolled) > MOST_ROLLED for each in nest.statements):
        return None
    is_free = not nest.is_in_short_loop and carries(plan, loop) is not Carries.DEPENDENCE
    shares = is_free and wants_chunks(plan, loop, site.threads)
    if is_free and plan.all_or_nothing(_as_one_run, plan, nest, shares):
        return Outcome()
    if (
        is_free
        and nest.across() < CLEAR_GAIN * within.cost
        and plan.all_or_nothing(_across, plan, nest, shares)
    ):
        return Outcome()
    for vector in within.vectors:
        for element, others in nest.crossed_tables(vector).items():
            plan.at_the_end(partial(_copy_across, plan, element, plan.depth(loop), [*others, vector]))
    if shares:
        share_out(plan, loop, _chunk(nest))
    _unroll(plan, nest, within.vectors)
    for vector in within.vectors:
        plan.vectorize(vector, _power_of_two(nest.extents[vector]))
    plan.explain(f"{loop.name}: the short loops inside it are straight code")
    return Outcome()


def sink_short_loop(plan: Plan, site: Site) -> Outcome | None:
    """Move a short loop inside the long ones, if its iterations pass over the same memory, or are serial."""
    loop, extent = site.loop, plan.extent(site.loop) or 1
    if not 1 < extent <= LONGEST or plan.nest.memory.division_of(loop.positions[loop.statements[0]]):
        return None
    name, *others = heavy = deepest(plan, loop)
    inner = free_loops(plan, name, plan.depth(loop) + 1)
    long = [each for each in inner if (plan.extent(each) or LONGEST + 1) > LONGEST]
    if not long or site.contractions or not set(others).issubset(long[-1].statements):
        return None
    steps = [
        (stride(plan, element, moved[loop]), stride(plan, element, moved[long[-1]]))
        for each in heavy
        if (moved := iterators(plan, each)).keys() >= {loop, *long}
        for element in references(plan.statement(each))
        if element.variables.issuperset(moved[other] for other in long)
    ]
    is_interleaved = any(0 < short < along <= LONGEST for short, along in steps)
    is_shared = extent <= MOST_STREAMS and any(0 == short < along <= LONGEST for short, along in steps)
    # A few independent recurrences hide each other's latency, unless each can have a core.
    are_chains = extent <= SHORT_LOOP and all(carries(plan, each) is Carries.DEPENDENCE for each in long)
    if not is_interleaved and (site.is_recurrence or not (is_shared or are_chains)):
        return None
    has_cores = site.threads is Threads.FREE and extent <= plan.cores
    if are_chains and not is_interleaved and has_cores and plan.parallel(loop):
        return Outcome(Region(plan.inside(loop), Threads.TAKEN))
    if not plan.reorder(*long, loop):
        return None
    plan.explain(f"{loop.name}: it runs inside {long[-1].name}, so that its iterations share one pass")
    outermost = plan.nest.paths[name][plan.depth(plan.loop(long[0], name))]
    return Outcome(Region([outermost], site.threads.uncollapsed, regroup=False))


def _across(plan: Plan, nest: ShortNest, shares: bool) -> bool:
    loop = share_out(plan, nest.loop, _chunk(nest)) if shares else nest.loop
    work = sum((operations(each) + 1) * nest.copies(each) for each in nest.statements)
    _unroll(plan, nest)
    plan.explain(f"{nest.loop.name}: its iterations are vectorised, and the short loops inside it unrolled")
    # Interleaved bytes that become floats would fill only a quarter of each register that is shuffled.
    narrowest = min(element.dtype.itemsize for _, element in nest.elements)
    is_widened = plan.target.lanes(narrowest) >= 4 * nest.lanes and work <= MOST_WIDENED
    return plan.vectorize(
        loop, nest.lanes * plan.choose("vector registers", 2 if work <= 16 or is_widened else 1)
    )


def _as_one_run(plan: Plan, nest: ShortNest, shares: bool) -> bool:
    """`x` and `c` as one loop over `3 * x + c`, if that is how every array that moves with `x` lies.

    What depends on `c` alone repeats after a few vectors. Those are unrolled, so that it stays in registers.
    """
    loop, short = nest.loop, nest.loop.body
    if not isinstance(short, Loop) or loop.descending or short.descending:
        return False
    extent = nest.extents[short]
    steps = {(nest.step(each, e, loop), nest.step(each, e, short)) for each, e in nest.elements}
    if {pair for pair in steps if pair[0]} != {(extent, 1)} or depends_on_outer_loops(plan, short):
        return False
    if any(nest.step(each, e, loop) and nest.is_reversed(each, e, short) for each, e in nest.elements):
        return False
    if carries(plan, loop) is not Carries.NOTHING or carries(plan, short) is not Carries.NOTHING:
        return False
    if not (plan.skew(short, loop, extent) and plan.reorder(short, loop)):
        return False
    repeats = any(along and not across for across, along in steps)
    vectors = extent // math.gcd(extent, nest.lanes) if repeats else 1
    work = sum((operations(each) + 1) * nest.copies(each, but=[short]) for each in nest.statements)
    if vectors > 1 and vectors * work > MOST_INSTRUCTIONS:
        return False
    width = nest.lanes * (4 if vectors * work <= 4 else 2 if vectors * work <= 64 else 1)
    run = share_out(plan, short, vectors * width * max(_chunk(nest) // width, 1)) if shares else short
    _unroll(plan, nest, (short,))
    if repeats:
        if not (period := plan.split(run, vectors * width)):
            return False
        run = period.inner
        if vectors > 1:
            if not (halves := plan.split(run, width)) or not plan.unroll(halves.outer):
                return False
            run = halves.inner
    plan.explain(f"{loop.name} and {short.name} are one run through memory")
    return plan.vectorize(run, width)


def _copy_across(plan: Plan, element: Load, depth: int, layout: list[Loop]) -> None:
    """Transpose a small matrix once, before the long loop. LLVM would hoist only some of its shuffles."""
    if len(plan.copies(*layout)) == len(layout):
        outer = plan.nest.outer_loops(plan.loop(layout[-1]))[:depth]
        plan.precompute(expression_text(element), at=outer[-1] if outer else None, layout=layout)


def _unroll(plan: Plan, nest: ShortNest, vectors: tuple[Loop, ...] = ()) -> None:
    kept = {*vectors, *nest.rolled(vectors)}
    for loop in reversed(nest.extents):
        if loop not in kept and nest.extents[loop] > 1:
            plan.unroll(loop)


def _chunk(nest: ShortNest) -> int:
    return max(CHUNK // _power_of_two(sum(map(nest.copies, nest.statements))), 2 * nest.lanes)


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()
