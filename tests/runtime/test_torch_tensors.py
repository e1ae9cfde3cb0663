"""A torch tensor's lazy signs, gradients and version. A stand-in keeps these tested where torch is absent."""

import sys
import types

import numpy as np
import pytest

import polyopt as po


class StandIn:
    """As torch's, its export leaves a lazy negation out."""

    def __init__(self, values, negated=False, requires_grad=False):
        self.memory, self.negated, self.requires_grad = np.array(values), negated, requires_grad
        self.__dlpack__, self.__dlpack_device__ = self.memory.__dlpack__, self.memory.__dlpack_device__
        self.tolist = self.memory.tolist
        self._version = 0

    def is_neg(self):
        return self.negated

    def is_conj(self):
        return False

    def numel(self):
        return self.memory.size

    def data_ptr(self):
        return self.memory.ctypes.data

    def increment_version(self):
        self._version += 1


@pytest.fixture(params=["stand-in", "torch"])
def tensor(request, monkeypatch):
    """Makes a tensor of float64 values."""
    if request.param == "stand-in":
        autograd = types.SimpleNamespace(graph=StandIn)
        monkeypatch.setitem(sys.modules, "torch", types.SimpleNamespace(Tensor=StandIn, autograd=autograd))
        return StandIn
    torch = pytest.importorskip("torch")

    def make(values, negated=False, requires_grad=False):
        plain = torch.tensor(values, dtype=torch.float64, requires_grad=requires_grad)
        return torch.complex(plain, plain).conj().imag if negated else plain

    return make


@po.kernel
def add(x, y):
    for i in range(len(x)):
        y[i] += x[i]


def test_a_lazily_negated_tensor_is_refused(tensor):
    for function in add, po.compile(add.program(np.ones(1), np.ones(1))):
        with pytest.raises(po.ArgumentError, match=r"x is a lazily negated .* pass x\.resolve_neg\(\)"):
            function(tensor([1.0, 2.0], negated=True), np.zeros(2))
        with pytest.raises(po.ArgumentError, match="y is a lazily negated"):
            function(np.zeros(2), tensor([1.0, 2.0], negated=True))


def test_a_tensor_that_needs_a_gradient_is_refused(tensor):
    with pytest.raises(po.ArgumentError, match=r"x requires a gradient.* pass x\.detach\(\)"):
        add(tensor([1.0], requires_grad=True), np.zeros(1))


def test_tensors_are_read_in_place(tensor):
    y = np.ones(2)
    add(tensor([1.0, 2.0]), y)
    add(tensor([]), y)
    assert y.tolist() == [2, 3]
