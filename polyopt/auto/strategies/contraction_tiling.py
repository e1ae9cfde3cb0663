"""Tiles a contraction for the caches and the registers.

A tile of the result stays in registers while the reduction runs. The columns' operand streams from a packed
block in the second-level cache, and the rows' operand from a few rows in the first.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from itertools import takewhile

from polyopt.auto.analysis.contractions import Contraction, find_contraction, shared_operands
from polyopt.auto.analysis.dependence_graph import Carries, carries
from polyopt.auto.analysis.strides import (
    depends_on_outer_loops,
    is_private,
    is_short,
    lanes,
    needs_single_registers,
    users,
)
from polyopt.auto.cpu.packing import is_contiguous, is_read_in_place, pack
from polyopt.auto.plan import Plan, Threads
from polyopt.auto.strategies.general import descend
from polyopt.auto.strategy import Outcome, Region, Site
from polyopt.auto.structure.distribution import distribute
from polyopt.auto.structure.fusion import fuse_neighbours
from polyopt.auto.structure.interchange import perfect_chain
from polyopt.model.tree import Loop

WIDEST_BLOCK = 128  # columns; wider blocks would leave the threads too few to share


@dataclass(frozen=True)
class Blocking:
    """The sizes of the register tile and of the cache blocks, in elements."""

    tile_rows: int
    tile_columns: int
    rows: int
    columns: int
    depth: int


def blocking(plan: Plan, contraction: Contraction) -> Blocking:
    statement, target = contraction.statement, plan.target
    row_operands, column_operands = (shared_operands(plan, contraction, side) for side in (False, True))
    usual = 2 if target.vector_registers < 32 else 4
    vectors = plan.choose("tile vectors", 1 if needs_single_registers([statement]) else usual)
    # Beside the accumulators go the columns' operands, one of a row's, and one register to spare.
    room = target.vector_registers - vectors * len(column_operands) - 2
    tile_rows = plan.choose("tile rows", max(room // vectors, 1))
    tile_columns = vectors * lanes(plan, [statement])
    itemsize = statement.targets[0].dtype.itemsize
    # A tile's rows, and their source if they are a copy, fit the first cache. A block is half the second.
    copies = sum(1 if is_read_in_place(plan, contraction, operand) else 2 for operand in row_operands) or 1
    depth = plan.choose(
        "block depth", min(_power_of_two(target.l1_bytes // (tile_rows * copies * itemsize)), 512)
    )
    across = target.l2_bytes // 2 // (depth * max(len(column_operands), 1) * itemsize * tile_columns)
    across = min(across, WIDEST_BLOCK // tile_columns)
    if copies == len(row_operands):
        # Rows that are read in place cost little to read again, so narrow blocks can keep all threads busy on
        # a small product. There, packing is much of the time, and most of all if it transposes.
        along = contraction.iterators[contraction.column]
        across = min(
            across, 4 if all(is_contiguous(plan, operand, along) for operand in column_operands) else 2
        )
    columns = plan.choose("block tiles across", max(across, 1)) * tile_columns
    return Blocking(tile_rows, tile_columns, plan.choose("block tiles down", 64) * tile_rows, columns, depth)


def _power_of_two(limit: int) -> int:
    return 1 << max(limit.bit_length() - 1, 4)


def tile_contraction(plan: Plan, site: Site) -> Outcome | None:
    """Cut the nest into cache blocks for the threads, and each contraction in a block into register tiles."""
    if not site.contractions or not site.has_independent_tiles:
        return None
    is_alone, threads = len(site.loop.statements) == 1, site.threads
    if not is_alone and site.is_recurrence:
        return None
    fuse_neighbours(plan, plan.inside(site.loop), products=True)
    loop, product = _batch_loops_outermost(plan, Site(plan, plan.loop(site.loop), threads))
    name = product.statement.name
    if loop not in (product.row, product.column):
        return descend(plan, loop, threads)
    if blocks := plan.all_or_nothing(_tile_for_caches, plan, product, loop):
        regions = _regions_of_block(plan, name, blocks[-1])
        return Outcome(*regions, then=lambda: threads is not Threads.TAKEN and plan.parallel(*blocks))
    if is_alone:
        return Outcome() if _register_tile(plan, name, plan.depth(loop)) else None
    distribute(plan, loop, in_tile=True)
    parts = plan.copies(loop)
    return Outcome(Region(parts, threads, in_tile=True)) if len(parts) > 1 else None


def _batch_loops_outermost(plan: Plan, site: Site) -> tuple[Loop, Contraction]:
    """Order the shared loops: tiles, batches, rows and columns, sums. Returns the outermost of them."""
    product, shared = site.contractions[0], perfect_chain(site.loop)
    roles = [product.batch, (product.row, product.column), product.sums]
    order = sorted(shared, key=lambda loop: next((n for n, role in enumerate(roles) if loop in role), -1))
    if order == shared or not plan.reorder(*order):
        return site.loop, product
    loop = plan.loop(order[0])
    return loop, find_contraction(plan, product.statement.name, plan.depth(loop)) or product


def _tile_for_caches(plan: Plan, product: Contraction, loop: Loop) -> list[Loop]:
    """Tile those of the rows and columns that all statements of `loop` share. Returns the outer loops."""
    sizes = blocking(plan, product)
    blocks = {product.row: sizes.rows, product.column: sizes.columns}
    if any(depends_on_outer_loops(plan, other, blocks.keys() - {other}) for other in blocks):
        # In a triangle the threads share only the outer blocks, and there are more across than down.
        blocks = dict(reversed(blocks.items()))
    if product.column.statements != loop.statements:
        # Whole rows of a temporary pass from one statement to the next, so there are fewer of them.
        blocks = {product.row: plan.choose("strip tiles", 16) * sizes.tile_rows}
    blocks = {
        other: size
        for other, size in blocks.items()
        if other.statements == loop.statements and (plan.extent(other) or 2 * size) > size
    }
    above = list(takewhile(lambda other: other not in blocks, perfect_chain(loop)))
    if not blocks or not (tiles := plan.tile(blocks)):
        return []
    outer = [halves.outer for halves in tiles]
    return outer if not above or plan.reorder(*outer, *above) else []


def _regions_of_block(plan: Plan, name: str, block: Loop) -> list[Region]:
    (row,) = plan.inside(block)
    columns = plan.all_or_nothing(_cut_strip, plan, name, row)
    return [
        Region(
            plan.inside(loop) if columns and name in loop.statements else [loop], Threads.TAKEN, in_tile=True
        )
        for loop in plan.inside(block)
    ]


def _cut_strip(plan: Plan, name: str, row: Loop) -> bool:
    """Cut a strip of rows into blocks, if each column of the product is used up as soon as it is made."""
    product = find_contraction(plan, name, plan.depth(row))
    if product is None or product.row is not row or product.column in perfect_chain(row):
        return False
    column, result = product.column, product.statement.targets[0].array
    is_used_up = all(user.name in column.statements for user in users(plan, result))
    size = plan.choose("strip columns", 2 * WIDEST_BLOCK)
    if not (is_used_up and is_private(plan, result, column)) or (plan.extent(column) or 2 * size) <= size:
        return False
    above = plan.nest.outer_loops(column)[plan.depth(row) :]
    if carries(plan, column) is Carries.DEPENDENCE or not (halves := plan.split(column, size)):
        return False
    return plan.reorder(halves.outer, *above)


def _register_tile(plan: Plan, name: str, depth: int) -> bool:
    """Tile a contraction that has its loops to itself, and is within one cache block, for the registers."""
    contraction = find_contraction(plan, name, depth)
    if contraction is None:
        return False
    # The packed block covers every sum inside the tile, so only one of those may be long.
    long = [loop for loop in contraction.sums if not is_short(plan, loop)]
    if outer := contraction.sums[: contraction.sums.index(long[-2]) + 1] if len(long) > 1 else ():
        is_moved = plan.reorder(*outer, contraction.row, contraction.column)
        return is_moved and _register_tile(plan, name, plan.depth(plan.loop(outer[-1])) + 1)
    sizes = blocking(plan, contraction)
    row, column, sums = contraction.row, contraction.column, list(contraction.sums)
    factors = {row: sizes.tile_rows, column: sizes.tile_columns}
    if len(sums) == 1 and (plan.extent(sums[0]) or 2 * sizes.depth) >= 2 * sizes.depth:
        factors = {sums[0]: sizes.depth, **factors}
    if not (tiles := plan.tile(factors)):
        return False
    *depths, rows, columns = tiles
    summed = [halves.inner for halves in depths] or sums
    inner = [*summed, rows.inner, columns.inner]
    if any(plan.extent(plan.loop(loop)) == 1 for loop in inner) or not plan.reorder(*inner):
        return False
    if not (plan.unroll(rows.inner) and plan.vectorize(columns.inner, sizes.tile_columns)):
        return False
    if (plan.extent(plan.loop(summed[-1])) or 8) <= 4:
        plan.unroll(summed[-1])
    plan.explain(
        f"{name} is a contraction: {sizes.tile_rows} x {sizes.tile_columns} of "
        f"{contraction.statement.targets[0].array} stay in registers along {', '.join(s.name for s in sums)}"
    )
    plan.at_the_end(partial(pack, plan, contraction, rows, columns, summed))
    return True
