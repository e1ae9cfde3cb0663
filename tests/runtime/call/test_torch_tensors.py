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
        self.dtype, self._version = self.memory.dtype, 0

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
        module = types.SimpleNamespace(Tensor=StandIn, autograd=autograd, is_grad_enabled=lambda: True)
        module.get_num_threads, module.bfloat16 = lambda: 1, None
        monkeypatch.setitem(sys.modules, "torch", module)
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


needs_writable_views = pytest.mark.skipif(
    not np.from_dlpack(np.ones(1)).flags.writeable, reason="this NumPy makes every DLPack view read-only"
)


@needs_writable_views
def test_a_write_raises_the_version_and_a_read_does_not(tensor):
    x, y = tensor([1.0, 2.0]), tensor([1.0, 1.0])
    add.workspace_bytes(x, y)
    add(x, y)
    assert (x._version, y._version, y.tolist()) == (0, 1, [2, 3])
    add(y, y)  # in source order
    assert (y._version, y.tolist()) == (2, [4, 6])
    po.compile(po.kernel(lambda x: x * 3).program(np.ones(1)))(x, out=y)
    assert (x._version, y._version, y.tolist()) == (0, 3, [3, 6])


@needs_writable_views
@pytest.mark.parametrize("name", ["float16", "bfloat16"])
def test_tensors_of_halves(name):
    torch = pytest.importorskip("torch")
    x, y = (torch.linspace(-3, 5, 42).reshape(2, 21) ** 3).to(getattr(torch, name))
    expected = y.clone()
    expected[::3] += x[:7]
    add(x[:7], y[::3])
    assert torch.equal(y, expected) and y._version == 1


@needs_writable_views
def test_autograd_notices_that_a_kernel_overwrote_what_it_saved():
    torch = pytest.importorskip("torch")
    weights, data = torch.ones(2, requires_grad=True), torch.ones(2)
    loss = (weights * data).sum()
    add(torch.ones(1), data[1:])
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    with torch.inference_mode():
        add(data, result := torch.ones(2))
    assert result.tolist() == [2, 3]
