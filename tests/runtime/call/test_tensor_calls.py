"""Later calls with tensors take the native entry and PyTorch's threads, and behave as the first did."""

import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import polyopt as po
from polyopt.runtime.call import binder

torch = pytest.importorskip("torch")


@po.kernel(threads=3)
def scale(x, pair):
    factor, y = pair
    y[:] = factor * x
    return y, x.sum()


@po.kernel(threads=3)
def orbits(steps, table):
    """Only the iterations with negative steps never end."""
    for i in range(len(steps)):
        k, left = 0, steps[i]
        while left != 0:
            left -= 1
            k = table[k]
        steps[i] = k


def test_later_calls_skip_the_binder_and_give_back_the_tensors(monkeypatch):
    x, y = torch.ones(5), torch.zeros(5)
    twice = po.compile(po.kernel(lambda x: x * 2).program(x.numpy()))
    for call in range(1, 4):
        result, total = scale(x, (2.0, y))
        assert result is y and total == 5 and twice(x, out=y) is y
        assert (x._version, y._version, y.tolist()) == (0, 2 * call, [2] * 5)
        monkeypatch.setattr(binder.Call, "run", None)


def test_a_call_that_raises_has_still_written():
    for _ in range(2):
        steps = torch.tensor([1, 2])
        with pytest.raises(IndexError):
            orbits(steps, torch.tensor([5]))
        assert steps._version == 1


def test_a_gradient_may_be_lost_only_where_none_is_recorded():
    x, y = torch.ones(5, requires_grad=True), torch.zeros(5)
    for _ in range(2):
        with torch.no_grad():
            assert scale(x, (3.0, y))[0].tolist() == [3] * 5
        with pytest.raises(po.ArgumentError, match="x requires a gradient"):
            scale(x, (3.0, y))


def on_borrowed_threads():
    x, y = torch.ones(2**21), torch.zeros(2**21)
    scale(x[:4], (1.0, y[:4]))
    scale(x, (1.0, y))
    for team in 2, 3, 5, 1:
        torch.set_num_threads(team)
        x += 1
        assert scale(x, (2.0, y))[1] == x.sum() and torch.equal(y, 2 * x)

    # Another thread has the endless iteration, and the caller is waiting for it.
    torch.set_num_threads(2)
    steps, table = torch.ones(1000, dtype=torch.int64), torch.zeros(1, dtype=torch.int64)
    orbits(steps, table)
    steps[:], steps[500] = 10**5, -1
    threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        orbits(steps, table)

    if child := os.fork():
        assert os.waitpid(child, 0)[1] == 0
    else:
        signal.alarm(60)
        os._exit(int(scale(x, (2.0, y))[1] != np.sum(x.numpy())))


def test_on_borrowed_threads():
    script = "from tests.runtime.call.test_tensor_calls import *\non_borrowed_threads()"
    command = [sys.executable, "-W", "ignore", "-c", script]
    done = subprocess.run(command, cwd=Path(__file__).parents[3], capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")
