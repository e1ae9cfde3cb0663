"""Checks on the plain arguments of primitives."""

from __future__ import annotations

from collections.abc import Iterator, Sized
from contextlib import contextmanager

from polyopt import limits
from polyopt.errors import ScheduleError


class Misuse(ScheduleError):
    """A mistake in a call, such as a loop that does not exist. Other ScheduleErrors refuse a valid call."""


@contextmanager
def public_errors() -> Iterator[None]:
    """Users see a Misuse as the plain ScheduleError that is documented."""
    try:
        yield
    except Misuse as error:
        raise ScheduleError(str(error), error.valid_names) from None


def integer(value: object, what: str, least: int = -limits.MAX_FACTOR, most: int = limits.MAX_FACTOR) -> int:
    if not isinstance(value, int) or isinstance(value, bool):
        raise Misuse(f"{what} must be an integer, not {value!r}")
    if value < least:
        raise Misuse(f"{what} must be at least {least}, not {value}")
    if value > most:
        raise ScheduleError(f"{what} must be at most {most}, not {value}")
    return value


def at_least(count: int, given: Sized, what: str) -> None:
    if len(given) < count:
        raise Misuse(f"name at least {count} {what}{'s' * (count > 1)}, not {len(given)}")
