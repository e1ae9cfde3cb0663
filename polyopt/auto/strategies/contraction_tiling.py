"""Tiles a contraction for the caches and the registers.

A tile of the result stays in registers while the reduction runs. The columns' operand streams from a packed
block in the second-level cache, and the rows' operand from a few rows in the first.
"""

from __future__ import annotations

from functools import partial
from itertools import takewhile

from polyopt.auto.analysis.contractions import (
    FEW,
    Contraction,
    find_contraction,
    is_contiguous,
    shared_operands,
)
from polyopt.auto.analysis.dependence_graph import Carries, carries
from polyopt.auto.analysis.strides import (
    is_private,
    is_short,
    lanes,
    operations,
    references,
    users,
)
from polyopt.auto.cpu.blocking import (
    DEEPEST_BLOCK,
    cache_block,
    is_triangle,
    length,
    register_tile,
    streamed_halves,
)
from polyopt.auto.cpu.packing import is_read_in_place, pack, pack_along_sum
from polyopt.auto.plan import Plan, Threads
from polyopt.auto.strategies.general import descend
from polyopt.auto.strategy import Outcome, Region, Site
from polyopt.auto.structure.distribution import distribute
from polyopt.auto.structure.fusion import fuse_neighbours
from polyopt.auto.structure.interchange import perfect_chain
from polyopt.model.expr import loads
from polyopt.model.tree import Loop
from polyopt.schedule.handles import Halves

SHORT_SUM = 96  # terms
LIGHT_WORK = 6  # operations on each element, which a tile writes out many times
AHEAD_BYTES = 512
STRIP_TILES, STRIP_COLUMNS = 16, 256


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
    is_one_pass = _is_one_pass(plan, product, loop)
    cores = _cores(plan, loop, threads)
    shares_sum = threads is Threads.FREE and _has_only_terms_to_share(plan, product)
    if not shares_sum and (blocks := plan.all_or_nothing(_tile_for_caches, plan, product, loop, cores)):
        is_done = is_one_pass and plan.all_or_nothing(
            _register_tile, plan, name, plan.depth(plan.loop(blocks[-1])) + 1
        )
        regions = [] if is_done else _regions_of_block(plan, name, blocks[-1])
        return Outcome(*regions, then=lambda: threads is not Threads.TAKEN and plan.parallel(*blocks))
    if is_alone:
        return Outcome() if _register_tile(plan, name, plan.depth(loop), shares_sum) else None
    distribute(plan, loop, in_tile=True)
    parts = plan.copies(loop)
    return Outcome(Region(parts, threads, in_tile=True)) if len(parts) > 1 else None


def is_matrix_product(site: Site) -> bool:
    """Whether the nest is a product with a long sum, for which no other register tile does better."""
    return site.has_independent_tiles and any(
        len(each.sums) == 1
        and (each.most_terms or FEW + 1) > FEW
        and (each.wide or not _is_small(site.plan, each))
        for each in site.contractions
    )


def _is_small(plan: Plan, product: Contraction) -> bool:
    return any((plan.extent(loop) or FEW + 1) <= FEW for loop in (product.row, product.column))


def _cores(plan: Plan, loop: Loop, threads: Threads) -> int:
    """How many cores there are for one run of the loop."""
    if threads is Threads.JOIN:
        return -(-plan.cores // (plan.extent(plan.nest.outer_loops(loop)[-1]) or plan.cores))
    return plan.cores if threads is Threads.FREE else 1


def _has_only_terms_to_share(plan: Plan, product: Contraction) -> bool:
    """Whether the result is so small, and the sum so long, that each thread should have a copy of it."""
    m, n, terms = (length(plan, x) for x in (product.row, product.column, product.sums[0]))
    if len(product.sums) > 1 or product.batch or not plan.nest.may_regroup(product.statement):
        return False
    fits = m * n * product.statement.targets[0].dtype.itemsize <= plan.target.l2_bytes // 4
    least = max(register_tile(plan, product).depth, 128) * 2 * plan.cores
    # Whole rows of a streamed operand are read faster than strips of them.
    return fits and terms >= least and (product.is_streamed or terms >= 8 * max(m, n))


def _is_one_pass(plan: Plan, product: Contraction, loop: Loop) -> bool:
    """Whether the sum is so short that each register tile should also be started and finished at once.

    A pass of its own would only wait for memory.
    """
    others = [other for other in plan.statements(loop) if other.name != product.statement.name]
    if not others or product.wide or len(product.sums) > 1 or sum(map(operations, others)) > LIGHT_WORK:
        return False
    is_by_element = all(set(plan.nest.paths[s.name][-2:]) == {product.row, product.column} for s in others)
    return is_by_element and length(plan, product.sums[0]) <= SHORT_SUM


def _batch_loops_outermost(plan: Plan, site: Site) -> tuple[Loop, Contraction]:
    """Order the shared loops: tiles, batches, rows and columns, sums. Returns the outermost of them."""
    product, shared = site.contractions[0], perfect_chain(site.loop)
    roles = [product.batch, (product.row, product.column), product.sums]
    order = sorted(shared, key=lambda loop: next((n for n, role in enumerate(roles) if loop in role), -1))
    if order == shared or not plan.reorder(*order):
        return site.loop, product
    loop = plan.loop(order[0])
    return loop, find_contraction(plan, product.statement.name, plan.depth(loop)) or product


def _tile_for_caches(plan: Plan, product: Contraction, loop: Loop, cores: int) -> list[Loop]:
    """Tile those of the rows and columns that all statements of `loop` share. Returns the outer loops."""
    tile = register_tile(plan, product)
    whole = [other for other in (product.row, product.column) if _has_antidependence(plan, product, other)]
    blocks = cache_block(plan, product, tile, cores, whole)
    if product.wide:
        blocks = {other: size for other, size in blocks.items() if other is product.wide}
    elif is_triangle(plan, product):
        # In a triangle the threads share only the outer blocks, and there are more across than down.
        blocks = dict(reversed(blocks.items()))
    if product.column.statements != loop.statements:
        # Whole rows of a temporary pass from one statement to the next, so there are fewer of them.
        each = length(plan, product.row) // (2 * cores * tile.rows)
        if each < 2 and cores > 1:
            return []  # too few strips: the products have more blocks apart
        blocks = {product.row: plan.choose("strip tiles", min(max(each, 2), STRIP_TILES)) * tile.rows}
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


def _has_antidependence(plan: Plan, product: Contraction, loop: Loop) -> bool:
    name = product.statement.name
    is_in_place = (
        sum(e.array == product.statement.targets[0].array for e in set(references(product.statement))) > 1
    )
    return is_in_place and carries(plan, loop, [name]) is Carries.DEPENDENCE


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
    size = plan.choose("strip columns", STRIP_COLUMNS)
    if not (is_used_up and is_private(plan, result, column)) or (plan.extent(column) or 2 * size) <= size:
        return False
    above = plan.nest.outer_loops(column)[plan.depth(row) :]
    if carries(plan, column) is Carries.DEPENDENCE or not (halves := plan.split(column, size)):
        return False
    return plan.reorder(halves.outer, *above)


def _dot_products(plan: Plan, product: Contraction) -> bool:
    """If the columns would fill little of a vector, the vectors run along the sum and the large operand."""
    (*_, summed), register = product.sums, lanes(plan, [product.statement])
    few, along = plan.extent(product.column) or register, product.iterators[summed]
    large = shared_operands(plan, product, False)
    if product.wide is not product.row or length(plan, summed) < 16 * register:
        return False
    if any(element.dtype.is_half for element in loads(*large)):
        # Halves are too slow to broadcast one at a time. So the columns are taken in several groups.
        few = -(-few // -(-2 * few // register))
    if 2 * few > register or not all(is_contiguous(plan, operand, along) for operand in large):
        return False
    # Beside the accumulators go the operands of the shorter side, and two registers to spare.
    height = next((h for h in (4, 3, 2) if h * few + min(h, few) + 2 <= plan.target.vector_registers), 1)
    if not (tiles := plan.tile({summed: DEEPEST_BLOCK * register, product.column: few, product.row: height})):
        return False
    terms, columns, rows = tiles
    if not plan.reorder(terms.inner, rows.inner, columns.inner) or not plan.vectorize(terms.inner, register):
        return False
    if plan.extent(plan.loop(columns.outer)) != 1:
        plan.reorder(rows.outer, columns.outer)
    plan.explain(f"{product.statement.name} is a contraction: {height} x {few} dot products run together")
    plan.at_the_end(partial(pack_along_sum, plan, product, columns, terms))
    return plan.unroll(rows.inner) and plan.unroll(columns.inner)


def _register_tile(plan: Plan, name: str, depth: int, shares_sum: bool = False) -> bool:
    """Tile a contraction within one cache block for the registers, with what starts or ends its elements."""
    contraction = find_contraction(plan, name, depth)
    if contraction is None:
        return False
    # The packed block covers every sum inside the tile, so only one of those may be long.
    long = [loop for loop in contraction.sums if not is_short(plan, loop)]
    if outer := contraction.sums[: contraction.sums.index(long[-2]) + 1] if len(long) > 1 else ():
        is_moved = plan.reorder(*outer, contraction.row, contraction.column)
        return is_moved and _register_tile(plan, name, plan.depth(plan.loop(outer[-1])) + 1)
    if not shares_sum and plan.all_or_nothing(_dot_products, plan, contraction):
        return True
    sizes = register_tile(plan, contraction)
    row, column, sums = contraction.row, contraction.column, list(contraction.sums)
    factors = {row: sizes.rows, column: sizes.columns}
    is_alone = len(row.statements) == 1
    if is_alone and len(sums) == 1 and (plan.extent(sums[0]) or 2 * sizes.depth) >= 2 * sizes.depth:
        factors = {sums[0]: sizes.depth, **factors}
    if not (tiles := plan.tile(factors)):
        return False
    *depths, rows, columns = tiles
    summed = [halves.inner for halves in depths] or sums
    inner = [*summed, rows.inner, columns.inner]
    if any(plan.extent(plan.loop(loop)) == 1 for loop in inner) or not plan.reorder(*inner):
        return False
    if not all(map(plan.unroll, plan.copies(rows.inner))):
        return False
    if not all(plan.vectorize(each, sizes.columns) for each in plan.copies(columns.inner)):
        return False
    rows, columns = (Halves(each.outer, plan.loop(each.inner, name)) for each in (rows, columns))
    if (plan.extent(plan.loop(summed[-1])) or 8) <= 4:
        plan.unroll(summed[-1])
    if contraction.wide is column and all(
        is_read_in_place(plan, contraction, operand) for operand in shared_operands(plan, contraction, False)
    ):
        plan.reorder(columns.outer, rows.outer)  # all the rows use a part of the large operand at once
    if not is_alone and not contraction.most_terms:
        # With a constant sum the first stores are dead. Otherwise the last loads wait for them.
        plan.prefetch(contraction.statement.targets[0].array, columns.outer, 1)
    for element in streamed_halves(plan, contraction) if contraction.wide is column else ():
        # A tile takes only a line or two of each row, which is too little for the hardware to run ahead.
        plan.prefetch(
            element.array, columns.outer, -(-AHEAD_BYTES // (sizes.columns * element.dtype.itemsize))
        )
    if shares_sum and depths:
        plan.parallel(depths[0].outer)
    plan.explain(
        f"{name} is a contraction: {sizes.rows} x {sizes.columns} of "
        f"{contraction.statement.targets[0].array} stay in registers along {', '.join(s.name for s in sums)}"
    )
    plan.at_the_end(partial(pack, plan, contraction, rows, columns, summed))
    return True
