"""Sizes and offsets of types, as on a 64-bit Unix."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from polyopt.frontends.c.symbols import CType, Member, Struct, descendants
from polyopt.frontends.c.unit import Unit

_POINTER_BYTES = 8
_UNUSUAL = frozenset({"packed", "aligned", "Alignas", "alignas", "align", "scalar_storage_order"})


class Size(NamedTuple):
    bytes: int
    alignment: int


@dataclass(frozen=True)
class Layout:
    size: Size
    offsets: dict[Member, int]


class Layouts:
    """Each answer is None where an attribute, a pragma, a bit-field or an unknown type leaves it in doubt."""

    def __init__(self, unit: Unit) -> None:
        self._unit = unit
        self._layouts: dict[Struct, Layout | None] = {}

    def size(self, ctype: CType) -> Size | None:
        if ctype.is_pointer:
            return Size(_POINTER_BYTES, _POINTER_BYTES)
        if ctype.rank:
            count, inner = self._unit.symbols.integer(ctype.extents[0]), self.size(ctype.subscripted())
            return None if count is None or inner is None else Size(count * inner.bytes, inner.alignment)
        if ctype.struct:
            layout = self.of(ctype.struct)
            return layout.size if layout else None
        return Size(ctype.dtype.itemsize, ctype.dtype.real.itemsize) if ctype.dtype else None

    def extents(self, ctype: CType) -> tuple[int, ...]:
        return tuple(self._unit.symbols.integer(each) or 0 for each in ctype.extents)

    def of(self, struct: Struct) -> Layout | None:
        if struct not in self._layouts:
            self._layouts[struct] = None  # for one that holds itself
            self._layouts[struct] = self._laid_out(struct)
        return self._layouts[struct]

    def _laid_out(self, struct: Struct) -> Layout | None:
        if not struct.members or self._is_unusual(struct):
            return None
        end, alignment, offsets = 0, 1, {}
        for member in struct.members:
            is_flexible = member.type.extents[:1] == (None,) and not member.type.is_pointer
            size = self.size(member.type.subscripted() if is_flexible else member.type)
            if size is None or member.is_bit_field:
                return None
            offsets[member] = 0 if struct.is_union else _rounded_up(end, size.alignment)
            end = max(end, offsets[member] + (0 if is_flexible else size.bytes))
            alignment = max(alignment, size.alignment)
        return Layout(Size(_rounded_up(end, alignment), alignment), offsets)

    def _is_unusual(self, struct: Struct) -> bool:
        unit, span = self._unit, declaration_of(self._unit, struct)
        if any(unit.tokens[n].value.strip("_") in _UNUSUAL for n in span):
            return True
        depth, is_packed = 0, False
        for token in unit.tokens[: span.stop]:
            if (pragma := unit.source.pragmas.get(token)) and pragma.words[:1] == ("pack",):
                depth += ("push" in pragma.words) - ("pop" in pragma.words)
                if not depth and "pop" not in pragma.words:
                    is_packed = any(map(str.isdigit, pragma.words))
        return is_packed or depth > 0


def declaration_of(unit: Unit, struct: Struct) -> range:
    """The tokens of the whole declaration that defines it."""
    tokens = unit.tokens
    start = unit.position(struct.definition)
    stop = max(start, *(each.coord.line for each in descendants(struct.definition) if each.coord))
    while start and tokens[start - 1].value not in (";", "{", "}"):
        start -= 1
    while stop < len(tokens) - 1 and tokens[stop].value != "}":
        stop += 1
    while stop < len(tokens) - 1 and tokens[stop].value != ";":
        stop += 1
    return range(start, stop + 1)


def _rounded_up(number: int, multiple: int) -> int:
    return -(-number // multiple) * multiple
