"""The errors that users see, and the source positions that they point at."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Location:
    """A place in the user's source. `line` counts from 1 and `column` from 0; `text` is that line."""

    file: str
    line: int
    column: int = 0
    text: str = ""

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"

    def excerpt(self) -> str:
        """The line with a caret under the column."""
        line = self.text.rstrip().expandtabs(4)
        indent = len(line) - len(line.lstrip())
        caret = max(len(self.text[: self.column].expandtabs(4)) - indent, 0)
        return f"    {line.lstrip()}\n    {' ' * caret}^"


@dataclass(frozen=True)
class Witness:
    """Two statement instances that touch one element, and must run `source` first."""

    source: tuple[str, tuple[int, ...]]
    sink: tuple[str, tuple[int, ...]]
    array: str
    element: tuple[int, ...]
    kind: str
    params: Mapping[str, int]


class Error(Exception):
    """The base of every error that polyopt raises for a user's mistake."""


class SourceError(Error):
    """Source that is malformed, not supported, or past a limit."""

    def __init__(self, reason: str, location: Location | None = None) -> None:
        super().__init__(reason, location)
        self.reason = reason
        self.location = location
        self.file = location.file if location else None
        self.line = location.line if location else None

    def placed(self, location: Location | None) -> SourceError:
        """The error, at this place unless it has one already."""
        return self if self.location else type(self)(self.reason, location)

    def __str__(self) -> str:
        if self.location is None:
            return self.reason
        headline = f"{self.location}: {self.reason}"
        return f"{headline}\n{self.location.excerpt()}" if self.location.text.strip() else headline


class ScheduleError(Error):
    """An unknown or ambiguous loop, a bad factor, or a pattern that does not match."""

    def __init__(self, message: str, valid_names: Iterable[str] = ()) -> None:
        super().__init__(message)
        self.valid_names = tuple(valid_names)


class IllegalTransform(ScheduleError):
    """A transformation that would change the result. `repair` is script text that was checked to be legal."""

    def __init__(self, message: str, witness: Witness | None = None, repair: str | None = None) -> None:
        super().__init__(message)
        self.witness = witness
        self.repair = repair


class ArgumentError(Error):
    """A wrong shape, dtype or count, a read-only output, or an access out of bounds."""


class ConstantOverflow(SourceError, ArgumentError, OverflowError):
    """A constant that does not fit the type of what it meets."""


class ConstantDivision(SourceError, ArgumentError, ZeroDivisionError):
    """A constant that is divided by zero."""


class ConstantValue(SourceError, ArgumentError, ValueError):
    """A constant for which a function has no result."""


class CheckFailed(Error):
    """A transformed program and its source gave different results, or the comparison proved nothing."""


class FallbackWarning(UserWarning):
    """polyopt fell back to simpler, slower code. The result is still right."""
