"""Torch tensors as arguments. This never imports torch: a caller who has a tensor has done so."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from polyopt.errors import ArgumentError


class _Exported:
    """The base of a tensor's view, by which `record_write` finds the tensor again."""

    def __init__(self, tensor: Any) -> None:
        self.tensor = tensor
        self._view = np.from_dlpack(tensor)
        self.__array_interface__ = self._view.__array_interface__


def is_tensor(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def tensor_view(name: str, tensor: Any) -> NDArray[Any]:
    """A view of the tensor's memory. Refuses a tensor whose memory alone does not give its value."""
    if tensor.requires_grad:
        raise ArgumentError(f"{name} requires a gradient, which a kernel cannot give; pass {name}.detach()")
    if tensor.is_neg() or tensor.is_conj():
        state, method = ("negated", "resolve_neg") if tensor.is_neg() else ("conjugated", "resolve_conj")
        raise ArgumentError(
            f"{name} is a lazily {state} tensor, whose memory does not hold its values; "
            f"pass {name}.{method}(), which is a copy"
        )
    exported = _Exported(tensor)
    if tensor.numel() and not tensor.data_ptr():
        raise ArgumentError(f"{name} is a {type(tensor).__name__} with no memory of its own")
    return np.asarray(exported)


def record_write(array: NDArray[Any]) -> None:
    """If the array views a tensor, increment its version, by which autograd detects in-place writes."""
    owner: object = array
    while isinstance(owner, np.ndarray):
        owner = owner.base
    if isinstance(owner, _Exported):
        sys.modules["torch"].autograd.graph.increment_version(owner.tensor)
