"""A whole translation unit: headers, helpers, and one function."""

from __future__ import annotations

import re
import textwrap
from dataclasses import replace

from polyopt.codegen import ir
from polyopt.codegen.c.expressions import ExpressionPrinter
from polyopt.codegen.c.faults import Status
from polyopt.codegen.c.helpers import Helpers
from polyopt.codegen.c.layout import WIDTH, declarator
from polyopt.codegen.c.names import Names, function_name
from polyopt.codegen.c.statements import BodyWriter
from polyopt.codegen.c.unit import Unit, definition, function_body
from polyopt.codegen.lower import portable_ir
from polyopt.model.analysis.conditions import (
    Assumption,
    Conditions,
    Extent,
    InRange,
    OutputShape,
    SizeCondition,
    derived_if_dense,
    merged,
)
from polyopt.model.definitions import expand
from polyopt.model.dtypes import INDEX
from polyopt.model.expr import Expr, negation, rewrite
from polyopt.model.program import Array, Program, Requirement, Role
from polyopt.target import Target


def emit_c(function: ir.Function, target: Target | None = None) -> str:
    """Plain IR as a C file that defines one function, whose parameters are `signature(program)`.

    With a target, it has a version in that machine's vectors too.
    """
    failures = [*map(negation, _preconditions(function.program))]
    source = replace(function, program=row_major(function.program))
    function = portable_ir(source)
    program, name = function.program, function_name(function.program.name)
    calls = {node.symbol: node for node in ir.nodes(function.body) if isinstance(node, ir.Call)}
    names = Names((*signature(program), *local_names(function)), avoided=calls)
    unit = Unit(target, is_embedded=False)
    printer = ExpressionPrinter(function.arrays, names, unit.helpers)
    printer.pointers = {name for name, array in program.arrays.items() if is_pointer(array)}
    formulas = derived_if_dense(program)
    derived = {size: printer.value(rewrite(value, expand)) for size, value in formulas.items()}
    parameters = _parameters(program, names, restrict=not function.may_overlap)
    tests = [f"if ({printer.index(failure)}) return {Status.BAD_SIZES.identifier};" for failure in failures]
    quick = unit.vector_version(f"po_{name}", source, printer, parameters, derived)
    lines = [*tests, *quick, *function_body(BodyWriter(function, printer), printer)]
    head = function_head(name, program, names, restrict=not function.may_overlap)
    bodiless = [each for each in program.statements if each.declared_accesses is not None]
    unit.declarations += [
        "\n".join(f"void {names[each.name]}({_integers(len(each.iterators))});" for each in bodiless),
        *(call.c or _prototype(call, printer) for call in calls.values()),
    ]
    unit.add(
        name,
        f"{_contract(function, printer)}\n{definition(head, lines, printer, derived)}",
        function.strict_fp,
    )
    text = unit.text()
    return f"{_includes(text)}\n\n{text}\n"


def row_major(program: Program) -> Program:
    """The program with the layout that its arrays have in C."""
    laid_out = {
        a.name: replace(a.with_layout(-1), record="", is_packed=False)
        for a in program.arrays.values()
        if is_pointer(a)
    }
    return replace(program, arrays={**program.arrays, **laid_out})


def signature(program: Program) -> list[str]:
    """The source's parameters, then its outputs, then the sizes that are neither parameters nor derived."""
    if program.has_opaque_statements:  # they are calls, which touch the arrays themselves
        return [each.name for each in program.parameters if each.name in program.sizes]
    outputs = [name for name, array in program.arrays.items() if array.role is Role.OUTPUT]
    outputs += program.made
    sizes = [name for name in program.sizes if name not in program.derived]
    positional = [parameter.name for parameter in program.parameters if not parameter.keyword_only]
    keywords = [parameter.name for parameter in program.parameters if parameter.name not in sizes]
    return list(dict.fromkeys([*positional, *keywords, *outputs, *sizes]))


def local_names(function: ir.Function) -> list[str]:
    return [*function.program.sizes, *function.arrays, *ir.variables_bound(function.body)]


def _preconditions(program: Program) -> list[Expr]:
    """The conditions on sizes that the function tests."""
    known = {*signature(program), *program.derived}

    def is_tested(condition: SizeCondition) -> bool:
        match condition:
            case Extent() | OutputShape():  # C passes no shapes
                return False
            case InRange(size):
                return size in known
            case Requirement() | Assumption():
                return True

    return merged(filter(is_tested, Conditions.of(program, program).on_sizes))


def is_pointer(array: Array | None) -> bool:
    """Whether a parameter is passed by address. None stands for a size."""
    return array is not None and array.role in (Role.ARGUMENT, Role.OUTPUT)


def function_head(name: str, program: Program, names: Names, restrict: bool) -> str:
    """The declarator of the function, for its definition or for a header."""
    return declarator(f"int {name}", _parameters(program, names, restrict).values())


def _parameters(program: Program, names: Names, restrict: bool) -> dict[str, str]:
    """The declaration of each identifier."""
    found: dict[str, str] = {}
    for parameter in signature(program):
        array = program.arrays.get(parameter)
        spelled = Helpers(embedded=False).type_name(array.dtype if array else INDEX)
        if array and array.role is Role.RESIZABLE:
            data, shape = names[f"${parameter}.data"], names[f"${parameter}.shape"]
            found |= {data: f"{spelled} **{data}", shape: f"int64_t {shape}[{array.rank}]"}
        elif is_pointer(array):
            constant = "" if parameter in program.arrays_written else "const "
            found[names[parameter]] = f"{constant}{spelled} *{'restrict ' * restrict}{names[parameter]}"
        else:
            found[names[parameter]] = f"{spelled} {names[parameter]}"
    return found


def _contract(function: ir.Function, printer: ExpressionPrinter) -> str:
    shapes = [
        printer.names[name]
        + "".join(f"[{printer.index(extent)}]".replace(" ", "\0") for extent in array.shape)
        for name, array in function.program.arrays.items()
        if is_pointer(array) and array.shape and name in signature(function.program)
    ]
    overlap = "" if function.may_overlap else ", and one that is written overlaps no other"
    arrays = f" Arrays are dense and row-major{overlap}: {', '.join(shapes)}." if shapes else ""
    if made := [f"*{printer.names[f'${name}.data']}" for name in function.program.made]:
        arrays += f" The caller must then free {' and '.join(made)}."
    text = textwrap.fill(f"/* Returns 0 on success.{arrays} */", WIDTH, subsequent_indent="   ")
    return text.replace("\0", " ")


def _includes(code: str) -> str:
    needed = {
        "math": True,
        "stdbool": re.search(r"\bbool\b", code),
        "stdint": True,
        "stdlib": re.search(r"\b(m|c|re)alloc\(", code),
    }
    return "\n".join(f"#include <{header}.h>" for header, is_needed in needed.items() if is_needed)


def _prototype(call: ir.Call, printer: ExpressionPrinter) -> str:
    parameters = [
        spelled
        for first, *neighbours in call.operands
        for spelled in (f"{printer.helpers.type_name(first.dtype)} *", *["int64_t"] * len(neighbours))
    ]
    return f"void {call.symbol}({', '.join(parameters)});"


def _integers(count: int) -> str:
    return ", ".join(["int64_t"] * count) or "void"
