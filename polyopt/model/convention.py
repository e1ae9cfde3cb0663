"""How a Python function is called, where that differs from its Program, which has only arrays and numbers.

Each item of a tuple, each field of a structured array and each table that the function captures is a
parameter of the Program, and a constant is none. Its results are the leaves of what the function returns.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from polyopt.model.signature import ArgumentType, ArrayType, ScalarType, TupleType

ENTROPY = "entropy"  # the operating system's random numbers


@dataclass(frozen=True)
class Place:
    """Where a call finds an object: in a parameter of the function, or in something that it captures."""

    name: str
    items: tuple[int, ...] = ()  # subscripts of tuples
    fields: tuple[str, ...] = ()  # and then of structured arrays
    captured: int | None = None  # its number in `Signature.captured`
    generator: str = ""  # a module whose own random numbers are meant, or `ENTROPY`
    members: tuple[str, ...] = ()  # of C's structs
    singles: int = 0  # how many of those are of one struct; the rest are of an array of them
    layout: np.dtype[Any] | None = None  # what that array must have, if the code relies on it
    is_copied: bool = False  # an array in a struct that is passed by value


@dataclass(frozen=True)
class Literal:
    value: str | None


@dataclass(frozen=True)
class Packed:
    """A tuple. A named one has the place of its class, or of an instance."""

    items: tuple[Form, ...]
    like: Place | None = None


@dataclass(frozen=True)
class Assembled:
    """A new structured array. Each of `fields` is a path of names, and the number of a result."""

    dtype: np.dtype[Any]
    ndim: int
    fields: tuple[tuple[tuple[str, ...], int], ...]
    is_read_only: bool  # Python would have returned a view


@dataclass(frozen=True)
class Seeding:
    """`result`, once the generator at `place` has been given the seed that is the result `number`."""

    result: Form
    place: Place
    number: int


@dataclass(frozen=True)
class Storing:
    """`result`, once each of some members has been set to the result with that number."""

    result: Form
    members: tuple[tuple[Place, int], ...]
    types: tuple[np.dtype[Any], ...] = ()  # of those members


@dataclass(frozen=True)
class Unless:
    """None if the result with the number `flag` is true."""

    flag: int
    otherwise: Form


@dataclass(frozen=True)
class Collected:
    """A dictionary from the results with these numbers, which are lists. Without values, it is a set."""

    keys: int
    values: int | None


@dataclass(frozen=True)
class Printing:
    """`result`, once lines have been printed. The result `first` lists which of the `formats` each has.

    It is followed by a list for each format, with a tuple of numbers for each of its lines.
    """

    result: Form
    first: int
    formats: tuple[str, ...]
    types: tuple[tuple[str, ...], ...]  # NumPy's names, for the numbers of each format


# What the function returns. An integer is the number of one of the Program's results.
Form = int | Place | Literal | Packed | Assembled | Seeding | Storing | Unless | Collected | Printing


@dataclass(frozen=True)
class Signature:
    """The function's own parameters, and the objects that a `Place` can refer to."""

    types: Mapping[str, ArgumentType] = field(default_factory=dict)
    positional: int = 0  # how many are not keyword-only
    defaults: Mapping[str, Any] = field(default_factory=dict)
    captured: Sequence[object] = ()


@dataclass(frozen=True)
class Convention:
    """But for its `signature`, this is plain data, which the disk cache can hold."""

    signature: Signature
    places: Mapping[str, Place]  # of every parameter that the Program or its fallback may have
    result: Form | None  # None if the function returns just what the Program does
    not_null: tuple[Place, ...] = ()  # the pointers that C tests
    written: tuple[str, ...] = ()  # the arrays that C writes, in which no struct may lie

    def leaf_types(self, types: Mapping[str, ArgumentType]) -> dict[str, ArgumentType]:
        """Of the Program's parameters that are the caller's own arrays and numbers."""
        leaves = {place: kind for place, kind in parts(types) if isinstance(kind, ArrayType | ScalarType)}
        return {name: leaves[place] for name, place in self.places.items() if place in leaves}

    def with_leaf_types(self, leaves: Mapping[str, ArgumentType]) -> dict[str, ArgumentType]:
        """The function's types, with some of the `leaf_types` changed."""
        changed = {self.places[name]: kind for name, kind in leaves.items()}

        def at(place: Place, kind: ArgumentType) -> ArgumentType:
            if isinstance(kind, TupleType):
                return replace(kind, items=tuple(at(*item) for item in items_of(place, kind)))
            return changed.get(place, kind)

        return {name: at(Place(name), kind) for name, kind in self.signature.types.items()}


def items_of(place: Place, kind: TupleType) -> list[tuple[Place, ArgumentType]]:
    return [(replace(place, items=(*place.items, n)), item) for n, item in enumerate(kind.items)]


def parts(types: Mapping[str, ArgumentType]) -> Iterator[tuple[Place, ArgumentType]]:
    """Each argument, and after a tuple its items."""
    pending = [(Place(name), kind) for name, kind in reversed(list(types.items()))]
    while pending:
        place, kind = pending.pop()
        yield place, kind
        pending += reversed(items_of(place, kind)) if isinstance(kind, TupleType) else ()
