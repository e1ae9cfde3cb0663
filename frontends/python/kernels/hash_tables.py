"""Dictionaries and sets, by open addressing with linear probing.

As in CPython, the entries are in order of insertion, and a slot holds an entry's position. One that is
removed stays, marked as dead, until the table is rebuilt.
"""

from __future__ import annotations

import math
from enum import Enum
from typing import Any

import numpy as np

from polyopt.frontends.python.emit.emitter import Emitter
from polyopt.frontends.python.emit.hash_tables import Table
from polyopt.frontends.python.emit.lists import List
from polyopt.frontends.python.kernels.lists import move_ends
from polyopt.frontends.python.kernels.registry import Number, intrinsic, is_tuple, refuse
from polyopt.frontends.python.values.tensors import Value, tensor

Key = Any
Lists = Any


class _Default(Enum):
    REQUIRED = "a missing key is an error"


REQUIRED = _Default.REQUIRED
_EMPTY = -1
_LEAST_SLOTS = 16
_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)


@intrinsic
def lists_of(out: Emitter, table: Table) -> Value:
    """Its keys, values, marks of the living, slots, and number of the dead. A set has no values."""
    return table.lists()


@intrinsic
def note_entry(out: Emitter, table: Table, key: Value, value: Value) -> None:
    table.note_entry(key, value)


@intrinsic
def note_removal(out: Emitter, table: Table) -> None:
    table.note_removal()


@intrinsic
def is_never_filled(out: Emitter, keys: List) -> bool:
    return not keys.arrays


@intrinsic
def example(out: Emitter, keys: List) -> Value:
    """A key with the types of those in the list."""
    return keys.item_of([tensor(column.dtype.numpy.type(0)) for column in keys.columns()])


@intrinsic
def is_float(out: Emitter, number: Value) -> bool:
    return tensor(number).dtype.is_inexact


def _hashed(state: Number, key: Key, like: Key) -> Number:
    """Keys that are equal have one hash, since each is first given the type of the table's."""
    if is_tuple(key) != is_tuple(like) or (is_tuple(key) and len(key) != len(like)):
        refuse("the keys of a dictionary or a set must all be numbers, or all be tuples of one length")
    if is_tuple(key):
        for part, its_like in zip(key, like):  # noqa: B905
            state = _hashed(state, part, its_like)
        return state
    if is_float(like):
        bits = _leading_bits(abs(float(key.real)))
    elif is_float(key):
        bits = np.int64(key.real) if abs(key.real) < 2.0**63 else np.int64(0)
    else:
        bits = np.int64(key)
    state = (state ^ np.uint64(bits)) * _GOLDEN_RATIO
    return state ^ (state >> np.uint64(32))


def _leading_bits(x: float) -> Number:
    """At least 30 of them. Scaling by a power of two is exact."""
    if not 0 < x < math.inf:
        return np.int64(0)
    while x >= 2.0**62:
        x *= 2.0**-32
    while x < 2.0**30:
        x *= 2.0**32
    return np.int64(x)


def _first_slot(keys: Lists, slots: Lists, key: Key) -> Number:
    return np.int64(_hashed(np.uint64(0), key, example(keys))) & (len(slots) - 1)


def _find(table: Table, key: Key) -> tuple[Number, Number]:
    """The position of its entry or _EMPTY, and the slot where the search ended."""
    keys, _, living, slots, _ = lists_of(table)
    if is_never_filled(keys):
        return _EMPTY, 0
    slot = _first_slot(keys, slots, key)
    position = slots[slot]
    while position != _EMPTY and not (keys[position] == key and (living is None or living[position])):
        slot = (slot + 1) & (len(slots) - 1)
        position = slots[slot]
    return position, slot


def _rebuild(table: Table) -> None:
    """Drops the dead entries, and leaves at most a quarter of the slots full."""
    keys, values, living, slots, dead = lists_of(table)
    if living is not None and not is_never_filled(keys):
        count = 0
        for position in range(len(keys)):
            if living[position]:
                keys[count], living[count] = keys[position], True
                if values is not None:
                    values[count] = values[position]
                count += 1
        for items in keys, values, living:
            if items is not None:
                move_ends(items, 0, -dead[0])
        dead[0] = 0
    size = _LEAST_SLOTS
    while size < 4 * len(keys):
        size *= 2
    move_ends(slots, 0, size - len(slots), True)
    for slot in range(size):
        slots[slot] = _EMPTY
    if not is_never_filled(keys):
        for position in range(len(keys)):
            slot = _first_slot(keys, slots, keys[position])
            while slots[slot] != _EMPTY:
                slot = (slot + 1) & (size - 1)
            slots[slot] = position


def clear(table: Table) -> None:
    keys, values, living, slots, dead = lists_of(table)
    for items in keys, values, living, slots:
        if items is not None:
            items.clear()
    if dead is not None:
        dead[0] = 0
    move_ends(slots, 0, _LEAST_SLOTS, True)
    for slot in range(_LEAST_SLOTS):
        slots[slot] = _EMPTY


def drop_dead(table: Table) -> None:
    if lists_of(table)[4][0]:
        _rebuild(table)


def _append(table: Table, slot: Number, key: Key, value: Key) -> None:
    keys, values, living, slots, _ = lists_of(table)
    slots[slot] = len(keys)
    keys.append(key)
    if values is not None:
        values.append(value)
    if living is not None:
        living.append(True)
    if 2 * len(keys) >= len(slots):
        _rebuild(table)


def put(table: Table, key: Key, value: Key = None) -> None:
    note_entry(table, key, value)
    position, slot = _find(table, key)
    if position == _EMPTY:
        _append(table, slot, key, value)
    elif value is not None:
        lists_of(table)[1][position] = value


def contains(table: Table, key: Key) -> Number:
    return bool(_find(table, key)[0] != _EMPTY)


def get(table: Table, key: Key, default: Key = None) -> Key:
    position, _ = _find(table, key)
    return _value(table, position, default)


def _value(table: Table, position: Number, default: Key) -> Key:
    if default is not REQUIRED:
        return default if position == _EMPTY else lists_of(table)[1][position]
    require_key(position != _EMPTY)
    return lists_of(table)[1][position]


@intrinsic
def require_key(out: Emitter, is_found: Value) -> None:
    out.check(tensor(is_found).expr, "no such key", "builtins:KeyError")


def setdefault(table: Table, key: Key, default: Key) -> Key:
    if not contains(table, key):
        put(table, key, default)
    return get(table, key, REQUIRED)


def _kill(table: Table, position: Number) -> None:
    _, _, living, _, dead = lists_of(table)
    if position != _EMPTY:
        living[position] = False
        dead[0] += 1


def pop(table: Table, key: Key, default: Key = REQUIRED) -> Key:
    note_removal(table)
    position, _ = _find(table, key)
    value = _value(table, position, default)
    _kill(table, position)
    return value


def discard(table: Table, key: Key, is_required: bool = False) -> None:
    note_removal(table)
    position, _ = _find(table, key)
    if is_required:
        require_key(position != _EMPTY)
    _kill(table, position)


def remove(table: Table, key: Key) -> None:
    discard(table, key, True)


def pop_last(table: Any) -> Key:
    """The latest key. No other was placed after it, so its slot can be emptied."""
    keys, _, living, slots, dead = lists_of(table)
    require_key(len(table) > 0)
    if is_never_filled(keys):
        return 0
    while True:
        slot = _first_slot(keys, slots, keys[-1])
        while slots[slot] != len(keys) - 1:
            slot = (slot + 1) & (len(slots) - 1)
        slots[slot] = _EMPTY
        key = keys.pop()
        if living is None or living.pop():
            return key
        dead[0] -= 1


def add_all(table: Table, keys: Lists) -> None:
    for key in keys:
        put(table, key)


def put_all(table: Table, pairs: Lists) -> None:
    for key, value in pairs:
        put(table, key, value)


def add_those(table: Table, keys: Lists, other: Table, are_in_other: bool) -> None:
    for key in keys:
        if contains(other, key) == are_in_other:
            put(table, key)
