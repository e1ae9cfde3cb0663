"""From a file to its tokens after preprocessing, each of which still knows its place in the user's text."""

from __future__ import annotations

import io
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from pcpp import Action, OutputDirective, Preprocessor

from polyopt import limits
from polyopt.errors import Location, SourceError
from polyopt.frontends.c.lexer import BLANK, Lexer, Place, Token, logical_lines
from polyopt.frontends.files import read_source

_MAX_INCLUDE_DEPTH = 40
_MAX_INCLUDES = 2000
_PREDEFINED = ("__STDC__ 1", "__STDC_VERSION__ 201112L", "_Pragma(text)")


@dataclass(frozen=True)
class Pragma:
    words: tuple[str, ...]
    start: int
    end: int  # the offset after its line


@dataclass
class Source:
    """`texts` holds every file that was read, by name; the first is the one that was asked for."""

    texts: dict[str, str] = field(default_factory=dict)
    tokens: list[Token] = field(default_factory=list)
    pragmas: dict[Token, Pragma] = field(default_factory=dict)
    missing_headers: list[str] = field(default_factory=list)
    definitions: list[tuple[int, str, Any]] = field(default_factory=list)  # (tokens before, name, macro)

    @property
    def path(self) -> str:
        return next(iter(self.texts))

    def location(self, token: Token) -> Location:
        text = self.texts.get(token.source, "")
        start = max(text.rfind("\n", 0, token.start), text.rfind("\r", 0, token.start)) + 1
        start += text.startswith("\ufeff", start)
        line = re.compile(r"[^\r\n]*").match(text, start)
        shown = line[0].encode(errors="replace").decode() if line else ""
        return Location(token.source or self.path, int(token.lineno), max(token.start - start, 0), shown)

    def macros_before(self, position: int) -> dict[str, Any]:
        """The macros that are defined when the token at `position` is reached."""
        latest = {name: macro for count, name, macro in self.definitions if count <= position}
        return {name: macro for name, macro in latest.items() if macro is not None}


def preprocess(path: str, defines: Mapping[str, object], include_dirs: Iterable[str]) -> Source:
    preprocessor = _Preprocessor(Source({path: read_source(path)}))
    for folder in include_dirs:
        preprocessor.path.append(folder)
    for name, value in defines.items():
        if not re.fullmatch(r"[^\W\d]\w*(\([\w\s,.]*\))?", str(name)):
            raise SourceError(f"cannot define {name!r}: it is not a macro's name")
        preprocessor.define(
            f"{name} {1 if value is None or value is True else 0 if value is False else value}"
        )
    return preprocessor.run()


def expansion(text: str, macros: Mapping[str, Any]) -> str:
    """What a piece of text becomes under these macros."""
    preprocessor = _Preprocessor(Source({"": ""}))
    preprocessor.macros = dict(macros)
    tokens = preprocessor.expand_macros(preprocessor.tokenize(text))
    return re.sub(" +", " ", "".join(str(token.value) for token in tokens))


class _Preprocessor(Preprocessor):  # type: ignore[misc]
    """System headers are skipped: what a loop nest needs of them is built in."""

    def __init__(self, source: Source) -> None:
        self._source = source
        super().__init__(Lexer())
        self.rewrite_paths: list[Any] = []
        self.macros: dict[str, Any]
        self._expanded = self._included = 0
        self._latest = Token("", "", Place(1, 0, source.path))
        self._line: list[Token] = []
        self._opened = source.path
        for definition in _PREDEFINED:
            self.define(definition)

    def run(self) -> Source:
        source = self._source
        self.temp_path.append(os.path.dirname(source.path))
        try:
            for token in self.parsegen(source.texts[source.path], source.path, os.path.abspath(source.path)):
                if token.type not in BLANK and token.value:
                    source.tokens.append(token)
        except RecursionError:
            raise self._error("macros are nested too deeply") from None
        except (IndexError, AttributeError, TypeError, ValueError, KeyError, AssertionError):
            # pcpp takes the form of directives and of macro bodies for granted.
            raise self._error("this directive or macro is malformed") from None
        return source

    def _error(self, reason: str) -> SourceError:
        return SourceError(reason, self._source.location(self._latest))

    def group_lines(self, _text: str, _name: str) -> Iterator[list[Token]]:
        return self._lines(self._opened)

    def _lines(self, name: str) -> Iterator[list[Token]]:
        for line in logical_lines(self._source.texts[name], name):
            self._line = line
            self._latest = next((token for token in line if token.type not in BLANK), self._latest)
            if line[-1].type == "CPP_UNTERMINATED":
                raise SourceError("this comment never ends", self._source.location(line[-1]))
            yield line

    def on_comment(self, token: Token) -> bool:
        token.type, token.value = "CPP_WS", " "
        return True

    def define(self, tokens: Any) -> None:
        tokens = self.tokenize(tokens) if isinstance(tokens, str) else tokens
        super().define([token for token in tokens if token.type != "CPP_LINECONT"])
        self._note_definition(tokens[0].value)

    def undef(self, tokens: Any) -> None:
        super().undef(tokens)
        self._note_definition(tokens[0].value)

    def _note_definition(self, name: str) -> None:
        self._source.definitions.append((len(self._source.tokens), name, self.macros.get(name)))

    @property
    def _use(self) -> Token:
        """The token of the user's text that is being expanded."""
        line = self.linemacro
        return Token("", "", line) if isinstance(line, Place) else self._latest

    def expand_macros(self, tokens: list[Token], expanding_from: Any = ()) -> list[Token]:
        result: list[Token] = super().expand_macros(tokens, list(expanding_from))
        if expanding_from:
            self._expanded += len(result) + 1
            if self._expanded > limits.MAX_EXPANDED_TOKENS:
                reason = f"macros expand to more than {limits.MAX_EXPANDED_TOKENS} tokens"
                raise SourceError(reason, self._source.location(self._use))
        return result

    def evalexpr(self, tokens: list[Token]) -> Any:
        for token in tokens:
            if token.type == "CPP_LINECONT":
                token.type, token.value = "CPP_WS", " "
        return super().evalexpr(tokens)

    def on_error(self, file: str, line: int, message: str) -> None:
        reason = re.sub(r" due to .*", "", message.strip(), flags=re.DOTALL)
        lines = re.split(r"\r\n?|\n", self._source.texts.get(file, ""))
        if not 0 < line <= len(lines):
            raise self._error(reason[:1].lower() + reason[1:])
        shown = lines[line - 1].encode(errors="replace").decode()
        raise SourceError(reason[:1].lower() + reason[1:], Location(file, int(line), 0, shown))

    def on_file_open(self, _is_system: bool, path: str) -> io.StringIO:
        if not os.path.isfile(path):
            raise FileNotFoundError(path)
        self._included += 1
        if self.include_depth > _MAX_INCLUDE_DEPTH or self._included > _MAX_INCLUDES:
            raise self._error(f"#include is nested more than {_MAX_INCLUDE_DEPTH} deep, or used too often")
        relative = os.path.relpath(path)
        self._opened = path if relative.startswith("..") else relative
        return io.StringIO(self._source.texts.setdefault(self._opened, read_source(path)))

    def on_include_not_found(self, is_malformed: bool, _is_system: bool, _folder: str, name: str) -> None:
        if is_malformed:
            raise self._error('#include needs a "file" or a <file>')
        self._source.missing_headers.append(name)
        raise OutputDirective(Action.IgnoreAndRemove)

    def on_directive_unknown(self, directive: Token, tokens: list[Token], *_context: Any) -> bool | None:
        words = tuple(str(token.value) for token in tokens if token.type not in BLANK)
        if directive.value == "error":
            raise self._error(f"#error {''.join(token.value for token in tokens)}")
        if directive.value != "pragma":
            if directive.value in ("warning", "line", "ident") or directive.type == "CPP_INTEGER":
                return True
            raise self._error(f"#{directive.value} is not a directive that polyopt knows")
        # The line passes through as its `#` alone, which stands for the pragma.
        line, sign = self._line, self._latest
        text, last = self._source.texts[sign.source], line[-1].start
        self._source.pragmas[sign] = Pragma(words, line[0].start, last + 1 + text.startswith("\r\n", last))
        line[:] = [sign]
        return None
