"""Torch tensors as arguments. This never imports torch: a caller who has a tensor has done so."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from polyopt.errors import ArgumentError
from polyopt.model.dtypes import DType


class _Exported:
    """The base of a tensor's view, by which `record_write` finds the tensor again."""

    def __init__(self, tensor: Any, memory: Any) -> None:
        self.tensor = tensor
        self._view = np.from_dlpack(memory)
        self.__array_interface__ = self._view.__array_interface__


def is_tensor(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def tensor_view(name: str, tensor: Any) -> NDArray[Any]:
    """A view of the tensor's memory. Refuses a tensor whose memory alone does not give its value."""
    if tensor.requires_grad and not sys.modules["torch"].is_grad_enabled():
        return tensor_view(name, tensor.detach())  # which shares its memory and its version
    if tensor.requires_grad:
        raise ArgumentError(f"{name} requires a gradient, which a kernel cannot give; pass {name}.detach()")
    if tensor.is_neg() or tensor.is_conj():
        state, method = ("negated", "resolve_neg") if tensor.is_neg() else ("conjugated", "resolve_conj")
        raise ArgumentError(
            f"{name} is a lazily {state} tensor, whose memory does not hold its values; "
            f"pass {name}.{method}(), which is a copy"
        )
    torch = sys.modules["torch"]
    is_bfloat16 = tensor.dtype is torch.bfloat16  # NumPy's side of DLPack has no such type
    exported = _Exported(tensor, tensor.view(torch.int16) if is_bfloat16 else tensor)
    if tensor.numel() and not tensor.data_ptr():
        raise ArgumentError(f"{name} is a {type(tensor).__name__} with no memory of its own")
    return np.asarray(exported).view(DType.BFLOAT16.numpy) if is_bfloat16 else np.asarray(exported)


def record_write(array: NDArray[Any]) -> None:
    """If the array views a tensor, increment its version, by which autograd detects in-place writes."""
    owner: object = array
    while isinstance(owner, np.ndarray):
        owner = owner.base
    if isinstance(owner, _Exported):
        sys.modules["torch"].autograd.graph.increment_version(owner.tensor)
