"""Which axes of a temporary can wrap round, because few elements along them are live at once."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce

import islpy as isl

from polyopt.model.budgets.work import OverBudget, budget
from polyopt.model.expr import Checked, Const, Expr
from polyopt.model.polyhedra.affine import IN, OUT, SET, context_for, tuple_map
from polyopt.model.statement import Access
from polyopt.model.tree import Loop, LoopKind, items, shared_loops

OPERATIONS = 300_000
SMALL_EXTENT = 16  # wrapping subscripts cost more than an axis this short could save


@dataclass
class Uses:
    """All accesses to one temporary, by statement, with the statements in the order printed."""

    elements: dict[str, isl.Map] = field(default_factory=dict)
    paths: dict[str, tuple[Loop, ...]] = field(default_factory=dict)
    checked_axes: set[int] = field(default_factory=set)

    def add(self, statement: str, path: tuple[Loop, ...], access: Access, context: isl.Set) -> None:
        relation = access.relation.intersect_params(context_for(access.relation, context))
        known = self.elements.get(statement)
        self.elements[statement] = relation if known is None else known.union(relation).coalesce()
        self.paths[statement] = path
        indices = access.reference.indices if access.reference else ()
        self.checked_axes |= {n for n, index in enumerate(indices) if isinstance(index, Checked)}

    def of(self, statements: Container[str]) -> Uses:
        paths = {name: path for name, path in self.paths.items() if name in statements}
        return Uses({name: self.elements[name] for name in paths}, paths, self.checked_axes)


def touched_by_iteration(uses: Uses, loops: Sequence[Loop]) -> isl.Map:
    """The map from the values of `loops` to the elements that are touched there."""
    maps = (
        elements.apply_domain(tuple_map(elements.domain(), (loop.positions[name] for loop in loops)))
        for name, elements in uses.elements.items()
    )
    return reduce(isl.Map.union, maps).coalesce()


def foldings(uses: Uses, private: tuple[Loop, ...], extents: Mapping[int, Expr]) -> dict[int, int]:
    """A modulus for each of the axes in `extents` that a smaller one can hold.

    Two elements need different cells if they belong to one iteration of the `private` loops and each is
    touched no later than the other is. A modulus above their greatest distance on an axis keeps them apart.
    """
    extents = {axis: e for axis, e in extents.items() if not isinstance(e, Const) or e.value > SMALL_EXTENT}
    # An intrinsic takes its operands by constant strides.
    if not extents or any(loop.intrinsic for path in uses.paths.values() for loop in path):
        return {}
    try:
        with budget(OPERATIONS):
            # What passes from one nest to the next is cheap to find, and usually settles it.
            for elements in _handed_on(uses):
                extents = {axis: extents[axis] for axis in _moduli(elements, extents)}
            return _moduli(_live_together(uses, private), extents) if extents else {}
    except OverBudget:
        return {}


def _moduli(together: isl.Map, extents: Mapping[int, Expr]) -> dict[int, int]:
    """One piece at a time, simplest first: a piece that spans an axis spares the work on all the others."""
    moduli = dict.fromkeys(extents, 1)
    for piece in sorted(together.get_basic_maps(), key=lambda piece: piece.dim(isl.dim_type.div)):
        pairs = isl.Set.from_basic_set(piece.wrap())
        space = isl.LocalSpace.from_space(pairs.get_space())
        for axis in list(moduli):
            first, second = (isl.Aff.var_on_domain(space, SET, n) for n in (axis, piece.dim(IN) + axis))
            most, extent = pairs.max_val(second.sub(first)), extents[axis]
            if most.is_int():
                moduli[axis] = max(moduli[axis], most.to_python() + 1)
            if most.is_infty() or (isinstance(extent, Const) and moduli[axis] >= extent.value):
                del moduli[axis]
    return moduli


def _handed_on(uses: Uses) -> list[isl.Map]:
    """The pairs of elements that the first nest and the last both touch, in one iteration of their loops."""
    first, *_, last = [*uses.paths, *uses.paths]
    shared = shared_loops(uses.paths[first], uses.paths[last])
    if len(uses.paths[first]) == len(uses.paths[last]) == len(shared):
        return []
    ends = [touched_by_iteration(Uses({name: uses.elements[name]}), shared) for name in (first, last)]
    both = ends[0].intersect(ends[1])
    return [both.reverse().apply_range(both)]


def _live_together(uses: Uses, private: tuple[Loop, ...]) -> isl.Map:
    times = {name: _time(name, uses, len(private)) for name in uses.elements}
    length = max(time.dim(OUT) for time in times.values())
    when = reduce(
        isl.Map.union,
        (_padded(times[name], length).apply_domain(elements) for name, elements in uses.elements.items()),
    ).coalesce()
    no_later = isl.Map.lex_le(when.get_space().range())
    for n in range(len(private)):
        no_later = no_later.equate(IN, n, OUT, n)
    starts_first = when.apply_range(no_later).apply_range(when.reverse()).coalesce()
    return starts_first.intersect(starts_first.reverse())


def _time(name: str, uses: Uses, private: int) -> isl.Map:
    """When each instance runs. All that is inside a parallel or vector loop happens at one time."""
    path = uses.paths[name]
    instances = uses.elements[name].domain()
    time = tuple_map(instances, (loop.positions[name] for loop in path[:private]))
    for depth in range(private, len(path) + 1):
        time = _followed_by(time, _place(name, uses, depth))
        if depth == len(path) or path[depth].kind in (LoopKind.PARALLEL, LoopKind.VECTOR):
            break
        time = time.flat_range_product(isl.Map.from_pw_aff(path[depth].time(name)))
    return time


def _place(name: str, uses: Uses, depth: int) -> int:
    """A number that orders the siblings at `depth` on the way to a statement."""
    path = uses.paths[name]
    if depth:
        return next(n for n, item in enumerate(items(path[depth - 1].body)) if name in item.statements)
    together = path[0].statements if path else (name,)
    return next(n for n, user in enumerate(uses.paths) if user in together)


def _followed_by(time: isl.Map, value: int) -> isl.Map:
    return time.add_dims(OUT, 1).fix_val(OUT, time.dim(OUT), isl.Val(value))


def _padded(time: isl.Map, length: int) -> isl.Map:
    return reduce(_followed_by, [0] * (length - time.dim(OUT)), time)
