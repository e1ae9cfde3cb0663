"""How compile time and memory grow: `python -m benchmarks.scaling [SHAPE ...] [SIZE ...]`."""

from __future__ import annotations

import importlib.util
import multiprocessing
import os
import resource
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np

import polyopt as po


def _function(lines: Iterable[str], parameters: str = "A, B") -> str:
    return f"def f({parameters}):\n    n = len(A)\n" + "".join(f"    {line}\n" for line in lines)


def nests(count: int) -> str:
    """A chain of stencils, each in a nest of its own."""
    loop = "for i in range(1, n - 1):\n        for j in range(n): "
    loop += "{0}[i, j] = {1}[i - 1, j] + {2} * {1}[i + 1, j]"
    return _function(loop.format("AB"[k % 2], "BA"[k % 2], 1 / (k + 2)) for k in range(count))


def one_array(count: int) -> str:
    """One loop, in which every statement depends on every other."""
    body = (f"    A[0, i + {k % 7}] += A[0, i + {k % 5}] * {1 / (k + 2)}" for k in range(count))
    return _function(["for i in range(n - 7):", *body])


def many_arrays(count: int) -> str:
    """One loop, in which each statement fills a temporary from the one before."""
    arrays = [f"T{k} = np.empty(n)" for k in range(count - 1)]
    places = ["A[0, i]", *(f"T{k}[i]" for k in range(count - 1)), "B[0, i]"]
    body = (f"    {places[k + 1]} = {places[k]} * 0.5 + {k}" for k in range(count))
    return _function([*arrays, "for i in range(n):", *body])


def _in_two_loops(lines: Iterable[str]) -> str:
    return _function(["for i in range(n):", "    for j in range(n):", *(f"        {line}" for line in lines)])


def time_loop(count: int) -> str:
    """The same stencils as `nests`, at each of some steps."""
    updates = (
        f"    {'AB'[k % 2]}[1:-1] = {'BA'[k % 2]}[:-2] + {1 / (k + 2)} * {'BA'[k % 2]}[2:]"
        for k in range(count)
    )
    return _function(["for t in range(n):", *updates])


def temporaries(count: int) -> str:
    """A chain of nests, each of which fills a temporary from the one before."""
    arrays = [f"T{k} = np.empty((n, n))" for k in range(count - 1)]
    names = ["A", *(f"T{k}" for k in range(count - 1)), "B"]
    loop = "for i in range(n):\n        for j in range(n): {}[i, j] = {}[i, j] * 0.5 + {}"
    return _function([*arrays, *(loop.format(names[k + 1], names[k], k) for k in range(count))])


def one_element(count: int) -> str:
    return _in_two_loops(f"B[i, j] = B[i, j] * A[i, j] + {k}" for k in range(count))


def sums(count: int) -> str:
    return _in_two_loops(f"B[i, 0] += A[i, j] * {k + 2}" for k in range(count))


def scalars(count: int) -> str:
    steps = (f"x{k + 1} = x{k} * x{k // 2} + {k}" for k in range(count - 2))
    return _in_two_loops(["x0 = A[i, j]", *steps, f"B[i, j] = x{count - 2}"])


def _elifs(count: int, test: str) -> str:
    return _in_two_loops(
        f"{'el' * (k > 0)}if {test.format(k)}: B[i, j] = A[i, j] * {k}" for k in range(count)
    )


def elifs_on_data(count: int) -> str:
    return _elifs(count, "A[i, j] < {}")


def elifs_on_index(count: int) -> str:
    return _elifs(count, "j == {}")


def elifs_on_remainder(count: int) -> str:
    return _elifs(count, "j % 64 == {}")


SHAPES: dict[str, Callable[[int], str]] = {
    shape.__name__: shape
    for shape in (
        *(nests, time_loop, temporaries, one_array, many_arrays, one_element, sums, scalars),
        *(elifs_on_data, elifs_on_index, elifs_on_remainder),
    )
}


def load(source: str, folder: Path) -> Callable[..., object]:
    """The function `f` of some source, which a kernel must be able to read from a file."""
    path = folder / "generated.py"
    path.write_text(f"import numpy as np\n{source}")
    spec = importlib.util.spec_from_file_location("generated", path)
    assert spec is not None and spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    function: Callable[..., object] = module.f
    return function


def _seconds() -> float:
    """Of CPU, with those of the child process in which LLVM takes a large module."""
    return sum(os.times()[:4])


def measure(shape: str, count: int) -> str:
    """A row of the table: CPU seconds for each stage, and how far the peak of memory rose."""
    os.environ["POLYOPT_CACHE_BYTES"] = "0"
    arguments = np.ones((9, 9)), np.ones((9, 9))
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(record=True) as fallbacks:
        warnings.simplefilter("always")
        po.kernel(load(nests(1), Path(folder)))(*arguments)  # the imports are not part of it
        function = load(SHAPES[shape](count), Path(folder))
        peak, start = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, _seconds()
        program = po.kernel(function).program(*arguments)
        read = _seconds()
        schedule = po.auto(program)
        optimised = _seconds()
        po.compile(schedule)
        end = _seconds()
    megabytes = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - peak) / 1024
    seconds = " | ".join(f"{t:.2f}" for t in (read - start, optimised - read, end - optimised, end - start))
    return f"| {shape} | {count} | {seconds} | {megabytes:.0f} | {'yes' if fallbacks else 'no'} |"


def main(words: list[str]) -> None:
    counts = [int(word) for word in words if word.isdecimal()] or [10, 100]
    print("| shape | statements | read | `auto` | compile | in all | MB | fell back |\n" + "|---" * 8 + "|")
    for shape in [word for word in words if not word.isdecimal()] or SHAPES:
        for count in counts:
            with multiprocessing.get_context("spawn").Pool(1) as fresh:
                print(fresh.apply(measure, (shape, count)), flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
