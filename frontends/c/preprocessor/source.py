"""A file after preprocessing, and a record of how it came to be so."""

from __future__ import annotations

import re
from bisect import bisect_right
from dataclasses import dataclass, field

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
    _line_starts: dict[str, list[int]] = field(default_factory=dict)

    @property
    def path(self) -> str:
        return next(iter(self.texts))

    def line_of(self, token: Token) -> int:
        if token.source not in self._line_starts:
            ends = re.finditer(NEWLINE, self.texts.get(token.source, ""))
            self._line_starts[token.source] = [0, *(found.end() for found in ends)]
        return bisect_right(self._line_starts[token.source], token.start)

    def location(self, token: Token) -> Location:
        text, number = self.texts.get(token.source, ""), self.line_of(token)
        start, stop = [*self._line_starts[token.source][number - 1 : number + 1], len(text)][:2]
        start += text.startswith("\ufeff", start)
        shown = text[start:stop].rstrip("\r\n").encode(errors="replace").decode()
        return Location(token.source or self.path, number, max(token.start - start, 0), shown)

    def error(self, reason: str, token: Token) -> SourceError:
        return SourceError(reason.encode(errors="replace").decode(), self.location(token))

    def time_of(self, position: int) -> int:
        return bisect_right(self.changes, position, key=lambda change: change.position)

    def macros_before(self, position: int) -> dict[str, Macro]:
        """The macros that are defined when the token at `position` is reached."""
        latest = {change.name: change.macro for change in self.changes[: self.time_of(position)]}
        return {name: macro for name, macro in latest.items() if macro is not None}
