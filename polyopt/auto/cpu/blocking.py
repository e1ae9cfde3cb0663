"""The sizes of a contraction's register tile, and of the cache blocks that the threads share."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

from polyopt.auto.analysis.contractions import Contraction, is_contiguous, shared_operands
from polyopt.auto.analysis.strides import depends_on_outer_loops, lanes, needs_single_registers
from polyopt.auto.cpu.packing import is_read_in_place
from polyopt.auto.plan import Plan
from polyopt.model.expr import Load, Op, loads
from polyopt.model.statement import Statement
from polyopt.model.tree import Loop

TYPICAL_EXTENT = 1000
DEEPEST_BLOCK = 512  # terms, which also bounds the rounding error of a sum
LONG_SUM = 6144
STREAMS = 16  # rows of an array that the hardware can prefetch at once
TALLEST_TILE = 12  # rows that are read in place; each takes a general register
WIDEST_TILE = 64  # columns of narrow types; more take long to compile
WIDEST_GUESS = 128  # columns; if there may be few, wider blocks could leave threads idle
# What a block pays besides its updates, in updates: to pack an element, to fetch one that is read in place,
# and to start on a run of memory.
PACKING_COST, FETCHING_COST, RUN_COST = 32, 8, 2000


@dataclass(frozen=True)
class Tile:
    """`rows` by `columns` elements of the result stay in registers for `depth` terms."""

    rows: int
    columns: int
    depth: int


def length(plan: Plan, loop: Loop) -> int:
    """How many iterations to expect."""
    return plan.extent(loop) or plan.typical(loop) or TYPICAL_EXTENT


def register_tile(plan: Plan, product: Contraction) -> Tile:
    statement, target = product.statement, plan.target
    row_operands, column_operands = (shared_operands(plan, product, side) for side in (False, True))
    register, itemsize = lanes(plan, [statement]), statement.targets[0].dtype.itemsize
    m, n = (length(plan, loop) for loop in (product.row, product.column))

    parts = 2 if statement.targets[0].dtype.is_complex else 1  # each has a register of its own

    def most_rows(vectors: int) -> int:
        """Beside the accumulators go the columns' operands, one of a row's, and one register to spare."""
        return max(
            (target.vector_registers - parts * vectors * len(column_operands) - 2) // (parts * vectors), 1
        )

    vectors = (
        1 if needs_single_registers([statement]) else (2 if target.vector_registers < 32 else 4) // parts
    )
    if product.wide is product.column and m > most_rows(vectors):
        vectors = min(vectors, 2)  # a taller tile takes fewer passes over the large operand
    if not _is_multiply_add(statement):
        vectors = min(vectors, max(WIDEST_TILE // register, 1))
    vectors = plan.choose("tile vectors", min(vectors, _power_of_two_above(_tiles(n, register))))
    rows = most_rows(vectors) if m <= most_rows(vectors) else min(most_rows(vectors), TALLEST_TILE)
    if not _is_multiply_add(statement) and not product.wide:
        rows = _power_of_two_below(rows)  # slower updates need less reuse, and this divides other blocks
    if m < 4 * rows:
        rows = _tiles(m, _tiles(m, rows))
    elif m <= 128 and plan.extent(product.row):  # a tile a little lower may leave no edge
        rows = next((fewer for fewer in range(rows, rows // 2, -1) if m % fewer == 0), rows)
    rows = plan.choose("tile rows", rows)
    # A tile's rows, and their source if they are a copy, fit the first cache.
    copies = sum(1 if is_read_in_place(plan, product, operand) else 2 for operand in row_operands) or 1
    fitting = target.l1_bytes // (rows * copies * itemsize)
    # Rows are copied once for each block of columns, and a shallower block can be wider.
    deepest = DEEPEST_BLOCK // 2 if copies > len(row_operands) > 0 else DEEPEST_BLOCK
    if product.is_streamed:
        # Short rows run into each other, so they are one stream. A long sum needs deep blocks to be accurate.
        together = target.l2_bytes // 8 // (max(m, n) * itemsize)
        is_long = length(plan, product.sums[0]) > LONG_SUM and not streamed_halves(plan, product)
        fitting = max(together, 4 * STREAMS if is_long else STREAMS)
    depth = min(max(_power_of_two_below(fitting), 16), deepest)
    return Tile(rows, min(vectors * register, _power_of_two_above(n)), plan.choose("block depth", depth))


def streamed_halves(plan: Plan, product: Contraction) -> list[Load]:
    """The large operand's elements, if they are halves, whose own rounding far exceeds that of any sum."""
    large = shared_operands(plan, product, product.wide is product.column) if product.is_streamed else []
    return [element for element in loads(*large) if element.dtype.is_half and element.indices]


def cache_block(
    plan: Plan, product: Contraction, tile: Tile, cores: int, whole: Collection[Loop]
) -> dict[Loop, int]:
    """The size of block with which so many cores should finish first. The `whole` loops stay uncut.

    Small blocks pack and fetch their operands more often. Large ones leave cores idle at the end: by Graham's
    bound, for up to the time of one block.
    """
    m, n, terms = (length(plan, x) for x in (product.row, product.column, product.sums[-1]))
    row_operands, column_operands = (shared_operands(plan, product, side) for side in (False, True))
    depth, room = (
        min(tile.depth, terms),
        plan.target.l2_bytes // 2 // product.statement.targets[0].dtype.itemsize,
    )
    along = product.iterators[product.column]
    # Packing takes twice as long if it transposes.
    per_column = sum(PACKING_COST * (1 if is_contiguous(plan, x, along) else 2) for x in column_operands)
    per_row = sum(FETCHING_COST if is_read_in_place(plan, product, x) else PACKING_COST for x in row_operands)
    per_row += RUN_COST // terms
    if product.is_streamed:
        per_row, per_column = (RUN_COST, 0) if product.wide is product.column else (0, RUN_COST)
    widest = room // (depth * max(len(column_operands), 1))
    if not _is_known(plan, product.column) and not product.is_streamed:
        widest = min(widest, WIDEST_GUESS * tile.depth // depth)
    share = 0.5 if is_triangle(plan, product) else 1
    is_exact = share == 1 and _is_known(plan, product.row) and _is_known(plan, product.column)

    def time(block: tuple[int, int]) -> float:
        rows, columns = min(block[0], m), min(block[1], n)
        turns = (share * m * n / (rows * columns) + cores - 1) / cores
        if is_exact:  # equal blocks take whole turns, but other sizes will run this code too
            turns = (turns + 2 * _tiles(_tiles(m, rows) * _tiles(n, columns), cores)) / 3
        return turns * (rows * columns + per_row * rows + per_column * columns)

    most = max(widest // tile.columns, 1)
    if is_exact:
        heights = _even_sizes(m, tile.rows, range(4, 257))
        widths = _even_sizes(n, tile.columns, range(1, most + 1))
    else:  # isl finds simple bounds for a triangle if the sizes have large common factors
        heights = [tile.rows << power for power in range(2, 7)]
        widths = [tile.columns << power for power in range(most.bit_length())]
    heights, widths = [m] if product.row in whole else heights, [n] if product.column in whole else widths
    # A short sum costs little more than the passes that start and finish a block, so those must share it.
    fitting = [(h, w) for h in heights for w in widths if terms > depth or min(h, m) * min(w, n) <= room]
    rows, columns = min(fitting or [(heights[0], widths[0])], key=time)
    sizes = {
        product.row: plan.choose("block tiles down", _tiles(rows, tile.rows)) * tile.rows,
        product.column: plan.choose("block tiles across", _tiles(columns, tile.columns)) * tile.columns,
    }
    return {loop: size for loop, size in sizes.items() if loop not in whole}


def is_triangle(plan: Plan, product: Contraction) -> bool:
    row, column = product.row, product.column
    return depends_on_outer_loops(plan, row, [column]) or depends_on_outer_loops(plan, column, [row])


def _is_multiply_add(statement: Statement) -> bool:
    (value,) = statement.values
    return value.dtype.is_inexact and isinstance(value, Op) and value.name in ("add", "sub")


def _even_sizes(extent: int, tile: int, counts: range) -> list[int]:
    """Blocks of about so many tiles that leave no sliver at the end."""
    return sorted({_tiles(extent, _tiles(extent, count * tile) * tile) * tile for count in counts})


def _is_known(plan: Plan, loop: Loop) -> bool:
    return bool(plan.extent(loop) or plan.typical(loop))


def _tiles(extent: int, size: int) -> int:
    return -(-extent // size)


def _power_of_two_below(limit: int) -> int:
    return 1 << max(limit.bit_length() - 1, 0)


def _power_of_two_above(limit: int) -> int:
    return 1 << (limit - 1).bit_length()
