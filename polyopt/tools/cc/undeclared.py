"""The guards for the names that a region uses, and that its file does not declare or leaves to macros."""

from __future__ import annotations

from dataclasses import replace

from polyopt.codegen.c.layout import broken, indented
from polyopt.frontends.c.rewritable import Piece


def with_open_types(piece: Piece) -> Piece:
    """A size that may be an int or a long is left out of the usual test of types."""
    links = piece.lowered.links
    used = [each for each in links.used if each.name not in piece.assumptions.integers]
    return replace(piece, lowered=replace(piece.lowered, links=replace(links, used=used)))


def if_as_assumed(piece: Piece, statements: list[str]) -> list[str]:
    if not (tests := " && ".join(piece.assumptions.tests)):
        return statements
    macros = {"po_text": "(...) #__VA_ARGS__", "po_expanded": "(...) po_text(__VA_ARGS__)"}
    macros = macros if "po_expanded" in tests else {}
    return [
        "#if defined(__GNUC__) && !defined(__cplusplus)",
        *(f"#define {name}{value}" for name, value in macros.items()),
        *broken(f"if (__extension__({tests})) {{"),
        *indented(statements),
        "}",
        *(f"#undef {name}" for name in macros),
        "#endif",
    ]
