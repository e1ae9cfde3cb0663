"""Turns LLVM text into object code, and loads object code into this process."""

from __future__ import annotations

import ctypes
import functools
import itertools
import os
import re
import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import llvmlite.binding as llvm
from llvmlite.binding.newpassmanagers import NewPassManager

from polyopt.codegen.llvm.intrinsics import FITS_TARGET
from polyopt.codegen.llvm.polls import POLL_SYMBOL
from polyopt.codegen.llvm.tasks import POOL_SYMBOL, TEAM_SYMBOL
from polyopt.errors import Error, ScheduleError
from polyopt.model.budgets.lock import COMPILING
from polyopt.runtime.cache import cached
from polyopt.runtime.digest import digest
from polyopt.runtime.jit.interrupts import POLL_TEXT, STATE_ADDRESS, STATE_SYMBOL
from polyopt.runtime.jit.machines import can_run, compile_error, target_machine
from polyopt.runtime.pool.limits import pool_settings
from polyopt.runtime.pool.workers import RESET_SYMBOL, SETTINGS_SYMBOL, pool_text
from polyopt.target import Target

_library_numbers = itertools.count()
_pool_library: Library | None = None
_pending_unloads: list[tuple[Any, Any]] = []
_LIBRARIES_PER_ENGINE = 64
_POOL_ENTRIES = (POOL_SYMBOL, TEAM_SYMBOL)
# LLVM ends the process on an instruction that the machine lacks. The pool's pauses are always there.
_MACHINE_SPECIFIC = re.compile(r"@llvm\.(?!x86\.sse2\.pause|aarch64\.isb)(x86|aarch64|arm|nvvm)\.| asm ")


class Library:
    """Loaded code. It is unmapped when this object dies."""

    def __init__(self, builder: Any) -> None:
        number = next(_library_numbers)
        engine = _engine(number // _LIBRARIES_PER_ENGINE)
        self._tracker = builder.add_current_process().link(engine, f"polyopt{number}")
        # The engine outlives the code. Nothing is unloaded at exit, when a daemon thread may be running it.
        weakref.finalize(self, _unload, self._tracker, engine).atexit = False

    def address(self, symbol: str) -> int:
        return int(self._tracker[symbol])


def _unload(tracker: Any, engine: Any) -> None:
    """A finaliser may run anywhere, so if the lock is taken it leaves its work to the next one."""
    _pending_unloads.append((tracker, engine))
    if COMPILING.acquire(blocking=False):
        try:
            while _pending_unloads:
                tracker, engine = _pending_unloads.pop()
                tracker.close()
        finally:
            COMPILING.release()


def compile_object(
    text: str | Sequence[str], target: Target, optimise: bool = True, standalone: bool = False
) -> bytes:
    """Position-independent object code for one module, or for several linked together.

    Unless the code is `standalone`, what it calls must be in this process.
    """
    with _prepared(text, target, optimise) as (module, machine):
        if not standalone and can_run(target):
            _check_callees(module)
        return bytes(machine.emit_object(module))


def assembly(text: str | Sequence[str], target: Target) -> str:
    with _prepared(text, target, optimise=True) as (module, machine):
        return str(machine.emit_assembly(module))


def load_object(code: bytes, symbols: Iterable[str]) -> Library:
    """Loads code for the host. It may call the thread pool, and poll."""
    with COMPILING:
        builder = llvm.JITLibraryBuilder().add_object_img(code)
        if POOL_SYMBOL.encode() in code:
            pool = _pool()
            for symbol in _POOL_ENTRIES:
                builder.import_symbol(symbol, pool.address(symbol))
        if POLL_SYMBOL.encode() in code:
            builder.import_symbol(POLL_SYMBOL, _poll().address(POLL_SYMBOL))
        for symbol in symbols:
            builder.export_symbol(symbol)
        try:
            return Library(builder)
        except RuntimeError as error:
            raise Error(f"the kernel's object code cannot be loaded: {error}") from None


@contextmanager
def _prepared(text: str | Sequence[str], target: Target, optimise: bool) -> Iterator[tuple[Any, Any]]:
    """The verified module and its machine. It has its own LLVM context, so that its constants are freed."""
    first, *others = [text] if isinstance(text, str) else text
    with COMPILING, llvm.create_context() as context:
        machine = target_machine(target, optimise)
        layout = str(machine.target_data)

        def parsed(source: str) -> Any:
            module = llvm.parse_assembly(source, context)
            module.triple, module.data_layout = target.triple, layout
            return module

        with parsed(first) as module:
            for other in others:
                module.link_in(parsed(other))
            module.verify()
            if any(
                _MACHINE_SPECIFIC.search(each) for each in (first, *others) if not each.endswith(FITS_TARGET)
            ):
                _check_instructions(module, target)
            if optimise:
                _optimise(module, machine)
            yield module, machine


def _check_callees(module: Any) -> None:
    process = ctypes.CDLL(None)
    for name in (function.name for function in module.functions if function.is_declaration):
        if not (name.startswith("llvm.") or name in (*_POOL_ENTRIES, POLL_SYMBOL) or hasattr(process, name)):
            raise ScheduleError(
                f"the kernel calls {name}, which is not in this process; load its library first, with "
                "ctypes.CDLL(path, ctypes.RTLD_GLOBAL)"
            )


def _check_instructions(module: Any, target: Target) -> None:
    error = compile_error(str(module), target.triple, target.cpu, target.features)
    if error:
        raise ScheduleError(f"an intrinsic's LLVM body cannot be compiled for {target.cpu}: {error}")


def _optimise(module: Any, machine: Any) -> None:
    """Scalar clean-up only: the loops arrive vectorised and unrolled."""
    with llvm.create_pipeline_tuning_options(speed_level=2) as options:
        options.loop_vectorization = options.slp_vectorization = options.loop_interleaving = False
        options.loop_unrolling = False
        with llvm.create_pass_builder(machine, options) as builder:
            inliner = llvm.create_new_module_pass_manager()
            inliner.add_always_inliner_pass()
            _run_once(inliner, module, builder)
            for function in module.functions:
                if not function.is_declaration:
                    _run_once(builder.getFunctionPassManager(), function, builder)


def _run_once(passes: Any, code: Any, builder: Any) -> None:
    passes.run(code, builder)
    # `close` finds a base class's empty `_dispose` first, and leaks.
    NewPassManager._dispose(passes)  # noqa: SLF001
    passes.detach()


@functools.lru_cache(maxsize=1)
def _engine(generation: int) -> Any:
    """An engine keeps a few KB for each library that it ever had, so a new one takes over now and then."""
    target_machine(Target.host(), optimise=True)  # initialises LLVM
    return llvm.create_lljit_compiler(use_jit_link=True, suppress_errors=True)


def _pool() -> Library:
    """It is never unloaded: workers run its code until the process ends."""
    global _pool_library
    settings = pool_settings()
    if _pool_library is None:
        builder = _runtime(pool_text(Target.host().triple), *_POOL_ENTRIES, RESET_SYMBOL)
        _pool_library = Library(builder.import_symbol(SETTINGS_SYMBOL, settings))
        os.register_at_fork(after_in_child=ctypes.CFUNCTYPE(None)(_pool_library.address(RESET_SYMBOL)))
    return _pool_library


@functools.cache
def _poll() -> Library:
    return Library(_runtime(POLL_TEXT, POLL_SYMBOL).import_symbol(STATE_SYMBOL, STATE_ADDRESS))


def _runtime(text: str, *symbols: str) -> Any:
    """The builder of a library that kernels call."""
    host = Target.host()
    build = functools.partial(compile_object, text, host, optimise=False)
    builder = llvm.JITLibraryBuilder().add_object_img(cached(digest(text, host), build))
    for symbol in symbols:
        builder.export_symbol(symbol)
    return builder
