"""C's preprocessing tokens, for pcpp.

pcpp's own lexer cuts numbers such as `1.f` and `10LL` in pieces, which a macro named `f` would then change.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

_PUNCTUATORS = dict(
    pair.split(":", 1)[::-1]
    for pair in """LSHIFTEQUAL:<<= RSHIFTEQUAL:>>= ELLIPSIS:... DPOUND:## DEREFERENCE:-> MINUSEQUAL:-=
    MINUSMINUS:-- LSHIFT:<< LESSEQUAL:<= RSHIFT:>> GREATEREQUAL:>= LOGICALOR:|| OREQUAL:|= LOGICALAND:&&
    ANDEQUAL:&= EQUALITY:== INEQUALITY:!= XOREQUAL:^= MULTIPLYEQUAL:*= DIVIDEEQUAL:/= PLUSEQUAL:+= PLUSPLUS:++
    PERCENTEQUAL:%= POUND:# PLUS:+ MINUS:- STAR:* FSLASH:/ PERCENT:% BAR:| AMPERSAND:& TILDE:~ HAT:^ LESS:<
    GREATER:> EQUAL:= EXCLAMATION:! QUESTION:? LPAREN:( RPAREN:) COMMA:, COLON::""".split()  # noqa: SIM905
)
_NEWLINE = r"(?:\r\n?|\n)"
_SPLICE = rf"\\[ \t]*{_NEWLINE}"
_TOKEN = re.compile(
    "|".join(
        f"(?P<{kind}>{pattern})"
        for kind, pattern in {
            "WS": rf"[ \t\f\v\ufeff\x1a]+|{_NEWLINE}",
            "LINECONT": _SPLICE,
            "COMMENT1": r"/\*.*?\*/",
            "UNTERMINATED": r"/\*.*",
            "COMMENT2": rf"//(?:{_SPLICE}|[^\r\n])*",
            "STRING": rf'(?:u8|[uUL])?"(?:{_SPLICE}|[^"\\\r\n]|\\.)*"',
            "CHAR": r"[uUL]?'(?:[^'\\\r\n]|\\.)*'",
            "INTEGER": r"\.?[0-9](?:[eEpP][+-]|[\w.])*",
            "ID": r"[^\W\d][\w$]*",
            "OTHER": "|".join(map(re.escape, _PUNCTUATORS)) + "|.",
        }.items()
    ),
    re.DOTALL,
)
BLANK = frozenset({"CPP_WS", "CPP_LINECONT", "CPP_COMMENT1", "CPP_COMMENT2"})


class Place(int):
    """A line number that also knows its file and offset.

    pcpp copies the line number of a macro's name to every token of the expansion, and so moves all three.
    """

    start: int
    file: str

    def __new__(cls, line: int, start: int, file: str) -> Place:
        place = super().__new__(cls, line)
        place.start, place.file = start, file
        return place


class Token:
    """The attributes are named as pcpp names them."""

    def __init__(self, kind: str, value: str, place: Place) -> None:
        self.type = kind
        self.value: Any = value
        self.lineno = place
        self.source = place.file
        self.expanded_from: list[str] = []  # the macros that it came out of

    @property
    def start(self) -> int:
        return self.lineno.start

    def __copy__(self) -> Token:
        copy = Token(self.type, self.value, self.lineno)
        copy.expanded_from = list(self.expanded_from)
        return copy


def scan(text: str, file: str = "") -> Iterator[Token]:
    line = 1
    for found in _TOKEN.finditer(text):
        kind, value = str(found.lastgroup), found[0]
        newlines = len(re.findall(_NEWLINE, value)) if "\n" in value or "\r" in value else 0
        if kind == "OTHER":
            kind = _PUNCTUATORS.get(value, kind)
        elif kind == "WS":
            value = "\n" if newlines else " " * len(value)
        elif kind == "LINECONT":
            value = value[1:].rstrip("\r\n")
        elif kind == "STRING":
            value = re.sub(_SPLICE, "", value)
        yield Token(f"CPP_{kind}", value, Place(line, found.start(), file))
        line += newlines


def logical_lines(text: str, file: str = "") -> Iterator[list[Token]]:
    """The tokens of each line, its newline included."""
    line: list[Token] = []
    for token in scan(text + "\n", file):
        line.append(token)
        if token.value == "\n":
            yield line
            line = []
    if line:
        yield line


class Lexer:
    """The interface through which pcpp scans."""

    def __init__(self) -> None:
        self._tokens: Iterator[Token] = iter(())

    def input(self, text: str) -> None:
        self._tokens = scan(text)

    def token(self) -> Token | None:
        return next(self._tokens, None)

    def clone(self) -> Lexer:
        return Lexer()
