"""Lets Python handle signals while a kernel runs. `codegen.llvm.polls` says when a kernel polls.

polyopt installs no handler. Now and then the main thread takes the GIL and runs Python's own handlers, as the
interpreter does between instructions. If one raises, the kernel stops and its call raises that exception.
"""

from __future__ import annotations

import ctypes
import os
import threading
import time

from polyopt.codegen.frame import INTERRUPTED
from polyopt.codegen.llvm.polls import CANCELLATION, POLL_HEADER, POLL_SYMBOL

STATE_SYMBOL = "polyopt_signals"
# Taking the GIL from a busy thread takes 5 ms, so it must not be taken much more often.
_NANOSECONDS_BETWEEN_CHECKS = 60_000_000

POLL_TEXT = f"""
%state = type {{ i64, i64, ptr, ptr, ptr }}
@{STATE_SYMBOL} = external global %state

declare i64 @pthread_self()
declare i32 @clock_gettime(i32, ptr)
declare i32 @PyGILState_Ensure()
declare void @PyGILState_Release(i32)
declare i32 @PyErr_CheckSignals()
declare void @PyErr_Fetch(ptr, ptr, ptr)

define {POLL_HEADER.format(symbol=POLL_SYMBOL)} {{{CANCELLATION}
  %status = call i32 @polyopt.check_signals()
  ret i32 %status
}}

define internal i32 @polyopt.check_signals() nounwind {{
entry:
  %self = call i64 @pthread_self()
  %main = load i64, ptr @{STATE_SYMBOL}
  %is_main = icmp eq i64 %self, %main
  br i1 %is_main, label %time, label %carry_on
time:
  %due.address = getelementptr %state, ptr @{STATE_SYMBOL}, i32 0, i32 1
  %due = load i64, ptr %due.address
  %now = call i64 @polyopt.now()
  %is_due = icmp sge i64 %now, %due
  br i1 %is_due, label %check, label %carry_on
check:
  %gil = call i32 @PyGILState_Ensure()
  %outcome = call i32 @PyErr_CheckSignals()
  %has_raised = icmp ne i32 %outcome, 0
  br i1 %has_raised, label %keep, label %release
keep:
  %type = getelementptr %state, ptr @{STATE_SYMBOL}, i32 0, i32 2
  %value = getelementptr %state, ptr @{STATE_SYMBOL}, i32 0, i32 3
  %traceback = getelementptr %state, ptr @{STATE_SYMBOL}, i32 0, i32 4
  call void @PyErr_Fetch(ptr %type, ptr %value, ptr %traceback)
  br label %release
release:
  call void @PyGILState_Release(i32 %gil)
  %later = call i64 @polyopt.now()
  %next = add i64 %later, {_NANOSECONDS_BETWEEN_CHECKS}
  store i64 %next, ptr %due.address
  %status = select i1 %has_raised, i32 {INTERRUPTED}, i32 0
  ret i32 %status
carry_on:
  ret i32 0
}}

define internal i64 @polyopt.now() nounwind {{
  %time = alloca [2 x i64]
  call i32 @clock_gettime(i32 {time.CLOCK_MONOTONIC}, ptr %time)
  %parts = load [2 x i64], ptr %time
  %seconds = extractvalue [2 x i64] %parts, 0
  %fraction = extractvalue [2 x i64] %parts, 1
  %whole = mul i64 %seconds, 1000000000
  %nanoseconds = add i64 %whole, %fraction
  ret i64 %nanoseconds
}}
"""


class _State(ctypes.Structure):
    """Only the main thread writes it."""

    _fields_ = (("main_thread", ctypes.c_uint64), ("due", ctypes.c_int64), ("error", ctypes.c_void_p * 3))


_state = _State(threading.main_thread().ident)
ctypes.pythonapi.Py_IncRef(ctypes.py_object(_state))  # a daemon thread may poll while Python shuts down
os.register_at_fork(after_in_child=lambda: setattr(_state, "main_thread", threading.get_ident()))
STATE_ADDRESS = ctypes.addressof(_state)
_restore = ctypes.PYFUNCTYPE(None, *[ctypes.c_void_p] * 3)(("PyErr_Restore", ctypes.pythonapi))


def reraise() -> None:
    """Raises the exception of the handler that has just stopped a kernel."""
    _restore(*_state.error)
