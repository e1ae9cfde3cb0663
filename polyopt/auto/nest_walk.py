"""Walks the nest from the outside in: regroups sibling loops, then gives each to a strategy."""

from __future__ import annotations

from dataclasses import replace

from polyopt.auto.plan import Plan
from polyopt.auto.strategies import (
    antidiagonals,
    contraction_tiling,
    factorisations,
    floyd_warshall,
    general,
    interval_programs,
    recurrences,
    short_loops,
    time_tiling,
    transposition,
    triangular_solves,
    vectorisation,
)
from polyopt.auto.strategy import Region, Site, Strategy
from polyopt.auto.structure.distribution import distribute
from polyopt.auto.structure.fusion import fuse_neighbours
from polyopt.auto.structure.interchange import interchange
from polyopt.model.tree import Loop

# The first that applies is used. The last always applies.
STRATEGIES: tuple[Strategy, ...] = (
    general.skip_single_iteration,
    short_loops.unroll_short_nest,
    vectorisation.innermost_loop,
    factorisations.block_by_pivots,
    contraction_tiling.tile_contraction,
    time_tiling.tile_in_time,
    recurrences.split_at_source,
    antidiagonals.vectorize_antidiagonals,
    recurrences.skew_into_wavefront,
    recurrences.independent_strips,
    floyd_warshall.block_floyd_warshall,
    interval_programs.tile_intervals,
    triangular_solves.block_rows,
    factorisations.pivots_outermost,
    transposition.transpose_blocks,
    transposition.tile_transposition,
    vectorisation.outer_loop,
    general.keep_loop,
)


def optimise_region(plan: Plan, region: Region) -> None:
    if region.regroup:
        region = _regrouped(plan, region)
    for loop in region.loops:
        if plan.nest.rare.issuperset(plan.loop(loop).statements):
            continue
        site = Site(plan, plan.loop(loop), region.threads)
        outcome = next(filter(None, (plan.all_or_nothing(strategy, plan, site) for strategy in STRATEGIES)))
        for inner in outcome.regions:
            optimise_region(plan, inner)
        outcome.then()


def _regrouped(plan: Plan, region: Region) -> Region:
    def interchanged(loop: Loop) -> Loop:
        return loop if Site(plan, loop, region.threads).contractions else interchange(plan, loop)

    for loop in region.loops:
        distribute(plan, plan.loop(loop), region.in_tile)
    loops = [interchanged(plan.loop(loop)) for loop in plan.copies(*region.loops)]
    loops = fuse_neighbours(plan, loops, products=not region.in_tile)
    is_whole_body = all(outer.body is loop for loop in loops for outer in plan.nest.outer_loops(loop)[-1:])
    return replace(
        region, loops=loops, threads=region.threads if is_whole_body else region.threads.uncollapsed
    )
