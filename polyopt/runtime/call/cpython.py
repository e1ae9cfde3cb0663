"""What native code needs to know of CPython and NumPy: offsets in their objects, and addresses."""

from __future__ import annotations

import ctypes
import functools
import struct
import sys
from collections.abc import Callable, Collection, Iterator
from typing import Any

import numpy as np

from polyopt.model.dtypes import DType
from polyopt.runtime.call.seeds import draw_seed

HEADER = object.__basicsize__
TYPE = HEADER - 8
FIRST_ITEM = tuple.__basicsize__
FIRST_BYTE = bytes.__basicsize__ - 1
SCALAR_VALUE = HEADER  # of a NumPy scalar, or of Python's complex
# These fields of arrays and dtypes are part of NumPy's binary interface.
DATA, NDIM, SHAPE, STRIDES, DESCR, FLAGS = (HEADER + 8 * field for field in (0, 1, 2, 3, 5, 6))
BYTE_ORDER, TYPE_NUMBER = HEADER + 10, HEADER + 12
WRITEABLE = 0x400

_OBJECTS = {
    "ndarray": np.ndarray,
    "None": None,
    "True": True,
    "NotImplemented": NotImplemented,
    "draw_seed": draw_seed,
    **{kind.__name__: kind for kind in (bool, int, float, complex)},
}
_C_FUNCTIONS = ("free", "memcpy")
_PYTHON_FUNCTIONS = (
    *("Py_IncRef", "Py_DecRef", "PyErr_Clear", "PyEval_SaveThread", "PyEval_RestoreThread"),
    *(
        "PyFloat_AsDouble",
        "PyLong_AsLongLongAndOverflow",
        "PyTuple_Pack",
        "PyObject_CallFunction",
        "PyObject_CallFunctionObjArgs",
    ),
)
# Places in NumPy's table of functions.
_NUMPY_FUNCTIONS = {
    "PyArray_Scalar": 60,
    "PyArray_ToList": 86,
    "PyArray_New": 93,
    "PyArray_SetBaseObject": 282,
}
# The 8-byte words that an entry finds in the first item of its `self`.
TABLE = (
    "kernel",
    "threads",
    "least_work",
    "on_fault",
    "adopt",
    *_OBJECTS,
    *_C_FUNCTIONS,
    *_PYTHON_FUNCTIONS,
    *_NUMPY_FUNCTIONS,
    *(f"{kind}.{dtype}" for dtype in DType for kind in ("np", "dtype")),
)

_METH_FASTCALL = 0x80
_NAME = b"entry"


def type_numbers(dtype: DType) -> set[int]:
    """NumPy's numbers for one of its own types. `long` and `long long` have two, even if they are equal."""
    return {np.dtype(code).num for code in "?bBhHiIlLqQefdFD" if np.dtype(code) == dtype.numpy}


@functools.cache
def is_supported() -> bool:
    """Whether objects are laid out as the offsets say. If not, every call goes through the binder."""
    if sys.implementation.name != "cpython" or sys.byteorder != "little" or struct.calcsize("P") != 8:
        return False

    def read(kind: Any, holder: object, offset: int) -> Any:
        return kind.from_address(id(holder) + offset).value

    array, word = np.zeros((3, 5), ">i4"), ctypes.c_int64
    return bool(
        read(word, array, TYPE) == id(np.ndarray)
        and read(word, array, DATA) == array.ctypes.data
        and read(ctypes.c_int, array, NDIM) == 2
        and read(word, array, DESCR) == id(array.dtype)
        and read(ctypes.c_int, array, FLAGS) == array.flags.num
        and read(ctypes.c_char, array.dtype, BYTE_ORDER) == b">"
        and read(ctypes.c_int, array.dtype, TYPE_NUMBER) == array.dtype.num
        and read(word, np.int64(41), SCALAR_VALUE) == 41
        and read(ctypes.c_double, 41 + 1j, SCALAR_VALUE) == 41
        and read(word, (array,), FIRST_ITEM) == id(array)
        and read(ctypes.c_char, _NAME, FIRST_BYTE) == _NAME[:1]
    )


def _api(name: str, result: Any, *parameters: Any) -> Any:
    """A private handle on a function of CPython's, since those of `ctypes.pythonapi` are shared."""
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


@functools.cache
def _addresses() -> tuple[int, ...]:
    from numpy._core import _multiarray_umath  # type: ignore[attr-defined]

    open_capsule = _api("PyCapsule_GetPointer", ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    numpy_table = open_capsule(_multiarray_umath._ARRAY_API, None)  # noqa: SLF001
    return (
        *map(id, _OBJECTS.values()),
        *(ctypes.cast(ctypes.CDLL(None)[name], ctypes.c_void_p).value or 0 for name in _C_FUNCTIONS),
        *(ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value or 0 for name in _PYTHON_FUNCTIONS),
        *(ctypes.c_uint64.from_address(numpy_table + 8 * place).value for place in _NUMPY_FUNCTIONS.values()),
    )


def _type_addresses(used: Collection[DType]) -> Iterator[int]:
    """The scalar type and the descriptor of each element type. Those of bfloat16 would take an import."""
    for dtype in DType:
        is_known = dtype is not DType.BFLOAT16 or dtype in used
        yield from (id(dtype.numpy.type), id(dtype.numpy)) if is_known else (0, 0)


def builtin_function(
    address: int,
    dtypes: Collection[DType],
    kernel: int,
    threads: int,
    least_work: int,
    on_fault: Callable[[int, int, int], None],
    adopt: object,
    keep_alive: object,
) -> Callable[..., Any]:
    """The entry at `address` as a Python function."""
    own = kernel, threads, least_work, id(on_fault), id(adopt)
    table = struct.pack(f"{len(TABLE)}Q", *own, *_addresses(), *_type_addresses(dtypes))
    # Bytes, unlike ctypes objects, are never cleared by the cycle collector while the function needs them.
    definition = struct.pack("4Q", id(_NAME) + FIRST_BYTE, address, _METH_FASTCALL, 0)
    new = _api("PyCFunction_NewEx", ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    function: Callable[..., Any] = new(
        id(definition) + FIRST_BYTE, (table, definition, on_fault, adopt, keep_alive), None
    )
    return function
