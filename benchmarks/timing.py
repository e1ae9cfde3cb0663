"""Timing and comparing calls. This also runs under other checkouts of polyopt, so it uses little of it."""

from __future__ import annotations

import os
import tempfile
import time
import warnings
from collections.abc import Callable, Sequence
from typing import Any
from unittest import mock

import numpy as np

import polyopt as po
from benchmarks.kernels.matmul import ijk
from benchmarks.registry import Benchmark
from polyopt.tools.timing import Trial, wait_until_idle

_ROUNDING = {
    "bfloat16": 1e-2,
    "float16": 1e-3,
    "float32": 1e-4,
    "complex64": 1e-4,
    "float64": 1e-10,
    "complex128": 1e-10,
}


def best_time(trial: Trial, function: Callable[..., Any], first: float, seconds: float) -> float:
    """The best of a first run and those that fit in `seconds`. What takes over a second runs just once."""
    return first if first > 1 else min(first, trial.best(function, seconds))


class Timed:
    """polyopt's code for a benchmark, first called with nothing cached."""

    def __init__(self, benchmark: Benchmark, args: Sequence[Any], threads: int) -> None:
        self.trial = Trial(args)
        with (
            tempfile.TemporaryDirectory() as folder,
            mock.patch.dict(os.environ, POLYOPT_CACHE_DIR=folder),
            warnings.catch_warnings(record=True) as caught,
        ):
            warnings.simplefilter("always", po.FallbackWarning)
            start = time.perf_counter()
            self.kernel = benchmark.compile(threads)
            self._first = self._best = time.perf_counter() - start + self.trial.run(self.kernel)
        self._note = "; ".join(str(each.message) for each in caught if each.category is po.FallbackWarning)
        self._turns = 0

    def turn(self, seconds: float) -> dict[str, Any]:
        """Times it some more, and gives the figures so far."""
        if not self._turns or self._best < 1:
            self._best = min(self._best, self.trial.best(self.kernel, seconds))
        wait_until_idle()
        self._turns += 1
        return {"seconds": self._best, "compile_seconds": self._first - self._best, "note": self._note}


def warm_up() -> None:
    """Imports and LLVM's start are no part of the first benchmark's first call."""
    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, POLYOPT_CACHE_DIR=folder):
        po.kernel(ijk)(*np.zeros((3, 2, 2)))


def difference(
    actual: Sequence[Any], expected: Sequence[Any], slack: float = 0.0, levels: int = 0
) -> str | None:
    """What is wrong, if any element of any argument differs by more than rounding explains.

    `slack` and `levels` are as in `Benchmark`. With `slack`, each argument counts as one element.
    """
    for position, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
        if not isinstance(theirs, np.ndarray):
            continue
        if not np.isfinite(theirs).all():
            return f"argument {position} is not finite in the reference"
        if np.array_equal(ours, theirs):
            continue
        rtol = slack or _ROUNDING.get(theirs.dtype.name, 0)
        if theirs.itemsize <= 2:
            ours, theirs = ours.astype(np.float32), theirs.astype(np.float32)
        if slack:
            ours, theirs = (np.abs(each).mean(keepdims=True) for each in (ours, theirs))
        # An element near zero may be a difference of larger ones, so the typical size counts too.
        wrong = ~np.isclose(ours, theirs, rtol, rtol * np.abs(theirs).mean() + levels)
        if wrong.any():
            at = tuple(map(int, np.unravel_index(wrong.argmax(), wrong.shape)))
            return f"argument {position}: {wrong.sum()} wrong, such as {at}: {ours[at]} for {theirs[at]}"
    return None
