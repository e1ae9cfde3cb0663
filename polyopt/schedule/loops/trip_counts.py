"""How a loop's iterations are spaced, and how many there can be."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from typing import TypeVar

import islpy as isl

from polyopt.model.polyhedra.affine import IN, OUT, context_for, tuple_map
from polyopt.model.tree import Loop
from polyopt.schedule.nest import Nest

T = TypeVar("T")

_FEW_PIECES = 3  # the work grows with the square of their number


def stride(nest: Nest, loop: Loop) -> int:
    """The constant step between the loop's values, in any one iteration of the loops round it."""
    if all(_is_dense(nest, loop, name) for name in loop.statements):
        return 1

    def compute(times: isl.Set) -> int:
        return 1 if times.is_empty() else max(int(times.get_stride(times.dim(OUT) - 1).to_python()), 1)

    return _from_times(nest, loop, "stride", compute)


def _is_dense(nest: Nest, loop: Loop, name: str) -> bool:
    """Splitting counts iterations, so its results have no gaps."""
    return nest.memory.division_of(loop.positions[name]) is not None


def most_iterations(nest: Nest, loop: Loop) -> int | None:
    """A constant bound on the number of iterations, if there is one."""

    def compute(times: isl.Set) -> int | None:
        if times.is_empty():
            return 1
        values = isl.Map.from_range(times).move_dims(IN, 0, OUT, 0, times.dim(OUT) - 1)
        span = values.reverse().apply_range(values).deltas().dim_max_val(0)
        return int(span.to_python()) // stride(nest, loop) + 1 if span.is_int() else None

    return _from_times(nest, loop, "iterations", compute)


def _from_times(nest: Nest, loop: Loop, question: str, compute: Callable[[isl.Set], T]) -> T:
    """Ask about the set of values that the loop and those round it take together."""
    path = (*nest.outer_loops(loop), loop)

    def by_positions() -> T:
        domains = [nest.program.domains[name] for name in loop.statements]
        positions = [[each.positions[name] for each in path] for name in loop.statements]

        def answer() -> T:
            parts = (tuple_map(*pair).range() for pair in zip(domains, positions, strict=True))
            times = reduce(isl.Set.union, parts)
            times = times.intersect_params(context_for(times, nest.program.context))
            return compute(times.coalesce() if times.n_basic_set() > _FEW_PIECES else times)

        objects = (nest.program.context, *domains, *(position for row in positions for position in row))
        return nest.memory.recall(question, objects, answer)

    # The first key is quick to make, however many statements there are. The second outlasts more steps.
    return nest.memory.recall(
        (question, "of loop"), (nest.program.context, nest.program.domains, *path), by_positions
    )
