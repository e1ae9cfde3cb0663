"""The pieces of the caller's memory that a region uses: its data, and the pointers that lead to them."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from polyopt.frontends.c import derived
from polyopt.frontends.c.derived import Derived, Distance, Equality, Field, Pointee, View, spelled
from polyopt.frontends.c.lowering import Lowered
from polyopt.frontends.c.symbols import CType, Kind, Variable
from polyopt.model.dtypes import DType


class Unguardable(Exception):
    """No test can show that the new loops are safe. The message says why."""


@dataclass(eq=False)
class Block:
    """An object, or the elements of an array that are used. With a `depth`, there is one for each row."""

    variable: Variable
    depth: int  # the number of subscripts that pick it
    is_array: bool  # the variable, with those subscripts, points to it; otherwise it is that, or is `single`
    is_single: bool = False  # the one struct that the variable points to
    owner: str = ""  # the object that it is a member of, whose members do not overlap
    arrays: set[str] = field(default_factory=set)  # those of the program that are in it, or behind it
    read: set[DType | None] = field(default_factory=set)  # with None for pointers
    written: set[DType | None] = field(default_factory=set)

    def text(self, subscripts: list[str]) -> str:
        return spelled(self.variable, subscripts[: self.depth])

    @property
    def is_declared(self) -> bool:
        """Whether it is a variable or a part of one, and so apart from every other variable."""
        is_loaded = self.is_single or (self.is_array and self.variable.type.pointers[self.depth])
        return not (is_loaded or self.depth or derived.is_behind_pointer(self.variable))


def blocks_of(lowered: Lowered, written: Collection[str]) -> list[Block]:
    links, found = lowered.links, dict[object, Block]()
    touched = {access.array for statement in lowered.program.statements for access in statement.accesses}
    uses = [(name, each) for name, each in links.variables.items() if each.is_scalar or name in touched]
    pointers = [each for each in (*links.used, *links.derived) if each.is_pointer]
    moved = {each.pointer for each in links.moved}
    for name, variable in *uses, *(("", each) for each in pointers):
        if isinstance(variable, Distance | Equality):
            continue
        kind, is_written = (variable.type.dtype, name in written) if name else (None, variable in moved)
        for block in _path(variable, variable.type.rank if name else 0, lowered):
            block = found.setdefault((block.variable, block.depth, block.is_array, block.is_single), block)
            block.arrays.update([name] if name in touched and variable.type.rank else [])
            (block.written if is_written else block.read).add(kind)
            kind, is_written = None, False
    return list(found.values())


def _path(variable: Variable, count: int, lowered: Lowered) -> Iterator[Block]:
    """The block that holds the variable with so many subscripts, and then those of the pointers to it."""
    if isinstance(variable, View) and not isinstance(variable.parent, Pointee):
        if any(each.is_array for each in _path(variable.parent, 1, lowered)):
            raise Unguardable(f"the length of {derived.shown(variable)} is not known, and it is cast")
        yield from _path(variable.parent, 1, lowered)
        return
    first = variable.outer_rank if isinstance(variable, Field) else 0
    loaded = [axis for axis in range(first, count) if variable.type.pointers[axis]]
    if loaded:
        yield Block(variable, loaded[-1], is_array=True)
        yield from _path(variable, loaded[-1], lowered)
    elif isinstance(variable, Field):
        parent = variable.parent
        if first and count > first and _is_open(variable, lowered):
            raise Unguardable(f"{derived.shown(variable)} runs on past the end of each of its structs")
        single = [Block(parent, first, is_array=False, is_single=True)] if variable.follows else []
        outer = [*single, *_path(parent, first, lowered)]
        if outer and not first and (outer[0].owner or _has_arrays(outer[0].variable.type)):
            # A pointer to one member, such as a buffer, may be passed beside the struct.
            is_open = bool(count) and _is_open(variable, lowered)
            outer[0] = Block(variable, 0, is_open, owner=outer[0].owner or outer[0].text([]))
        yield from outer
    elif isinstance(variable, Derived):
        yield from _path(variable.parent, 0, lowered)
    elif variable.type.rank and not variable.is_pointer:
        yield Block(variable, 0, is_array=variable.type.extents[0] is None and variable.initialiser is None)
    elif variable.kind is Kind.STATIC or lowered.context.may_have_escaped(variable) or _is_buffer(variable):
        yield Block(variable, 0, is_array=False)


def _is_open(member: Field, lowered: Lowered) -> bool:
    """Whether it is an array that runs on past the end of its struct."""
    count = lowered.context.unit.symbols.integer(member.member.type.extents[0])
    return count is None or derived.is_flexible(member, member.outer_rank, count)


def _is_buffer(variable: Variable) -> bool:
    """An array in a struct has an address, though none was taken with `&`."""
    return not variable.is_pointer and _has_arrays(variable.type)


def _has_arrays(ctype: CType) -> bool:
    members = (each.type for each in ctype.struct.members if not each.type.is_pointer) if ctype.struct else ()
    return any(each.rank or _has_arrays(each) for each in members)
