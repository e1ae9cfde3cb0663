"""Plain loop nests, timed under polyopt and its peers. Run `python -m benchmarks --help`.

from benchmarks import BENCHMARKS
gemm = BENCHMARKS["gemm"]
gemm.compile()(*gemm.arguments(small=True))
"""

from benchmarks.kernels import (
    alignment,
    blas,
    convolutions,
    extras,
    fields,
    gallery,
    idioms,
    layers,
    matmul,
    paths,
    pipelines,
    shapes,
    solvers,
    spellings,
    statistics,
    stencils,
    variants,
)
from benchmarks.registry import Benchmark, collect

BENCHMARKS: dict[str, Benchmark] = collect(
    *(blas, solvers, statistics, paths, stencils),
    *(extras, variants, spellings, shapes, fields, alignment, idioms, gallery),
    *(layers, pipelines, convolutions, matmul),
)
CORE_GROUPS = ("blas", "solvers", "statistics", "paths", "stencils")  # the 30 that PolyBench names
GROUPS = tuple(dict.fromkeys(benchmark.group for benchmark in BENCHMARKS.values()))


def select(*names: str) -> list[Benchmark]:
    """The benchmarks with these names or in these groups, or all. "core" is the 30. Raises KeyError."""
    chosen: dict[str, Benchmark] = {}
    for name in names or GROUPS:
        groups = CORE_GROUPS if name == "core" else (name,)
        found = {b.name: b for b in BENCHMARKS.values() if b.name == name or b.group in groups}
        if not found:
            raise KeyError(name)
        chosen |= found
    return list(chosen.values())
