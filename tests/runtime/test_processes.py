"""Threads, forks, exit and memory."""

import gc
import os
import sys
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import polyopt as po
from polyopt.model.budgets.lock import COMPILING
from polyopt.model.budgets.work import budget
from tests.scripts import run_script

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


@po.kernel(schedule='parallel("i")', threads=4)
def roots(A):
    for i in range(len(A)):
        A[i] = np.sqrt(i)


def roots_are_right():
    A = np.zeros(200_000)
    roots(A)
    return np.array_equal(A, np.sqrt(np.arange(len(A))))


def adder(amount):
    def add(A):
        for i in range(len(A)):
            A[i] += amount

    return po.kernel(add, schedule="")


@pytest.mark.parametrize("way_in", [lambda A: A, memoryview], ids=["native entry", "binder"])
def test_a_call_releases_the_gil(way_in):
    @po.kernel(schedule="")
    def churn(flags, n):
        flags[0] = 1
        for i in range(n):
            flags[2 + flags[2] % 2] = (flags[2] * 31 + flags[3] + i) % 1009
        flags[1] = 1

    flags = np.zeros(4, np.int64)
    churn(flags.copy(), 1)
    worker = threading.Thread(target=churn, args=(way_in(flags), 20_000_000))
    worker.start()
    seen_running = False
    while worker.is_alive() and not seen_running:
        seen_running = bool(flags[2:].any()) and not flags[1]
    worker.join()
    assert seen_running


def test_many_threads_call_and_compile_at_once():
    shared = adder(0.5)

    def work(n):
        A = np.zeros(8)
        adder(n)(A)
        shared(A)
        shared(A[::-2])
        return all(roots_are_right() for _ in range(5)) and A.tolist() == [n + 0.5, n + 1] * 4

    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(work, range(6)))


def test_scheduling_waits_for_another_threads_budget():
    program, schedules = roots.program(np.zeros(1)), []
    other = threading.Thread(target=lambda: schedules.append(str(po.Schedule(program).split("i", 3))))
    with COMPILING, budget(1):
        other.start()
        other.join(0.1)
    other.join()
    assert "range" in schedules[0]


def test_a_fork_while_the_pool_is_up_and_another_thread_compiles():
    assert roots_are_right()
    is_compiling = threading.Event()

    def compile_slowly():
        with COMPILING:
            is_compiling.set()
            time.sleep(0.2)

    compiler = threading.Thread(target=compile_slowly)
    compiler.start()
    is_compiling.wait()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        child = os.fork()
    if not child:
        try:
            threading.Timer(60, os._exit, [2]).start()
            A = np.zeros(1)
            adder(77)(A)
            os._exit(0 if A[0] == 77 and roots_are_right() else 1)
        finally:
            os._exit(3)
    compiler.join()
    assert os.waitpid(child, 0)[1] == 0
    assert roots_are_right()


def test_multiprocessing_and_an_exit_while_a_kernel_runs(tmp_path):
    script = """
        import multiprocessing, threading, time
        import numpy as np
        import polyopt as po

        @po.kernel(schedule='parallel("i")', threads=2)
        def total(n):
            s = 0
            for i in range(n):
                s += i * i % 7
            return s

        if __name__ == "__main__":
            total(10**6)
            for method in "fork", "spawn":
                with multiprocessing.get_context(method).Pool(1) as pool:
                    print(*pool.map(total, [7, 7 * 10**5]))
            for n in 10**5, 2**40:
                threading.Thread(target=any, args=[(total(n) < 0 for n in [n] * 10**6)], daemon=True).start()
            time.sleep(0.1)
    """
    assert run_script(tmp_path, script) == "14 1400000\n14 1400000"


def resident_bytes():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def growth(action, times):
    for n in range(times // 5):
        action(-n)
    before = resident_bytes()
    for n in range(times):
        action(n + 1)
    return resident_bytes() - before


@linux_only
def test_memory_is_flat_over_a_million_calls():
    @po.kernel(schedule="")
    def mirrored(A):
        T, B = np.empty(len(A)), np.empty(len(A))
        for i in range(len(A)):
            T[i] = A[i] + 1
        for i in range(len(A)):
            B[i] = T[len(A) - 1 - i]
        return B, T[0]

    A = np.zeros(5)
    assert growth(lambda n: mirrored(A), 1_000_000) < 2**21


@linux_only
def test_memory_is_nearly_flat_over_compilations(monkeypatch):
    """POLYOPT_TEST_COMPILATIONS=1000 is the long version."""
    monkeypatch.setenv("POLYOPT_CACHE_BYTES", "0")
    times = int(os.environ.get("POLYOPT_TEST_COMPILATIONS", "40"))
    assert growth(lambda n: adder(n)(np.zeros(1)), times) < 2**20 + times * 40_000
