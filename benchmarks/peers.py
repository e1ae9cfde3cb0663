"""The peers. Each gets the same loops, and may reassociate and fuse floating-point operations."""

from __future__ import annotations

import ast
import ctypes
import functools
import importlib.util
import inspect
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.c_source import c_source
from benchmarks.registry import Benchmark

PEERS = ("gcc", "polly", "numba", "numpy")
NOT_FIRED = "Polly found nothing that it could optimise"
C_FLAGS = (
    *("-O3", "-march=native", "-ffp-contract=fast", "-fno-math-errno"),
    *("-fassociative-math", "-fno-signed-zeros", "-fno-trapping-math"),
)


@dataclass(frozen=True)
class Contestant:
    """Of several with one name, the fastest counts."""

    name: str
    run: Callable[..., Any]
    note: str = ""


def contestants(peer: str, benchmark: Benchmark, args: Sequence[Any], threads: int) -> Iterator[Contestant]:
    """Each is compiled only when it is asked for."""
    if peer == "numpy":
        if benchmark.library:
            benchmark.library(*benchmark.arguments(small=True))  # it may have SciPy to import
            yield Contestant("numpy", benchmark.library)
    elif peer != "numba" and not _has_c(benchmark, args):
        return
    elif peer == "gcc":
        yield Contestant("gcc", _compile_c(["gcc"], c_source(benchmark.function, args))[0])
    elif peer == "polly":
        for extra in [], ["-mllvm", "-polly-vectorizer=stripmine"]:
            run, remarks = _compile_c(_polly_command(threads) + extra, c_source(benchmark.function, args))
            fired = "SCoP ends here." in remarks
            yield Contestant("polly", run, "".join(extra[1:]) if fired else NOT_FIRED)
    else:
        yield from _numba(benchmark, threads)


def _has_c(benchmark: Benchmark, args: Sequence[Any]) -> bool:
    try:
        c_source(benchmark.function, args)
    except NotImplementedError:
        return False
    return not benchmark.wraps


def why_absent(peer: str) -> str | None:
    if peer == "gcc":
        return None if shutil.which("gcc") else "gcc is not installed"
    if peer == "polly":
        return None if _clang_with_polly() else "no clang with Polly (Debian: clang-19 and libpolly-19-dev)"
    module = {"numba": "numba", "numpy": "scipy"}[peer]
    return None if importlib.util.find_spec(module) else f"{module} is not installed"


def version(peer: str) -> str:
    if peer in ("gcc", "polly"):
        compiler = "gcc" if peer == "gcc" else _clang_with_polly()
        return subprocess.check_output([compiler, "--version"], text=True).splitlines()[0]
    modules = {"numba": ["numba"], "numpy": ["numpy", "scipy"]}[peer]
    return ", ".join(f"{name} {importlib.import_module(name).__version__}" for name in modules)


@functools.cache
def _clang_with_polly() -> str | None:
    for name in filter(shutil.which, [*(f"clang-{n}" for n in range(24, 13, -1)), "clang"]):
        probe = [name, "-O3", "-mllvm", "-polly", "-S", "-o", "-", "-x", "c", "-"]
        if subprocess.run(probe, input=b"", capture_output=True).returncode == 0:
            return name
    return None


def _polly_command(threads: int) -> list[str]:
    # A copy loop that has become a memcpy makes Polly give up the nest round it.
    options = ["-polly", "-disable-loop-idiom-memcpy"]
    options += ["-polly-parallel", f"-polly-num-threads={threads}"] * (threads > 1)
    flags = [flag for option in options for flag in ("-mllvm", option)]
    return [_clang_with_polly(), *flags, "-Rpass-analysis=polly-scops", "-lgomp"]


def _compile_c(command: list[str], source: str) -> tuple[Callable[..., None], str]:
    """The kernel as a Python function, and what the compiler said."""
    with tempfile.TemporaryDirectory() as folder:
        path, library = Path(folder, "kernel.c"), str(Path(folder, "kernel.so"))
        path.write_text(source)
        line = [command[0], *C_FLAGS, "-shared", "-fPIC", str(path), "-o", library, *command[1:], "-lm"]
        result = subprocess.run(line, capture_output=True, text=True)
        if result.returncode:
            raise RuntimeError(result.stderr)
        kernel = ctypes.CDLL(library).kernel
    return lambda *args: kernel(*map(_c_argument, args)), result.stderr


def _c_argument(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return ctypes.c_void_p(value.ctypes.data)
    return value if isinstance(value, int) else np.ctypeslib.as_ctypes_type(np.dtype(type(value)))(value)


def _numba(benchmark: Benchmark, threads: int) -> Iterator[Contestant]:
    import numba

    def compiled(function: Callable[..., Any], parallel: bool) -> Callable[..., Any]:
        options = {"fastmath": {"reassoc", "contract", "nsz"}, "error_model": "numpy", "parallel": parallel}
        kernel = numba.njit(**options)(function)
        kernel(*benchmark.arguments(small=True))
        return kernel

    yield Contestant("numba", compiled(benchmark.function, False))
    if benchmark.group == "extras" and threads > 1:
        numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
        yield Contestant("numba-prange", compiled(_with_prange(benchmark.function, numba.prange), True))


def _with_prange(function: Callable[..., Any], prange: Any) -> Callable[..., Any]:
    module = ast.parse(inspect.getsource(function))
    (definition,) = module.body
    definition.decorator_list = []
    for loop in definition.body:
        if isinstance(loop, ast.For):
            loop.iter.func.id = "prange"
    namespace = {**function.__globals__, "prange": prange}
    exec(compile(module, inspect.getfile(function), "exec"), namespace)
    return namespace[definition.name]
