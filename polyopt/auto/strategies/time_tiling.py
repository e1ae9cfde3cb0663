"""Time tiling: several steps of a stencil on one piece of the grid, while that piece is in cache.

Along the first axis the tiles are diamonds, bounded by `skew * t + x` and `skew * t - x`, so that a whole
row of them can start at once whatever the number of steps. Along the others they are parallelograms.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import islpy as isl

from polyopt.auto.analysis.dependence_graph import Edge, edges, recurrent
from polyopt.auto.analysis.strides import (
    deepest,
    free_loops,
    is_private,
    is_short,
    iterators,
    position,
    references,
)
from polyopt.auto.plan import Plan, Threads
from polyopt.auto.strategy import Outcome, Region, Site
from polyopt.auto.structure.bands import reordered
from polyopt.model import tree
from polyopt.model.expr import Expr, Var
from polyopt.model.linear import linear
from polyopt.model.polyhedra.affine import PARAM, SET, tuple_map
from polyopt.model.program import fresh_name
from polyopt.model.statement import Statement
from polyopt.model.tree import Loop, Node

MOST_STATEMENTS = 16
STEEPEST_SKEW = 8
ROW_BYTES = 16384  # enough for the hardware's prefetcher, and to make the ends of vector loops rare


def tile_in_time(plan: Plan, site: Site) -> Outcome | None:
    loop, depth, is_small = site.loop, plan.depth(site.loop), len(site.loop.statements) <= MOST_STATEMENTS
    if not (site.is_recurrence and plan.options.tile and is_small) or (plan.extent(loop) or 4) < 4:
        return None
    heavy = deepest(plan, loop)
    space = [other for other in free_loops(plan, heavy[0], depth + 1) if not is_short(plan, other)]
    if not 1 <= len(space) <= 4 or not plan.choose("time tiles", 1):
        return None
    if not all(_revisits(plan, loop, name) for name in heavy):
        return None
    if any(recurrent(plan, inner) for inner, _ in tree.loops(loop.body) if not is_short(plan, inner)):
        return None
    if not _reuse_storage(plan, loop) or not (tiles := _tile(plan, plan.loop(loop), len(space))):
        return None
    diamonds = tiles[1]
    return Outcome(
        Region(plan.inside(loop), Threads.TAKEN),
        then=lambda: site.threads is Threads.FREE and plan.parallel(diamonds),
    )


def _revisits(plan: Plan, loop: Loop, name: str) -> bool:
    """Whether every step goes over the same grids, with no more than a few planes of history."""
    time = iterators(plan, name).get(loop)
    arrays = plan.nest.program.arrays
    subscripts = (i for t in plan.statement(name).targets for i in t.indices[arrays[t.array].expanded :])
    return time is not None and not any(time in index.variables for index in subscripts)


def _reuse_storage(plan: Plan, loop: Loop) -> bool:
    """A grid that expansion has copied for each step goes back to being one, or it would stay that large."""
    layouts = {}
    for statement in plan.statements(loop):
        time = Var(iterators(plan, statement.name).get(loop, ""))
        innermost = plan.nest.paths[statement.name][-1]
        for target in statement.targets:
            is_copied = time in target.indices and is_private(plan, target.array, loop)
            if is_copied and not is_private(plan, target.array, innermost):
                axes = [f"x{n}" for n in range(len(target.indices))]
                kept = [axis for axis, index in zip(axes, target.indices, strict=True) if index != time]
                layouts[target.array] = f"{{ [{', '.join(axes)}] -> [{', '.join(kept)}] }}"
    return all(plan.layout(array, layout) for array, layout in layouts.items())


def _tile(plan: Plan, loop: Loop, rank: int) -> list[Loop]:
    """The loops over tiles that now stand round the time loop, outermost first."""
    statements = plan.statements(loop)
    points = {s.name: _coordinates(plan, s, rank) for s in statements}
    if not all(points.values()):
        return []
    times = {s.name: position(plan, loop, s) * (-1 if loop.descending else 1) for s in statements}
    places = {
        s.name: tuple_map(s.domain, map(s.scope.value, (times[s.name], *points[s.name]))) for s in statements
    }
    distances = {}
    for (a, b), pairs in edges(plan, loop.statements, plan.nest.outer_loops(loop)).items():
        deltas = pairs.apply_domain(places[a]).apply_range(places[b]).deltas()
        distances[a, b] = deltas.project_out(PARAM, 0, deltas.dim(PARAM)).coalesce()

    sizes = _tile_sizes(plan, statements, rank)
    faces: list[dict[str, Expr]] = []
    for axis, sign, size in [(0, -1, sizes[0]), *((axis, 1, size) for axis, size in enumerate(sizes))]:
        found = _skew(distances, loop.statements, axis, sign)
        if found is None:
            return []
        skew, shifts = found
        faces.append({s: (times[s] * skew + points[s][axis] * sign + shifts[s]) // size for s in times})
    faces[0] = {name: faces[0][name] + faces[1][name] for name in times}

    taken = plan.nest.program.names | {other.name for s in statements for other in plan.nest.paths[s.name]}
    names = [fresh_name(name, taken) for name in ("wave", "diamond", "tile", "tile_2")[: len(faces)]]
    new: Node = loop
    for name, face in reversed(list(zip(names, faces, strict=True))):
        new = Loop(name, {s.name: s.scope.value(face[s.name]) for s in statements}, new)
    plan.explain(
        f"{loop.name}: time tiles of {' x '.join(map(str, sizes))} keep the grid in cache between steps"
    )
    # `affine` drops a loop of one iteration. A nest that has one is not a stencil, and is left untiled.
    deepest_path = max(len(plan.nest.paths[name]) for name in times)
    tiles = reordered(plan, loop, new, names)
    return tiles if max(len(plan.nest.paths[name]) for name in times) == deepest_path + len(faces) else []


def _coordinates(plan: Plan, statement: Statement, rank: int) -> list[Expr]:
    """Where on the grid an instance is: at its target, or for a scalar at the first element that it reads."""
    arrays = plan.nest.program.arrays
    elements = [e for e in (*statement.targets, *references(statement)) if len(e.indices) >= rank]
    for element in sorted(elements, key=lambda e: len(e.indices) != rank):
        array = arrays[element.array]
        indices = element.indices[::-1] if array.contiguous_axis == 0 else element.indices
        moving = [index for index in indices if not index.variables.isdisjoint(statement.iterators)]
        chosen = list(indices if len(indices) == rank else moving[-rank:])
        # Tiles along a subscript such as i // 2 nest one division in another, which isl may never finish.
        if len(chosen) == rank and all(isinstance(atom, Var) for i in chosen for atom in linear(i).terms):
            return chosen
    return []


def _tile_sizes(plan: Plan, statements: Sequence[Statement], rank: int) -> list[int]:
    """Sizes for the leading axes, such that the rows in use at one step stay near the core."""
    arrays = {e.array: e.dtype.itemsize for s in statements for e in references(s) if len(e.indices) == rank}
    point_bytes = sum(arrays.values()) or 8
    row = ROW_BYTES // max(arrays.values(), default=8)
    if rank == 1:
        return [plan.choose("diamond width", max(plan.target.l1_bytes // 4 // point_bytes, 64))]
    rows = max(2 * plan.target.l2_bytes // (row * point_bytes), 16)
    if rank == 2:
        return [plan.choose("diamond width", 2 * rows), plan.choose("tile width", row)]
    return [plan.choose("diamond width", 16), plan.choose("tile width", max(rows // 2, 8))]


def _skew(
    distances: Mapping[Edge, isl.Set], names: Sequence[str], axis: int, sign: int
) -> tuple[int, dict[str, int]] | None:
    """The least skew, and shifts, such that `skew * t + sign * x + shift` never falls along a dependence."""
    for skew in range(1, STEEPEST_SKEW + 1):
        least = {}
        for edge, deltas in distances.items():
            space = isl.LocalSpace.from_space(deltas.get_space())
            time, place = (isl.Aff.var_on_domain(space, SET, n) for n in (0, axis + 1))
            value = deltas.min_val(time.scale_val(skew).add(place.scale_val(sign)))
            if not value.is_int():
                return None
            least[edge] = value.to_python()
        # Bellman-Ford: shift[sink] >= shift[source] - least. If that never settles, the skew is too small.
        shifts = dict.fromkeys(names, 0)
        for _ in range(len(names) + 1):
            if all(shifts[b] >= shifts[a] - gap for (a, b), gap in least.items()):
                return skew, shifts
            for (a, b), gap in least.items():
                shifts[b] = max(shifts[b], shifts[a] - gap)
    return None
