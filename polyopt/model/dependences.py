"""Exact dependences: those between consecutive uses of an element, with no write in between."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import islpy as isl

from polyopt.model.affine import user_text
from polyopt.model.dataflow import ArrayFlow, accesses_to

if TYPE_CHECKING:
    from polyopt.model.program import Program

KINDS = ("flow", "anti", "output")


@dataclass(frozen=True, eq=False, repr=False)
class Dependence:
    """`relation` maps instances of the statement `source` to instances of `sink` that must run later."""

    kind: str  # "flow": write, then read; "anti": read, then write; "output": write, then write
    array: str
    source: str
    sink: str
    relation: isl.Map

    def __repr__(self) -> str:
        return f"<{self.kind} dependence on {self.array}: {user_text(self.relation)}>"


def array_dependences(program: Program, array: str) -> list[Dependence]:
    """One dependence for each kind and pair of statements, in that order."""
    found: dict[tuple[str, str, str], isl.Map] = {}
    for kind, sink, sources in _sources(ArrayFlow(program, array)):
        for source, pairs in sources.items():
            key = (kind, source, sink)
            found[key] = found[key].union(pairs).coalesce() if key in found else pairs
    rank = {name: n for n, name in enumerate(program.paths)}
    keys = sorted(found, key=lambda key: (KINDS.index(key[0]), rank[key[1]], rank[key[2]]))
    return [Dependence(kind, array, source, sink, found[kind, source, sink]) for kind, source, sink in keys]


def _sources(flow: ArrayFlow) -> Iterator[tuple[str, str, Mapping[str, isl.Map]]]:
    for read in flow.of_reads:
        yield "flow", read.statement.name, read.sources
    for writer in flow.writers:
        for write in accesses_to(writer, flow.array, True):
            yield "anti", writer.name, flow.reads_overwritten(writer, write)
            yield "output", writer.name, flow.last_writes(writer, write).sources
