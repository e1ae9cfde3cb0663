"""Time tiling: several steps of a stencil on one piece of the grid, while that piece is in cache.

Along the first axis the tiles are diamonds, bounded by `skew * t + x` and `skew * t - x`, so that a whole
row of them can start at once whatever the number of steps. Along the second they are parallelograms,
which run in a pipeline if the diamonds alone are too few for the cores.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import reduce
from itertools import pairwise, takewhile
from math import prod
from operator import add

import islpy as isl

from polyopt.auto.analysis.dependence_graph import recurrent
from polyopt.auto.analysis.skews import distances, least_skew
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
from polyopt.auto.structure.bands import can_be_spelled, reordered
from polyopt.codegen.python import expression_text
from polyopt.model import tree
from polyopt.model.expr import Expr, Load, Op, Select, Var, op
from polyopt.model.linear import linear
from polyopt.model.polyhedra.affine import tuple_map
from polyopt.model.program import fresh_name
from polyopt.model.statement import Statement
from polyopt.model.tree import Loop, Node

DIAMOND_WIDTH = "diamond width"  # a choice that every time tiling makes
MOST_STATEMENTS = 16
MOST_STATEMENTS_FOLDED = 4
USUAL_POINTS = (1_000_000, 1000, 128, 32)  # along each axis of a grid of unknown size, by its rank
TASKS_PER_CORE = 3
FEWEST_ROWS = 12  # across a diamond; each row is loaded once for half as many sweeps
SHORTEST_ROW = 256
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
    if not _reuse_storage(plan, loop):
        return None
    once = (plan.statement(item.statement) for item in tree.items(loop.body) if isinstance(item, tree.Leaf))
    counters = [
        s.name
        for s in once
        if all(isinstance(i, Var) and i.name in s.iterators for t in s.targets for i in t.indices)
    ]
    rest = [name for name in loop.statements if name not in counters]
    if counters:  # they have no place on the grid
        if not (parts := plan.distribute(loop, [counters, rest]) or plan.distribute(loop, [rest, counters])):
            return None
        loop = next(part for part in parts if rest[0] in part.statements)
    grid = [plan.typical(axis) or USUAL_POINTS[len(space) - 1] for axis in space]
    cores = plan.cores if site.threads is Threads.FREE else 1
    tasks = plan.all_or_nothing(_tile, plan, plan.loop(loop), grid, cores)
    if not (tasks := tasks or _tile_folded(plan, plan.loop(loop), grid, cores)):
        return None
    return Outcome(
        Region(plan.inside(loop), Threads.TAKEN),
        then=lambda: site.threads is Threads.FREE and plan.parallel(*tasks),
    )


def _revisits(plan: Plan, loop: Loop, name: str) -> bool:
    """Whether every step goes over the same grids, with no more than a few planes of history."""
    time = iterators(plan, name).get(loop)
    arrays = plan.nest.program.arrays
    subscripts = (i for t in plan.statement(name).targets for i in t.indices[arrays[t.array].expanded :])
    steps = (atom for index in subscripts for atom in linear(index).terms if time in atom.variables)
    return time is not None and all(isinstance(atom, Op) and atom.name == "mod" for atom in steps)


def _is_scalar(plan: Plan, array: str, name: str) -> bool:
    """Whether each point of the grid has the temporary to itself."""
    path = plan.nest.paths[name]
    return is_private(
        plan, array, next((each for each in reversed(path) if not is_short(plan, each)), path[-1])
    )


def _reuse_storage(plan: Plan, loop: Loop) -> bool:
    """A grid that expansion has copied for each step goes back to being one, or it would stay that large."""
    layouts = {}
    for statement in plan.statements(loop):
        time = Var(iterators(plan, statement.name).get(loop, ""))
        for target in statement.targets:
            is_copied = time in target.indices and is_private(plan, target.array, loop)
            if is_copied and not _is_scalar(plan, target.array, statement.name):
                axes = [f"x{n}" for n in range(len(target.indices))]
                kept = [axis for axis, index in zip(axes, target.indices, strict=True) if index != time]
                layouts[target.array] = f"{{ [{', '.join(axes)}] -> [{', '.join(kept)}] }}"
    return all(plan.layout(array, layout) for array, layout in layouts.items())


def _tile_folded(plan: Plan, loop: Loop, grid: Sequence[int], cores: int) -> list[Loop]:
    """A periodic first axis is folded in the middle, so that its two ends are neighbours."""
    statements = plan.statements(loop)
    rows = {name: point[:1] for name, point in _points(plan, loop, len(grid)).items()}
    ends = {
        plan.nest.program.arrays[e.array].shape[-len(grid)]
        for s in statements
        for e in references(s)
        if len(plan.nest.program.arrays[e.array].shape) >= len(grid)
        and isinstance(e.indices[-len(grid)], Select)
    }
    if not ends or len(statements) > MOST_STATEMENTS_FOLDED:
        return []
    end = min(ends, key=expression_text)
    for sweep in plan.inside(loop):
        if any(rows[s.name] != [position(plan, sweep, s)] for s in plan.statements(sweep)):
            return []
        plan.partition(sweep, expression_text((end + 1) // 2))
    return _tile(plan, plan.loop(loop), grid, cores, fold=end)


def _tile(plan: Plan, loop: Loop, grid: Sequence[int], cores: int, fold: Expr | None = None) -> list[Loop]:
    """The loops over those tiles that can run at once. They stand round the time loop."""
    statements = plan.statements(loop)
    points = _points(plan, loop, len(grid))
    if not all(points.values()):
        return []
    for statement in statements:
        row = points[statement.name][0]
        if fold and statement.domain.is_subset(statement.scope.where(op("ge", row * 2, fold))):
            points[statement.name] = [fold - 1 - row, *points[statement.name][1:]]
    times = {s.name: position(plan, loop, s) * (-1 if loop.descending else 1) for s in statements}
    deltas = distances(plan, loop, {name: [times[name], *points[name]] for name in times})
    # Statements that share a loop stay level, so that their scalars never cross from one tile to another.
    level = isl.Set(f"{{ [{', '.join('0' * (len(grid) + 1))}] }}")
    for body in _bodies(plan, loop, len(grid)):
        for edge in (*pairwise(body), *pairwise(reversed(body))):
            deltas[edge] = deltas[edge].union(level) if edge in deltas else level
    sides = [(0, -1), (0, 1), (1, 1)][: len(grid) + 1]
    found = (least_skew(deltas, loop.statements, axis + 1, sign, least=1) for axis, sign in sides)
    skews = list(takewhile(bool, found))
    if len(skews) < 2:
        return []
    sizes, is_pipelined = _tile_sizes(plan, statements, grid, cores, len(skews) > 2, 2 if fold else 1)
    faces = [
        {s: (times[s] * skew + points[s][axis] * sign + shifts[s]) // sizes[axis] for s in times}
        for (axis, sign), (skew, shifts) in zip(sides, filter(None, skews), strict=False)
    ]
    if len(faces) > 2 and _is_constant(statements, faces[2]):  # the rows are shorter than a tile
        faces, sizes, is_pipelined = faces[:2], sizes[:1], False
    at_once = 2 if is_pipelined else 1
    faces[0] = {name: reduce(add, (face[name] for face in faces[: at_once + 1])) for name in times}

    taken = plan.nest.program.names | {other.name for s in statements for other in plan.nest.paths[s.name]}
    names = [fresh_name(name, taken) for name in ("wave", "diamond", "tile")[: len(faces)]]
    new: Node = loop
    for name, face in reversed(list(zip(names, faces, strict=True))):
        new = Loop(name, {s.name: s.scope.value(face[s.name]) for s in statements}, new)
    plan.explain(
        f"{loop.name}: time tiles of {' x '.join(map(str, sizes))} keep the grid in cache between steps"
    )
    # `affine` drops a loop of one iteration. A nest that has one is not a stencil, and is left untiled.
    deepest_path = max(len(plan.nest.paths[name]) for name in times)
    tiles = reordered(plan, loop, new, names)
    is_whole = max(len(plan.nest.paths[name]) for name in times) == deepest_path + len(faces)
    return tiles[1 : at_once + 1] if is_whole else []


def _is_constant(statements: Sequence[Statement], values: Mapping[str, Expr]) -> bool:
    ranges = (tuple_map(s.domain, [s.scope.value(values[s.name])]).range() for s in statements)
    every = reduce(isl.Set.union, ranges)
    return bool(every.dim_min_val(0).is_int() and every.dim_min_val(0).eq(every.dim_max_val(0)))


def _bodies(plan: Plan, loop: Loop, rank: int) -> list[list[str]]:
    """The statements that share their loops over the grid."""
    found: dict[object, list[str]] = {}
    for name in loop.statements:
        long = [other for other in free_loops(plan, name, plan.depth(loop) + 1) if not is_short(plan, other)]
        found.setdefault(long[-1] if len(long) >= rank else name, []).append(name)
    return list(found.values())


def _points(plan: Plan, loop: Loop, rank: int) -> dict[str, list[Expr]]:
    """A statement that sets a scalar is where one beside it sets the grid."""
    points = {}
    for body in _bodies(plan, loop, rank):
        own = {name: _coordinates(plan, plan.statement(name), rank) for name in body}
        arrays = plan.nest.program.arrays
        lasting = [
            name
            for name in body
            if any(
                arrays[t.array].shape or not _is_scalar(plan, t.array, name)
                for t in plan.statement(name).targets
            )
        ]
        for name in body:
            shared = own[lasting[-1]] if lasting and name not in lasting else own[name]
            known = {*plan.statement(name).iterators, *plan.nest.program.sizes}
            points[name] = shared if all(index.variables <= known for index in shared) else own[name]
    return points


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
        if (
            len(chosen) == rank
            and all(
                isinstance(atom, Var) or atom.variables.isdisjoint(statement.iterators)
                for i in chosen
                for atom in linear(i).terms
            )
            and all(map(can_be_spelled, chosen))
        ):
            return chosen
    return []


def _tile_sizes(
    plan: Plan, statements: Sequence[Statement], grid: Sequence[int], cores: int, cuts_rows: bool, layers: int
) -> tuple[list[int], bool]:
    """Sizes for the leading axes, and whether the tiles along the second must run in a pipeline.

    The points of a tile at one step stay in the core's own cache, and a wave has a few tiles for each core.
    """
    rank = len(grid)
    arrays = {
        e.array: e.dtype.itemsize
        for s in statements
        for e in references(s)
        if len(e.indices) >= rank and not _is_scalar(plan, e.array, s.name)
    }
    parts = {_plane_and_field(e, rank) for s in statements for e in references(s) if e.array in arrays}
    fields = len({field for _, field in parts}) or 1
    point_bytes = layers * max(sum(arrays.values()), len(parts) * max(arrays.values(), default=8))
    height, tasks = grid[0] // layers, TASKS_PER_CORE * cores if cores > 1 else 1
    if rank == 1:
        width = min(plan.target.l1_bytes * 2 // 3 // point_bytes, max(height // tasks, SHORTEST_ROW * 4))
        return [plan.choose(DIAMOND_WIDTH, _even(width))], False
    points = plan.target.l2_bytes * 5 // 8 // point_bytes // prod(grid[2:])
    if not cuts_rows:
        rows = min(points // grid[1], height // tasks)
        return [plan.choose(DIAMOND_WIDTH, _even(max(rows, FEWEST_ROWS)))], False
    longest = (
        ROW_BYTES // max(arrays.values(), default=8) // fields if rank == 2 else max(points // FEWEST_ROWS, 8)
    )
    columns = longest if rank == 2 else min(longest, grid[1])
    rows = _even(max(min(points // min(columns, grid[1]), height // tasks), FEWEST_ROWS))
    is_pipelined = bool(plan.choose("pipelined tiles", int(height // rows < cores > 1)))
    if is_pipelined:
        shortest = SHORTEST_ROW if rank == 2 else 4
        columns = min(columns, max(grid[1] * max(height // rows, 1) // tasks, shortest))
    return [plan.choose(DIAMOND_WIDTH, rows), plan.choose("tile width", _even(columns))], is_pipelined


def _plane_and_field(element: Load, rank: int) -> tuple[tuple[Expr, ...], tuple[Expr, ...]]:
    """The subscripts before and after those of the grid, as in `G[t % 2, y, x, 3]`."""
    stop = len(element.indices)
    while stop > rank and not element.indices[stop - 1].variables:
        stop -= 1
    return element.indices[: stop - rank], element.indices[stop:]


def _even(size: int) -> int:
    """A size with many factors of two, so that skews divide it and the loops' bounds stay simple."""
    return max(size // 8 * 8 if size > 32 else size // 4 * 4, 4)
