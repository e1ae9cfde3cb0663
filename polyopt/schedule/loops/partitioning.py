"""Index-set splitting: a statement becomes two, which can then be scheduled apart."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce

import islpy as isl

from polyopt import limits
from polyopt.errors import ScheduleError
from polyopt.model import tree
from polyopt.model.polyhedra.affine import IN, OUT, isl_name, tuple_map
from polyopt.model.program import fresh_name
from polyopt.model.statement import Statement
from polyopt.model.tree import Leaf, Loop, LoopKind, Node
from polyopt.schedule.arguments import integer
from polyopt.schedule.expression_text import affine_value
from polyopt.schedule.handles import LoopRef, Loops
from polyopt.schedule.legality.check import note_same_order
from polyopt.schedule.names import find_loop
from polyopt.schedule.nest import Nest


def partition(nest: Nest, loop: LoopRef, at: int | str) -> tuple[Nest, Loops]:
    """Make two loops of `loop`: one for its values below `at`, and one for the rest.

    `at` is an integer, or an affine expression of loops, original iterators and sizes. A statement `S` with
    instances on both sides becomes `S_lo` and `S_hi`. `partition("j", "i")`:

        for i in range(n):            for i in range(n):
            for j in range(n):    ->      for j in range(i):
                S(i, j)                       S_lo(i, j)
                                          for j in range(i, n):
                                              S_hi(i, j)
    """
    found = find_loop(nest, loop)
    point = at if isinstance(at, str) else integer(at, "the point")
    taken = set(nest.program.names)
    parts: dict[str, list[Statement]] = {}
    low: set[str] = set()
    cuts: dict[str, tuple[isl.Set, isl.Set]] = {}
    for name in found.statements:
        statement = nest.program.by_name[name]
        is_below = found.positions[name].lt_set(affine_value(nest, point, name))
        below, above = statement.domain.intersect(is_below), statement.domain.subtract(is_below)
        cuts[name] = below, above
        if above.is_empty():
            low.add(name)
        elif not below.is_empty():
            parts[name] = [_part(statement, "_lo", below, taken), _part(statement, "_hi", above, taken)]
            low.add(parts[name][0].name)

    statements = tuple(part for old in nest.program.statements for part in parts.get(old.name, [old]))
    if len(statements) > limits.MAX_STATEMENTS:
        raise ScheduleError(f"this would make more than the limit of {limits.MAX_STATEMENTS} statements")

    whole = with_parts(nest, found, parts, {})
    sides = [tree.restrict(whole, low), tree.restrict(whole, set(whole.statements) - low)]
    both = tree.sequence(sides[::-1] if found.descending else sides)
    reference = with_parts(nest, nest.program.order, parts, {})
    result = replace(
        nest,
        program=replace(nest.program, statements=statements, order=reference) if parts else nest.program,
        order=with_parts(nest, nest.order, parts, {found: both}),
        origins={
            **nest.origins,
            **{part.name: nest.origins.get(name, name) for name in parts for part in parts[name]},
        },
    )
    if parts and _keeps_order(nest, found, cuts):
        note_same_order(result, nest)
    return result, tree.top_loops(both)


def _keeps_order(nest: Nest, loop: Loop, cuts: Mapping[str, tuple[isl.Set, isl.Set]]) -> bool:
    """Whether the loop is serial and is cut at one point. That spares the proof for every pair of parts."""
    path = (*nest.outer_loops(loop), loop)
    if any(other.kind is not LoopKind.SERIAL for other in (*path, *loop.inner_loops)):
        return False
    if any(s.reduction and len(s.targets) > 1 for s in map(nest.program.by_name.__getitem__, cuts)):
        return False  # its parts no longer count as one reduction

    def times(side: int) -> isl.Set:
        parts = (tuple_map(cut[side], (each.positions[name] for each in path)) for name, cut in cuts.items())
        return reduce(isl.Set.union, (part.range() for part in parts))

    pairs = isl.Map.from_domain_and_range(times(0), times(1))
    for depth in range(len(path) - 1):
        pairs = pairs.equate(IN, depth, OUT, depth)
    return bool(pairs.order_ge(IN, len(path) - 1, OUT, len(path) - 1).is_empty())


def _part(statement: Statement, suffix: str, instances: isl.Set, taken: set[str]) -> Statement:
    name = fresh_name(statement.name + suffix, taken)
    taken.add(name)
    accesses = statement.declared_accesses and tuple(
        replace(
            access, relation=access.relation.intersect_domain(instances).set_tuple_name(IN, isl_name(name))
        )
        for access in statement.declared_accesses
    )
    return replace(
        statement,
        name=name,
        domain=instances.coalesce().remove_redundancies().set_tuple_name(isl_name(name)),
        aliases=(statement.name, *statement.aliases),
        declared_accesses=accesses,
    )


def with_parts(
    nest: Nest, node: Node, parts: Mapping[str, Sequence[Statement]], replaced: Mapping[Node, Node]
) -> Node:
    """The tree with each statement's parts in its place, and some nodes replaced outright."""
    if node in replaced:
        return replaced[node]
    if isinstance(node, Leaf):
        return (
            tree.sequence(Leaf(part.name) for part in parts[node.statement])
            if node.statement in parts
            else node
        )
    if not isinstance(node, Loop):
        children = tuple(with_parts(nest, child, parts, replaced) for child in node.children)
        return node if children == node.children else tree.sequence(children)
    body = with_parts(nest, node.body, parts, replaced)
    if body is node.body:
        return node
    positions = dict(node.positions) | {
        part.name: nest.memory.renamed(position, part.name)
        for name, position in node.positions.items()
        for part in parts.get(name, ())
    }
    return replace(node, positions=positions).around(body)
