"""Machine code with its contract: generating it, caching it, and loading it into this process."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from polyopt.codegen.frame import FAULT_EXTENT_SLOT, FAULT_INDEX_SLOT, INTERRUPTED, Fault
from polyopt.codegen.ir import THREADS, Function
from polyopt.errors import Error
from polyopt.model.budgets.work import time_limit
from polyopt.model.expr import Expr
from polyopt.model.linear import evaluate
from polyopt.model.signature import ArgumentType
from polyopt.runtime.call import cpython, entry
from polyopt.runtime.call.adoption import Adopter
from polyopt.runtime.call.binder import Call
from polyopt.runtime.call.contract import Contract
from polyopt.runtime.call.faults import fault_error
from polyopt.runtime.jit.interrupts import reraise
from polyopt.runtime.jit.loader import compile_object, load_object
from polyopt.runtime.jit.machines import can_run
from polyopt.runtime.jit.timed_llvm import compile_in_time
from polyopt.target import Target

_KERNEL = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p)  # calling it releases the GIL


@dataclass(frozen=True)
class Code:
    """All that is needed to run a kernel. It is what the disk cache holds."""

    contract: Contract
    kernel: bytes
    symbol: str
    faults: tuple[Fault, ...]
    workspace_bytes: Expr
    entry: bytes | None


def generate(
    function: Function,
    target: Target,
    contract: Contract,
    types: Mapping[str, ArgumentType] | None,
    seconds: float = math.inf,
) -> Code:
    """Compile plain IR. Without `types`, which are as for `entry_text`, it gets no native entry.

    Raises OverBudget if the passes take more than `seconds`.
    """
    from polyopt.codegen.llvm import emit_llvm
    from polyopt.codegen.lower import machine_ir

    with time_limit(seconds):
        module = emit_llvm(machine_ir(function, target), target, is_interruptible=True)
    has_entry = types is not None and cpython.is_supported()
    entry_code = _compile_entry(entry.entry_text(contract, types or {})) if has_entry else None
    kernel = compile_in_time(module.text, target, function.program)
    return Code(contract, kernel, module.symbol, module.faults, module.workspace_bytes, entry_code)


@lru_cache(maxsize=16)  # the schedules of one program share their entry
def _compile_entry(text: str) -> bytes:
    return compile_object(text, Target(), optimise=False)


def check_runnable(target: Target) -> None:
    """Refuse a target whose instructions would stop this process."""
    if not can_run(target):
        raise Error(
            f"this machine ({Target().triple}, {Target().cpu}) cannot run code for {target.triple}, "
            f'{target.cpu}; s.emit("asm") works for any target'
        )


class Executable:
    """Loaded code. `run` takes a call that the binder has checked."""

    def __init__(self, code: Code, threads: int) -> None:
        self.contract = code.contract
        self._threads = threads
        self._workspace_bytes = code.workspace_bytes
        self._on_fault = partial(_raise_fault, code.faults)
        self._adopt = Adopter(code.contract)
        self._library = load_object(code.kernel, [code.symbol])
        address = self._library.address(code.symbol)
        self._kernel = _KERNEL(address)
        self._address = address
        self._entry = None if code.entry is None else load_object(code.entry, [entry.SYMBOL])

    def entry(self, least_work: int) -> Callable[..., Any] | None:
        """The native entry. It leaves a call of `least_work` or more to code that suits it better."""
        if self._entry is None:
            return None
        start, libraries = self._entry.address(entry.SYMBOL), (self._entry, self._library)
        dtypes = {array.dtype for array in self.contract.arrays.values()}
        return cpython.builtin_function(
            start, dtypes, self._address, self._threads, least_work, self._on_fault, self._adopt, libraries
        )

    def run(self, call: Call) -> Any:
        return call.run(self._execute, self._threads)

    def _execute(self, frame: NDArray[np.int64]) -> tuple[Any, ...]:
        if fault := self._kernel(frame.ctypes.data):
            self._on_fault(fault, int(frame[FAULT_INDEX_SLOT]), int(frame[FAULT_EXTENT_SLOT]))
        return self._adopt(frame.ctypes.data) if self.contract.made else ()

    def workspace_bytes(self, call: Call) -> int:
        return evaluate(self._workspace_bytes, {**call.sizes, THREADS.name: self._threads})


def _raise_fault(faults: tuple[Fault, ...], number: int, index: int, extent: int) -> None:
    if number == INTERRUPTED:
        reraise()
    raise fault_error(faults[number - 1], index, extent)
