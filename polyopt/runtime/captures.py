"""The values that a Python function takes from outside itself, watched cheaply enough for every call."""

from __future__ import annotations

import builtins
import dis
import types
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

# A watch is a way to read something, and the very object that was read. They differ once it has changed.
Watch = tuple[Callable[[], object], object]

_LIBRARIES = ("builtins", "math", "numpy", "polyopt")  # their insides are taken to be constant
_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD")


class Captures:
    """What a function reads from its module and its enclosing scopes, and what its helpers read in turn."""

    def __init__(self, function: types.FunctionType) -> None:
        self.functions: list[types.FunctionType] = []
        self._watches: dict[tuple[int, str], Watch] = {}
        self._visit(function)
        self.watches = tuple(self._watches.values())

    def _visit(self, function: types.FunctionType) -> None:
        if function in self.functions:
            return
        self.functions.append(function)
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        for is_global, name, attributes in _outside_reads(function.__code__):
            if is_global:
                value = self._watch(function.__globals__, name, partial(function.__globals__.get, name))
                value = getattr(builtins, name, None) if value is None else value
            elif name in cells:
                value = self._watch(cells[name], name, partial(_contents, cells[name]))
            else:
                continue
            for attribute in attributes:
                if value is None or isinstance(value, np.ndarray) or _is_library(value):
                    break
                value = self._watch(value, attribute, partial(getattr, value, attribute, None))
        if function is not self.functions[0]:
            for default in *(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values():
                self._follow(default)

    def _watch(self, owner: object, name: str, read: Callable[[], object]) -> object:
        value = read()
        self._watches[id(owner), name] = read, value
        self._follow(value)
        return value

    def _follow(self, value: Any) -> None:
        """Watch what can change inside a value."""
        value = getattr(value, "py_func", value) if callable(value) else value
        if isinstance(value, types.FunctionType) and not _is_library(value):
            self._visit(value)
        elif _is_mutable(value):
            before = _snapshot(value)
            self._watches[id(value), ""] = (lambda: _snapshot(value) == before), True


def _outside_reads(code: types.CodeType) -> Iterator[tuple[bool, str, list[str]]]:
    """Each read of a global or of a cell, and the chain of attributes that follows it."""
    reads: list[tuple[bool, str, list[str]]] = []
    in_chain = False
    for instruction in dis.get_instructions(code):
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_DEREF"):
            reads.append((instruction.opname == "LOAD_GLOBAL", instruction.argval, []))
            in_chain = True
        elif in_chain and instruction.opname in _ATTRIBUTE_LOADS:
            reads[-1][2].append(instruction.argval)
        elif instruction.opname != "EXTENDED_ARG":
            in_chain = False
    yield from reads
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _outside_reads(constant)


def _contents(cell: types.CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:  # not assigned yet
        return None


def _is_library(value: object) -> bool:
    if isinstance(value, types.ModuleType):
        return value.__name__.partition(".")[0] in _LIBRARIES
    return callable(value) and str(getattr(value, "__module__", "")).partition(".")[0] in _LIBRARIES


def _is_mutable(value: object) -> bool:
    return isinstance(value, np.ndarray | list | dict) or (
        isinstance(value, tuple) and any(map(_is_mutable, value))
    )


def _snapshot(value: object) -> object:
    if isinstance(value, np.ndarray):
        return value.shape, value.dtype, value.tobytes()
    if isinstance(value, dict):
        return _snapshot(list(value.items()))
    if isinstance(value, list | tuple):
        return [_snapshot(item) for item in value]
    return repr(value) if isinstance(value, int | float | str | np.generic) else id(value)
