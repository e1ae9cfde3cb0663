"""The conditions on a call's sizes, tested in exact arithmetic, with the error for each."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache

from polyopt.errors import ArgumentError
from polyopt.model.analysis.conditions import (
    Assumption,
    Extent,
    InRange,
    OutputShape,
    SizeCondition,
    byte_stride,
    dimension,
)
from polyopt.model.dtypes import INDEX
from polyopt.model.expr import Expr
from polyopt.model.linear import evaluate
from polyopt.model.program import Array, Requirement
from polyopt.runtime.call.arguments import as_scalar
from polyopt.runtime.call.contract import Contract
from polyopt.runtime.call.faults import DivisionByZero, error_of, located


@lru_cache(maxsize=128)
def find_sizes(
    contract: Contract,
    given: tuple[tuple[str, int], ...],
    layouts: tuple[tuple[tuple[int, ...], tuple[int, ...]], ...],
) -> tuple[Mapping[str, int], bool]:
    """Every size, from those given and the arguments' layouts, and whether they allow optimised code."""
    conditions, stated, known = contract.conditions, dict(given), dict(given)
    for array, (shape, strides) in zip(conditions.arguments, layouts, strict=True):
        known.update((byte_stride(array, axis).name, step) for axis, step in enumerate(strides))
        known.update((dimension(array.name, axis).name, extent) for axis, extent in enumerate(shape))
    solution = conditions.solve(stated.keys() - conditions.derived.keys())
    for name in conditions.sizes:
        if name not in stated and name not in solution and name not in conditions.derived:
            raise ArgumentError(f"no argument of {contract.name} fixes the size {name}; pass {name}=...")
    try:
        for name, value in solution.items():
            known[name] = evaluate(value, known)
    except ZeroDivisionError:
        for each in conditions.on_sizes:  # a requirement may say why
            if isinstance(each, Requirement) and each.condition.variables <= known.keys():
                _check(each, known, solution)
        raise DivisionByZero(f"integer division by zero{describe(known, stated)}") from None
    is_met = all(_check(each, known, solution) for each in conditions.on_sizes)
    for name in solution:
        as_scalar(name, known[name], INDEX)
        if stated.get(name, known[name]) != known[name]:
            raise ArgumentError(f"{name} is {known[name]} for these arguments, not {stated[name]}")
    return {name: known[name] for name in conditions.sizes}, is_met


def _check(each: SizeCondition, known: Mapping[str, int], solution: Mapping[str, Expr]) -> bool:
    """Whether the condition holds. Raises if its failure is an error."""
    try:
        if evaluate(each.condition, known):
            return True
    except ZeroDivisionError:
        if not isinstance(each, Assumption):
            location = each.location if isinstance(each, Requirement) else None
            raise DivisionByZero(located("integer division by zero", location)) from None
    match each:
        case InRange() | Assumption():
            return False
        case Requirement():
            raise _unmet(each, known)
        case Extent(actual, expected):
            from polyopt.codegen.python import expression_text

            origins = {name: value.variables for name, value in solution.items()}
            wanted = expression_text(expected) + describe(known, expected.variables, origins)
            raise ArgumentError(f"{actual.name} is {known[actual.name]}, but must be {wanted}")
        case OutputShape(array):
            shape, involved = shape_at(array, known), describe(known, each.condition.variables)
            raise ArgumentError(f"{array.name} would have the negative shape {shape}{involved}")


def shape_at(array: Array, sizes: Mapping[str, int]) -> tuple[int, ...]:
    return tuple(evaluate(extent, sizes) for extent in array.shape)


def _unmet(requirement: Requirement, known: Mapping[str, int]) -> ArgumentError:
    message = re.sub(
        r"(?<!\{)\{(\w+)\}", lambda field: str(known.get(field[1], field[0])), requirement.message
    )
    if message == requirement.message:
        message += describe(known, requirement.condition.variables)
    message = message.replace("{{", "{").replace("}}", "}")
    return error_of(requirement.kind, located(message, requirement.location))


def describe(
    known: Mapping[str, int], names: Iterable[str], origins: Mapping[str, Iterable[str]] | None = None
) -> str:
    """A clause for a message, such as ", with n = 3 (from A.shape[0])"."""

    def clause(name: str) -> str:
        origin = ", ".join(sorted((origins or {}).get(name, ())))
        return f"{name} = {known[name]}" + (f" (from {origin})" if origin else "")

    return f", with {', '.join(map(clause, sorted(names)))}" if names else ""
