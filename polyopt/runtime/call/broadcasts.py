"""Calls that break an assumption of the front end, and are parsed again with other types.

One that broadcasts an axis of extent 1 gets code for that extent. One in which `a[s * i + j]` is no matrix,
because its rows overlap or the last is cut short, gets code for a vector.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from polyopt.errors import ArgumentError
from polyopt.model.expr import Expr, Op, walk
from polyopt.model.linear import evaluate
from polyopt.model.signature import ArgumentType, ArrayType
from polyopt.runtime.call.arguments import as_array
from polyopt.runtime.call.binder import Call
from polyopt.runtime.call.contract import Contract
from polyopt.runtime.call.size_classes import least_work


def broadcast_types(
    contract: Contract,
    conditions: Sequence[Expr],
    types: Mapping[str, ArgumentType],
    values: Mapping[str, Any],
) -> dict[str, ArgumentType] | None:
    """The types with every extent of 1 made known, if one of them fails a condition that extents be equal."""
    narrowed = {
        name: replace(kind, broadcast=ones)
        for name, kind in types.items()
        if isinstance(kind, ArrayType) and (ones := _ones(as_array(name, values[name]).shape))
    }
    if not narrowed or any(contract.arrays[name].flat for name in narrowed):
        return None
    extents = (
        contract.arrays[name].shape[axis] for name, kind in narrowed.items() for axis in kind.broadcast
    )
    ones_named = {size for extent in extents for size in extent.variables}
    with suppress(ArgumentError, ZeroDivisionError):  # the call itself says what is wrong
        sizes = Call(contract, values).sizes
        failed = (condition for condition in conditions if not evaluate(condition, sizes))
        if any(
            isinstance(node, Op) and node.name == "eq" and node.variables & ones_named
            for node in walk(*failed)
        ):
            return {**types, **narrowed}
    return None


def linear_types(
    contract: Contract, work: Expr, types: Mapping[str, ArgumentType], values: Mapping[str, Any]
) -> dict[str, ArgumentType] | None:
    """The types with no vector read as a matrix, if that would leave a large call in source order."""
    linear = {
        name: replace(kind, is_linear=True)
        for name, kind in types.items()
        if isinstance(kind, ArrayType) and contract.arrays[name].flat
    }
    with suppress(ArgumentError, ZeroDivisionError):
        sizes = Call(contract, values).sizes if linear else None
        if sizes and evaluate(work, sizes) >= least_work(0):
            is_met = all(evaluate(condition, sizes) for condition in contract.conditions.assumptions)
            return None if is_met else {**types, **linear}
    return None


def _ones(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(axis for axis, extent in enumerate(shape) if extent == 1)
