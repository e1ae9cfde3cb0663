"""Checking and timing one benchmark. A record is plain data, as it is stored in the JSON."""

from __future__ import annotations

import contextlib
import datetime
import os
import tempfile
import time
import timeit
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from unittest import mock

import numpy as np

import polyopt as po
from benchmarks import peers
from benchmarks.kernels.matmul import ijk
from benchmarks.registry import Benchmark
from polyopt.tools.timing import Trial

Record = dict[str, Any]
SLOW = 2.0  # seconds; a peer that takes longer is not tried again with other options


def measure(
    benchmark: Benchmark, chosen: Sequence[str], threads: int, small: bool, announce: Callable[[str], None]
) -> Record:
    threads = benchmark.threads or threads
    args = benchmark.arguments(small)
    seconds = 0.01 if small else 0.4
    record: Record = {
        "group": benchmark.group,
        "sizes": {name: size[small] for name, size in benchmark.sizes.items()},
        "dtype": benchmark.dtype,
        "threads": threads,
        "argument_bytes": sum(arg.nbytes for arg in args if isinstance(arg, np.ndarray)),
        "times": {},
    }
    reference: tuple[str, list[Any]] | None = None
    for peer in chosen if benchmark.group != "matmul" else {"numpy"}.intersection(chosen):
        announce(peer)
        for contestant in peers.contestants(peer, benchmark, args, threads):
            trial = Trial(args)
            with _library_threads(threads):
                entry = _entry(_best(trial, contestant.run, seconds), note=contestant.note)
            results = results_of(benchmark, trial.args, trial.result if peer == "numpy" else None)
            reference = reference or (contestant.name, results)
            entry["error"] = difference(results, reference[1])
            rival = record["times"].get(contestant.name)
            if rival is None or (not entry["error"] and entry["seconds"] < rival["seconds"]):
                record["times"][contestant.name] = entry
            if entry["seconds"] > SLOW and peer == "polly":
                break
    announce("polyopt")
    try:
        record["times"]["polyopt"] = _polyopt(benchmark, args, threads, seconds, reference)
    except Exception as error:  # one failure must not lose the rest of a long run
        record["times"]["polyopt"] = _entry(None, error=f"{type(error).__name__}: {error}")
    return record


def _best(trial: Trial, function: Callable[..., Any], seconds: float) -> float:
    """Only what takes over a second is run just once."""
    best = trial.best(function, seconds)
    return min(best, trial.run(function)) if seconds / 2 < best < 1 else best


def _polyopt(
    benchmark: Benchmark, args: Sequence[Any], threads: int, seconds: float, reference: Any
) -> Record:
    trial = Trial(args)
    with _nothing_cached(), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", po.FallbackWarning)
        start = time.perf_counter()
        kernel = benchmark.compile(threads)
        first = time.perf_counter() - start + trial.run(kernel)
        best = min(trial.run(kernel), trial.best(kernel, seconds))
        workspace = kernel.workspace_bytes(*args)
        if reference is None:
            ours, theirs = benchmark.arguments(small=True), benchmark.arguments(small=True)
            kernel(*ours)
            benchmark.function(*theirs)
            against, error = "plain Python at small sizes", difference(ours, theirs)
        else:
            against, error = reference[0], difference(trial.args, reference[1])
    note = "; ".join(str(warning.message) for warning in caught if warning.category is po.FallbackWarning)
    extras = {
        "compile_seconds": max(first - best, 0),
        "workspace_bytes": workspace,
        "checked_against": against,
    }
    return _entry(best, error=error, note=note, **extras)


def _entry(seconds: float | None, **details: Any) -> Record:
    return {"seconds": seconds, "when": datetime.datetime.now().isoformat(timespec="seconds"), **details}


def results_of(benchmark: Benchmark, args: Sequence[Any], returned: Any) -> list[Any]:
    """The arguments after a call, with what the library returned, if it does so, in place of the last."""
    if benchmark.library_returns and returned is not None:
        return [*args[: -len(returned)], *returned]
    return list(args)


def difference(actual: Sequence[Any], expected: Sequence[Any]) -> str | None:
    """What is wrong, if any element of any argument differs by more than rounding explains."""
    for position, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
        if not isinstance(theirs, np.ndarray):
            continue
        if not np.isfinite(theirs).all():
            return f"argument {position} is not finite in the reference"
        if np.array_equal(ours, theirs):
            continue
        rtol = {"float32": 1e-4, "float64": 1e-10}.get(theirs.dtype.name, 0)
        # An element near zero may be a difference of larger ones, so the typical size counts too.
        wrong = ~np.isclose(ours, theirs, rtol, rtol * np.abs(theirs).mean())
        if wrong.any():
            at = tuple(map(int, np.unravel_index(wrong.argmax(), wrong.shape)))
            return f"argument {position}: {wrong.sum()} wrong, such as {at}: {ours[at]} for {theirs[at]}"
    return None


def call_overhead() -> float:
    """The seconds that a call on three 2 x 2 arrays takes."""
    kernel, (A, B, C) = po.kernel(ijk), np.zeros((3, 2, 2))
    kernel(A, B, C)
    names = {"kernel": kernel, "A": A, "B": B, "C": C}
    return min(timeit.repeat("kernel(A, B, C)", globals=names, number=2000, repeat=15)) / 2000


@contextlib.contextmanager
def _nothing_cached() -> Iterator[None]:
    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, POLYOPT_CACHE_DIR=folder):
        yield


def _library_threads(threads: int) -> contextlib.AbstractContextManager[Any]:
    from threadpoolctl import threadpool_limits

    with contextlib.suppress(ImportError):
        import scipy.linalg  # noqa: F401  (it has a BLAS of its own, which must be loaded to be limited)
    return threadpool_limits(threads, user_api="blas")
