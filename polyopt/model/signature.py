"""What a Python kernel is specialised on: the types of its arguments, but not their sizes or values."""

from __future__ import annotations

from dataclasses import dataclass

from polyopt.model.dtypes import DType


@dataclass(frozen=True)
class ArrayType:
    dtype: DType
    ndim: int
    unit_axis: int | None = -1  # as in `Array`
    broadcast: tuple[int, ...] = ()  # the axes that are known to have extent 1
    is_linear: bool = False  # a vector that is not to be read as a matrix, however it is subscripted


@dataclass(frozen=True)
class ScalarType:
    """`weak` is a Python bool, int or float, which takes on the type of a NumPy value that it meets."""

    dtype: DType
    weak: bool


ArgumentType = ArrayType | ScalarType
