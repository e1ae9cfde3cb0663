"""Tree rewrites that the primitives share: strip-mining a loop, and permuting a chain of loops."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import groupby

from polyopt.model import tree
from polyopt.model.analysis.conflicts import may_conflict
from polyopt.model.program import fresh_name
from polyopt.model.tree import Loop, LoopKind, Node
from polyopt.schedule.arguments import Misuse
from polyopt.schedule.handles import Halves
from polyopt.schedule.legality.check import find_violation
from polyopt.schedule.loops.trip_counts import stride
from polyopt.schedule.names import names_near
from polyopt.schedule.nest import Nest

# A piece of a tree, and the loops that it is to stand in.
Part = tuple[Sequence[Loop], Node]


def halves(nest: Nest, loop: Loop, factor: int, names: Sequence[str] | None = None) -> Halves:
    """The loops over groups of `factor` iterations and within a group. Their bodies are still `loop`'s."""
    check_names(names, 2)
    taken = names_near(nest, loop)
    for name in taken.intersection(names or ()):
        raise Misuse(f"the name {name!r} is taken")
    step = stride(nest, loop)
    counts = {
        name: position if step == 1 else nest.memory.divide(position, step).quotient
        for name, position in loop.positions.items()
    }
    divisions = {name: nest.memory.divide(count, factor) for name, count in counts.items()}

    def half(n: int, suffix: str, kinds: Collection[LoopKind]) -> Loop:
        return replace(
            loop,
            name=names[n] if names else fresh_name(loop.name + suffix, taken),
            aliases=() if names else tuple(alias + suffix for alias in loop.aliases),
            identity=tree.new_identity(),
            kind=loop.kind if loop.kind in kinds else LoopKind.SERIAL,
            width=loop.width if loop.kind in kinds else 0,
        )

    outer = half(0, "_outer", (LoopKind.PARALLEL, LoopKind.UNROLLED))
    inner = half(1, "_inner", (LoopKind.VECTOR, LoopKind.UNROLLED))
    return Halves(
        replace(outer, positions={name: d.quotient for name, d in divisions.items()}, prefetches=()),
        replace(inner, positions={name: d.remainder for name, d in divisions.items()}),
    )


def check_names(names: Sequence[str] | None, count: int) -> None:
    if names is None:
        return
    is_list = isinstance(names, list | tuple) and all(isinstance(n, str) and n.isidentifier() for n in names)
    if not is_list or not len(set(names)) == len(names) == count:
        raise Misuse(f"names must be {count} different identifiers, outer and inner in turn, not {names!r}")


def chain_through(nest: Nest, loops: Collection[Loop]) -> tuple[Loop, ...]:
    """The loops from the outermost of some nested ones to the innermost."""
    deepest = max(loops, key=lambda loop: len(nest.outer_loops(loop)))
    path = (*nest.outer_loops(deepest), deepest)
    return path[min(map(path.index, loops)) :]


def rearranged(nest: Nest, chain: Sequence[Loop], order: Sequence[Loop]) -> Nest:
    """The nest with other loops in place of a chain.

    What stands between the loops of the chain keeps those of `order` that it has positions in. It shares
    outer loops with its neighbours as far as it can, and failing that has all its loops to itself.
    """
    parts = [
        ([loop for loop in order if node.statements[0] in loop.positions], node) for node in _pieces(chain)
    ]
    shared = nest.with_node(chain[0], assembled(parts))
    if len(parts) == 1 or find_violation(shared, nest) is None:
        return shared
    apart = nest.with_node(chain[0], tree.sequence(assembled([part]) for part in parts))
    return apart if find_violation(apart, nest) is None else shared


def _pieces(chain: Sequence[Loop]) -> list[Node]:
    """The body of the last loop, with what comes before and after it in each of the others."""
    if len(chain) == 1:
        return [chain[0].body]
    siblings = tree.items(chain[0].body)
    place = siblings.index(chain[1])
    return [*siblings[:place], *_pieces(chain[1:]), *siblings[place + 1 :]]


def assembled(parts: Sequence[Part]) -> Node:
    """One tree of the parts, in which neighbours share the loops that they begin with."""
    nodes: list[Node] = []
    for loop, group in groupby(parts, key=lambda part: part[0][0] if part[0] else None):
        if loop is None:
            nodes += [node for _, node in group]
        else:
            nodes.append(loop.around(assembled([(loops[1:], node) for loops, node in group])))
    return tree.sequence(nodes)


def gathered(nest: Nest, siblings: Sequence[Node], chosen: Collection[Node], merged: Node) -> list[Node]:
    """Orders of the siblings with `merged` in place of the chosen ones, the most promising first."""
    places = [n for n, node in enumerate(siblings) if node in chosen]
    between = [node for node in siblings[places[0] : places[-1]] if node not in chosen]
    late: list[Node] = []  # what may depend on a chosen node, and so should follow it
    for node in between:
        earlier = [other for other in siblings[: siblings.index(node)] if other in chosen or other in late]
        if any(_may_depend(nest, other, node) for other in earlier):
            late.append(node)
    head, tail = siblings[: places[0]], siblings[places[-1] + 1 :]
    return [
        tree.sequence([*head, *(node for node in between if node not in after), merged, *after, *tail])
        for after in dict.fromkeys([tuple(late), (), tuple(between)])
    ]


def _may_depend(nest: Nest, one: Node, other: Node) -> bool:
    statements = nest.program.by_name
    return any(may_conflict(statements[a], statements[b]) for a in one.statements for b in other.statements)


def first_legal(nest: Nest, old: Node, candidates: Sequence[Node]) -> Nest:
    """The nest with the first legal candidate in place of `old`, or else with the first, to be refused."""
    nests = [nest.with_node(old, candidate) for candidate in candidates]
    legal = (each for each in nests if len(nests) == 1 or find_violation(each, nest) is None)
    return next(legal, nests[0])
