"""The results that a kernel has allocated, as Python objects. A full block is kept as it is, uncopied."""

from __future__ import annotations

import ctypes
import math
from typing import Any

import numpy as np

from polyopt.codegen.frame import ADDRESS_WORD, CAPACITY_WORD, EXTENT_WORD
from polyopt.runtime.call.contract import Contract

_MOST_SPARE_BYTES = 2**16
# glibc learns to recycle blocks up to this size, but only from those that are freed whole. The pages of any
# other are mapped anew in each call, which costs more than a copy.
_MOST_RECYCLED_BYTES = 2**25
_LIBC = ctypes.PyDLL(None)
_realloc = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)(("realloc", _LIBC))


class _Block:
    """The base of an array, which frees its memory."""

    __slots__ = ("__array_interface__", "_address")
    _free = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(("free", _LIBC))

    def __init__(self, address: int, typestr: str, shape: tuple[int, ...]) -> None:
        self._address = address
        self.__array_interface__ = {
            "data": (address, False),
            "typestr": typestr,
            "shape": shape,
            "version": 3,
        }

    def __del__(self) -> None:
        self._free(self._address)


class Adopter:
    """Given the address of the frame after a kernel has returned 0, it makes each of `contract.made`."""

    def __init__(self, contract: Contract) -> None:
        self._frame_type = ctypes.c_int64 * contract.frame.slots
        arrays = (contract.arrays[name] for name in contract.made)
        listed = {*contract.lists, *(field for fields in contract.lists.values() for field in fields)}
        self._arrays = [
            (contract.frame.arrays[a.name], a.rank, a.dtype.numpy, a.name in listed) for a in arrays
        ]
        self._lists = [
            (contract.made.index(name), [contract.made.index(field) for field in fields])
            for name, fields in contract.lists.items()
        ]

    def __call__(self, frame: int) -> tuple[Any, ...]:
        words = self._frame_type.from_address(frame)
        made: list[Any] = []
        for slot, rank, dtype, is_list in self._arrays:
            record = words[slot : slot + EXTENT_WORD + rank]
            address, shape = record[ADDRESS_WORD], tuple(record[EXTENT_WORD:])
            shape = (*shape[:-1], shape[-1] // 2) if dtype.kind == "c" else shape  # the kernel counts parts
            capacity, size = record[CAPACITY_WORD], math.prod(shape) * dtype.itemsize
            has_spare = not is_list and capacity > size * 9 // 8 + _MOST_SPARE_BYTES
            if has_spare and capacity > _MOST_RECYCLED_BYTES:
                address, has_spare = _realloc(address, size + 1) or address, False
            array = np.asarray(_Block(address, dtype.str, shape))
            array = array.view(dtype) if dtype.kind == "V" else array  # the interface cannot name bfloat16
            made.append(array.copy() if has_spare else array)
        for place, fields in self._lists:
            made[place] = (
                list(zip(*(made[n].tolist() for n in fields), strict=True))
                if fields
                else made[place].tolist()
            )
        return tuple(made)
