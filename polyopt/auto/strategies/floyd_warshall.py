"""Updates of a whole matrix from its own pivot row and column, as in shortest paths and transitive closure.

Later pivots overwrite the row and column, so the pivots cannot be tiled as they stand. But if a block of them
first runs on its own rows and columns, and notes what each held at its turn, the four corners that are left
are plain contractions of those notes.
"""

from __future__ import annotations

from polyopt.auto.analysis.strides import depends_on_outer_loops, free_loops, is_short, references
from polyopt.auto.plan import Plan
from polyopt.auto.structure.interchange import perfect_chain
from polyopt.codegen.python import expression_text
from polyopt.model.expr import Expr, Var, substitute
from polyopt.model.tree import Loop

_PIVOTS, _ROWS, _COLUMNS = 1, 2, 3  # how far inside the loop over blocks


def block_round_pivots(plan: Plan, loop: Loop) -> list[str]:
    """The statements that the nest has become, inside a loop over blocks; none if it is not of this kind."""
    name, depth = loop.statements[0], plan.depth(loop)
    free, statement = free_loops(plan, name, depth), plan.statement(name)
    if not plan.options.tile or len(loop.statements) > 1 or list(free) != perfect_chain(loop):
        return []
    if len(free) != 3 or any(is_short(plan, each) or depends_on_outer_loops(plan, each) for each in free):
        return []
    pivot, *others = free.values()
    row, column = (substitute(statement.targets[0], {iterator: Var(pivot)}) for iterator in others)
    if len({row, column, statement.targets[0]} & set(references(statement))) < 3 or loop.descending:
        return []
    if statement.targets[0].dtype.itemsize < 4:
        return []  # few machines have masked loads of these, which the edges of register tiles need
    size = plan.choose("pivot block", 64)
    before = set(plan.nest.paths)

    def steps() -> bool:
        if (plan.extent(loop) or 2 * size) < 2 * size or not plan.take("split", plan.name(loop), size):
            return False
        plan.explain(f"{name}: by blocks of {size} pivots, the corners are updated from copies")
        sides = _set_sides_apart(plan, name, depth, size, row, _ROWS)
        return bool(sides) and all(_set_corners_apart(plan, side, depth, size, column) for side in sides)

    return [new for new in plan.nest.paths if new not in before] if plan.all_or_nothing(steps) else []


def _set_sides_apart(plan: Plan, name: str, depth: int, size: int, operand: Expr, level: int) -> list[str]:
    """Cut the rows or the columns at both ends of the block. The two sides then run last, on copies."""
    start = f"{size} * {plan.loop(name, depth).name}"
    last = name
    for edge in start, f"{start} + {size}":
        plan.take("partition", plan.name(plan.loop(last, depth + level)), edge)
        last = plan.parts([name])[-1]
    parts = plan.parts([name])
    if len(parts) != 3 or (
        level == _COLUMNS and not plan.take("distribute", _named(plan, last, depth + _ROWS))
    ):
        return []
    sides = [parts[0], parts[2]]
    for side in sides:
        along = _named(plan, side, depth + (_ROWS if level == _COLUMNS else _COLUMNS))
        at = _named(plan, side, depth + _PIVOTS)
        if not plan.take("precompute", expression_text(operand), at=at, layout=[along]):
            return []
    first = [other for other in plan.loop(last, depth + _PIVOTS).statements if other not in sides]
    groups = [first, *([side] for side in sides)]
    return sides if plan.take("distribute", _named(plan, last, depth + _PIVOTS), groups) else []


def _set_corners_apart(plan: Plan, side: str, depth: int, size: int, column: Expr) -> bool:
    """Between the corners lie the block's own columns, where each row goes through the pivots alone."""
    if not _set_sides_apart(plan, side, depth, size, column, _COLUMNS):
        return False
    middle = plan.parts([side])[0]
    rows = plan.loops(plan.loop(middle, depth + _PIVOTS).statements, depth + _ROWS)
    return plan.take("fuse", *map(plan.name, rows)) and plan.take(
        "reorder", _named(plan, middle, depth + _ROWS), _named(plan, middle, depth + _PIVOTS)
    )


def _named(plan: Plan, statement: str, depth: int) -> str:
    return f"{statement}.{plan.loop(statement, depth).name}"
