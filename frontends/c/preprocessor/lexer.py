"""C's preprocessing tokens."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass

NEWLINE = r"\r\n?|\n"
_SPLICE = re.compile(rf"\\[ \t]*(?:{NEWLINE})")
_KINDS = {
    "newline": rf"{NEWLINE}|\Z",
    "string": r'(?:u8|[uUL])?"(?:[^"\\\r\n]|\\[^\r\n])*"',
    "character": r"[uUL]?'(?:[^'\\\r\n]|\\[^\r\n])*'",
    "name": r"(?:[^\W\d]|\$)[\w$]*",
    "number": r"\.?[0-9](?:[eEpP][+-]|[\w.])*",
    "comment": r"/\*.*?\*/|//[^\r\n]*",
    "unterminated": r"/\*.*",
    "digraph": r"%:%:|<:|:>|<%|%>|%:",
    # As in gcc, a quote that is never closed takes the rest of its line.
    "other": r"""<<=|>>=|\.\.\.|##|->|--|\+\+|<<|>>|\|\||&&|[-+*/%&|^<>=!]=|["'][^\r\n]*|.""",
}
_TOKEN = re.compile(
    r"[ \t\f\v\ufeff\x1a]*(?:" + "|".join(f"(?P<{kind}>{pattern})" for kind, pattern in _KINDS.items()) + ")",
    re.DOTALL,
)
_DIGRAPHS = {"%:%:": "##", "<:": "[", ":>": "]", "<%": "{", "%>": "}", "%:": "#"}


@dataclass(eq=False, slots=True)
class Token:
    """One that comes out of a macro has the place of the macro's use."""

    kind: str
    value: str
    source: str = ""
    start: int = 0
    is_spaced: bool = False  # whether space comes before it
    is_expanded: bool = False  # whether it came out of a macro
    is_painted: bool = False  # whether it is a macro's name that was met inside that macro, and so stays


def scan(text: str, file: str = "") -> Iterator[Token]:
    """Without comments, and with a newline at the end of every line."""
    splices = _SPLICE.finditer(text)
    splice = next(splices, None)
    removed = end = 0
    for found in _TOKEN.finditer(_SPLICE.sub("", text)):
        kind = found.lastgroup or ""
        if kind == "comment":
            continue
        start, value = found.start(kind), found[kind]
        while splice and splice.start() <= start + removed:
            removed += len(splice[0])
            splice = next(splices, None)
        if kind == "digraph":
            kind, value = "other", _DIGRAPHS[value]
        yield Token(kind, value, file, start + removed, start > end or not start)
        end = -1 if kind == "newline" else found.end()


def tokens_of(text: str) -> list[Token]:
    return [token for token in scan(text) if token.kind != "newline"]


def spelled(tokens: list[Token]) -> str:
    return "".join(" " * token.is_spaced + token.value for token in tokens).lstrip()
