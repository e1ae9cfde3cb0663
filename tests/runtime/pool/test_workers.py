import ctypes
import functools
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from polyopt.codegen.ir import For
from polyopt.model.expr import ZERO
from polyopt.model.tree import LoopKind
from polyopt.runtime.jit.loader import compile_object, load_object
from polyopt.runtime.pool.workers import MAX_THREADS, pool_text
from polyopt.target import Target
from tests.machine_ir import TARGETS, Compiled, argument, assign, function, j, n

Task = ctypes.CFUNCTYPE(None, ctypes.c_void_p, *[ctypes.c_int64] * 3)
FORWARD = """
declare void @polyopt_parallel(ptr, ptr, i64, i64)
define void @forward(ptr %task, i64 %count, i64 %threads) {
  call void @polyopt_parallel(ptr %task, ptr null, i64 %count, i64 %threads)
  ret void
}
"""


@functools.cache
def forwarder():
    return load_object(compile_object(FORWARD, Target()), ["forward"])


def run(task, count, threads):
    """Calls task(begin, end, thread) through the pool."""
    entry = ctypes.CFUNCTYPE(None, Task, ctypes.c_int64, ctypes.c_int64)(forwarder().address("forward"))
    entry(Task(lambda _, *chunk: task(*chunk)), count, threads)


@functools.cache
def incrementer():
    x = argument("x", "int64")
    return Compiled(function([x], For("j", ZERO, n, 1, (assign(x.at(j), x.at(j) + 1),), LoopKind.PARALLEL)))


def increments_correctly(calls, threads):
    counts = np.zeros(1009, np.int64)
    for _ in range(calls):
        incrementer()(len(counts), counts, threads=threads)
    return bool((counts == calls).all())


@pytest.mark.parametrize("threads", [2, 3, 16])
@pytest.mark.parametrize("count", [2, 3, 257, 1_000_003, 2**62 + 1])
def test_chunks_cover_the_loop_once(count, threads):
    chunks = []
    run(lambda *chunk: chunks.append(chunk), count, threads)
    begins, ends, numbers = zip(*sorted(chunks), strict=True)
    assert (*begins, count) == (0, *ends)
    assert set(numbers) <= set(range(threads))


def test_a_sleeping_worker_wakes_for_a_loop_of_two_iterations():
    for _ in range(2):
        time.sleep(0.05)
        meeting, met = threading.Barrier(2), {}
        run(lambda begin, _, thread, b=meeting, m=met: m.update({begin: (thread, b.wait(60))[0]}), 2, 2)
        assert met == {0: 0, 1: 1}


def test_the_others_take_over_from_a_thread_that_is_stuck():
    done, finished, was_relieved = [], threading.Event(), []

    def task(begin, end, thread):
        if begin == 0:
            was_relieved.append(finished.wait(60))
        done.append((begin, end))
        if sum(last - first for first, last in done) == 1000 - min(done)[0] and min(done)[0] < 200:
            finished.set()

    run(task, 1000, 2)
    assert was_relieved == [True]


def test_concurrent_callers_with_more_threads_than_cores():
    incrementer()
    with ThreadPoolExecutor(4) as callers:
        assert all(callers.map(increments_correctly, [300] * 4, [2, 3, 8, 32]))


def in_a_new_process(script):
    prelude = "import os, time\nfrom tests.runtime.pool.test_workers import *\n"
    command = [sys.executable, "-W", "ignore", "-c", prelude + script]
    done = subprocess.run(command, cwd=Path(__file__).parents[3], capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.split()


def test_the_child_of_a_fork_gets_workers_of_its_own():
    script = """
increments_correctly(3, 2)
if os.fork() == 0:
    test_a_sleeping_worker_wakes_for_a_loop_of_two_iterations()
    os._exit(not increments_correctly(3, 2))
print(os.wait()[1], increments_correctly(3, 2))
"""
    assert in_a_new_process(script) == ["0", "True"]


def test_idle_workers_sleep_and_do_not_hold_up_exit():
    script = f"""
print(increments_correctly(3, {MAX_THREADS + 5}))
for _ in range(200):
    before = time.process_time()
    time.sleep(0.1)
    if time.process_time() - before < 0.005:
        print("asleep")
        break
threading.Thread(target=increments_correctly, args=(10**9, 2), daemon=True).start()
time.sleep(0.05)
"""
    assert in_a_new_process(script) == ["True", "asleep"]


@pytest.mark.parametrize("name", TARGETS)
def test_the_pool_compiles_for_every_machine(name):
    target = Target.named(name)
    assert b"pthread_atfork" in compile_object(
        pool_text(target.triple, standalone=True), target, standalone=True
    )
