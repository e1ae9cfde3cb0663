"""A digest of everything that decides what a function compiles to. It reads no source file."""

from __future__ import annotations

import dis
import hashlib
from contextlib import suppress
from enum import Enum
from functools import lru_cache
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from polyopt.frontends.python.interpreter.expressions import MAX_CONSTANT_ELEMENTS
from polyopt.frontends.python.library import is_from_library
from polyopt.frontends.python.source.bytecode import PADDING, check_size, constant_key, nested_code
from polyopt.frontends.python.source.function import MISSING, captured, plain_function

# The objects that a summary has met, by id, each with its number. Holding them keeps their ids apart.
_Seen = dict[int, tuple[int, object]]


def fingerprint(function: Any) -> str:
    """Changes with the function's code and place, the constants that it captures, and its helpers."""
    return hashlib.sha256(repr(_summary(function, {})).encode()).hexdigest()


def has_state(value: object) -> bool:
    """Whether `==` or `if` can tell more of an object than which one it is."""
    kind = type(value)
    return kind.__eq__ is not object.__eq__ or hasattr(kind, "__bool__") or hasattr(kind, "__len__")


def _summary(value: Any, seen: _Seen) -> object:
    if isinstance(value, np.ndarray | np.generic):
        elements = value.size <= MAX_CONSTANT_ELEMENTS and value.tobytes()
        return type(value).__name__, value.dtype.str, value.shape, elements
    if value is None or isinstance(value, int | float | str | range | slice | np.dtype | Enum):
        return constant_key(value)
    if isinstance(value, np.finfo | np.iinfo):
        return type(value).__name__, str(value.dtype)
    if isinstance(value, ModuleType):
        return value.__name__
    if id(value) in seen:
        return seen[id(value)][0]
    seen[id(value)] = len(seen), value
    function = plain_function(value)
    if function is not None and not is_from_library(function):
        return _function_summary(function, seen)
    if isinstance(value, tuple | list | dict):
        items = [part for pair in value.items() for part in pair] if isinstance(value, dict) else value
        return type(value).__name__, [_summary(item, seen) for item in items[: 2 * MAX_CONSTANT_ELEMENTS + 1]]
    names = (getattr(value, name, None) for name in ("__module__", "__qualname__", "__name__"))
    parts: list[object] = [type(value).__name__, *(name for name in names if isinstance(name, str))]
    if isinstance(owner := getattr(value, "__self__", None), np.ufunc):  # as for np.add.outer
        parts.append(owner.__name__)
    if has_state(value) and not callable(value):
        with suppress(Exception):  # the kernel's own use of it will say what is wrong
            parts.append(repr(value))
            parts.append(bool(value))
    return parts


def _function_summary(function: FunctionType, seen: _Seen) -> object:
    code = function.__code__
    text, paths = code_summary(code)
    values = [function.__defaults__, function.__kwdefaults__]
    for name, *attributes in paths:
        value = captured(function, name)
        for attribute in attributes:
            if isinstance(value, np.ndarray):
                break
            value = getattr(value, attribute, MISSING)
        values.append(value)
    place = code.co_filename, [list(each.co_lines()) for each in nested_code(code)]
    return text, place, [_summary(value, seen) for value in values]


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
