"""Finds the line of the user's code that is making a definition."""

from __future__ import annotations

import inspect
import itertools
import linecache
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from types import FrameType

from polyopt.errors import Location, SourceError

_LIBRARIES = ("polyopt.", "numpy.", "contextlib")


def here() -> Location | None:
    """The innermost call that is neither ours nor NumPy's."""
    frame = inspect.currentframe()
    while frame is not None and str(frame.f_globals.get("__name__")).startswith(_LIBRARIES):
        frame = frame.f_back
    if frame is None:
        return None
    file = frame.f_code.co_filename
    text = linecache.getline(file, frame.f_lineno, frame.f_globals).rstrip("\n")
    return Location(file, frame.f_lineno, _column(frame, text), text)


def _column(frame: FrameType, text: str) -> int:
    # Python 3.10 records no columns.
    positions: Iterable[tuple[int | None, ...]] = getattr(frame.f_code, "co_positions", tuple)()
    offset = next(itertools.islice(positions, frame.f_lasti // 2, None), (None,) * 3)[2]
    if offset is None:
        return len(text) - len(text.lstrip())
    return len(text.encode()[:offset].decode(errors="ignore"))


def mistake(reason: str) -> SourceError:
    return SourceError(reason, here())


@contextmanager
def errors_at_caller() -> Iterator[None]:
    """Gives the user's line to the errors of the NumPy layer."""
    try:
        yield
    except SourceError as error:
        raise error.placed(here()) from None
