"""The peers. Each gets the same loops, and may reassociate and fuse floating-point operations.

What they compile is kept on disk, under a digest of all that went into it.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import hashlib
import importlib.metadata
import importlib.util
import io
import os
import platform
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.c_source import c_source
from benchmarks.halide_pipelines import Stages
from benchmarks.numba_source import is_marked, numba_source
from benchmarks.registry import Benchmark
from polyopt.cli.main import main as command_line
from polyopt.runtime import cache
from polyopt.target import Target

PEERS = ("gcc", "clang", "polly", "numba", "numpy", "torch", "halide", "cc")
NOT_FIRED = "Polly found nothing that it could optimise"
C_FLAGS = (
    *("-O3", "-march=native", "-ffp-contract=fast", "-fno-math-errno"),
    *("-fassociative-math", "-fno-signed-zeros", "-fno-trapping-math"),
)
CC_FLAGS = ("-O3", "-march=native", "-fopenmp")  # for the output of `polyopt cc`
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # from malloc.h
CACHE = Path(__file__).parent / "results" / "peers"


@dataclass(frozen=True)
class Contestant:
    """Of several with one name, the fastest counts."""

    name: str
    run: Callable[..., Any]
    note: str = ""
    binds: bool = False  # `run` takes the arguments, and gives the call that is to be timed

    def bound_to(self, args: Sequence[Any]) -> Callable[..., Any]:
        """The call to make on just these arguments."""
        if not self.binds:
            return self.run
        call = self.run(*args)
        return lambda *_: call()


class Refused(Exception):
    """A peer cannot take a kernel."""


def recipes(
    peer: str, benchmark: Benchmark, args: Sequence[Any], threads: int
) -> list[tuple[str, Callable[[], Contestant]]]:
    """The name of each way to run a peer, and a function that compiles it or raises Refused."""
    if peer == "numpy":
        return [(peer, functools.partial(_library, benchmark))] if benchmark.library else []
    if peer in ("torch", "halide"):
        rival, bind = (benchmark.torch, _torch) if peer == "torch" else (benchmark.halide, _halide)
        contestant = Contestant(peer, functools.partial(bind, rival, threads), binds=True)
        return [(peer, lambda: contestant)] if rival else []
    if benchmark.group == "matmul" or benchmark.has_rival:
        return []
    if peer == "numba":
        names = ["numba-prange"] * (threads > 1 and is_marked(benchmark.function)) + ["numba"]
        found = [(name, functools.partial(_numba, name, benchmark, threads)) for name in names]
        # In code full of branches, fastmath can lose.
        plain = (peer, functools.partial(_numba, peer, benchmark, threads, fastmath=False))
        return found + [plain] * (benchmark.group == "gallery")
    if benchmark.group == "gallery":
        return []
    if peer == "cc":
        compilers = {f"cc-{name}": compiler(name) for name in ("gcc", "clang") if compiler(name)}
        return [
            (name, functools.partial(_cc, name, each, benchmark, args, threads))
            for name, each in compilers.items()
        ]
    if peer == "polly":
        extras = [], ["-mllvm", "-polly-vectorizer=stripmine"]
        return [(peer, functools.partial(_polly, benchmark, args, threads, extra)) for extra in extras]
    return [(peer, functools.partial(_plain_c, peer, benchmark, args))]


def contestants(peer: str, benchmark: Benchmark, args: Sequence[Any], threads: int) -> Iterator[Contestant]:
    """Those that take the kernel. Each is compiled only when it is asked for."""
    for _, build in recipes(peer, benchmark, args, threads):
        try:
            yield build()
        except Refused:
            continue


def why_absent(peer: str) -> str | None:
    if peer in ("gcc", "clang"):
        return None if compiler(peer) else f"{peer} is not installed"
    if peer == "cc":
        return None if compiler("gcc") or compiler("clang") else "no C compiler is installed"
    if peer == "polly":
        return None if compiler(peer) else "no clang with Polly (Debian: clang-19 and libpolly-19-dev)"
    module = "scipy" if peer == "numpy" else peer
    return None if importlib.util.find_spec(module) else f"{module} is not installed"


def load(peer: str) -> None:
    """Does once what each forked process would otherwise repeat. It starts no threads of OpenMP."""
    version(peer)
    if peer in ("torch", "halide"):
        importlib.import_module(peer)
    if peer in ("numba", "numpy") and importlib.util.find_spec("scipy"):
        import scipy.linalg  # noqa: F401  (it has a BLAS of its own, which must be loaded to be limited)
    if peer == "numba":
        import numba

        numba.njit(lambda x: x + 1)(1)


def version(peer: str) -> str:
    if peer in ("gcc", "clang", "polly"):
        return _compiler_version(compiler(peer))
    if peer == "cc":
        return ", ".join(map(_compiler_version, filter(None, map(compiler, ("gcc", "clang")))))
    modules = ["numpy", "scipy"] if peer == "numpy" else [peer]
    return ", ".join(f"{name} {importlib.metadata.version(name)}" for name in modules)


@functools.cache
def _compiler_version(command: str) -> str:
    return subprocess.check_output([command, "--version"], text=True).splitlines()[0]


@functools.cache
def compiler(peer: str) -> str | None:
    names = ["gcc"] if peer == "gcc" else [*(f"clang-{n}" for n in range(24, 13, -1)), "clang"]
    for name in filter(shutil.which, names):
        probe = [name, "-O3", "-mllvm", "-polly", "-S", "-o", "-", "-x", "c", "-"]
        if peer != "polly" or subprocess.run(probe, input=b"", capture_output=True).returncode == 0:
            return name
    return None


def _cached(suffix: str, *inputs: Any) -> Path:
    CACHE.mkdir(parents=True, exist_ok=True)
    return CACHE / f"peer_{hashlib.sha256(repr(inputs).encode()).hexdigest()[:20]}{suffix}"


def _write(path: Path, text: str) -> None:
    """Other processes see all of the file or none."""
    partial = path.with_suffix(f".{os.getpid()}.partial")
    partial.write_text(text, encoding="utf-8")
    partial.replace(path)


def _library(benchmark: Benchmark) -> Contestant:
    benchmark.library(*benchmark.arguments(small=True))  # it may have SciPy to import
    return Contestant("numpy", benchmark.library)


def _torch(rival: Callable[..., Any], threads: int, *args: np.ndarray) -> Callable[[], Any]:
    import torch

    torch.set_num_threads(threads)
    if platform.libc_ver()[0] == "glibc":
        # polyopt is given its output, so PyTorch shall not pay for page faults in the one that it allocates.
        ctypes.CDLL(None).mallopt(_M_MMAP_MAX, 0)
        ctypes.CDLL(None).mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
    tensors = (torch.from_numpy(a.view(np.uint8)).view(getattr(torch, a.dtype.name)) for a in args)
    return rival(torch, *tensors)


def _halide(rival: Callable[..., Any], threads: int, *args: np.ndarray) -> Callable[[], None]:
    import halide

    os.environ["HL_NUM_THREADS"] = str(threads)
    return rival(Stages(halide), *args)


def _polly(benchmark: Benchmark, args: Sequence[Any], threads: int, extra: list[str]) -> Contestant:
    # A copy loop that has become a memcpy makes Polly give up the nest round it.
    options = ["-polly", "-disable-loop-idiom-memcpy"]
    options += ["-polly-parallel", f"-polly-num-threads={threads}"] * (threads > 1)
    flags = [flag for option in options for flag in ("-mllvm", option)]
    command = [compiler("polly"), *C_FLAGS, *flags, *extra, "-Rpass-analysis=polly-scops", "-lgomp"]
    library, remarks = compile_c(command, _source(benchmark, args))
    return Contestant(
        "polly", _kernel(library), "".join(extra[1:]) if "SCoP ends here." in remarks else NOT_FIRED
    )


def _plain_c(peer: str, benchmark: Benchmark, args: Sequence[Any]) -> Contestant:
    library, _ = compile_c([compiler(peer), *C_FLAGS], _source(benchmark, args))
    return Contestant(peer, _kernel(library))


def _cc(name: str, command: str, benchmark: Benchmark, args: Sequence[Any], threads: int) -> Contestant:
    """What `polyopt cc` makes of the C that the other compilers get."""
    text, note = rewritten(_source(benchmark, args), threads)
    library, _ = compile_c([command, *CC_FLAGS], text)
    if hasattr(library, "omp_set_num_threads"):
        library.omp_set_num_threads(threads)
    return Contestant(name, _kernel(library), note)


def rewritten(source: str, threads: int, function: str = "kernel") -> tuple[str, str]:
    """The output of `polyopt cc` and its first note. A refused function stays as it is written."""
    key = f"cc {threads} {function} {Target()} {source}"
    return cache.cached(key, functools.partial(_run_cc, source, threads, function))


def _run_cc(source: str, threads: int, function: str) -> tuple[str, str]:
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stderr(io.StringIO()) as said:
        given, output = Path(folder, "kernel.c"), Path(folder, "output.c")
        given.write_text(source, encoding="utf-8")
        command_line(["cc", f"{given}:{function}", "-o", str(output), "--threads", str(threads)])
        text = output.read_text(encoding="utf-8") if output.exists() else source
    return text, said.getvalue().replace(folder + os.sep, "").partition("\n")[0]


def _source(benchmark: Benchmark, args: Sequence[Any]) -> str:
    if benchmark.wraps:
        raise Refused("no C for negative subscripts")
    try:
        return c_source(benchmark.function, args)
    except NotImplementedError:
        raise Refused("no C for NumPy statements") from None


def compile_c(command: list[str], source: str) -> tuple[ctypes.CDLL, str]:
    """The shared library, and what the compiler said."""
    remarks = _cached(".txt", source, command, _compiler_version(command[0]), Target())
    library = remarks.with_suffix(".so")
    if not (remarks.exists() and library.exists()):
        partial = remarks.with_suffix(f".{os.getpid()}.so")
        line = [command[0], "-shared", "-fPIC", "-x", "c", "-", "-o", partial, *command[1:], "-lm"]
        result = subprocess.run(line, input=source, capture_output=True, text=True)
        if result.returncode:
            raise RuntimeError(result.stderr)
        partial.replace(library)
        _write(remarks, result.stderr)
    # PyTorch makes gcc's OpenMP global, and clang's code would then call both.
    mode = getattr(os, "RTLD_DEEPBIND", ctypes.DEFAULT_MODE)
    return ctypes.CDLL(str(library), mode), remarks.read_text(encoding="utf-8")


def _kernel(library: ctypes.CDLL) -> Callable[..., None]:
    kernel = library.kernel
    return lambda *args: kernel(*map(_c_argument, args))


def _c_argument(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return ctypes.c_void_p(value.ctypes.data)
    return value if isinstance(value, int) else np.ctypeslib.as_ctypes_type(np.dtype(type(value)))(value)


def _numba(name: str, benchmark: Benchmark, threads: int, fastmath: bool = True) -> Contestant:
    import numba

    source = numba_source(benchmark.function, parallel=name == "numba-prange", fastmath=fastmath)
    path = _cached(".py", source, numba.__version__)
    if not path.exists():
        _write(path, source)
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = sys.modules[path.stem] = importlib.util.module_from_spec(spec)  # Numba's cache imports it
    spec.loader.exec_module(module)
    if name == "numba-prange":
        numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
    try:
        module.kernel(*benchmark.arguments(small=True))
    except numba.core.errors.NumbaError as error:
        raise Refused(f"Numba does not compile it ({type(error).__name__})") from None
    return Contestant(name, module.kernel)
