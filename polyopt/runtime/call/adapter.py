"""Takes a call apart into the Program's arrays and numbers, and puts its results together, by a `Convention`.

The quick path is Python text that is written for the one convention, since a walk over it takes microseconds.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from enum import Enum
from typing import Any

import numpy as np

from polyopt.errors import ArgumentError
from polyopt.frontends.python.values.named_tuples import fields_of
from polyopt.frontends.python.watches import same_function
from polyopt.model.convention import (
    Assembled,
    Collected,
    Convention,
    Form,
    Literal,
    Packed,
    Place,
    Printing,
    Seeding,
    Storing,
    Unless,
    parts,
)
from polyopt.model.dtypes import DType
from polyopt.model.random_states import random_api
from polyopt.model.signature import ArgumentType, ConstantType, GeneratorType, RecordType, TupleType
from polyopt.runtime.call import structs
from polyopt.runtime.call.arguments import argument_type
from polyopt.runtime.call.seeds import reseed, shared_generator

Entry = Callable[..., Any]
_SHORT_FLOATS = ("float16", "bfloat16", "float32", "complex64")  # which print fewer digits than Python's
_RECORD_TYPES = (np.ndarray, np.recarray, np.void, np.record)


def find(convention: Convention, place: Place, values: Mapping[str, Any]) -> Any:
    if place.generator:
        return shared_generator(place.generator)
    found = values[place.name] if place.captured is None else convention.signature.captured[place.captured]
    if place.members:
        return structs.find_member(place, found)
    found = part_at(found, place.items)
    return part_at(np.asarray(found), place.fields) if place.fields else found


def part_at(whole: Any, path: Sequence[int | str]) -> Any:
    for step in path:
        whole = whole[step]
    return whole


def flattened(convention: Convention | None, values: Mapping[str, Any]) -> Mapping[str, Any]:
    """The Program's arguments by name, from the function's. Sizes and `out` pass through."""
    if convention is None:
        return values
    others = {name: value for name, value in values.items() if name not in convention.signature.types}
    return others | {name: find(convention, place, values) for name, place in convention.places.items()}


def map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    """The function applied to a value or, if that is a tuple or a dictionary, to all that it holds."""
    if isinstance(value, dict):
        return {key: map_leaves(function, item) for key, item in value.items()}
    if isinstance(value, tuple):
        return _packed(value, tuple(map_leaves(function, item) for item in value))
    return function(value)


def check_structure(convention: Convention, function: str, values: Mapping[str, Any]) -> None:
    """Refuses tuples, records and constants other than those that the code was made for."""
    structs.check_structs(convention, values)
    for place, kind in parts(convention.signature.types):
        name = place.name + "".join(f"[{n}]" for n in place.items)
        value = find(convention, place, values)
        if isinstance(kind, TupleType) and not _is_like(kind, value):
            wanted = f"a {kind.kind.__name__} of {len(kind.items)} items"
        elif isinstance(kind, RecordType) and not _has_records(kind, argument_type(name, value)):
            wanted = f"an array of rank {kind.ndim} and dtype {kind.dtype}"
        elif isinstance(kind, ConstantType) and argument_type(name, value) != kind:
            wanted = repr(kind.value)
        elif isinstance(kind, GeneratorType) and random_api(value) is not kind.api:
            wanted = f"a {'.'.join(kind.api.value)}"
        else:
            continue
        raise ArgumentError(f"{name} must be {wanted}, which is what {function} was compiled for")


def _is_like(kind: TupleType, value: object) -> bool:
    has_fields = not kind.fields or fields_of(type(value)) == kind.fields
    return isinstance(value, tuple) and len(value) == len(kind.items) and has_fields


def _has_records(kind: RecordType, given: ArgumentType) -> bool:
    return isinstance(given, RecordType) and (given.dtype, given.ndim) == (kind.dtype, kind.ndim)


def nested(convention: Convention | None, result: Any, values: Mapping[str, Any]) -> Any:
    """What the function returns, from what the Program does."""
    if convention is None or convention.result is None:
        return result

    def made(form: Form) -> Any:
        match form:
            case int():
                return result[form]
            case Place():
                return find(convention, form, values)
            case Literal(value):
                return value
            case Packed(items, like):
                return _packed(find(convention, like, values) if like else tuple, tuple(map(made, items)))
            case Assembled():
                return _assembled(form, result)
            case Unless(flag, otherwise):
                return None if result[flag] else made(otherwise)
            case Collected(keys, entries):
                return (
                    set(result[keys])
                    if entries is None
                    else dict(zip(result[keys], result[entries], strict=True))
                )
            case Printing(inner):
                return _printed(made(inner), form, result)
            case Seeding(inner, place, number):
                return reseed(made(inner), find(convention, place, values), result[number])
            case Storing(inner):
                return structs.stored(made(inner), form, result, values)

    return made(convention.result)


def _printed(result: Any, form: Printing, results: Sequence[Any]) -> Any:
    order, *rows = map(iter, results[form.first : form.first + 1 + len(form.formats)])
    for n in order:
        numbers = zip(next(rows[n], ()), form.types[n], strict=True)  # a list gives them as Python's own
        shown = (DType(name).numpy.type(x) if name in _SHORT_FLOATS else x for x, name in numbers)
        print(form.formats[n].format(*shown), end="")
    return result


def _packed(like: Any, items: tuple[Any, ...]) -> Any:
    kind = like if isinstance(like, type) else type(like)
    return tuple.__new__(kind, items) if hasattr(kind, "_fields") else items


def _assembled(form: Assembled, results: Sequence[Any]) -> Any:
    records = np.zeros(np.shape(results[form.fields[0][1]])[: form.ndim], form.dtype)
    for path, number in form.fields:
        part_at(records, path)[...] = results[number]
    records.flags.writeable = not form.is_read_only
    records = records.view(np.recarray) if form.dtype.type is np.record else records
    return records if form.ndim else records[()]


def adapted(convention: Convention, parameters: Sequence[str], entries: Sequence[Entry]) -> Entry:
    """One entry that takes the function's own arguments, from native ones that take these parameters."""
    return _Writer(convention).function(parameters, entries)


class _Writer:
    def __init__(self, convention: Convention) -> None:
        self._convention = convention
        self._objects: dict[str, Any] = {}
        self._names = {Place(name): f"a{n}" for n, name in enumerate(convention.signature.types)}
        self._lines = [f"def entry({', '.join(self._names.values())}):"]

    def function(self, parameters: Sequence[str], entries: Sequence[Entry]) -> Entry:
        convention = self._convention
        for place, kind in parts(convention.signature.types):
            self._lines += (f" {line}" for line in self._unpacking(place, kind))
        if isinstance(convention.result, Storing) or convention.not_null:
            values = ", ".join(f"{name!r}: {self._names[Place(name)]}" for name in convention.signature.types)
            self._lines.append(
                f" {self._object(structs.check_structs)}({self._object(convention)}, values := {{{values}}})"
            )
        arguments = ", ".join(self._text(convention.places[name]) for name in parameters)
        result = "result" if convention.result is None else self._form(convention.result)
        self._lines += [
            f" for native in {self._object(tuple(entries))}:",
            f"  if (result := native({arguments})) is not NotImplemented: return {result}",
            " return NotImplemented",
        ]
        exec("\n".join(self._lines), self._objects)
        entry: Entry = self._objects.pop("entry")
        return entry

    def _object(self, value: object) -> str:
        name = f"o{len(self._objects)}"
        self._objects[name] = value
        return name

    def _unpacking(self, place: Place, kind: ArgumentType) -> Iterator[str]:
        """The native entry tests the arrays and numbers."""
        name, leave = self._names[place], ": return NotImplemented"
        if isinstance(kind, TupleType):
            wanted = self._object(kind.kind)
            yield f"if type({name}) is not {wanted} or len({name}) != {len(kind.items)}{leave}"
            items = {Place(place.name, (*place.items, n)): f"{name}_{n}" for n in range(len(kind.items))}
            self._names |= items
            yield f"[{', '.join(items.values())}] = {name}"
        elif isinstance(kind, RecordType):
            yield f"if type({name}) not in {self._object(_RECORD_TYPES)}{leave}"
            dtype = self._object(kind.dtype)
            yield f"if (dtype := {name}.dtype) is not {dtype}:"
            yield f" if dtype != {dtype} or dtype.type is not {dtype}.type{leave}"
        elif isinstance(kind, GeneratorType):
            yield f"if {self._object(random_api)}({name}) is not {self._object(kind.api)}{leave}"
        elif isinstance(kind, ConstantType):
            value = self._object(kind.value)
            if (is_same := same_function(kind.value, kind.fingerprint)) is not None:
                yield f"if not {self._object(is_same)}({name}){leave}"
            elif isinstance(kind.value, str | np.dtype) and not isinstance(kind.value, Enum):
                yield f"if type({name}) is not type({value}) or {name} != {value}{leave}"
            else:
                yield f"if {name} is not {value}{leave}"

    def _text(self, place: Place) -> str:
        if place.generator:
            return self._object(shared_generator(place.generator))
        owner = Place(place.name, place.items, (), place.captured)
        if place.captured is None:
            text = self._names[owner]
        else:
            text = f"{self._object(self._convention.signature.captured)}[{place.captured}]"
        if place.members:
            return self._member(place, text)
        if not place.fields:
            return text
        plain = Place(place.name, place.items, ("",), place.captured)
        if plain not in self._names:
            self._names[plain] = f"records{len(self._names)}"
            self._lines.append(f" {self._names[plain]} = {self._object(np.asarray)}({text})")
        return self._names[plain] + "".join(f"[{name!r}]" for name in place.fields)

    def _member(self, place: Place, argument: str) -> str:
        """Each struct is looked up once. The native entry takes an array of them whole, if it is C's."""
        steps = min(place.singles, len(place.members) - 1)
        holder, label = (
            Place(place.name, members=(*place.members[:steps], "")),
            structs.label_of(place, steps),
        )
        if holder not in self._names:
            name = self._names[holder] = f"holder{len(self._names)}"
            found = f"{self._object(structs.holder_of)}({self._object(place)}, {argument})"
            self._lines.append(f" {name} = {argument}")
            if steps or place.singles:
                self._lines.append(f" if {steps} or type({name}) is not dict: {name} = {found}")
            is_checked = isinstance(self._convention.result, Storing) or self._convention.not_null
            if steps < place.singles and not is_checked:  # a record may lie in one of the arrays
                self._lines.append(f" if isinstance({name}, {self._object(np.void)}): return NotImplemented")
            if place.layout is not None:
                seen, layout = self._object([None]), self._object(place.layout)
                self._lines += [
                    f" if type({name}) is not {self._object(np.ndarray)} or {name}.dtype is not {seen}[0]:",
                    f"  if not {self._object(structs.is_laid_out)}({name}, {layout}, {seen}):",
                    "   return NotImplemented",
                    f"  {name} = {self._object(np.asarray)}({name})",
                ]
        text = self._names[holder]
        for name in place.members[steps:] if place.layout is None else ():
            text = f"{self._object(structs.member)}({text}, {name!r}, {label!r})"
        return f"{self._object(np.array)}({text})" if place.is_copied else text

    def _form(self, form: Form) -> str:
        match form:
            case int():
                return f"result[{form}]"
            case Place():
                return self._text(form)
            case Literal(value):
                return self._object(value)
            case Packed(items, like):
                text = f"({''.join(f'{self._form(item)}, ' for item in items)})"
                return f"{self._object(_packed)}({self._text(like)}, {text})" if like else text
            case Assembled():
                return f"{self._object(_assembled)}({self._object(form)}, result)"
            case Unless(flag, otherwise):
                return f"(None if result[{flag}] else {self._form(otherwise)})"
            case Collected(keys, None):
                return f"set(result[{keys}])"
            case Collected(keys, entries):
                return f"dict(zip(result[{keys}], result[{entries}]))"
            case Printing(inner):
                return f"{self._object(_printed)}({self._form(inner)}, {self._object(form)}, result)"
            case Seeding(inner, place, number):
                return f"{self._object(reseed)}({self._form(inner)}, {self._text(place)}, result[{number}])"
            case Storing(inner):
                function = self._object(structs.stored)
                return f"{function}({self._form(inner)}, {self._object(form)}, result, values)"
