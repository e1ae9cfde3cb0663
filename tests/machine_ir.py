"""Builds machine IR by hand, and calls it through the frame."""

import ctypes

import numpy as np

from polyopt.codegen.frame import FAULT_EXTENT_SLOT, FAULT_INDEX_SLOT, THREADS_SLOT, Frame
from polyopt.codegen.ir import Assign, For, Function, If, Lanes
from polyopt.codegen.llvm import emit_llvm
from polyopt.model.dtypes import DType
from polyopt.model.expr import ZERO, Var, op
from polyopt.model.program import Array, Program, Role
from polyopt.model.tree import Leaf
from polyopt.runtime.jit.loader import can_run, compile_object, load_object
from polyopt.target import Target

i, j, n = Var("i"), Var("j"), Var("n")
TARGETS = ("sse2", "avx2", "avx512", "neon")
RUNNABLE = ["host", *(name for name in TARGETS if can_run(Target.named(name)))]


def argument(name, dtype="float64", rank=1, role=Role.ARGUMENT, unit_axis=-1):
    return Array(name, DType.of(dtype), (n,) * rank, role, unit_axis)


def temporary(name, *shape, dtype="float64"):
    return Array(name, DType.of(dtype), shape, Role.TEMPORARY)


def assign(target, value):
    return Assign((target,), (value,))


def each(lanes, body):
    """`body(index)` for every index below n, `lanes` at a time, with the last vector masked."""
    if lanes == 1:
        return For("i", ZERO, n, 1, tuple(body(i)))
    block = tuple(body(i + Lanes(lanes)))
    remainder = If(op("lt", i + Lanes(lanes), n), block)
    return For("i", ZERO, n, lanes, (If(op("le", i + lanes, n), block, (remainder,)),))


def function(arrays, *body, **options):
    program = Program("test", (), {array.name: array for array in arrays}, ("n",), (), Leaf("S0"))
    return Function(program, body, **options)


class Compiled:
    """Calling it gives None, or the fault with its subscript and extent."""

    def __init__(self, function, target="host"):
        target = Target.named(target)
        self.program = function.program
        self.module = emit_llvm(function, target)
        self.library = load_object(compile_object(self.module.text, target), [self.module.symbol])
        self.entry = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p)(
            self.library.address(self.module.symbol)
        )

    def frame(self, size, values, threads):
        layout = Frame.of(self.program)
        frame = np.zeros(layout.slots, np.int64)
        frame[THREADS_SLOT], frame[layout.sizes["n"]] = threads, size
        for (name, slot), value in zip(layout.arrays.items(), values, strict=True):
            array = self.program.arrays[name]
            if array.role is Role.SCALAR:
                frame[slot : slot + 1].view(array.dtype.numpy)[0] = value
            else:
                strides = [stride // value.itemsize for stride in value.strides]
                frame[slot : slot + 1 + value.ndim] = [value.ctypes.data, *strides]
        return frame

    def __call__(self, size, *values, threads=1):
        frame = self.frame(size, values, threads)
        status = self.entry(frame.ctypes.data)
        if not status:
            return None
        return self.module.faults[status - 1], frame[FAULT_INDEX_SLOT], frame[FAULT_EXTENT_SLOT]
