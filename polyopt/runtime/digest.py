"""Digests of programs and trees by their structure, as keys for the disk cache."""

from __future__ import annotations

import dataclasses
import enum
import hashlib
from collections.abc import Mapping

import numpy as np

from polyopt.model.program import Program

_PLAIN = (str, bytes, int, float, complex, type(None), enum.Enum, np.generic)


class _Opaque(Exception):
    """A value whose structure is not known."""


def digest(*values: object) -> str | None:
    """Text that differs whenever the values do, or None if that cannot be promised."""
    try:
        return _digest(values, {})
    except _Opaque:
        return None


def _digest(value: object, done: dict[int, tuple[object, str]]) -> str:
    if isinstance(value, _PLAIN):
        return repr(value)
    if id(value) not in done:  # expressions share their parts
        if type(value).__module__.startswith("islpy"):
            text = str(value)
        else:
            text = repr([_digest(part, done) for part in _parts(value)])
        hashed = hashlib.sha256(f"{type(value).__name__} {text}".encode(errors="backslashreplace"))
        done[id(value)] = value, hashed.hexdigest()
    return done[id(value)][1]


def _parts(value: object) -> list[object]:
    if isinstance(value, tuple | list):
        return list(value)
    if isinstance(value, Mapping):
        return [part for item in value.items() for part in item]
    if isinstance(value, frozenset):
        return sorted(value, key=repr)
    if dataclasses.is_dataclass(value):
        # The Python objects that a Program carries have no bearing on its code.
        ignored = ("reference", "fallback", "stepwise", "convention") if isinstance(value, Program) else ()
        return [
            getattr(value, field.name) for field in dataclasses.fields(value) if field.name not in ignored
        ]
    raise _Opaque
