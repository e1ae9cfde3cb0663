"""Keeps scheduled nests shallow enough to generate, and their index arithmetic well inside 64 bits."""

from __future__ import annotations

from functools import partial

import islpy as isl

from polyopt import limits
from polyopt.errors import ScheduleError
from polyopt.model.polyhedra.affine import IN, PARAM
from polyopt.schedule.loops.partial_schedules import Memory
from polyopt.schedule.nest import Nest


def check_magnitudes(nest: Nest, previous: Nest) -> None:
    if max(map(len, nest.paths.values()), default=0) > limits.MAX_SCHEDULED_DEPTH:
        name = next(name for name, path in nest.paths.items() if len(path) > limits.MAX_SCHEDULED_DEPTH)
        raise ScheduleError(f"{name} would lie in more than the limit of {limits.MAX_SCHEDULED_DEPTH} loops")
    known = previous.loops
    for loop in [loop for loop in nest.loops if loop not in known]:
        if any(loop.positions is old.positions for old in previous.paths.get(loop.statements[0], ())):
            continue
        if any(_scale(nest.memory, loop.positions[name]) > limits.MAX_FACTOR for name in loop.statements):
            raise ScheduleError(
                f"the factors in the loop {loop.name!r} multiply to more than "
                f"the limit of {limits.MAX_FACTOR}"
            )


def _scale(memory: Memory, position: isl.PwAff) -> int:
    """About the largest coefficient that recovering the iterators from this position can take."""
    division = memory.division_of(position)
    if division is not None:
        return _scale(memory, division.whole) * (division.divisor if position is division.quotient else 1)
    return memory.recall("scale", (position,), partial(_largest_coefficient, position))


def _largest_coefficient(position: isl.PwAff) -> int:
    return max((_largest_in(piece) for _, piece in position.get_pieces()), default=1)


def _largest_in(value: isl.Aff) -> int:
    denominator = value.get_denominator_val()
    whole = value.scale_val(denominator)

    def size(kind: isl.dim_type, n: int) -> int:
        return abs(int(whole.get_coefficient_val(kind, n).to_python()))

    plain = (size(kind, n) for kind in (IN, PARAM) for n in range(whole.dim(kind)))
    divisions = (n for n in range(whole.dim(isl.dim_type.div)) if size(isl.dim_type.div, n))
    nested = (max(size(isl.dim_type.div, n), _largest_in(whole.get_div(n))) for n in divisions)
    offset = abs(int(whole.get_constant_val().to_python())) // limits.MAX_FACTOR
    return max(int(denominator.to_python()), offset, *plain, *nested)
