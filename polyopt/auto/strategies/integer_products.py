"""Maps sums of products of narrow integers to the CPU's dot-product instructions.

A matrix product packs the columns' operand, so that each lane finds its two or four terms side by side, and
broadcasts those of a row. A tile of the result stays in registers for the whole sum. With few columns or
none, the lanes run along the sum, and the large operand is read where it lies.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from polyopt.auto.analysis.integer_products import (
    TYPICAL_EXTENT,
    Choice,
    Roles,
    Side,
    bound,
    choose_instruction,
    find_roles,
    length,
    lies_along,
)
from polyopt.auto.analysis.strides import depends_on_outer_loops, stride
from polyopt.auto.cpu.dot_tiles import FEW_COLUMNS, Tiles, sums_in_lanes, sums_in_tiles, tile_sizes
from polyopt.auto.plan import Plan, Threads
from polyopt.auto.strategies.general import descend
from polyopt.auto.strategy import Outcome, Region, Site
from polyopt.auto.structure.interchange import perfect_chain
from polyopt.model.tree import Loop

FEWEST_TERMS = 8
FEWEST_VECTORS = 2  # along a sum, which pay for adding up the lanes
DOT_ROWS = 4
TURNED_ROWS = 16


@dataclass(frozen=True)
class _Form:
    roles: Roles
    choice: Choice
    row: Loop | None
    column: Loop | None


def has_dot_products(plan: Plan, loop: Loop) -> bool:
    return _find_form(plan, loop) is not None


def tensorize_product(plan: Plan, site: Site) -> Outcome | None:
    if (form := _find_form(plan, site.loop)) is None:
        return None
    loop, threads, name = site.loop, site.threads, form.roles.statement.name
    is_alone = len(loop.statements) == 1
    if not is_alone and (site.is_recurrence or loop in form.roles.sums):
        return None
    tiled = [each for each in (form.row, form.column) if each]
    chain = perfect_chain(loop)
    if not all(each in chain for each in tiled):
        if not _apart(plan, name, loop):
            return None
        return Outcome(*(Region([part], threads.uncollapsed, in_tile=True) for part in plan.copies(loop)))
    # More loops of the rows' side, such as a batch that shares its weights, reuse the packed columns.
    shared = [
        x for x in form.choice.sides[0].loops if x in chain and x not in tiled and form.choice.dot.broadcasts
    ]
    sums = [each for each in form.roles.sums if each in chain]
    batch = [each for each in chain if each not in (*shared, *tiled, *sums)]
    order = [*batch, *shared, *tiled, *sums]
    if order != chain and not plan.reorder(*order):
        return None
    if batch:
        return descend(plan, batch[0], threads)
    inside = plan.nest.paths[name][plan.depth(plan.loop(order[-1])) + 1 :]
    if any(each in form.roles.iterators and each not in form.roles.sums for each in inside):
        return None
    if not form.choice.dot.broadcasts:
        return _dot_products(plan, form, threads)
    return _matrix_product(plan, form, shared, threads)


def _find_form(plan: Plan, loop: Loop) -> _Form | None:
    """The one statement in the loop that an instruction suits, if there is just one."""
    depth = plan.depth(loop)
    found = (find_roles(plan, name, depth) for name in loop.statements)
    forms = [form for roles in found if roles and (form := _form_of(plan, roles))]
    return forms[0] if len(forms) == 1 else None


def _form_of(plan: Plan, roles: Roles) -> _Form | None:
    summed, target = roles.sums[-1], roles.product.target
    if any(depends_on_outer_loops(plan, loop, roles.iterators.keys() - {loop}) for loop in roles.iterators):
        return None
    if (plan.extent(summed) or FEWEST_TERMS) < FEWEST_TERMS:
        return None

    def main_loop(side: Side) -> Loop | None:
        loops = sorted(side.loops, key=lambda loop: stride(plan, target, roles.iterators[loop]))
        return next(
            (x for x in loops if (plan.extent(x) or FEW_COLUMNS + 1) > FEW_COLUMNS),
            loops[0] if loops else None,
        )

    def extent(side: Side) -> int:
        return math.prod(plan.extent(loop) or TYPICAL_EXTENT for loop in side.loops)

    many, few = sorted(roles.sides, key=lambda side: -extent(side))
    is_few = math.prod(bound(plan, loop) for loop in few.loops) <= FEW_COLUMNS
    if is_few and len(roles.sums) == 1 and lies_along(plan, many, roles.iterators[summed]):
        choice = choose_instruction(plan, roles, (many, few), broadcasts=False)
        if choice and length(plan, summed) >= FEWEST_VECTORS * choice.dot.lanes * choice.dot.terms:
            return _Form(roles, choice, main_loop(many), main_loop(few))
    loops = {side: loop for side in roles.sides if (loop := main_loop(side))}
    if len(loops) < 2:
        return None
    # The lanes run along the result, unless it has too few columns to fill them.
    rows, columns = sorted(loops, key=lambda side: -stride(plan, target, roles.iterators[loops[side]]))
    if extent(columns) <= FEW_COLUMNS < extent(rows) or _is_turned(plan, roles, rows, columns):
        rows, columns = columns, rows
    choice = choose_instruction(plan, roles, (rows, columns), broadcasts=True)
    return _Form(roles, choice, loops[rows], loops[columns]) if choice else None


def _is_turned(plan: Plan, roles: Roles, rows: Side, columns: Side) -> bool:
    """Whether to transpose the result of few rows, and so spare transposing a large operand."""
    if len(rows.loops) > 1 or not lies_along(plan, columns, roles.iterators[roles.sums[-1]]):
        return False
    m, terms = length(plan, rows.loops[0]), math.prod(length(plan, loop) for loop in roles.sums)
    return m <= TURNED_ROWS and 4 * m <= min(
        terms, 2 * math.prod(length(plan, loop) for loop in columns.loops)
    )


def _apart(plan: Plan, name: str, loop: Loop) -> list[Loop] | None:
    """Gives the statement a nest of its own from `loop` inwards. Returns the nests of the others."""
    names = plan.loop(loop).statements
    at = names.index(name)
    groups = [list(group) for group in (names[:at], names[at : at + 1], names[at + 1 :]) if group]
    if len(groups) > 1 and not plan.distribute(loop, groups):
        return None
    return [each for each in plan.copies(loop) if name not in each.statements]


def _turned(plan: Plan, row: Loop, column: Loop) -> Loop:
    """Has a nest over a tile follow the rows of the result. Returns its outer loop."""
    column = plan.loop(column, row.statements[0])
    return plan.loop(column) if plan.reorder(column, row) else row


def _matrix_product(plan: Plan, form: _Form, shared: Sequence[Loop], threads: Threads) -> Outcome | None:
    row, column, name = form.row, form.column, form.roles.statement.name
    assert row and column
    cores = {Threads.FREE: plan.cores, Threads.TAKEN: 1}.get(threads)
    cores = cores or -(-plan.cores // length(plan, plan.nest.outer_loops(plan.loop(row))[-1 - len(shared)]))
    sizes = tile_sizes(plan, form.roles, form.choice, (row, column), shared, cores)
    # The threads share the outermost loop of the rows.
    outermost = shared[0] if shared else row
    if not (blocks := plan.tile({outermost: sizes.block_rows, column: sizes.block_columns})):
        return None
    down, across = blocks
    rows, above = (row, [down.inner, *shared[1:]]) if shared else (down.inner, [])
    if sizes.strip_rows > sizes.rows:
        if not (strips := plan.split(rows, sizes.strip_rows)):
            return None
        rows, above = strips.inner, [*above, strips.outer]
    if not (tiles := plan.tile({rows: sizes.rows, across.inner: sizes.columns})):
        return None
    in_rows, in_columns = tiles
    order = down.outer, across.outer, *above, in_rows.outer, in_columns.outer
    if above and not plan.reorder(*order, in_rows.inner, in_columns.inner):
        return None
    if (others := _apart(plan, name, in_rows.inner)) is None:
        return None
    target, moved = form.roles.product.target, form.roles.iterators
    is_turned = stride(plan, target, moved[row]) < stride(plan, target, moved[column])
    if is_turned:
        others = [_turned(plan, each, in_columns.inner) for each in others]
    strip = above[-1] if sizes.strip_rows > sizes.rows else in_rows.outer
    if not sums_in_tiles(
        plan, form.roles, form.choice, Tiles(sizes, across.outer, strip, in_rows, in_columns, is_turned)
    ):
        return None
    plan.explain(
        f"{name} is a product of narrow integers: {sizes.rows} x {sizes.columns} sums stay in registers, "
        f"and {form.choice.dot.instruction.mnemonic} adds {form.choice.dot.terms} terms to each at once"
    )
    return Outcome(
        *(Region([each], Threads.TAKEN, in_tile=True) for each in others),
        then=lambda: threads is not Threads.TAKEN and plan.parallel(down.outer, across.outer),
    )


def _dot_products(plan: Plan, form: _Form, threads: Threads) -> Outcome | None:
    name, others, strips = form.roles.statement.name, [], None
    block = [form.column] if form.column else []
    if form.row:
        few = length(plan, form.column) if form.column else 1
        height = max(min((plan.target.vector_registers - few - 3) // few, DOT_ROWS), 2)
        if not (halves := plan.split(form.row, plan.choose("tile rows", height))):
            return None
        strips, block = halves.outer, [halves.inner, *block]
        if (apart := _apart(plan, name, halves.inner)) is None:
            return None
        others = apart
    has_threads = threads is Threads.FREE and not form.row
    if (rest := sums_in_lanes(plan, form.roles, form.choice, strips, block, has_threads)) is None:
        return None
    plan.explain(
        f"{name} is a product of narrow integers: {form.choice.dot.instruction.mnemonic} runs along its sum"
    )
    return Outcome(
        *(Region([each], Threads.TAKEN, in_tile=True) for each in (*others, *rest)),
        then=lambda: strips and threads is not Threads.TAKEN and plan.parallel(strips),
    )
