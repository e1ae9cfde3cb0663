"""The results that a kernel has allocated, as Python objects. An array keeps the kernel's block, uncopied."""

from __future__ import annotations

import ctypes
import math
from typing import Any

import numpy as np

from polyopt.codegen.frame import ADDRESS_WORD, CAPACITY_WORD, EXTENT_WORD
from polyopt.runtime.call.contract import Contract

_MOST_SPARE_BYTES = 2**16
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
        self._arrays = [(contract.frame.arrays[a.name], a.rank, a.dtype.numpy) for a in arrays]
        self._lists = [
            (contract.made.index(name), [contract.made.index(field) for field in fields])
            for name, fields in contract.lists.items()
        ]

    def __call__(self, frame: int) -> tuple[Any, ...]:
        words = self._frame_type.from_address(frame)
        made: list[Any] = []
        for slot, rank, dtype in self._arrays:
            record = words[slot : slot + EXTENT_WORD + rank]
            address, shape = record[ADDRESS_WORD], tuple(record[EXTENT_WORD:])
            shape = (*shape[:-1], shape[-1] // 2) if dtype.kind == "c" else shape  # the kernel counts parts
            if (
                record[CAPACITY_WORD]
                > (size := math.prod(shape) * dtype.itemsize) * 9 // 8 + _MOST_SPARE_BYTES
            ):
                address = _realloc(address, size + 1) or address
            made.append(np.asarray(_Block(address, dtype.str, shape)))
        for place, fields in self._lists:
            made[place] = (
                list(zip(*(made[n].tolist() for n in fields), strict=True))
                if fields
                else made[place].tolist()
            )
        return tuple(made)
