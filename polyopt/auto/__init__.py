"""The optimiser: chooses a schedule, using only the public primitives."""

from __future__ import annotations

from collections.abc import Mapping

from polyopt.model.program import Program
from polyopt.schedule.schedule import Schedule
from polyopt.target import Target


def auto(
    program: Program,
    strict_fp: bool = False,
    target: Target | None = None,
    sizes: Mapping[str, int] | None = None,
) -> Schedule:
    """The optimiser's schedule for a program. For now it is the program as written."""
    return Schedule(program, strict_fp, target)
