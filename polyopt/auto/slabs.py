"""Passes over one array that reduce it along any axes and then use the result, as a softmax or a norm does.

A *slab* is what belongs to one result, or to a strip of neighbouring results. The passes run slab by slab,
so the results of the reductions take little room, and later passes find the slab in the cache.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby

from polyopt.auto.analysis.strides import is_short, references, users
from polyopt.auto.nest_walk import optimise_region
from polyopt.auto.normalise.names import keeps_errors
from polyopt.auto.plan import Plan, Threads
from polyopt.auto.strategy import Region
from polyopt.model import tree
from polyopt.model.expr import TRUE, Const, Var
from polyopt.model.polyhedra.affine import isl_name
from polyopt.model.program import Role
from polyopt.model.statement import Statement
from polyopt.model.tree import Loop, Node

FEW_ITEMS = 96  # of each result; with more, all the results together are small beside the array
STRIP_BYTES, NARROWEST_STRIP = 64 * 1024, 256
MOST_SHARE = 1 / 16  # of the array, for the slabs that the threads keep
LONG_ROW = 768  # items
TYPICAL_EXTENT = 1000

Axes = dict[str, int]  # the axis of the array that each iterator of a statement runs along


@dataclass(frozen=True)
class Passes:
    """Neighbouring nests, whose reductions all keep the same axes. Axes are numbered as in `loops`."""

    axes: dict[str, Axes]  # by statement, in the order printed
    kept: tuple[int, ...]
    loops: tuple[Loop, ...]  # of a statement that has them all, in the order of the array's elements
    whole: tuple[str, ...]  # the temporaries that have an element for each of the array's
    is_collapsed: bool  # whether the last axis stands for several of the source's

    @property
    def reduced(self) -> list[int]:
        return [axis for axis in range(len(self.loops)) if axis not in self.kept]


def run_in_slabs(plan: Plan) -> None:
    if plan.options.fuse:
        for passes in list(_find_passes(plan)):
            plan.all_or_nothing(_in_slabs, plan, passes)


def _find_passes(plan: Plan) -> Iterator[Passes]:
    def is_plain(item: Node) -> bool:
        return all(_is_plain(plan, statement) for statement in plan.statements(item))

    for plain, run in groupby(tree.items(plan.nest.order), is_plain):
        items = list(run) if plain else []
        while items:
            found = (_passes(plan, items[:count]) for count in range(len(items), 0, -1))
            passes = next(filter(None, found), None)
            yield from [passes] if passes else []
            items = [item for item in items[1:] if not passes or item.statements[0] not in passes.axes]


def _is_plain(plan: Plan, statement: Statement) -> bool:
    """Whether its loops are the source's, and its subscripts are their variables."""
    path = plan.nest.paths[statement.name]
    if len(statement.targets) != 1 or statement.name in plan.finished | plan.nest.rare:
        return False
    indices = (index for element in references(statement) for index in element.indices)
    return tuple(loop.name for loop in path) == statement.iterators and all(
        isinstance(index, Const) or (isinstance(index, Var) and index.name in statement.iterators)
        for index in indices
    )


def _passes(plan: Plan, items: list[Node]) -> Passes | None:
    statements = [statement for item in items for statement in plan.statements(item)]
    arrays, rank = plan.nest.program.arrays, max(len(each.iterators) for each in statements)
    sums = [each for each in statements if each.reduction and each.targets[0].variables != {*each.iterators}]
    if not sums or any(len(each.iterators) < rank for each in sums) or len(statements[-1].iterators) < rank:
        return None
    first = sums[0]
    element = next((x for x in references(first) if len(x.variables) == rank), None)
    if element is None or statements[-1] in sums:
        return None
    order = [index.name for index in element.indices if isinstance(index, Var)]
    order = order[::-1] if arrays[element.array].contiguous_axis == 0 else order
    axes = _match_axes(statements, first, {name: n for n, name in enumerate(order)})
    if axes is None or len(order) != rank:
        return None
    kept = {axes[first.name][name] for name in first.targets[0].variables}
    for statement in statements:
        target = {axes[statement.name][name] for name in statement.targets[0].variables}
        if target != kept and (len(target) < rank or statement in sums):
            return None
    if sums[-1].targets[0].array not in {
        a for each in statements[statements.index(sums[-1]) + 1 :] for a in each.arrays_read
    }:
        return None
    loops = dict(zip(first.iterators, plan.nest.paths[first.name], strict=True))
    whole = (s.targets[0].array for s in statements if len(s.targets[0].variables) == rank)
    own = (
        a for a in whole if arrays[a].role is Role.TEMPORARY and all(u in statements for u in users(plan, a))
    )
    own = (a for a in own if len({plan.nest.paths[user.name] for user in users(plan, a)}) > 1)
    is_collapsed = any(isinstance(index, Const) for index in element.indices[-2:-1])
    in_order = tuple(loops[name] for name in order)
    return Passes(axes, tuple(sorted(kept)), in_order, tuple(dict.fromkeys(own)), is_collapsed)


def _match_axes(statements: list[Statement], first: Statement, axes: Axes) -> dict[str, Axes] | None:
    """Iterators that subscript one axis of an array belong together. None if some have no axis, or two."""
    found = {each.name: dict(axes) if each is first else {} for each in statements}
    of_arrays: dict[tuple[str, int], int] = {}
    for statement in (*statements, *reversed(statements)) * 2:
        own = found[statement.name]
        for element in references(statement):
            for n, index in enumerate(element.indices):
                if isinstance(index, Var):
                    axis = own.get(index.name, of_arrays.get((element.array, n)))
                    if axis is not None and of_arrays.setdefault((element.array, n), axis) != axis:
                        return None
                    own.update({} if axis is None else {index.name: axis})
    is_whole = all(len(set(found[each.name].values())) == len(each.iterators) for each in statements)
    return found if is_whole else None


def _in_slabs(plan: Plan, passes: Passes) -> bool:
    def count(axes: Iterable[int]) -> int:
        return math.prod(
            plan.extent(passes.loops[n]) or plan.typical(passes.loops[n]) or TYPICAL_EXTENT for n in axes
        )

    # Vectors run along the last long axis, and any short ones behind it stay inside.
    last = max((n for n, loop in enumerate(passes.loops) if not is_short(plan, loop)), default=-1)
    first_reduced = passes.reduced[0]
    is_in_order = all(axis < first_reduced for axis in passes.kept)  # plain fusion then makes the slabs
    if last < first_reduced or (is_in_order and not passes.whole):
        return False
    items, itemsize = count(passes.reduced), plan.statements(passes.loops[-1])[0].targets[0].dtype.itemsize
    outer, width = [axis for axis in passes.kept if axis < last and plan.extent(passes.loops[axis]) != 1], 0
    is_known = all(plan.extent(passes.loops[n]) or plan.typical(passes.loops[n]) for n in passes.reduced)
    # Results with several axes are likely to be many. Those of a table may be too few for the threads.
    has_many_results = items <= FEW_ITEMS if is_known else len(passes.kept) > 1 or passes.is_collapsed
    if last in passes.kept and has_many_results and plan.options.tile:
        width = 1 << max(STRIP_BYTES // (items * itemsize), NARROWEST_STRIP).bit_length() - 1
        # Each thread keeps a few results for each place in its strip.
        room = count(range(len(passes.loops))) * MOST_SHARE / (4 * plan.cores)
        while width > NARROWEST_STRIP and width > min(room, 4 * NARROWEST_STRIP):
            width //= 2
        width = plan.choose("slab strip", width)
    elif last in passes.kept:
        outer = [axis for axis in outer if axis < first_reduced]
    if is_in_order and items <= LONG_ROW:
        return False
    slabs = count(outer) * (-(-count([last]) // width) if width else 1)
    is_moved = bool(width) or any(axis > first_reduced for axis in outer)
    if is_moved and not width and slabs < 2 * plan.cores:
        is_moved, slabs = False, 1
    size = count(range(len(passes.loops))) * itemsize // slabs
    # A class of sizes is wide, so the count of slabs may be several times less than it is now.
    if 4 * plan.cores > slabs * MOST_SHARE or size > plan.target.l2_bytes // 2:
        for array in reversed(passes.whole):
            _drop_storage(plan, array)
    if is_moved:
        plan.all_or_nothing(_fuse, plan, passes, outer, last, width)
    return True


def _drop_storage(plan: Plan, array: str) -> None:
    """Keep a temporary in the elements that its values end in, or else compute them again."""
    last = users(plan, array)[-1]
    (target,), reads = last.targets, [x for x in references(last) if x.array == array]
    if len(set(reads)) == 1 and plan.nest.program.arrays[target.array].role is not Role.TEMPORARY:
        source, place = (
            ", ".join(
                isl_name(i.name) if isinstance(i, Var) else str(getattr(i, "value", 0)) for i in x.indices
            )
            for x in (reads[0], target)
        )
        if last.guard == TRUE and plan.layout(
            array, f"{{ [{source}] -> {isl_name(target.array)}[{place}] }}"
        ):
            plan.explain(f"{array} is kept in {target.array}, which takes its place later")
            return
    if keeps_errors(plan, array) and plan.inline(array):
        plan.explain(f"{array} is computed again, since it would take as much memory as the input")


def _fuse(plan: Plan, passes: Passes, outer: list[int], last: int, width: int) -> bool:
    names = [name for name in passes.axes if name in plan.nest.paths]
    times = []
    for number, name in enumerate(names):
        own = {axis: isl_name(iterator) for iterator, axis in passes.axes[name].items()}
        shared = [f"slab{n} = {own[axis]}" for n, axis in enumerate(outer)]
        shared += [f"strip = floor({own[last]} / {width})"] if width else []
        inner = [own[axis] for axis in sorted(own) if axis not in outer]
        inner += ["0"] * (len(passes.loops) - len(outer) - len(inner))
        iterators = ", ".join(map(isl_name, plan.statement(name).iterators))
        times.append(f"{isl_name(name)}[{iterators}] -> [{', '.join([*shared, str(number), *inner])}]")
    if not plan.affine(f"{{ {'; '.join(times)} }}"):
        return False
    loops = plan.nest.paths[names[0]][: len(outer) + bool(width)]
    if not loops or set(loops[-1].statements) != set(names):
        return False
    plan.explain(f"{names[0]} to {names[-1]} run slab by slab, so that little passes between them")
    optimise_region(plan, Region(plan.inside(loops[-1]), Threads.TAKEN))
    if plan.options.threads:
        plan.parallel(*loops)
    plan.finished.update(plan.loop(loops[0]).statements)
    return True
