"""Checks on the plain arguments of primitives."""

from __future__ import annotations

from collections.abc import Sized

from polyopt import limits
from polyopt.errors import ScheduleError


def integer(value: object, what: str, least: int = -limits.MAX_FACTOR, most: int = limits.MAX_FACTOR) -> int:
    if not isinstance(value, int) or isinstance(value, bool):
        raise ScheduleError(f"{what} must be an integer, not {value!r}")
    if not least <= value <= most:
        bound = f"at least {least}" if value < least else f"at most {most}"
        raise ScheduleError(f"{what} must be {bound}, not {value}")
    return value


def at_least(count: int, given: Sized, what: str) -> None:
    if len(given) < count:
        raise ScheduleError(f"name at least {count} {what}{'s' * (count > 1)}, not {len(given)}")
