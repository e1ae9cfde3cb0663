"""The results as a chart: each contestant's speed as a multiple of gcc's."""

from __future__ import annotations

import statistics
from pathlib import Path
from typing import Any

from benchmarks import BENCHMARKS, CORE_GROUPS
from benchmarks.report import LABELS, speedup

_STYLES = {
    "numba": {"color": "#999999", "marker": "s"},
    "numpy": {"color": "#009E73", "marker": "^"},
    "polly": {"color": "#E69F00", "marker": "D"},
    "polyopt": {"color": "#0050A0", "marker": "o", "s": 55},
}


def draw(results: dict[str, Any], path: Path) -> bool:
    """Draws the 30, or whatever else has a time for gcc. False if nothing has."""
    from matplotlib.figure import Figure

    timed = {name: r for name, r in results["benchmarks"].items() if name in BENCHMARKS and speedup(r, "gcc")}
    records = {name: record for name, record in timed.items() if record["group"] in CORE_GROUPS} or timed
    if not records:
        return False
    names = sorted(records, key=lambda name: -speedup(records[name], "gcc"))
    figure = Figure(figsize=(max(7, 2 + 0.3 * len(names)), 4.6), layout="constrained")
    axes = figure.subplots()
    for contestant, style in _STYLES.items():
        ratios = {n: speedup(records[name], "gcc", of=contestant) for n, name in enumerate(names)}
        known = {n: ratio for n, ratio in ratios.items() if ratio}
        if known:
            label = LABELS.get(contestant, contestant)
            if len(known) == len(names):
                label += f" (geometric mean {statistics.geometric_mean(known.values()):.1f})"
            axes.scatter(list(known), list(known.values()), label=label, zorder=3, **{"s": 24} | style)
    axes.axhline(1, color="black", linewidth=0.8)
    axes.set_yscale("log")
    axes.yaxis.set_major_formatter("{x:g}x")
    axes.set_xticks(range(len(names)), names, rotation=60, ha="right", rotation_mode="anchor")
    axes.set_title(f"Speed-up over gcc -O3: {results['machine']['cpu']}, {results['threads']} threads")
    axes.grid(color="#e6e6e6")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(reverse=True, loc="outside lower center", ncols=4 if len(names) > 20 else 2, frameon=False)
    figure.savefig(path)
    return True
