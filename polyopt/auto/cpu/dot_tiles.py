"""The register tiles of integer products: their sizes, their packed operands, and the instruction inside."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import islpy as isl

from polyopt.auto.analysis.integer_products import (
    BLOCK_TERMS,
    Choice,
    Roles,
    bound,
    is_in_place,
    length,
    lies_along,
)
from polyopt.auto.analysis.strides import iterators, references, stride
from polyopt.auto.plan import Plan
from polyopt.auto.structure.bands import iterator_map
from polyopt.codegen.python import expression_text
from polyopt.model.analysis.expansion import loop_values
from polyopt.model.expr import Expr, Var
from polyopt.model.linear import simplify
from polyopt.model.polyhedra.affine import value_expr
from polyopt.model.tree import Loop
from polyopt.schedule.data.narrow_product import MERGE, PARTIAL, UPDATE
from polyopt.schedule.handles import Halves, Loops
from polyopt.schedule.tensorize.dot_instructions import Dot

FEW_COLUMNS = 4  # with no more, packing takes longer than the product
TALLEST_TILE = 12
LINE_BYTES = 64
STREAMS = 8
# What a block pays for each term besides its products, in products: to pack a row, and to pack a column.
ROW_COST, COLUMN_COST = 6, 20
RUN_COST = 4000  # to start on a row of the result
DOT_CHUNK = 8 * BLOCK_TERMS  # terms of a single sum that a thread takes at a time


@dataclass(frozen=True)
class Sizes:
    rows: int
    columns: int
    strip_rows: int  # are packed at a time
    block_rows: int
    block_columns: int


@dataclass(frozen=True)
class Tiles:
    sizes: Sizes
    block: Loop  # in which the columns are packed
    strip: Loop  # in which the rows are
    rows: Halves
    columns: Halves
    is_turned: bool  # the result lies along the rows' loop


def _count(extent: int, size: int) -> int:
    return -(-extent // size)


def tile_sizes(
    plan: Plan, roles: Roles, choice: Choice, loops: tuple[Loop, Loop], shared: Sequence[Loop], cores: int
) -> Sizes:
    """`shared` are more loops over rows, outside `loops`. The blocks then cut the first of them."""
    dot, registers = choice.dot, plan.target.vector_registers
    m, n = (length(plan, plan.loop(loop)) for loop in loops)
    terms = math.prod(length(plan, plan.loop(loop)) for loop in roles.sums)
    is_transposed = not lies_along(plan, choice.sides[0], roles.iterators[roles.sums[-1]])
    is_transposed &= lies_along(plan, choice.sides[0], roles.iterators[loops[0]]) and m > TALLEST_TILE
    vectors = 2 if registers < 32 or is_transposed else 4
    # A narrower tile may leave fewer idle lanes.
    while vectors > 1 and _count(n, vectors * dot.lanes) * vectors * 0.85 > _count(
        n, vectors // 2 * dot.lanes
    ) * (vectors // 2):
        vectors //= 2
    vectors = plan.choose("tile vectors", vectors)
    rows = max(min((registers - vectors - 2) // vectors, TALLEST_TILE), 2)
    rows = 1 << rows.bit_length() - 1 if is_transposed else max(_count(m, _count(m, rows)), 2)
    rows, columns = plan.choose("tile rows", rows), vectors * dot.lanes
    strip = max(LINE_BYTES // rows, 1) * rows if is_transposed and m > LINE_BYTES else rows

    outer = [length(plan, plan.loop(loop)) for loop in shared]
    extent, unit, inside = (outer[0], 1, m * math.prod(outer[1:])) if shared else (m, strip, 1)
    widest = max(plan.target.l2_bytes // 2 // (terms * dot.dtypes[1].itemsize * columns), 1)
    # Packing takes twice as long if it transposes.
    per_column = COLUMN_COST * (1 + lies_along(plan, choice.sides[1], roles.iterators[roles.sums[-1]]))

    def time(block: tuple[int, int]) -> float:
        """Other sizes will run this code too, so whole turns of the cores count only in part."""
        blocks = _count(extent, block[0]) * _count(n, block[1])
        turns = ((blocks + cores - 1) / cores + 2 * _count(blocks, cores)) / 3
        height, width = block[0] * inside, block[1]
        return turns * (height * width + (ROW_COST + RUN_COST / terms) * height + per_column * width)

    heights = {max(_count(extent, parts * unit), 2) * unit for parts in range(1, 4 * cores + 1)}
    widths = {_count(n, _count(n, most * columns) * columns) * columns for most in range(1, widest + 1)}
    height, width = min(((h, w) for h in sorted(heights) for w in sorted(widths)), key=time)
    height = plan.choose("block tiles down", height // unit) * unit
    return Sizes(rows, columns, strip, height, plan.choose("block tiles across", width // columns) * columns)


def _in_loop_coordinates(plan: Plan, name: str) -> bool:
    """Makes the loops the statement's iterators. isl is slow on a padded domain that is full of divisions."""
    statement, path = plan.statement(name), plan.nest.paths[name]
    values = loop_values(statement, path)
    if all(isinstance(value, Var) for value in values):
        return True
    names = [
        value.name if isinstance(value, Var) else loop.name for loop, value in zip(path, values, strict=True)
    ]
    fresh = {name for name, value in zip(names, values, strict=True) if not isinstance(value, Var)}
    if len(set(names)) < len(names) or fresh & set(statement.iterators):
        return False
    return plan.reindex(f"{{ {iterator_map(statement, dict(zip(names, values, strict=True)))} }}")


def _nests(plan: Plan, loops: Iterable[Loop]) -> list[str]:
    """The statements that a step's new loops hold."""
    return list(dict.fromkeys(name for loop in loops for name in loop.statements))


def _in_blocks(plan: Plan, summed: Loop, size: int, tile: Sequence[Loop]) -> Halves | None:
    """Cuts the sum in blocks, whose loop goes outside the tile."""
    halves = plan.split(summed, size)
    return halves if halves and (not tile or plan.reorder(halves.outer, *tile, halves.inner)) else None


def _narrow(
    plan: Plan, choice: Choice, loop: Loop, at: Sequence[Loop | None], name: str, tiles: Tiles | None
) -> bool:
    """Gives the statement its partial sums, and schedules what that adds round it."""
    before = set(plan.nest.paths)
    if plan.narrow_product(loop, choice.dtypes, at[:: -1 if choice.sides[0].number else 1]) is None:
        return False
    for new in [each for each in plan.nest.paths if each not in before]:
        own = [loop for loop in plan.nest.paths[new] if loop.statements == (new,)]
        if own and new.endswith(UPDATE):
            _vectorize_sums(plan, new, own)
        elif tiles and tiles.is_turned and new.endswith(MERGE):
            plan.reorder(*own[::-1])
            plan.unroll(own[0])
        elif own and tiles:
            plan.vectorize(own[-1], tiles.sizes.columns)
    return True


def _operands(plan: Plan, name: str, choice: Choice) -> list[Expr]:
    """The narrow value of each side, once the statement adds to its partial sums."""
    item = plan.statement(name).values[0].children[1]
    return [item.children[side.number].children[0] for side in choice.sides]


def _vectorize_sums(plan: Plan, name: str, loops: Sequence[Loop]) -> None:
    moved, source = iterators(plan, name), references(plan.statement(name))
    source = tuple(element for element in source if element not in plan.statement(name).targets)
    along = min(reversed(loops), key=lambda x: sum(stride(plan, e, moved[x]) or 2 for e in source))
    if along is not loops[-1]:
        plan.reorder(*(loop for loop in loops if loop is not along), along)
    plan.vectorize(along, 4 * plan.target.lanes(PARTIAL.itemsize))


def sums_in_tiles(plan: Plan, roles: Roles, choice: Choice, tiles: Tiles) -> bool:
    """Turns the statement's nest, for one tile of the result, into instructions on packed operands."""
    name, dot, sizes = roles.statement.name, choice.dot, tiles.sizes
    row, column = (plan.loop(each.inner, name) for each in (tiles.rows, tiles.columns))
    *sums, summed = (plan.loop(loop, name) for loop in roles.sums)
    if [*sums, summed] != sorted([*sums, summed], key=plan.depth) and not plan.reorder(*sums, summed):
        return False
    depths: list[Loop] = []
    if roles.is_wide and bound(plan, summed) > BLOCK_TERMS:
        if not (halves := _in_blocks(plan, summed, BLOCK_TERMS, [row, column, *sums])):
            return False
        depths, summed = [halves.outer], halves.inner
    along_sum = [lies_along(plan, side, roles.iterators[roles.sums[-1]]) for side in choice.sides]
    is_woven = not along_sum[0] and sizes.rows.bit_count() == 1
    is_woven &= lies_along(plan, choice.sides[0], iterators(plan, name).get(plan.loop(row, name), ""))
    if not _in_loop_coordinates(plan, name):
        return False
    if not _narrow(plan, choice, row, [tiles.strip, tiles.block], name, tiles):
        return False
    texts = list(map(expression_text, _operands(plan, name, choice)))
    row, column = (plan.loop(each, name) for each in (row, column))
    strips = [tiles.rows.outer] if sizes.strip_rows > sizes.rows else []
    if not is_woven:
        if not (
            copy := plan.precompute(texts[0], tiles.strip, layout=[*strips, *depths, row, *sums, summed])
        ):
            return False
        plan.vectorize(copy[-1], plan.target.lanes(dot.dtypes[0].itemsize))
    if not (terms := plan.split(summed, dot.terms)):
        return False
    groups = [*depths, *sums, terms.outer]
    if is_woven:
        if not (copy := plan.precompute(texts[0], tiles.strip, layout=[*strips, *groups, row, terms.inner])):
            return False
        _interleave(plan, copy, len(strips), sizes.rows)
    if not (
        copy := plan.precompute(
            texts[1], tiles.block, layout=[tiles.columns.outer, *groups, column, terms.inner]
        )
    ):
        return False
    if along_sum[1]:
        _transpose(plan, copy, dot)
    else:
        _interleave(plan, copy, 1, sizes.columns)
    for loop, multiple in (terms.inner, dot.terms), (column, sizes.columns), (row, sizes.rows):
        if (fills := plan.pad(plan.loop(loop, name), multiple)) is None:
            return False
        for fill in _nests(plan, fills) if loop is not terms.inner else ():
            _vectorize_fill(plan, fill, choice)
    if not (parts := plan.distribute(plan.loop(row, name))):
        return False
    start = plan.nest.paths[parts[0].statements[0]]
    if not (plan.unroll(parts[0]) and plan.vectorize(start[-1], sizes.columns)):
        return False
    block = [plan.loop(row, name), plan.loop(column, name)]
    if sizes.columns > dot.lanes:
        if not (vectors := plan.split(block[1], dot.lanes)):
            return False
        block[1:] = vectors
    if not plan.reorder(*(plan.loop(x, name) for x in (*sums, terms.outer)), *block):
        return False
    return all(map(plan.unroll, block[:-1])) and plan.tensorize(block[-1], dot.name)


def _interleave(plan: Plan, copy: Loops, panels: int, width: int) -> None:
    """The source lies along the lanes. Its rows are read in order, and a few are woven together."""
    *outer, lanes, terms = copy
    plan.reorder(*outer[panels:], *outer[:panels], terms, lanes)
    plan.unroll(terms)
    plan.vectorize(lanes, width)


def _transpose(plan: Plan, copy: Loops, dot: Dot) -> None:
    """The source lies along the sum. A few of its rows are read at a time, and the terms move as one word."""
    *_, groups, lanes, terms = copy
    if (streams := plan.split(lanes, STREAMS)) and plan.reorder(streams.outer, groups):
        plan.unroll(streams.inner)
    plan.vectorize(terms, dot.terms)


def _vectorize_fill(plan: Plan, name: str, choice: Choice) -> None:
    loop = plan.nest.paths[name][-1]
    width = plan.target.lanes(choice.dot.dtypes[0].itemsize)
    plan.vectorize(loop, min(plan.extent(loop) or width, width))


def sums_in_lanes(
    plan: Plan, roles: Roles, choice: Choice, strips: Loop | None, block: Sequence[Loop], has_threads: bool
) -> list[Loop] | None:
    """Runs the instruction along the sums of a `block`. Returns the nests of the terms that are left over."""
    name, dot = roles.statement.name, choice.dot
    (summed,) = (plan.loop(loop, name) for loop in roles.sums)
    block = [plan.loop(loop, name) for loop in block]
    # A single sum needs several registers, or each instruction would wait for the last.
    vectors = 1 if strips or length(plan, summed) < 32 * dot.lanes * dot.terms else 4
    step = vectors * dot.lanes * dot.terms
    domain, axis = roles.statement.domain, roles.statement.iterators.index(roles.iterators[roles.sums[0]])
    ends = [
        end.gist_params(domain.params()).get_pieces() for end in (domain.dim_min(axis), domain.dim_max(axis))
    ]
    if any(len(pieces) != 1 for pieces in ends):
        return None
    first, last = (value_expr(isl.PwAff.from_aff(pieces[0][1])) for pieces in ends)
    cut = simplify(first + simplify(last - first + 1) // step * step)
    if not (parts := plan.partition(summed, expression_text(cut))):
        return None
    (name,), summed, rest = parts[0].statements, parts[0], list(parts[1:])
    if rest and block:
        if not (nests := plan.distribute(plan.loop(block[0], name))):
            return None
        rest = list(nests[1:])
    block = [plan.loop(loop, name) for loop in block]
    summed, chunks = plan.loop(summed, name), None
    if (roles.is_wide or has_threads) and bound(plan, summed) > BLOCK_TERMS:
        if not (halves := _in_blocks(plan, summed, BLOCK_TERMS, block)):
            return None
        chunks, summed = halves
    tile = [*block, summed]
    around = plan.nest.outer_loops(plan.loop(strips or chunks or tile[0]))
    outside = around[-1] if around else None
    if not _narrow(
        plan,
        choice,
        tile[0],
        [strips or chunks or outside, outside if strips else chunks or outside],
        name,
        None,
    ):
        return None
    small = choice.operands[1].value
    if not is_in_place(plan, roles, choice.sides[1], choice.operands[1]):
        layout = [*([chunks] if chunks else []), *(plan.loop(x, name) for x in tile[1:])]
        if not (copy := plan.precompute(expression_text(small), outside, layout=layout)):
            return None
        plan.vectorize(copy[-1], dot.lanes * dot.terms)
    block = [plan.loop(loop, name) for loop in block]
    if block and not (nests := plan.distribute(block[0])):
        return None
    block = [plan.loop(loop, name) for loop in block]
    if not (steps := plan.split(plan.loop(summed, name), step)) or not (
        terms := plan.split(steps.inner, dot.terms)
    ):
        return None
    # With the lanes innermost, their partial sums lie side by side.
    if not plan.reorder(steps.outer, *block, terms.inner, terms.outer):
        return None
    before = set(plan.nest.paths)
    if not plan.rfactor(terms.outer):
        return None
    for new in [each for each in plan.nest.paths if each not in before]:
        *rows, lanes = (loop for loop in plan.nest.paths[new] if loop.statements == (new,))
        plan.vectorize(lanes, vectors * dot.lanes)
        all(map(plan.unroll, rows))
    block = [plan.loop(loop, name) for loop in block]
    if vectors > 1:
        halves = plan.split(plan.loop(terms.outer, name), dot.lanes)
        if not halves or not plan.reorder(halves.outer, terms.inner):
            return None
        block.append(halves.outer)
    if not (all(map(plan.unroll, block)) and plan.tensorize(plan.loop(terms.inner, name), dot.name)):
        return None
    if has_threads and chunks:
        plan.parallel(chunks)
    return rest
