"""The sizes of a call, in exact arithmetic, and the errors for those that do not fit the program."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache

from polyopt.errors import ArgumentError
from polyopt.model.dtypes import INDEX
from polyopt.model.expr import Expr
from polyopt.model.linear import evaluate
from polyopt.model.program import Requirement
from polyopt.runtime.call.arguments import as_scalar
from polyopt.runtime.call.contract import Contract, dimension
from polyopt.runtime.call.faults import ERRORS, DivisionByZero, located


@dataclass(frozen=True)
class Sizes:
    values: Mapping[str, int]
    output_shapes: Mapping[str, tuple[int, ...]]
    meet_assumptions: bool


@lru_cache(maxsize=128)
def find_sizes(
    contract: Contract, given: tuple[tuple[str, int], ...], shapes: tuple[tuple[int, ...], ...]
) -> Sizes:
    """Every size, from those that are given and the shapes of the contract's arguments."""
    stated, known = dict(given), dict(given)
    for array, shape in zip(contract.arguments, shapes, strict=True):
        known.update((dimension(array.name, axis).name, extent) for axis, extent in enumerate(shape))
    solution = contract.solution(stated.keys() - contract.derived.keys())
    for name in contract.frame.sizes:
        if name not in stated and name not in solution and name not in contract.derived:
            raise ArgumentError(f"no argument of {contract.name} fixes the size {name}; pass {name}=...")
    try:
        for name, value in solution.items():
            known[name] = evaluate(value, known)
        _check_shapes(contract, known, solution)
    except ZeroDivisionError:
        _check_requirements(contract, known)  # one of them may say why
        raise DivisionByZero(f"integer division by zero{describe(known, stated)}") from None
    _check_requirements(contract, known)
    for name in solution:
        as_scalar(name, known[name], INDEX)
        if stated.get(name, known[name]) != known[name]:
            raise ArgumentError(f"{name} is {known[name]} for these arguments, not {stated[name]}")
    values = {name: known[name] for name in contract.frame.sizes}
    is_met = _all_hold(contract.assumptions, values)
    return Sizes(values, _output_shapes(contract, values, is_met), is_met)


def _check_shapes(contract: Contract, known: Mapping[str, int], solution: Mapping[str, Expr]) -> None:
    for actual, extent in contract.extents.items():
        if evaluate(extent, known) != known[actual.name]:
            from polyopt.codegen.python import expression_text

            origins = {name: value.variables for name, value in solution.items()}
            wanted = expression_text(extent) + describe(known, extent.variables, origins)
            raise ArgumentError(f"{actual.name} is {known[actual.name]}, but must be {wanted}")


def _check_requirements(contract: Contract, known: Mapping[str, int]) -> None:
    for requirement in contract.requirements:
        condition = requirement.condition
        try:
            holds = not condition.variables <= known.keys() or evaluate(condition, known)
        except ZeroDivisionError:
            raise DivisionByZero(located("integer division by zero", requirement.location)) from None
        if not holds:
            raise _unmet(requirement, known)


def _unmet(requirement: Requirement, known: Mapping[str, int]) -> ArgumentError:
    message = re.sub(
        r"(?<!\{)\{(\w+)\}", lambda field: str(known.get(field[1], field[0])), requirement.message
    )
    if message == requirement.message:
        message += describe(known, requirement.condition.variables)
    message = message.replace("{{", "{").replace("}}", "}")
    return ERRORS[requirement.kind](located(message, requirement.location))


def _output_shapes(
    contract: Contract, sizes: Mapping[str, int], is_final: bool
) -> dict[str, tuple[int, ...]]:
    """Where the assumptions fail, the shapes that count are the fallback's."""
    shapes = {}
    for output in contract.outputs:
        shape = shapes[output.name] = tuple(evaluate(extent, sizes) for extent in output.shape)
        if is_final and any(extent < 0 for extent in shape):
            involved = describe(sizes, {name for extent in output.shape for name in extent.variables})
            raise ArgumentError(f"{output.name} would have the negative shape {shape}{involved}")
    return shapes


def _all_hold(conditions: Iterable[Expr], sizes: Mapping[str, int]) -> bool:
    try:
        return all(evaluate(condition, sizes) for condition in conditions)
    except ZeroDivisionError:
        return False


def describe(
    known: Mapping[str, int], names: Iterable[str], origins: Mapping[str, Iterable[str]] | None = None
) -> str:
    """A clause for a message, such as ", with n = 3 (from A.shape[0])"."""

    def clause(name: str) -> str:
        origin = ", ".join(sorted((origins or {}).get(name, ())))
        return f"{name} = {known[name]}" + (f" (from {origin})" if origin else "")

    return f", with {', '.join(map(clause, sorted(names)))}" if names else ""
