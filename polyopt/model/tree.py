"""Schedule trees: the order in which statement instances run.

The nodes are isl's (one-dimensional band, sequence, leaf) as immutable Python values, so that a loop keeps
its name and its marks while primitives move it. `to_isl` gives isl's own form.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from itertools import chain

import islpy as isl

from polyopt.model.polyhedra.affine import isl_name


class LoopKind(enum.Enum):
    SERIAL = "serial"
    PARALLEL = "parallel"
    VECTOR = "vector"
    UNROLLED = "unrolled"


@dataclass(frozen=True, eq=False)
class Leaf:
    """Where a statement runs. Each has one leaf, and the loops above it tell its instances apart."""

    statement: str

    @property
    def statements(self) -> tuple[str, ...]:
        return (self.statement,)


@dataclass(frozen=True, eq=False)
class Sequence:
    """Children that run one after another. Make one with `sequence`."""

    children: tuple[Node, ...]

    @cached_property
    def statements(self) -> tuple[str, ...]:
        return tuple(chain.from_iterable([child.statements for child in self.children]))


@dataclass(frozen=True, eq=False)
class Token:
    """Equal only to itself. It has no fields, so it does not change a tree's digest from run to run."""


def new_identity() -> frozenset[Token]:
    return frozenset({Token()})


@dataclass(frozen=True, eq=False, repr=False)
class Loop:
    """Runs its body once for each value of its variable, upwards unless `descending`.

    `positions[s]` maps each instance of statement `s` to the value at which it runs.

    A PARALLEL loop directly inside another is collapsed with it. A VECTOR loop takes `width` consecutive
    iterations at a time, from wherever the loop starts, and runs its body once for all of them: in each
    statement, every lane reads before any lane writes. It must be legal as a serial loop too. An UNROLLED
    loop has at most `width` iterations.

    A Loop is also a handle: later versions and copies of it share a token of its `identity`.
    """

    name: str
    positions: Mapping[str, isl.PwAff]
    body: Node
    descending: bool = False
    kind: LoopKind = LoopKind.SERIAL
    width: int = 0
    aliases: tuple[str, ...] = ()
    prefetches: tuple[tuple[str, int], ...] = ()  # (array, how many iterations ahead)
    intrinsic: object = None  # what replaces the nest from here inwards
    identity: frozenset[Token] = field(default_factory=new_identity)
    # Only in a source program that has control statements.
    header: str = ""  # the statement that decides which of its iterations run
    locals: frozenset[str] = frozenset()  # the temporaries that begin their lives inside it

    def __repr__(self) -> str:
        return f"<loop {self.name} round {', '.join(self.statements)}>"

    @cached_property
    def statements(self) -> tuple[str, ...]:
        return self.body.statements

    @cached_property
    def inner_loops(self) -> tuple[Loop, ...]:
        """All the loops inside it. A step leaves most of a tree as it was, so this is worth keeping."""
        return all_loops(self.body)

    @cached_property
    def inner_paths(self) -> Mapping[str, tuple[Loop, ...]]:
        return paths(self.body)

    @cached_property
    def has_unrolled(self) -> bool:
        """Whether it or a loop inside it is unrolled."""
        return any(loop.kind is LoopKind.UNROLLED for loop in (self, *self.inner_loops))

    def time(self, statement: str) -> isl.PwAff:
        """The position, negated if need be so that it grows as the loop runs."""
        return self.positions[statement].neg() if self.descending else self.positions[statement]

    def around(self, body: Node) -> Loop:
        """This loop round another body, made of statements that it already has positions for."""
        return replace(self, body=body, positions={name: self.positions[name] for name in body.statements})


Node = Leaf | Sequence | Loop


def sequence(children: Iterable[Node]) -> Node:
    """The nodes in order, with nested sequences flattened. One node stands for itself."""
    flat = tuple(item for child in children for item in items(child))
    return flat[0] if len(flat) == 1 else Sequence(flat)


def items(node: Node) -> tuple[Node, ...]:
    """The node as a list of siblings."""
    return node.children if isinstance(node, Sequence) else (node,)


def top_loops(node: Node) -> tuple[Loop, ...]:
    """The loops among those siblings."""
    return tuple(item for item in items(node) if isinstance(item, Loop))


def all_loops(node: Node) -> tuple[Loop, ...]:
    """Each loop, in the order printed."""
    found: list[Loop] = []
    for item in items(node):
        if isinstance(item, Loop):
            found += (item, *item.inner_loops)
    return tuple(found)


def loops(node: Node, outer: tuple[Loop, ...] = ()) -> Iterator[tuple[Loop, tuple[Loop, ...]]]:
    """Each loop, in the order printed, with the loops round it."""
    for item in items(node):
        if isinstance(item, Loop):
            yield item, outer
            yield from loops(item.body, (*outer, item))


def paths(node: Node, outer: tuple[Loop, ...] = ()) -> dict[str, tuple[Loop, ...]]:
    """The loops round each statement, outermost first, with the statements in the order printed."""
    found: dict[str, tuple[Loop, ...]] = {}
    for item in items(node):
        if isinstance(item, Loop):
            around = (*outer, item)
            for name, inner in item.inner_paths.items():
                found[name] = around + inner
        else:
            found |= dict.fromkeys(item.statements, outer)
    return found


def shared_loops(*statement_paths: tuple[Loop, ...]) -> tuple[Loop, ...]:
    """The loops that all the paths begin with."""
    levels = zip(*statement_paths, strict=False)
    return tuple(level[0] for level in levels if all(loop is level[0] for loop in level))


def restrict(node: Node, statements: Collection[str]) -> Node:
    """The tree without any other statements, nor the loops that this empties."""
    if all(name in statements for name in node.statements):
        return node
    if isinstance(node, Leaf) or not any(name in statements for name in node.statements):
        return Sequence(())
    if isinstance(node, Loop):
        return node.around(restrict(node.body, statements))
    return sequence(restrict(child, statements) for child in node.children)


def replace_node(
    root: Node, old: Node, new: Node, position: Callable[[Loop, str], isl.PwAff] | None = None
) -> Node:
    """Put `new` where `old` is. `position` places each statement that is new to a loop above it."""
    if root is old:
        return new
    if isinstance(root, Leaf) or old.statements[0] not in root.statements:
        return root
    if isinstance(root, Sequence):
        place = next(n for n, child in enumerate(root.children) if old.statements[0] in child.statements)
        inside = replace_node(root.children[place], old, new, position)
        flat = (*root.children[:place], *items(inside), *root.children[place + 1 :])
        return flat[0] if len(flat) == 1 else Sequence(flat)
    body = replace_node(root.body, old, new, position)
    if not body.statements:
        return Sequence(())
    if body.statements == root.statements:
        return replace(root, body=body)
    positions = {
        name: root.positions[name] if position is None or name in root.positions else position(root, name)
        for name in body.statements
    }
    return replace(root, body=body, positions=positions)


def to_isl(
    root: Node,
    domains: Mapping[str, isl.Set],
    decorate: Callable[[isl.ScheduleNode, Loop], isl.ScheduleNode] | None = None,
) -> isl.Schedule:
    """The tree as isl's, with a mark above each band. `decorate` may put other marks and options there."""

    def build(node: Node) -> isl.Schedule:
        if isinstance(node, Leaf):
            return isl.Schedule.from_domain(isl.UnionSet.from_set(domains[node.statement]))
        if isinstance(node, Sequence):
            if not node.children:
                return isl.Schedule.from_domain(isl.UnionSet("{ }"))
            return _in_sequence([build(child) for child in node.children])
        times = (isl.UnionPwAff.from_pw_aff(node.time(name)) for name in node.statements)
        band = isl.MultiUnionPwAff.from_union_pw_aff(reduce(isl.UnionPwAff.union_add, times))
        inside = build(node.body).align_params(band.get_space())  # a position may use other sizes
        top = inside.insert_partial_schedule(band).get_root().child(0)
        return (decorate or _mark_by_name)(top, node).get_schedule()

    return build(root)


def _in_sequence(schedules: list[isl.Schedule]) -> isl.Schedule:
    """Joined in halves, since isl copies both sides at each join."""
    if len(schedules) == 1:
        return schedules[0]
    middle = len(schedules) // 2
    return _in_sequence(schedules[:middle]).sequence(_in_sequence(schedules[middle:]))


def _mark_by_name(band: isl.ScheduleNode, loop: Loop) -> isl.ScheduleNode:
    kind = "" if loop.kind is LoopKind.SERIAL else f" {loop.kind.value}"
    return band.insert_mark(isl.Id(isl_name(loop.name) + kind))
