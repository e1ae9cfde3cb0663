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
        if array.role is Role.SCALAR and names.is_used(array.name):
            # Only a Python kernel's types are those of the values that it was given.
            if holds_numpy_scalar(array) or program.language != "python":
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
        value = actual // op("max", reduce(Expr.__mul__, array.shape[1:], ONE), ONE)
    else:
        form = linear(array.shape[axis])
        factor = form.terms[Var(size)]
        rest = (linear(actual) - form.without(Var(size))) * (1 if factor > 0 else -1)
        value = rest.expr() // abs(factor)
    return printer(value).replace(actual.name, f"{names.user(array.name)}.shape[{axis}]")


def _definitions(program: Program) -> list[tuple[str, Array | None, int]]:
    """Each size with the array and axis that fix it, or None if it is derived, in an order that works."""
    known = {parameter.name for parameter in program.parameters}
    pending: list[tuple[frozenset[str], Array | None, int, str | None]] = []
    for array in program.arrays.values():
        if array.role is Role.ARGUMENT and array.flat:
            (rows,) = array.shape[0].variables
            pending.append((frozenset().union(*(e.variables for e in array.shape)), array, 0, rows))
        elif array.role is Role.ARGUMENT:
            pending += [(extent.variables, array, axis, None) for axis, extent in enumerate(array.shape)]
    pending += [(value.variables | {size}, None, 0, size) for size, value in program.derived.items()]
    found: list[tuple[str, Array | None, int]] = []
    while True:
        count = len(found)
        for variables, source, axis, defined in pending:
            size, *others = sorted(variables - known) or [""]
            if size and not others and (size == defined or (defined is None and _fixes(source, axis, size))):
                if source is None or size not in program.derived:
                    found.append((size, source, axis))
                    known.add(size)
        if len(found) == count:
            return found


def _fixes(array: Array | None, axis: int, size: str) -> bool:
    return array is not None and bool(linear(array.shape[axis]).coefficient(Var(size)))
