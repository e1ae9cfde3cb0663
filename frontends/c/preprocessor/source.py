"""A file after preprocessing, and a record of how it came to be so."""

from __future__ import annotations

import re
from bisect import bisect_right
from dataclasses import dataclass, field, replace

from polyopt.errors import Location, SourceError
from polyopt.frontends.c.preprocessor.lexer import NEWLINE, Token
from polyopt.frontends.c.preprocessor.macros import Macro
from polyopt.model.dtypes import DType


@dataclass(frozen=True)
class Pragma:
    words: tuple[str, ...]
    line: tuple[int, int] | None  # the offsets of its text; None for the operator `_Pragma`


@dataclass(frozen=True)
class Doubt:
    """A condition whose outcome is not known, and has been guessed."""

    reason: str
    place: Token


@dataclass(frozen=True, slots=True)
class Change:
    """A `#define` or the like, also one that was skipped. `macro` is the name's meaning afterwards."""

    position: int
    name: str
    macro: Macro | None
    is_conditional: bool


@dataclass(eq=False, slots=True)
class MacroSpan:
    """A use of a macro, or a conditional from `#if` to `#endif`, which gave the tokens `start` to `stop`."""

    place: Token
    start: int
    stop: int
    time: int  # how many changes came before it
    names: set[str] = field(default_factory=set)  # that were looked up
    doubt: Doubt | None = None
    tests: list[str] = field(default_factory=list)  # a conditional's conditions, in the form that was true
    code: list[str] = field(default_factory=list)  # the tokens of its branches, as they were written
    is_guard: bool = False  # whether it is a header's include guard

    def meets(self, span: range) -> bool:
        """Code that does not end a statement, such as `unsigned` or `if (x)`, is part of what follows."""
        is_open = self.stop == span.start and (
            self.code[-1] not in (";", "}") if self.code else self.start == self.stop
        )
        return self.start < span.stop and (self.stop > span.start or is_open)


@dataclass
class Assumed:
    """What was supplied for the regions, since the file does not say it."""

    is_bare: bool = False  # whether they stand in no function
    types: dict[str, str] = field(default_factory=dict)  # such as "double[][]", of all but loop counters
    arrays: dict[str, int] = field(default_factory=dict)  # with their ranks
    values: dict[str, str] = field(default_factory=dict)  # scalars that may be macros, and what they give now
    wide: set[str] = field(default_factory=set)  # those of them that are read as long, and may be int
    functions: dict[str, int] = field(default_factory=dict)  # that are taken to be pure, with their arities
    macros: dict[str, str] = field(default_factory=dict)

    def defining(self, text: str) -> str:
        """A file's text, after the macros that were supplied."""
        lines = (
            f"#ifndef {head.partition('(')[0]}\n#define {head} {body}\n#endif\n"
            for head, body in self.macros.items()
        )
        mark = "\ufeff" * text.startswith("\ufeff")
        return mark + "".join(lines) + text.removeprefix(mark)

    def description(self) -> str:
        parts = []
        for kind in "int", "double":
            names = [
                name + text.removeprefix(kind) for name, text in self.types.items() if text.startswith(kind)
            ]
            parts += [f"{kind} {', '.join(names)}"] * bool(names)
        if self.functions:
            parts.append(f"no side effects in {', '.join(self.functions)}, of doubles")
        return "; ".join(parts)


@dataclass
class Source:
    """`texts` holds every file that was read, by name; the first is the one that was asked for."""

    texts: dict[str, str]
    char: DType  # what plain `char` is
    lines: dict[str, list[list[Token]]] = field(default_factory=dict)  # as written, each with its newline
    tokens: list[Token] = field(default_factory=list)
    pragmas: dict[Token, Pragma] = field(default_factory=dict)
    missing_headers: list[str] = field(default_factory=list)
    changes: list[Change] = field(default_factory=list)
    uses: list[MacroSpan] = field(default_factory=list)
    conditionals: list[MacroSpan] = field(default_factory=list)
    hints: dict[str, Doubt] = field(default_factory=dict)  # macros in doubt that hold no code
    given: frozenset[str] = frozenset()  # the macros of the command line
    assumed: Assumed = field(default_factory=Assumed)
    _line_starts: dict[str, list[int]] = field(default_factory=dict)

    @property
    def path(self) -> str:
        return next(iter(self.texts))

    def line_of(self, token: Token) -> int:
        if token.source not in self._line_starts:
            ends = re.finditer(NEWLINE, self.texts.get(token.source, ""))
            self._line_starts[token.source] = [0, *(found.end() for found in ends)]
        return bisect_right(self._line_starts[token.source], max(token.start, 0))

    def location(self, token: Token) -> Location:
        text, number = self.texts.get(token.source, ""), self.line_of(token)
        start, stop = [*self._line_starts[token.source][number - 1 : number + 1], len(text)][:2]
        start += text.startswith("\ufeff", start)
        shown = text[start:stop].rstrip("\r\n").encode(errors="replace").decode()
        return Location(token.source or self.path, number, max(token.start - start, 0), shown)

    def error(self, reason: str, token: Token) -> SourceError:
        return SourceError(reason.encode(errors="replace").decode(), self.location(token))

    def insert(self, position: int, tokens: list[Token]) -> None:
        """They come after any directive at that place, and outside any use of a macro."""
        self.tokens[position:position] = tokens
        for span in (*self.uses, *self.conditionals):
            moves = span.start > position or span.start == position < span.stop
            span.start += len(tokens) * moves
            span.stop += len(tokens) * (span.stop > position)
        self.changes = [
            replace(each, position=each.position + len(tokens)) if each.position > position else each
            for each in self.changes
        ]

    def time_of(self, position: int) -> int:
        return bisect_right(self.changes, position, key=lambda change: change.position)

    def macros_before(self, position: int) -> dict[str, Macro]:
        """The macros that are defined when the token at `position` is reached."""
        latest = {change.name: change.macro for change in self.changes[: self.time_of(position)]}
        return {name: macro for name, macro in latest.items() if macro is not None}
