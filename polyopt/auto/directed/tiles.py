"""Tiles of the outermost permutable bands, of the sizes that the user gives, and wavefronts of them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import takewhile
from operator import add

import islpy as isl

from polyopt.auto.analysis.skews import distances, least_skew
from polyopt.auto.analysis.strides import iterators, position, references
from polyopt.auto.directed.order import ordered_pairs
from polyopt.auto.directions import Diamonds, Directions
from polyopt.auto.plan import Plan
from polyopt.auto.structure.bands import can_be_spelled, reordered
from polyopt.auto.structure.interchange import perfect_chain
from polyopt.model.expr import Expr
from polyopt.model.polyhedra.affine import order_map
from polyopt.model.program import fresh_name
from polyopt.model.tree import Loop, Node

USUAL_SIZE, USUAL_RATIO = 32, 8
LARGEST_SIZE = 4096


@dataclass(frozen=True)
class Face:
    """A family of hyperplanes that no dependence crosses backwards."""

    name: str
    values: Mapping[str, Expr]
    is_parallel: bool = False

    def divided(self, name: str, size: int) -> Face:
        return Face(
            name, {statement: value // size for statement, value in self.values.items()}, self.is_parallel
        )


def band(plan: Plan, loop: Loop) -> list[Face]:
    """The loops from this one inwards that may run in any order."""
    pairs = ordered_pairs(plan, loop.statements, plan.nest.outer_loops(loop))

    def crosses(member: Loop, sign: int) -> bool:
        return not all(
            each.is_disjoint(order_map(member.time(a), member.time(b), sign))
            for (a, b), each in pairs.items()
        )

    faces = []
    for member in takewhile(lambda each: not crosses(each, -1), perfect_chain(loop)):
        sign = -1 if member.descending else 1
        values = {each.name: position(plan, member, each) * sign for each in plan.statements(loop)}
        faces.append(Face(member.name, values, not crosses(member, 1)))
    return list(takewhile(lambda face: all(map(can_be_spelled, face.values.values())), faces))


def tile(plan: Plan, loop: Loop, faces: list[Face], directions: Directions, has_threads: bool) -> list[Loop]:
    """Returns the loops over tiles. The threads get those of a wavefront."""
    diamond = _diamond(plan, loop, faces, directions.diamonds)
    faces = [*diamond, *faces[len(diamond) :]]
    depths = directions.tiled_depths or range(len(faces))
    if not (faces := faces[depths.start : depths.stop]):
        return []
    sizes, ratios = _sizes(plan, loop, faces, directions)
    levels = [[face.divided(f"{face.name}_tile", size) for face, size in zip(faces, sizes, strict=True)]]
    shown = " x ".join(map(str, sizes))
    if directions.has_second_level:
        larger = [size * ratio for size, ratio in zip(sizes, ratios, strict=True)]
        levels.insert(
            0, [face.divided(f"{face.name}_block", n) for face, n in zip(faces, larger, strict=True)]
        )
        shown += f", in blocks of {' x '.join(map(str, larger))}"
    is_wavefront = has_threads and directions.has_wavefronts and not any(face.is_parallel for face in faces)
    summed = len(faces) if directions.collapses else max(min(len(diamond), len(faces)), 2)
    if is_wavefront := is_wavefront and len(faces) > 1:
        levels[0][0] = _wave(levels[0][:summed])
    made = _put_round(plan, loop, [face for level in levels for face in level])
    if not made:
        plan.warn(f"the loops {', '.join(face.name for face in faces)} could not be tiled")
        return []
    kind = "diamond tiles" if diamond else "tiles"
    plan.explain(f"{', '.join(loop.statements)}: {kind} of {shown}{', in wavefronts' * is_wavefront}")
    if is_wavefront and (tasks := list(filter(None, made[1:summed]))):
        plan.parallel(*tasks)
    return list(filter(None, made))


def make_wavefront(plan: Plan, loop: Loop, faces: list[Face]) -> bool:
    """Of single iterations, where nothing is tiled."""
    wave = _wave(faces[:2])
    new = Loop(_free_name(plan, loop, wave.name), _positions(plan, wave), loop.body)
    return bool(reordered(plan, loop, new))


def _wave(faces: Sequence[Face]) -> Face:
    return Face(
        "wave", {name: reduce(add, (face.values[name] for face in faces)) for name in faces[0].values}
    )


def _positions(plan: Plan, face: Face) -> dict[str, isl.PwAff]:
    return {name: plan.statement(name).scope.value(value) for name, value in face.values.items()}


def _free_name(plan: Plan, loop: Loop, name: str) -> str:
    paths = (plan.nest.paths[statement] for statement in loop.statements)
    return fresh_name(name, plan.nest.program.names | {each.name for path in paths for each in path})


def _put_round(plan: Plan, loop: Loop, faces: Sequence[Face]) -> list[Loop | None]:
    """The new loops. One that would have a single iteration is None."""
    names = [_free_name(plan, loop, face.name) for face in faces]
    new: Node = loop
    for name, face in reversed(list(zip(names, faces, strict=True))):
        new = Loop(name, _positions(plan, face), new)
    made = {each.name: each for each in reordered(plan, loop, new)}
    return [made.get(name) for name in names] if made else []


def _diamond(plan: Plan, loop: Loop, faces: list[Face], diamonds: Diamonds) -> list[Face]:
    """Faces that add up to a multiple of time, so that a whole row of tiles can start at once."""
    if diamonds is Diamonds.NONE or len(faces) < 2 or any(face.is_parallel for face in faces):
        return []
    time = faces[0].values
    if any(value.variables != set(plan.statement(name).iterators[:1]) for name, value in time.items()):
        return []
    for count in range(len(faces) if diamonds is Diamonds.ALL else 2, 1, -1):
        space = _wave(faces[1:count]).values
        deltas = distances(plan, loop, {name: [time[name], space[name]] for name in time})
        if found := least_skew(deltas, loop.statements, sign=-1, least=1):
            skew, shifts = found
            values = {name: time[name] * skew - space[name] + shifts[name] for name in time}
            return [Face("diamond", values), *faces[1:count]]
    return []


def _sizes(plan: Plan, loop: Loop, faces: list[Face], directions: Directions) -> tuple[list[int], list[int]]:
    count, given = len(faces), list(directions.tile_sizes)
    if directions.fits_cache:
        return _fitted(plan, loop, count), [USUAL_RATIO] * count
    if 0 < len(given) < count * (1 + directions.has_second_level):
        missing = f"size is {USUAL_SIZE}" if len(given) < count else f"ratio is {USUAL_RATIO}"
        plan.warn(f"tile.sizes has too few numbers for a band of {count} loops; each further {missing}")
    ratios = given[count : 2 * count] if len(given) >= 2 * count else [USUAL_RATIO] * count
    return [*given, *[USUAL_SIZE] * count][:count], ratios


def _fitted(plan: Plan, loop: Loop, count: int) -> list[int]:
    """The largest cube, with a power of two for its side, whose data fit the second cache."""
    members = perfect_chain(loop)[:count]
    ranks: dict[str, tuple[int, int]] = {}
    for statement in plan.statements(loop):
        moved = {iterators(plan, statement.name).get(member) for member in members}
        for element in references(statement):
            rank = sum(not index.variables.isdisjoint(moved) for index in element.indices)
            ranks[element.array] = max(ranks.get(element.array, (0, 0)), (rank, element.dtype.itemsize))
    side = LARGEST_SIZE
    while side > 2 and sum(side**rank * size for rank, size in ranks.values()) > plan.target.l2_bytes:
        side //= 2
    return [side] * count
