"""Compiles C with gcc and calls it on NumPy arrays.

    f = compile_c(schedule)      # or plain IR; compile_many([...]) runs gcc once for all
    result = f(*arguments)       # the source's own arguments and result

A fault raises `Stopped`. So do sizes at which the optimised code does not apply, with BAD_SIZES.
"""

import ctypes
import math
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pytest

from polyopt.codegen.c import emit_c
from polyopt.codegen.c.faults import Status
from polyopt.codegen.c.function import signature
from polyopt.codegen.c.names import function_name
from polyopt.codegen.ir import Function
from polyopt.model.linear import evaluate, linear
from polyopt.model.program import Role

needs_gcc = pytest.mark.skipif(shutil.which("gcc") is None, reason="gcc is not installed")
COMPILER = os.environ.get("POLYOPT_TEST_CC", "gcc")
PLAIN = "-DPOLYOPT_PLAIN"
STRICT_FLAGS = ("-std=c99", "-pedantic", "-Wall", "-Werror")

# Idle OpenMP workers would otherwise spin, and starve the other tests.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")


class Stopped(Exception):
    def __init__(self, status):
        super().__init__(status.name)
        self.status = status


def load_c(sources, flags=("-O1",), mode=ctypes.DEFAULT_MODE):
    """A shared library made of one text or several."""
    with tempfile.TemporaryDirectory() as folder:
        texts = [sources] if isinstance(sources, str) else sources
        paths = [Path(folder, f"unit{n}.c") for n in range(len(texts))]
        for path, text in zip(paths, texts, strict=True):
            path.write_text(text, encoding="utf-8")
        library = Path(folder, "library.so")
        command = [COMPILER, "-shared", "-fPIC", *flags, *paths, "-o", library, "-lm"]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        assert done.returncode == 0, "\n".join([*texts, done.stderr])
        return ctypes.CDLL(str(library), mode)


def compile_c(scheduled, openmp=True, flags=("-O1",)):
    """The version with vectors runs, unless the flags have `PLAIN`."""
    return compile_many([scheduled], openmp, flags)[0]


def compile_many(scheduled, openmp=True, flags=("-O1",)):
    """A callable for each Schedule or plain IR function. Any warning of gcc's is a failure."""
    texts, symbols = [], []
    for number, each in enumerate(scheduled):
        text = emit_c(each) if isinstance(each, Function) else each.emit("c")
        name = function_name(each.program.name)
        symbols.append(name if len(scheduled) == 1 else f"{name}_{number}")
        texts.append(text.replace(f"\nint {name}(", f"\nint {symbols[-1]}("))
    library = load_c(texts, (*STRICT_FLAGS, *flags, *(["-fopenmp"] if openmp else [])))
    return [_caller(each.program, library[symbol]) for each, symbol in zip(scheduled, symbols, strict=True)]


def _caller(program, function):
    def call(*arguments, **keywords):
        given = {each.name: each.default for each in program.parameters if each.default is not None}
        given |= dict(zip((each.name for each in program.parameters), arguments, strict=False)) | keywords
        sizes = _sizes(program, given)
        values = {name: _value(program, name, given, sizes) for name in signature(program)}
        status = function(*(part for value in values.values() for part in _passed(value)))
        for name in program.arrays_written & given.keys():
            given[name][...] = values[name]
        if status:
            raise Stopped(Status(status))
        values |= {name: _adopted(program.arrays[name], *values[name]) for name in program.made}
        results = tuple(
            given[name] if name in given else _result(program, name, values) for name in program.results
        )
        return results if program.returns_tuple or len(results) > 1 else results[0] if results else None

    return call


def _adopted(array, address, shape):
    shape[-1] //= 1 + array.dtype.is_complex  # C counts the parts
    data = ctypes.string_at(address, math.prod(shape) * array.dtype.itemsize)
    ctypes.CDLL(None).free(address)
    return np.frombuffer(data, array.dtype.numpy).reshape(shape)


def _result(program, name, values):
    if fields := program.lists.get(name):
        return list(zip(*(values[field].tolist() for field in fields), strict=True))
    return values[name].tolist() if name in program.lists else values[name][()]


def _sizes(program, given):
    sizes = {name: int(given[name]) for name in program.sizes if name in given}
    arguments = [array for array in program.arrays.values() if array.role is Role.ARGUMENT]
    for _ in range(len(program.sizes)):
        for name, value in program.derived.items():
            if value.variables <= sizes.keys():
                sizes[name] = evaluate(value, sizes)
        for array in arguments:
            for extent, length in _known_extents(array, np.shape(given[array.name]), sizes):
                unknown = extent.variables - sizes.keys()
                if len(unknown) == 1 and unknown.isdisjoint(program.derived):
                    (name,) = unknown
                    (factor,) = (c for atom, c in linear(extent).terms.items() if name in atom.variables)
                    sizes[name] = (length - evaluate(extent, {**sizes, name: 0})) // factor
    return sizes


def _known_extents(array, shape, sizes):
    if not array.flat:
        return zip(array.shape, shape, strict=True)
    if any(extent.variables - sizes.keys() for extent in array.shape[1:]):
        return []
    row = math.prod(evaluate(extent, sizes) for extent in array.shape[1:])
    return [(array.shape[0], math.prod(shape) // row if row > 0 else 0)]


def _value(program, name, given, sizes):
    array = program.arrays.get(name)
    if array is None:
        return ctypes.c_int64(sizes.get(name, 0))
    if array.role is Role.SCALAR:
        number = array.dtype.numpy.type(given[name])
        kind = np.ctypeslib.as_ctypes_type(array.dtype.real.numpy)
        return [kind(number.real), kind(number.imag)] if array.dtype.is_complex else kind(number.item())
    if array.role is Role.RESIZABLE:
        return ctypes.c_void_p(), np.zeros(array.rank, np.int64)
    if array.role is Role.OUTPUT:
        return np.empty([max(evaluate(extent, sizes), 0) for extent in array.shape], array.dtype.numpy)
    assert given[name].dtype == array.dtype.numpy
    return np.array(given[name], order="C")


def _passed(value):
    if isinstance(value, list):
        return value
    if isinstance(value, tuple):
        return [ctypes.byref(value[0]), *_passed(value[1])]
    return [ctypes.c_void_p(value.ctypes.data) if isinstance(value, np.ndarray) else value]
