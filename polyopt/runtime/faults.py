"""The errors of a call that Python has names for. Each is also the exception that the source would raise."""

from __future__ import annotations

from polyopt.codegen.frame import Fault
from polyopt.errors import ArgumentError, Location


class OutOfBounds(ArgumentError, IndexError):
    """A subscript outside its array."""


class DivisionByZero(ArgumentError, ZeroDivisionError):
    """An integer division or remainder by zero."""


class NegativePower(ArgumentError, ValueError):
    """An integer to a negative power."""


class OutOfMemory(ArgumentError, MemoryError):
    """An output or a temporary that could not be allocated."""


def located(message: str, location: Location | None) -> str:
    """The message, between its source position and the line itself."""
    if location is None:
        return message
    return f"{location}: {message}" + (f"\n{location.excerpt()}" if location.text.strip() else "")


def fault_error(fault: Fault, index: int, extent: int) -> ArgumentError:
    """The error for a kernel that has stopped."""
    error, message = {
        "subscript": (
            OutOfBounds,
            f"index {index} is out of bounds for {fault.array}, on an axis of size {extent}",
        ),
        "division": (DivisionByZero, "integer division by zero"),
        "power": (NegativePower, "an integer cannot be raised to a negative power"),
        "memory": (OutOfMemory, f"not enough memory for {fault.array or 'the temporaries'} at these sizes"),
    }[fault.kind]
    return error(located(message, fault.location))
