"""Signals stop kernels that would never end. Each test runs in a process of its own, which signals itself."""

import _thread
import os
import resource
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest

import polyopt as po

ENDLESS = 2**62


@po.kernel
def recurrence(n):
    x = 0.3
    for _ in range(n):
        x = 3.9 * x * (1 - x)
    return x


@po.kernel
def spin(flags):
    while flags[0]:
        pass


@po.kernel(threads=3)
def powers(A, n):
    B = A.copy()
    for _ in range(n):
        B = B @ A
    return B.trace()


@po.kernel(threads=3)
def orbits(steps, table):
    """Only the iterations with negative steps never end."""
    for i in range(len(steps)):
        k, left = 0, steps[i]
        while left != 0:
            left -= 1
            k = table[k]
        steps[i] = k


@po.kernel
def shifted(a, b, n):
    for _ in range(n):
        for i in range(len(a)):
            a[i] = 0.5 * b[i - 1] + 1


def once_busy(action):
    """Acts once this process has spent a while in the kernel that it is about to call."""

    def wait(start):
        while time.process_time() < start + 0.03:
            time.sleep(0.005)
        action()

    threading.Thread(target=wait, args=(time.process_time(),), daemon=True).start()


def ctrl_c():
    os.kill(os.getpid(), signal.SIGINT)


def assert_stops(kernel, *args, action=ctrl_c, error=KeyboardInterrupt):
    kernel.workspace_bytes(*args)  # compiles
    once_busy(action)
    with pytest.raises(error) as caught:
        kernel(*args)
    assert caught.traceback[-1].name in ("reraise", "handler")


def peak_bytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def every_kind_of_loop():
    for _ in range(2):  # through the binder, and then through the native entry
        assert_stops(recurrence, ENDLESS)
        assert recurrence(5) == pytest.approx(recurrence.py_func(5))
    assert_stops(spin, np.ones(1))
    a = np.ones(100)
    assert_stops(shifted, a, a, ENDLESS)
    # The caller runs out of work, and waits for the others.
    assert_stops(orbits, np.repeat([100_000, -1], [2000, 2]), np.zeros(1, int))
    A = np.eye(700)
    assert_stops(powers, A, ENDLESS)
    before = peak_bytes()
    for _ in range(5):
        assert_stops(powers, A, ENDLESS)
    assert peak_bytes() - before < 3 * A.nbytes
    assert powers(A, 2) == 700


def pythons_rules():
    calls = []

    def handler(*_):
        calls.append(recurrence(10**6))
        if len(calls) == 3:
            raise TimeoutError
        once_busy(ctrl_c)

    recurrence(10**6)
    assert_stops(recurrence, ENDLESS, action=_thread.interrupt_main)
    signal.signal(signal.SIGINT, handler)
    assert_stops(recurrence, ENDLESS, error=TimeoutError)
    assert len(calls) == 3

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGALRM, lambda *_: sys.exit())
    once_busy(lambda: (ctrl_c(), signal.setitimer(signal.ITIMER_REAL, 0.1)))
    with pytest.raises(SystemExit):
        recurrence(ENDLESS)

    # Ctrl-C is for the main thread, which in a forked child is the one that forked.
    def fork():
        if (child := os.fork()) == 0:
            assert_stops(recurrence, ENDLESS)
            os._exit(7)
        calls.append(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))

    signal.signal(signal.SIGINT, signal.default_int_handler)
    (forker := threading.Thread(target=fork)).start()
    forker.join()
    assert calls[-1] == 7
    (other := threading.Thread(target=recurrence, args=(ENDLESS,), daemon=True)).start()
    assert_stops(recurrence, ENDLESS)
    other.join(0.1)
    assert other.is_alive()


def a_fault_stops_later_iterations():
    steps = np.repeat([0, 3, 0, -1], [500, 1, 200, 1300])
    table = np.array([1, 2, 9])
    with pytest.raises(IndexError, match="index 9"):
        climb(steps, table)


@po.kernel(threads=3)
def climb(steps, table):
    for i in range(len(steps)):
        k, left = 0, steps[i]
        while left < 0:
            k = table[k] % 2
        steps[i] = table[table[2]] if left == 3 else k


@pytest.mark.parametrize("scenario", [every_kind_of_loop, pythons_rules, a_fault_stops_later_iterations])
def test_in_a_new_process(scenario):
    script = f"from tests.runtime.jit.test_interrupts import *\n{scenario.__name__}()"
    command = [sys.executable, "-W", "ignore", "-c", script]
    done = subprocess.run(command, cwd=Path(__file__).parents[3], capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stderr) == (0, "")
