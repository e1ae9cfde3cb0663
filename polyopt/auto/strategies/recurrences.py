"""Finds parallelism in loops that carry a dependence: index-set splitting, wavefronts and strips."""

from __future__ import annotations

from functools import reduce

import islpy as isl

from polyopt.auto.analysis.dependence_graph import Carries, carries, recurrent
from polyopt.auto.analysis.strides import deepest, free_loops, is_short, operations, stride
from polyopt.auto.plan import Plan, Threads
from polyopt.auto.strategies.general import descend
from polyopt.auto.strategy import Outcome, Region, Site
from polyopt.auto.structure.interchange import perfect_chain
from polyopt.codegen.python import expression_text
from polyopt.model import tree
from polyopt.model.analysis.conflicts import conflicts, same_iteration
from polyopt.model.expr import Expr, Select, Var, walk
from polyopt.model.linear import simplify
from polyopt.model.polyhedra.affine import tuple_map, value_expr
from polyopt.model.tree import Loop

MOST_STATEMENTS = 4
STEEPEST_SKEW = 3
LONG_CHAIN = 12
STRIP_BYTES = 1024


def split_at_source(plan: Plan, site: Site) -> Outcome | None:
    """If one iteration writes all that the others depend on, as a pivot row does, take it out of the loop."""
    loop, outer, statements = site.loop, plan.nest.outer_loops(site.loop), plan.statements(site.loop)
    if not site.is_recurrence or len(statements) > MOST_STATEMENTS or (plan.extent(loop) or 16) < 16:
        return None
    places = []
    for writer in statements:
        for other in statements:
            for conflict in conflicts(writer, other):
                if conflict.kind != "anti":
                    pairs = same_iteration(conflict.relation, outer, writer.name, other.name)
                    pairs = pairs.subtract(loop.positions[writer.name].eq_map(loop.positions[other.name]))
                    values = tuple_map(pairs.domain(), (each.positions[writer.name] for each in outer))
                    places.append(
                        values.reverse().apply_range(isl.Map.from_pw_aff(loop.positions[writer.name]))
                    )
    source = reduce(isl.Map.union, places).coalesce()
    if source.is_empty() or not source.is_single_valued():
        return None
    at: Expr = value_expr(source.as_pw_multi_aff().get_pw_aff(0), [Var(each.name) for each in outer])
    if any(isinstance(node, Select) for node in walk(at)):
        return None
    parts = plan.partition(loop, expression_text(at)) or (loop,)
    plan.partition(parts[0 if loop.descending else -1], expression_text(simplify(at + 1)))
    plan.explain(f"{loop.name}: only the iteration {expression_text(at)} is depended on, so it runs apart")
    loops = plan.copies(loop)
    return Outcome(Region(loops, site.threads.uncollapsed, regroup=False)) if len(loops) > 1 else None


def skew_into_wavefront(plan: Plan, site: Site) -> Outcome | None:
    """Two loops that both carry a dependence: neighbouring rows run together, each a little behind the last.

    That fills the core's pipelines, which one recurrence cannot, and diagonals of tiles fill the threads.
    """
    if not site.is_recurrence:
        return None
    loop, depth, heavy = site.loop, plan.depth(site.loop), deepest(plan, site.loop)
    inner = [item for item in plan.inside(loop) if not is_short(plan, item)]
    if not plan.options.tile or len(inner) != 1 or is_short(plan, loop):
        return None
    (across,) = inner
    if not all(is_short(plan, other) for other, _ in tree.loops(across.body)):
        return None
    if recurrent(plan, across).isdisjoint(heavy) or loop not in free_loops(plan, heavy[0], depth):
        return None
    name, direction = heavy[0], 1 if loop.descending == across.descending else -1
    # A long chain of operations needs more rows to hide it; a short one, longer rows to stream from memory.
    is_long = sum(map(operations, plan.statements(across))) >= LONG_CHAIN
    rows = plan.choose("jammed rows", 8 if is_long else 4)

    def is_tileable(skew: int) -> object:
        return (skew == 0 or plan.skew(across, loop, skew * direction)) and plan.tile({loop: 2, across: 2})

    def rows_of_tile(height: int, width: int) -> Loop | None:
        tiles = plan.tile({loop: height, across: width})
        is_made = tiles and plan.wavefront(*(plan.loop(halves.outer, name) for halves in tiles))
        return plan.loop(tiles[0].inner, name) if tiles and is_made else None

    def steps(skew: int) -> bool:
        # One more than the skew that makes tiles legal leaves the jammed rows independent of each other.
        if not plan.allows(is_tileable, skew) or not plan.skew(across, loop, (skew + 1) * direction):
            return False
        sizes = plan.choose("wavefront rows", 32), plan.choose("wavefront columns", 256 if is_long else 1024)
        tiled = plan.all_or_nothing(rows_of_tile, *sizes) if site.threads is Threads.FREE else None
        plan.explain(f"{loop.name}, {across.name}: both carry a dependence, so diagonals run together")
        return bool(plan.unroll_and_jam(tiled or loop, rows) or tiled)

    return Outcome() if any(plan.all_or_nothing(steps, skew) for skew in range(STEEPEST_SKEW)) else None


def independent_strips(plan: Plan, site: Site) -> Outcome | None:
    """If a long inner loop is independent right across a recurrence, each thread takes strips of it."""
    if site.threads is not Threads.FREE or not site.is_recurrence or not plan.options.tile:
        return None
    loop, chain, statement = site.loop, perfect_chain(site.loop), plan.statement(deepest(plan, site.loop)[0])

    def strips_outermost(inner: Loop, size: int) -> Loop | None:
        halves = plan.split(inner, size)
        if not halves or not plan.reorder(halves.outer, *chain[: chain.index(inner)]):
            return None
        return halves.outer if carries(plan, plan.loop(halves.outer)) is Carries.NOTHING else None

    for inner, iterator in free_loops(plan, statement.name, plan.depth(loop) + 1).items():
        if not statement.targets or inner not in chain:
            continue
        size = plan.choose("strip bytes", STRIP_BYTES) // statement.targets[0].dtype.itemsize
        size = size if stride(plan, statement.targets[0], iterator) == 1 else 16
        is_long = (plan.extent(inner) or 2 * size) >= 2 * size
        if is_long and (strips := plan.all_or_nothing(strips_outermost, inner, size)):
            plan.explain(f"{inner.name}: its strips are independent across {loop.name}")
            return descend(plan, strips, site.threads)
    return None
