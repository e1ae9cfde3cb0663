"""Brings a sum of integer products to the form of the dot-product instructions.

With offsets p and q that stay the same along the sum, in whole numbers and so modulo any power of two,

    sum((a + p) * (b + q)) = sum(a * b) + p * sum(b + q) + q * sum(a)
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile

import islpy as isl

from polyopt.errors import IllegalTransform, ScheduleError
from polyopt.model import tree
from polyopt.model.analysis.expansion import loop_values
from polyopt.model.dtypes import DType
from polyopt.model.expr import Expr, Load, Var, cast, const, loads, replace_nodes, substitute
from polyopt.model.polyhedra.affine import tuple_map
from polyopt.model.program import Array
from polyopt.model.statement import Statement
from polyopt.model.tree import Loop
from polyopt.schedule.data.integer_factors import IntegerProduct, Narrowed, integer_product
from polyopt.schedule.data.staging import (
    Place,
    answering_to,
    buffer_name,
    domain_of,
    functions_of,
    new_buffer,
    rebuilt,
    require_rewritable,
    tidied,
)
from polyopt.schedule.handles import LoopRef, Loops, with_new_loops
from polyopt.schedule.loops.trip_counts import most_iterations
from polyopt.schedule.names import find_loop
from polyopt.schedule.nest import Nest

INIT, MERGE, UPDATE = "_init", "_merge", "_update"
PARTIAL = DType.INT32
_NARROW = {dtype.value: dtype for dtype in (DType.INT8, DType.UINT8, DType.INT16, DType.UINT16)}


def narrow_product(
    nest: Nest, loop: LoopRef, dtypes: Sequence[str], at: Sequence[LoopRef | None] | None = None
) -> tuple[Nest, Loops]:
    """Sum the integer product in `loop` into int32, from factors of the two `dtypes`. The result is exact.

        for j in range(n):                          B_sum[:] = the sums of B's columns
            for k in range(p):                      for j in range(n):
                C[j] += int(A[k]) * int(B[k, j])        C_dot[j] = 0
                                            ->          for k in range(p):
        narrow_product("j", ["uint8", "int8"])              C_dot[j] += int32(uint8(A[k]) + 128) * B[k, j]
                                                    for j in range(n):
                                                        C[j] += C_dot[j] - 128 * B_sum[j]

    A factor that does not fit its type gives up its zero point, or is shifted. That is made good with the
    sums of the other factor. For each factor, `at` names the loop round `loop` in which its sums are found,
    or None for the whole program. By default they are found just before `loop`.
    """
    found = find_loop(nest, loop)
    if len(found.statements) > 1:
        raise ScheduleError(f"the loop {loop!r} holds several statements; distribute it first")
    statement = nest.program.by_name[found.statements[0]]
    require_rewritable(nest, [statement])
    if (product := integer_product(nest.program, statement)) is None:
        raise ScheduleError(f"{statement.name} is not a plain sum of products of two integers")
    rewrite = _Rewrite(nest, statement, product, len(nest.outer_loops(found)))
    return with_new_loops(nest, rewrite.applied(_factors(product, dtypes), _depths(nest, found, at)))


def _factors(product: IntegerProduct, dtypes: Sequence[str]) -> list[Narrowed]:
    is_pair = isinstance(dtypes, list | tuple) and len(dtypes) == 2
    if not is_pair or not all(isinstance(name, str) and name in _NARROW for name in dtypes):
        raise ScheduleError(f"dtypes must be a list of two of {', '.join(_NARROW)}, not {dtypes!r}")
    factors = []
    for factor, name, which in zip(product.factors, dtypes, ("first", "second"), strict=True):
        if (narrowed := factor.narrowed(_NARROW[name])) is None:
            raise IllegalTransform(
                f"narrow_product: the {which} factor may have more values than {name} holds"
            )
        factors.append(narrowed)
    return factors


def _depths(nest: Nest, loop: Loop, at: Sequence[LoopRef | None] | None) -> list[int]:
    outer = nest.outer_loops(loop)
    if at is None:
        return [len(outer)] * 2
    if not isinstance(at, list | tuple) or len(at) != 2:
        raise ScheduleError(f"at must be a list with a loop for each of the two factors, not {at!r}")
    places = [Place.inside(nest, each).loops for each in at]
    for each, loops in zip(at, places, strict=True):
        if loops != outer[: len(loops)]:
            raise ScheduleError(f"the loop {each!r} is not round the loop {loop.name!r}")
    return list(map(len, places))


class _Rewrite:
    """A cell of the partial sums is named by the loops outside the nest, and those in it that do not sum."""

    def __init__(self, nest: Nest, statement: Statement, product: IntegerProduct, depth: int) -> None:
        self._nest, self._statement, self._product, self._depth = nest, statement, product, depth
        self._path, self._summed = nest.paths[statement.name], product.factors[0].summed
        self._values = dict(zip(self._path, loop_values(statement, self._path), strict=True))
        self._kept = [loop for loop in self._path[depth:] if not self._sums(loop)]
        self._cell = tuple(self._values[loop] for loop in (*self._path[:depth], *self._kept))
        counts = [most_iterations(nest, loop) for loop in self._path[depth:] if self._sums(loop)]
        self._terms = math.prod(count or math.inf for count in counts)
        self._inside = [Place(nest, self._path[:n]).statements for n in range(depth + 1)]
        self._new: list[Statement] = []
        self._buffers: list[Array] = []

    def _sums(self, loop: Loop) -> bool:
        return not self._values[loop].variables.isdisjoint(self._summed)

    def _map(self, values: Sequence[Expr]) -> isl.Map:
        return tuple_map(self._statement.domain, map(self._statement.scope.value, values))

    def _place(self, depth: int) -> Place:
        return Place(self._nest, self._nest.paths[self._statement.name][:depth])

    def _is_exact(self, magnitude: float) -> bool:
        """Whether int32 serves for a sum of such items."""
        return self._product.target.dtype.bits <= PARTIAL.bits or self._terms * magnitude <= PARTIAL.highest

    def applied(self, factors: Sequence[Narrowed], depths: Sequence[int]) -> Nest:
        original, statement, target = self._nest, self._statement, self._product.target
        left, right = factors
        if not self._is_exact(left.magnitude * right.magnitude):
            most = PARTIAL.highest // (left.magnitude * right.magnitude)
            raise IllegalTransform(
                f"narrow_product: a sum of more than {most} of these products may not fit int32, as the "
                f"{target.dtype} {target.array} needs; split the sum, and name a loop inside the outer half"
            )
        buffer = self._buffer(f"{target.array}_dot", PARTIAL, len(self._cell))
        partial = buffer.at(*self._cell)
        total = cast(partial, target.dtype)
        if left.offset is not None:
            total += left.offset * self._factor_sums(right, right.offset, depths[1])
        if right.offset is not None:
            total += right.offset * self._factor_sums(left, None, depths[0])
        self._start_and_merge(partial, total)
        update = partial + cast(left.value, PARTIAL) * cast(right.value, PARTIAL)
        changed = replace(statement, targets=(partial,), values=(update,), reduction=None)
        changed = answering_to(changed, target.array)
        program = rebuilt(original, self._nest.order, [changed, *self._new], self._buffers)
        return replace(original.with_program(program), copies=original.copies | {s.name for s in self._new})

    def _buffer(self, stem: str, dtype: DType, rank: int) -> Array:
        program = self._nest.program
        known = replace(program, arrays={**program.arrays, **{each.name: each for each in self._buffers}})
        name = buffer_name(replace(self._nest, program=known), None, stem, (INIT, MERGE, UPDATE))
        self._buffers.append(new_buffer(name, dtype, rank))
        return self._buffers[-1]

    def _add(
        self, name: str, iterators: Sequence[str], points: isl.Set, target: Load, value: Expr
    ) -> Statement:
        domain, location = domain_of(name, iterators, points), self._statement.location
        self._new.append(Statement(name, tuple(iterators), domain, (target,), (value,), location=location))
        return self._new[-1]

    def _insert(
        self, place: Place, before: tree.Node | None, after: tree.Node | None, *new: Statement
    ) -> None:
        self._nest = replace(self._nest, order=place.surrounding([self._statement.name], before, after, new))

    def _start_and_merge(self, partial: Load, total: Expr) -> None:
        """A cell is started inside the loops that lead the nest, so that `pad` extends both statements."""
        target, names = self._product.target, [loop.name for loop in self._kept]
        iterators, cells = self._place(self._depth).iterators(names), self._map(self._cell)
        placed = [name for name in self._statement.iterators if name not in self._summed]
        owners = self._map([*map(Var, placed)]).apply_domain(cells)
        if not owners.is_single_valued():
            raise ScheduleError(
                f"the loops round {self._statement.name} mix the sum with its target; skew later"
            )
        renamed = dict(zip(placed, functions_of(owners, iterators), strict=True))
        own = partial.with_children(tuple(map(Var, iterators)))

        same: dict[Expr, Expr] = {
            old: Var(new) for old, new in zip(self._cell, iterators, strict=True) if old.variables
        }
        same |= {Var(name): value for name, value in renamed.items() if Var(name) not in same}
        element = target.with_children(tuple(replace_nodes(index, same) for index in target.indices))
        points, item = tidied(cells.range()), replace_nodes(total, same)
        value = element + item if self._product.sign > 0 else element - item
        merge = self._add(partial.array + MERGE, iterators, points, element, value)
        place = self._place(self._depth)
        self._insert(place, None, place.nest_for(merge, names), merge)
        leading = len(list(takewhile(self._kept.__contains__, self._path[self._depth :])))
        init = self._add(partial.array + INIT, iterators, points, own, const(0, PARTIAL))
        place = self._place(self._depth + leading)
        self._insert(place, place.nest_for(init, names[leading:]), None, init)

    def _factor_sums(self, factor: Narrowed, offset: Expr | None, depth: int) -> Expr:
        """Sums the factor in the loop at `depth`, over the same terms as each cell. Gives the cell's sum."""
        statement, place, wide = self._statement, self._place(depth), self._product.target.dtype
        dtype = PARTIAL if self._is_exact(factor.magnitude if offset is None else math.inf) else wide
        item = cast(factor.value, dtype) + cast(offset or const(0), dtype)
        read = {load.array for load in loads(item)}
        if writer := next((each for each in self._inside[depth] if read & each.arrays_written), None):
            raise IllegalTransform(
                f"narrow_product: {writer.name} changes a factor after its sums would be found; "
                "find them in a loop further in"
            )
        leading = [self._values[loop] for loop in self._path[:depth]]
        blocks = {
            loop.name: self._values[loop] for loop in self._path[depth : self._depth] if self._sums(loop)
        }
        own = [name for name in statement.iterators if Var(name) not in (*leading, *blocks.values())]
        placed = [name for name in own if name in item.variables and name not in self._summed]
        summed = [name for name in own if name in self._summed]
        cell = [*leading, *blocks.values(), *map(Var, placed)]
        terms, cells, partials = (self._map(each) for each in ([*map(Var, summed)], cell, self._cell))
        through_sums = cells.apply_domain(partials).apply_range(terms.apply_domain(cells))
        if not through_sums.is_equal(terms.apply_domain(partials)):
            raise ScheduleError(
                f"the elements of {self._product.target.array} sum different terms, so they cannot share the "
                "sums of a factor; use types that need no offset"
            )
        stem = next((load.array for load in loads(factor.value) if load.indices), "factor")
        buffer = self._buffer(f"{stem}_sum", dtype, len(cell))
        names = [*blocks, *placed, *summed]
        iterators = place.iterators(names)
        coordinates = [*cell, *map(Var, summed)]
        renamed = {
            old.name: Var(new)
            for old, new in zip(coordinates, iterators, strict=True)
            if isinstance(old, Var)
        }
        element, zero = buffer.at(*map(Var, iterators[: len(cell)])), const(0, dtype)
        init = self._add(buffer.name + INIT, iterators[: len(cell)], tidied(cells.range()), element, zero)
        points, value = tidied(self._map(coordinates).range()), element + substitute(item, renamed)
        update = self._add(buffer.name + UPDATE, iterators, points, element, value)
        nests = place.nest_for(init, names[: len(cell) - depth], False), place.nest_for(update, names, False)
        self._insert(place, tree.sequence(nests), None, init, update)
        return cast(buffer.at(*cell), wide)
