"""Turns a time loop that copies its grid at each step into one that writes two grids in turn."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import islpy as isl

from polyopt.errors import ScheduleError
from polyopt.model import tree
from polyopt.model.expr import FALSE, TRUE, ZERO, Expr, Load, Var, all_of, loads, op, rewrite, select
from polyopt.model.linear import simplify
from polyopt.model.polyhedra.affine import SET, isl_name, size_set, value_expr
from polyopt.model.program import Array, Role, fresh_name
from polyopt.model.statement import Statement
from polyopt.model.tree import Leaf, Loop, Node
from polyopt.schedule.data.staging import (
    Place,
    buffer_name,
    domain_of,
    new_buffer,
    rebuilt,
    require_rewritable,
    users_of,
)
from polyopt.schedule.handles import LoopRef
from polyopt.schedule.legality.planes import Planes
from polyopt.schedule.names import find_loop
from polyopt.schedule.nest import Nest


def double_buffer(nest: Nest, loop: LoopRef) -> Nest:
    """Drop the copies between two grids from an outermost loop, whose steps then swap two planes.

        for t in range(steps):                for t in range(steps):
            V[1:-1] = f(U)          ->            if t % 2 == 0: U_odd[1:-1] = f(U)
            U[1:-1] = V[1:-1]                     else: U[1:-1] = f(U_odd)

    `U_odd_load` first fills in the cells that no step writes, and `U_odd_store` copies back after an odd
    number of steps. The first or the last step stays as it was, if the result needs that.
    """
    found = find_loop(nest, loop)
    statements = [nest.program.by_name[name] for name in found.statements]
    require_rewritable(nest, statements)
    first, last = _steps(nest, found, statements)
    pairs = copies_in(nest, found)
    arrays = [array for pair in pairs for array in (pair.state, pair.scratch)]
    if not pairs or len(set(arrays)) < len(arrays):
        raise ScheduleError(
            f"{found.name!r} must hold a nest that only copies grids, each to or from one other"
        )
    try:
        kept, has_first = [pair.handed_on(starts_equal=False) for pair in pairs], False
    except ScheduleError:
        kept, has_first = [pair.handed_on(starts_equal=True) for pair in pairs], True
    has_last = any(_needs_last_step(nest, found, *each) for each in zip(pairs, kept, strict=True))
    start, stop = simplify(first + int(has_first)), simplify(last + int(not has_last))

    builder = _Builder(nest, found, pairs)
    runs = op("lt", start, stop)
    ends_odd = all_of(runs, op("ne", (stop - start) % 2, ZERO))
    parts = [builder.steps("_first", lambda t: op("eq", t, first))] if has_first else []
    for pair in pairs:
        cells = pair.constant.intersect(pair.cells(False, pair.state, pair.scratch))
        parts.append(builder.transfer(pair, cells, runs, is_load=True))
    parts.append(builder.swapping(start, stop))
    for pair, cells in zip(pairs, kept, strict=True):
        parts.append(builder.transfer(pair, cells.subtract(pair.constant), ends_odd, is_load=False))
    if has_last:
        parts.append(builder.steps("_last", lambda t: all_of(op("eq", t, last), op("ge", t, start))))
    items = (tree.sequence(parts) if item is found else item for item in tree.items(nest.order))
    return nest.with_program(
        rebuilt(nest, tree.sequence(items), builder.statements, builder.buffers.values())
    )


def copies_in(nest: Nest, loop: Loop) -> list[Planes]:
    """The copies in a step, with the array that is first read as the state."""
    program, sizes = nest.program, set(nest.program.sizes)
    sweeps = [[program.by_name[name] for name in item.statements] for item in tree.items(loop.body)]

    def is_copy(s: Statement) -> bool:
        return (
            len(s.targets) == 1 and s.guard == TRUE and isinstance(s.values[0], Load) and len(s.iterators) > 1
        )

    def is_read_first(array: str) -> bool:
        """By the sweeps over the whole grid, and not those along its boundary."""
        users = (s for sweep in sweeps for s in users_of(sweep, array))
        return array in next(s for s in users if len(s.iterators) >= len(copy.iterators)).arrays_read

    found: dict[object, Planes] = {}
    for copy in (s for sweep in sweeps if all(map(is_copy, sweep)) for s in sweep):
        assert isinstance(copy.values[0], Load)
        scratch, state = sorted((copy.targets[0], copy.values[0]), key=lambda e: is_read_first(e.array))
        rank, extra = len(state.indices), scratch.indices[: -len(state.indices)]
        if is_read_first(scratch.array) or not is_read_first(state.array):
            continue
        if not 0 < rank <= len(scratch.indices):
            continue
        offsets = tuple(simplify(a - b) for a, b in zip(state.indices, scratch.indices[-rank:], strict=True))
        elements = (e for sweep in sweeps for s in sweep for e in loads(*s.expressions))
        others = {e.indices[:-rank] for e in elements if e.array == scratch.array}
        is_shift = all(offset.variables <= sizes and not loads(offset) for offset in offsets)
        alone = [s for sweep in sweeps if copy in sweep for s in sweep if s is not copy]
        if users_of(alone, state.array) or users_of(alone, scratch.array):
            continue
        # A grid for each step is a history, unless nothing outside the loop sets or sees it.
        is_local = extra == (Var(copy.iterators[0]),) and not _is_seen(nest, loop, scratch.array)
        if is_shift and others == {extra} and (not extra or is_local):
            pair = Planes(state.array, scratch.array, offsets, [], sweeps, replace(program, order=nest.order))
            found.setdefault((state.array, scratch.array, offsets), pair).copies.append(copy)
    return list(found.values())


def _steps(nest: Nest, loop: Loop, statements: Sequence[Statement]) -> tuple[Expr, Expr]:
    """The loop's first and last value. Every statement must have the same instances at each."""
    if nest.outer_loops(loop) or loop.descending or loop.kind is not tree.LoopKind.SERIAL:
        raise ScheduleError(f"{loop.name!r} must be an outermost loop that runs serially and upwards")
    some = statements[0].domain
    ends = (some.dim_min(0), some.dim_max(0)) if statements[0].iterators else ()
    first, last = (value_expr(end) for end in ends) if ends else (ZERO, ZERO)
    for s in statements:
        step = Var(s.iterators[0]) if s.iterators else ZERO
        during = s.scope.where(all_of(op("le", first, step), op("le", step, last)))
        is_plain = s.iterators and s.domain.is_subset(loop.positions[s.name].eq_set(s.scope.value(step)))
        if not is_plain or not s.domain.eliminate(SET, 0, 1).intersect(during).is_equal(s.domain):
            raise ScheduleError(f"{s.name} does not run in the same way in each iteration of {loop.name!r}")
    return first, last


def _needs_last_step(nest: Nest, loop: Loop, pair: Planes, kept: isl.Set) -> bool:
    """Whether something after the loop may read a cell that the planes do not hold."""
    changed = pair.changed.intersect_params(pair.context)
    return _is_seen(nest, loop, pair.scratch) or not changed.is_subset(kept)


def _is_seen(nest: Nest, loop: Loop, array: str) -> bool:
    """Whether the caller, or a statement outside the loop, uses the array."""
    return nest.program.arrays[array].role is not Role.TEMPORARY or any(
        user.name not in loop.statements for user in users_of(nest.program.statements, array)
    )


class _Builder:
    """Makes the nests that replace the loop, and collects their statements."""

    def __init__(self, nest: Nest, loop: Loop, pairs: Sequence[Planes]) -> None:
        self._nest, self._loop, self._pairs = nest, loop, pairs
        self._taken = set(nest.program.names)
        self.statements: list[Statement] = []
        self.buffers: dict[str, Array] = {}
        for pair in pairs:
            name = buffer_name(nest, None, f"{pair.state}_odd", ("_load", "_store"))
            state = nest.program.arrays[pair.state]
            shape = state.shape[::-1] if state.contiguous_axis == 0 else state.shape
            buffer = Array(name, state.dtype, shape, Role.TEMPORARY)
            self.buffers[pair.state] = new_buffer(name, state.dtype, state.rank) if state.expanded else buffer
            self._taken |= {name, f"{name}_load", f"{name}_store"}

    def steps(self, suffix: str, when: Callable[[Expr], Expr], parity: int | None = None) -> Node:
        """A copy of the loop, for some of its steps. With a `parity`, it uses the planes."""
        dropped = set() if parity is None else {copy.name for pair in self._pairs for copy in pair.copies}

        def copied(node: Node) -> tuple[Node, dict[str, str]]:
            if isinstance(node, tree.Sequence):
                children = [copied(child) for child in node.children]
                names = {old: new for _, each in children for old, new in each.items()}
                return tree.sequence(child for child, _ in children), names
            if isinstance(node, Loop):
                body, names = copied(node.body)
                positions = {
                    new: self._nest.memory.renamed(node.positions[old], new) for old, new in names.items()
                }
                return replace(node, positions=positions, body=body, identity=tree.new_identity()), names
            old = self._nest.program.by_name[node.statement]
            name = fresh_name(old.name + suffix, self._taken)
            self._taken.add(name)
            domain = old.domain.intersect(old.scope.where(when(Var(old.iterators[0])))).coalesce()
            new = old if parity is None else self._in_planes(old, parity)
            self.statements.append(
                replace(
                    new,
                    name=name,
                    domain=domain.set_tuple_name(isl_name(name)),
                    aliases=(old.name, *old.aliases),
                )
            )
            return Leaf(name), {old.name: name}

        return copied(tree.restrict(self._loop, set(self._loop.statements) - dropped))[0]

    def swapping(self, start: Expr, stop: Expr) -> Node:
        def turns(parity: int) -> Loop:
            def when(t: Expr) -> Expr:
                return all_of(op("le", start, t), op("lt", t, stop), op("eq", (t - start - parity) % 2, ZERO))

            loop = self.steps(("_even", "_odd")[parity], when, parity)
            assert isinstance(loop, Loop)
            return loop

        even, odd = turns(0), turns(1)
        return replace(
            even, positions={**even.positions, **odd.positions}, body=tree.sequence((even.body, odd.body))
        )

    def _in_planes(self, statement: Statement, parity: int) -> Statement:
        def placed(node: Expr, element: Load, is_write: bool) -> Expr:
            for pair in self._pairs:
                if element.array in (pair.state, pair.scratch):
                    new, old = (self._element(pair, pair.place(element), parity == n) for n in (0, 1))
                    return select(pair.chosen.get((statement.name, element, is_write), FALSE), new, old)
            return node

        def read(expr: Expr) -> Expr:
            return rewrite(expr, lambda node: placed(node, node, False) if isinstance(node, Load) else node)

        moved = (placed(t.with_children(tuple(map(read, t.indices))), t, True) for t in statement.targets)
        targets = tuple(target for target in moved if isinstance(target, Load))
        values = tuple(map(read, statement.values))
        return replace(statement, targets=targets, values=values, guard=read(statement.guard), reduction=None)

    def _element(self, pair: Planes, place: Sequence[Expr], in_buffer: bool) -> Load:
        """The buffer is contiguous along the same axis of the grid as the state is."""
        state = self._nest.program.arrays[pair.state]
        if not in_buffer:
            return state.at(*place)
        return self.buffers[pair.state].at(*(place[::-1] if state.contiguous_axis == 0 else place))

    def transfer(self, pair: Planes, cells: isl.Set, when: Expr, is_load: bool) -> Node:
        """A copy of some cells from the state to the buffer, or back."""
        buffer, place = self.buffers[pair.state], Place(self._nest, ())
        cells = cells.intersect_params(size_set(when))
        if cells.intersect_params(pair.context).is_empty():
            return tree.sequence(())
        names = place.loop_names(([] for _ in pair.offsets), buffer.name)
        iterators, name = place.iterators(names), buffer.name + ("_load" if is_load else "_store")
        ends = [self._element(pair, list(map(Var, iterators)), each) for each in (True, False)]
        target, source = ends if is_load else ends[::-1]
        domain = domain_of(name, iterators, cells.gist_params(pair.context).coalesce())
        self.statements.append(
            Statement(name, iterators, domain, (target,), (source,), location=pair.copies[0].location)
        )
        return place.nest_for(self.statements[-1], names)
