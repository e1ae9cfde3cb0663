"""What a call must know of a program. It is plain data, so a cached kernel runs without its Program."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from polyopt.codegen.frame import Frame
from polyopt.model.analysis.conditions import Conditions
from polyopt.model.program import Alternative, Array, Parameter, Program, Role
from polyopt.runtime.call.size_classes import Guard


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
    made: tuple[str, ...]
    lists: Mapping[str, tuple[str, ...]]
    frame: Frame
    conditions: Conditions
    guard: Guard = field(default_factory=Guard)  # which of the valid calls this code takes

    @staticmethod
    def of(program: Program, source: Program | None = None) -> Contract:
        """The contract of `program`. With a `source`, it is code that was optimised from that."""
        return Contract(
            program.name,
            program.parameters,
            {name: array for name, array in program.arrays.items() if array.role is not Role.TEMPORARY},
            program.arrays_written,
            program.results,
            program.returns_tuple,
            dict(program.alternatives),
            program.made,
            dict(program.lists),
            Frame.of(program),
            Conditions.of(program, source),
        )

    @staticmethod
    def of_variant(program: Program, source: Program, guard: Guard) -> Contract:
        """The contract of code for one class of sizes. Its calls have the source's shapes, and its errors."""
        seen = {name: array for name, array in source.arrays.items() if array.role is not Role.TEMPORARY}
        arrays = {
            name: replace(seen[name], unit_axis=array.unit_axis) if name in seen else array
            for name, array in program.arrays.items()
        }
        called = replace(program, arrays=arrays, requirements=source.requirements)
        return replace(Contract.of(called, source), guard=guard)

    @cached_property
    def seeds(self) -> tuple[str, ...]:
        return tuple(parameter.name for parameter in self.parameters if parameter.is_seed)

    @cached_property
    def outputs(self) -> tuple[Array, ...]:
        return tuple(array for array in self.arrays.values() if array.role is Role.OUTPUT)

    @cached_property
    def returned_outputs(self) -> tuple[Array, ...]:
        """What `out=` stands for, in order."""
        returned = (self.arrays[name] for name in dict.fromkeys(self.results))
        return tuple(array for array in returned if array.role is Role.OUTPUT)
