"""Tile size against speed, for a transposition and a matrix product. It writes a figure and CSV files.

python examples/experiments/tile_sizes.py [--quick] [-o tile_sizes.png]
"""

import argparse
import math
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import polyopt as po


@po.kernel
def transpose(A, B):
    m, n = A.shape
    for i in range(m):
        for j in range(n):
            B[j, i] = A[i, j]


@po.kernel
def matmul(A, B, C):
    m, depth = A.shape
    n = B.shape[1]
    for i in range(m):
        for k in range(depth):
            for j in range(n):
                C[i, j] += A[i, k] * B[k, j]


def tiled_transpose(s, tile):
    return s.tile({"i": tile, "j": tile})


def tiled_matmul(s, tile):
    """Inside each tile, 4 x 8 elements of C at a time stay in registers."""
    s = s.tile({"i": tile, "k": tile, "j": tile}).tile({"i_inner": 4, "j_inner": 8})
    return s.reorder("k_inner", "i_inner_inner").unroll("i_inner_inner").vectorize("j_inner_inner", 8)


def sweep(program, tiled, size, tiles):
    s = po.Schedule(program)
    return po.tune(
        program,
        sizes=size,
        threads=1,
        budget=math.inf,
        space=lambda tile: tiled(s, tile),
        grid={"tile": tiles},
    )


def draw(axes, result, work, unit):
    trials = [trial for trial in result.trials if trial.status == "ok"]
    tiles = [trial.parameters["tile"] for trial in trials]
    axes.plot(tiles, [work / trial.seconds / 1e9 for trial in trials], "o-", label="square tiles")
    axes.axhline(work / result.auto_seconds / 1e9, color="0.4", linestyle="--", label="po.auto")
    axes.set_xscale("log", base=2)
    axes.set_xticks(tiles, map(str, tiles))
    title = f"{result.schedule.program.name}, n = {result.sizes['n']}, float64, one thread"
    axes.set(title=title, xlabel="tile size", ylabel=unit, ylim=(0, 1.1 * axes.get_ylim()[1]))
    axes.grid(alpha=0.3)
    axes.legend()


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--quick", action="store_true", help="small arrays and few tile sizes")
    parser.add_argument("-o", dest="output", type=Path, default=Path("tile_sizes.png"))
    options = parser.parse_args(argv)
    tiles = [8, 32] if options.quick else [8, 16, 32, 64, 128, 256, 512, 1024]
    wide, deep = (128, 64) if options.quick else (3000, 1000)
    matrix = np.zeros((2, 2))
    studies = [
        (transpose.program(matrix, matrix), tiled_transpose, wide, 16 * wide**2, "GB/s"),
        (matmul.program(matrix, matrix, matrix), tiled_matmul, deep, 2 * deep**3, "GFLOP/s"),
    ]
    figure = Figure(figsize=(10, 3.8), layout="constrained")
    for axes, (program, tiled, size, work, unit) in zip(figure.subplots(1, 2), studies, strict=True):
        result = sweep(program, tiled, size, tiles)
        result.to_csv(options.output.with_name(f"{options.output.stem}_{program.name}.csv"))
        draw(axes, result, work, unit)
    figure.savefig(options.output, dpi=130)
    print(f"wrote {options.output}")


if __name__ == "__main__":
    main()
