"""The parts of a printed function that make it take and return what its source does.

It names a captured table as the source does. A named tuple comes back as a plain one.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from polyopt.codegen.python.names import Names
from polyopt.model.convention import (
    ENTROPY,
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
)
from polyopt.model.program import Program


def own_names(convention: Convention | None) -> list[str]:
    if convention is None:
        return []
    return [
        *convention.signature.types,
        *(place.name for place in convention.places.values() if not place.generator),
    ]


def own_parameters(convention: Convention, names: Names) -> str:
    own = convention.signature
    parts = [names.user(name) for name in own.types]
    for n, name in reversed(list(enumerate(own.types))):
        if name in own.defaults:
            parts[n] += f"={_default(own.defaults[name], names)}"
    return ", ".join(
        [*parts[: own.positional], *["*"] * (own.positional < len(parts)), *parts[own.positional :]]
    )


def _default(value: object, names: Names) -> str:
    """None stands for an object that has no literal, such as a function, which is compiled in anyway."""
    if isinstance(value, tuple):
        return _tuple([_default(item, names) for item in value])
    if isinstance(value, float) and value - value != 0:
        return f"{names.ours('float')}('{value}')"
    value = value.item() if isinstance(value, np.generic) else value
    return repr(value) if type(value) in (bool, int, float, complex, str) else "None"


def _tuple(items: Sequence[str]) -> str:
    return f"({', '.join(items)}{',' * (len(items) == 1)})"


def _text(place: Place, names: Names) -> str:
    if place.generator:
        module = names.ours("random" if place.generator == "random" else "np")
        return module + {"random": "", ENTROPY: ".random.default_rng()"}.get(place.generator, ".random")
    text = names.user(place.name) + "".join(f".{step}" for step in place.members[: place.singles])
    return text + "".join(
        f"[{step!r}]" for step in (*place.items, *place.fields, *place.members[place.singles :])
    )


def unpacking(program: Program, names: Names) -> Iterator[str]:
    """Call it last: it defines only the parameters that have been used by then."""
    seeds = {parameter.name for parameter in program.parameters if parameter.is_seed}
    for name, place in program.convention.places.items() if program.convention else ():
        if name in seeds:
            yield f"{names.user(name)} = {names.ours('int')}({_text(place, names)}.random() * 2**53)"
        elif names.is_used(name) and (name != place.name or place.items or place.fields or place.members):
            yield f"{names.user(name)} = {_text(place, names)}"


def returned(form: Form, results: Sequence[str], names: Names) -> str:
    match form:
        case int():
            return results[form]
        case Place():
            return _text(form, names)
        case Seeding(inner, place, number):
            arguments = returned(inner, results, names), _text(place, names), results[number]
            return f"{names.ours('reseed')}({', '.join(arguments)})"
        case Storing(inner, members):
            setter = names.ours("setattr")
            holders = ((_text(at, names).rpartition("."), results[n]) for at, n in members)
            stores = (f"{setter}({holder}, {name!r}, {value})" for (holder, _, name), value in holders)
            return f"{_tuple([*stores, returned(inner, results, names)])}[-1]"
        case Literal(value):
            return repr(value)
        case Packed(items):
            return _tuple([returned(item, results, names) for item in items])
        case Collected(keys, values):
            if values is None:
                return f"{{*{results[keys]}}}"
            return f"{{key: {results[values]}[n] for n, key in enumerate({results[keys]})}}"
        case Printing(inner, first, formats, types):
            lists = ", ".join(results[first : first + 1 + len(formats)])
            result = returned(inner, results, names)
            return f"{names.ours('printing')}({result}, {formats!r}, {types!r}, {lists})"
        case Unless(flag, otherwise):
            return f"(None if {results[flag]} else {returned(otherwise, results, names)})"
        case Assembled(dtype, ndim, fields):
            pairs = ", ".join(f"{path!r}: {results[number]}" for path, number in fields)
            plain = f"{names.ours('np')}.{np.dtype((np.void, dtype))!r}"
            return f"{names.ours('records')}({plain}, {ndim}, {{{pairs}}})"
