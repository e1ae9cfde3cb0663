"""How the code round a region reaches the program's arrays and scalars, and takes its pointers back."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import pairwise

from polyopt.codegen.c.expressions import UNARY, ExpressionPrinter
from polyopt.codegen.c.layout import broken, only_if
from polyopt.frontends.c import derived
from polyopt.frontends.c.derived import Distance, Equality, Field, spelled
from polyopt.frontends.c.links import Links, Moved
from polyopt.frontends.c.operands import Aim
from polyopt.frontends.c.rewritable import Piece
from polyopt.frontends.c.symbols import Variable
from polyopt.model.dtypes import INDEX
from polyopt.model.program import Array, Program
from polyopt.tools.cc.overlaps import row_bytes
from polyopt.tools.cc.row_tables import ADDRESS


def spellings(piece: Piece, program: Program) -> dict[str, str | tuple[str, ...]]:
    """Of all but those that `local_pointers` and `homes` declare."""
    links = piece.lowered.links
    arrays = (
        (program.arrays[name], each) for name, each in links.variables.items() if name in program.arrays
    )
    return {
        array.name: _spelling(array, variable) for array, variable in arrays if not _is_local(array, links)
    }


def visible_names(piece: Piece) -> set[str]:
    """The identifiers that new declarations must not hide."""
    links = piece.lowered.links
    names = (name for each in links.derived for name in re.findall(r"\w+", derived.type_name(each.type)))
    return {*(each.root.name for each in (*links.variables.values(), *links.used)), *names}


def scalar_text(variable: Variable) -> str:
    match variable:
        case Distance():
            return f"({_bytes_between(variable)} / (long long)sizeof {spelled(variable.base)}[0])"
        case Equality(parent=parent, other=other):
            return f"(({ADDRESS}){spelled(parent)} == {f'({ADDRESS}){spelled(other)}' if other else 0})"
    return spelled(variable)


def whole_distances(links: Links) -> list[str]:
    """The tests that pointers which are taken to be in one array are not null, and whole elements apart."""
    tests: list[str] = []
    for each in (each for each in links.derived if isinstance(each, Distance)):
        tests += (
            f"({ADDRESS}){spelled(end)} != 0" for end in (each.base, each.parent) if end.type.is_pointer
        )
        tests.append(f"{_bytes_between(each)} % (long long)sizeof {spelled(each.base)}[0] == 0")
    return list(dict.fromkeys(tests))


def _bytes_between(distance: Distance) -> str:
    return f"(long long)(({ADDRESS}){spelled(distance.parent)} - ({ADDRESS}){spelled(distance.base)})"


def _spelling(array: Array, variable: Variable) -> str | tuple[str, ...]:
    if not array.rank:
        return scalar_text(variable)
    if not (array.has_row_pointers or derived.carrier(variable) is not variable):
        return spelled(variable)
    fields = [f"{{{axis}}}" for axis in range(variable.type.rank)]
    text = spelled(variable, fields)
    if not array.has_row_pointers:
        return text
    cuts = {len(spelled(each, fields[:count])) for each, count in _loaded_pointers(variable)}
    ends = [0, *sorted(cuts), len(text)]
    return tuple(text[start:stop] for start, stop in pairwise(ends))


def _loaded_pointers(variable: Variable) -> Iterator[tuple[Variable, int]]:
    """Each is a variable with so many subscripts."""
    for each in derived.lineage(variable):
        axes = range(max(each.outer_rank if isinstance(each, Field) else 0, 1), each.type.rank)
        yield from ((each, axis) for axis in axes if each.type.pointers[axis])


def _is_local(array: Array, links: Links) -> bool:
    if (array.offset is not None and not array.has_row_pointers) or array.name in links.origins:
        return True
    variable = links.variables[array.name]
    is_dense = bool(array.rank) and not array.has_row_pointers and derived.carrier(variable) is variable
    return is_dense and any(isinstance(each, Field) for each in derived.lineage(variable))


def local_pointers(piece: Piece, program: Program, printer: ExpressionPrinter, code: list[str]) -> list[str]:
    """Those that the code mentions: to members, and to arrays that begin before their pointers."""
    links, words, lines = piece.lowered.links, set(re.findall(r"\w+", "\n".join(code))), []
    for name, variable in links.variables.items():
        array = program.arrays.get(name)
        if array and _is_local(array, links) and printer.names[name] in words:
            address = pointer = spelled(derived.carrier(variable))
            if array.offset or name in links.origins:
                address = f"({ADDRESS}){pointer}" + f" + {array.offset}" * bool(array.offset)
                if name in links.origins:
                    row = row_bytes(pointer, array.shape[1:] if array.flat else (), printer)
                    address += f" - {row} * {printer.operand(links.origins[name], UNARY)}"
                address = f"({address})"
            element = printer.helpers.type_name(array.dtype.real)
            lines += broken(f"{element} *const {printer.names[name]} = ({element} *){address};")
    return lines


def with_moves(links: Links, printer: ExpressionPrinter, statements: list[str]) -> list[str]:
    """The statements, and then the assignment of each pointer that they have moved."""
    before, new, after = [], [], []
    for moved in links.moved:
        homes = [printer.names[name] for name in moved.homes.values()]
        before.append(f"{printer.helpers.type_name(INDEX)} {', '.join(f'{home} = -1' for home in homes)};")
        address = printer.names.fresh(f"new_{moved.pointer.name}")
        *others, last = ((number, _address(aim, moved, printer)) for number, aim in moved.aims.items())
        choices = "".join(f"{homes[0]} == {number} ? {text} : " for number, text in others)
        new += broken(f"void *const {address} = {choices}{last[1]};")
        after.append(f"{spelled(moved.pointer)} = {address};")
    if not before:
        return statements
    # The number of an array is still negative if there was no memory for the loops.
    has_run = f"{printer.names[next(iter(links.moved[0].homes.values()))]} >= 0"
    return [*before, *statements, *only_if([has_run], [*new, *after])]


def _address(aim: Aim | None, moved: Moved, printer: ExpressionPrinter) -> str:
    if aim is None:
        return "(void *)0"
    _, *rows = derived.parts(moved.pointer)
    text = spelled(aim.variable, [printer.names[moved.homes[each]] for each in rows[: aim.depth - 1]])
    if aim.is_single:
        return f"(void *)&{text}"
    offset = printer.names[moved.homes[moved.pointer]]
    ctype = aim.variable.type
    element = "1" if ctype.is_void or (ctype.struct and not ctype.struct.definition) else f"sizeof {text}[0]"
    return f"(void *)(({ADDRESS}){text} + {element} * {offset})"
