"""How many threads a kernel gets, and what Python tells the pool while it runs."""

from __future__ import annotations

import ctypes
import functools
import os
import re
import sys
from typing import Any

import threadpoolctl

from polyopt.errors import Error
from polyopt.runtime.pool.cpus import openmp_may_bind, process_cpus, usable_cores
from polyopt.runtime.pool.workers import CPU_SET_BYTES, MAX_THREADS


def check_threads(threads: object, what: str = "threads") -> None:
    is_count = hasattr(threads, "__index__") and not isinstance(threads, bool)
    if threads is not None and not (is_count and threads in range(1, MAX_THREADS + 1)):
        raise Error(f"{what} must be a whole number from 1 to {MAX_THREADS}, not {threads!r}")


def default_threads() -> int:
    text = os.environ.get("POLYOPT_NUM_THREADS", "").strip()
    if not text:
        return _customary_threads()
    check_threads(int(text) if re.fullmatch(r"\d{1,9}", text) else text, "POLYOPT_NUM_THREADS")
    return int(text)


def _customary_threads() -> int:
    """`OMP_NUM_THREADS` has a number for each level of nesting. Like OpenMP, this ignores a bad value."""
    outermost = re.match(r"\s*\+?0*([1-9]\d{0,8})\s*(,|$)", os.environ.get("OMP_NUM_THREADS", ""))
    return min(int(outermost[1]) if outermost else usable_cores(), MAX_THREADS)


class _Settings(ctypes.Structure):
    """The pool's `%settings`."""

    _fields_ = (
        ("limit", ctypes.c_int64),
        ("worker_affinity", ctypes.c_void_p),
        ("borrowed_team", ctypes.c_int64),
        ("openmp_parallel", ctypes.c_void_p),
        ("openmp_thread_number", ctypes.c_void_p),
    )


def _write_process_cpus(cpu_set: int) -> None:
    bits = sum(1 << cpu for cpu in process_cpus() if cpu < 8 * CPU_SET_BYTES)
    ctypes.memmove(cpu_set, bits.to_bytes(CPU_SET_BYTES, "little"), CPU_SET_BYTES)


_settings = _Settings()
_worker_affinity = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(_write_process_cpus)
for _shared in _settings, _worker_affinity:  # a daemon thread may be in the pool while Python shuts down
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(_shared))


def pool_settings() -> int:
    """Brings the settings up to date with the environment, and gives their address."""
    if openmp_may_bind() and sys.platform == "linux":
        _settings.worker_affinity = ctypes.cast(_worker_affinity, ctypes.c_void_p)
    return ctypes.addressof(_settings)


def use_openmp(parallel: Any, thread_number: Any) -> None:
    """Names the runtime whose team can be borrowed, by its `GOMP_parallel` and `omp_get_thread_num`."""
    _settings.openmp_parallel = ctypes.cast(parallel, ctypes.c_void_p)
    _settings.openmp_thread_number = ctypes.cast(thread_number, ctypes.c_void_p)


def borrow_team(threads: int) -> None:
    """Parallel loops run on OpenMP's team of this size from now on, or below 2 on the pool's workers.

    After another library's parallel loop, its idle threads spin on the cores that the workers would need.
    """
    _settings.borrowed_team = threads


class _NoLimit(int):
    """The default number of threads. threadpoolctl hands it back to undo a limit.

    A plain number would then become a limit itself, on kernels that ask for more than the default.
    """


class _Controller(threadpoolctl.LibController):  # type: ignore[misc]
    user_api = internal_api = "polyopt"
    # threadpoolctl finds pools by the names of loaded libraries. Ours has no file, so its loader stands in.
    filename_prefixes = ("libllvmlite",)

    def get_num_threads(self) -> int:
        try:
            return int(_settings.limit) or _NoLimit(default_threads())
        except Error:  # compiling reports a bad variable; another library's call must not fail on it
            return _NoLimit(_customary_threads())

    def set_num_threads(self, num_threads: int) -> None:
        is_lifted = isinstance(num_threads, _NoLimit) or num_threads < 1
        _settings.limit = 0 if is_lifted else min(num_threads, MAX_THREADS)

    def get_version(self) -> str | None:
        return _version()


@functools.cache
def _version() -> str | None:
    from importlib.metadata import distributions  # slow to import

    return next((installed.version for installed in distributions(name="polyopt")), None)


threadpoolctl.register(_Controller)
