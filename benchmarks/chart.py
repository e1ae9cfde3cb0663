"""The results as a chart: polyopt's speed as a multiple of each kernel's best peer's."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from benchmarks import BENCHMARKS, CORE_GROUPS
from benchmarks.ratios import ALL_PEERS, COMPILERS, format_ratio, mean, speedup

_PANELS = {"PolyBench's computations": CORE_GROUPS, "Other fields": ("fields", "alignment")}
_SERIES = {
    "best of gcc, clang, Polly and Numba": (COMPILERS, {"edgecolor": "#E69F00", "color": "none", "s": 70}),
    "best of those and NumPy or SciPy": (ALL_PEERS, {"color": "#0050A0", "s": 24}),
}


def draw(results: dict[str, Any], path: Path) -> bool:
    """Draws the 30 and the other fields, or whatever else has a compiler's time. False if nothing has."""
    from matplotlib.figure import Figure

    timed = {
        name: r for name, r in results["benchmarks"].items() if name in BENCHMARKS and speedup(r, *COMPILERS)
    }
    if not timed:
        return False
    panels = {title: [n for n in timed if timed[n]["group"] in groups] for title, groups in _PANELS.items()}
    panels = {title: names for title, names in panels.items() if names} or {"Kernels": list(timed)}
    width = max(7, 2 + 0.3 * max(map(len, panels.values())))
    figure = Figure(figsize=(width, 0.8 + 3.6 * len(panels)), layout="constrained")
    for axes, (title, names) in zip(
        figure.subplots(len(panels), squeeze=False).flat, panels.items(), strict=True
    ):
        names.sort(key=lambda name: -speedup(timed[name], *ALL_PEERS))
        means = []
        for label, (peers, style) in _SERIES.items():
            ratios = [speedup(timed[name], *peers) for name in names]
            axes.scatter(range(len(names)), ratios, label=label, zorder=3, **style)
            means.append(format_ratio(mean(ratios)))
        axes.axhline(1, color="black", linewidth=0.8)
        axes.set_yscale("log", base=2)
        axes.yaxis.set_major_formatter("{x:g}x")
        axes.set_xticks(range(len(names)), names, rotation=60, ha="right", rotation_mode="anchor")
        axes.set_title(f"{title}: geometric mean {means[0]}, or {means[1]} with libraries", fontsize="medium")
        axes.grid(color="#e6e6e6")
        axes.spines[["top", "right"]].set_visible(False)
    figure.suptitle(f"Speed-up over the best peer: {results['machine']['cpu']}, {results['threads']} threads")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False)
    figure.savefig(path)
    return True
