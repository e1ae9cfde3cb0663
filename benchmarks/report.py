"""The results as Markdown tables."""

from __future__ import annotations

import statistics
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from benchmarks import BENCHMARKS, CORE_GROUPS, select
from benchmarks.kernels.matmul import ORDERS, SHAPES
from benchmarks.peers import NOT_FIRED
from polyopt.tools.timing import format_seconds

Record = dict[str, Any]
LABELS = {
    "gcc": "gcc",
    "polly": "Polly",
    "numba": "Numba",
    "numba-prange": "Numba prange",
    "numpy": "NumPy/SciPy",
}


def seconds(record: Record, contestant: str) -> float | None:
    """A time counts only if the result was right."""
    entry = record["times"].get(contestant, {})
    return None if entry.get("error") else entry.get("seconds")


def speedup(record: Record, *peers: str, of: str = "polyopt") -> float | None:
    """How many times faster `of` is than the fastest of the peers."""
    ours, theirs = seconds(record, of), [time for peer in peers if (time := seconds(record, peer))]
    return min(theirs) / ours if ours and theirs else None


def report(results: Record, shown: Iterable[str]) -> str:
    """Tables of the `shown` benchmarks, and the goals over all that have been measured."""
    records = {name: results["benchmarks"][name] for name in BENCHMARKS if name in results["benchmarks"]}
    listed = {name: records[name] for name in shown if name in records}
    machine = results["machine"]
    sections = [
        f"{machine['cpu']}, {results['threads']} threads{', small sizes' * results['small']}.",
        _kernel_table({name: record for name, record in listed.items() if record["group"] != "matmul"}),
        _matmul_table(records) if any(record["group"] == "matmul" for record in listed.values()) else "",
        _table(["measure", "goal", "measured", ""], list(_goals(records, results.get("call_seconds")))),
        "\n".join(_remarks(listed)),
    ]
    return "\n\n".join(filter(None, sections)) + "\n"


def _table(head: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    if not rows:
        return ""
    widths = [max(3, *map(len, column)) for column in zip(head, *rows, strict=True)]
    rule = ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])]

    def line(cells: Sequence[str]) -> str:
        padded = [cells[0].ljust(widths[0]), *map(str.rjust, cells[1:], widths[1:])]
        return f"| {' | '.join(padded)} |"

    return "\n".join(map(line, [head, rule, *rows]))


def _ratio(value: float | None) -> str:
    return "" if value is None else f"{value:.2f}" if value < 10 else f"{value:.1f}"


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value]
    return statistics.geometric_mean(known) if known else None


def _kernel_table(records: dict[str, Record]) -> str:
    peers = [peer for peer in LABELS if any(peer in record["times"] for record in records.values())]
    rows = []
    for name, record in records.items():
        ours = record["times"]["polyopt"]
        figures = ["FAILED", *[""] * (len(peers) + 2)]
        if not ours["error"]:
            figures = [
                format_seconds(ours["seconds"]),
                *(_ratio(speedup(record, peer)) for peer in peers),
                f"{ours['compile_seconds']:.2f} s",
                f"{ours['workspace_bytes'] / record['argument_bytes']:.0%}",
            ]
        rows.append([name, *figures])
    return _table(["kernel", "polyopt", *(f"x {LABELS[peer]}" for peer in peers), "compile", "scratch"], rows)


def _matmul_table(records: dict[str, Record]) -> str:
    cases = [(dtype, shape, n) for dtype in ("float32", "float64") for shape in SHAPES for n in (1, 2)]
    rows = []
    for order in (function.__name__ for function in ORDERS):
        names = [f"matmul-{order}-{dtype}-{shape}-t{n}" for dtype, shape, n in cases]
        ratios = [speedup(records[name], "numpy") if name in records else None for name in names]
        rows.append([order, *map(_ratio, ratios), _ratio(_mean(ratios))])
    head = ["order", *(f"f{dtype[-2:]} {shape} t{n}" for dtype, shape, n in cases), "mean"]
    return f"Speed as a fraction of numpy.matmul's, on one thread (t1) and two:\n\n{_table(head, rows)}"


def _goals(records: dict[str, Record], call_seconds: float | None) -> Iterator[list[str]]:
    def at_least(
        label: str, goal: float, names: Sequence[str], *peers: str, worst: bool = False
    ) -> list[str]:
        ratios = {name: speedup(records[name], *peers) for name in names if name in records}
        known = {name: ratio for name, ratio in ratios.items() if ratio}
        if not known:
            return [label, f"at least {goal}", "", "not run"]
        value = min(known.values()) if worst else _mean(known.values())
        text = _ratio(value) + f" ({min(known, key=known.get)})" * worst
        verdict = _verdict(value >= goal) if len(known) == len(names) else f"{len(known)} of {len(names)} run"
        return [label, f"at least {goal}", text, verdict]

    def under(label: str, goal: float, value: float | None) -> list[str]:
        measured = ["", "not run"] if value is None else [format_seconds(value), _verdict(value < goal)]
        return [label, f"under {format_seconds(goal)}", *measured]

    core = [benchmark.name for benchmark in select(*CORE_GROUPS)]
    for peer, goal in ("gcc", 5), ("polly", 2), ("numba", 5):
        yield at_least(f"the 30, geometric mean, x {LABELS[peer]}", goal, core, peer)
    yield at_least("the worst of the 30, x gcc", 0.95, core, "gcc", worst=True)
    yield at_least("plain matmul, x NumPy", 0.95, [benchmark.name for benchmark in select("matmul")], "numpy")
    for label, name, goal, peers in [
        ("49 x 576 x 64 product, x NumPy", "small-product", 1, ["numpy"]),
        ("row argmax, x NumPy", "argmax", 1, ["numpy"]),
        ("row softmax, x SciPy", "softmax", 4, ["numpy"]),
        ("uint8 downscale, x NumPy", "downscale", 20, ["numpy"]),
        ("uint8 downscale, x Numba at its best", "downscale", 1, ["numba", "numba-prange"]),
    ]:
        yield at_least(label, goal, [name, f"{name}-compute"], *peers, worst=True)
    entries = (record["times"]["polyopt"] for record in records.values() if record["group"] != "matmul")
    compiles = [entry["compile_seconds"] for entry in entries if "compile_seconds" in entry]
    yield under("first call, nothing cached, median", 1.5, statistics.median(compiles) if compiles else None)
    yield under("first call, nothing cached, worst", 10, max(compiles, default=None))
    yield under("a call on tiny arrays", 2e-6, call_seconds)


def _verdict(is_met: bool) -> str:
    return "met" if is_met else "MISSED"


def _remarks(records: dict[str, Record]) -> Iterator[str]:
    for name, record in records.items():
        for contestant, entry in record["times"].items():
            if entry.get("error"):
                yield f"- {name}: {contestant} FAILED: {entry['error']}"
            elif entry["note"] == NOT_FIRED or (contestant == "polyopt" and entry["note"]):
                yield f"- {name}: {entry['note']}"
    lightly = [
        name for name, r in records.items() if "small" in r["times"]["polyopt"].get("checked_against", "")
    ]
    if lightly:
        yield f"- No peer ran for {len(lightly)} of these, so they were checked at small sizes only."
