"""How Python calls a function that takes structs: each member that it uses is a parameter of the program."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from polyopt.frontends.c import derived
from polyopt.frontends.c.derived import Field
from polyopt.frontends.c.layouts import Layouts
from polyopt.frontends.c.links import Links
from polyopt.frontends.c.symbols import CType, Kind, Member, Variable
from polyopt.model.convention import Convention, Form, Literal, Packed, Place, Signature, Storing
from polyopt.model.dtypes import INDEX
from polyopt.model.program import Program, Role, fresh_name
from polyopt.model.signature import ArgumentType, ArrayType, ScalarType, StructType


def with_convention(
    program: Program,
    links: Links,
    roots: Sequence[Variable],
    stored: Mapping[str, Variable],
    layouts: Layouts,
) -> Program:
    """`roots` are the arguments, in order. Each of the `stored` results is the last value of a member."""
    members = {name: each for name, each in links.variables.items() if _fields(each)}
    if not members and not any(root.type.struct for root in roots):
        return program
    plain = {each.root: name for name, each in links.variables.items() if name not in members}
    names: dict[Variable, str] = {}
    for root in roots:
        names[root] = plain.get(root) or fresh_name(root.name, {*names.values(), *links.variables})
    interleaved = [each for name, each in members.items() if getattr(program.arrays.get(name), "record", "")]

    def place(variable: Variable) -> Place:
        path = [each for each in _fields(variable) if each.member.name]
        carrier = derived.carrier(variable)
        kin = [each for each in interleaved if derived.carrier(each) is carrier]
        used = {step.member for each in kin for step in _fields(each)}
        return Place(
            names[variable.root],
            members=tuple(str(each.member.name) for each in path),
            singles=sum(not each.outer_rank for each in path),
            layout=_dtype(carrier.type, used, layouts) if kin else None,
            is_copied=bool(path and variable.type.rank) and _is_passed_by_value(variable),
        )

    types = {names[root]: _type(program, plain[root]) if root in plain else StructType() for root in roots}
    result: Form | None = None
    if stored:
        count = len(program.results) - len(stored)
        own = Literal(None) if not count else 0 if count == 1 else Packed(tuple(range(count)))
        numbers = tuple((place(each), program.results.index(name)) for name, each in stored.items())
        result = Storing(own, numbers, tuple(program.arrays[name].dtype.numpy for name in stored))
    places = {name: place(variable) for name, variable in links.variables.items()}
    tested = sorted((each for each in links.tested if each.root in names), key=derived.shown)
    written = tuple(name for name in places if name in program.arrays_written and not places[name].is_copied)
    convention = Convention(Signature(types, len(types)), places, result, tuple(map(place, tested)), written)
    return replace(program, convention=convention, returns_tuple=program.returns_tuple or bool(stored))


def _is_passed_by_value(variable: Variable) -> bool:
    return variable.kind is Kind.PARAMETER and not derived.is_behind_pointer(variable)


def _fields(variable: Variable) -> list[Field]:
    return [each for each in derived.lineage(variable) if isinstance(each, Field)][::-1]


def _type(program: Program, name: str) -> ArgumentType:
    array = program.arrays.get(name)
    if array is None or array.role is Role.SCALAR:
        return ScalarType(array.dtype if array else INDEX, weak=False)
    return ArrayType(array.dtype, array.rank)


def _dtype(ctype: CType, used: set[Member], layouts: Layouts) -> np.dtype[Any]:
    """That of its elements, with only the members that are used."""
    if ctype.dtype:
        return ctype.dtype.numpy
    layout = ctype.struct and layouts.of(ctype.struct)
    assert layout
    fields: dict[str, tuple[np.dtype[Any], int]] = {}
    for member, offset in layout.offsets.items():
        if member in used:
            inner = _dtype(member.type, used, layouts)
            if member.name is None:
                fields |= {
                    name: (each[0], offset + each[1]) for name, each in dict(inner.fields or {}).items()
                }
            else:
                fields[member.name] = np.dtype((inner, layouts.extents(member.type))), offset
    formats, offsets = zip(*fields.values(), strict=True)
    spec: Any = {"names": list(fields), "formats": formats, "offsets": offsets, "itemsize": layout.size.bytes}
    found: np.dtype[Any] = np.dtype(spec)
    return found
