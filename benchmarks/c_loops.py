"""Ordinary C loops beside gcc and clang, in cache and out of it: `python -m benchmarks.c_loops [NAME ...]`.

The compilers get `-ffast-math`. Each build runs in a process of its own, and is called from a loop in C.
"""

from __future__ import annotations

import ctypes
import functools
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import polyopt as po
from benchmarks import peers
from benchmarks.c_source import c_type
from benchmarks.isolation import in_child
from benchmarks.ratios import format_ratio
from benchmarks.timing import difference
from polyopt.tools.timing import format_seconds, wait_until_idle

SOURCE = Path(__file__).parent / "kernels" / "loops.c"
SIZES = {"in cache": 2**14, "out of cache": 2**24}  # elements
FLAGS = ("-O3", "-march=native", "-ffast-math")
THREADS, SECONDS = 2, 0.08
BODY = np.dtype([(member, "float64") for member in ("x", "y", "vx", "vy")])
Inputs = Callable[[int, np.random.Generator], tuple[Any, ...]]


def floats(rng: np.random.Generator, *shape: int) -> np.ndarray:
    return rng.random(shape, np.float32) - np.float32(0.25)


def _sparse_rows(n: int, rng: np.random.Generator) -> tuple[Any, ...]:
    rows = n // 16
    start = np.append(0, rng.integers(4, 29, rows).cumsum()).astype(np.int32)
    column = rng.integers(0, rows, start[-1], np.int32)
    return rows, start, column, rng.random(start[-1]), rng.random(rows), np.zeros(rows)


INPUTS: dict[str, Inputs] = {
    "drift": lambda n, rng: (n // 4, rng.random(n).view(BODY), np.float64(0.01)),
    "darken": lambda n, rng: (
        {"width": 512, "height": n // 128, "pixels": rng.integers(0, 256, 4 * n, np.uint8)},
    ),
    "gain": lambda n, rng: (np.uint64(n), floats(rng, n), floats(rng, n), np.float32(3)),
    "reverse": lambda n, rng: (n, np.arange(n, dtype=np.int32)),
    "clear_every": lambda n, rng: (n, 3, rng.random(n)),
    "sparse_rows": _sparse_rows,
    "turn": lambda n, rng: (n // 2, rng.random(n).view(np.complex128), np.complex128(0.6 + 0.8j)),
    "by_code": lambda n, rng: (n, rng.integers(0, 3, n, np.int32), floats(rng, n)),
    "skip_ahead": lambda n, rng: (n, floats(rng, n)),
    "flatten": lambda n, rng: (n // 128, 128, floats(rng, n // 128, 128), floats(rng, n)),
    "slopes": lambda n, rng: (n, floats(rng, n), floats(rng, n)),
    "two_steps": lambda n, rng: (n, floats(rng, n), floats(rng, n + 1), floats(rng, n)),
    "last_negative": lambda n, rng: (n, np.where(np.arange(n) % (n // 3) == 5, -1, 1).astype(np.float32)),
}


def _in_c(value: Any) -> str:
    """An argument as a C expression. The addresses of arrays are taken in turn from `next`."""
    if isinstance(value, np.ndarray):
        return "(void *)*next++"
    if isinstance(value, dict):
        members = "".join(f"__typeof__({_in_c(each)}) {name}; " for name, each in value.items())
        return f"(void *)&(struct {{ {members}}}){{{', '.join(map(_in_c, value.values()))}}}"
    if isinstance(value, np.complex128):
        return f"__builtin_complex({value.real:.17e}, {value.imag:.17e})"
    return str(value) if isinstance(value, int) else f"({c_type(value.dtype)}){value.item()!r}"


def _arrays(args: Sequence[Any]) -> list[np.ndarray]:
    leaves = (leaf for arg in args for leaf in (arg.values() if isinstance(arg, dict) else [arg]))
    return [leaf for leaf in leaves if isinstance(leaf, np.ndarray)]


def _repeater(command: list[str], text: str, name: str, args: Sequence[Any]) -> Callable[[int], Any]:
    """Calls the function so many times, through a pointer that hides its arguments from the compiler."""
    declarations = "".join(f"__auto_type a{n} = {_in_c(arg)}; " for n, arg in enumerate(args))
    call = f"function({', '.join(f'a{n}' for n in range(len(args)))})"
    returns = f"void {name}(" not in text
    caller = f"""
#include <stdint.h>
double repeat(long times, void **next) {{
    __typeof__({name}) *volatile function = {name};
    double result = 0;
    {declarations}
    while (times--) {"result = " * returns}{call};
    return result;
}}"""
    library, _ = peers.compile_c(command, text + caller)
    library.repeat.restype = ctypes.c_double
    if hasattr(library, "omp_set_num_threads"):
        library.omp_set_num_threads(THREADS)
    addresses = (ctypes.c_void_p * 16)(*(array.ctypes.data for array in _arrays(args)))
    return lambda times: library.repeat(ctypes.c_long(times), addresses)


def _jit(path: Path, name: str, args: Sequence[Any]) -> Callable[[int], Any]:
    compiled = po.compile(po.from_c(path, name), threads=THREADS)

    def repeat(times: int) -> Any:
        for _ in range(times):
            result = compiled(*args)
        return result

    return repeat


def _timed(
    build: Callable[[Sequence[Any]], Callable[[int], Any]], args: Sequence[Any]
) -> tuple[float, list[Any]]:
    """The best time of a call, and a sample of what the first call left."""
    repeat, arrays = build(args), _arrays(args)
    result = np.array([repeat(1) or 0.0], np.float64)
    flat = (each.view(each.dtype[0]) if each.dtype.names else each.ravel() for each in arrays)
    left = [result, *(each[:: len(each) >> 16 | 1].copy() for each in flat)]
    wait_until_idle()
    best, times, runs, deadline = np.inf, 1, 0, time.perf_counter() + SECONDS
    while runs < 4 or time.perf_counter() < deadline:
        start = time.perf_counter()
        repeat(times)
        best, runs = min(best, (time.perf_counter() - start) / times), runs + 1
        times = int(1e-3 / best) + 1
    return best, left


def measure(path: Path, name: str, args: Sequence[Any]) -> list[str]:
    """The better compiler's time, and how many times faster than that each of ours is."""
    text = path.read_text(encoding="utf-8")
    rewritten, _ = peers.rewritten(text, THREADS, name)
    compilers = list(filter(None, map(peers.compiler, ("gcc", "clang"))))

    def timed(build: Callable[..., Any], *given: Any) -> tuple[float, list[Any]]:
        return in_child(lambda: _timed(functools.partial(build, *given), args))

    best, expected = min(
        (timed(_repeater, [each, *FLAGS], text, name) for each in compilers), key=lambda run: run[0]
    )
    builds = [
        (_jit, path, name),
        *((_repeater, [each, *peers.CC_FLAGS], rewritten, name) for each in compilers),
    ]
    cells = [format_seconds(best)]
    for build in builds:
        try:
            seconds, left = timed(*build)
            cells.append("WRONG" if difference(left, expected) else format_ratio(best / seconds))
        except po.Error:
            cells.append("refused")
    return cells


def main(names: Sequence[str], path: Path = SOURCE, inputs: Mapping[str, Inputs] = INPUTS) -> int:
    ours = ["JIT", *(f"cc, {each}" for each in ("gcc", "clang") if peers.compiler(each))]
    head = [cell for size in SIZES for cell in (size, *ours)]
    print(f"| function | {' | '.join(head)} |\n|---{'|--:' * len(head)}|")
    is_right = True
    for name in names or inputs:
        cells = [
            cell
            for n in SIZES.values()
            for cell in measure(path, name, inputs[name](n, np.random.default_rng(0)))
        ]
        is_right &= not {"WRONG", "refused"}.intersection(cells)
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
    return int(not is_right)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
