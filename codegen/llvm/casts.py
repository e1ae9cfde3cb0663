"""Conversions between element types."""

from __future__ import annotations

import numpy as np

from polyopt.codegen.llvm.builder import Builder, Value, constant, type_of
from polyopt.model.dtypes import BOOL, DType


def convert(code: Builder, value: Value, dtype: DType) -> Value:
    source = value.dtype
    if source is dtype:
        return value
    if source.is_half or dtype.is_half:
        return _float16(code, value, dtype)
    if dtype is BOOL:
        return code.compare("une" if source.is_float else "ne", value, 0)
    if source.is_float and dtype.is_float:
        return code.convert("fpext" if dtype.itemsize > source.itemsize else "fptrunc", value, dtype)
    if source.is_float:
        return _saturate(code, value, dtype)
    if source is DType.INT64 and dtype is DType.FLOAT64 and value.lanes > 2:
        return _by_halves(code, value)
    if dtype.is_float:
        return code.convert("sitofp" if source.is_signed else "uitofp", value, dtype)
    if source is BOOL or dtype.itemsize > source.itemsize:
        return code.convert("sext" if source.is_signed else "zext", value, dtype)
    if dtype.itemsize < source.itemsize:
        return code.convert("trunc", value, dtype)
    return value._replace(dtype=dtype)


def _float16(code: Builder, value: Value, dtype: DType) -> Value:
    """To or from float32, by the machine's instruction. A pass has written out all other such conversions.

    Without the fences, LLVM would move the arithmetic round them into its own half type, and then call a
    library for what the machine lacks.
    """
    assert {value.dtype, dtype} == {DType.FLOAT16, DType.FLOAT32}, (value, dtype)
    half, lanes = "half" if value.lanes == 1 else f"<{value.lanes} x half>", value.lanes
    if dtype.is_half:
        rounded = code.pure(f"fptrunc {code.intrinsic('arithmetic.fence', value)} to {half}")
        return Value(code.pure(f"bitcast {half} {rounded} to {type_of(dtype, lanes)}"), dtype, lanes)
    wide = code.pure(f"fpext {half} {code.pure(f'bitcast {value} to {half}')} to {type_of(dtype, lanes)}")
    return code.intrinsic("arithmetic.fence", Value(wide, dtype, lanes))


def _by_halves(code: Builder, value: Value) -> Value:
    """Few machines convert vectors of int64. Each half converts exactly, so their sum is rounded once."""
    high = code.convert("trunc", code.binary("ashr", value, 32), DType.INT32)
    low = code.convert("uitofp", code.convert("trunc", value, DType.UINT32), DType.FLOAT64)
    return code.intrinsic("fmuladd", code.convert("sitofp", high, DType.FLOAT64), 2**32, low)


def _saturate(code: Builder, value: Value, dtype: DType) -> Value:
    """Clamps and then truncates. LLVM's own saturating conversion goes lane by lane on x86."""
    real = value.dtype.numpy.type
    top = real(dtype.highest)
    is_exact = int(top) == dtype.highest
    highest = float(top if is_exact else np.nextafter(top, real(0)))
    clamped = code.select(code.compare("ogt", value, dtype.lowest), value, dtype.lowest)
    clamped = code.select(code.compare("olt", clamped, highest), clamped, highest)
    if dtype.itemsize < 4:
        result = code.convert("fptosi", clamped, DType.INT32)
    else:
        result = code.convert("fptosi" if dtype.is_signed else "fptoui", clamped, dtype)
    if not is_exact:
        result = code.select(code.compare("ogt", value, highest), constant(dtype.highest, dtype), result)
    if dtype.is_signed:
        result = code.select(code.compare("uno", value, 0), 0, result)
    return convert(code, result, dtype)
