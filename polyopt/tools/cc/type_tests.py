"""The tests that types, and the layouts of structs, are what they were when the file was read."""

from __future__ import annotations

from collections.abc import Iterator

from polyopt.codegen.c.helpers import short_name
from polyopt.frontends.c import derived
from polyopt.frontends.c.derived import Distance, Equality, Field, spelled
from polyopt.frontends.c.layouts import Layouts
from polyopt.frontends.c.rewritable import Piece
from polyopt.frontends.c.symbols import CType, Struct, Variable, descendants
from polyopt.model.dtypes import DType
from polyopt.tools.cc.blocks import Unguardable
from polyopt.tools.cc.number_types import source_type

# For `_Generic`: the further C types that may be the same element type, each with the test that it is.
_SYNONYMS = {
    DType.INT8: "char: (char)-1 < 0, ",
    DType.UINT8: "char: (char)-1 > 0, ",
    DType.INT64: "long: sizeof(long) == 8, ",
    DType.UINT64: "unsigned long: sizeof(long) == 8, ",
}


class TypeTests:
    """A compiler decides each of them. `macros` collects the definitions that they use."""

    def __init__(self, piece: Piece, macros: dict[str, str]) -> None:
        self._piece, self._macros = piece, macros
        self._links, self._context = piece.lowered.links, piece.lowered.context
        self._layouts = Layouts(self._context.unit)

    def all(self, used: list[Variable]) -> list[str]:
        """`used` are the variables that are declared outside the region."""
        links, assumptions, tests = self._links, self._piece.assumptions, list[str]()
        reached = {each.root for each in links.derived}
        for variable in used:
            if variable.type.dtype or not (variable in reached or variable.is_pointer):
                tests += self._whole(variable.name, variable.type)
            tests += _row_pointers(variable)
        for name, ctype in assumptions.types.items():
            is_number = ctype.dtype and not ctype.rank
            tests += self._whole(f"({name})0" if is_number else f"(*({name} *)0)", ctype, has_extents=True)
        tests += (self._is(name, value.dtype) for name, value in assumptions.constants.items())
        for variable in links.derived:
            tests += self._member(variable)
        for struct in sorted(links.measured, key=lambda each: self._context.unit.position(each.definition)):
            tests += self._size(struct, used)
        for name, variable in links.variables.items():
            if getattr(self._piece.lowered.program.arrays.get(name), "offset", None) is not None:
                tests += self._layout(variable)
        return list(dict.fromkeys(tests))

    def _is(self, text: str, dtype: DType) -> str:
        macro = f"po_is_{short_name(dtype)}"
        self._macros[macro] = (
            f"(x) _Generic(x, {source_type(dtype)}: 1, {_SYNONYMS.get(dtype, '')}default: 0)"
        )
        return f"{macro}({text})"

    def _whole(self, text: str, ctype: CType, has_extents: bool = False) -> Iterator[str]:
        """With all the numbers of a struct, which the region may have a copy of."""
        for axis in range(ctype.rank) if has_extents else ():
            yield from self._extent(text + "[0]" * axis, ctype.subscripted(axis))
        text += "[0]" * ctype.rank
        if ctype.dtype:
            yield self._is(text, ctype.dtype)
        for member in ctype.struct.members if ctype.struct and not ctype.struct.is_union else ():
            if not member.is_bit_field and not (member.type.struct and any(member.type.pointers)):
                yield from self._whole(f"{text}.{member.name}" if member.name else text, member.type, True)

    def _extent(self, text: str, ctype: CType) -> list[str]:
        count = None if ctype.is_pointer else self._context.unit.symbols.integer(ctype.extents[0])
        return [f"sizeof {text} == {count} * sizeof {text}[0]"] if count else []

    def _member(self, variable: Variable) -> Iterator[str]:
        if isinstance(variable, Distance | Equality):
            return
        if variable.type.dtype:
            yield self._is(spelled(variable, [0] * variable.type.rank), variable.type.dtype)
        yield from _row_pointers(variable)
        for each in derived.lineage(variable):
            for axis in range(each.outer_rank, each.type.rank) if isinstance(each, Field) else ():
                yield from self._extent(spelled(each, [0] * axis), each.type.subscripted(axis))

    def _size(self, struct: Struct, used: list[Variable]) -> list[str]:
        context, layout = self._context, self._layouts.of(struct)
        if not layout or struct.definition in descendants(*context.region.statements, *context.callees):
            return []
        examples = (each.name + "[0]" * each.type.rank for each in used if each.type.struct is struct)
        if not (text := next(examples, struct.name)):
            raise Unguardable("it uses the size of a struct that has no name")
        return [f"sizeof({text}) == {layout.size.bytes}"]

    def _layout(self, variable: Variable) -> Iterator[str]:
        """Of each struct between an array of them and its member."""
        for each in derived.lineage(variable):
            if isinstance(each, Field) and each.outer_rank:
                holder, struct = (
                    spelled(each.parent, [0] * each.outer_rank).rstrip("."),
                    each.parent.type.struct,
                )
                layout = struct and self._layouts.of(struct)
                assert layout
                offset, outer = layout.offsets[each.member], each.parent
                while isinstance(outer, Field) and not outer.member.name and outer.parent.type.struct:
                    layout = self._layouts.of(outer.parent.type.struct) or layout
                    offset, outer = offset + layout.offsets[outer.member], outer.parent
                yield f"sizeof {holder} == {layout.size.bytes}"
                if each.member.name:
                    yield f"__builtin_offsetof(__typeof__({holder}), {each.member.name}) == {offset}"


def _row_pointers(variable: Variable) -> Iterator[str]:
    """That its rows are pointers, and not arrays."""
    for axis in range(max(getattr(variable, "outer_rank", 0), 1), variable.type.rank):
        if variable.type.pointers[axis] and not variable.type.is_void:
            row = spelled(variable, [0] * axis)
            yield f"__builtin_types_compatible_p(__typeof__({row}), __typeof__(&{row}[0]))"
