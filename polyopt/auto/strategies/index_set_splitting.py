"""Cycles of dependences through a sum: factorisations, substitutions, shortest paths, programs on intervals.

A loop over blocks goes round the cycle, and the loops that meet it in some subscript are cut at the ends of
the block. The cycle then stays in the pieces that are near the diagonal. The piece that is outside the block
along every cut is nearly all of the work, and is a plain contraction.

    for k: for i > k: for j > k: S      ->      for K: diagonal;  panel of rows;  panel of columns;  the rest
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce

import islpy as isl

from polyopt.auto.analysis.contractions import FEW_CORES, accumulates
from polyopt.auto.analysis.dependence_graph import components, dependences
from polyopt.auto.analysis.scratch import oversized_groups
from polyopt.auto.analysis.strides import deepest, free_loops, is_short, references, stride
from polyopt.auto.cpu.blocking import length, register_tile
from polyopt.auto.cpu.panels import vectorise_panel
from polyopt.auto.plan import Plan, Threads
from polyopt.auto.strategies.pivots import MOST_STATEMENTS, Pivots, find_pivots, with_partial_sum
from polyopt.auto.strategy import Outcome, Region, Site
from polyopt.auto.structure.bands import reordered
from polyopt.codegen.python import expression_text
from polyopt.model import tree
from polyopt.model.tree import Loop
from polyopt.schedule.expression_text import affine_value
from polyopt.schedule.names import names_near

BLOCK, SMALL_BLOCK = 64, 32


@dataclass(frozen=True)
class Block:
    """A loop over blocks, and the first value in a block as an expression of that loop."""

    loop: Loop
    start: str


def split_at_blocks(plan: Plan, site: Site) -> Outcome | None:
    if not plan.options.tile or len(site.loop.statements) > MOST_STATEMENTS:
        return None
    for axes, size in _candidates(plan, site):
        if outcome := plan.all_or_nothing(_split, plan, site, axes, size):
            return outcome
    return None


def _candidates(plan: Plan, site: Site) -> Iterator[tuple[list[Pivots], int]]:
    """The loops of the sums that might run by blocks, and the size of a block."""
    if products := site.contractions:
        if site.has_independent_tiles or any(len(each.sums) > 1 or each.batch for each in products):
            return
        if products[0].statement.targets[0].dtype.itemsize < 4 and not plan.target.has("avx512bw"):
            return  # the edges of register tiles need masked loads
        # One core works on the diagonal block, or on each tile of a wavefront. Many need smaller ones.
        is_crowded = length(plan, products[0].sums[0]) < 2 * BLOCK * plan.cores
        sums = {each.statement.name: each.sums[0] for each in products}
        yield (
            [sums],
            plan.choose("pivot block", SMALL_BLOCK if is_crowded and plan.cores > FEW_CORES else BLOCK),
        )
        # If a sum needs results from both of its ends, the blocks are tiles of the result.
        rows = {each.statement.name: each.row for each in products}
        columns = {each.statement.name: each.column for each in products}
        size = SMALL_BLOCK if is_crowded else max(register_tile(plan, products[0]).columns, SMALL_BLOCK)
        yield [rows, columns], plan.choose("interval tile", size)
    elif site.threads is Threads.FREE and site.is_recurrence:
        # With one matrix and no reuse, blocks are of its rows, so that each is read in long runs.
        name, *rivals = deepest(plan, site.loop)
        statement, free = plan.statement(name), free_loops(plan, name, plan.depth(site.loop))
        if rivals or len(free) != 2 or not statement.reduction or any(is_short(plan, x) for x in free):
            return
        if not _summed_loop(plan, name, plan.depth(site.loop)):
            return
        for element in references(statement):
            across, along = sorted(free, key=lambda loop: -stride(plan, element, free[loop]))
            if stride(plan, element, free[along]) == 1 < stride(plan, element, free[across]):
                yield [{name: across}], plan.choose("block rows", 128)
                return


def _split(plan: Plan, site: Site, axes: Sequence[Pivots], size: int) -> Outcome | None:
    loop, depth, sums = site.loop, plan.depth(site.loop), list(axes[0])
    if length(plan, axes[0][sums[0]]) < 2 * len(axes) * size:
        return None
    tied = _tied_iterators(plan, loop, axes[0])
    if not (blocks := _blocks_outermost(plan, loop, axes, size)):
        return None
    inside = blocks[-1].loop
    for block in reversed(blocks):  # where two blocks coincide, the piece goes with the inner one
        _cut(plan, inside, block, tied, size)
    pieces = {name: _long_loops(plan, name, inside, size) for name in plan.nest.parts(sums)}
    if len(pieces) == len(sums) or not _set_free(plan, pieces, depth + len(blocks)):
        return None
    plan.explain(f"{', '.join(sums)}: cut at blocks of {size}, most of the work is outside the cycle")
    threads = site.threads.uncollapsed if len(blocks) == 1 else Threads.TAKEN
    for top in plan.inside(inside):
        _separate(plan, top)
    regions = [region for top in plan.inside(inside) for region in _regions(plan, top, inside, size, threads)]
    is_wavefront = len(blocks) > 1 and site.threads is Threads.FREE
    return Outcome(*regions, then=lambda: is_wavefront and plan.wavefront(*(block.loop for block in blocks)))


def _regions(plan: Plan, cycle: Loop, block: Loop, size: int, threads: Threads) -> list[Region]:
    """Schedule a panel, which is a cycle with one long loop. Any other is left to the other strategies."""
    site = Site(plan, plan.loop(cycle), threads)
    long = {name: _long_loops(plan, name, block, size) for name in site.loop.statements}
    if not any(long.values()):
        if any(product.sums[0] is site.loop for product in site.contractions):
            # With the pivots outermost, vectors along the rows are all that a diagonal block is worth.
            innermost = [loop for loop, _ in tree.loops(site.loop) if not any(tree.loops(loop.body))]
            return [Region(innermost, Threads.TAKEN, regroup=False)]
        return [Region([cycle], Threads.TAKEN, in_tile=True)]
    solves = {name: loops[0] for name, loops in long.items() if len(loops) == 1}
    is_panel = len(solves) == len(long) and not site.has_independent_tiles
    if is_panel and plan.all_or_nothing(vectorise_panel, plan, site.loop, solves, threads):
        return []
    return [Region([cycle], threads, in_tile=True)]


def _separate(plan: Plan, handle: Loop) -> None:
    loop = plan.loop(handle)
    if len(cycles := components(plan, loop, oversized_groups(plan, loop))) > 1:
        plan.distribute(loop, cycles)


def _summed_loop(plan: Plan, name: str, depth: int) -> Loop | None:
    statement = plan.statement(name)
    summed = (x for x, i in free_loops(plan, name, depth).items() if i not in statement.targets[0].variables)
    return next(summed, None) if accumulates(statement) else None


def _tied_iterators(plan: Plan, loop: Loop, pivots: Pivots) -> set[tuple[str, str]]:
    """The iterators that dependences equate with the pivots: they meet in the axes of written arrays."""
    statements, depth = plan.statements(loop), plan.depth(loop)
    written = {array for statement in statements for array in statement.arrays_written}
    links = [
        ((statement.name, iterator), (element.array, axis))
        for statement in statements
        for element in references(statement)
        if element.array in written
        for axis, index in enumerate(element.indices)
        for iterator in index.variables & set(free_loops(plan, statement.name, depth).values())
    ]
    tied = {(name, free_loops(plan, name, depth)[pivot]) for name, pivot in pivots.items()}
    for _ in links:
        axes = {axis for iterator, axis in links if iterator in tied}
        tied |= {iterator for iterator, axis in links if axis in axes}
    return tied


def _blocks_outermost(plan: Plan, loop: Loop, axes: Sequence[Pivots], size: int) -> list[Block]:
    """Put a loop over the blocks of each axis round the nest, if no dependence leads to an earlier block."""
    taken = {*plan.nest.program.names, *names_near(plan.nest, loop), loop.name}
    loops: list[Loop] = []
    starts = []
    for given in sorted(axes, key=lambda given: plan.depth(next(iter(given.values())))):
        if not (found := next(find_pivots(plan, loop, given), None)):
            return []
        (pivots, descending), first = found, next(iter(given.values()))
        name = next(plan.level_names(first, {*taken, first.name, *(other.name for other in loops)}))
        values = {s: pivot.positions[s] for s, pivot in pivots.items()}
        if descending:
            values = {s: value.neg().add_constant_val(isl.Val(-1)) for s, value in values.items()}
        loops.append(
            Loop(name, {s: plan.nest.memory.divide(v, size).quotient for s, v in values.items()}, loop)
        )
        starts.append(f"-{size} * {name} - {size}" if descending else f"{size} * {name}")
    nest = reduce(lambda body, outer: replace(outer, body=body), reversed(loops), loop)
    return list(map(Block, reordered(plan, loop, nest, [each.name for each in loops]), starts))


def _cut(plan: Plan, outer: Loop, block: Block, tied: set[tuple[str, str]], size: int) -> None:
    """Partition the long, tied loops inside `outer` at both ends of the block."""

    def straddles(loop: Loop, name: str, edge: str) -> bool:
        statement = plan.statement(name)
        iterator = free_loops(plan, name, plan.depth(loop)).get(loop)
        if not any((whole, iterator) in tied for whole in (name, *statement.aliases)):
            return False
        below = loop.positions[name].lt_set(affine_value(plan.nest, edge, name))
        return not (statement.domain.is_subset(below) or statement.domain.is_disjoint(below))

    for inner in plan.inside(outer):  # first, while there is one copy of each
        _cut(plan, inner, block, tied, size)
    for edge in block.start, f"{block.start} + {size}":
        for handle in plan.inside(outer):
            loop = plan.loop(handle)
            if _is_long(plan, loop, size) and any(straddles(loop, name, edge) for name in loop.statements):
                plan.partition(loop, edge)


def _is_long(plan: Plan, loop: Loop, size: int) -> bool:
    return (plan.extent(loop) or 2 * size) > size


def _long_loops(plan: Plan, name: str, block: Loop, size: int) -> list[Loop]:
    """The statement's loops that are not confined to the block."""
    depth = plan.depth(plan.loop(block)) + 1
    return [loop for loop in free_loops(plan, name, depth) if _is_long(plan, loop, size)]


def _set_free(plan: Plan, pieces: Mapping[str, list[Loop]], depth: int) -> bool:
    """Whether the pieces with the most long loops are off the cycle, or can be taken off it."""
    bulk = [name for name, loops in pieces.items() if len(loops) == max(map(len, pieces.values()))]

    def are_free() -> bool:
        tops = dict.fromkeys(plan.nest.paths[name][depth] for name in bulk)
        cycles = [cycle for top in tops for cycle in components(plan, top)]
        return all([name] in cycles for name in bulk)

    def with_copies() -> bool:
        if any(_summed_loop(plan, name, depth) is not plan.nest.paths[name][depth] for name in pieces):
            return False
        for inner in plan.inside(plan.nest.paths[bulk[0]][depth]):
            _separate(plan, inner)
        return all(_copy_operands(plan, name, loops, depth) for name, loops in pieces.items()) and are_free()

    def with_partial_sums() -> bool:
        summed = (_summed_loop(plan, name, depth) for name in bulk)
        return all(loop and with_partial_sum(plan, loop) for loop in summed) and are_free()

    return are_free() or plan.all_or_nothing(with_copies) or with_partial_sums()


def _copy_operands(plan: Plan, name: str, long: Sequence[Loop], depth: int) -> bool:
    """At each pivot, copy what the piece reads from other pieces, if they overwrite it at a later pivot."""
    statement, pivots = plan.statement(name), plan.nest.paths[name][depth]
    outer = plan.nest.outer_loops(pivots)

    def is_overwritten(array: str) -> bool:
        writers = (other for other in plan.statements(pivots) if array in other.arrays_written)
        return any(dependences(plan, statement, other, outer) is not None for other in writers)

    free = free_loops(plan, name, depth + 1)
    outside = {free[plan.loop(loop, name)] for loop in long}
    for element in dict.fromkeys(references(statement)):
        if not outside <= element.variables and is_overwritten(element.array):
            layout = [loop for loop, iterator in free.items() if iterator in element.variables]
            if not plan.precompute(expression_text(element), at=pivots, layout=layout):
                return False
    return True
