"""Moves the lanes of a vector that a mask selects to its front."""

from __future__ import annotations

from polyopt.codegen.llvm.builder import Builder, Value, constant, type_of
from polyopt.codegen.llvm.routine import Routine
from polyopt.model.dtypes import INDEX, DType


def lanes_on(code: Builder, mask: Value) -> Value:
    bits = code.pure(f"bitcast {mask} to i{mask.lanes}")
    word = bits if mask.lanes == 64 else code.pure(f"zext i{mask.lanes} {bits} to i64")
    return code.intrinsic("ctpop", Value(word, INDEX))


def compressed(routine: Routine, values: Value, mask: Value) -> Value:
    code = routine.code
    if values.dtype.itemsize < 4:
        wide = compressed(routine, code.convert("zext", values, DType.INT32), mask)
        return code.convert("trunc", wide, values.dtype)
    if routine.module.target.has("avx512vl"):
        zeros = constant(0, values.dtype, values.lanes)
        call = f"@llvm.experimental.vector.compress.{values.suffix}({values}, {mask}, {zeros})"
        return values._replace(text=code.pure(f"call {values.type} {call}"))
    # Every lane is stored, and the next overwrites one that is off.
    memory, place = routine.scratch(values), constant(0, INDEX)
    code.do(f"store {values}, ptr {memory}")
    for lane in range(1, values.lanes):
        place = code.binary("add", place, code.convert("zext", code.lane(mask, lane - 1), INDEX))
        code.do(f"store {code.lane(values, lane)}, ptr {code.offset(memory, place, type_of(values.dtype))}")
    return values._replace(text=code.let(f"load {values.type}, ptr {memory}"))
