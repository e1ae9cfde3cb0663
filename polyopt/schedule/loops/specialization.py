"""Fixes sizes at compile time."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

from polyopt.errors import ScheduleError
from polyopt.model.expr import Var, const, op, substitute
from polyopt.model.linear import evaluate, simplify
from polyopt.model.program import Requirement, Role
from polyopt.schedule.arguments import at_least, integer
from polyopt.schedule.nest import Nest

LARGEST_SIZE = 2**40


def specialize(nest: Nest, /, **sizes: int) -> Nest:
    """Compile for these sizes alone. A call with others is an ArgumentError.

        for i in range(n):          specialize(n=4)         for i in range(4):
            B[i] = A[i]                   ->                    B[i] = A[i]

    Loops with fixed bounds can be unrolled or tensorized whole, and tiles that divide them have no remainder.
    """
    program = nest.program
    at_least(1, sizes, "size")
    for name, value in sizes.items():
        if name not in program.sizes:
            known = f"the sizes are {', '.join(program.sizes)}" if program.sizes else "the program has none"
            raise ScheduleError(f"there is no size {name!r}; {known}", program.sizes)
        integer(value, f"the size {name}", -LARGEST_SIZE, LARGEST_SIZE)
    fixed = dict(sizes)
    for name, expr in program.derived.items():
        if expr.variables.issubset(fixed):
            with suppress(ZeroDivisionError):
                if fixed.setdefault(name, value := evaluate(expr, fixed)) != value:
                    raise ScheduleError(f"the other sizes make {name} equal to {value}, not {fixed[name]}")

    requirements = [
        Requirement(
            op("eq", Var(name), const(value)),
            f"this kernel is specialised to {name}={value}, but {name} is {{{name}}}",
        )
        for name, value in fixed.items()
    ]
    values = {name: const(value) for name, value in fixed.items()}
    arrays = {
        name: replace(array, shape=tuple(simplify(substitute(extent, values)) for extent in array.shape))
        for name, array in program.arrays.items()
        if array.role is Role.TEMPORARY
    }
    specialised = replace(
        program, arrays={**program.arrays, **arrays}, requirements=(*program.requirements, *requirements)
    )
    if specialised.context.is_empty():
        given = ", ".join(f"{name}={value}" for name, value in sizes.items())
        raise ScheduleError(f"no call can have {given}: it contradicts a shape, or an earlier specialize")
    return replace(
        nest, program=specialised, inner={n: _inner(each, fixed) for n, each in nest.inner.items()}
    )


def _inner(nest: Nest, sizes: dict[str, int]) -> Nest:
    """The nest in a body has the sizes of the one round it. It stays as it is if it never runs at these."""
    with suppress(ScheduleError):
        return specialize(nest, **sizes)
    return nest
