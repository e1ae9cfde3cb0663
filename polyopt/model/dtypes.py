"""The element types."""

from __future__ import annotations

import enum
from typing import Any

import numpy as np


class DType(enum.Enum):
    """An element type; the value is NumPy's name for it."""

    BOOL = "bool"
    INT8 = "int8"
    INT16 = "int16"
    INT32 = "int32"
    INT64 = "int64"
    UINT8 = "uint8"
    UINT16 = "uint16"
    UINT32 = "uint32"
    UINT64 = "uint64"
    FLOAT32 = "float32"
    FLOAT64 = "float64"

    def __init__(self, name: str) -> None:
        self.numpy: np.dtype[Any] = np.dtype(name)
        self.itemsize: int = self.numpy.itemsize
        self.is_float = self.numpy.kind == "f"
        self.is_integer = self.numpy.kind in "iu"
        self.is_signed = self.numpy.kind == "i"

    @staticmethod
    def of(spec: Any) -> DType:
        """The type that NumPy understands by `spec`. Raises ValueError or TypeError if there is none."""
        return spec if isinstance(spec, DType) else DType(np.dtype(spec).name)

    @property
    def lowest(self) -> int | float:
        """The value that no other is below."""
        return -np.inf if self.is_float else int(np.iinfo(self.numpy).min) if self.is_integer else False

    @property
    def highest(self) -> int | float:
        """The value that no other is above."""
        return np.inf if self.is_float else int(np.iinfo(self.numpy).max) if self.is_integer else True

    def __str__(self) -> str:
        return self.value

    __repr__ = __str__


BOOL = DType.BOOL
INDEX = DType.INT64
