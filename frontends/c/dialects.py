"""Respells old-style C, GNU C and the macros of missing headers as C that pycparser reads.

Code whose meaning is not known becomes a call of an unknown function, with the address of each variable
in it. So a region beside it assumes the worst, and one that holds it is refused.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from itertools import pairwise

from pycparser import c_ast

from polyopt.frontends.c.extensions import AUTO, RANGE, SAME
from polyopt.frontends.c.symbols import Node
from polyopt.frontends.c.syntax import ASM, TYPE_WORDS, TYPEOF, Syntax

_STORAGE = ("auto", "extern", "register", "static")
_QUALIFIERS = ("const", "inline", "restrict", "volatile")
_JUMPS = frozenset({"break", "case", "continue", "default", "goto"})
_SIZE_LISTS = ("CONSTANT", "constant")  # as in `CONSTANT m, n;`, before a bare region
_UNREAD = "unreadable_code"


class Spelling:
    """`words` has one for each token of the span, which is empty if the parser is not to see it."""

    def __init__(self, syntax: Syntax, span: range, words: list[str], is_type: Callable[[str], bool]) -> None:
        self.words = words
        self.unknown_result = ""  # a macro that may be part of the type that the function returns
        self._syntax, self._span, self._is_type = syntax, span, is_type
        self._is_function = syntax.value(span[-1]) == "}"
        self._mended: set[int] = set()
        for n in span:
            self._respell(n)
        if self._is_function:
            self._drop_macros_of_head()

    def _word(self, position: int) -> str:
        return self.words[position - self._span.start] if position in self._span else ""

    def _set(self, start: int, stop: int, text: str = "") -> None:
        first = start - self._span.start
        self.words[first : first + stop - start] = [text, *[""] * (stop - start - 1)]

    def _is_plain_name(self, position: int) -> bool:
        word = self._word(position)
        return bool(word) and self._syntax.is_name(position) and not self._is_type(word)

    def _respell(self, n: int) -> None:
        syntax, word, following = self._syntax, self._word(n), self._word(n + 1)
        if word == following == "[":  # an attribute of C23
            self._set(n, syntax.after(n))
        elif word in TYPEOF and following == "(":
            self._set(n, syntax.after(n + 1), AUTO if self._is_of_initialiser(n + 1) else "__typeof__")
        elif word == "?" and following == ":":
            self._set(n, n + 1, f"? {SAME}")
        elif word == "..." and following != ")" and self._is_in_case(n):
            self._set(n, n + 1, f"? {RANGE} :")
        elif imaginary := re.fullmatch(
            r"(\d*\.\d*(?:e[-+]?\d+)?|\d+e[-+]?\d+)(f?)[ij](f?)", word, re.IGNORECASE
        ):
            suffix = imaginary[2] or imaginary[3]
            self._set(n, n + 1, f"__builtin_complex(0.0{suffix}, {imaginary[1]}{suffix})")
        elif word in _SIZE_LISTS and syntax.source.assumed.is_bare and self._is_plain_name(n + 1):
            self._set(n, next((k for k in range(n, self._span.stop) if self._word(k) == ";"), n + 1))
        elif word in ASM:
            opening = next((k for k in range(n + 1, n + 3) if self._word(k) not in _QUALIFIERS), n + 3)
            if self._word(opening) == "(":
                is_label = self._is_plain_name(n - 1) or self._word(n - 1) == "]" or not self._is_function
                self._set(
                    n, syntax.after(opening), "" if is_label else self._call(n, syntax.after(opening), word)
                )
        elif word in _STORAGE and self._is_plain_name(n + 1) and self._word(n + 2) in ("=", ",", ";", "["):
            if self._word(n - 1) in ("", ";", "{", "}", ")"):
                self._set(n, n + 1, f"{word} int")
        elif (
            word == "*"
            and self._is_plain_name(n + 1)
            and self._is_plain_name(n + 2)
            and self._names_type(n - 1)
        ):
            self._set(n + 1, n + 2)  # as in `double *RESTRICT p`

    def _is_of_initialiser(self, opening: int) -> bool:
        """Whether it is as in `typeof(x) copy = (x);`."""
        name = self._syntax.after(opening)
        operand = [self._word(n) for n in range(opening, name)]
        rest = [self._word(n) for n in range(name + 1, name + len(operand) + 3)]
        forms = (["=", *each, ";"] for each in (operand, operand[1:-1]))
        return self._is_plain_name(name) and any(rest[: len(form)] == form for form in forms)

    def _is_in_case(self, position: int) -> bool:
        earlier = (self._word(n) for n in range(position, self._span.start, -1))
        return next((word for word in earlier if word in ("case", ";", "{", ":")), "") == "case"

    def _names_type(self, position: int) -> bool:
        return self._word(position) in TYPE_WORDS or self._is_type(self._word(position))

    def _drop_macros_of_head(self) -> None:
        """As in `API void CALLBACK f(...) NOTHROW {`, and a macro that stands for declarations before it."""
        syntax = self._syntax
        head = [n for n in syntax.level(self._span.start, self._span.stop) if self._word(n)]
        head = head[: next(k for k, n in enumerate(head) if self._word(n) in (";", "{"))]
        calls = [n for n in head if self._is_plain_name(n) and self._word(n + 1) == "("]
        if not calls or self._word(calls[-1] + 2) == "*":
            return
        before = [n for n in head if n < calls[-1]]
        types = [n for n in before if self._names_type(n)]
        macros = [
            n
            for n in before
            if self._is_plain_name(n) and self._word(n - 1) not in ("struct", "union", "enum")
        ]
        if not types and macros and macros[-1] not in calls:
            macros.pop()  # it is the type
        elif not types and not any(self._word(n) in ("*", "__typeof__") for n in before):
            self._set(calls[-1], calls[-1] + 1, f"int {self._word(calls[-1])}")
        for n in macros:
            self.unknown_result = self._word(n)
            self._set(n, syntax.after(n + 1) if n in calls else n + 1)
        if (
            self._word(syntax.after(head[-1])) == "{"
            and head[-1] > calls[-1]
            and self._is_plain_name(head[-1])
        ):
            self._set(head[-1], head[-1] + 1)

    def _call(self, start: int, stop: int, name: str = _UNREAD) -> str:
        names = (self._word(n) for n in range(start, stop) if self._is_plain_name(n))
        return f"{name}({', '.join(f'&{each}' for each in dict.fromkeys(names) if each.isascii())})"

    def mend(self, position: int) -> bool:
        """Hides a syntax error that lies beside the function's regions. False if that cannot be done."""
        syntax, span = self._syntax, self._span
        markers = [n for n in span if syntax.marker(n)]
        earlier = [n for n in markers if n < position]
        if not markers or (earlier and syntax.marker(earlier[-1]) == "scop"):
            return False
        around = [n for n in range(position - 1, span.start - 1, -1) if syntax.partner.get(n, 0) >= position]
        if not around or syntax.value(around[-1]) != "{":
            return False
        for opening in around:
            is_block = syntax.value(opening) == "{"
            start, stop = (
                self._statement(opening, position) if is_block else (opening + 1, syntax.partner[opening])
            )
            words = {self._word(n) for n in range(start, stop)}
            if words & _JUMPS or any(start <= n < stop for n in markers):
                return False
            is_header = syntax.value(opening - 1) == "for"
            if start < stop and start not in self._mended and not is_header:
                if is_block and self._may_declare(start, stop):
                    return False
                self._mended.add(start)
                self._set(start, stop, self._call(start, stop) + ";" * is_block)
                return True
        return False

    def _statement(self, block: int, position: int) -> tuple[int, int]:
        syntax, start = self._syntax, block + 1
        for n in syntax.level(start, syntax.partner[block]):
            end = syntax.after(n)
            is_end = syntax.value(n) == ";" or (
                syntax.value(n) == "{" and syntax.value(end) not in (";", ",")
            )
            if (is_end and syntax.value(end) != "else") or syntax.marker(n):
                if end > position:
                    return start, end
                start = end
        return start, syntax.partner[block]

    def _may_declare(self, start: int, stop: int) -> bool:
        """A declaration that is not read could hide a variable that a region would then use in its place."""
        for n, following in pairwise(self._syntax.level(start, stop)):
            word = self._word(n)
            if self._names_type(n) or word in (*_STORAGE, *_QUALIFIERS, "typedef", "__typeof__"):
                return True
            is_macro = word == "(" and self._is_plain_name(n - 1)
            if (is_macro or self._is_plain_name(n)) and (
                self._is_plain_name(following) or self._word(following) == "*"
            ):
                return True
        return False


def with_prototype(function: Node) -> None:
    """Gives an old-style definition its parameters' declarations. One that has none is an `int`."""
    listed = function.decl.type.args
    declared = {node.name: node for node in function.param_decls or ()}
    for n, node in enumerate(listed.params if listed else ()):
        if isinstance(node, c_ast.ID):
            integer = c_ast.TypeDecl(
                node.name, [], None, c_ast.IdentifierType(["int"], node.coord), node.coord
            )
            implicit = c_ast.Decl(node.name, [], [], [], [], integer, None, None, node.coord)
            listed.params[n] = declared.get(node.name, implicit)
            listed.params[n].coord = node.coord  # which gives their order
    function.param_decls = None
