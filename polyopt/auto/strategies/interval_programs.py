"""Dynamic programs over intervals: each cell (i, j) reduces over the points k between its two ends.

In a tile of cells, the points that lie strictly between the tile's rows and its columns need only tiles that
are finished. They are nearly all the work, and a plain contraction.
"""

from __future__ import annotations

from math import lcm

from polyopt.auto.analysis.contractions import find_contraction
from polyopt.auto.analysis.strides import deepest, free_loops
from polyopt.auto.cpu.blocking import register_tile
from polyopt.auto.plan import Plan, Threads
from polyopt.auto.strategies.factorisations import side_of, with_partial_sum
from polyopt.auto.strategy import Outcome, Region, Site

USUAL_SIZE = 48


def tile_intervals(plan: Plan, site: Site) -> Outcome | None:
    if not site.is_recurrence:
        return None
    loop = site.loop
    depth, (name, *rivals) = plan.depth(loop), deepest(plan, loop)
    product, free = find_contraction(plan, name, depth), list(free_loops(plan, name, depth))
    if product is None or rivals or free != [loop, loop.body, *product.sums] or len(free) != 3:
        return None
    sides = [side_of(plan, name, end, free[2]) for end in free[:2]]
    tile = register_tile(plan, product)
    whole = lcm(tile.rows, tile.columns)  # a whole number of register tiles
    size = plan.choose("interval tile", whole * max(USUAL_SIZE // whole, 1))
    if sorted(sides) != [-1, 1] or (plan.extent(loop) or 4 * size) < 4 * size:
        return None
    tiles = plan.tile(dict.fromkeys(free[:2], size))
    if not tiles or not (points := with_partial_sum(plan, free[2])):
        return None
    low, high = (tiles[sides.index(side)].outer.name for side in (-1, 1))
    for edge in f"{size} * {high}", f"{size} * {low} + {size}":
        plan.partition(plan.loop(points, name), edge)
    rows, parts = plan.loop(tiles[0].inner), plan.nest.parts([name])
    added = (s for s in plan.statements(rows) if s.name not in loop.statements)
    first = [*(s.name for s in added if not s.arrays_read), *parts[1:2]]
    rest = [other for other in rows.statements if other not in first]
    if len(parts) != 3 or not plan.distribute(rows, [first, rest]):
        return None
    plan.explain(f"{name}: in tiles of {size}, the points between rows and columns are a contraction")
    return Outcome(
        Region(plan.inside(tiles[1].outer), Threads.TAKEN, in_tile=True),
        then=lambda: site.threads is Threads.FREE and plan.wavefront(*(halves.outer for halves in tiles)),
    )
