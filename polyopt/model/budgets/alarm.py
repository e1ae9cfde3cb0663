"""A watchdog that aborts a call of isl when the calling thread has used up its processor time.

islpy never releases the GIL, so no Python code can run during such a call, and signals belong to the
application. A native thread watches the clock instead, and calls `isl_ctx_abort`, which only sets a flag that
isl tests at each operation. The thread exists only while the alarm is set, and a fork waits for it to end.
"""

from __future__ import annotations

import ctypes
import functools
import math
import os
import threading
import time

import islpy as isl
import llvmlite.binding as llvm

_WATCH = """
declare i32 @poll(ptr, i64, i32)
declare i32 @clock_gettime(i32, ptr)

define ptr @watch(ptr %arguments) {
entry:
  %now = alloca [2 x i64]
  %fields = load {ptr, ptr, ptr, i64, i32}, ptr %arguments
  %abort = extractvalue {ptr, ptr, ptr, i64, i32} %fields, 0
  %context = extractvalue {ptr, ptr, ptr, i64, i32} %fields, 1
  %cancel = extractvalue {ptr, ptr, ptr, i64, i32} %fields, 2
  %deadline_at = getelementptr {ptr, ptr, ptr, i64, i32}, ptr %arguments, i32 0, i32 3
  %clock = extractvalue {ptr, ptr, ptr, i64, i32} %fields, 4
  br label %wait
wait:
  %ready = call i32 @poll(ptr %cancel, i64 1, i32 25)
  %is_cancelled = icmp sgt i32 %ready, 0
  br i1 %is_cancelled, label %done, label %look
look:
  call i32 @clock_gettime(i32 %clock, ptr %now)
  %time = load [2 x i64], ptr %now
  %seconds = extractvalue [2 x i64] %time, 0
  %fraction = extractvalue [2 x i64] %time, 1
  %whole = mul i64 %seconds, 1000000000
  %nanoseconds = add i64 %whole, %fraction
  %deadline = load atomic i64, ptr %deadline_at monotonic, align 8
  %is_late = icmp sge i64 %nanoseconds, %deadline
  br i1 %is_late, label %stop, label %wait
stop:
  call void %abort(ptr %context)
  br label %done
done:
  ret ptr null
}
"""
_POLLIN = 1
_NEVER = 2.0**32  # seconds, which still fit in 64 bits as nanoseconds


class _Poll(ctypes.Structure):
    _fields_ = (("fd", ctypes.c_int), ("events", ctypes.c_short), ("revents", ctypes.c_short))


class _WatchdogArguments(ctypes.Structure):
    _fields_ = (
        ("abort", ctypes.c_void_p),
        ("context", ctypes.c_void_p),
        ("cancel", ctypes.POINTER(_Poll)),
        ("deadline", ctypes.c_int64),
        ("clock", ctypes.c_int),
    )


def _clock() -> int:
    """macOS lets no thread read another's clock."""
    if hasattr(time, "pthread_getcpuclockid"):
        return time.pthread_getcpuclockid(threading.get_ident())
    return time.CLOCK_PROCESS_CPUTIME_ID


def now() -> float:
    """The seconds of processor time that this thread has had. Other programs' load does not count."""
    return time.clock_gettime(_clock())


class _Alarm:
    """Only the holder of `COMPILING` may use it."""

    def __init__(self) -> None:
        self.deadline = math.inf
        self._thread = ctypes.c_void_p()
        self._arguments: _WatchdogArguments | None = None
        self._pipe: tuple[int, ...] = ()

    def set(self, deadline: float) -> None:
        """From that time on every call of isl fails, until the alarm is set again."""
        self._cancel()
        self.deadline = deadline
        isl.DEFAULT_CONTEXT.resume()
        if deadline < _NEVER and not self.has_expired():
            self._start()

    def postpone(self, seconds: float) -> None:
        """Move a deadline that has not passed. The watchdog reads it at each look, so it need not restart."""
        self.deadline += seconds
        if self._arguments is not None:
            self._arguments.deadline = math.ceil(min(self.deadline, _NEVER) * 1e9)

    def has_expired(self) -> bool:
        if self.deadline < _NEVER and now() >= self.deadline:
            isl.DEFAULT_CONTEXT.abort()
        return bool(isl.DEFAULT_CONTEXT.aborted())

    def _start(self) -> None:
        libc, watch, abort = _native()
        self._pipe = os.pipe()
        cancel = ctypes.pointer(_Poll(self._pipe[0], _POLLIN))
        self._arguments = _WatchdogArguments(
            abort, _context_address(), cancel, math.ceil(self.deadline * 1e9), _clock()
        )
        # A process that may start no more threads is left with `has_expired` and the count of operations.
        if libc.pthread_create(ctypes.byref(self._thread), None, watch, ctypes.byref(self._arguments)):
            self._thread.value = None

    def _cancel(self) -> None:
        thread, self._thread = self._thread, ctypes.c_void_p()
        pipe, self._pipe = self._pipe, ()
        if thread:
            os.write(pipe[1], b".")
            _native()[0].pthread_join(thread, None)
        for end in pipe:
            os.close(end)


ALARM = _Alarm()


def _context_address() -> int:
    """The `isl_ctx *` of the default context. It is the only field of a Context that Python made."""
    offset = isl.Context.__basicsize__ - ctypes.sizeof(ctypes.c_void_p)
    return ctypes.c_size_t.from_address(id(isl.DEFAULT_CONTEXT) + offset).value


@functools.cache
def _native() -> tuple[ctypes.CDLL, ctypes.c_void_p, ctypes.c_void_p]:
    """The C library, the thread's function, and `isl_ctx_abort`."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
        opt=0, reloc="pic", codemodel="small"
    )
    with llvm.create_context() as context, llvm.parse_assembly(_WATCH, context) as module:
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        code = machine.emit_object(module)
    engine = llvm.create_lljit_compiler(use_jit_link=True, suppress_errors=True)
    builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process().export_symbol("watch")
    library = builder.link(engine, "alarm")
    extension = ctypes.CDLL(isl._isl.__file__)  # noqa: SLF001
    abort = ctypes.cast(extension.isl_ctx_abort, ctypes.c_void_p)
    watch = ctypes.c_void_p(library["watch"])
    # A daemon thread may be compiling at exit, so the code is never unloaded.
    library.detach()
    engine.detach()
    return ctypes.CDLL(None), watch, abort
