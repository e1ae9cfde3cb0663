"""Transpositions: two loops that each stride through some array are tiled, and transposed in registers."""

from __future__ import annotations

from polyopt.auto.analysis.dependence_graph import Carries, carries
from polyopt.auto.analysis.strides import FAR, has_long_loops_inside, is_short, lanes
from polyopt.auto.cpu.prefetching import crossing, most_copies
from polyopt.auto.plan import Plan, Threads
from polyopt.auto.strategies.general import descend
from polyopt.auto.strategy import Outcome, Site
from polyopt.codegen.passes.prefetch import CACHE_LINE_BYTES
from polyopt.model import tree
from polyopt.model.tree import Loop

SMALL_TILE = 32  # for elements that are moved one by one, a tile's cache lines must all stay at hand
LARGE_TILE = 256  # for blocks that use up each cache line at once
MOST_JAMMED = 16


def _inner_loop(plan: Plan, site: Site) -> Loop | None:
    loop, inner = site.loop, site.loop.body
    if site.is_recurrence or not plan.options.tile or not isinstance(inner, Loop):
        return None
    if has_long_loops_inside(plan, inner) or is_short(plan, loop) or is_short(plan, inner):
        return None
    return (
        inner
        if carries(plan, inner) is Carries.NOTHING and any(crossing(plan, loop, inner, (1, FAR)))
        else None
    )


def transpose_blocks(plan: Plan, site: Site) -> Outcome | None:
    """Vectorise along the rows that are written, and jam as many as share the cache lines that are read."""
    loop, inner = site.loop, _inner_loop(plan, site)
    if inner is None or any(tree.loops(inner.body)) or carries(plan, loop) is not Carries.NOTHING:
        return None
    statements = plan.statements(loop)
    targets = {target for statement in statements for target in statement.targets}
    is_turned = not targets.isdisjoint(crossing(plan, loop, inner, (1, FAR)))
    rows, vector = (inner, loop) if is_turned else (loop, inner)
    width = lanes(plan, statements)
    strided = crossing(plan, vector, rows, (FAR, 1))
    in_line = max((CACHE_LINE_BYTES // element.dtype.itemsize for element in strided), default=1)
    jammed = min(in_line, MOST_JAMMED, plan.extent(rows) or FAR)
    while jammed > 1 and jammed > most_copies(plan, vector, width, rows):
        jammed //= 2
    if jammed < 4:
        return None
    size = plan.choose("transpose tile", LARGE_TILE)
    if not (tiles := plan.tile({rows: size, vector: size})):
        return None
    down, across = tiles
    if is_turned and not plan.reorder(down.inner, across.inner):
        return None
    plan.explain(f"{loop.name}, {inner.name}: blocks of {jammed} x {width} are transposed in registers")
    if site.threads is not Threads.TAKEN:
        plan.parallel(down.outer, across.outer)
    return (
        Outcome() if plan.unroll_and_jam(down.inner, jammed) and plan.vectorize(across.inner, width) else None
    )


def tile_transposition(plan: Plan, site: Site) -> Outcome | None:
    loop, inner = site.loop, _inner_loop(plan, site)
    if inner is None or any((plan.extent(other) or FAR) <= 2 * SMALL_TILE for other in (loop, inner)):
        return None
    size = plan.choose("transpose tile", SMALL_TILE)
    if not (tiles := plan.tile({loop: size, inner: size})):
        return None
    plan.explain(f"{loop.name}, {inner.name}: tiled, because each strides through some array")
    return descend(plan, tiles[0].outer, site.threads)
