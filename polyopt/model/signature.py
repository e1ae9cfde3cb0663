"""What a Python kernel is specialised on: the types of its arguments, but not their sizes or values."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from polyopt.model.dtypes import DType
from polyopt.model.random_states import RandomApi


@dataclass(frozen=True)
class ArrayType:
    dtype: DType
    ndim: int
    unit_axis: int | None = -1  # as in `Array`
    extents: tuple[tuple[int, int], ...] = ()  # axes with their extents, where broadcasting turns on those
    is_linear: bool = False  # a vector that is not to be read as a matrix, however it is subscripted


@dataclass(frozen=True)
class ScalarType:
    """`weak` is a Python bool, int or float, which takes on the type of a NumPy value that it meets."""

    dtype: DType
    weak: bool


@dataclass(frozen=True)
class RecordType:
    """A structured array or, with no dimensions, one record."""

    dtype: np.dtype[Any]
    ndim: int
    is_recarray: bool = False  # NumPy's dtypes do not compare unequal for that


@dataclass(frozen=True)
class StructType:
    """One of C's structs, or an array of them. The places of its members say what it must hold."""


@dataclass(frozen=True)
class TupleType:
    items: tuple[ArgumentType, ...]
    kind: type = tuple  # or the class of a named tuple
    fields: tuple[str, ...] = ()


@dataclass(frozen=True)
class ConstantType:
    """A value that is compiled in: None, a string, a member of an enum, a dtype or a function."""

    value: Any = field(compare=False, repr=False)
    fingerprint: str


@dataclass(frozen=True)
class GeneratorType:
    """A generator of random numbers, from which a call draws a seed."""

    api: RandomApi


ArgumentType = ArrayType | ScalarType | RecordType | StructType | TupleType | ConstantType | GeneratorType
