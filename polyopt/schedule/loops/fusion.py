"""Primitives that join, separate and reorder what stands side by side."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from polyopt.errors import ScheduleError
from polyopt.model import tree
from polyopt.model.analysis.reachability import Reachability
from polyopt.model.program import fresh_name
from polyopt.model.tree import Loop, LoopKind, Node, shared_loops
from polyopt.schedule.arguments import Misuse, at_least
from polyopt.schedule.handles import LoopRef, Loops
from polyopt.schedule.loops.nesting import first_legal, gathered
from polyopt.schedule.names import distinct, find_loop, find_statements, listed, loop_names
from polyopt.schedule.nest import Nest


def fuse(nest: Nest, *loops: LoopRef) -> tuple[Nest, Loop]:
    """Make sibling loops one, over the union of their ranges, with equal index values together.

    The loop answers to all the old names. What stands between the loops moves out of the way.
    `fuse("i", "j")`:

        for i in range(n):            for i in range(n):
            S0(i)              ->         S0(i)
        for j in range(n):                S1(i)
            S1(j)
    """
    at_least(2, loops, "loop")
    found = distinct(loops, [find_loop(nest, name) for name in loops])
    outer = nest.outer_loops(found[0])
    if any(nest.outer_loops(loop) != outer for loop in found):
        raise Misuse(
            f"the loops {listed(loops)} are not siblings; fuse the loops round them first",
            loop_names(nest).values(),
        )
    parent = outer[-1].body if outer else nest.order
    siblings = tree.items(parent)
    merged = _merged(nest, sorted(found, key=siblings.index))
    return first_legal(nest, parent, gathered(nest, siblings, found, merged)), merged


def _merged(nest: Nest, loops: Sequence[Loop]) -> Loop:
    marks = {(loop.kind, loop.width * (loop.kind is LoopKind.VECTOR)) for loop in loops} - {
        (LoopKind.SERIAL, 0)
    }
    if len(marks) > 1:
        raise ScheduleError(
            "the loops are marked in different ways; fuse them first, and then mark the result"
        )
    kind, width = marks.pop() if marks else (LoopKind.SERIAL, 0)
    body = tree.sequence(loop.body for loop in loops)
    names = list(dict.fromkeys(name for loop in loops for name in (loop.name, *loop.aliases)))
    inner = {loop.name for loop, _ in tree.loops(body)}
    free = [name for name in names if name not in inner]
    name = free[0] if free else fresh_name("_".join(names), {*inner, *nest.program.names})
    return Loop(
        name,
        {statement: position for loop in loops for statement, position in loop.positions.items()},
        body,
        loops[0].descending,
        kind,
        width,
        aliases=tuple(alias for alias in names if alias != name),
        prefetches=tuple(dict.fromkeys(prefetch for loop in loops for prefetch in loop.prefetches)),
        identity=frozenset().union(*(loop.identity for loop in loops)),
    )


def distribute(
    nest: Nest, loop: LoopRef, groups: Sequence[Sequence[str] | str] | None = None
) -> tuple[Nest, Loops]:
    """Give each statement in `loop` a copy of its own, or each of `groups`, in the order that they are given.

    `distribute("i")`:

        for i in range(n):            for i in range(n):
            S0(i)              ->         S0(i)
            S1(i)                     for i in range(n):
                                          S1(i)
    """
    found = find_loop(nest, loop)
    members = [[name] for name in found.statements] if groups is None else _members(nest, found, groups)
    copies = tree.sequence(_with_own_names(nest, tree.restrict(found, set(group))) for group in members)
    return nest.with_node(found, copies), tree.top_loops(copies)


def ordered_components(names: Sequence[str], edges: Iterable[tuple[str, str]]) -> list[list[str]]:
    """The strongly connected components of a graph, in topological order, and otherwise as in `names`."""
    numbers = {name: n for n, name in enumerate(names)}
    graph = Reachability(len(names))
    for source, sink in edges:
        graph.add(numbers[source], 1 << numbers[sink])
    return [[names[n] for n in component] for component in graph.components()]


def _members(nest: Nest, loop: Loop, groups: Sequence[Sequence[str] | str]) -> list[list[str]]:
    if not isinstance(groups, list | tuple):
        raise ScheduleError(f'groups are lists of statements, as in [["S0", "S2"], ["S1"]], not {groups!r}')
    members = [
        [
            statement.name
            for name in (group if isinstance(group, list | tuple) else [str(group)])
            for statement in find_statements(nest, name)
        ]
        for group in groups
    ]
    if sorted(name for group in members for name in group) != sorted(loop.statements):
        raise Misuse(
            f"the groups must name each statement in {loop.name!r} once: {', '.join(loop.statements)}",
            loop.statements,
        )
    return members


def _with_own_names(nest: Nest, node: Node) -> Node:
    """Loops that were fused drop the names that they had from statements that have left them."""
    if not any(loop.aliases for loop, _ in tree.loops(node)):
        return node
    if not isinstance(node, Loop):
        return tree.sequence(_with_own_names(nest, item) for item in tree.items(node))
    body = _with_own_names(nest, node.body)
    iterators = {name for statement in node.statements for name in nest.program.by_name[statement].iterators}
    nearby = {loop.name for name in node.statements for loop in nest.paths[name]} - {node.name}
    names = (node.name, *node.aliases)
    own = [name for name in names if name not in nearby and _stem(name) in iterators]
    name, *aliases = own or names
    return replace(node, name=name, aliases=tuple(aliases), body=body)


def _stem(name: str) -> str:
    while name.endswith(("_outer", "_inner")):
        name = name.rpartition("_")[0]
    return name


def reorder_statements(nest: Nest, *names: str) -> Nest:
    """Put siblings in this order. A statement stands for the nest that holds it; the rest keep their places.

    `reorder_statements("S1", "S0")`:

        for i in range(n):            for i in range(n):
            S0(i)              ->         S1(i)
            S1(i)                         S0(i)
    """
    at_least(2, names, "statement")
    groups = [[statement.name for statement in find_statements(nest, name)] for name in names]
    outer = shared_loops(*(nest.paths[name] for group in groups for name in group))
    parent = outer[-1].body if outer else nest.order
    siblings = tree.items(parent)
    owner: dict[Node, str] = {}
    for name, group in zip(names, groups, strict=True):
        for node in (node for node in siblings if not set(group).isdisjoint(node.statements)):
            if node in owner:
                place = f"both inside the loop {node.name!r}" if isinstance(node, Loop) else "one statement"
                raise ScheduleError(
                    f"{owner[node]!r} and {name!r} are {place}, so they are not siblings here"
                )
            owner[node] = name
    wanted = iter(owner)
    return nest.with_node(parent, tree.sequence(next(wanted) if node in owner else node for node in siblings))
