"""Candidate source texts of a code object. Python keeps no source, and a file may change after import."""

from __future__ import annotations

import linecache
import os
import tokenize
import weakref
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from types import CodeType
from typing import Any

from polyopt import limits

# Each goes with its code object. The key is the object's id, since equal code may come from different files.
_KEPT: dict[int, tuple[weakref.ref[CodeType], str, tuple[str, ...]]] = {}


def keep(code: CodeType, *texts: str) -> None:
    """Keep texts for the lifetime of the code object, to be tried before those that are kept already."""
    key, forget = id(code), _KEPT.pop
    distinct = tuple(dict.fromkeys(filter(None, (*texts, *_kept(code)))))
    _KEPT[key] = weakref.ref(code, lambda _: forget(key, None)), code.co_filename, distinct


def keep_file(code: CodeType) -> None:
    """Hold the code's file as it is now, so that a later edit does not lose it."""
    if not _kept(code):
        keep(code, *map(_one_copy, _current(code, None)))


def possible_texts(code: CodeType, namespace: dict[str, Any] | None = None) -> Iterator[str]:
    """The likeliest first. Any of them may be stale, so none is to be used unchecked."""
    seen = {""}
    for texts in _kept(code), _current(code, namespace), _kept_for_file(code.co_filename):
        for text in texts:
            if text not in seen:
                seen.add(text)
                yield _one_copy(text)


@lru_cache(maxsize=8)
def _one_copy(text: str) -> str:
    """Interns a text, so that the functions of one file share it in memory and in a pickle."""
    return text


def _kept(code: CodeType) -> tuple[str, ...]:
    return _KEPT[id(code)][2] if id(code) in _KEPT else ()


def _kept_for_file(file: str) -> Iterator[str]:
    for _, other, texts in reversed(_KEPT.copy().values()):
        if other == file:
            yield from texts


def _current(code: CodeType, namespace: dict[str, Any] | None) -> Iterator[str]:
    file = code.co_filename
    # linecache goes by size and time, and so misses some edits.
    if os.path.isfile(file):
        with suppress(OSError, SyntaxError, ValueError), tokenize.open(file) as stream:
            yield stream.read(limits.MAX_SOURCE_BYTES + 1)
        if file not in linecache.cache:
            return
    yield "".join(linecache.getlines(file, namespace))
    # From Python 3.13.3, what is typed at the prompt or given to `-c` is filed by its code.
    if typed := getattr(linecache, "_getlines_from_code", None):
        yield "".join(typed(code))
