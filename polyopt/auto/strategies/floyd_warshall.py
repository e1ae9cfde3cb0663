"""Updates of a whole matrix from its own pivot row and column, as in shortest paths and transitive closure.

Later pivots overwrite the row and column, so the pivots cannot be tiled as they stand. But if a block of them
first runs on its own rows and columns, and copies each at its turn, the four corners that are left
are plain contractions of those copies.
"""

from __future__ import annotations

from polyopt.auto.analysis.strides import depends_on_outer_loops, free_loops, is_short, references
from polyopt.auto.plan import Plan
from polyopt.auto.strategies.general import serial
from polyopt.auto.strategy import Outcome, Site
from polyopt.auto.structure.interchange import perfect_chain
from polyopt.codegen.python import expression_text
from polyopt.model.expr import Expr, Var, substitute
from polyopt.model.tree import Loop


def block_floyd_warshall(plan: Plan, site: Site) -> Outcome | None:
    if not site.is_recurrence:
        return None
    loop, name, depth = site.loop, site.loop.statements[0], plan.depth(site.loop)
    free, statement = free_loops(plan, name, depth), plan.statement(name)
    if not plan.options.tile or len(loop.statements) > 1 or list(free) != perfect_chain(loop):
        return None
    if len(free) != 3 or any(is_short(plan, each) or depends_on_outer_loops(plan, each) for each in free):
        return None
    pivot, *others = free.values()
    row, column = (substitute(statement.targets[0], {iterator: Var(pivot)}) for iterator in others)
    if len({row, column, statement.targets[0]} & set(references(statement))) < 3 or loop.descending:
        return None
    if statement.targets[0].dtype.itemsize < 4:
        return None  # few machines have masked loads of these, which the edges of register tiles need
    size = plan.choose("pivot block", 64)
    if (plan.extent(loop) or 2 * size) < 2 * size or not (halves := plan.split(loop, size)):
        return None
    plan.explain(f"{name}: by blocks of {size} pivots, the corners are updated from copies")
    blocks, pivots = halves
    _, rows, columns = free

    def sides_apart(whole: str, cut: Loop, along: Loop, operand: Expr) -> list[str]:
        """Cut the rows or the columns at both ends of the block. The two sides then run last, on copies."""
        last = whole
        for edge in f"{size} * {blocks.name}", f"{size} * {blocks.name} + {size}":
            plan.partition(plan.loop(cut, last), edge)
            last = plan.nest.parts([whole])[-1]
        parts = plan.nest.parts([whole])
        if len(parts) != 3 or (cut is columns and not plan.distribute(plan.loop(rows, last))):
            return []
        sides, text = [parts[0], parts[2]], expression_text(operand)
        for side in sides:
            if not plan.precompute(text, at=plan.loop(pivots, side), layout=[plan.loop(along, side)]):
                return []
        shared = plan.loop(pivots, last)
        first = [other for other in shared.statements if other not in sides]
        return sides if plan.distribute(shared, [first, *([side] for side in sides)]) else []

    def corners_apart(side: str) -> bool:
        """Between the corners lie the block's own columns, where each row goes through the pivots alone."""
        if not sides_apart(side, columns, rows, column):
            return False
        middle = plan.loop(pivots, side)
        fused = plan.fuse(*plan.inside(middle))
        return fused is not None and plan.reorder(fused, middle)

    sides = sides_apart(name, rows, columns, row)
    return serial(plan, blocks, site.threads) if sides and all(map(corners_apart, sides)) else None
