"""The stretches of a file's text that can be replaced, and what their meaning depends on."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import groupby

from pycparser import c_ast

from polyopt.errors import SourceError
from polyopt.frontends.c import regions
from polyopt.frontends.c.flow import contains
from polyopt.frontends.c.lexer import BLANK, Token, logical_lines
from polyopt.frontends.c.lowering import Lowered, lower_region
from polyopt.frontends.c.preprocess import expansion
from polyopt.frontends.c.regions import Region
from polyopt.frontends.c.symbols import CType, Node
from polyopt.frontends.c.unit import Unit

_OPENING = ("if", "ifdef", "ifndef")
_CONDITIONAL = (*_OPENING, "elif", "else", "endif")


@dataclass(frozen=True)
class Piece:
    """The text from `start` to `end` means `lowered`, as long as the preprocessor treats it as it did."""

    lowered: Lowered
    start: int
    end: int
    expansions: dict[str, str]  # a use of each macro that matters, and what it became
    tested: dict[str, bool]  # the names that conditional directives test, and whether each was defined
    typedefs: dict[str, CType]
    macros: frozenset[str]  # all that are defined


class Rewritable:
    def __init__(self, unit: Unit) -> None:
        self.unit = unit
        self.text = unit.source.texts[unit.source.path]
        self.skipped: list[SourceError] = []  # why loops of a file without pragmas were left alone
        self._lines: dict[str, list[list[Token]]] = {}

    def markers(self, region: Region) -> list[tuple[int, int]]:
        """The lines of the region's two pragmas."""
        if not region.is_marked:
            return []
        nodes = region.block[region.start - 1], region.block[region.stop]
        pragmas = (self.unit.source.pragmas[self.unit.tokens[self.unit.position(node)]] for node in nodes)
        return [(pragma.start, pragma.end) for pragma in pragmas]

    def regions(self, name: str | None) -> list[Region]:
        marked = regions.marked_regions(self.unit)
        if name is not None:
            inside = [region for region in marked if name in (region.name, region.function.decl.name)]
            return inside or [regions.find_region(self.unit, name)]
        bodies = []
        for function in () if marked else regions.functions_with_loops(self.unit):
            try:
                bodies.append(regions.body_region(self.unit, function))
            except SourceError as error:
                self.skipped.append(error)
        return marked or bodies

    def pieces(self, region: Region) -> Iterator[Piece]:
        """New code goes in a block of its own, so a declaration that later code uses ends a piece."""
        if any(
            self.unit.tokens[n].source != self.unit.source.path for n in regions.token_span(self.unit, region)
        ):
            raise self.unit.error(
                "only text of the file itself can be rewritten, not of a header", region.function.decl
            )
        stays = (
            (c_ast.Return, c_ast.Decl, c_ast.Typedef) if self._declares_for_later(region) else c_ast.Return
        )
        for run in _runs(region, [not isinstance(node, stays) for node in region.statements]):
            if region.is_marked:
                yield self._piece(run)
            elif piece := self._attempt(run, []):
                yield piece
            else:
                singles = (replace(run, start=n, stop=n + 1) for n in range(run.start, run.stop))
                works = [bool(self._attempt(one, self.skipped if _has_loop(one) else [])) for one in singles]
                yield from filter(None, (self._attempt(part, self.skipped) for part in _runs(run, works)))

    def _declares_for_later(self, region: Region) -> bool:
        if not region.is_marked or contains(c_ast.Return, *region.statements):
            return True
        function = self.unit.definitions[region.function.decl.name]
        after = self._words(regions.token_span(self.unit, region).stop, function[-1])
        after.update(
            token.value
            for token in self.unit.tokens[regions.token_span(self.unit, region).stop : function[-1]]
        )
        return any(
            isinstance(node, c_ast.Decl | c_ast.Typedef) and node.name in after for node in region.statements
        )

    def _attempt(self, region: Region, failures: list[SourceError]) -> Piece | None:
        try:
            return self._piece(region)
        except SourceError as error:
            failures.append(error)
            return None

    def _piece(self, region: Region) -> Piece:
        unit, span = self.unit, regions.token_span(self.unit, region)
        start, end = self._extent(region, span)
        lowered = lower_region(
            unit, region, embedded=True, also_used=self._conditionally_used(region, start, end)
        )
        spans = [span, *(unit.definitions[callee.decl.name] for callee in lowered.around.callees)]
        macros = unit.source.macros_before(span[0])
        tested = self._tested_inside(start, end).union(*map(self._tested_round, spans[1:]))
        tokens = [unit.tokens[n] for each in spans for n in each]
        written = (token.value for line in self._between(unit.source.path, start, end) for token in line)
        used = {*tested, *written, *(name for token in tokens for name in token.expanded_from)}
        uses = [
            _sample_use(macros[name])
            for name in sorted(used & macros.keys())
            if not name.startswith("_Pragma")
        ]
        typedefs = unit.symbols.typedefs_in(*region.statements, *lowered.around.callees)
        return Piece(
            lowered,
            start,
            end,
            {use: expansion(use, macros) for use in uses},
            {name: name in macros for name in sorted(tested)},
            typedefs,
            frozenset(macros),
        )

    def _extent(self, region: Region, span: range) -> tuple[int, int]:
        tokens, pragmas = self.unit.tokens, self.unit.source.pragmas
        before, first, last, after = (tokens[n] for n in (span[0] - 1, span[0], span[-1], span[-1] + 1))
        if before.start == first.start or last.start == after.start:
            raise self.unit.error(
                "a loop nest that is part of a macro cannot be rewritten", region.statements[0]
            )
        start = pragmas[before].end if self.unit.marker(span[0] - 1) else self._line_start(first.start)
        if self.unit.marker(span[-1] + 1):
            return start, pragmas[after].start
        return start, self._line_start(after.start) if last.expanded_from else last.start + 1

    def _line_start(self, offset: int) -> int:
        """The start of the line, if there is only space before the offset."""
        indent = len(self.text[:offset].rstrip(" \t"))
        return indent if self.text[indent - 1] in "\r\n" else offset

    def _between(self, file: str, start: int, end: int) -> list[list[Token]]:
        """The tokens of each line as it was written."""
        if file not in self._lines:
            lines = logical_lines(self.unit.source.texts[file], file)
            self._lines[file] = [[token for token in line if token.type not in BLANK] for line in lines]
        return [
            line for line in self._lines[file] if line and line[0].start < end and start <= line[-1].start
        ]

    def _words(self, first: int, last: int) -> set[str]:
        lines = self._between(
            self.unit.source.path, self.unit.tokens[first].start, self.unit.tokens[last].start
        )
        return {token.value for line in lines for token in line}

    def _tested_inside(self, start: int, end: int) -> set[str]:
        """The names that decide which statements the region has. Those that guard only pragmas do not."""
        names: set[str] = set()
        opened: list[tuple[Token, set[str]]] = []
        for line in self._between(self.unit.source.path, start, end):
            directive = _directive(line)
            is_stray = directive in _CONDITIONAL and directive not in _OPENING and not opened
            if is_stray or directive in ("define", "undef", "include"):
                reason = f"move this #{directive} out of the region"
                raise SourceError(reason, self.unit.source.location(line[0]))
            if directive in _OPENING:
                opened.append((line[0], set()))
            if directive == "endif":
                opened.pop()
            elif directive in _CONDITIONAL:
                opened[-1][1].update(_tested_by(line))
            elif directive != "pragma":
                names.update(*(tested for _, tested in opened))
        if opened:
            reason = "this conditional ends outside the region"
            raise SourceError(reason, self.unit.source.location(opened[-1][0]))
        return names

    def _tested_round(self, function: range) -> set[str]:
        """The names that decide whether a function is defined, or what is in it."""
        first, last = self.unit.tokens[function[0]], self.unit.tokens[function[-1]]
        opened: list[set[str]] = [set()]
        for line in self._between(first.source, 0, last.start):
            directive = _directive(line)
            if directive in _OPENING:
                opened.append(set())
            opened[-1] |= _tested_by(line)
            if directive == "endif" and line[0].start < first.start:
                opened.pop()
        return set().union(*opened)

    def _conditionally_used(self, region: Region, start: int, end: int) -> set[str]:
        """The names that the rest of the function may use under other flags, but for loop counters."""
        function = self.unit.definitions[region.function.decl.name]
        opened: list[list[str]] = []
        names: set[str] = set()
        bounds = self.unit.tokens[function[0]].start, self.unit.tokens[function[-1]].start
        for line in self._between(self.unit.source.path, *bounds):
            directive = _directive(line)
            if directive in _CONDITIONAL and directive not in _OPENING and opened:
                names |= _not_set_first(opened.pop())
            if directive in _CONDITIONAL and directive != "endif":
                opened.append([])
            elif opened and not start <= line[0].start < end:
                opened[-1] += [token.value for token in line]
        return names


def _runs(region: Region, included: list[bool]) -> Iterator[Region]:
    """The longest runs of included statements, where there is a loop to optimise."""
    for is_included, group in groupby(range(region.start, region.stop), lambda n: included[n - region.start]):
        numbers = list(group)
        run = replace(region, start=numbers[0], stop=numbers[-1] + 1)
        if is_included and (
            _has_loop(run) or (region.is_marked and contains(c_ast.FuncCall, *run.statements))
        ):
            yield run


def _has_loop(region: Region) -> bool:
    statements: list[Node] = region.statements
    return contains((c_ast.For, c_ast.While, c_ast.DoWhile), *statements)


def _directive(line: list[Token]) -> str | None:
    return str(line[1].value) if line[0].value == "#" and line[1:] else None


def _tested_by(line: list[Token]) -> set[str]:
    words = line[2:] if _directive(line) in _CONDITIONAL else []
    return {token.value for token in words if token.type == "CPP_ID"} - {"defined"}


def _not_set_first(words: list[str]) -> set[str]:
    text = " ".join(words)
    counters = {found[1]: found.start(1) for found in reversed(list(re.finditer(r"\bfor \( (\w+) = ", text)))}
    first_uses = {found[0]: found.start() for found in reversed(list(re.finditer(r"\w+", text)))}
    return {name for name, position in first_uses.items() if counters.get(name) != position}


def _sample_use(macro: Node) -> str:
    """Numbers make good arguments: whatever is pasted to one is still a token."""
    if macro.arglist is None:
        return str(macro.name)
    return f"{macro.name}({', '.join(str(n + 1) for n in range(len(macro.arglist)))})"
