"""What a call must know of a program. It is plain data, so a cached kernel runs without its Program."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from polyopt.codegen.frame import Frame
from polyopt.model.analysis.bounds import in_bounds, steering_sizes
from polyopt.model.analysis.ranges import LARGEST_OPTIMISED_SIZE
from polyopt.model.budgets.work import reading
from polyopt.model.dtypes import INDEX
from polyopt.model.expr import ONE, ZERO, Expr, Op, Var, const, op, operands, select
from polyopt.model.linear import linear
from polyopt.model.program import Alternative, Array, Parameter, Program, Requirement, Role


def dimension(array: str, axis: int) -> Var:
    """The extent that an argument really has."""
    return Var(f"{array}.shape[{axis}]")


@dataclass(frozen=True, eq=False)
class Contract:
    """The fields are the Program's, with only the arrays that the caller sees."""

    name: str
    parameters: tuple[Parameter, ...]
    arrays: Mapping[str, Array]
    written: frozenset[str]
    results: tuple[str, ...]
    returns_tuple: bool
    alternatives: Mapping[str, tuple[Alternative, ...]]
    derived: Mapping[str, Expr]
    requirements: tuple[Requirement, ...]
    frame: Frame
    steering: tuple[str, ...]  # the sizes that loop bounds and subscripts depend on
    assumptions: tuple[Expr, ...]  # on sizes; where one fails, optimised code may not run

    @staticmethod
    def of(program: Program, source: Program | None = None) -> Contract:
        """The contract of `program`. With a `source`, it is code that was optimised from that."""
        steering = tuple(sorted(steering_sizes(source or program).intersection(program.sizes)))
        assumptions: list[Expr] = []
        if source is not None:
            for size in map(Var, steering):
                assumptions.append(op("le", op("abs", size), const(LARGEST_OPTIMISED_SIZE)))
            with reading(source.name, source.location):
                assumptions += [*source.conditions, *program.conditions, *in_bounds(source)]
        return Contract(
            program.name,
            program.parameters,
            {name: array for name, array in program.arrays.items() if array.role is not Role.TEMPORARY},
            program.arrays_written,
            program.results,
            program.returns_tuple,
            dict(program.alternatives),
            dict(program.derived),
            program.requirements,
            Frame.of(program),
            steering,
            tuple(dict.fromkeys(assumptions)),
        )

    @cached_property
    def arguments(self) -> tuple[Array, ...]:
        return tuple(array for array in self.arrays.values() if array.role is Role.ARGUMENT)

    @cached_property
    def outputs(self) -> tuple[Array, ...]:
        return tuple(array for array in self.arrays.values() if array.role is Role.OUTPUT)

    @cached_property
    def returned_outputs(self) -> tuple[Array, ...]:
        """What `out=` stands for, in order."""
        returned = (self.arrays[name] for name in dict.fromkeys(self.results))
        return tuple(array for array in returned if array.role is Role.OUTPUT)

    @cached_property
    def extents(self) -> Mapping[Var, Expr]:
        """What each dimension of each argument must be. A flat one may have any length."""
        shaped = (array for array in self.arguments if not array.flat)
        return {dimension(a.name, axis): extent for a in shaped for axis, extent in enumerate(a.shape)}

    def solution(self, given: Collection[str]) -> dict[str, Expr]:
        """Each other size that can be found, from the `given` ones, `dimension`s and those found before it.

        The values are only candidates: `extents` and `requirements` must still be tested.
        """
        found: dict[str, Expr] = {}
        while True:
            unknown = self.frame.sizes.keys() - given - found.keys()
            step = next(self._steps(unknown), None) if unknown else None
            if step is None:
                return found
            found[step[0]] = step[1]

    def _steps(self, unknown: set[str]) -> Iterator[tuple[str, Expr]]:
        """The ways to find one more size, best first."""
        for name, value in self.derived.items():
            if name in unknown and value.variables.isdisjoint(unknown):
                yield name, value
        for actual, extent in self.extents.items():
            yield from self._solved(extent, actual, unknown)
        for array in self.arguments:
            if array.flat and all(extent.variables.isdisjoint(unknown) for extent in array.shape[1:]):
                row = row_length(array, 0)
                rows = select(op("gt", row, ZERO), dimension(array.name, 0) // row, ZERO)
                yield from self._solved(array.shape[0], rows, unknown)
        for requirement in self.requirements:
            for fact in operands(requirement.condition, "and"):
                if isinstance(fact, Op) and fact.name == "eq" and fact.args[0].dtype is INDEX:
                    yield from self._solved(fact.args[0] - fact.args[1], ZERO, unknown)

    def _solved(self, expr: Expr, value: Expr, unknown: set[str]) -> Iterator[tuple[str, Expr]]:
        """The solution of `expr == value`, if it is linear in just one unknown."""
        missing = expr.variables & unknown
        if len(missing) == 1 and missing.isdisjoint(self.derived):
            size = Var(*missing)
            coefficient = linear(expr).coefficient(size)
            if coefficient:
                yield size.name, (value - linear(expr).without(size).expr()) // coefficient


def row_length(array: Array, axis: int) -> Expr:
    """How many elements of a flat array lie between neighbours along `axis`."""
    return math.prod(array.shape[axis + 1 :], start=ONE)
