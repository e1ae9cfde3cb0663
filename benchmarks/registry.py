"""What a benchmark is: a function, its inputs at full and at small sizes, and the library call to beat."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np

import polyopt as po


class Data:
    """Seeded inputs of one type."""

    def __init__(self, dtype: str) -> None:
        self.dtype = np.dtype(dtype)
        self.rng = np.random.default_rng(0)

    def positive(self, *shape: int) -> np.ndarray:
        """Sums of these never cancel, so that a missing term shows."""
        if self.dtype.kind != "f":
            return self.rng.integers(1, 100, shape, self.dtype)
        return self.rng.random(shape, self.dtype) + 0.5

    def signed(self, *shape: int) -> np.ndarray:
        return 2 * (self.positive(*shape) - 1)

    def dominant(self, n: int) -> np.ndarray:
        """A matrix whose diagonal outweighs its rows and columns, so that it needs no pivoting."""
        return self.positive(n, n) + 2 * n * np.eye(n, dtype=self.dtype)

    def bytes(self, *shape: int) -> np.ndarray:
        return self.rng.integers(0, 256, shape, np.uint8)

    def letters(self, *shape: int) -> np.ndarray:
        """Of an alphabet of four."""
        return self.rng.integers(0, 4, shape, np.uint8)

    def zeros(self, *shape: int) -> np.ndarray:
        return np.zeros(shape, self.dtype)


@dataclass(frozen=True)
class Benchmark:
    """`function` is plain Python. `inputs(data, **sizes)` makes its arguments."""

    name: str
    group: str
    function: Callable[..., Any]
    inputs: Callable[..., tuple[Any, ...]]
    sizes: Mapping[str, tuple[int, int]]  # full, and small enough for plain Python
    dtype: str = "float64"
    library: Callable[..., Any] | None = None  # the same with NumPy or SciPy, on the same arguments
    library_returns: bool = False  # it returns a tuple in place of writing the last arguments
    # These get the module and the arguments, and give a call that takes none. PyTorch's returns the output.
    torch: Callable[..., Callable[[], Any]] | None = None
    halide: Callable[..., Callable[[], None]] | None = None
    # If given, polyopt runs this compute definition and not the loops. The last arguments are its outputs.
    definition: Callable[[], Any] | None = None
    wraps: bool = False  # it has negative subscripts, which C lacks
    # If results may differ by more than rounding, only their mean magnitudes are compared, to this fraction.
    slack: float = 0.0
    levels: int = 0  # by how much a pixel may differ, because it is rounded from a float
    draws: bool = False  # it draws random numbers, which differ from those of plain Python
    threads: int | None = None  # if it is to run on just so many

    @property
    def has_rival(self) -> bool:
        """Whether its peer is PyTorch or Halide, and no compiler of its own loops."""
        return bool(self.torch or self.halide)

    def arguments(self, small: bool = False, **sizes: int) -> tuple[Any, ...]:
        """New arguments, the same each time."""
        return self.inputs(Data(self.dtype), **{name: n[small] for name, n in self.sizes.items()} | sizes)

    def loops(self) -> Any:
        """The Program of `function`."""
        return po.kernel(self.function).program(*self.arguments(small=True))

    def program(self) -> Any:
        """The Program that polyopt runs."""
        return self.definition() if self.definition else self.loops()

    def compile(self, threads: int | None = None, schedule: Any = None) -> Callable[..., Any]:
        """polyopt's code, under `auto` or a Schedule of `program()`, to be called on `arguments()`."""
        if self.definition is None and schedule is None:
            return po.kernel(threads=threads)(self.function)
        compiled = po.compile(self.program() if schedule is None else schedule, threads=threads)
        if self.definition is None:
            return compiled
        return _WithOutputs(compiled, len(self.program().results))


class _WithOutputs:
    """A compiled compute definition that takes its outputs as its last arguments."""

    def __init__(self, compiled: Any, outputs: int) -> None:
        self._compiled, self._inputs = compiled, slice(-outputs)
        self._outputs = -1 if outputs == 1 else slice(-outputs, None)

    def __call__(self, *args: Any) -> None:
        self._compiled(*args[self._inputs], out=args[self._outputs])

    def workspace_bytes(self, *args: Any) -> int:
        return self._compiled.workspace_bytes(*args[self._inputs])


def benchmark(inputs: Callable[..., Any], name: str = "", **options: Any) -> Callable[[Any], Any]:
    """Mark a function as a benchmark, once or several times. An option that is a pair is a size."""
    sizes = {key: value for key, value in options.items() if isinstance(value, tuple)}
    rest = {key: value for key, value in options.items() if key not in sizes}

    def mark(function: Any) -> Any:
        group = function.__module__.rpartition(".")[2]
        entry = Benchmark(name or function.__name__, group, function, inputs, sizes, **rest)
        function.benchmarks = [entry, *getattr(function, "benchmarks", ())]
        return function

    return mark


def collect(*modules: ModuleType) -> dict[str, Benchmark]:
    """The benchmarks of the marked functions, and those in each module's list `MORE`."""
    found: list[Benchmark] = []
    for module in modules:
        found += [entry for value in vars(module).values() for entry in getattr(value, "benchmarks", ())]
        found += getattr(module, "MORE", ())
    named = {entry.name: entry for entry in found}
    if clashes := [entry.name for entry in found if named[entry.name] is not entry]:
        raise ValueError(f"two benchmarks are named {clashes[0]}")
    return named
