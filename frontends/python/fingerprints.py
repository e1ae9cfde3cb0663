"""A digest of everything that decides what a function compiles to. It reads no source file."""

from __future__ import annotations

import dis
import hashlib
from contextlib import suppress
from enum import Enum
from functools import lru_cache
from types import CodeType, FunctionType, ModuleType
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from polyopt.frontends.python.kernels.distributions import shared_method
from polyopt.frontends.python.library import is_from_library
from polyopt.frontends.python.source.bytecode import PADDING, check_size, constant_key, nested_code
from polyopt.frontends.python.source.function import MISSING, captured, plain_function
from polyopt.frontends.python.source.numba_names import (
    declared_loops,
    is_vectorised,
    thread_count,
    without_numba,
)
from polyopt.frontends.python.values.named_tuples import fields_of
from polyopt.model.random_states import random_api

MAX_CONSTANT_ELEMENTS = 256
_SMALL_TABLES: WeakValueDictionary[int, np.ndarray[Any, Any]] = WeakValueDictionary()

Captured = tuple[str, object]  # an object from outside a function, with the name by which it was reached
# The objects that a summary has met, by id, each with its number. Holding them keeps their ids apart.
_Seen = dict[int, tuple[int, Captured]]


def fingerprint(function: Any) -> str:
    """Changes with the function's code and place, the constants that it captures, and its helpers."""
    return hashlib.sha256(repr(_summary(function, {})).encode()).hexdigest()


def captured_objects(function: Any) -> list[Captured]:
    """Its captured tables, generators, named tuples' classes and enums' members, in a fixed order."""
    seen: _Seen = {}
    _summary(function, seen)
    met = (each for _, each in seen.values())
    return [
        (name, each)
        for name, each in met
        if is_table(each) or fields_of(each) or isinstance(each, Enum) or random_api(each)
    ]


def is_table(value: Any) -> bool:
    """Whether it is an array that each call passes as a hidden argument. Any other is compiled in."""
    is_array = isinstance(value, np.ndarray | np.void)
    return is_array and (
        value.size > MAX_CONSTANT_ELEMENTS or bool(value.dtype.names) or id(value) in _SMALL_TABLES
    )


def make_table(array: np.ndarray[Any, Any]) -> None:
    """From now on the array is not compiled in, however small it is."""
    _SMALL_TABLES[id(array)] = array


def has_state(value: object) -> bool:
    """Whether `==` or `if` can tell more of an object than which one it is."""
    kind = type(value)
    return kind.__eq__ is not object.__eq__ or hasattr(kind, "__bool__") or hasattr(kind, "__len__")


def _summary(value: Any, seen: _Seen, name: str = "") -> object:
    value = without_numba(value)
    if value is thread_count:
        return "threads", thread_count()
    if is_table(value) or isinstance(value, Enum):
        number = seen.setdefault(id(value), (len(seen), (name, value)))[0]
        is_enum = isinstance(value, Enum)
        return number, constant_key(value) if is_enum else (repr(value.dtype), value.shape, value.strides)
    if isinstance(value, np.ndarray | np.generic):
        return type(value).__name__, repr(value.dtype), value.shape, value.tobytes()
    if value is None or isinstance(value, int | float | complex | str | bytes | range | slice | np.dtype):
        return constant_key(value)
    if isinstance(value, np.finfo | np.iinfo):
        return type(value).__name__, str(value.dtype)
    if isinstance(value, ModuleType):
        return value.__name__
    if id(value) in seen:
        return seen[id(value)][0]
    seen[id(value)] = len(seen), (name, value)
    function = plain_function(value)
    if function is not None and not is_from_library(function):
        return _function_summary(function, seen), is_vectorised(value), declared_loops(value)
    if isinstance(value, tuple | list | dict):
        items = [part for pair in value.items() for part in pair] if isinstance(value, dict) else value
        kind = _summary(type(value), seen, name) if fields_of(type(value)) else type(value).__name__
        return kind, [_summary(item, seen, name) for item in items[: 2 * MAX_CONSTANT_ELEMENTS + 1]]
    if isinstance(value, set | frozenset):
        return "set", sorted(repr(constant_key(member)) for member in value)
    names = (getattr(value, each, None) for each in ("__module__", "__qualname__", "__name__"))
    parts: list[object] = [type(value).__name__, *(each for each in names if isinstance(each, str))]
    if fields_of(value):
        parts += [fields_of(value), _summary(value.__new__.__defaults__, seen, name)]
    if isinstance(owner := getattr(value, "__self__", None), np.ufunc):  # as for np.add.outer
        parts.append(owner.__name__)
    elif isinstance(owner, str | int):
        parts.append(constant_key(owner))
    elif random_api(owner):  # np.random.rand has the same names as the method of any RandomState
        parts.append(bool(shared_method(value)))
    if has_state(value) and not callable(value):
        with suppress(Exception):  # the kernel's own use of it will say what is wrong
            parts.append(repr(value))
            parts.append(bool(value))
    return parts


def _function_summary(function: FunctionType, seen: _Seen) -> object:
    code = function.__code__
    text, paths = code_summary(code)
    values = [("default", function.__defaults__), ("default", function.__kwdefaults__)]
    for name, *attributes in paths:
        value = captured(function, name)
        for attribute in attributes:
            if isinstance(value, np.ndarray | dict | str) or random_api(value):
                break
            name, value = attribute, getattr(value, attribute, MISSING)
        values.append((name, value))
    place = code.co_filename, [list(each.co_lines()) for each in nested_code(code)]
    return text, place, [_summary(value, seen, name) for name, value in values]


@lru_cache(maxsize=256)
def code_summary(code: CodeType) -> tuple[str, tuple[tuple[str, ...], ...]]:
    """A digest of the code, and the dotted names that it takes from outside, such as `config.radius`."""
    check_size(code)
    paths: list[list[str]] = []
    for each in nested_code(code):
        path: list[str] = []
        for step in dis.get_instructions(each):
            is_free = step.opname == "LOAD_DEREF" and step.argval in code.co_freevars
            # Names such as `@pytest_ar` belong to pytest's rewriting of assertions, not to the source.
            if is_free or (step.opname == "LOAD_GLOBAL" and not step.argval.startswith("@")):
                paths.append(path := [step.argval])
            elif step.opname in ("LOAD_ATTR", "LOAD_METHOD"):
                path.append(step.argval)
            elif step.opname not in PADDING:
                path = []
    text = repr(constant_key(code))
    return hashlib.sha256(text.encode()).hexdigest(), tuple(dict.fromkeys(map(tuple, paths)))
