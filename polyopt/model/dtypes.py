"""The element types: one record for each."""

from __future__ import annotations

import enum
import importlib
import math
from functools import cached_property
from typing import Any

import numpy as np

from polyopt.errors import Error


class DType(enum.Enum):
    """An element type. A row has NumPy's name, its kind (bool, signed, unsigned, float or complex), its bits
    and C's name. A float's also has the bits of its significand, the implicit one included, and libm's
    suffix.

    The two halves are storage types: arithmetic is done in float32, and the back ends hold only their bits.
    """

    BOOL = "bool", "b", 8, "_Bool"
    INT8 = "int8", "i", 8, "int8_t"
    INT16 = "int16", "i", 16, "int16_t"
    INT32 = "int32", "i", 32, "int32_t"
    INT64 = "int64", "i", 64, "int64_t"
    UINT8 = "uint8", "u", 8, "uint8_t"
    UINT16 = "uint16", "u", 16, "uint16_t"
    UINT32 = "uint32", "u", 32, "uint32_t"
    UINT64 = "uint64", "u", 64, "uint64_t"
    FLOAT16 = "float16", "f", 16, "uint16_t", 11
    BFLOAT16 = "bfloat16", "f", 16, "uint16_t", 8
    FLOAT32 = "float32", "f", 32, "float", 24, "f"
    FLOAT64 = "float64", "f", 64, "double", 53, ""
    COMPLEX64 = "complex64", "c", 64
    COMPLEX128 = "complex128", "c", 128

    __hash__ = object.__hash__  # every expression's hash takes it, and Enum's own is written in Python

    def __new__(cls, name: str, *_: object) -> DType:
        dtype = object.__new__(cls)
        dtype._value_ = name
        return dtype

    def __init__(
        self, name: str, kind: str = "", bits: int = 0, c: str = "", digits: int = 0, libm: str = ""
    ):
        self.kind, self.bits, self.itemsize = kind, bits, bits // 8
        self.c_name, self.libm_suffix = c, libm
        self.is_float, self.is_integer, self.is_signed = kind == "f", kind in "iu", kind == "i"
        self.is_complex, self.is_inexact = kind == "c", kind in "fc"
        self.is_half = self.is_float and bits == 16
        # No value is below `lowest` or above `highest`.
        self.lowest: int | float = -(1 << (bits - 1)) if self.is_signed else 0 if self.is_integer else False
        self.highest: int | float = self.lowest + (1 << bits) - 1 if self.is_integer else True
        if self.is_inexact:
            self.lowest, self.highest = -math.inf, math.inf
        if self.is_float:
            self.significand_bits, self.exponent_bits = digits, bits - digits
            self.exponent_bias = (1 << (self.exponent_bits - 1)) - 1
            self.epsilon = math.ldexp(1, 1 - digits)
            self.smallest_normal = math.ldexp(1, 1 - self.exponent_bias)
            self.largest = math.ldexp(2 - self.epsilon, self.exponent_bias)

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        """ml_dtypes is optional, and is imported only when bfloat16 is used."""
        if self is not DType.BFLOAT16:
            return np.dtype(str(self))
        try:
            scalar: type[np.generic] = importlib.import_module("ml_dtypes").bfloat16
        except ImportError:
            raise Error("bfloat16 needs the package ml_dtypes: run `pip install ml_dtypes`") from None
        return np.dtype(scalar)

    @cached_property
    def working(self) -> DType:
        """The type in which its arithmetic is done."""
        return DType.FLOAT32 if self.is_half else self

    @cached_property
    def real(self) -> DType:
        """The type of each part of a complex number. Any other type is its own."""
        return DType(f"float{self.bits // 2}") if self.is_complex else self

    @cached_property
    def complex(self) -> DType:
        """The narrowest complex type that NumPy promotes this one to."""
        return DType.of(np.promote_types(self.numpy, np.complex64))

    @staticmethod
    def of(spec: Any) -> DType:
        """The type that NumPy understands by `spec`. Raises ValueError or TypeError if there is none."""
        if isinstance(spec, str) and spec == "bfloat16":
            return DType.BFLOAT16
        return spec if isinstance(spec, DType) else DType(np.dtype(spec).name)

    @staticmethod
    def find(dtype: np.dtype[Any]) -> DType | None:
        """The type of NumPy's elements, whatever their byte order, if it is one of these."""
        if dtype.kind == "V":
            return DType.BFLOAT16 if dtype.type.__name__ == "bfloat16" else None
        return _BUILT_IN.get((dtype.kind, dtype.itemsize))

    def __str__(self) -> str:
        return str(self.value)

    __repr__ = __str__


_BUILT_IN = {(dtype.kind, dtype.itemsize): dtype for dtype in DType if dtype is not DType.BFLOAT16}
BOOL = DType.BOOL
INDEX = DType.INT64
