"""A schedule as an object file and a C header, for programs that have no Python.

The function has the parameters and statuses of `s.emit("c")`, and makes the tests that a call from Python
makes. It refuses the calls that Python would run in source order.
"""

from __future__ import annotations

import ctypes
import math
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, replace

from polyopt.codegen.c.faults import Status
from polyopt.codegen.c.function import signature
from polyopt.codegen.c.helpers import Helpers
from polyopt.codegen.c.names import Names, function_name
from polyopt.codegen.frame import THREADS_SLOT, KernelModule
from polyopt.codegen.llvm import emit_llvm
from polyopt.codegen.llvm.builder import type_of
from polyopt.codegen.llvm.routine import raw_type
from polyopt.codegen.llvm.tasks import POOL_SYMBOL
from polyopt.codegen.lower import machine_ir, plain_ir
from polyopt.codegen.python import expression_text
from polyopt.compiled import check_threads
from polyopt.errors import Error
from polyopt.model.dtypes import INDEX
from polyopt.model.expr import Expr, Var, const, substitute
from polyopt.model.program import Array, Program, Role
from polyopt.runtime.checks import Checks, View, check_memory, check_sizes, fill_frame, frame_slot
from polyopt.runtime.contract import Contract
from polyopt.runtime.jit import compile_object
from polyopt.model.lock import COMPILING
from polyopt.runtime.pool import THREAD_COUNT_SYMBOL, pool_text
from polyopt.schedule.schedule import Schedule
from polyopt.target import Target

BAD_POINTERS = max(Status) + 1
_FAULT_STATUSES = {
    "subscript": Status.BAD_SUBSCRIPT,
    "division": Status.DIVISION_BY_ZERO,
    "power": Status.NEGATIVE_POWER,
    "memory": Status.OUT_OF_MEMORY,
}
_CPP_KEYWORDS = """and bitand bitor catch class compl concept delete explicit export friend mutable namespace
new noexcept not operator or private protected public requires template this throw try typeid typename using
virtual xor"""


@dataclass(frozen=True)
class Exported:
    name: str
    object_code: bytes
    header: str


def export(schedule: Schedule, name: str | None = None, threads: int | None = None) -> Exported:
    """Compiles for the schedule's target. Without `threads`, the program finds their number as it runs."""
    check_threads(threads)
    source, target = schedule.program, schedule.target
    if source.language == "isl":
        raise Error(f"{source.name} cannot be built: statements that come from isl text have no bodies")
    name = _checked_name(name or function_name(source.name))
    with COMPILING:
        working = schedule._nest.program
        row_major = {a.name: replace(a, unit_axis=-1) for a in working.arrays.values() if _is_pointer(a)}
        working = replace(working, arrays={**working.arrays, **row_major})
        function = machine_ir(plain_ir(working, schedule._nest.order, schedule.strict_fp), target)
        module = emit_llvm(function, target, symbol=f"polyopt.kernel.{name}")
        has_threads = POOL_SYMBOL in module.text
        entry = _Entry(Contract.of(working, source), signature(source))
        texts = [module.text, entry.text(name, module, threads if has_threads else 1)]
        texts += [pool_text(target.triple, standalone=True)] if has_threads else []
        return Exported(name, compile_object(texts, target, standalone=True), _header(name, source, target))


def _checked_name(name: str) -> str:
    if function_name(name) != name or name in _CPP_KEYWORDS.split() or hasattr(ctypes.CDLL(None), name):
        raise Error(f"{name!r} cannot name a C function, or the C library has it; choose another with --name")
    return name


def _is_pointer(array: Array | None) -> bool:
    return array is not None and array.role in (Role.ARGUMENT, Role.OUTPUT)


class _Entry(Checks):
    """The exported function: it tests its arguments, fills a frame and calls the kernel."""

    def __init__(self, contract: Contract, parameters: Sequence[str]) -> None:
        super().__init__()
        self._contract = contract
        self._parameters = {name: f"%p{number}" for number, name in enumerate(parameters)}
        self._pointers = [array for array in contract.arrays.values() if _is_pointer(array)]

    def text(self, name: str, module: KernelModule, threads: int | None) -> str:
        contract = self._contract
        self.do(f"%frame = alloca [{contract.frame.slots} x i64]")
        self.do("%refusal = alloca i32")
        self.do(f"store i32 {Status.BAD_SIZES.value}, ptr %refusal")
        views = self._check_sizes()
        self.do(f"store i32 {BAD_POINTERS}, ptr %refusal")
        check_memory(self, contract, {a.name: self._never_empty(a, views[a.name]) for a in self._pointers})
        fill_frame(self, contract, views)
        for array in contract.arrays.values():
            if array.role is Role.SCALAR:
                slot = frame_slot(self, contract.frame.arrays[array.name])
                self.do(f"store {self._declaration(array.name)}, ptr {slot}")
        count = threads or self.let(f"call i64 @{THREAD_COUNT_SYMBOL}()")
        self.do(f"store i64 {count}, ptr {frame_slot(self, THREADS_SLOT)}")
        self._run(module)
        self.label("reject")
        self.do(f"ret i32 {self.let('load i32, ptr %refusal')}")
        head = f"define i32 @{name}({', '.join(map(self._declaration, self._parameters))}) nounwind {{"
        declarations = f"declare i32 @{module.symbol}(ptr)", f"declare i64 @{THREAD_COUNT_SYMBOL}()"
        return "\n".join([*declarations, head, *self.lines, "}"])

    def _declaration(self, name: str) -> str:
        array = self._contract.arrays.get(name)
        kind = "ptr" if _is_pointer(array) else raw_type(array) if array else type_of(INDEX)
        return f"{kind} {self._parameters[name]}"

    def _check_sizes(self) -> dict[str, View]:
        """The arrays have the shapes that the sizes say."""
        contract = self._contract
        given = {name: value for name, value in self._parameters.items() if name in contract.frame.sizes}
        for name, value in given.items():
            self.define(Var(name), value)
        for name, expr in contract.solution(given).items():
            self.define(Var(name), self.value(expr))
        views = {array.name: self._view(array) for array in self._pointers}
        check_sizes(self, contract, given, views)
        return views

    def _view(self, array: Array) -> View:
        for extent in array.shape:
            self.require(self.compare("sge", self.value(extent), 0))
        itemsize = const(array.dtype.itemsize)
        _, *strides = (self.value(math.prod(array.shape[n:], start=itemsize)) for n in range(array.rank + 1))
        address = self.let(f"ptrtoint ptr {self._parameters[array.name]} to i64")
        if array.flat:
            return View(address, (self.value(math.prod(array.shape, start=const(1))),), (strides[-1],))
        return View(address, tuple(map(self.value, array.shape)), tuple(strides))

    def _never_empty(self, array: Array, view: View) -> View:
        """An empty array may have any address. For the tests, it is one element of our own."""
        is_empty = self.either("false", *(self.compare("eq", extent, 0) for extent in view.shape))
        own = self.let(f"ptrtoint ptr {self.let('alloca i64')} to i64")
        address = self.choose(is_empty, own, view.address)
        self.require(self.compare("ne", address, 0))
        return View(address, tuple(self.choose(is_empty, 1, extent) for extent in view.shape), view.strides)

    def _run(self, module: KernelModule) -> None:
        fault, status = self.let(f"call i32 @{module.symbol}(ptr %frame)"), "0"
        for number, reason in enumerate(module.faults, 1):
            is_it = self.let(f"icmp eq i32 {fault}, {number}")
            status = self.let(f"select i1 {is_it}, i32 {_FAULT_STATUSES[reason.kind].value}, i32 {status}")
        self.do(f"ret i32 {status}")


_HEADER = """/* Generated by polyopt, for {machine}. Link with -lm -lpthread. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#ifndef POLYOPT_STATUSES
#define POLYOPT_STATUSES
enum {{
{statuses}
}};
#endif

#ifdef __cplusplus
extern "C"
#endif
/* Returns 0 on success. Arrays are dense and row-major, and one that is written overlaps no other.{shapes} */
{prototype}
"""


def _header(name: str, program: Program, target: Target) -> str:
    parameters = signature(program)
    names, helpers = Names(parameters, avoided=_CPP_KEYWORDS.split()), Helpers(embedded=False)

    def declaration(parameter: str) -> str:
        array = program.arrays.get(parameter)
        kind = helpers.type_name(array.dtype if array else INDEX)
        if not _is_pointer(array):
            return f"{kind} {names[parameter]}"
        return f"{'const ' * (parameter not in program.arrays_written)}{kind} *{names[parameter]}"

    spelled: dict[str, Expr] = {size: Var(names[size]) for size in program.sizes}
    for size, value in program.derived.items():
        spelled[size] = substitute(value, spelled)
    shapes = (
        f"\n     {names[array.name]}"
        + "".join(f"[{expression_text(substitute(e, spelled))}]" for e in array.shape)
        for array in program.arrays.values()
        if _is_pointer(array) and array.shape
    )
    statuses = {status.identifier: status.value for status in Status} | {"POLYOPT_BAD_POINTERS": BAD_POINTERS}
    unbroken = ", ".join(declaration(parameter).replace(" ", "\0") for parameter in parameters) or "void"
    margin = " " * len(f"int {name}(")
    return _HEADER.format(
        machine=f"{target.cpu} ({target.triple})",
        statuses=",\n".join(f"    {identifier} = {value}" for identifier, value in statuses.items()),
        shapes="".join(shapes),
        prototype=textwrap.fill(f"int\0{name}({unbroken});", 100, subsequent_indent=margin).replace(
            "\0", " "
        ),
    )
