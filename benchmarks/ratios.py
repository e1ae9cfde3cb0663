"""Ratios of the times in a record. Above 1, polyopt is the faster."""

from __future__ import annotations

import statistics
from collections.abc import Iterable
from typing import Any

Record = dict[str, Any]
LABELS = {
    "gcc": "gcc",
    "clang": "clang",
    "polly": "Polly",
    "numba": "Numba",
    "numba-prange": "prange",
    "numpy": "library",
    "torch": "PyTorch",
    "halide": "Halide",
    "against": "other checkout",
}
# The output of `polyopt cc`, which is no peer, under each compiler.
CC = {"cc-gcc": "cc, gcc", "cc-clang": "cc, clang"}
SERIAL = ("gcc", "clang", "numba")
NUMBA = ("numba", "numba-prange")
COMPILERS = ("gcc", "clang", "polly", *NUMBA)
RIVALS = ("torch", "halide")
LIBRARIES = ("numpy", *RIVALS)
ALL_PEERS = (*COMPILERS, *LIBRARIES)


class Bound(float):
    """A figure that the true one exceeds, because a peer was stopped."""


def seconds(record: Record, contestant: str) -> float | None:
    """A time counts only if the result was right."""
    entry = record["times"].get(contestant, {})
    if entry.get("error"):
        return None
    return Bound(entry["more_than"]) if "more_than" in entry else entry.get("seconds")


def fastest(record: Record, *peers: str) -> str | None:
    times = {peer: time for peer in peers if (time := seconds(record, peer))}
    return min(times, key=times.get, default=None)


def speedup(record: Record, *peers: str, of: str = "polyopt") -> float | None:
    """How many times faster `of` is than the fastest of the peers."""
    ours, peer = seconds(record, of), fastest(record, *peers)
    if not (ours and peer):
        return None
    theirs = seconds(record, peer)
    return type(theirs)(theirs / ours)


def beside_jit(record: Record, build: str) -> float | None:
    """The speed of one of CC, as a fraction of the JIT's."""
    return speedup(record, "polyopt", of=build)


def beside_best_spelling(records: dict[str, Record]) -> dict[str, float]:
    """polyopt's speed on each spelling, as a fraction of its speed on the best of that computation."""
    times: dict[str, dict[str, float]] = {}
    for name, record in records.items():
        if record["group"] == "spellings" and (time := seconds(record, "polyopt")):
            times.setdefault(name.partition("/")[0], {})[name] = time
    rivals = (each for each in times.values() if len(each) > 1)
    return {name: min(each.values()) / time for each in rivals for name, time in each.items()}


def mean(values: Iterable[float | None]) -> float | None:
    """The geometric mean of those that are known."""
    known = [value for value in values if value]
    kind = Bound if any(isinstance(value, Bound) for value in known) else float
    return kind(statistics.geometric_mean(known)) if known else None


def format_ratio(value: float | None) -> str:
    if value is None:
        return ""
    return ">" * isinstance(value, Bound) + (f"{value:.2f}" if value < 10 else f"{value:.1f}")
