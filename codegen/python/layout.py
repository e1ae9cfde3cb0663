"""Fits printed lines into the page, breaking them where a code formatter would."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterator
from itertools import pairwise

WIDTH = 110
INDENT = 4
_MAX_MARGIN = 72  # columns of indentation

# Where an expression may be cut, from the loosest binding to the tightest. Each matches one space.
_CUTS = [
    re.compile("(?<=,) "),
    *(
        re.compile(f" (?=({operators}) )")
        for operators in (
            *("if|else", "or", "and", "[<>]=?|[=!]="),
            *(r"\|", r"\^", "&", "<<|>>", "[-+]", "[*/%]|//", r"\*\*"),
        )
    ),
]
_BEFORE_VALUE = re.compile(r"^(?:return|assert|if|elif) |(?P<equals> (?:[-+*/%&|^]|//|\*\*|<<|>>)?= )")


def fitted(lines: list[str], width: int = WIDTH) -> Iterator[str]:
    """The same code within `width` columns. Each line is one statement or comment, with no string in it."""
    depths = [(len(line) - len(line.lstrip())) // INDENT for line in lines]
    step = next((step for step in (INDENT, 2) if step * max(depths) <= _MAX_MARGIN), 1)
    for line, depth in zip(lines, depths, strict=True):
        margin = " " * (step * depth)
        code, _, comment = (part.strip() for part in line.partition("#"))
        pieces = [margin + code] * bool(code)
        if code and len(margin + code) > width:
            pieces = list(_opened(margin, _parenthesised(code, width - len(margin)), width))
        if pieces and comment and len(pieces[-1] + comment) + len("  # ") <= width:
            pieces[-1] += f"  # {comment}"
        else:
            lead = f"{margin}# "
            yield from textwrap.wrap(comment, width, initial_indent=lead, subsequent_indent=lead)
        yield from pieces


def _parenthesised(statement: str, room: int) -> str:
    """Python continues a line only inside brackets, so put them round the parts that need to be cut."""
    found = _BEFORE_VALUE.search(_outline(statement))
    if found is None:
        return statement
    lead, value = statement[: found.end()], statement[found.end() :].removesuffix(":")
    if found["equals"] and len(lead) >= room and "," in _outline(lead):
        lead = f"({statement[: found.start()]}){found['equals']}"
    if len(_parts(value)) > 1 or not value.endswith(")") or len(lead) + value.find("(") >= room:
        value = f"({value})"
    return lead + value + ":" * statement.endswith(":")


def _opened(lead: str, text: str, width: int) -> Iterator[str]:
    """Give lines of their own to the contents of the last brackets that open within the width."""
    pairs = [found.span() for found in re.finditer("\0+", _outline(text))]
    if len(lead + text) <= width or not pairs:
        yield lead + text
        return
    start, end = max((pair for pair in pairs if len(lead) + pair[0] <= width), default=pairs[0])
    margin = lead.rstrip(")]")
    yield lead + text[:start]
    yield from _broken(margin + " " * INDENT * (len(margin) < _MAX_MARGIN), text[start:end], width)
    yield from _opened(margin + text[end], text[end + 1 :], width)


def _broken(margin: str, text: str, width: int) -> Iterator[str]:
    """Text that is inside brackets, with one operand to a line unless it all fits."""
    parts = _parts(text)
    if len(margin + text) <= width or len(parts) == 1:
        yield from _opened(margin, text, width)
        return
    if parts[0].endswith(",") and not text.endswith(","):
        parts[-1] += ","
    for part in parts:
        yield from _broken(margin, part, width)


def _parts(text: str) -> list[str]:
    """The text, cut before each of its loosest operators or after each comma."""
    outline = _outline(text)
    cuts = next(filter(None, ([found.start() for found in cut.finditer(outline)] for cut in _CUTS)), [])
    return [text[start + 1 : end] for start, end in pairwise([-1, *cuts, len(text)])]


def _outline(text: str) -> str:
    """The text with a NUL in place of each character that is inside brackets."""
    depth, characters = 0, []
    for character in text:
        depth -= character in ")]"
        characters.append("\0" if depth else character)
        depth += character in "(["
    return "".join(characters)
