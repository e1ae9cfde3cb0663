"""Timing a call that may change its arguments."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from polyopt.runtime.call.adapter import map_leaves

_SHORTEST_SAMPLE = 20e-6  # seconds; below this the clock itself shows, so calls are timed in batches


class Trial:
    """A private copy of some arguments, which starts each run as it was given.

    The calls of a batch take what the last one left. Where data decides the loops, that is other work, and
    may never end. So without `may_reuse`, a function that changes its arguments is never run in batches.
    """

    def __init__(self, args: Sequence[Any], may_reuse: bool = True) -> None:
        self._may_reuse = may_reuse
        self._arrays: list[tuple[Any, Any]] = []  # each copy, with its original
        self.args = [map_leaves(self._copy, arg) for arg in args]
        self.result: Any = None  # what the last run returned
        self._changed: list[tuple[Any, Any]] | None = None

    def _copy(self, value: Any) -> Any:
        if not isinstance(value, np.ndarray):
            return value
        self._arrays.append((np.copy(value), value))
        return self._arrays[-1][0]

    def run(self, function: Callable[..., Any], calls: int = 1) -> float:
        """The seconds that a call takes."""
        args, calls = self.args, calls if self._may_reuse or self._changed == [] else 1
        for copy, original in self._changed or ():
            np.copyto(copy, original)
        self.result = None
        start = time.perf_counter()
        for _ in range(calls):
            result = function(*args)
        seconds = (time.perf_counter() - start) / calls
        self.result = result
        if self._changed is None:
            self._changed = [pair for pair in self._arrays if not np.array_equal(*pair)]
        return seconds

    def best(self, function: Callable[..., Any], seconds: float) -> float:
        """The shortest of the runs that fit in about `seconds`, and of one at least.

        Afterwards `args` and `result` are those of a single call.
        """
        wait_until_idle()
        deadline = time.perf_counter() + seconds
        best, calls = self.run(function), 1
        while time.perf_counter() + best < deadline:
            calls = min(math.ceil(_SHORTEST_SAMPLE / max(best, 1e-8)), 100)
            best = min(best, self.run(function, calls))
        if calls > 1:
            self.run(function)
        return best


def wait_until_idle(patience: float = 1.0) -> None:
    """The workers of BLAS and OpenMP spin for a while after a call, and would slow whatever is timed next."""
    deadline = time.perf_counter() + patience
    while time.perf_counter() < deadline:
        used = time.process_time()
        time.sleep(0.01)
        if time.process_time() - used < 0.001:
            return


def format_seconds(seconds: float) -> str:
    for unit, scale in ("s", 1.0), ("ms", 1e-3), ("µs", 1e-6):
        if seconds >= 0.9995 * scale:
            return f"{seconds / scale:.3g} {unit}" if seconds < 999.5 else f"{seconds:.0f} s"
    return f"{seconds * 1e9:.0f} ns"
