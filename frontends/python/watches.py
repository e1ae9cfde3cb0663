"""Tells when a function's `fingerprint` may have changed, cheaply enough for every call."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from types import CellType, FunctionType, ModuleType

import numpy as np

from polyopt.frontends.python.expressions import MAX_CONSTANT_ELEMENTS
from polyopt.frontends.python.fingerprints import code_summary, fingerprint
from polyopt.frontends.python.library import is_from_library, is_library_name
from polyopt.frontends.python.source import MISSING, captured, plain_function

# A way to read something, and the very object that was read. They differ once it has changed.
Watch = tuple[Callable[[], object], object]


def watches(function: FunctionType) -> tuple[Watch, ...]:
    """One for each thing that the function, or a helper of its, takes from outside itself."""
    watcher = _Watcher()
    watcher.visit(function)
    return tuple(watcher.found.values())


class _Watcher:
    def __init__(self) -> None:
        self.found: dict[tuple[int, str], Watch] = {}
        self._visited: set[int] = set()

    def visit(self, function: FunctionType) -> None:
        code = function.__code__
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        for name, *attributes in code_summary(code, code.co_filename)[1]:
            if name in cells:
                self._watch(cells[name], name, partial(_contents, cells[name]))
            else:
                self._watch(function.__globals__, name, partial(function.__globals__.get, name))
            value = captured(function, name)
            for attribute in attributes:
                is_library = isinstance(value, ModuleType) and is_library_name(value.__name__)
                if value is MISSING or is_library or isinstance(value, np.ndarray | list | dict):
                    break
                value = self._watch(value, attribute, partial(getattr, value, attribute, MISSING))

    def _watch(self, owner: object, name: str, read: Callable[[], object]) -> object:
        value = read()
        self.found[id(owner), name] = read, value
        self._look_inside(value)
        return value

    def _look_inside(self, value: object) -> None:
        if id(value) in self._visited:
            return
        self._visited.add(id(value))
        function = plain_function(value)
        if function is not None and not is_from_library(function):
            self._watch(function, "__code__", partial(getattr, function, "__code__"))  # a notebook reloads so
            self.visit(function)
            for default in *(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values():
                self._look_inside(default)
        elif isinstance(value, np.ndarray | list | dict):
            self.found[id(value), ""] = _unchanged(value), True
        elif isinstance(value, tuple):
            for item in value:
                self._look_inside(item)


def _unchanged(container: object) -> Callable[[], bool]:
    if isinstance(container, np.ndarray) and container.size <= MAX_CONSTANT_ELEMENTS:
        elements = container.tobytes()
        return lambda: container.tobytes() == elements
    if isinstance(container, list) and all(isinstance(item, int | float | np.generic) for item in container):
        items = list(container)
        return lambda: len(container) == len(items) and all(map(operator.is_, container, items))
    before = fingerprint(container)
    return lambda: fingerprint(container) == before


def _contents(cell: CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:  # not assigned yet
        return MISSING
