"""Exact dependences: those between consecutive uses of an element, with no write in between."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import islpy as isl

from polyopt.model.analysis.dataflow import ArrayFlow, Scop, accesses_to
from polyopt.model.budgets.lock import locked
from polyopt.model.polyhedra.affine import user_text
from polyopt.model.tree import Leaf, Loop, Node, sequence

KINDS = ("flow", "anti", "output")


@dataclass(frozen=True, eq=False, repr=False)
class Dependence:
    """`relation` maps instances of the statement `source` to instances of `sink` that must run later."""

    kind: str  # "flow": write, then read; "anti": read, then write; "output": write, then write
    array: str
    source: str
    sink: str
    relation: isl.Map

    @locked
    def __repr__(self) -> str:
        return f"<{self.kind} dependence on {self.array}: {user_text(self.relation)}>"


def array_dependences(program: Scop, backwards: Scop, array: str) -> list[Dependence]:
    """One for each kind and pair of statements, in that order. `backwards` has the `reversed_order`."""
    found: dict[tuple[str, str, str], isl.Map] = {}
    for kind, source, sink, pairs in _pairs(program, backwards, array):
        key = (kind, source, sink)
        found[key] = found[key].union(pairs).coalesce() if key in found else pairs
    rank = {name: n for n, name in enumerate(program.paths)}
    keys = sorted(found, key=lambda key: (KINDS.index(key[0]), rank[key[1]], rank[key[2]]))
    return [Dependence(kind, array, source, sink, found[kind, source, sink]) for kind, source, sink in keys]


def _pairs(program: Scop, backwards: Scop, array: str) -> Iterator[tuple[str, str, str, isl.Map]]:
    forwards = ArrayFlow(program, array)
    for read in forwards.of_reads:
        yield from (("flow", source, read.statement.name, pairs) for source, pairs in read.sources.items())
    for writer in forwards.writers:
        for write in accesses_to(writer, array, True):
            sources = forwards.last_writes(writer, write).sources
            yield from (("output", source, writer.name, pairs) for source, pairs in sources.items())
    # The next write after a read is the last one before it when time runs backwards.
    for read in ArrayFlow(backwards, array).of_reads:
        yield from (
            ("anti", read.statement.name, sink, pairs.reverse()) for sink, pairs in read.sources.items()
        )


def reversed_order(node: Node) -> Node:
    if isinstance(node, Loop):
        return replace(node, body=reversed_order(node.body), descending=not node.descending)
    return node if isinstance(node, Leaf) else sequence(map(reversed_order, reversed(node.children)))
