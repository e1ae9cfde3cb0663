"""Vectors whose lanes are no power of two compile for every machine. LLVM may abort, hence processes."""

import subprocess
import sys
from pathlib import Path

import pytest

from polyopt.codegen.ir import For, If, Lanes, Register
from polyopt.codegen.llvm import emit_llvm
from polyopt.model.dtypes import DType
from polyopt.model.expr import MATH, ZERO, Checked, cast, const, op
from polyopt.model.tree import LoopKind
from polyopt.runtime.jit.loader import compile_object
from polyopt.target import Target
from tests.codegen.llvm.test_operators import casts, formula, operators_of, table
from tests.machine_ir import argument, assign, each, function, j, n


def masked_and_gathered(dtype, lanes):
    x, index, y, z = argument("x", dtype), argument("index", "int64"), argument("y", "uint8"), argument("z")

    def body(at):
        gathered = cast(x.at(Checked(index.at(at), n, True, "x")), z.dtype)
        is_set = op("ne", x.at(n - 1 - at), const(0, dtype))
        return [assign(y.at(at), cast(x.at(at), y.dtype)), If(is_set, (assign(z.at(at * 2), gathered),))]

    return function([x, index, y, z], each(lanes, body))


def passed_to_threads(dtype, lanes):
    x, y = argument("x", dtype), argument("y", "uint8")
    low = Register("low", y.dtype, lanes)
    loop = For("j", ZERO, n, lanes, (assign(y.at(j + Lanes(lanes)), low),), LoopKind.PARALLEL)
    return function([x, y], assign(low, cast(x.at(Lanes(lanes)), y.dtype)), loop)


def compile_all(name, widths):
    target = Target.named(name)
    for lanes in widths:
        for dtype in DType.BOOL, DType.UINT8, DType.INT16, DType.INT64, DType.FLOAT32, DType.FLOAT64:
            print(lanes, dtype, flush=True)
            formulas = [*casts(), *(formula(name) for name in operators_of(dtype) if name not in MATH)]
            for kernel in (
                table(dtype, formulas, lanes),
                masked_and_gathered(dtype, lanes),
                passed_to_threads(dtype, lanes),
            ):
                assert compile_object(emit_llvm(kernel, target).text, target)


@pytest.mark.sweep(one_in=2)
@pytest.mark.parametrize(
    ("target", "widths"), [("neon", (3, 6)), ("sse2", (5,)), ("avx2", (7,)), ("avx512", (3,))]
)
def test_casts_operators_masks_and_accesses(target, widths):
    script = f"from tests.codegen.llvm.test_odd_lanes import compile_all; compile_all({target!r}, {widths})"
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=Path(__file__).parents[3], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout[-20:] + done.stderr
