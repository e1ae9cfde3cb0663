"""The statuses that emitted C returns for faults."""

from __future__ import annotations

import enum


class Status(enum.IntEnum):
    """What an emitted function returns when it does not return 0."""

    BAD_SIZES = 1
    BAD_SUBSCRIPT = 2
    DIVISION_BY_ZERO = 3
    NEGATIVE_POWER = 4
    OUT_OF_MEMORY = 5
    BAD_POINTERS = 6  # only an object file tests them
    OVERFLOW = 7
    BAD_VALUE = 8
    UNASSIGNED = 9
    RAISED = 10

    @property
    def identifier(self) -> str:
        return f"POLYOPT_{self.name}"


_STATUSES = {
    "subscript": Status.BAD_SUBSCRIPT,
    "division": Status.DIVISION_BY_ZERO,
    "pole": Status.DIVISION_BY_ZERO,
    "power": Status.NEGATIVE_POWER,
    "memory": Status.OUT_OF_MEMORY,
    "overflow": Status.OVERFLOW,
    "value": Status.BAD_VALUE,
    "unassigned": Status.UNASSIGNED,
    "": Status.BAD_VALUE,
}


def status_of(kind: str) -> Status:
    """Any other kind of fault is a failed `assert`, or an exception of the kernel's own."""
    return _STATUSES.get(kind, Status.RAISED)
