"""Conversions between element types."""

from __future__ import annotations

import numpy as np

from polyopt.codegen.llvm.builder import Builder, Value, constant
from polyopt.model.dtypes import BOOL, DType


def convert(code: Builder, value: Value, dtype: DType) -> Value:
    source = value.dtype
    if source is dtype:
        return value
    if dtype is BOOL:
        return code.compare("une" if source.is_float else "ne", value, 0)
    if source.is_float and dtype.is_float:
        return code.convert("fpext" if dtype.itemsize > source.itemsize else "fptrunc", value, dtype)
    if source.is_float:
        return _saturate(code, value, dtype)
    if dtype.is_float:
        return code.convert("sitofp" if source.is_signed else "uitofp", value, dtype)
    if source is BOOL or dtype.itemsize > source.itemsize:
        return code.convert("sext" if source.is_signed else "zext", value, dtype)
    if dtype.itemsize < source.itemsize:
        return code.convert("trunc", value, dtype)
    return value._replace(dtype=dtype)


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
