"""Tells when a function's `fingerprint` may have changed, cheaply enough for every call."""

from __future__ import annotations

import operator
from collections.abc import Callable
from enum import Enum
from functools import partial
from numbers import Number
from types import FunctionType, ModuleType, NoneType
from typing import Any

import numpy as np

from polyopt.frontends.python.fingerprints import (
    MAX_CONSTANT_ELEMENTS,
    code_summary,
    fingerprint,
    has_state,
    is_table,
)
from polyopt.frontends.python.library import is_from_library, is_library_name
from polyopt.frontends.python.source.function import (
    MISSING,
    builtins_of,
    captured,
    cell_contents,
    plain_function,
)
from polyopt.frontends.python.source.numba_names import thread_count, without_numba
from polyopt.model.random_states import random_api

# A way to read something, and the very object that was read. They differ once it has changed.
Watch = tuple[Callable[[], object], object]

_IMMUTABLE = (Number, Enum, str, bytes, range, slice, frozenset, NoneType, np.generic, np.dtype)


def watches(function: FunctionType) -> tuple[Watch, ...]:
    """For the code and the defaults of the function and its helpers, and all that they take from outside."""
    watcher = _Watcher()
    watcher.visit(function)
    return tuple(watcher.found.values())


def constant_arrays(function: FunctionType) -> list[np.ndarray[Any, Any]]:
    """The captured arrays whose elements are compiled in."""
    watcher = _Watcher()
    watcher.visit(function)
    return watcher.constant_arrays


def same_function(example: object, expected: str) -> Callable[[object], bool] | None:
    """A quick test for functions with the example's fingerprint. None if that is not a function to inline."""
    function = plain_function(example)
    if function is None or is_from_library(function):
        return None
    code = function.__code__
    last: tuple[object, tuple[Watch, ...]] = MISSING, ()

    def is_same(value: object) -> bool:
        nonlocal last
        known, watched = last
        if value is known and all(read() is before for read, before in watched):
            return True
        if (given := plain_function(value)) is None or given.__code__ != code:
            return False
        watched = watches(given)
        if fingerprint(value) != expected:
            return False
        last = value, watched
        return True

    return is_same


class _Watcher:
    def __init__(self) -> None:
        self.found: dict[tuple[int, str], Watch] = {}
        self.constant_arrays: list[np.ndarray[Any, Any]] = []
        self._visited: set[int] = set()

    def visit(self, function: FunctionType) -> None:
        # A notebook reloads a function by replacing these. A default that is added changes no earlier call.
        for name in "__code__", "__defaults__", "__kwdefaults__":
            if getattr(function, name) is not None:
                self._watch(function, name, partial(getattr, function, name))
        for name in (keywords := function.__kwdefaults__ or {}):
            self._watch(keywords, name, partial(keywords.get, name, MISSING))
        code = function.__code__
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        for name, *attributes in code_summary(code)[1]:
            if name in cells:
                self._watch(cells[name], name, partial(cell_contents, cells[name]))
            else:
                self._watch(function.__globals__, name, partial(function.__globals__.get, name, MISSING))
            value = captured(function, name)
            if name not in cells and name not in function.__globals__ and not _is_pythons_own(value):
                self._watch(builtins_of(function), name, partial(builtins_of(function).get, name, MISSING))
            for attribute in attributes:
                is_library = isinstance(value, ModuleType) and is_library_name(value.__name__)
                if (
                    value is MISSING
                    or is_library
                    or isinstance(value, np.ndarray | dict | str)
                    or random_api(value)
                ):
                    break
                value = self._watch(value, attribute, partial(getattr, value, attribute, MISSING))
            self._look_inside(value)

    def _watch(self, owner: object, name: str, read: Callable[[], object]) -> object:
        value = read()
        self.found[id(owner), name] = read, value
        return value

    def _look_inside(self, value: object) -> None:
        if id(value) in self._visited:
            return
        self._visited.add(id(value))
        function = plain_function(value := without_numba(value))
        if value is thread_count:
            self._watch(value, "", thread_count)
        elif function is not None and not is_from_library(function):
            self.visit(function)
            # Unlike a kernel's, which are arguments, a helper's defaults are compiled in.
            for default in *(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values():
                self._look_inside(default)
        elif isinstance(value, tuple):
            for item in value:
                self._look_inside(item)
        elif has_state(value) and not (callable(value) or isinstance(value, _IMMUTABLE)):
            self.found[id(value), ""] = _unchanged(value), True
            if isinstance(value, np.ndarray) and not is_table(value):
                self.constant_arrays.append(value)
            for item in _items(value) if isinstance(value, list | dict) else ():
                self._look_inside(item)


def _is_pythons_own(value: object) -> bool:
    return callable(value) and getattr(value, "__module__", None) == "builtins"


def _items(container: list[object] | dict[object, object]) -> list[object]:
    """As many as a kernel can use."""
    items = [*container, *container.values()] if isinstance(container, dict) else container
    return items[: 2 * MAX_CONSTANT_ELEMENTS + 1]


def _unchanged(container: object) -> Callable[[], bool]:
    if isinstance(container, np.ndarray):
        shape, dtype = container.shape, container.dtype
        if is_table(container):
            return lambda: container.shape == shape and container.dtype is dtype
        elements = container.tobytes()
        return lambda: (
            container.tobytes() == elements and container.shape == shape and not is_table(container)
        )
    if isinstance(container, list | dict):
        count, items = len(container), _items(container)
        return lambda: len(container) == count and all(map(operator.is_, _items(container), items))
    before = fingerprint(container)
    return lambda: fingerprint(container) == before
