"""Indentation and line breaks."""

from __future__ import annotations

import re
from collections.abc import Iterable

INDENT = "    "
WIDTH = 100
# Where a line may break, best first.
_BREAKS = (
    r"(?<=;) ",
    r" (?=\|\| )",
    r" (?=&& )",
    r"(?<=[ +*/-]=) ",
    r" (?=[?:] )",
    r"(?<=,) ",
    r" (?=[|^&] )",
    r" (?=[+-] )",
    r" (?=[*/] )",
)


def indented(lines: Iterable[str]) -> list[str]:
    return [line if not line or re.match("#(if|else|endif)", line) else INDENT + line for line in lines]


def only_if(tests: list[str], body: list[str]) -> list[str]:
    lines = broken(f"if ({' && '.join(tests)}) {{") if tests else ["{"]
    return [*lines, *indented(body), "}"]


def broken(line: str) -> list[str]:
    """A statement as lines of at most `WIDTH` characters, where that can be done outside subscripts."""
    lines: list[str] = []
    while len(line) > WIDTH and not line.startswith("#") and (position := _best_break(line)):
        lines.append(line[:position])
        line = line[position + 1 :]
    lines.append(line)
    return [lines[0], *indented(indented(lines[1:]))]


def declarator(head: str, parameters: Iterable[str]) -> str:
    lines = [f"{head}("]
    margin = " " * len(lines[0]) if len(head) < WIDTH // 2 else INDENT * 2
    for parameter in [*parameters] or ["void"]:
        if len(lines[-1]) + len(parameter) > WIDTH and lines[-1].endswith(", "):
            lines[-1:] = [lines[-1].rstrip(), margin]
        lines[-1] += f"{parameter}, "
    return "\n".join(lines).removesuffix(", ") + ")"


def words(lines: Iterable[str]) -> set[str]:
    return set(re.findall(r"\w+", "\n".join(lines)))


def _best_break(line: str) -> int | None:
    """The last of the loosest places that are in the fewest brackets."""

    def rank(position: int, looseness: int) -> tuple[int, int, int]:
        before = line[:position]
        return before.count("(") - before.count(")"), looseness, -position

    ranks = [
        rank(found.start(), looseness)
        for looseness, pattern in enumerate(_BREAKS)
        for found in re.finditer(pattern, line[:WIDTH])
        if found.start() > WIDTH // 4
        and line.count("[", 0, found.start()) == line.count("]", 0, found.start())
    ]
    return -min(ranks)[2] if ranks else None
