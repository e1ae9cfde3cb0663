"""Walks the nest from the outside in: regroups sibling loops, then gives each to the best strategy."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from itertools import groupby

from polyopt.auto.cost.choice import challenge
from polyopt.auto.cost.estimate import Limit
from polyopt.auto.plan import Plan
from polyopt.auto.strategies import (
    antidiagonals,
    contraction_tiling,
    general,
    index_set_splitting,
    integer_products,
    permutable_bands,
    picked_rows,
    pivots,
    recurrences,
    register_blocking,
    resampling,
    round_bodies,
    short_loops,
    time_tiling,
    transposition,
    vectorisation,
)
from polyopt.auto.strategy import Region, Site, Strategy
from polyopt.auto.structure.distribution import distribute
from polyopt.auto.structure.fusion import fuse_neighbours
from polyopt.auto.structure.interchange import interchange
from polyopt.auto.structure.sweeps import sink_sweeps
from polyopt.model.tree import Loop, shared_loops

# The first that applies gives the first candidate. The last always applies.
STRATEGIES: tuple[Strategy, ...] = (
    general.skip_single_iteration,
    integer_products.tensorize_product,
    picked_rows.sum_picked_rows,
    resampling.resample_rows,
    short_loops.sink_short_loop,
    short_loops.unroll_short_nest,
    vectorisation.innermost_loop,
    index_set_splitting.split_at_blocks,
    contraction_tiling.tile_contraction,
    time_tiling.tile_in_time,
    recurrences.split_at_source,
    antidiagonals.vectorize_antidiagonals,
    recurrences.skew_into_wavefront,
    recurrences.independent_strips,
    pivots.pivots_outermost,
    transposition.transpose_blocks,
    transposition.tile_transposition,
    vectorisation.outer_loop,
    general.keep_loop,
)
_UNTILED = (vectorisation.outer_loop, general.keep_loop)  # tiles of a permutable band may beat these


def optimise_region(plan: Plan, region: Region) -> None:
    """Some loops may be better off as they stand, with their inner state in registers, than regrouped."""
    loops = [plan.loop(loop) for loop in region.loops]
    loops = [loop for loop in loops if not (plan.nest.rare | plan.finished).issuperset(loop.statements)]
    if any(round_bodies.has_bodies(plan, loop) for loop in loops):
        _walk_round_bodies(plan, replace(region, loops=loops))
        return
    region = replace(region, loops=loops)
    rivals = [loop for loop in loops if region.regroup and register_blocking.has_inner_state(plan, loop)]
    rivals = [
        loop for loop in rivals if not contraction_tiling.is_matrix_product(Site(plan, loop, region.threads))
    ]
    rivals = [loop for loop in rivals if not integer_products.has_dot_products(plan, loop)]
    threads, start = region.threads if len(loops) == 1 else region.threads.uncollapsed, plan.snapshot()
    cycles = [loop for loop in rivals if not Site(plan, loop, threads).has_independent_tiles]
    has_scalars = len(loops) == len(rivals) == 1 and register_blocking.has_scalar_state(plan, loops[0])
    has_scalars = has_scalars and not Site(plan, loops[0], threads).contractions
    _walk(plan, region)
    # A cycle that has been cut at blocks already has nearly all of its work in register tiles.
    rivals = [r for r in rivals if r not in cycles or plan.nest.paths.keys() >= set(r.statements)]

    def blocked(chosen: list[Loop]) -> bool:
        return all(register_blocking.block_for_registers(plan, plan.loop(loop), threads) for loop in chosen)

    def with_the_rest(chosen: list[Loop]) -> bool:
        if is_blocked := blocked(chosen):
            _walk(plan, Region([loop for loop in loops if loop not in chosen], threads, region.in_tile))
        return is_blocked

    if len(loops) > 1:
        # Each is tried alone first. But a loop that stays apart may have gained from being fused.
        rivals = [
            r for r in rivals if plan.allows(challenge, plan, start, [r], threads, partial(blocked, [r]))
        ]
    if rivals:
        # Distribution makes arrays of the scalars.
        paths = (plan.nest.paths[name] for name in plan.nest.parts(loops[0].statements))
        is_spread = has_scalars and len(shared_loops(*paths)) == len(
            start.schedule.nest.outer_loops(loops[0])
        )
        challenge(plan, start, loops, threads, partial(with_the_rest, rivals), saves_scratch=is_spread)


def _walk_round_bodies(plan: Plan, region: Region) -> None:
    """Loops that hold bodies stay as they are. Each run of other loops between them is a region."""
    for loop in region.loops:
        if round_bodies.has_bodies(plan, plan.loop(loop)):
            round_bodies.separate_recurrences(plan, plan.loop(loop))
    threads = region.threads.uncollapsed
    runs = groupby(plan.copies(*region.loops), partial(round_bodies.has_bodies, plan))
    for has_bodies, loops in [(has_bodies, list(loops)) for has_bodies, loops in runs]:
        if not has_bodies:
            optimise_region(plan, replace(region, loops=loops, threads=threads))
        for loop in loops if has_bodies else ():
            _finished(plan, round_bodies.round_bodies, Site(plan, plan.loop(loop), threads))


def _walk(plan: Plan, region: Region) -> None:
    if region.regroup:
        region = _regrouped(plan, region)
    for handle in region.loops:
        loop = plan.loop(handle)
        site, start = Site(plan, loop, region.threads), plan.snapshot()
        has_reuse = site.has_reuse
        chosen = next(strategy for strategy in STRATEGIES if _finished(plan, strategy, site))
        if has_reuse and chosen in _UNTILED:
            tiled = partial(_finished, plan, permutable_bands.tile_band, site)
            challenge(plan, start, [loop], site.threads, tiled, (Limit.MEMORY, Limit.THREADS))


def _finished(plan: Plan, strategy: Strategy, site: Site) -> bool:
    outcome = plan.all_or_nothing(strategy, plan, site)
    if outcome:
        for inner in outcome.regions:
            optimise_region(plan, inner)
        outcome.then()
    return bool(outcome)


def _regrouped(plan: Plan, region: Region) -> Region:
    def interchanged(loop: Loop) -> Loop:
        return loop if Site(plan, loop, region.threads).contractions else interchange(plan, loop)

    if not region.in_tile:
        region = replace(region, loops=sink_sweeps(plan, region.loops))
    for loop in region.loops:
        distribute(plan, plan.loop(loop), region.in_tile)
    loops = [interchanged(plan.loop(loop)) for loop in plan.copies(*region.loops)]
    loops = fuse_neighbours(plan, loops, products=not region.in_tile)
    is_whole_body = all(outer.body is loop for loop in loops for outer in plan.nest.outer_loops(loop)[-1:])
    return replace(
        region, loops=loops, threads=region.threads if is_whole_body else region.threads.uncollapsed
    )
