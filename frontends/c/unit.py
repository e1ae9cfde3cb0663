"""A preprocessed file, cut into its top-level declarations and parsed one at a time.

A function is parsed only when it is needed, so the rest of the file may use any extension of C.
"""

from __future__ import annotations

import re
from contextlib import suppress
from itertools import count, takewhile
from typing import Any

from pycparser import c_ast, c_parser

from polyopt import limits
from polyopt.errors import Location, SourceError
from polyopt.frontends.c import TOO_DEEP, library
from polyopt.frontends.c.calls import PARTS
from polyopt.frontends.c.dialects import Spelling, with_prototype
from polyopt.frontends.c.extensions import SAME, without_disguises
from polyopt.frontends.c.preprocessor import system_macros
from polyopt.frontends.c.preprocessor.lexer import Token
from polyopt.frontends.c.preprocessor.macro_table import MEANINGFUL_ATTRIBUTE
from polyopt.frontends.c.preprocessor.source import Source
from polyopt.frontends.c.symbols import CType, Node, Symbols, descendants
from polyopt.frontends.c.syntax import CLOSING, DECORATIONS, KEYWORDS, RESPELLED, Syntax
from polyopt.model.budgets.work import deep_recursion

MAX_BRACKET_DEPTH = 150
MAX_PARSED_TOKENS = 40_000
LONG_INITIALISER = '"long"'  # stands for one with more elements than could be written out
MAX_MENDS = 20  # syntax errors beside the regions of one function


class _SyntaxError(Exception):
    def __init__(self, line: int, span: range) -> None:
        self.position = min(max(line - 1, span[0]), span[-1])


class Unit:
    """Nodes know their token by its position in `source.tokens`."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.tokens = source.tokens
        self.symbols = Symbols(source.char)
        self.definitions: dict[str, range] = {}  # the tokens of each function
        self.declarations: dict[str, list[range]] = {}  # the tokens that declare each name at file scope
        self.failures: dict[str, SourceError] = {}  # names in declarations that did not parse
        self.syntax = Syntax(source)
        self._partner = self.syntax.partner
        self._functions: dict[str, Node] = {}
        for span, function in self.syntax.top_level():
            if function:
                self.definitions[function] = span
                continue
            try:
                for node in self._parse_or_refuse(span, self._spelling(span).words):
                    self.symbols.resolve(node)
                    for name in _declared_names(node):
                        self.declarations.setdefault(name, []).append(span)
            except SourceError as error:
                self.failures |= {self.tokens[n].value: error for n in span}
                self._hide_standard_names(span)

    def _hide_standard_names(self, span: range) -> None:
        """A declaration that did not parse may give `uint` or `M_PI` a meaning of its own."""
        n, is_value = span[0], False
        while n < span[-1]:
            word = self.tokens[n].value
            is_value = word == "=" or (is_value and word != ",")
            is_standard = word in library.STANDARD_TYPES or word in library.CONSTANTS
            if is_standard and not is_value and self.tokens[n + 1].value in (*"=;,[", *DECORATIONS):
                self.symbols.scope[word] = CType(None, word)
            n = self._partner.get(n, n) + 1

    def is_ignored(self, position: int, span: range) -> bool:
        """Whether a token of the span is in an attribute that makes no difference."""
        return position in span and not self._words(span)[position - span.start]

    def function(self, name: str) -> Node:
        if name not in self._functions:
            span = self.definitions[name]
            spelling = self._spelling(span)
            node = self._parse_mended(span, spelling)[-1]
            if not isinstance(node, c_ast.FuncDef) or not isinstance(node.decl.type, c_ast.FuncDecl):
                raise SourceError("this is not a function that polyopt can read", self.place(span[0]))
            with_prototype(node)
            self.symbols.resolve(node)
            if spelling.unknown_result and self.symbols.types[node].dtype:
                self.symbols.types[node] = CType(None, f"{spelling.unknown_result}, which is not defined,")
            self._functions[name] = node
        return self._functions[name]

    def place(self, position: int) -> Location:
        return self.source.location(self.tokens[position])

    def position(self, node: Node) -> int:
        """The first of the node's tokens that pycparser keeps track of."""
        lines = [each.coord.line for each in descendants(node) if each.coord and each.coord.file == "tokens"]
        return int(min(lines, default=1)) - 1

    def location(self, node: Node) -> Location:
        while isinstance(node, c_ast.Assignment | c_ast.BinaryOp | c_ast.ArrayRef) and not node.coord:
            node = next(iter(node))
        is_placed = node.coord and node.coord.file == "tokens"
        return self.place(node.coord.line - 1 if is_placed else self.position(node))

    def error(self, reason: str, node: Node) -> SourceError:
        return SourceError(reason, self.location(node))

    def header_hint(self) -> str:
        missing = dict.fromkeys(n for n in self.source.missing_headers if n not in system_macros.HEADERS)
        return f" ({', '.join(missing)} was not found: is an -I folder missing?)" if missing else ""

    def marker(self, position: int) -> str | None:
        return self.syntax.marker(position)

    def _spelling(self, span: range) -> Spelling:
        return Spelling(self.syntax, span, self._words(span), self.symbols.is_type)

    def _parse_mended(self, span: range, spelling: Spelling) -> list[Node]:
        for _ in range(MAX_MENDS):
            try:
                return self._parse(span, spelling.words)
            except _SyntaxError as error:
                if not spelling.mend(error.position):
                    break
        return self._parse_or_refuse(span, spelling.words)

    def _parse_or_refuse(self, span: range, words: list[str]) -> list[Node]:
        try:
            return self._parse(span, words)
        except _SyntaxError as error:
            token = self.tokens[error.position]
        shown = "#pragma" if token in self.source.pragmas else token.value
        raise self.source.error(f"syntax error at {shown!r}{self.header_hint()}", token)

    def _parse(self, span: range, words: list[str]) -> list[Node]:
        """With one token on each line, a node's line is the position of its token."""
        self._check_nesting(words, span)
        types = {word for word in set(words) if self.symbols.is_type(word)}
        parts = {name for name in PARTS if f"({name})" in words}
        unknown = self._unknown_types([word for word in words if word and word[0] != "#"]) - types
        declared = [f"typedef int {_ascii(name)};" for name in sorted(types | unknown | parts)]
        lines = [" ".join(declared), f'#line {span[0] + 1} "tokens"']
        for n, word in zip(span, words, strict=True):
            if word:
                lines += [f'#line {n + 1} "tokens"'] * (n > span[0] and not words[n - span[0] - 1])
                lines.append(_ascii(word))
        text = "\n".join([*lines, ""])
        parser = c_parser.CParser()
        with deep_recursion("this function", self.place(span[0])):  # pycparser takes 8 frames for a bracket
            try:
                nodes: list[Node] = parser.parse(text).ext[len(declared) :]
            except c_parser.ParseError as error:
                raise _SyntaxError(_line_of(str(error), parser), span) from None
            except RecursionError:
                raise SourceError(TOO_DEEP, self.place(span[0])) from None
            except (AssertionError, AttributeError, IndexError, TypeError, ValueError):
                # pycparser trips over some malformed declarators.
                raise _SyntaxError(_line_of("", parser), span) from None
        if not all(map(str.isascii, words)):
            _restore_names(nodes)
        for node in nodes if parts or f"? {SAME}" in words else ():
            without_disguises(node)
        return nodes

    def _check_nesting(self, words: list[str], span: range) -> None:
        depth = 0
        for n, word in zip(span, words, strict=True):
            depth += (word in CLOSING) - (word in (")", "]", "}"))
            if depth > MAX_BRACKET_DEPTH:
                raise SourceError(f"brackets are nested more than {MAX_BRACKET_DEPTH} deep", self.place(n))

    def _words(self, span: range) -> list[str]:
        """One for each token, which is empty if the parser is not to see it."""
        words: list[str] = []
        steps = count(1)
        while (n := span[0] + len(words)) < span.stop:
            if next(steps) > MAX_PARSED_TOKENS:
                reason = f"this function or declaration has more than {MAX_PARSED_TOKENS} tokens"
                raise SourceError(reason, self.place(span[0]))
            value = self.tokens[n].value
            is_opening = n + 1 in self._partner and (
                value in DECORATIONS or (value == "=" and self.tokens[n + 1].value == "{")
            )
            group = self.tokens[n + 1 : self._partner[n + 1] + 1] if is_opening else []
            if value == "=" and self._is_long_table(group, span):
                words += ["=", LONG_INITIALISER, *[""] * (len(group) - 1)]
            elif value != "=" and group and not _is_meaningful(group, words):
                words += [""] * (len(group) + 1)
            else:
                words.append(self._word(n))
        return words

    def _is_long_table(self, group: list[Token], span: range) -> bool:
        """Inside a function, it must also use no variable."""
        if len(group) <= 2 * limits.MAX_STATEMENTS:
            return False
        is_constant = self.tokens[span[-1]].value == ";" or all(
            each.kind != "name" or each.value in KEYWORDS for each in group
        )
        return is_constant and sum(each.value == "," for each in group) > limits.MAX_STATEMENTS

    def _word(self, position: int) -> str:
        token: Token = self.tokens[position]
        if token in self.source.pragmas:
            return f"#pragma {self.marker(position)}" if self.marker(position) else ""
        if token.value == "complex" and self._has_complex(position):
            return "_Complex"
        if token.kind == "string":
            return '""'
        if token.value in ("#", "##"):
            return "@"  # no more valid, but not taken for a directive
        return RESPELLED.get(token.value, str(token.value))

    def _has_complex(self, position: int) -> bool:
        """Whether the macro of <complex.h> is defined there."""
        return "complex" in self.source.macros_before(position)

    def _unknown_types(self, words: list[str]) -> set[str]:
        """Names from skipped headers that can only be types, as in `FILE *f;` or `(clock_t *)`."""

        def is_name(word: str) -> bool:
            return word.isidentifier() and word not in KEYWORDS

        found = set()
        body = [*words, "{"].index("{")
        padded = [";", *words, ";", ";", ";"]
        for n, word in enumerate(words):
            before, after, third, fourth = padded[n], *padded[n + 2 : n + 5]
            if not is_name(word) or before in ("struct", "union", "enum") or word in self.symbols.scope:
                continue
            starts = before in (";", "{", "}", "const", "static", "extern", "typedef", "register")
            starts |= before == ")" and n < body  # an old-style declaration of a parameter
            is_parameter = before in ("(", ",") and n < body and "[" not in words[n - 3 : n]
            points = after == "*" and (third in ("*", ")", "restrict") or (is_name(third) and fourth != "("))
            if is_name(after) or (points and (starts or is_parameter or third == ")")):
                found.add(word)
        return found


def _is_meaningful(attribute: list[Token], before: list[str]) -> bool:
    """Whether it changes a type, or runs code. `packed` makes an enum as narrow as it can be."""
    if any(each.value.strip("_") == "packed" for each in attribute):
        return "enum" in takewhile(lambda word: word not in (";", "struct", "union"), reversed(before))
    return any(MEANINGFUL_ATTRIBUTE.fullmatch(each.value) for each in attribute)


def _declared_names(node: Node) -> set[str]:
    inner = (
        each
        for each in descendants(node)
        if isinstance(each, c_ast.Enumerator) or getattr(each, "values", None)
    )
    return {name for each in (node, *inner) if (name := getattr(each, "name", None))}


def _line_of(message: str, parser: Any) -> int:
    """Where pycparser stopped. Some of its messages leave that out, and then its next token tells."""
    if found := re.match(r"tokens:(\d+)", message):
        return int(found[1])
    with suppress(AttributeError, c_parser.ParseError):
        return int(parser._peek().lineno)
    return 0


def _ascii(word: str) -> str:
    """pycparser reads only ASCII names, which may have `$` in them."""
    return word if word.isascii() or not word.isidentifier() else f"${word.encode().hex()}"


def _restore_names(nodes: list[Node]) -> None:
    def restored(name: object) -> object:
        with suppress(ValueError):
            if isinstance(name, str) and name.startswith("$"):
                return bytes.fromhex(name[1:]).decode()
        return name

    for node in descendants(*nodes):
        if hasattr(node, "name"):
            node.name = restored(node.name)
        if isinstance(node, c_ast.IdentifierType):
            node.names = [restored(name) for name in node.names]
