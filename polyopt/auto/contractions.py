"""Contractions: reductions in which each operand is reused along one of two loops.

They are matched on the shape of their accesses alone, so min-plus products, distances and convolutions
qualify as matrix products do. A tile of the result stays in registers while the reduction runs; one
operand streams from a packed block in the second-level cache, and the other from a panel in the first.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial, reduce

from polyopt.auto.plan import Plan
from polyopt.auto.strides import free_loops, is_short, lanes, references, stride
from polyopt.codegen.python import expression_text
from polyopt.model.expr import TRUE, Expr, Load, Op, loads, op, operands
from polyopt.model.statement import Statement
from polyopt.model.tree import Loop


@dataclass(frozen=True)
class Contraction:
    """The vectors run along `column`, and what they load serves every `row`."""

    statement: Statement
    row: Loop
    column: Loop
    sums: tuple[Loop, ...]
    iterators: dict[Loop, str]

    @property
    def batch(self) -> list[Loop]:
        return [loop for loop in self.iterators if loop not in (self.row, self.column, *self.sums)]


@dataclass(frozen=True)
class Blocking:
    """The sizes of the register tile and of the cache blocks, in elements."""

    tile_rows: int
    tile_columns: int
    rows: int
    columns: int
    depth: int


def find_contraction(plan: Plan, name: str, depth: int) -> Contraction | None:
    """The contraction that a statement's loops from `depth` inwards make, if they make one."""
    statement = plan.statement(name)
    if not plan.options.tile or statement.reduction is None or statement.guard != TRUE:
        return None
    if len(statement.targets) != 1 or len(plan.nest.paths[name]) - depth < 3:
        return None
    if not all(access.exact for access in statement.accesses if access.is_write):
        return None
    (target,) = statement.targets
    free = free_loops(plan, name, depth)
    sums = tuple(loop for loop, iterator in free.items() if iterator not in target.variables)
    space = [loop for loop in reversed(free) if loop not in sums and not is_short(plan, loop)]
    if not sums or (len(sums) == 1 and (plan.extent(sums[0]) or 8) < 8):
        return None
    summed = {free[loop] for loop in sums}
    reads = [element.variables for element in references(statement) if element.variables & summed]
    for column in sorted(space, key=lambda loop: stride(plan, target, free[loop])):
        for row in space:
            uses = {(free[row] in read, free[column] in read) for read in reads}
            if uses >= {(True, False), (False, True)} and (True, True) not in uses:
                return Contraction(statement, row, column, sums, free)
    return None


def blocking(plan: Plan, contraction: Contraction) -> Blocking:
    statement, target = contraction.statement, plan.target
    per_row, per_column = (len(_operands(plan, contraction, side)) for side in (False, True))
    vectors = plan.choose("tile vectors", 2 if target.vector_registers < 32 else 4)
    # Beside the accumulators go one row's operands and every column's, and one register to spare.
    room = target.vector_registers - vectors * per_column - per_row - 1
    tile_rows = plan.choose("tile rows", max(room // vectors, 1))
    tile_columns = vectors * lanes(plan, [statement])
    itemsize = statement.targets[0].dtype.itemsize
    depth = plan.choose("block depth", _power_of_two(target.l1_bytes // 2 // (tile_rows * per_row * 8)))
    across = target.l2_bytes // 2 // (depth * per_column * 8 * tile_columns)
    columns = plan.choose("block tiles across", min(max(across, 1), 128 // tile_columns or 1)) * tile_columns
    rows = plan.choose("block tiles down", 256 // tile_rows) * tile_rows
    return Blocking(tile_rows, tile_columns, rows, columns, depth * max(8 // itemsize // 2, 1))


def _power_of_two(limit: int) -> int:
    return 1 << max(limit.bit_length() - 1, 4)


def register_tile(plan: Plan, name: str, depth: int) -> bool:
    """Tile a contraction that has its loops to itself, and is within one cache block, for the registers."""
    contraction = find_contraction(plan, name, depth)
    if contraction is None:
        return False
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
    for level in range(-2 - len(sums), -2):
        if (plan.extent(plan.loop(name, level)) or 8) <= 4 and level == -3:
            plan.take("unroll", plan.name(plan.loop(name, level)))
    plan.explain(
        f"{name} is a contraction: {sizes.tile_rows} x {sizes.tile_columns} of "
        f"{contraction.statement.targets[0].array} stay in registers along {', '.join(s.name for s in sums)}"
    )
    plan.at_the_end(partial(_pack, plan, contraction))
    return True


def _operands(plan: Plan, contraction: Contraction, of_columns: bool) -> list[Expr]:
    """The largest parts of the statement that all rows share, or all columns."""
    row, column = contraction.iterators[contraction.row], contraction.iterators[contraction.column]
    own, other = (column, row) if of_columns else (row, column)
    summed = {contraction.iterators[loop] for loop in contraction.sums}

    def parts(expr: Expr) -> Iterator[Expr]:
        if other not in expr.variables:
            if own in expr.variables and expr.variables & summed and loads(expr):
                yield expr
        elif isinstance(expr, Op) and expr.name == "mul" and not plan.nest.strict_fp:
            # Factors that belong to neither side, such as a scale, go with the rows.
            factors = operands(expr, "mul")
            mine = [f for f in factors if other not in f.variables and (own in f.variables or not of_columns)]
            if mine:
                yield from parts(reduce(partial(op, "mul"), mine))
            for factor in factors:
                if factor not in mine:
                    yield from parts(factor)
        elif not isinstance(expr, Load):
            for child in expr.children:
                yield from parts(child)

    return list(dict.fromkeys(parts(contraction.statement.values[0])))


def _pack(plan: Plan, contraction: Contraction) -> None:
    """The statement's loops now end in: row tiles, column tiles, the sums, rows, columns."""
    name, count = contraction.statement.name, len(contraction.sums)
    path = plan.nest.paths[name]
    *above, row_tiles, column_tiles = (f"{name}.{loop.name}" for loop in path[: -2 - count])
    *sums, rows, columns = (f"{name}.{loop.name}" for loop in path[-2 - count :])
    along_sum, along_column = (
        contraction.iterators[loop] for loop in (contraction.sums[-1], contraction.column)
    )
    width = lanes(plan, [contraction.statement])

    def is_contiguous(operand: Expr, iterator: str) -> bool:
        return all(stride(plan, element, iterator) <= 1 for element in loads(operand))

    def can_stay(operand: Expr, iterator: str) -> bool:
        is_plain = isinstance(operand, Load) and operand.array not in contraction.statement.arrays_written
        return is_plain and is_contiguous(operand, iterator)

    for operand in _operands(plan, contraction, of_columns=True):
        # The windows of a convolution overlap, so a copy would be many times the size of its source.
        if count > 1 and can_stay(operand, along_column):
            continue
        copy = _precompute(plan, operand, above[-1] if above else None, [column_tiles, *sums, columns])
        if copy and is_contiguous(operand, along_column):
            plan.take("reorder", *(_in(copy, loop) for loop in (*sums, column_tiles)))
        if copy:
            plan.take("vectorize", _in(copy, columns), path[-1].width)
    for operand in _operands(plan, contraction, of_columns=False):
        if can_stay(operand, along_sum):
            continue
        by_rows = is_contiguous(operand, along_sum)
        copy = _precompute(plan, operand, row_tiles, [rows, *sums] if by_rows else [*sums, rows])
        if copy and by_rows:
            plan.take("vectorize", _in(copy, sums[-1]), 2 * width)
        elif copy:
            plan.take("vectorize", _in(copy, rows), path[-2].width)


def _precompute(plan: Plan, operand: Expr, at: str | None, layout: list[str]) -> str | None:
    """The name of the statement that fills the buffer, if there can be one."""
    before = set(plan.nest.paths)
    if not plan.take("precompute", expression_text(operand), at=at, layout=layout):
        return None
    plan.explain(f"{expression_text(operand)} is packed, so that the register tile reads it in order")
    return next(name for name in plan.nest.paths if name not in before)


def _in(statement: str, loop: str) -> str:
    return f"{statement}.{loop.rpartition('.')[2]}"
