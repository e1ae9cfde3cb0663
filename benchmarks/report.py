"""The results as Markdown tables."""

from __future__ import annotations

import statistics
from collections.abc import Iterable, Iterator, Sequence

from benchmarks import BENCHMARKS, CORE_GROUPS, GROUPS, select
from benchmarks.kernels.matmul import ORDERS, SHAPES
from benchmarks.kernels.shapes import ROWS
from benchmarks.ratios import (
    ALL_PEERS,
    CC,
    COMPILERS,
    LABELS,
    LIBRARIES,
    NUMBA,
    RIVALS,
    SERIAL,
    Record,
    beside_best_spelling,
    beside_jit,
    fastest,
    format_ratio,
    mean,
    seconds,
    speedup,
)
from polyopt.tools.timing import format_seconds

# Kinds of kernel that are easy to compile badly, each with what its author would otherwise use.
# No peers means the best spelling of the same computation.
PITFALLS = {
    "normalise-channels": NUMBA,
    "state-space": NUMBA,
    "gravity": NUMBA,
    "undistort": NUMBA,
    "scrambler": NUMBA,
    "invert": ("numpy",),
    "elementary": ("numpy",),
    "three-factors": ("numpy",),
    "rows-1": ("numpy",),
    "routes/if": (),
    "merges/lengths": (),
    "matched/tuple": (),
}


def report(results: Record, shown: Iterable[str]) -> str:
    """Tables of the `shown` benchmarks, and a summary of all that have been measured."""
    records = {name: results["benchmarks"][name] for name in BENCHMARKS if name in results["benchmarks"]}
    listed = {name: records[name] for name in shown if name in records}
    groups = {record["group"] for record in listed.values()}
    machine = results["machine"]
    sections = [
        f"{machine['cpu']}, {results['threads']} threads{', small sizes' * results['small']}. "
        "Above 1, polyopt is the faster. The compilers are gcc, clang, Polly and Numba, with and without "
        "prange. The best peer is the best of those and the library call. > marks a peer that was stopped. "
        "The cc columns give the speed of the output of polyopt cc, as a fraction of the JIT's.",
        _headline_table(records),
        _kernel_table({name: record for name, record in listed.items() if record["group"] != "matmul"}),
        _spelling_table(records) if "spellings" in groups else "",
        _matmul_table(records) if "matmul" in groups else "",
        _table(["measure", "kernels", "geometric mean", "worst"], list(_summary(records))),
        _table(["latency", "median", "worst"], list(_latencies(records, results.get("call_seconds")))),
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


def _headline_table(records: dict[str, Record]) -> str:
    """Geometric means of the ratios to each kernel's own best peer."""
    sets = {"core": CORE_GROUPS} | {group: (group,) for group in GROUPS if group not in CORE_GROUPS}
    sets["all but matmul"] = tuple(group for group in GROUPS if group != "matmul")
    rows = []
    for label, groups in sets.items():
        if members := [record for record in records.values() if record["group"] in groups]:
            means = [mean(speedup(r, *peers) for r in members) for peers in (ALL_PEERS, COMPILERS, LIBRARIES)]
            means.append(mean(speedup(record, *SERIAL, of="one-thread") for record in members))
            rows.append([label, str(len(members)), *map(format_ratio, means)])
    head = ["group", "kernels", "x best peer", "x best compiler", "x library", "1 thread x best serial"]
    return _table(head, rows)


def _kernel_table(records: dict[str, Record]) -> str:
    peers = [peer for peer in LABELS if any(peer in record["times"] for record in records.values())]
    builds = [build for build in CC if any(build in record["times"] for record in records.values())]
    head = ["kernel", "polyopt", "1 thread", *map(CC.get, builds), "x best compiler", "which"]
    head += [*(f"x {LABELS[peer]}" for peer in peers), "compile", "scratch", "of arguments"]
    rows = []
    for name, record in records.items():
        ours, single = record["times"]["polyopt"], seconds(record, "one-thread")
        figures = ["FAILED", *[""] * (len(head) - 2)]
        if not ours["error"]:
            figures = [
                format_seconds(ours["seconds"]),
                format_seconds(single) if single else "",
                *(format_ratio(beside_jit(record, build)) for build in builds),
                format_ratio(speedup(record, *COMPILERS)),
                LABELS.get(fastest(record, *COMPILERS), ""),
                *(format_ratio(speedup(record, peer)) for peer in peers),
                f"{ours['compile_seconds']:.2f} s",
                f"{ours['workspace_bytes'] / 1000:,.0f} kB",
                f"{ours['workspace_bytes'] / record['argument_bytes']:.0%}",
            ]
        rows.append([name, *figures])
    return _table(head, rows)


def _spelling_table(records: dict[str, Record]) -> str:
    cells: dict[str, list[str]] = {}
    for name, ratio in beside_best_spelling(records).items():
        computation, spelling = name.split("/")
        cells.setdefault(computation, []).append(f"{spelling} {format_ratio(ratio)}")
    width = max(map(len, cells.values()), default=0)
    rows = [[computation, *row, *[""] * (width - len(row))] for computation, row in cells.items()]
    table = _table(["computation", *[""] * width], rows)
    return table and f"polyopt's speed on each spelling, as a fraction of that on the best:\n\n{table}"


def _matmul_table(records: dict[str, Record]) -> str:
    cases = [(dtype, shape, n) for dtype in ("float32", "float64") for shape in SHAPES for n in (1, 2)]
    rows = []
    for order in (function.__name__ for function in ORDERS):
        names = [f"matmul-{order}-{dtype}-{shape}-t{n}" for dtype, shape, n in cases]
        ratios = [speedup(records[name], "numpy") if name in records else None for name in names]
        rows.append([order, *map(format_ratio, ratios), format_ratio(mean(ratios))])
    head = ["order", *(f"f{dtype[-2:]} {shape} t{n}" for dtype, shape, n in cases), "mean"]
    return f"Speed as a fraction of numpy.matmul's, on one thread (t1) and two:\n\n{_table(head, rows)}"


def _summary(records: dict[str, Record]) -> Iterator[list[str]]:
    def beside(peers: Sequence[str], *names: str) -> dict[str, float | None]:
        return {
            b.name: speedup(records[b.name], *peers) if b.name in records else None for b in select(*names)
        }

    def beside_own(other: str, *names: str) -> dict[str, float | None]:
        times = {name: seconds(records[name], "polyopt") for name in (other, *names) if name in records}
        return {name: times.get(name) and times.get(other) and times[other] / times[name] for name in names}

    spellings = {b.name: None for b in select("spellings")} | beside_best_spelling(records)
    pitfalls = {
        name: beside(peers, name)[name] if peers else spellings[name] for name, peers in PITFALLS.items()
    }
    measures = {
        "the 30, x best peer": beside(ALL_PEERS, "core"),
        "any kernel, x best compiler": beside(COMPILERS, *(group for group in GROUPS if group != "matmul")),
        "common pitfalls, x the usual alternative": pitfalls,
        "a spelling, x the best spelling": spellings,
        "other fields, x Numba at its best": beside(NUMBA, "fields"),
        "loops that data decides, x Numba at its best": beside(NUMBA, "gallery"),
        "edit distance, LCS and DTW, x Numba": beside(NUMBA, "alignment"),
        "products of 1 to 16 rows, x NumPy": beside(["numpy"], *(f"rows-{rows}" for rows in ROWS)),
        "perceptron, x NumPy": beside(["numpy"], "perceptron"),
        "Cholesky, LU and trmm, x LAPACK and BLAS": beside(["numpy"], "cholesky", "lu", "trmm"),
        "plain matmul, x NumPy": beside(["numpy"], "matmul"),
        "layers and pipelines, x PyTorch or Halide": beside(RIVALS, "layers", "pipelines"),
        "ResNet-50's and MobileNet's convolutions, x PyTorch": beside(RIVALS, "convolutions"),
        "causal attention, x PyTorch": beside(RIVALS, "causal-1024", "causal-8192"),
        "int8 product, x polyopt's float32": beside_own("linear-float32", "linear-int8"),
        "16-bit matrix times vector, x polyopt's float32": beside_own(
            "matvec-float32", "matvec-float16", "matvec-bfloat16"
        ),
        **{
            f"the output of {label}, x the JIT": {
                name: beside_jit(record, build) for name, record in records.items() if _has_c(record, build)
            }
            for build, label in CC.items()
        },
        "any kernel, x the other checkout": beside(["against"]),
    }
    for label, ratios in measures.items():
        if known := {name: ratio for name, ratio in ratios.items() if ratio}:
            worst = min(known, key=known.get)
            figures = format_ratio(mean(known.values())), f"{format_ratio(known[worst])} ({worst})"
            yield [label, f"{len(known)} of {len(ratios)}", *figures]


def _has_c(record: Record, build: str) -> bool:
    entry = record["times"].get(build, {})
    return bool(entry.get("seconds") or entry.get("error"))


def _latencies(records: dict[str, Record], call_seconds: float | None) -> Iterator[list[str]]:
    for contestant, whose in ("polyopt", ""), ("against", ", the other checkout"):
        entries = {
            name: r["times"].get(contestant, {}) for name, r in records.items() if r["group"] != "matmul"
        }
        if known := {name: e["compile_seconds"] for name, e in entries.items() if "compile_seconds" in e}:
            worst = max(known, key=known.get)
            figures = (
                format_seconds(statistics.median(known.values())),
                f"{format_seconds(known[worst])} ({worst})",
            )
            yield [f"first call, nothing cached{whose}", *figures]
    if call_seconds:
        yield ["a call on tiny arrays", format_seconds(call_seconds), ""]


def _remarks(records: dict[str, Record]) -> Iterator[str]:
    notes: dict[str, dict[str, None]] = {}
    for name, record in records.items():
        for contestant, entry in record["times"].items():
            if entry["error"]:
                yield f"- {name}: {contestant} FAILED: {entry['error']}"
            elif entry["note"] and contestant not in ("one-thread", "against"):
                notes.setdefault(entry["note"], {})[name] = None
        if "small" in record["times"]["polyopt"].get("checked_against", ""):
            notes.setdefault("no peer ran, so checked at small sizes only", {})[name] = None
    for note, names in notes.items():
        yield f"- {note}: {', '.join(names)}"
