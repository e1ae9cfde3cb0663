"""Arrays that lie against a page which cannot be touched, so that a stray access kills the test."""

import ctypes
import mmap

import numpy as np

_PROT_NONE = 0
_libc = ctypes.CDLL(None, use_errno=True)
_libc.mprotect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]

SIDES = ("before", "after")


def guarded(array, side="after"):
    """A contiguous copy with a guard page directly `side` it. Test with both of `SIDES`."""
    array = np.asarray(array)
    page = mmap.PAGESIZE
    room = -(-array.nbytes // page) * page
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * page), np.uint8)
    for offset in 0, page + room:
        if _libc.mprotect(memory.ctypes.data + offset, page, _PROT_NONE):
            raise OSError(ctypes.get_errno(), "mprotect failed")
    start = page if side == "before" else page + room - array.nbytes
    copy = np.ndarray(array.shape, array.dtype, memory, start)
    copy[...] = array
    return copy
