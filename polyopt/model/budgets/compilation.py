"""What the stages of one compilation share: its time, and one warning for all that it settled for."""

from __future__ import annotations

import math
import os
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from polyopt import limits
from polyopt.errors import Error, FallbackWarning, Location
from polyopt.model.budgets.alarm import now

_MOST_REASONS = 3


def compile_seconds() -> float:
    """The processor time for one compilation."""
    text = os.environ.get("POLYOPT_COMPILE_SECONDS", "").strip()
    try:
        seconds = float(text or limits.COMPILE_SECONDS)
    except ValueError:
        seconds = math.nan
    if not seconds >= 0:
        raise Error(f"POLYOPT_COMPILE_SECONDS must be a number of seconds, not {text!r}")
    return seconds


@dataclass
class Compilation:
    started: float = field(default_factory=now)
    # Why the code is simpler than it might be, and the place in the source, if that is known.
    compromises: list[tuple[str, Location | None]] = field(default_factory=list)

    def seconds_left(self) -> float:
        return max(self.started + compile_seconds() - now(), 0)

    def spare_seconds(self, statements: int = 0, share: float = 0.5) -> float:
        """The time for a stage that can be done without: a share of what is left, so that some always is.

        A stage whose simpler form would also have to go through the `statements` gets the time for that too.
        """
        return self.seconds_left() * share + limits.SECONDS_PER_STATEMENT * statements

    def settle(self, reason: str, location: Location | None) -> None:
        self.compromises.append((reason, location))


_thread = threading.local()


@contextmanager
def compilation() -> Iterator[Compilation]:
    """The compilation that this thread is in, or else a new one, which warns when it has succeeded."""
    if (current := getattr(_thread, "compilation", None)) is not None:
        yield current
        return
    try:
        current = _thread.compilation = Compilation()
        yield current
    finally:
        _thread.compilation = None
    if current.compromises:
        _warn(current.compromises)


def _warn(compromises: list[tuple[str, Location | None]]) -> None:
    message = ". Also, ".join(list(dict.fromkeys(reason for reason, _ in compromises))[:_MOST_REASONS])
    location = next((location for _, location in compromises if location), None) or _caller()
    warnings.warn_explicit(message, FallbackWarning, location.file, location.line)


def _caller() -> Location:
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").split(".")[0] in ("polyopt", "contextlib"):
        frame = frame.f_back
    return Location(frame.f_code.co_filename, frame.f_lineno)
