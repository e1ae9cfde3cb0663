"""A whole translation unit: headers, helpers, and one function."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterable
from dataclasses import replace

from polyopt.codegen import ir
from polyopt.codegen.c.expressions import ExpressionPrinter
from polyopt.codegen.c.faults import Status
from polyopt.codegen.c.helpers import Helpers
from polyopt.codegen.c.layout import WIDTH, indented
from polyopt.codegen.c.names import Names, function_name
from polyopt.codegen.c.statements import BodyWriter
from polyopt.codegen.c.storage import BLOCKS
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

_WITHOUT_OPENMP = """#if defined(__GNUC__) && !defined(_OPENMP)
#pragma GCC diagnostic ignored "-Wunknown-pragmas"
#endif"""
_NO_CONTRACTION = """/* No fused multiply-add: every operation rounds as it does in the source. */
#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC optimize("fp-contract=off")
#else
#pragma STDC FP_CONTRACT OFF
#endif"""


def emit_c(function: ir.Function) -> str:
    """Plain IR as a C file that defines one function, whose parameters are `signature(program)`."""
    failures = [*map(negation, _preconditions(function.program))]
    function = portable_ir(replace(function, program=row_major(function.program)))
    program = function.program
    calls = {node.symbol: node for node in ir.nodes(function.body) if isinstance(node, ir.Call)}
    names = Names((*signature(program), *local_names(function)), avoided=calls)
    printer = ExpressionPrinter(function.arrays, names, Helpers(embedded=False))
    printer.pointers = {name for name, array in program.arrays.items() if is_pointer(array)}
    body = _body(function, printer, failures)
    head = function_head(function_name(program.name), program, names, restrict=not function.may_overlap)
    definition = "\n".join([head, "{", *indented(body), "}"])
    statuses = [
        f"{status.identifier} = {status.value}" for status in Status if status.identifier in definition
    ]
    helpers = printer.helpers.definitions()
    bodiless = [each for each in program.statements if each.declared_accesses is not None]
    parts = [
        _includes("\n".join([*helpers, definition])),
        "\n".join(thread_queries("#include <omp.h>")) if "po_thread" in definition else "",
        _WITHOUT_OPENMP if "#pragma omp" in definition else "",
        _NO_CONTRACTION if function.strict_fp else "",
        f"enum {{ {', '.join(statuses)} }};" if statuses else "",
        BLOCKS if "po_block" in definition else "",
        "\n".join(helpers),
        "\n".join(f"void {names[each.name]}({_integers(len(each.iterators))});" for each in bodiless),
        *(call.c or _prototype(call, printer) for call in calls.values()),
        f"{_contract(function, printer)}\n{definition}",
    ]
    return "\n\n".join(part.strip() for part in parts if part) + "\n"


def row_major(program: Program) -> Program:
    """The program with the layout that its arrays have in C."""
    laid_out = {
        a.name: replace(a, unit_axis=-1, record="", is_packed=False)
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


def thread_queries(declaration: str) -> list[str]:
    """Defines `po_threads()` and `po_thread()`. `declaration` makes OpenMP's functions known."""
    openmp = "#define po_threads() omp_get_max_threads()", "#define po_thread() omp_get_thread_num()"
    serial = "#define po_threads() 1", "#define po_thread() 0"
    return ["#ifdef _OPENMP", declaration, *openmp, "#else", *serial, "#endif"]


def used_constants(values: dict[str, str], printer: ExpressionPrinter, code: Iterable[str]) -> list[str]:
    """Declares the integers that the code mentions. A value may mention earlier ones."""
    used = set(re.findall(r"\w+", "\n".join(code)))
    spelled = printer.helpers.type_name(INDEX)
    lines: list[str] = []
    for name, value in reversed(values.items()):
        if printer.names[name] in used:
            lines.insert(0, f"const {spelled} {printer.names[name]} = {value};")
            used.update(re.findall(r"\w+", value))
    return lines


def _body(function: ir.Function, printer: ExpressionPrinter, failures: list[Expr]) -> list[str]:
    writer = BodyWriter(function, printer)
    status, done = printer.names["$status"], printer.names["$done"]
    lines = [f"if ({printer.index(failure)}) return {Status.BAD_SIZES.identifier};" for failure in failures]
    has_status = bool(writer.buffers or writer.faults)
    if has_status:
        lines.append(f"int {status} = 0;")
    lines += [buffer.declaration(printer, "malloc") for buffer in writer.buffers]
    if writer.buffers:
        missing = " || ".join(f"!{buffer.identifier}" for buffer in writer.buffers)
        failed = [f"{status} = {Status.OUT_OF_MEMORY.identifier};", f"goto {done};"]
        lines += [f"if ({missing}) {{", *indented(failed), "}"]
    lines += ["", *writer.lines] if lines else writer.lines
    if has_status:
        lines += ["", f"{done}:", *(line for buffer in writer.buffers for line in buffer.release(printer))]
    lines.append(f"return {status if has_status else 0};")
    formulas = derived_if_dense(function.program)
    derived = {name: printer.value(rewrite(value, expand)) for name, value in formulas.items()}
    return [*used_constants({ir.THREADS.name: "po_threads()", **derived}, printer, lines), *lines]


def is_pointer(array: Array | None) -> bool:
    """Whether a parameter is passed by address. None stands for a size."""
    return array is not None and array.role in (Role.ARGUMENT, Role.OUTPUT)


def function_head(name: str, program: Program, names: Names, restrict: bool) -> str:
    """The declarator of the function, for its definition or for a header."""

    def declaration(parameter: str) -> str:
        array = program.arrays.get(parameter)
        spelled = Helpers(embedded=False).type_name(array.dtype if array else INDEX)
        if array and array.role is Role.RESIZABLE:
            data, shape = names[f"${parameter}.data"], names[f"${parameter}.shape"]
            return f"{spelled} **{data}, int64_t {shape}[{array.rank}]"
        if not is_pointer(array):
            return f"{spelled} {names[parameter]}"
        constant = "" if parameter in program.arrays_written else "const "
        return f"{constant}{spelled} *{'restrict ' * restrict}{names[parameter]}"

    lines = [f"int {name}("]
    margin = " " * len(lines[0])
    for parameter in [*map(declaration, signature(program))] or ["void"]:
        if len(lines[-1]) + len(parameter) > WIDTH and lines[-1].endswith(", "):
            lines[-1:] = [lines[-1].rstrip(), margin]
        lines[-1] += f"{parameter}, "
    return "\n".join(lines).removesuffix(", ") + ")"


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
        "stdlib": "alloc(" in code,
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
