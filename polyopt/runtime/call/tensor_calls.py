"""Calls with torch tensors, made through the native entries and on PyTorch's own threads."""

from __future__ import annotations

import ctypes
import functools
import multiprocessing
import os
import sys
from collections.abc import Callable, Sequence
from typing import Any

from polyopt.errors import ArgumentError
from polyopt.runtime.call.contract import Contract
from polyopt.runtime.call.torch_tensors import tensor_view
from polyopt.runtime.pool.limits import borrow_team, use_openmp

_PROCESS = os.getpid()


def tensor_entry(contract: Contract, entries: Sequence[Callable[..., Any]]) -> Callable[..., Any]:
    """An entry that gives these native ones a view of each tensor. It leaves every refusal to the binder."""
    torch = sys.modules["torch"]
    is_read_only = [parameter.name not in contract.written for parameter in contract.parameters]
    has_team = _find_openmp()

    def entry(*args: Any) -> Any:
        tensors = {at: arg for at, arg in enumerate(args) if isinstance(arg, torch.Tensor)}
        if not tensors:
            return NotImplemented
        views = list(args)
        try:
            for at, tensor in tensors.items():
                views[at] = tensor_view("", tensor)
        except (ArgumentError, BufferError, RuntimeError, TypeError, ValueError):
            return NotImplemented
        result = None  # a kernel that raises may have written too
        # OpenMP's threads do not survive a fork.
        borrow_team(torch.get_num_threads() if has_team and os.getpid() == _PROCESS else 0)
        try:
            result = _first_result(entries, views)
        finally:
            borrow_team(0)
            for at, tensor in tensors.items() if result is not NotImplemented else ():
                if at >= len(is_read_only) or not is_read_only[at]:  # outputs follow the parameters
                    torch.autograd.graph.increment_version(tensor)
        originals = {id(views[at]): tensor for at, tensor in tensors.items()}
        if type(result) is tuple:
            return tuple(originals.get(id(each), each) for each in result)
        return originals.get(id(result), result)

    return entry


def _first_result(entries: Sequence[Callable[..., Any]], args: Sequence[Any]) -> Any:
    for entry in entries:
        if (result := entry(*args)) is not NotImplemented:
            return result
    return NotImplemented


@functools.cache
def _find_openmp() -> bool:
    """Tells the pool of PyTorch's OpenMP runtime, if it has one with GNU's interface."""
    extension = sys.modules.get("torch._C")
    if extension is None or multiprocessing.parent_process() is not None:  # it may have been forked
        return False
    library = ctypes.CDLL(extension.__file__)  # a search for a symbol goes on to the libraries that it needs
    if not hasattr(library, "GOMP_parallel"):
        return False
    use_openmp(library.GOMP_parallel, library.omp_get_thread_num)
    return True
