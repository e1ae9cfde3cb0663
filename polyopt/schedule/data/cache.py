"""Buffers that are filled inside a loop: packed copies of arrays, and values computed ahead of their use.

A buffer's subscripts are the values of the loops down to `at`, then those of its `layout` loops. Storage
later drops the first kind, which leaves one small buffer for each thread.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import islpy as isl

from polyopt.errors import IllegalTransform, ScheduleError
from polyopt.model import tree
from polyopt.model.analysis.dataflow import accesses_to
from polyopt.model.analysis.expansion import loop_values, redirected
from polyopt.model.dtypes import BOOL, INDEX
from polyopt.model.expr import TRUE, ZERO, Expr, Load, Var, all_of, loads, may_fault, op, replace_nodes
from polyopt.model.polyhedra.affine import IN, OUT, SET, Scope, tuple_map
from polyopt.model.polyhedra.lexopt import extreme
from polyopt.model.program import Array
from polyopt.model.statement import Access, Statement, union_map
from polyopt.model.tree import Loop, Node
from polyopt.schedule.data.patterns import Pattern, text_of
from polyopt.schedule.data.staging import (
    Place,
    answering_to,
    buffer_name,
    domain_of,
    find_array,
    functions_of,
    is_determined,
    iteration_map,
    new_buffer,
    rebuilt,
    require_rewritable,
    tidied,
    united,
    unnamed,
    users_of,
    with_reads,
)
from polyopt.schedule.handles import LoopRef, Loops, with_new_loops
from polyopt.schedule.legality.preservation import Timeline, Unpreserved, write_crossed, writes_of
from polyopt.schedule.names import listed, matching_loops
from polyopt.schedule.nest import Nest

LOAD, STORE = "_load", "_store"


def cache(
    nest: Nest,
    array: str,
    at: LoopRef | None = None,
    name: str | None = None,
    layout: Sequence[LoopRef] | None = None,
) -> tuple[Nest, Loops]:
    """Work on a packed copy of the part of `array` that one iteration of `at` touches.

        for i in range(m):                          for i in range(m):
            for k in range(p):                          for j in range(n):
                for j in range(n):          ->              C_cache[j] = C[i, j]
                    C[i, j] += A[i, k] * B[k, j]        for k in range(p):
                                                            for j in range(n):
        cache("C", at="i")                                      C_cache[j] += A[i, k] * B[k, j]
                                                        for j in range(n):
                                                            C[i, j] = C_cache[j]

    The statement `C_cache_load` fetches what is read, and `C_cache_store` puts back what is written.
    `layout` lists loops inside `at`, outermost first, whose values become the copy's subscripts; by default
    it has the array's own. With no `at`, one copy serves the whole program.

    An array that each iteration writes before reading it is only scratch. Then nothing is fetched and only
    the final values are stored, so it no longer ties the iterations together.
    """
    _check_layout(layout)
    place, source = Place.inside(nest, at), find_array(nest, array)
    users = users_of(place.statements, array)
    if not users:
        raise ScheduleError(f"{array} is not used inside the loop {at!r}")
    require_rewritable(nest, users)
    name = buffer_name(nest, name, f"{array}_cache", (LOAD, STORE))
    return with_new_loops(nest, cached(place, source, users, name, layout))


def cached(
    place: Place, array: Array, users: list[Statement], name: str, layout: Sequence[LoopRef] | None = None
) -> Nest:
    """The nest in which `users` work on a copy. No other user of the array may run between them."""
    cells = _ArrayCells(place, array, users, name, layout)
    load, store = cells.transfers()
    rewritten = [cells.redirected(user) for user in users]
    return _with_buffer(place, cells.buffer, rewritten, load, store)


def precompute(
    nest: Nest,
    expr_text: str,
    at: LoopRef | None = None,
    name: str | None = None,
    layout: Sequence[LoopRef] | None = None,
) -> tuple[Nest, Loops]:
    """Compute an expression into a buffer, once for each value that one iteration of `at` needs.

        for i in range(m):                                  for i in range(m):
            for j in range(n):                                  for k in range(p):
                for k in range(p):                      ->          A_pre[k] = alpha * A[i, k]
                    C[i, j] += alpha * A[i, k] * B[k, j]        for j in range(n):
                                                                    for k in range(p):
        precompute("alpha * A[i, k]", at="i")                           C[i, j] += A_pre[k] * B[k, j]

    The statement `A_pre_load` fills the buffer; `at` and `layout` are as for `cache`. Factors may be picked
    from a longer product, unless that regroups it under strict_fp. A single reference, such as "A[k, j]", is
    packed on its own, whatever else the loop does with its array.
    """
    _check_layout(layout)
    place = Place.inside(nest, at)
    users, expr = _occurrences(place, expr_text, layout or ())
    if expr.dtype is INDEX and users[0].scope.value(expr) is not None:
        raise ScheduleError(f"{expr_text!r} is index arithmetic, which needs no buffer")
    arrays = [load.array for load in loads(expr) if load.indices]
    name = buffer_name(nest, name, f"{arrays[0]}_pre" if arrays else "pre", (LOAD,))
    parts = _index_parts(users[0], expr)
    subscripts, loop_names = _subscripts_for(place, users, parts, layout)
    buffer = new_buffer(name, expr.dtype, len(subscripts[users[0].name]))
    rewritten = [with_reads(user, {expr: buffer.at(*subscripts[user.name])}) for user in users]
    reads = [(user, read) for user in rewritten for read in accesses_to(user, name, False)]
    if not reads:
        raise ScheduleError(f"{expr_text!r} is never evaluated")
    if may_fault(expr) and not all(read.certain for _, read in reads):
        raise ScheduleError(f"{expr_text!r} could fail, and data decides whether the program evaluates it")
    if expr.dtype is BOOL and any(map(_reads_more, rewritten, users)):
        raise ScheduleError(f"{expr_text!r} keeps another read within bounds, so it must stay in place")
    contents = united(
        tuple_map(read.relation.domain(), map(user.scope.value, parts)).apply_domain(unnamed(read.relation))
        for user, read in reads
    )
    if not contents.is_single_valued():
        raise ScheduleError(
            f"the layout {listed(layout or ())} leaves out a loop that {expr_text!r} varies with, so "
            "different values would share an element of the buffer"
        )
    iterators = place.iterators(loop_names)
    value = replace_nodes(expr, dict(zip(parts, functions_of(contents, iterators), strict=True)))
    domain = domain_of(name + LOAD, iterators, tidied(contents.domain()))
    fill = Statement(name + LOAD, iterators, domain, (buffer.at(*map(Var, iterators)),), (value,))
    fill = replace(fill, location=users[0].location)
    result = _with_buffer(place, buffer, rewritten, (fill, place.nest_for(fill, loop_names)))
    _require_same_values(place, result, fill, expr, reads)
    return with_new_loops(nest, result)


def _reads_more(new: Statement, old: Statement) -> bool:
    """Once a test of loop variables is data in a buffer, it no longer tells where the reads behind it are."""
    kept = (a for a in new.accesses if not a.is_write and a.array in old.arrays_read)
    return not union_map(access.relation for access in kept).is_subset(old.reads)


Transfer = tuple[Statement, Node]


def _with_buffer(
    place: Place, buffer: Array, users: list[Statement], load: Transfer | None, store: Transfer | None = None
) -> Nest:
    new = [transfer[0] for transfer in (load, store) if transfer]
    order = place.surrounding({user.name for user in users}, load and load[1], store and store[1], new)
    nest = place.nest.with_program(rebuilt(place.nest, order, [*users, *new], [buffer]))
    return replace(nest, copies=nest.copies | {statement.name for statement in new})


def _check_layout(layout: object) -> None:
    if not isinstance(layout, list | tuple | None):
        raise ScheduleError(
            f"the layout is a list of loops, such as [{layout if isinstance(layout, str) else 'i'!r}]"
        )


def _variables(layout: Sequence[LoopRef]) -> list[str]:
    return [loop.name if isinstance(loop, Loop) else loop.rpartition(".")[2] for loop in layout]


def _layout_loops(place: Place, statement: Statement, layout: Sequence[LoopRef]) -> list[Loop] | None:
    """The loops that `layout` names round one statement, if it is inside them all."""
    found: list[Loop] = []
    for name in layout:
        matches = matching_loops(place.nest, name)
        inner = [loop for loop in matches if place.nest.outer_loops(loop)[: len(place.loops)] == place.loops]
        if not inner:
            raise ScheduleError(f"the layout loop {name!r} is not inside the loop {place.loops[-1].name!r}")
        loop = next((loop for loop in place.nest.paths[statement.name] if loop in inner), None)
        if loop is None:
            return None
        if loop in found:
            raise ScheduleError(f"the layout names the loop {name!r} twice")
        found.append(loop)
    return found


class _ArrayCells:
    """Where each element of an array lies in its cache: a cell is the list of the cache's subscripts."""

    def __init__(
        self, place: Place, array: Array, users: list[Statement], name: str, layout: Sequence[LoopRef] | None
    ) -> None:
        self._place, self._array, self._users, self._layout = place, array, users, layout
        self._accesses = [(user, a) for user in users for a in user.accesses if a.array == array.name]
        self._loops = {user.name: (*place.loops, *self._inner_loops(user)) for user in users}
        self._names = self._axis_names() if layout is None else _variables(layout)
        self.buffer = new_buffer(name, array.dtype, len(place.loops) + len(self._names))
        self._iterators = place.iterators(self._names)
        self._element = self._array.at(*self._element_subscripts())

    def _inner_loops(self, user: Statement) -> list[Loop]:
        loops = _layout_loops(self._place, user, self._layout or ())
        if loops is None:
            raise ScheduleError(
                f"{user.name} uses {self._array.name} outside the loops {listed(self._layout or ())}"
            )
        return loops

    def _axis_names(self) -> list[str]:
        references = [access.reference for _, access in self._accesses if access.reference]
        return self._place.loop_names(zip(*(r.indices for r in references), strict=True), self._array.name)

    def _cells(self, user: Statement, access: Access) -> isl.Map:
        loops = iteration_map(user, self._loops[user.name]).intersect_domain(access.relation.domain())
        return loops if self._layout is not None else unnamed(loops.flat_range_product(access.relation))

    def _element_subscripts(self) -> list[Expr]:
        """Every read sees the same write as before if cells and elements correspond one to one."""
        depth, name = len(self._place.loops), self._array.name
        if self._layout is None:
            return [Var(iterator) for iterator in self._iterators[depth:]]
        contents = united(a.relation.apply_domain(self._cells(user, a)) for user, a in self._accesses)
        if not contents.is_single_valued():
            raise ScheduleError(
                f"with the layout {listed(self._layout)}, several elements of {name} would share one place: "
                "list every loop that its subscripts vary with, or pack one reference with precompute"
            )
        is_written = any(access.is_write for _, access in self._accesses)
        if is_written and not contents.move_dims(OUT, 0, IN, 0, depth).is_injective():
            raise ScheduleError(
                f"with the layout {listed(self._layout)}, an element of {name} would have several copies, "
                "and a write would change only one: list only loops that its subscripts vary with"
            )
        return functions_of(contents, self._iterators)

    def redirected(self, user: Statement) -> Statement:
        leading = loop_values(user, self._loops[user.name])
        references = [load for load in loads(*user.expressions) if load.array == self._array.name]
        cells = {
            r: self.buffer.at(*leading, *(r.indices if self._layout is None else ())) for r in references
        }
        user = answering_to(user, self._array.name) if self._array.name in user.arrays_written else user
        return redirected(user, cells)

    def transfers(self) -> tuple[Transfer | None, Transfer | None]:
        """The load and the store, where they are needed."""
        fetched = [self._cells(*use).range() for use in self._accesses if self._is_fetched(*use)]
        written = [self._cells(user, access).range() for user, access in self._accesses if access.is_write]
        cell = self.buffer.at(*map(Var, self._iterators))
        load = store = None
        if fetched:
            load = self._transfer(LOAD, self._rounded_up(united(fetched)), cell, self._element)
        if written:
            cells = united(written) if fetched else self._final(united(written))
            store = self._transfer(STORE, cells, self._element, cell)
        return load, store

    def _transfer(self, suffix: str, cells: isl.Set, target: Load, value: Load) -> Transfer:
        name = self.buffer.name + suffix
        domain = domain_of(name, self._iterators, tidied(cells))
        statement = Statement(name, self._iterators, domain, (target,), (value,))
        statement = replace(statement, location=self._users[0].location)
        return statement, self._place.nest_for(statement, self._names, keep_all=self._layout is not None)

    def _is_fetched(self, user: Statement, access: Access) -> bool:
        """Whether it is a read that may find a value from before this iteration."""
        if access.is_write:
            return False
        timeline, depth = Timeline(self._place.nest.order), len(self._place.loops)
        fresh = []
        for writer, write in writes_of(self._users, self._array.name):
            if all(read.reference != write.reference for read in accesses_to(writer, write.array, False)):
                meetings = access.relation.apply_range(write.relation.reverse())
                earlier = timeline.after(meetings, user.name, writer.name, depth=depth)
                fresh.append(earlier.apply_range(write.relation))
        return not (fresh and access.relation.is_subset(united(fresh)))

    def _rounded_up(self, cells: isl.Set) -> isl.Set:
        """One convex set round the footprint of a stencil, where it is harmless to fetch more."""
        nest, depth = self._place.nest, len(self._place.loops)
        nearby = self._place.loops[0].statements if depth else nest.order.statements
        is_constant = all(
            self._array.name not in nest.program.by_name[name].arrays_written for name in nearby
        )
        if cells.n_basic_set() == 1 or self._layout is not None or self._array.expanded or not is_constant:
            return cells
        iterations = cells.project_out(SET, depth, self._array.rank)
        box = iterations.flat_product(_box(self._array))
        return box.intersect(isl.Set.from_basic_set(cells.remove_divs().simple_hull()))

    def _final(self, cells: isl.Set) -> isl.Set:
        """The cells that hold an element's last value before any statement outside the place can look."""
        place, nest = self._place, self._place.nest
        outsiders = [s for s in users_of(nest.program.statements, self._array.name) if s not in self._users]
        seen = max((len(tree.shared_loops(nest.paths[s.name], place.loops)) for s in outsiders), default=0)
        scope = Scope("", self._iterators)
        times = [
            -Var(v) if loop.descending else Var(v)
            for loop, v in zip(place.loops, self._iterators, strict=False)
        ]
        elements = tuple_map(cells, map(scope.value, (*times[:seen], *self._element.indices)))
        when = tuple_map(cells, map(scope.value, times[seen:]))
        last = elements.apply_range(extreme(when.apply_domain(elements), greatest=True))
        return when.intersect(last).domain()


def _box(array: Array) -> isl.Set:
    names = [f"${axis}" for axis in range(array.rank)]
    bounds = [op("le", ZERO, Var(name)) for name in names]
    bounds += [op("lt", Var(name), extent) for name, extent in zip(names, array.shape, strict=True)]
    return Scope("", names).where(all_of(*bounds))


def _occurrences(place: Place, text: str, layout: Sequence[LoopRef]) -> tuple[list[Statement], Expr]:
    """The statements that contain an expression, regrouped to bring it out, and the expression."""
    pattern = Pattern(text, place.nest.program.arrays)
    candidates = [s for s in place.statements if _layout_loops(place, s, layout) is not None]
    if not candidates:
        raise ScheduleError(f"no statement is inside all the loops {listed(layout)}")
    matches = [match for match in map(pattern.find, candidates) if match]
    if not matches:
        shown = [f"\n    {s.name}: {', '.join(map(text_of, s.values))}" for s in candidates[:8]]
        raise ScheduleError(f"{text!r} is not part of what these statements compute:{''.join(shown)}")
    matches = [match for match in matches if match.expr == matches[0].expr]
    if place.nest.strict_fp and any(match.reassociates for match in matches):
        raise IllegalTransform(
            f"precompute({text!r}) regroups a floating-point product, which changes its rounding, and "
            "strict_fp forbids that"
        )
    require_rewritable(place.nest, [match.statement for match in matches])
    return [match.statement for match in matches], matches[0].expr


def _index_parts(statement: Statement, expr: Expr) -> list[Expr]:
    """The largest affine parts that vary with the loops. Given their values, the expression has one value."""
    if expr.variables.isdisjoint(statement.iterators):
        return []
    if expr.dtype is INDEX and statement.scope.value(expr) is not None:
        return [expr]
    return list(dict.fromkeys(part for child in expr.children for part in _index_parts(statement, child)))


def _subscripts_for(
    place: Place, users: list[Statement], parts: list[Expr], layout: Sequence[LoopRef] | None
) -> tuple[Mapping[str, tuple[Expr, ...]], list[str]]:
    """The buffer's subscripts in each statement, and names for loops over those that follow the place's."""
    if layout is not None:
        loops = {user.name: (*place.loops, *(_layout_loops(place, user, layout) or ())) for user in users}
        names = _variables(layout)
        return {user.name: loop_values(user, loops[user.name]) for user in users}, names
    values = united(
        place.iteration(user).flat_range_product(tuple_map(user.domain, map(user.scope.value, parts))).range()
        for user in users
    )
    free = [part for n, part in enumerate(parts) if not is_determined(values, len(place.loops) + n)]
    names = place.loop_names(([part] for part in free), "index")
    return {user.name: (*loop_values(user, place.loops), *free) for user in users}, names


def _require_same_values(
    place: Place, result: Nest, fill: Statement, expr: Expr, reads: list[tuple[Statement, Access]]
) -> None:
    timeline, (write,) = Timeline(result.order), accesses_to(fill, fill.targets[0].array, True)
    written = {array for statement in place.statements for array in statement.arrays_written}
    if written.isdisjoint(load.array for load in loads(expr)):
        return
    for rewritten, read in reads:
        user = place.nest.program.by_name[rewritten.name]
        moves = read.relation.apply_range(write.relation.reverse())
        evaluation = replace(user, domain=read.relation.domain(), targets=(), values=(expr,), guard=TRUE)
        for access in evaluation.accesses:
            if violation := write_crossed(timeline, user, access, moves, place.statements, len(place.loops)):
                raise Unpreserved(place.nest, violation, f"{fill.name} would read it before that write.")
