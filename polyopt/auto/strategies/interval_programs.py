"""Dynamic programs over intervals: each cell (i, j) reduces over the points k between its two ends.

In a tile of cells, the points that lie strictly between the tile's rows and its columns need only tiles that
are finished. They are nearly all the work, and a plain contraction.
"""

from __future__ import annotations

from math import lcm

from polyopt.auto.analysis.contractions import find_contraction
from polyopt.auto.analysis.strides import deepest, free_loops
from polyopt.auto.plan import Plan
from polyopt.auto.strategies.contraction_tiling import blocking
from polyopt.auto.strategies.factorisations import detach, side_of
from polyopt.model.tree import Loop

USUAL_SIZE = 48


def tile_intervals(plan: Plan, loop: Loop) -> list[str]:
    """The statements that the nest has become, inside two loops over tiles; none if it is not such a nest."""
    depth, (name, *rivals) = plan.depth(loop), deepest(plan, loop)
    product, free = find_contraction(plan, name, depth), list(free_loops(plan, name, depth))
    if product is None or rivals or free != [loop, loop.body, *product.sums] or len(free) != 3:
        return []
    sides = [side_of(plan, name, end, free[2]) for end in free[:2]]
    tile = blocking(plan, product)
    whole = lcm(tile.tile_rows, tile.tile_columns)  # a whole number of register tiles
    size = plan.choose("interval tile", whole * max(USUAL_SIZE // whole, 1))
    if sorted(sides) != [-1, 1] or (plan.extent(loop) or 4 * size) < 4 * size:
        return []
    others = set(plan.nest.paths) - set(loop.statements)

    def steps() -> bool:
        is_tiled = plan.take("tile", {plan.name(end): size for end in free[:2]})
        if not (is_tiled and detach(plan, name, depth + 4)):
            return False
        low, high = (plan.loop(name, depth + sides.index(side)).name for side in (-1, 1))
        for edge in f"{size} * {high}", f"{size} * {low} + {size}":
            plan.take("partition", plan.name(plan.loop(name, depth + 4)), edge)
        rows, parts = plan.loop(name, depth + 2), plan.parts([name])
        added = (s for s in plan.statements(rows) if s.name not in loop.statements)
        first = [*(s.name for s in added if not s.arrays_read), *parts[1:2]]
        plan.explain(f"{name}: in tiles of {size}, the points between rows and columns are a contraction")
        rest = [other for other in rows.statements if other not in first]
        return len(parts) == 3 and plan.take("distribute", plan.name(rows), [first, rest])

    return [new for new in plan.nest.paths if new not in others] if plan.all_or_nothing(steps) else []
