"""Tiles a contraction for the caches and the registers.

A tile of the result stays in registers while the reduction runs. The columns' operand streams from a packed
block in the second-level cache, and the rows' operand from a few rows in the first.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

from polyopt.auto.analysis.contractions import Contraction, find_contraction, shared_operands
from polyopt.auto.analysis.dependence_graph import Carries, carries
from polyopt.auto.analysis.strides import (
    depends_on_outer_loops,
    free_loops,
    is_private,
    is_short,
    lanes,
    needs_single_registers,
    users,
)
from polyopt.auto.cpu.packing import is_contiguous, is_read_in_place, pack
from polyopt.auto.plan import Plan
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


def batch_loops_outermost(plan: Plan, product: Contraction, depth: int) -> Contraction:
    """Order the loops that all statements of the nest share: tiles, batches, rows and columns, sums."""
    name = product.statement.name
    shared = perfect_chain(plan.loop(name, depth))
    roles = [product.batch, (product.row, product.column), product.sums]
    order = sorted(shared, key=lambda loop: next((n for n, role in enumerate(roles) if loop in role), -1))
    if order != shared:
        plan.take("reorder", *map(plan.name, order))
    return find_contraction(plan, name, depth) or product


def tile_for_caches(plan: Plan, product: Contraction, loop: Loop) -> int:
    """Tile those of the rows and columns that all statements of `loop` share. Gives how many that was."""
    name, depth, sizes = product.statement.name, plan.depth(loop), blocking(plan, product)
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

    def steps() -> bool:
        first = min(map(plan.depth, blocks))
        if not plan.take("tile", {plan.name(other): size for other, size in blocks.items()}):
            return False
        path = plan.nest.paths[name]
        order = (*path[first : first + len(blocks)], *path[depth:first])
        if first > depth and not plan.take("reorder", *map(plan.name, order)):
            return False
        return len(plan.loop(name, depth + len(blocks) - 1).statements) == len(loop.statements)

    return len(blocks) if blocks and plan.all_or_nothing(steps) else 0


def cut_strip(plan: Plan, name: str, depth: int) -> bool:
    """Cut a strip of rows into blocks, if each column of the product is used up as soon as it is made."""
    product = find_contraction(plan, name, depth)
    row = plan.loop(name, depth)
    if product is None or product.row is not row or product.column in perfect_chain(row):
        return False
    column, result = product.column, product.statement.targets[0].array
    is_used_up = all(user.name in column.statements for user in users(plan, result))
    size = plan.choose("strip columns", 2 * WIDEST_BLOCK)
    if not (is_used_up and is_private(plan, result, column)) or (plan.extent(column) or 2 * size) <= size:
        return False
    level = plan.depth(column)
    return carries(plan, column) is not Carries.DEPENDENCE and plan.all_or_nothing(
        lambda: (
            plan.take("split", plan.name(column), size)
            and plan.take("reorder", *(plan.name(plan.loop(name, n)) for n in (level, *range(depth, level))))
        )
    )


def register_tile(plan: Plan, name: str, depth: int) -> bool:
    """Tile a contraction that has its loops to itself, and is within one cache block, for the registers."""
    contraction = find_contraction(plan, name, depth)
    if contraction is None:
        return False
    # The packed block covers every sum inside the tile, so only one of those may be long.
    long = [loop for loop in contraction.sums if not is_short(plan, loop)]
    if outer := contraction.sums[: contraction.sums.index(long[-2]) + 1] if len(long) > 1 else ():
        order = (*outer, contraction.row, contraction.column)
        return plan.take("reorder", *map(plan.name, order)) and register_tile(plan, name, depth + len(outer))
    sizes = blocking(plan, contraction)
    row, column, sums = contraction.row, contraction.column, list(contraction.sums)
    factors = {row: sizes.tile_rows, column: sizes.tile_columns}
    if len(sums) == 1 and (plan.extent(sums[0]) or 2 * sizes.depth) >= 2 * sizes.depth:
        factors = {sums[0]: sizes.depth, **factors}
    if not plan.take("tile", {plan.name(loop): size for loop, size in factors.items()}):
        return False
    moved = {iterator: loop for loop, iterator in free_loops(plan, name, depth).items()}
    wanted = [moved.get(contraction.iterators[loop]) for loop in (*sums, row, column)]
    inner = [loop for loop in wanted if loop is not None]
    if len(inner) < len(wanted) or not plan.take("reorder", *map(plan.name, inner)):
        return False
    if not (
        plan.take("unroll", plan.name(plan.loop(name, -2)))
        and plan.take("vectorize", plan.name(plan.loop(name, -1)), sizes.tile_columns)
    ):
        return False
    if (plan.extent(plan.loop(name, -3)) or 8) <= 4:
        plan.take("unroll", plan.name(plan.loop(name, -3)))
    plan.explain(
        f"{name} is a contraction: {sizes.tile_rows} x {sizes.tile_columns} of "
        f"{contraction.statement.targets[0].array} stay in registers along {', '.join(s.name for s in sums)}"
    )
    plan.at_the_end(partial(pack, plan, contraction))
    return True
