"""Padding: a loop gains iterations that change nothing that the program can see.

An added instance either writes only elements that no real instance touches, which then live in a buffer, or
adds a neutral item to a reduction. So every real read sees the value that it saw before.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import islpy as isl

from polyopt.errors import IllegalTransform, ScheduleError
from polyopt.model import tree
from polyopt.model.analysis.expansion import loop_values
from polyopt.model.body import run_of
from polyopt.model.expr import FALSE, TRUE, Const, Expr, Var, const, loads, may_fault, select
from polyopt.model.polyhedra.affine import IN, OUT, set_expr, tuple_map
from polyopt.model.polyhedra.lexopt import as_function, extreme
from polyopt.model.program import Array, Role, fresh_name
from polyopt.model.statement import Access, Statement
from polyopt.model.tree import Loop
from polyopt.schedule.arguments import integer
from polyopt.schedule.data.cache import LOAD, STORE, cached
from polyopt.schedule.data.identities import masked, neutral_fills
from polyopt.schedule.data.patterns import text_of
from polyopt.schedule.data.staging import (
    Place,
    buffer_name,
    domain_of,
    iteration_map,
    rebuilt,
    require_rewritable,
    tidied,
    united,
    users_of,
)
from polyopt.schedule.handles import LoopRef, Loops, with_new_loops
from polyopt.schedule.names import find_loop
from polyopt.schedule.nest import Nest


def pad(nest: Nest, loop: LoopRef, multiple: int) -> tuple[Nest, Loops]:
    """Round the extent of `loop` up to a multiple, and keep it so.

    Operands that the added iterations would overrun are staged as `A_pad`, round the whole nest, by the
    statements `A_pad_load`, `A_pad_fill` and `A_pad_store`. On a reduction's axis the fill makes each added
    item neutral; where no fill can, the item is replaced by the identity. `pad("k", 4)`:

        for k in range(6):            for k in range(6):
            s += A[k]          ->         A_pad[k] = A[k]
                                      for k in range(6, 8):
                                          A_pad[k] = 0.0
                                      for k in range(8):
                                          s += A_pad[k]
    """
    found = find_loop(nest, loop)
    require_rewritable(nest, Place(nest, (found,)).statements)
    domains = _padded_domains(nest, found, integer(multiple, "the multiple", least=1))
    if not domains:
        return nest, ()
    before, padding = nest, _Padding(nest, found, domains)
    names = {}
    for array in padding.overrun:
        names[array] = array
        if padding.needs_copy(array):
            names[array] = buffer_name(nest, None, f"{array}_pad", (LOAD, STORE))
            users = users_of((nest.program.by_name[name] for name in padding.neighbours), array)
            require_rewritable(nest, users)
            nest = cached(Place(nest, ()), nest.program.arrays[array], users, names[array])
    return with_new_loops(before, padding.applied(nest, names))


def _padded_domains(nest: Nest, loop: Loop, multiple: int) -> dict[str, isl.Set]:
    """The new domain of each statement that grows. An added iteration runs what the last real one does."""
    path = (*nest.outer_loops(loop), loop)
    statements = Place(nest, path).statements
    times = united(iteration_map(statement, path).range() for statement in statements)
    values = isl.Map.from_range(times).move_dims(IN, 0, OUT, 0, len(path) - 1)
    if values.is_empty():
        return {}
    first, last = (as_function(extreme(values, greatest)).get_pw_aff(0) for greatest in (False, True))
    if not _between(first, last).is_equal(values):
        raise ScheduleError(
            f"the values of the loop {loop.name!r} have gaps; split it, and pad the inner loop"
        )
    factor = isl.Val(str(multiple))
    whole_groups = last.sub(first).scale_down_val(factor).floor().scale_val(factor)
    end = first.add(whole_groups).add_constant_val(factor.sub(isl.Val("1"))).coalesce()
    # From the values of the loops in the last real iteration to those in each iteration of the padded loop.
    repeats = (
        extreme(values, greatest=True).domain_map().apply_range(_between(first, end).domain_map().reverse())
    )
    repeats = repeats.flatten_domain().flatten_range()
    domains = {}
    for statement in statements:
        domain = _grown(statement, nest.paths[statement.name], repeats, times)
        if domain is None:
            raise ScheduleError(
                f"the loop {loop.name!r} cannot be extended for {statement.name}; "
                "pad before the step that made it"
            )
        if not domain.is_subset(statement.domain):
            domains[statement.name] = domain
    return domains


def _between(first: isl.PwAff, last: isl.PwAff) -> isl.Map:
    upwards = isl.Map.from_pw_aff(first).apply_range(isl.Map("{ [x] -> [y] : y >= x }"))
    return upwards.intersect(isl.Map.from_pw_aff(last).apply_range(isl.Map("{ [x] -> [y] : y <= x }")))


def _grown(statement: Statement, path: Sequence[Loop], repeats: isl.Map, real: isl.Set) -> isl.Set | None:
    """None if the loops' values at an added iteration do not stand for exactly one new instance."""
    times = iteration_map(statement, path).range()
    inner = isl.Space.alloc(isl.DEFAULT_CONTEXT, 0, *[len(path) - repeats.dim(IN)] * 2)
    added = times.apply(repeats.subtract_range(real).flat_product(isl.Map.identity(inner)))
    alike = times.apply(repeats.flat_product(isl.Map.identity(inner)))
    wanted = alike if alike.is_equal(times.union(added)) else times.union(added)
    for space in statement.scope.universe(), isl.Set.from_basic_set(statement.domain.affine_hull()):
        placed = tuple_map(space, (loop.positions[statement.name] for loop in path)).intersect_range(wanted)
        if placed.is_injective() and placed.range().is_equal(wanted):
            return domain_of(statement.name, statement.iterators, tidied(placed.domain()))
    return None


def _elements(accesses: Iterable[Access]) -> dict[str, isl.Set]:
    found: dict[str, isl.Set] = {}
    for access in accesses:
        elements = access.relation.range()
        found[access.array] = found[access.array].union(elements) if access.array in found else elements
    return found


class _Padding:
    """What the added instances touch, and how each statement must change for them to be harmless."""

    def __init__(self, nest: Nest, loop: Loop, domains: Mapping[str, isl.Set]) -> None:
        self._nest, self._loop, self._domains = nest, loop, domains
        by_name = nest.program.by_name
        self.neighbours = nest.paths[loop.statements[0]][0].statements
        self._real = _elements(access for name in self.neighbours for access in by_name[name].accesses)
        self._fills: dict[str, Const] = {}
        self._masked: set[str] = set()  # reductions whose added items are replaced by the identity
        added = [self._added(by_name[name]) for name in domains]
        self._written = _elements(a for statement in added for a in statement.accesses if a.is_write)
        for statement in added:
            self._make_harmless(statement)
        self._additions = [self._added(self._extended(by_name[name])) for name in domains]
        touched = _elements(access for statement in self._additions for access in statement.accesses)
        beyond = {array: self._not_real(array, elements) for array, elements in touched.items()}
        self.overrun = {array: elements for array, elements in beyond.items() if not elements.is_empty()}

    def _added(self, statement: Statement) -> Statement:
        real = self._nest.program.domains[statement.name]
        return replace(statement, domain=self._domains[statement.name].subtract(real))

    def _not_real(self, array: str, elements: isl.Set) -> isl.Set:
        return elements.subtract(self._real[array]) if array in self._real else elements

    def _is_new(self, access: Access) -> bool:
        return access.exact and access.relation.range().is_subset(
            self._not_real(access.array, access.relation.range())
        )

    def _make_harmless(self, added: Statement) -> None:
        clashes = [access for access in added.accesses if access.is_write and not self._is_new(access)]
        if not clashes:
            return
        if added.reduction is None or run_of(added) or may_fault(*added.targets):
            assert clashes[0].reference is not None
            if run_of(added):
                written, why = clashes[0].array, "data decides how it runs"
            else:
                written = text_of(clashes[0].reference)
                why = "that is not a reduction" if added.reduction is None else "its subscript is not affine"
            raise IllegalTransform(
                f"pad: the iterations added to {self._loop.name!r} cannot be made neutral: in them "
                f"{added.name} would write {written}, "
                f"which real iterations use, and {why}"
            )
        stale = {a.reference for a in added.accesses if a.array in self._written or not self._is_new(a)}
        fillable = [load for load in loads(*added.values) if load not in stale]
        fills = neutral_fills(added, fillable, self._fills, self._nest.strict_fp)
        if fills is None:
            self._masked.add(added.name)
        self._fills |= fills or {}

    def _extended(self, statement: Statement) -> Statement:
        domain = self._domains[statement.name]
        is_real = set_expr(statement.domain.gist(domain), list(map(Var, statement.iterators)))
        if statement.name in self._masked:
            statement = replace(statement, values=masked(statement, is_real))
        elif may_fault(*statement.values):
            values = (select(is_real, value, const(0, value.dtype)) for value in statement.values)
            statement = replace(statement, values=tuple(values))
        if statement.guard != TRUE:
            statement = replace(statement, guard=select(is_real, statement.guard, FALSE))
        return replace(statement, domain=domain, pinned=True)

    def needs_copy(self, array: str) -> bool:
        """A temporary simply grows, unless another nest has a use for the elements that it would grow by."""
        program = self._nest.program
        if program.arrays[array].role is not Role.TEMPORARY:
            return True
        accesses = (access for statement in program.statements for access in statement.accesses)
        return not _elements(a for a in accesses if a.array == array)[array].is_disjoint(self.overrun[array])

    def applied(self, nest: Nest, names: Mapping[str, str]) -> Nest:
        """`nest` is the original, but that each overrun array goes by its name in `names`."""
        program, ordered = nest.program, nest
        extended = {name: self._extended(program.by_name[name]) for name in self._domains}
        arrays = {old: program.arrays[new] for old, new in names.items()}
        fills = []
        for old, array in arrays.items():
            place = Place(ordered, ordered.paths[self._loop.statements[0]][: self._private_depth(old, array)])
            if fill := self._fill(place, old, array):
                fills.append(fill)
                order = place.surrounding(self._domains, fill[1], None, fill[:1])
                ordered = replace(ordered, order=order)
        unbounded = (replace(array, shape=(), expanded=array.rank) for array in arrays.values())
        program = rebuilt(nest, ordered.order, [*extended.values(), *(fill for fill, _ in fills)], unbounded)
        # A masked statement mentions its state once more, but is the same reduction.
        statements = tuple(extended.get(statement.name, statement) for statement in program.statements)
        nest = nest.with_program(replace(program, statements=statements))
        return replace(nest, copies=nest.copies | {fill.name for fill, _ in fills})

    def _private_depth(self, old: str, array: Array) -> int:
        """How many loops round the padded one have a buffer for each iteration. It is filled inside them."""
        nest, depth = self._nest, 0
        users = users_of(nest.program.statements, old) if array.name == old else []
        shared = tree.shared_loops(nest.outer_loops(self._loop), *(nest.paths[user.name] for user in users))
        for depth, loop in enumerate(shared[: array.expanded] if users else (), 1):
            uses = ((user, load) for user in users for load in loads(*user.expressions) if load.array == old)
            if any((load.indices[depth - 1],) != loop_values(user, [loop]) for user, load in uses):
                return depth - 1
        return depth

    def _fill(self, place: Place, old: str, array: Array) -> tuple[Statement, tree.Node] | None:
        """The statement that sets the new elements which an added instance reads before any writes them."""
        unwritten = self.overrun[old]
        needed = isl.Set.empty(unwritten.get_space())
        subscripts: tuple[Expr, ...] = ()
        for statement in self._additions:
            for access in statement.accesses:
                if access.array == old and access.is_write:
                    unwritten = unwritten.subtract(access.relation.range())
                elif access.array == old and access.reference is not None:
                    needed = needed.union(access.relation.range().intersect(unwritten))
                    subscripts = access.reference.indices
        if needed.is_empty():
            return None
        name = fresh_name(f"{array.name}_fill", place.nest.program.names)
        own = list(enumerate(subscripts))[len(place.loops) :]
        iterators = place.iterators([i.name if isinstance(i, Var) else f"{old}_{n}" for n, i in own])
        domain = domain_of(name, iterators, tidied(needed))
        value = self._fills.get(old, const(0, array.dtype))
        location = self._additions[0].location
        fill = Statement(
            name, iterators, domain, (array.at(*map(Var, iterators)),), (value,), location=location
        )
        return fill, place.nest_for(fill, iterators[len(place.loops) :], keep_all=False)
