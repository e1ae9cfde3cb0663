"""The arguments that stand for C's structs.

A struct is any object with its members as attributes, keys or fields. An array of them is a structured array.
"""

from __future__ import annotations

from collections.abc import Mapping, MutableMapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np

from polyopt.errors import ArgumentError
from polyopt.model.convention import Convention, Place, Storing
from polyopt.runtime.call.arguments import overlap


def member(holder: Any, name: str, label: str) -> Any:
    try:
        is_keyed = type(holder) is dict or isinstance(holder, (np.ndarray, np.void, Mapping))
        return holder[name] if is_keyed else getattr(holder, name)
    except (AttributeError, IndexError, KeyError, ValueError):
        advice = "pass a structured array, a dictionary or an object with attributes"
        raise ArgumentError(f"{label} has no member {name}: {advice}") from None


def single(holder: Any, label: str) -> Any:
    """As in C, a pointer to an array of structs points to the first."""
    if not isinstance(holder, np.ndarray) or not holder.dtype.names:
        return holder
    if not holder.size:
        raise ArgumentError(f"{label} is empty, but its first struct is used")
    return holder[(0,) * holder.ndim]


def label_of(place: Place, steps: int) -> str:
    return ".".join([place.name, *place.members[:steps]])


def holder_of(place: Place, argument: Any) -> Any:
    """The struct that has the member, or else the array of structs."""
    steps = min(place.singles, len(place.members) - 1)
    for n, name in enumerate(place.members[:steps]):
        argument = member(single(argument, label_of(place, n)), name, label_of(place, n))
    return single(argument, label_of(place, steps)) if steps < place.singles else argument


def find_member(place: Place, argument: Any) -> Any:
    steps = min(place.singles, len(place.members) - 1)
    found, label = holder_of(place, argument), label_of(place, steps)
    if place.layout is not None and not (isinstance(found, np.ndarray) and found.dtype.names):
        raise ArgumentError(f"{label} must be a structured array, with {', '.join(place.layout.names or ())}")
    for name in place.members[steps:]:
        found = member(found, name, label)
    return np.array(found) if place.is_copied else found


def is_laid_out(records: Any, layout: np.dtype[Any], seen: list[object]) -> bool:
    """Whether it is a structured array with C's layout. `seen` then holds its dtype, for the next call."""
    if not isinstance(records, np.ndarray) or not _has_layout(records.dtype, layout):
        return False
    seen[0] = records.dtype
    return True


@lru_cache(maxsize=256)
def _has_layout(given: np.dtype[Any], wanted: np.dtype[Any]) -> bool:
    """It may have further fields."""
    if (given.shape, given.itemsize) != (wanted.shape, wanted.itemsize) or not wanted.base.names:
        return given == wanted
    ours, theirs = dict(wanted.base.fields or {}), dict(given.base.fields or {})
    return all(
        name in theirs and theirs[name][1] == field[1] and _has_layout(theirs[name][0], field[0])
        for name, field in ours.items()
    )


def check_structs(convention: Convention, values: Mapping[str, Any]) -> None:
    """The numbers of a struct are read before the call and set after it, so nothing else may reach them."""
    for place in convention.not_null:
        found = values[place.name]
        with suppress(ArgumentError):
            found = find_member(place, found) if place.members else found
        if found is None:
            raise ArgumentError(
                f"{label_of(place, len(place.members))} is None, but a pointer cannot be null"
            )
    _check_records(convention, values)
    form = convention.result
    for (place, _), dtype in zip(form.members, form.types, strict=True) if isinstance(form, Storing) else ():
        holder, name = holder_of(place, values[place.name]), place.members[-1]
        label = label_of(place, len(place.members))
        is_fixed = isinstance(holder, Mapping | tuple) and not isinstance(holder, MutableMapping)
        is_fixed |= getattr(getattr(holder, "__dataclass_params__", None), "frozen", False)
        is_fixed |= getattr(getattr(type(holder), name, None), "fset", True) is None
        if isinstance(holder, np.void) and (given := member(holder, name, label).dtype) != dtype:
            raise ArgumentError(f"{label} must have dtype {dtype}, not {given}")
        if is_fixed or (isinstance(holder, np.void) and not holder.flags.writeable):
            raise ArgumentError(f"{label} is assigned to, but cannot be changed")
        for other in convention.places.values():
            if other.members[-1:] == (name,) and other != place:
                rival = holder_of(other, values[other.name])
                are_records = isinstance(holder, np.void) and isinstance(rival, np.void | np.ndarray)
                if rival is holder or (are_records and overlap(np.asarray(holder), np.asarray(rival))):
                    alias = label_of(other, len(other.members))
                    raise ArgumentError(f"{label} is assigned to, so it must not also be passed as {alias}")


def _check_records(convention: Convention, values: Mapping[str, Any]) -> None:
    singles = (at for at in convention.places.values() if at.members and at.singles == len(at.members))
    records = [
        (at, holder) for at in singles if isinstance(holder := holder_of(at, values[at.name]), np.void)
    ]
    stores = (
        {place for place, _ in convention.result.members} if isinstance(convention.result, Storing) else set()
    )
    for place, record in records:
        number = member(np.asarray(record), place.members[-1], place.name)
        for name, other in convention.places.items() if not number.ndim else ():
            array = find_member(other, values[other.name]) if other.members else values[other.name]
            is_rival = isinstance(array, np.ndarray) and (place in stores or name in convention.written)
            if is_rival and overlap(number, array):
                labels = (label_of(each, len(each.members)) for each in (place, other))
                raise ArgumentError("{} lies in {}, and one of them is written; pass a copy".format(*labels))


def stored(result: Any, form: Storing, results: Any, values: Mapping[str, Any]) -> Any:
    for place, number in form.members:
        holder, name = holder_of(place, values[place.name]), place.members[-1]
        if isinstance(holder, np.void | MutableMapping):
            holder[name] = results[number]
        else:
            setattr(holder, name, results[number])
    return result
