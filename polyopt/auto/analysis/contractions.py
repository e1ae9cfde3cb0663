"""Contractions: reductions in which each operand is reused along one of two loops.

They are matched on the shape of their accesses alone, so min-plus products, distances and convolutions
qualify as matrix products do.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial, reduce

from polyopt.auto.analysis.dependence_graph import recurrent
from polyopt.auto.analysis.strides import free_loops, is_short, references, stride
from polyopt.auto.plan import Plan
from polyopt.model.analysis.conflicts import conflicts, same_iteration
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


def has_independent_tiles(plan: Plan, product: Contraction, depth: int) -> bool:
    """Whether the contraction has no dependences but those of its own sum, which tiles can keep in order."""
    statement = product.statement
    path = plan.nest.paths[statement.name]
    if len(path[depth].statements) > 1:
        return not any(
            statement.name in recurrent(plan, loop)
            for loop in path[depth:]
            if loop not in product.sums or len(loop.statements) > 1
        )
    others = (c.relation for c in conflicts(statement, statement) if not c.reducing)
    return all(same_iteration(c, path[:depth], statement.name, statement.name).is_empty() for c in others)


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
            if expr.dtype.is_float and len(mine) > 1 and len(others) > 1:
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
