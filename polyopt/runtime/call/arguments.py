"""Single arguments: from whatever the caller passed to a NumPy array or a number, and its type."""

from __future__ import annotations

import numbers
from collections.abc import MutableSequence
from enum import Enum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from polyopt import limits
from polyopt.errors import ArgumentError
from polyopt.frontends.python.fingerprints import fingerprint
from polyopt.frontends.python.values.named_tuples import fields_of
from polyopt.model.dtypes import BOOL, INDEX, DType
from polyopt.model.random_states import random_api
from polyopt.model.signature import (
    ArgumentType,
    ArrayType,
    ConstantType,
    GeneratorType,
    RecordType,
    ScalarType,
    TupleType,
)
from polyopt.runtime.call.torch_tensors import is_tensor, tensor_view

_PYTHON_NUMBERS = {bool: BOOL, int: INDEX, float: DType.FLOAT64, complex: DType.COMPLEX128}


def argument_type(name: str, value: object) -> ArgumentType:
    """What a Python kernel is specialised on when it is given this value."""
    if value is None or isinstance(value, str | Enum | np.dtype) or callable(value):
        return ConstantType(value, fingerprint(value))
    if isinstance(value, tuple):
        _check_length(name, value)
        items = tuple(argument_type(f"{name}[{n}]", item) for n, item in enumerate(value))
        return TupleType(items, type(value), fields_of(type(value)))
    if isinstance(value, np.ndarray | np.void) and value.dtype.names:
        ndim = 0 if isinstance(value, np.void) else as_array(name, value).ndim
        return RecordType(value.dtype, ndim, value.dtype.type is np.record)
    if api := random_api(value):
        return GeneratorType(api)
    if isinstance(value, np.generic):
        return ScalarType(_element_type(name, value.dtype), weak=False)
    for kind, dtype in _PYTHON_NUMBERS.items():
        if isinstance(value, kind):
            return ScalarType(dtype, weak=True)
    array = as_array(name, value, wanted="an array, a number or a tuple")
    return ArrayType(_element_type(name, array.dtype), array.ndim, unit_axis(array))


def _check_length(name: str, items: tuple[Any, ...]) -> None:
    pending, count = [items], 0
    while pending:
        count += len(inner := pending.pop())
        if count > limits.MAX_ARGUMENT_ITEMS:
            raise ArgumentError(
                f"{name} has more than {limits.MAX_ARGUMENT_ITEMS} items; pass np.asarray({name})"
            )
        pending += (item for item in inner if isinstance(item, tuple))


def dtype_of(array: NDArray[Any]) -> DType | None:
    """The element type, whatever its byte order."""
    return DType.find(array.dtype)


def _element_type(name: str, dtype: np.dtype[Any]) -> DType:
    if (found := DType.find(dtype)) is None:
        raise ArgumentError(f"{name} has dtype {dtype}; the supported ones are {', '.join(map(str, DType))}")
    return found


def as_array(name: str, value: Any, wanted: str = "an array") -> NDArray[Any]:
    """A plain NumPy view of the value's own memory. It is never a copy, which would lose writes."""
    if type(value) is np.ndarray:
        return value
    if isinstance(value, np.matrix) or (isinstance(value, np.ndarray) and hasattr(value, "mask")):
        raise ArgumentError(
            f"{name} is a {type(value).__name__}, whose elements do not behave like a plain array's; "
            f"pass np.asarray({name}) if that is what you mean"
        )
    if isinstance(value, np.ndarray):
        return np.asarray(value)
    try:
        view = tensor_view(name, value) if is_tensor(value) else _foreign_view(value)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise ArgumentError(f"{name} cannot be viewed as an array in main memory: {error}") from None
    if view is None:
        is_convertible = isinstance(value, list | tuple) or hasattr(value, "__array__")
        hint = f"; pass np.asarray({name})" if is_convertible else ""
        if "tuple" in wanted and isinstance(value, MutableSequence):
            hint = f"; pass np.asarray({name})"
            hint += f", or tuple({name}) if it is short or holds arrays"
        elif "tuple" in wanted and not hint:
            hint = "; pass its contents as arrays, or in a named tuple"
        raise ArgumentError(f"{name} must be {wanted}, not {type(value).__name__}{hint}")
    return view


def _foreign_view(value: Any) -> NDArray[Any] | None:
    try:
        buffer = memoryview(value)
    except TypeError:
        if hasattr(value, "__dlpack__"):
            return np.from_dlpack(value)
        return np.asarray(value) if hasattr(value, "__array_interface__") else None
    return np.asarray(buffer)


def as_scalar(name: str, value: Any, dtype: DType) -> Any:
    """The value as a NumPy scalar of `dtype`. Only rounding may change it."""
    if type(value) is dtype.numpy.type or (type(value) is float and dtype is DType.FLOAT64):
        return dtype.numpy.type(value)
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value[()]
    if isinstance(value, np.generic) and DType.find(value.dtype) is DType.BFLOAT16:
        value = value.item()
    is_whole = isinstance(value, numbers.Integral | np.bool_)
    is_number = isinstance(value, numbers.Complex if dtype.is_complex else numbers.Real)
    if not (is_whole or (dtype.is_inexact and is_number)):
        wanted = "a number" if dtype.is_inexact else "a bool" if dtype is BOOL else "an integer"
        raise ArgumentError(f"{name} must be {wanted}, not {type(value).__name__}")
    try:
        if dtype.is_inexact:
            with np.errstate(over="ignore"):
                return dtype.numpy.type(value)
        if dtype.lowest <= int(value) <= dtype.highest:
            return dtype.numpy.type(value)
    except OverflowError:
        pass
    shown = f"{name} = {value}" if int(value).bit_length() <= 128 else name
    raise ArgumentError(f"{shown} does not fit in {dtype}")


def is_addressable(array: NDArray[Any]) -> bool:
    """Whether a kernel can use the array in place: native byte order, and a grid of whole elements."""
    flags = array.flags
    if not (array.dtype.isnative and flags.aligned):
        return False
    axes = zip(array.strides, array.shape, strict=True)
    return flags.forc or all(stride % array.itemsize == 0 or extent < 2 for stride, extent in axes)


def is_adjacent_along(array: NDArray[Any], axis: int | None) -> bool:
    """Whether the array has unit stride along `axis`, which is as for `Array.unit_axis`."""
    if axis is None or array.ndim == 0 or array.size == 0:
        return True
    return array.shape[axis] == 1 or array.strides[axis] == array.itemsize


def unit_axis(array: NDArray[Any]) -> int | None:
    """The array's layout, as for `Array.unit_axis`. One that is not addressable is copied in C order."""
    if not is_addressable(array) or is_adjacent_along(array, -1):
        return -1
    long_axes = (axis for axis in range(array.ndim) if array.shape[axis] > 1)
    return next((axis for axis in long_axes if is_adjacent_along(array, axis)), None)


def overlap(one: NDArray[Any], other: NDArray[Any]) -> bool:
    """Whether two arrays may have a byte in common. Interleaved views are told apart where that is quick."""
    try:
        return bool(np.shares_memory(one, other, max_work=10_000))  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def overlaps_itself(array: NDArray[Any]) -> bool:
    """Whether two elements may share memory: they cannot if each stride clears all the smaller ones."""
    if array.flags.forc:
        return False
    span = array.itemsize
    for stride, extent in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if extent > 1 and stride < span:
            return array.size > 0
        span += stride * (extent - 1)
    return False
