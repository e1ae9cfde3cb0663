"""Finds what to rewrite in a function that has no pragmas: as much at once as can be, and else its parts.

A piece takes in the statements that set its loops up, so that `float *end = a + n` is known for what it is.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace

from pycparser import c_ast

from polyopt.errors import SourceError
from polyopt.frontends.c import TOO_DEEP
from polyopt.frontends.c.liveness import LOOPS, Liveness, contains
from polyopt.frontends.c.regions import Region, token_span
from polyopt.frontends.c.rewritable import Piece, Rewritable
from polyopt.frontends.c.symbols import Node, descendants
from polyopt.model.budgets.work import reading

_MOST_INLINED_LOOPS = 4


class NoGain(SourceError):
    """The new loops would be no faster than the old."""


class NestSearch:
    """`take` rewrites a piece, or raises a SourceError. Why each nest was left goes to `source.skipped`."""

    def __init__(self, source: Rewritable, take: Callable[[Piece], None]) -> None:
        self._source, self._unit, self._take = source, source.unit, take
        self._flow = Liveness(source.unit)
        self._loops: dict[str, int] = {}  # in each function, with those that it calls

    def search(self, region: Region) -> None:
        loops = [n for n in range(region.start, region.stop) if contains(LOOPS, region.block[n])]
        if not loops:
            return
        shortest = replace(region, stop=loops[-1] + 1)
        region = region if self._kept_out(shortest) and not self._kept_out(region) else shortest
        if kept := self._kept_out(region):
            self._search_beside(region, kept[-1])
        elif (error := self._attempt(region)) is None:
            return
        elif region.stop - region.start == 1:
            self._leave(region, error)
        elif not isinstance(error, NoGain) and (culprit := self._culprit(region, error)) is not None:
            self._search_beside(region, culprit)
        elif len(loops) > 1:
            for start, last in zip([region.start, *(n + 1 for n in loops)], loops, strict=False):
                self.search(replace(region, start=start, stop=region.stop if last == loops[-1] else last + 1))
        elif isinstance(error, NoGain):
            self._leave(replace(region, start=loops[0]), error)
        else:
            self._search_beside(region, loops[0])

    def _search_beside(self, region: Region, number: int) -> None:
        self.search(replace(region, stop=number))
        if not isinstance(region.block[number], c_ast.Decl):
            alone = replace(region, start=number, stop=number + 1)
            if not self._is_entered(alone):
                self.search(alone)
            else:
                self._descend(alone.path, region.block[number], region)
        self.search(replace(region, start=number + 1))

    def _attempt(self, region: Region) -> SourceError | None:
        location = self._unit.location(region.statements[0])
        try:
            self._reject_large_calls(region)
            with reading(region.name, location):
                piece = self._source.piece(region)
            self._take(piece)
        except SourceError as error:
            return error
        except RecursionError:
            return SourceError(TOO_DEEP, location)
        return None

    def _reject_large_calls(self, region: Region) -> None:
        """Inlining them would take long, and again at each level of the search, for little gain."""
        for call in (node for node in descendants(*region.statements) if isinstance(node, c_ast.FuncCall)):
            if (name := str(getattr(call.name, "name", ""))) in self._unit.definitions:
                if name not in self._loops:
                    nodes = descendants(*self._flow.callees(call))
                    self._loops[name] = sum(isinstance(node, LOOPS) for node in nodes)
                if self._loops[name] > _MOST_INLINED_LOOPS:
                    raise self._unit.error(f"the loops of {name} are rewritten where they are", call)

    def _leave(self, region: Region, error: SourceError) -> None:
        node = region.statements[0]
        error = error.placed(self._unit.location(node))
        if str(error) not in map(str, self._source.skipped):
            self._source.skipped.append(error)
        if not isinstance(error, NoGain):
            self._descend(region.path, node, region)

    def _descend(self, path: tuple[Node, ...], node: Node, region: Region) -> None:
        """To the blocks and loops inside a statement, unless the user's threads may run them."""
        tokens = (self._unit.tokens[n] for n in self._unit.definitions[region.function.decl.name])
        pragmas = self._unit.source.pragmas
        if not any(token in pragmas and pragmas[token].words[:1] == ("omp",) for token in tokens):
            for inner, last in _parts(path, node):
                if isinstance(last, c_ast.Compound):
                    self.search(Region(region.name, region.function, (*inner, last), 0, len(list(last))))
                else:
                    block = c_ast.Compound([last], last.coord)
                    self.search(Region(region.name, region.function, (*inner, block), 0, 1, self._span(last)))

    def _span(self, loop: Node) -> range:
        unit = self._unit
        start = unit.position(loop)
        stop = unit.syntax.after_statement(start)
        while unit.tokens[start - 1] in unit.source.pragmas:
            start -= 1
        return range(start, stop)

    def _culprit(self, region: Region, error: SourceError) -> int | None:
        """The statement that an error is in."""
        unit, place = self._unit, error.location
        if place is None or place.file != unit.source.path:
            return None
        for number in range(region.start, region.stop):
            span = token_span(unit, replace(region, start=number, stop=number + 1))
            first, last = (unit.place(n) for n in (span.start, span.stop - 1))
            if span and (first.line, first.column) <= (place.line, place.column) <= (last.line, last.column):
                return number
        return None

    def _kept_out(self, region: Region) -> list[int]:
        """New code goes in a block of its own, which must hide no declaration or label that others use."""
        later = self._source.words_after(region)
        return [
            n
            for n, node in enumerate(region.statements, region.start)
            if not later.isdisjoint(_declared_names(node)) or self._is_entered(region, node)
        ]

    def _is_entered(self, region: Region, *statements: Node) -> bool:
        """Whether a jump from outside the region leads into these, or else into any of its own."""
        inside = set(descendants(*region.statements))
        jumps = (node for node in descendants(region.function) if isinstance(node, c_ast.Goto))
        targets = {node.name for node in jumps if node not in inside}
        nodes = statements or region.statements
        labels = {node.name for node in descendants(*nodes) if isinstance(node, c_ast.Label)}
        return bool(targets & labels) or any(isinstance(node, c_ast.Case | c_ast.Default) for node in nodes)


def _declared_names(node: Node) -> set[str]:
    if not isinstance(node, c_ast.Decl | c_ast.Typedef):
        return set()
    kinds = c_ast.Enumerator, c_ast.Enum, c_ast.Struct, c_ast.Union
    inner = (each for each in descendants(node) if isinstance(each, kinds))
    defined = (each.name for each in inner if isinstance(each, c_ast.Enumerator) or list(each))
    return {node.name, *defined} - {None}


def _parts(path: tuple[Node, ...], node: Node) -> Iterator[tuple[tuple[Node, ...], Node]]:
    """Each outermost block or loop inside a statement, and the nodes round it."""
    if isinstance(node, c_ast.Compound):
        yield path, node
    elif isinstance(node, (*LOOPS, c_ast.If, c_ast.Switch, c_ast.Case, c_ast.Default, c_ast.Label)):
        for child in node:
            yield from [((*path, node), child)] if isinstance(child, LOOPS) else _parts((*path, node), child)
