"""The errors of a call. Each also derives from the exception that the source would raise in Python."""

from __future__ import annotations

import pkgutil
from functools import cache

from polyopt.codegen.frame import Fault
from polyopt.errors import ArgumentError, Location


class OutOfBounds(ArgumentError, IndexError):
    """A subscript outside its array."""


class DivisionByZero(ArgumentError, ZeroDivisionError):
    """A division or remainder by zero."""


class BadValue(ArgumentError, ValueError):
    """An operand for which an operation has no result, or shapes that do not suit each other."""


class FailedAssertion(ArgumentError, AssertionError):
    """An `assert` of the kernel's own."""


class Pole(ArgumentError, ZeroDivisionError, ValueError):
    """Zero to a negative power, for which `**` raises the one exception and `math.pow` the other."""


class Overflow(ArgumentError, OverflowError):
    """A number that does not fit its type."""


class Unassigned(ArgumentError, UnboundLocalError):
    """A variable that is read before any assignment to it has run."""


class OutOfMemory(ArgumentError, MemoryError):
    """An output or a temporary that could not be allocated."""


ERRORS: dict[str, type[ArgumentError]] = {
    "": BadValue,
    "assertion": FailedAssertion,
    "subscript": OutOfBounds,
    "division": DivisionByZero,
    "power": BadValue,
    "value": BadValue,
    "pole": Pole,
    "overflow": Overflow,
    "unassigned": Unassigned,
    "memory": OutOfMemory,
}


def error_of(kind: str, message: str) -> ArgumentError:
    """`kind` is a key of `ERRORS`, or the "module:name" of an exception that the kernel raises itself."""
    return (ERRORS.get(kind) or _raised_as(kind))(message)


@cache
def _raised_as(kind: str) -> type[ArgumentError]:
    raised = pkgutil.resolve_name(kind)
    members = {
        "__init__": Exception.__init__,
        "__str__": Exception.__str__,
        "__reduce__": lambda error: (error_of, (kind, str(error))),
        "__module__": raised.__module__,
    }
    return type(raised.__name__, (BadValue, raised), members)


def located(message: str, location: Location | None) -> str:
    """The message, between its source position and the line itself."""
    if location is None:
        return message
    return f"{location}: {message}" + (f"\n{location.excerpt()}" if location.text.strip() else "")


def fault_error(fault: Fault, index: int, extent: int) -> ArgumentError:
    """The error for a kernel that has stopped."""
    messages = {
        "subscript": f"index {index} is out of bounds for {fault.array}, on an axis of size {extent}",
        "division": "integer division by zero",
        "power": "an integer cannot be raised to a negative power",
        "memory": f"not enough memory for {fault.array or 'the temporaries'} at these sizes",
    }
    return error_of(fault.kind, located(fault.message or messages[fault.kind], fault.location))
