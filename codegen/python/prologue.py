"""The head of a printed function: its signature, and the lines that turn arguments into sizes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import reduce

import numpy as np

from polyopt.codegen.python.conventions import own_parameters, unpacking
from polyopt.codegen.python.expressions import Printer, holds_numpy_scalar
from polyopt.codegen.python.names import Names
from polyopt.model.analysis.conditions import Conditions, byte_stride, dimension
from polyopt.model.dtypes import DType
from polyopt.model.expr import TRUE, Expr, Var, const, substitute
from polyopt.model.program import Array, Program, Role


def tuple_text(items: Sequence[str]) -> str:
    return f"({', '.join(items)}{',' * (len(items) == 1)})"


def signature(program: Program, names: Names, printer: Printer) -> str:
    parts: list[str] = []
    if program.convention is not None:
        return f"def {names.user(program.name)}({own_parameters(program.convention, names)}):"
    for parameter in program.parameters:
        if parameter.keyword_only and "*" not in parts:
            parts.append("*")
        default = parameter.default.item() if isinstance(parameter.default, np.generic) else parameter.default
        text = printer(const(default, DType.FLOAT64)) if isinstance(default, float) else repr(default)
        has_default = isinstance(default, int | float | complex)
        parts.append(names.user(parameter.name) + f"={text}" * has_default)
    return f"def {names.user(program.name)}({', '.join(parts)}):"


def prologue(program: Program, names: Names, printer: Printer) -> list[str]:
    """Call it after the body is printed: it defines only the sizes that have been used by then."""
    conditions = dict.fromkeys([*(needed.condition for needed in program.requirements), *program.conditions])
    checks = [f"assert {printer(condition)}" for condition in conditions if condition != TRUE]
    flat = [array for array in program.arrays.values() if array.flat and names.is_used(array.name)]
    views = [_reshaped(array, names, printer) for array in flat]
    sizes = _sizes(program, names, printer)
    return [*unpacking(program, names), *_scalars(program, names, printer), *sizes, *checks, *views]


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
    conditions = Conditions.of(program)
    solution = conditions.solve({parameter.name for parameter in program.parameters})
    axes = {dimension(a.name, axis).name: (a, axis) for a in conditions.arguments for axis in range(a.rank)}
    strides: dict[Expr, tuple[Array, int]] = {byte_stride(*place): place for place in axes.values()}
    lines = []
    while solution:
        size, value = solution.popitem()
        if not names.is_used(size):
            continue
        if value in strides:
            array, axis = strides[value]
            lines.append(f"{names.user(size)} = {names.user(array.name)}.strides[{axis}]")
            continue
        read = axes.keys() & value.variables
        if not read:
            lines.append(f"{names.user(size)} = {printer(value)}")
            continue
        (extent,) = read
        array, axis = axes[extent]
        unpacked = [
            (e.name, dimension(array.name, n)) for n, e in enumerate(array.shape) if isinstance(e, Var)
        ]
        is_whole = len(unpacked) == array.rank > 1 and all(names.is_used(name) for name, _ in unpacked)
        if is_whole and [*solution.items(), (size, value)][-array.rank :] == unpacked:
            solution = dict([*solution.items()][: 1 - array.rank])
            lines.append(f"{', '.join(map(printer, array.shape))} = {names.user(array.name)}.shape")
        else:
            placeholder = names.fresh("EXTENT")
            text = printer(substitute(value, {extent: Var(placeholder)}))
            actual = f"{names.user(array.name)}.shape[{axis}]"
            lines.append(f"{names.user(size)} = {text.replace(placeholder, actual)}")
    return lines[::-1]
