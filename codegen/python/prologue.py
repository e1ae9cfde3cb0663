"""The head of a printed function: its signature, and the lines that turn arguments into sizes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import reduce

import numpy as np

from polyopt.codegen.python.expressions import Printer, holds_numpy_scalar
from polyopt.codegen.python.names import Names
from polyopt.model.dtypes import DType
from polyopt.model.expr import ONE, TRUE, Expr, Var, const, op
from polyopt.model.linear import linear
from polyopt.model.program import Array, Program, Role

_Definition = tuple[str, Array | None, int]  # a size, and the array and axis that fix it unless it is derived


def tuple_text(items: Sequence[str]) -> str:
    return f"({', '.join(items)}{',' * (len(items) == 1)})"


def signature(program: Program, names: Names, printer: Printer) -> str:
    parts: list[str] = []
    for parameter in program.parameters:
        if parameter.keyword_only and "*" not in parts:
            parts.append("*")
        default = parameter.default.item() if isinstance(parameter.default, np.generic) else parameter.default
        text = printer(const(default, DType.FLOAT64)) if isinstance(default, float) else repr(default)
        has_default = isinstance(default, int | float)
        parts.append(names.user(parameter.name) + f"={text}" * has_default)
    return f"def {names.user(program.name)}({', '.join(parts)}):"


def prologue(program: Program, names: Names, printer: Printer) -> list[str]:
    """Call it after the body is printed: it defines only the sizes that have been used by then."""
    conditions = dict.fromkeys([*(needed.condition for needed in program.requirements), *program.conditions])
    checks = [f"assert {printer(condition)}" for condition in conditions if condition != TRUE]
    flat = [array for array in program.arrays.values() if array.flat and names.is_used(array.name)]
    views = [_reshaped(array, names, printer) for array in flat]
    sizes = _sizes(program, names, printer)
    return [*_scalars(program, names, printer), *sizes, *checks, *views]


def _scalars(program: Program, names: Names, printer: Printer) -> Iterator[str]:
    for array in program.arrays.values():
        converts = holds_numpy_scalar(array) or program.declares_scalar_types
        if array.role is Role.SCALAR and names.is_used(array.name) and converts:
            name = names.user(array.name)
            yield f"{name} = {printer.type_name(array.dtype)}({name})"


def _reshaped(array: Array, names: Names, printer: Printer) -> str:
    name, count = names.user(array.name), printer(reduce(Expr.__mul__, array.shape))
    return f"{name} = {name}[: {count}].reshape({', '.join(map(printer, array.shape))})"


def _sizes(program: Program, names: Names, printer: Printer) -> list[str]:
    """Last to first, since each definition may use the sizes before it."""
    lines = []
    definitions = _definitions(program)
    while definitions:
        size, array, axis = definitions.pop()
        if not names.is_used(size):
            continue
        if array is None:
            lines.append(f"{names.user(size)} = {printer(program.derived[size])}")
            continue
        unpacked = [(e.name, array, n) for n, e in enumerate(array.shape) if isinstance(e, Var)]
        is_whole = len(unpacked) == array.rank > 1 and all(names.is_used(name) for name, *_ in unpacked)
        if is_whole and [*definitions[1 - array.rank :], (size, array, axis)] == unpacked:
            del definitions[1 - array.rank :]
            lines.append(f"{', '.join(map(printer, array.shape))} = {names.user(array.name)}.shape")
        else:
            lines.append(f"{names.user(size)} = {_solved(size, array, axis, names, printer)}")
    return lines[::-1]


def _solved(size: str, array: Array, axis: int, names: Names, printer: Printer) -> str:
    """The size, in terms of the axis that fixes it."""
    actual = Var(names.fresh("EXTENT"))
    if array.flat:
        value = actual // op("max", reduce(Expr.__mul__, (ONE, *array.shape[1:])), ONE)
    else:
        form = linear(array.shape[axis])
        factor = form.terms[Var(size)]
        rest = (linear(actual) - form.without(Var(size))) * (1 if factor > 0 else -1)
        value = rest.expr() // abs(factor)
    return printer(value).replace(actual.name, f"{names.user(array.name)}.shape[{axis}]")


def _definitions(program: Program) -> list[_Definition]:
    """One definition for each size that is not a parameter, in an order that works."""
    known = {parameter.name for parameter in program.parameters}
    candidates = list(_candidates(program))
    found = []
    while ready := next((c for c, uses in candidates if uses - known == {c[0]}), None):
        found.append(ready)
        known.add(ready[0])
    return found


def _candidates(program: Program) -> Iterator[tuple[_Definition, frozenset[str]]]:
    """Each way to find a size, with all the sizes that it involves."""
    for array in program.arrays.values():
        if array.role is Role.ARGUMENT and array.flat:
            (rows,) = array.shape[0].variables
            yield (rows, array, 0), reduce(Expr.__mul__, array.shape).variables
        elif array.role is Role.ARGUMENT:
            for axis, extent in enumerate(array.shape):
                for size in sorted(extent.variables - program.derived.keys()):
                    if linear(extent).coefficient(Var(size)):
                        yield (size, array, axis), extent.variables
    for size, value in program.derived.items():
        yield (size, None, 0), value.variables | {size}
