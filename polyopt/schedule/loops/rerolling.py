"""Undoes unrolling that was done by hand."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import islpy as isl

from polyopt.errors import ScheduleError
from polyopt.model import tree
from polyopt.model.expr import Expr, Load, Var, loads, rewrite, substitute
from polyopt.model.linear import simplify
from polyopt.model.polyhedra.affine import tuple_map
from polyopt.model.program import Role
from polyopt.model.statement import Statement
from polyopt.model.tree import Loop
from polyopt.schedule.data.staging import domain_of, rebuilt, require_rewritable, users_of
from polyopt.schedule.handles import LoopRef
from polyopt.schedule.legality.check import find_violation
from polyopt.schedule.loops.partitioning import with_parts
from polyopt.schedule.loops.reindexing import plainly
from polyopt.schedule.loops.trip_counts import stride
from polyopt.schedule.names import find_loop
from polyopt.schedule.nest import Nest

Renaming = Mapping[str, str]  # from the temporaries of the first copy to those of another


def reroll(nest: Nest, loop: LoopRef) -> Nest:
    """Make a loop with a step of `n`, and `n` copies of each statement, a loop with a step of one.

    The first copy of each statement stays. Each copy may have temporaries of its own. `reroll("i")`:

        for i in range(0, 64, 2):            for i in range(64):
            B[i] = A[i]               ->         B[i] = A[i]
            B[i + 1] = A[i + 1]
    """
    found = find_loop(nest, loop)
    statements = [nest.program.by_name[name] for name in found.statements]
    require_rewritable(nest, statements)
    sign = -1 if found.descending else 1
    offsets = [sign * n for n in range(stride(nest, found))]
    if len(offsets) == 1 or not all(
        _runs_as_written(nest, s) and found.name in s.iterators for s in statements
    ):
        raise ScheduleError(f"{found.name!r} must be a loop of the source that has a step other than one")
    copies = _copies(nest, found, statements, offsets[1:])

    firsts = tree.restrict(found, copies)
    together = with_parts(nest, firsts, copies, {})
    assert isinstance(together, Loop)
    positions = {
        copy.name: copy.scope.value(Var(found.name) + offset)
        for group in copies.values()
        for copy, offset in zip(group, offsets, strict=True)
    }
    if find_violation(nest.with_node(found, replace(together, positions=positions)), nest):
        raise ScheduleError(f"the copies in {found.name!r} cannot run one after another")
    merged = [_merged(group, found.name, offsets) for group in copies.values()]
    return nest.with_program(rebuilt(nest, tree.replace_node(nest.order, found, firsts), merged))


def _runs_as_written(nest: Nest, statement: Statement) -> bool:
    path = nest.paths[statement.name]
    return tuple(loop.name for loop in path) == statement.iterators and all(
        loop.positions[statement.name].plain_is_equal(statement.scope.value(Var(loop.name))) for loop in path
    )


def _copies(
    nest: Nest, loop: Loop, statements: Sequence[Statement], offsets: Sequence[int]
) -> dict[str, list[Statement]]:
    """Each first copy, with the others. Those that subscript the loop settle which temporaries match."""
    private = {a for s in statements for a in s.arrays_written if _is_private(nest, loop, a)}

    def is_anchored(s: Statement) -> bool:
        return any(loop.name in e.variables and e.array not in private for e in loads(*s.expressions))

    left = sorted(statements, key=is_anchored, reverse=True)
    renamings: list[Renaming] = [{} for _ in offsets]
    found = {}
    while left:
        taken = {array for renaming in renamings for array in renaming.values()}
        first = next((s for s in left if taken.isdisjoint(s.arrays_read | s.arrays_written)), left[0])
        left.remove(first)
        found[first.name] = [first]
        for n, offset in enumerate(offsets):
            matches = ((s, _match(first, s, loop.name, offset, private, renamings[n])) for s in left)
            copy, renaming = next((each for each in matches if each[1] is not None), (first, None))
            if renaming is None:
                raise ScheduleError(f"{first.name} has no copy for {loop.name} {offset:+}")
            renamings[n] = renaming
            left.remove(copy)
            found[first.name].append(copy)
    arrays = [*renamings[0], *(array for renaming in renamings for array in renaming.values())]
    if len(set(arrays)) < len(arrays):
        raise ScheduleError(f"the copies in {loop.name!r} share a temporary")
    declared = nest.program.arrays
    if any(declared[a].shape != declared[b].shape for renaming in renamings for a, b in renaming.items()):
        raise ScheduleError(f"the copies in {loop.name!r} have temporaries of different shapes")
    return found


def _is_private(nest: Nest, loop: Loop, name: str) -> bool:
    """Whether it is a temporary of the loop, with a part of its own for each iteration."""
    users = users_of(nest.program.statements, name)
    if nest.program.arrays[name].role is not Role.TEMPORARY or any(
        s.name not in loop.statements for s in users
    ):
        return False
    count = nest.program.arrays[name].expanded
    leading = {e.indices[:count] for s in users for e in loads(*s.expressions) if e.array == name}
    own = tuple(Var(each.name) for each in (*nest.outer_loops(loop), loop))
    return len(leading) == 1 and leading.pop()[: len(own)] == own


def _match(
    first: Statement, other: Statement, iterator: str, offset: int, private: set[str], known: Renaming
) -> Renaming | None:
    """The renaming under which `other` is `first`, so many iterations later."""
    renaming = dict(known)

    def tidy(node: Expr) -> Expr:
        return node.with_children(tuple(map(simplify, node.indices))) if isinstance(node, Load) else node

    def alike(one: Expr, two: Expr) -> bool:
        if not any(element.array in private for element in loads(one, two)):
            return rewrite(substitute(one, {iterator: Var(iterator) + offset}), tidy) == rewrite(two, tidy)
        if isinstance(one, Load) and isinstance(two, Load) and {one.array, two.array} <= private:
            is_plain = all(index == Var(iterator) for index in one.indices if iterator in index.variables)
            is_same = (one.indices, one.dtype) == (two.indices, two.dtype) and not loads(*one.indices)
            return (
                is_plain
                and is_same
                and one.indices.count(Var(iterator)) == 1
                and renaming.setdefault(one.array, two.array) == two.array
            )
        if len(one.children) != len(two.children) or one.with_children(two.children) != two:
            return False
        is_shared = not (isinstance(one, Load) and one.array in private)
        return is_shared and all(map(alike, one.children, two.children))

    facts = [(s.iterators, len(s.targets), s.reduction, s.pinned) for s in (first, other)]
    is_copy = facts[0] == facts[1] and all(map(alike, first.expressions, other.expressions))
    return renaming if is_copy else None


def _merged(copies: Sequence[Statement], iterator: str, offsets: Sequence[int]) -> Statement:
    first = copies[0]
    points = isl.Set.empty(first.domain.get_space())
    for copy, offset in zip(copies, offsets, strict=True):
        moved = (copy.scope.value(Var(name) + offset * (name == iterator)) for name in copy.iterators)
        points = points.union(tuple_map(copy.domain, moved, first.name).range())
    aliases = tuple(name for copy in copies for name in (copy.name, *copy.aliases))[1:]
    return replace(first, domain=domain_of(first.name, first.iterators, plainly(points)), aliases=aliases)
