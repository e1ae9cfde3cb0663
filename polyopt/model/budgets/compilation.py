"""What the stages of one compilation share: a time budget, and one warning for all their fallbacks."""

from __future__ import annotations

import inspect
import math
import os
import threading
import traceback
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
    fallbacks: list[tuple[str, Location | None]] = field(default_factory=list)

    def seconds_left(self) -> float:
        return max(self.started + compile_seconds() - now(), 0)

    def spare_seconds(self, statements: int = 0, share: float = 0.5) -> float:
        """The time for an optional stage: a share of what is left, and a fixed time for each statement."""
        return self.seconds_left() * share + limits.SECONDS_PER_STATEMENT * statements

    def settle(self, reason: str, location: Location | None) -> None:
        """Record that a stage fell back to simpler code."""
        self.fallbacks.append((reason, location))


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
    if current.fallbacks:
        _warn(current.fallbacks)


def _warn(fallbacks: list[tuple[str, Location | None]]) -> None:
    message = ". Also, ".join(list(dict.fromkeys(reason for reason, _ in fallbacks))[:_MOST_REASONS])
    location = next((location for _, location in fallbacks if location), None) or _caller()
    warnings.warn_explicit(message, FallbackWarning, location.file, location.line)


def _caller() -> Location:
    for frame, line in traceback.walk_stack(inspect.currentframe()):
        if frame.f_globals.get("__name__", "").split(".")[0] not in ("polyopt", "contextlib"):
            return Location(frame.f_code.co_filename, line)
    return Location(__file__, 1)
