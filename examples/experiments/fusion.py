"""Fusion strategies compared on a two-stage blur: time against scratch memory. It writes a figure and CSV.

python examples/experiments/fusion.py [--quick] [-o fusion.png]
"""

import argparse
import math
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import polyopt as po

m, n = po.sizes("m n")
image = po.placeholder((m + 2, n + 2), "float32", name="image")
H = po.compute((m + 2, n), lambda i, j: image[i, j] + image[i, j + 1] + image[i, j + 2], name="H")
V = po.compute((m, n), lambda i, j: (H[i, j] + H[i + 1, j] + H[i + 2, j]) / 9, name="V")
blur = po.program([image], [V], name="blur")

VECTORS = '.vectorize("H.j").vectorize("V.j")'
STRATEGIES = {
    "two passes": VECTORS,
    "strips of 32 rows": 'split("V.i", 32).compute_at("H", "i_outer")' + VECTORS,
    "rolling rows": 'shift("V.i", 2).fuse("H.i", "V.i")' + VECTORS,
    "rows recomputed": 'compute_at("H", "V.i")' + VECTORS,
    "inlined": 'inline("H").vectorize("j")',
}


def schedule(strategy):
    return po.Schedule(blur).apply(STRATEGIES[strategy])


def draw(rows, size, output):
    names, milliseconds, scratch = zip(*rows, strict=True)
    colours = ["0.55" if name == "po.auto" else "C0" for name in names]
    figure = Figure(figsize=(10, 3.4), layout="constrained")
    figure.suptitle(f"A 3 x 3 blur in two stages, {size} x {size}, float32, one thread")
    left, right = figure.subplots(1, 2, sharey=True)
    left.bar_label(left.barh(names, milliseconds, color=colours), fmt="%.3g", padding=3)
    left.set(xlabel="milliseconds", xlim=(0, 1.15 * max(milliseconds)))
    left.invert_yaxis()
    right.bar_label(right.barh(names, scratch, color=colours), fmt="{:,.0f}", padding=3)
    right.set_xscale("symlog")
    right.set(xlabel="scratch memory, KiB", xlim=(0, 10 * max(scratch)))
    figure.savefig(output, dpi=130)


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--quick", action="store_true", help="a small image and two strategies")
    parser.add_argument("-o", dest="output", type=Path, default=Path("fusion.png"))
    options = parser.parse_args(argv)
    size = 100 if options.quick else 3000
    strategies = ["two passes", "rolling rows"] if options.quick else list(STRATEGIES)
    data = np.random.default_rng(0).random((size + 2, size + 2), np.float32)
    result = po.tune(blur, data, threads=1, budget=math.inf, space=schedule, grid={"strategy": strategies})
    result.to_csv(options.output.with_suffix(".csv"))

    def row(name, seconds, s):
        return name, 1000 * seconds, po.compile(s, threads=1).workspace_bytes(data) / 1024

    timed = {trial.parameters["strategy"]: trial.seconds for trial in result.trials if trial.status == "ok"}
    rows = [row(name, seconds, schedule(name)) for name, seconds in timed.items()]
    draw([*rows, row("po.auto", result.auto_seconds, po.auto(blur))], size, options.output)
    print(f"wrote {options.output}")


if __name__ == "__main__":
    main()
