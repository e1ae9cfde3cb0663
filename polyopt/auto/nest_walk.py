"""The strategy: from the outside in, group the loops at one depth, then decide what each of them is for."""

from __future__ import annotations

from collections.abc import Collection
from functools import partial

from polyopt.auto.analysis.contractions import Contraction, find_contraction, has_independent_tiles
from polyopt.auto.analysis.dependence_graph import Carries, carries
from polyopt.auto.analysis.strides import is_short
from polyopt.auto.cpu import vectors
from polyopt.auto.cpu.peeling import peel_borders
from polyopt.auto.cpu.threads import strips_outermost, suits_threads
from polyopt.auto.cpu.unroll_and_jam import jam
from polyopt.auto.plan import Plan, Threads
from polyopt.auto.strategies import factorisations, recurrences, time_tiling
from polyopt.auto.strategies.contraction_tiling import (
    batch_loops_outermost,
    cut_strip,
    register_tile,
    tile_for_caches,
)
from polyopt.auto.strategies.floyd_warshall import block_round_pivots
from polyopt.auto.strategies.interval_programs import tile_intervals
from polyopt.auto.strategies.transposition import tile_transposition, transpose_blocks
from polyopt.auto.strategies.triangular_solves import block_rows
from polyopt.auto.structure.distribution import distribute
from polyopt.auto.structure.fusion import fuse_neighbours
from polyopt.auto.structure.interchange import interchange
from polyopt.model import tree
from polyopt.model.tree import Loop, LoopKind


def optimise_region(
    plan: Plan, statements: Collection[str], depth: int, threads: Threads, in_tile: bool = False
) -> None:
    """Schedule the siblings at `depth` that hold the statements."""

    def leaders() -> list[str]:
        return [loop.statements[0] for loop in plan.loops(statements, depth)]

    for name in leaders():
        distribute(plan, plan.loop(name, depth), in_tile)
    for name in leaders():
        if not _contractions(plan, plan.loop(name, depth)):
            interchange(plan, plan.loop(name, depth))
    fuse_neighbours(plan, statements, depth, products=not in_tile)
    if len(plan.items(statements, depth)) > 1:
        threads = _further_in(threads)
    for name in leaders():
        _optimise_loop(plan, plan.loop(name, depth), threads)


def _contractions(plan: Plan, loop: Loop) -> list[Contraction]:
    depth = plan.depth(loop)
    return [found for name in loop.statements if (found := find_contraction(plan, name, depth))]


def _optimise_loop(plan: Plan, loop: Loop, threads: Threads) -> None:
    names, depth = loop.statements, plan.depth(loop)
    products = _contractions(plan, loop)
    if plan.extent(loop) == 1:
        optimise_region(plan, names, depth + 1, _further_in(threads))
    elif not vectors.has_long_loops_inside(plan, loop) and not products:
        _optimise_innermost(plan, loop, threads)
    elif not all(has_independent_tiles(plan, product, depth) for product in products):
        if factorisations.block_by_pivots(plan, loop):
            optimise_region(plan, names, depth + 1, _further_in(threads))
        else:
            _optimise_outer(plan, loop, threads)
    elif not products or not plan.all_or_nothing(lambda: _optimise_products(plan, loop, threads)):
        _optimise_outer(plan, loop, threads)


def _further_in(threads: Threads) -> Threads:
    """Where a loop cannot be collapsed with the parallel loop round it."""
    return Threads.TAKEN if threads is Threads.JOIN else threads


def _optimise_outer(plan: Plan, loop: Loop, threads: Threads) -> None:
    name, depth = loop.statements[0], plan.depth(loop)
    vectorize = partial(vectors.vectorize_outer, plan, loop, threads)
    if carries(plan, loop) is Carries.DEPENDENCE:
        _optimise_recurrence(plan, loop, threads)
    elif transpose_blocks(plan, loop, threads):
        pass
    elif tile_transposition(plan, loop) or not plan.all_or_nothing(vectorize):
        _descend(plan, plan.loop(name, depth), threads)


def _optimise_innermost(plan: Plan, loop: Loop, threads: Threads) -> None:
    if not is_short(plan, loop):
        loop = peel_borders(plan, loop)
    if plan.all_or_nothing(lambda: vectors.vectorize_innermost(plan, loop, threads)):
        return
    if carries(plan, loop) is Carries.DEPENDENCE and _split_at_source(plan, loop, threads):
        return
    if any(tree.loops(loop.body)):
        _descend(plan, loop, _further_in(threads))
    else:
        vectors.unroll_if_short(plan, loop)


def _split_at_source(plan: Plan, loop: Loop, threads: Threads) -> bool:
    names, depth = loop.statements, plan.depth(loop)
    if not recurrences.split_at_source(plan, loop):
        return False
    for name in [part.statements[0] for part in plan.loops(names, depth)]:
        _optimise_loop(plan, plan.loop(name, depth), _further_in(threads))
    return True


def _optimise_recurrence(plan: Plan, loop: Loop, threads: Threads) -> None:
    names, depth = loop.statements, plan.depth(loop)
    inside = _further_in(threads)
    if tiles := time_tiling.tile_in_time(plan, loop):
        optimise_region(plan, names, depth + tiles + 1, Threads.TAKEN)
        if inside is Threads.FREE:
            plan.take("parallel", plan.name(plan.loop(names[0], depth + 1)))
    elif _split_at_source(plan, loop, threads) or recurrences.run_diagonals(plan, loop, inside):
        pass
    elif inside is Threads.FREE and strips_outermost(plan, loop):
        _descend(plan, plan.loop(names[0], depth), inside)
    elif parts := block_round_pivots(plan, loop):
        optimise_region(plan, parts, depth + 1, inside)
    elif parts := tile_intervals(plan, loop):
        optimise_region(plan, parts, depth + 2, Threads.TAKEN, in_tile=True)
        if inside is Threads.FREE:
            plan.take("wavefront", *(plan.name(plan.loop(parts[0], depth + n)) for n in (0, 1)))
    elif inside is Threads.FREE and block_rows(plan, loop):
        optimise_region(plan, names, depth + 1, inside)
    else:
        before = set(plan.nest.paths)
        if factorisations.pivots_outermost(plan, loop):
            added = [name for name in plan.nest.paths if name not in before]
            *starts, pivots = plan.loops((*names, *added), depth)
            names = pivots.statements
            for start in starts:
                optimise_region(plan, start.statements, depth, inside)
        optimise_region(plan, names, depth + 1, inside)


def _optimise_products(plan: Plan, loop: Loop, threads: Threads) -> bool:
    """Cut the nest into cache blocks for the threads, and each contraction in a block into register tiles."""
    names, depth = loop.statements, plan.depth(loop)
    if len(names) > 1 and carries(plan, loop) is Carries.DEPENDENCE:
        return False
    fuse_neighbours(plan, names, depth + 1, products=True)
    product = batch_loops_outermost(plan, _contractions(plan, plan.loop(names[0], depth))[0], depth)
    loop = plan.loop(names[0], depth)
    if loop not in (product.row, product.column):
        _descend(plan, loop, threads)
    elif tiles := tile_for_caches(plan, product, loop):
        _optimise_tile(plan, names, product.statement.name, depth + tiles)
        if threads is not Threads.TAKEN:
            plan.take("parallel", *(plan.name(plan.loop(names[0], depth + n)) for n in range(tiles)))
    elif len(names) == 1:
        return register_tile(plan, product.statement.name, depth)
    else:
        distribute(plan, loop, in_tile=True)
        if len(plan.loops(names, depth)) == 1:
            return False
        optimise_region(plan, names, depth, threads, in_tile=True)
    return True


def _optimise_tile(plan: Plan, names: Collection[str], product: str, depth: int) -> None:
    if not cut_strip(plan, product, depth):
        optimise_region(plan, names, depth, Threads.TAKEN, in_tile=True)
        return
    for members in [loop.statements for loop in plan.loops(names, depth)]:
        optimise_region(plan, members, depth + (product in members), Threads.TAKEN, in_tile=True)


def _descend(plan: Plan, loop: Loop, threads: Threads) -> None:
    """Keep the loop where it is, give it to the threads if they can use it, and go on inside."""
    names, depth = loop.statements, plan.depth(loop)
    is_parallel = threads is not Threads.TAKEN and suits_threads(plan, loop, threads)
    inside = Threads.JOIN if is_parallel else _further_in(threads)
    if is_parallel and carries(plan, loop) is Carries.REDUCTION:
        inside = Threads.TAKEN
    optimise_region(plan, names, depth + 1, inside)
    jam(plan, plan.loop(names[0], depth))
    if is_parallel and plan.loop(names[0], depth).kind is LoopKind.SERIAL:
        plan.take("parallel", plan.name(plan.loop(names[0], depth)))
