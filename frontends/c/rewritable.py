"""The parts of a file's text that `polyopt cc` can replace, and what their meaning depends on."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import groupby

from pycparser import c_ast

from polyopt.errors import SourceError
from polyopt.frontends.c import regions
from polyopt.frontends.c.library import ALLOCATORS
from polyopt.frontends.c.liveness import LOOPS, contains
from polyopt.frontends.c.lowering import Lowered, lower_region
from polyopt.frontends.c.macro_assumptions import MacroAssumptions, macro_assumptions
from polyopt.frontends.c.preprocessor.directives import CONDITIONAL, OPENING, directive_of
from polyopt.frontends.c.preprocessor.lexer import Token
from polyopt.frontends.c.regions import Region
from polyopt.frontends.c.symbols import Node, descendants
from polyopt.frontends.c.unit import Unit
from polyopt.frontends.c.unknown_macros import names_read

_CHANGING_MACROS = ("define", "undef", "include", "pragma push_macro", "pragma pop_macro")


@dataclass(frozen=True)
class Piece:
    """The text from `start` to `end` means `lowered`, as long as the preprocessor treats it as it did."""

    lowered: Lowered
    start: int
    end: int
    assumptions: MacroAssumptions


class Rewritable:
    def __init__(self, unit: Unit) -> None:
        self.unit = unit
        self.text = unit.source.texts[unit.source.path]
        self.skipped: list[SourceError] = []  # why loops of a file without pragmas were left alone

    def markers(self, region: Region) -> list[tuple[int, int]]:
        """The lines of the region's two pragmas."""
        if not region.is_marked:
            return []
        nodes = region.block[region.start - 1], region.block[region.stop]
        pragmas = (self.unit.source.pragmas[self.unit.tokens[self.unit.position(node)]] for node in nodes)
        return [pragma.line for pragma in pragmas if pragma.line]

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
        """Of a marked region. New code gets its own block, so a declaration for later code ends a piece."""
        is_split = any(isinstance(node, c_ast.Return) for node in region.statements)
        declared = {node.name for node in region.statements if isinstance(node, c_ast.Decl | c_ast.Typedef)}
        is_split |= not declared.isdisjoint(self.words_after(region))
        return map(self.piece, _runs(region, [not (is_split and _stays(node)) for node in region.statements]))

    def words_after(self, region: Region) -> set[str]:
        """In the rest of its block, under any flags."""
        stop = regions.token_span(self.unit, region).stop
        end = regions.token_span(self.unit, replace(region, stop=len(region.block))).stop
        return self._words(stop, end) | {token.value for token in self.unit.tokens[stop:end]}

    def piece(self, region: Region) -> Piece:
        unit, span = self.unit, regions.token_span(self.unit, region)
        if any(unit.tokens[n].source != unit.source.path for n in span):
            reason = "only text of the file itself can be rewritten, not of a header"
            raise unit.error(reason, region.function.decl)
        start, end = self._extent(region, span)
        self._check_directives(start, end)
        lowered = lower_region(
            unit, region, embedded=True, also_used=self._conditionally_used(region, start, end)
        )
        return Piece(lowered, start, end, macro_assumptions(lowered.context, start, end))

    def _extent(self, region: Region, span: range) -> tuple[int, int]:
        tokens, pragmas = self.unit.tokens, self.unit.source.pragmas
        before, first, last, after = (tokens[n] for n in (span[0] - 1, span[0], span[-1], span[-1] + 1))
        if before.start == first.start or last.start == after.start:
            raise self.unit.error(
                "a loop nest that is part of a macro cannot be rewritten", region.statements[0]
            )
        opening = pragmas[before].line if self.unit.marker(span[0] - 1) else None
        start = opening[1] if opening else self._line_start(first.start)
        if self.unit.marker(span[-1] + 1) and (closing := pragmas[after].line):
            return start, closing[0]
        if last.is_expanded:
            return start, self._line_start(after.start)
        return start, last.start + 1 + self.text.startswith("%>", last.start)

    def _line_start(self, offset: int) -> int:
        """The start of the line, if there is only space before the offset."""
        indent = len(self.text[:offset].rstrip(" \t"))
        return indent if self.text[indent - 1] in "\r\n" else offset

    def _between(self, start: int, end: int) -> list[list[Token]]:
        """The tokens of each line as it was written."""
        lines = self.unit.source.lines[self.unit.source.path]
        return [line for line in lines if line[0].start < end and start <= line[-2].start]

    def _words(self, first: int, last: int) -> set[str]:
        lines = self._between(self.unit.tokens[first].start, self.unit.tokens[last].start)
        return {token.value for line in lines for token in line}

    def _check_directives(self, start: int, end: int) -> None:
        """The text goes into a block of its own, after the tests of its macros."""
        opened: list[Token] = []
        for line in self._between(start, end):
            directive = directive_of(line)
            if directive == "pragma" and line[2].value in ("push_macro", "pop_macro"):
                directive = f"pragma {line[2].value}"
            is_stray = directive in CONDITIONAL and directive not in OPENING and not opened
            if is_stray or directive in _CHANGING_MACROS:
                raise self.unit.source.error(f"move this #{directive} out of the region", line[0])
            if directive in OPENING:
                opened.append(line[0])
            if directive == "endif":
                opened.pop()
        if opened:
            raise self.unit.source.error("this conditional ends outside the region", opened[-1])

    def _conditionally_used(self, region: Region, start: int, end: int) -> set[str]:
        """The names that the rest of the function may use under other flags, but for loop counters."""
        function = self.unit.definitions[region.function.decl.name]
        opened: list[list[str]] = []
        names: set[str] = set()
        bounds = self.unit.tokens[function[0]].start, self.unit.tokens[function[-1]].start
        for line in self._between(*bounds):
            directive = directive_of(line)
            if directive in CONDITIONAL and directive not in OPENING and opened:
                names |= names_read(opened.pop())
            if directive in CONDITIONAL and directive != "endif":
                opened.append([])
            elif opened and not start <= line[0].start < end:
                opened[-1] += [token.value for token in line[:-1]]
        return names


def _stays(node: Node) -> bool:
    """Whether a statement must be outside the blocks of a region that is cut into several."""
    calls = {
        getattr(each.name, "name", None) for each in descendants(node) if isinstance(each, c_ast.FuncCall)
    }
    has_heap = not calls.isdisjoint({"free", *ALLOCATORS}) and not contains(LOOPS, node)
    return has_heap or isinstance(node, c_ast.Return | c_ast.Decl | c_ast.Typedef)


def _runs(region: Region, included: list[bool]) -> Iterator[Region]:
    """The longest runs of included statements, where there is a loop to optimise."""
    for is_included, group in groupby(range(region.start, region.stop), lambda n: included[n - region.start]):
        numbers = list(group)
        run = replace(region, start=numbers[0], stop=numbers[-1] + 1)
        if is_included and contains((*LOOPS, c_ast.FuncCall), *run.statements):
            yield run
