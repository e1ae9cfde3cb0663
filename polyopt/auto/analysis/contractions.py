"""Contractions: reductions in which each operand is reused along one of two loops.

They are matched on the shape of their accesses alone, so min-plus products, distances and convolutions
qualify as matrix products do.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial, reduce

from polyopt.auto.analysis.dependence_graph import dependences, recurrent
from polyopt.auto.analysis.strides import free_loops, is_short, references, stride
from polyopt.auto.plan import Plan
from polyopt.model.analysis.conflicts import conflicts, same_iteration
from polyopt.model.expr import TRUE, Expr, Load, Op, loads, op, operands
from polyopt.model.statement import Statement
from polyopt.model.tree import Loop

FEW = 16  # rows or columns; with no more, a product takes about as long as reading its large operand
LONG_SUM = 32
FEW_CORES = 32  # strips along one loop are enough for so many


@dataclass(frozen=True)
class Contraction:
    """The vectors run along `column`, and what they load serves every `row`.

    A skinny product has few rows or few columns, and the other of the two is `wide`. Its large operand is
    read once and in place. It is streamed if it lies along `wide`, so that each term is a run of memory.
    """

    statement: Statement
    row: Loop
    column: Loop
    sums: tuple[Loop, ...]
    iterators: dict[Loop, str]
    most_terms: int | None  # of the innermost sum
    wide: Loop | None = None
    is_streamed: bool = False

    @property
    def batch(self) -> list[Loop]:
        return [loop for loop in self.iterators if loop not in (self.row, self.column, *self.sums)]


def accumulates(statement: Statement) -> bool:
    """Whether it updates one element. It need not be a reduction, since tiles keep the order of the terms."""
    is_plain = len(statement.targets) == 1 and statement.guard == TRUE
    return is_plain and statement.targets[0] in loads(*statement.values)


def find_contraction(plan: Plan, name: str, depth: int) -> Contraction | None:
    """The contraction that a statement's loops from `depth` inwards make, if they make one."""
    statement = plan.statement(name)
    if not plan.options.tile or len(plan.nest.paths[name]) - depth < 3 or not accumulates(statement):
        return None
    if not all(access.exact for access in statement.accesses if access.is_write):
        return None
    (target,) = statement.targets
    free = free_loops(plan, name, depth)
    sums = tuple(loop for loop, iterator in free.items() if iterator not in target.variables)
    if not sums or (len(sums) == 1 and (plan.extent(sums[0]) or 8) < 8):
        return None
    space = [loop for loop in reversed(free) if loop not in sums]
    short = [loop for loop in space if is_short(plan, loop)]
    summed = {free[loop] for loop in sums}
    reads = [element.variables for element in references(statement) if element.variables & summed]
    columns = sorted(space, key=lambda loop: stride(plan, target, free[loop]))
    pairs = [(row, column) for column in columns for row in space]
    for row, column in sorted(pairs, key=lambda pair: any(loop in short for loop in pair)):
        uses = {(free[row] in read, free[column] in read) for read in reads}
        if uses >= {(True, False), (False, True)} and (True, True) not in uses:
            product = Contraction(statement, row, column, sums, free, plan.extent(sums[-1]))
            if skinny := _as_skinny(plan, product):
                return skinny
            if row not in short and column not in short:
                return product
    return None


def _as_skinny(plan: Plan, product: Contraction) -> Contraction | None:
    few, wide = sorted((product.row, product.column), key=lambda loop: plan.extent(loop) or FEW + 1)
    if (plan.extent(few) or FEW + 1) > FEW or (plan.extent(wide) or FEW + 1) <= FEW:
        return None
    if plan.nest.memory.division_of(few.positions[product.statement.name]):
        return None  # they are a block of many
    if len(product.sums) > 1 or (plan.extent(product.sums[0]) or LONG_SUM) < LONG_SUM:
        return None
    large = shared_operands(plan, product, of_columns=wide is product.column)
    if is_short(plan, product.sums[0]) or any(is_overwritten(product, operand) for operand in large):
        return None
    if is_short(plan, few) and any(plan.nest.program.arrays[e.array].expanded for e in loads(*large)):
        return None  # the operand is made as it is used, like the forces between bodies, and never stored
    if all(is_contiguous(plan, operand, product.iterators[wide]) for operand in large):
        return replace(product, wide=wide, is_streamed=True)
    return replace(product, row=wide, column=few, wide=wide)


def is_contiguous(plan: Plan, operand: Expr, iterator: str) -> bool:
    return all(stride(plan, element, iterator) <= 1 for element in loads(operand))


def is_overwritten(product: Contraction, operand: Expr) -> bool:
    """Whether the operand comes from the array of the result."""
    return any(element.array in product.statement.arrays_written for element in loads(operand))


def has_independent_tiles(plan: Plan, product: Contraction, depth: int) -> bool:
    """Whether the contraction has no dependences but those that any tiles keep in order."""
    statement = product.statement
    path = plan.nest.paths[statement.name]
    if len(path[depth].statements) > 1:
        return not any(
            statement.name in recurrent(plan, loop)
            for loop in path[depth:]
            if loop not in product.sums or len(loop.statements) > 1
        )
    name, element = statement.name, [loop for loop in path if loop not in product.sums]
    pairs = dependences(plan, statement, statement, path[:depth])
    if pairs is None or pairs.is_subset(same_iteration(pairs, element, name, name)):
        return True
    # An operand that is overwritten only after its last use, as in an in-place triangular product, leaves
    # the threads just one of the two loops.
    if plan.cores > FEW_CORES:
        return False
    flows = (c.relation for c in conflicts(statement, statement) if c.kind == "flow" and not c.reducing)
    return all(pairs.is_subset(loop.time(name).le_map(loop.time(name))) for loop in path[depth:]) and all(
        pairs.intersect(flow).is_empty() for flow in flows
    )


def shared_operands(plan: Plan, contraction: Contraction, of_columns: bool) -> list[Expr]:
    """The largest parts of the statement that all rows share, or all columns."""
    row, column = contraction.iterators[contraction.row], contraction.iterators[contraction.column]
    own, other = (column, row) if of_columns else (row, column)
    summed = {contraction.iterators[loop] for loop in contraction.sums}

    def parts(expr: Expr) -> Iterator[Expr]:
        if other not in expr.variables:
            if own in expr.variables and expr.variables & summed and loads(expr):
                yield expr
        elif isinstance(expr, Op) and expr.name == "mul" and not plan.nest.strict_fp:
            # Factors that belong to neither side, such as a scale, go with the columns, which are packed.
            factors = operands(expr, "mul")
            mine = [f for f in factors if other not in f.variables and (own in f.variables or of_columns)]
            others = [factor for factor in factors if factor not in mine]
            if expr.dtype.is_inexact and len(mine) > 1 and len(others) > 1:
                # Only a group beside one other factor is tested for overflow once it is packed.
                mine, others = [], list(expr.children)
            if mine:
                yield from parts(reduce(partial(op, "mul"), mine))
            for factor in others:
                yield from parts(factor)
        elif not isinstance(expr, Load):
            for child in expr.children:
                yield from parts(child)

    return list(dict.fromkeys(parts(contraction.statement.values[0])))
