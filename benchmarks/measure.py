"""Checking and timing one benchmark. A record is plain data, as it is stored in the JSON."""

from __future__ import annotations

import contextlib
import datetime
import functools
import math
import time
import timeit
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

import polyopt as po
from benchmarks import peers
from benchmarks.checkout import Checkout
from benchmarks.isolation import Stopped, in_child, time_limit
from benchmarks.kernels.matmul import ijk
from benchmarks.ratios import CC
from benchmarks.registry import Benchmark
from benchmarks.timing import Timed, best_time, difference
from polyopt.tools.timing import Trial

Record = dict[str, Any]
# The likely winners come first.
_ORDER = ("numpy", "torch", "halide", "numba-prange", "polly", "gcc", "clang", "numba")
_LEAST_LIMIT = 0.25  # seconds; a shorter first run may be mostly page faults and the start of threads
SMALL_SAMPLE_SLACK = 0.15  # for the mean of a few random draws
_MORE_TURNS_OF_CC = 2
_TURN = 0.04  # seconds


@dataclass(frozen=True)
class Method:
    peers: Sequence[str]
    threads: int
    small: bool
    seconds: float  # for each contestant
    stop_after: float = math.inf  # times the best compiler so far
    against: Checkout | None = None


def compile_peers(benchmark: Benchmark, method: Method) -> None:
    """Fills the peers' cache. What fails here fails again when it is measured, and is reported then."""
    compilers = [peer for peer in method.peers if peer != "numpy" and benchmark.group != "matmul"]
    args = benchmark.arguments(method.small) if compilers else ()
    for peer in compilers:
        for _, build in peers.recipes(peer, benchmark, args, benchmark.threads or method.threads):
            with contextlib.suppress(Exception):
                build()


def measure(benchmark: Benchmark, method: Method, announce: Callable[[str], None]) -> Record:
    threads = benchmark.threads or method.threads
    args = benchmark.arguments(method.small)
    times: Record = {}
    announce("polyopt")
    try:
        ours = _time_polyopt(benchmark, args, threads, method, times)
    except Exception as error:  # one failure must not lose the rest of a long run
        times = {"polyopt": _failure(error)}
    else:
        _time_peers(benchmark, args, threads, method, ours.trial.args, times, announce)
        if benchmark.has_rival:  # a shared machine can run at half speed for a second, so both go again
            times["polyopt"] |= ours.turn(method.seconds)
            _time_peers(benchmark, args, threads, method, ours.trial.args, times, announce)
        for _ in range(_MORE_TURNS_OF_CC if any(times.get(name, {}).get("seconds") for name in CC) else 0):
            times["polyopt"] |= ours.turn(method.seconds)
            _time_peers(
                benchmark, args, threads, replace(method, peers=["cc"]), ours.trial.args, times, announce
            )
        _judge(benchmark, ours, times)
    return {
        "group": benchmark.group,
        "sizes": {name: size[method.small] for name, size in benchmark.sizes.items()},
        "dtype": benchmark.dtype,
        "threads": threads,
        "argument_bytes": sum(arg.nbytes for arg in args if isinstance(arg, np.ndarray)),
        "times": times,
    }


def _time_polyopt(
    benchmark: Benchmark, args: Sequence[Any], threads: int, method: Method, times: Record
) -> Timed:
    """Times it in turns with the other checkout, and then on one thread."""
    ours, other = Timed(benchmark, args, threads), method.against

    def ask(*request: Any) -> Any:
        nonlocal other
        try:
            return other and other.ask(*request)
        except RuntimeError as error:
            other, times["against"] = None, _failure(error)

    ask("start", benchmark.name, method.small, threads)
    # The speed of a shared machine drifts within a second, so two checkouts take many short turns.
    turn = min(method.seconds / 2, _TURN if other else math.inf)
    deadline, turns = time.perf_counter() + method.seconds * (2 if other else 1), 0
    while turns < 2 or time.perf_counter() < deadline:
        figures, theirs, turns = ours.turn(turn), ask("turn", turn), turns + 1
    times["polyopt"] = _entry(**figures, workspace_bytes=ours.kernel.workspace_bytes(*args))
    error = ask("finish", ours.trial.args)
    if other:
        times["against"] = _entry(**theirs, error=error)
    if threads > 1 and benchmark.threads is None and not benchmark.has_rival:
        single = Timed(benchmark, args, 1)
        figures = single.turn(method.seconds)
        times["one-thread"] = _entry(
            **figures, error=difference(single.trial.args, ours.trial.args, benchmark.slack)
        )
    return ours


def _time_peers(
    benchmark: Benchmark,
    args: Sequence[Any],
    threads: int,
    method: Method,
    ours: Sequence[Any],
    times: Record,
    announce: Callable[[str], None],
) -> None:
    """Only a compiler whose result agrees with ours sets the time limit for those after it."""

    def run(build: Callable[[], peers.Contestant], limit: float | None, is_redundant: bool) -> Record:
        contestant, trial = build(), Trial(args)
        if contestant.note == peers.NOT_FIRED and is_redundant:
            return _entry(None, note=contestant.note)

        call = contestant.bound_to(trial.args)

        def first_run(*args: Any) -> Any:
            with time_limit(limit):
                return call(*args)

        with _library_threads(threads):
            seconds = best_time(trial, call, trial.run(first_run), method.seconds)
        results = results_of(benchmark, contestant.name, trial.args, trial.result)
        error = difference(results, ours, benchmark.slack, benchmark.levels)
        return _entry(seconds, note=contestant.note, error=error)

    recipes = [each for peer in method.peers for each in peers.recipes(peer, benchmark, args, threads)]
    best = math.inf
    for name, build in sorted(recipes, key=lambda recipe: (*CC, *_ORDER).index(recipe[0])):
        announce(name)
        limit = max(method.stop_after * best, _LEAST_LIMIT)
        try:
            timed = functools.partial(
                run, build, limit if limit < math.inf else None, "clang" in method.peers
            )
            entry = in_child(timed)
        except Stopped:
            entry = _entry(None, more_than=limit)
        except peers.Refused as reason:
            entry = _entry(None, note=str(reason))
        except Exception as error:
            entry = _failure(error)
        # Of a peer's several builds the best counts, but polyopt's own must be right each time.
        pair = times.get(name, entry), entry
        times[name] = next((each for each in pair if name in CC and each["error"]), min(pair, key=_rank))
        if name not in ("numpy", *CC) and entry["seconds"] and not entry["error"]:
            best = min(best, entry["seconds"])


def _rank(entry: Record) -> tuple[bool, float]:
    return bool(entry["error"]), entry["seconds"] or entry.get("more_than", math.inf)


def _judge(benchmark: Benchmark, ours: Timed, times: Record) -> None:
    """polyopt is right if a peer agrees with it, and wrong if peers finished and none does."""
    finished = [name for name in _ORDER if times.get(name, {}).get("seconds")]
    agreeing = [name for name in finished if not times[name]["error"]]
    if agreeing:
        times["polyopt"]["checked_against"] = ", ".join(agreeing)
    elif finished:
        times["polyopt"]["error"] = f"no peer agrees; {finished[-1]} has {times[finished[-1]]['error']}"
    else:
        actual, expected = benchmark.arguments(small=True), benchmark.arguments(small=True)
        ours.kernel(*actual)
        benchmark.function(*expected)
        error = difference(actual, expected, SMALL_SAMPLE_SLACK * benchmark.draws, benchmark.levels)
        times["polyopt"] |= {"checked_against": "plain Python at small sizes", "error": error}


def _entry(seconds: float | None, **details: Any) -> Record:
    when = datetime.datetime.now().isoformat(timespec="seconds")
    return {"seconds": seconds, "when": when, "error": None, "note": "", **details}


def _failure(error: Exception) -> Record:
    return _entry(None, error=f"{type(error).__name__}: {error}")


def results_of(benchmark: Benchmark, peer: str, args: Sequence[Any], returned: Any) -> list[Any]:
    """The arguments after a peer's call, with what it returned, if it does so, in place of the last."""
    if peer == "torch":
        return [*args[:-1], returned.double().numpy().astype(args[-1].dtype)]
    if peer == "numpy" and benchmark.library_returns:
        return [*args[: -len(returned)], *returned]
    return list(args)


def call_overhead() -> float:
    """The seconds that a call on three 2 x 2 arrays takes."""
    kernel, (A, B, C) = po.kernel(ijk), np.zeros((3, 2, 2))
    kernel(A, B, C)
    names = {"kernel": kernel, "A": A, "B": B, "C": C}
    return min(timeit.repeat("kernel(A, B, C)", globals=names, number=2000, repeat=15)) / 2000


def _library_threads(threads: int) -> contextlib.AbstractContextManager[Any]:
    from threadpoolctl import threadpool_limits

    return threadpool_limits(threads, user_api="blas")
