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
from polyopt.runtime.call.size_classes import LONGEST_CONSTANT, least_work


def broadcast_types(
    contract: Contract,
    conditions: Sequence[Expr],
    types: Mapping[str, ArgumentType],
    values: Mapping[str, Any],
) -> dict[str, ArgumentType] | None:
    """The types with some extents made known, if a short one fails a condition that extents be equal.

    They are the extents of 1, and the short ones that fail: four channels leave one in `rgba[..., 3:]`.
    """
    shapes = {
        name: as_array(name, values[name]).shape
        for name, kind in types.items()
        if isinstance(kind, ArrayType)
    }
    short = {
        (name, axis): extent
        for name, shape in shapes.items()
        for axis, extent in enumerate(shape)
        if 0 < extent <= LONGEST_CONSTANT
    }
    if not short or any(contract.arrays[name].flat for (name, _), extent in short.items() if extent == 1):
        return None
    with suppress(ArgumentError, ZeroDivisionError):  # the call itself says what is wrong
        sizes = Call(contract, values).sizes
        failed = walk(*(condition for condition in conditions if not evaluate(condition, sizes)))
        unequal = {
            size for node in failed if isinstance(node, Op) and node.name == "eq" for size in node.variables
        }
        arrays = contract.arrays
        blamed = [
            (name, n)
            for name, n in short
            if not arrays[name].flat and arrays[name].shape[n].variables & unequal
        ]
        # An extent of 1 explains the failure by itself.
        known = [key for key in short if short[key] == 1]
        known += blamed if all(short[key] > 1 for key in blamed) else []
        narrowed = {
            name: replace(
                kind, extents=tuple((n, short[name, n]) for each, n in sorted(known) if each == name)
            )
            for name, kind in types.items()
            if isinstance(kind, ArrayType)
        }
        return {**types, **narrowed} if blamed else None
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
