"""A digest of everything that decides what a function compiles to. It reads no source file."""

from __future__ import annotations

import dis
import hashlib
from enum import Enum
from functools import lru_cache
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from polyopt.frontends.python.expressions import MAX_CONSTANT_ELEMENTS
from polyopt.frontends.python.library import is_from_library
from polyopt.frontends.python.source import MISSING, captured, nested_code, plain_function


def fingerprint(function: Any) -> str:
    """Changes with the function's code and place, the constants that it captures, and its helpers."""
    return hashlib.sha256(repr(_summary(function, {})).encode()).hexdigest()


def _summary(value: Any, seen: dict[int, int]) -> object:
    if isinstance(value, np.ndarray):
        return value.dtype.str, value.shape, value.size <= MAX_CONSTANT_ELEMENTS and value.tobytes()
    if value is None or isinstance(value, int | float | str | range | slice | np.generic | np.dtype | Enum):
        return repr(value)
    if isinstance(value, np.finfo | np.iinfo):
        return type(value).__name__, str(value.dtype)
    if isinstance(value, ModuleType):
        return value.__name__
    function = plain_function(value)
    if (function is None and not isinstance(value, tuple | list | dict)) or is_from_library(function):
        names = (getattr(value, name, None) for name in ("__module__", "__qualname__", "__name__"))
        return type(value).__name__, *(name for name in names if isinstance(name, str))
    if id(value) in seen:
        return seen[id(value)]
    seen = {**seen, id(value): len(seen)}
    if function is not None:
        return _function_summary(function, seen)
    items = [part for pair in value.items() for part in pair] if isinstance(value, dict) else value
    return type(value).__name__, [_summary(item, seen) for item in items[: 2 * MAX_CONSTANT_ELEMENTS + 1]]


def _function_summary(function: FunctionType, seen: dict[int, int]) -> object:
    code = function.__code__
    text, paths = code_summary(code, code.co_filename)
    values = [function.__defaults__, function.__kwdefaults__]
    for name, *attributes in paths:
        value = captured(function, name)
        for attribute in attributes:
            if isinstance(value, np.ndarray):
                break
            value = getattr(value, attribute, MISSING)
        values.append(value)
    return text, [_summary(value, seen) for value in values]


@lru_cache(maxsize=256)
def code_summary(code: CodeType, file: str) -> tuple[str, tuple[tuple[str, ...], ...]]:
    """A digest of the code, and the dotted names that it takes from outside, such as `config.radius`."""
    parts: list[object] = [file]
    paths: list[list[str]] = []
    for each in nested_code(code):
        constants = [
            sorted(map(repr, c)) if isinstance(c, frozenset) else c
            for c in each.co_consts
            if not isinstance(c, CodeType)
        ]
        parts += [each.co_name, each.co_code, constants, each.co_names, each.co_varnames, each.co_freevars]
        parts += [each.co_argcount, each.co_kwonlyargcount, list(each.co_lines())]
        path: list[str] = []
        for step in dis.get_instructions(each):
            if step.opname in ("LOAD_GLOBAL", "LOAD_DEREF"):
                paths.append(path := [step.argval])
            elif step.opname in ("LOAD_ATTR", "LOAD_METHOD"):
                path.append(step.argval)
            elif step.opname != "EXTENDED_ARG":
                path = []
    return hashlib.sha256(repr(parts).encode()).hexdigest(), tuple(dict.fromkeys(map(tuple, paths)))
