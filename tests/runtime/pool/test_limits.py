"""How many threads kernels use, among other libraries and inside containers."""

import ctypes.util
import os
import subprocess
import sys
import time
from pathlib import Path

import joblib
import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import polyopt as po
from polyopt.runtime.jit.loader import compile_object
from polyopt.runtime.pool import cpus
from polyopt.runtime.pool.limits import default_threads
from polyopt.runtime.pool.workers import MAX_THREADS, pool_text
from polyopt.target import Target
from tests.c_runner import needs_gcc
from tests.runtime.pool.test_workers import run

CPUS = sorted(os.sched_getaffinity(0)) if sys.platform == "linux" else []
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it looks at threads through /proc")
needs_cores = pytest.mark.skipif(
    len(CPUS) < 2 or (cpus.cpu_quota() or len(CPUS)) < len(CPUS), reason="it needs two CPUs and no quota"
)


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    for name in "POLYOPT_NUM_THREADS", "OMP_NUM_THREADS", "OMP_PROC_BIND", "OMP_PLACES":
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")


@po.kernel
def increment(x):
    x += 1


def compiled(threads=None):
    return po.compile(increment.program(np.ones(3)), threads)


@pytest.mark.parametrize(
    ("text", "threads"),
    [("1", 1), ("5", 5), ("4,2", 4), (" 3 , 1", 3), ("100000", MAX_THREADS)]
    + [(junk, 7) for junk in ("", "0", "-2", "many", "2.5", "²", ",3")],
)
def test_omp_num_threads(text, threads, monkeypatch):
    monkeypatch.setattr("polyopt.runtime.pool.limits.usable_cores", lambda: 7)
    monkeypatch.setenv("OMP_NUM_THREADS", text)
    assert default_threads() == threads


def test_our_own_settings_win(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert (compiled().threads, compiled(threads=2).threads) == (1, 2)
    monkeypatch.setenv("POLYOPT_NUM_THREADS", "3")
    assert compiled().threads == 3


def test_joblibs_workers_keep_to_their_share(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("POLYOPT_NUM_THREADS", "9")
        function = compiled()
    with joblib.parallel_config("loky", inner_max_num_threads=3):
        assert joblib.Parallel(2, timeout=300)([joblib.delayed(getattr)(function, "threads")]) == [3]


def listed():
    (ours,) = (pool for pool in threadpool_info() if pool["user_api"] == "polyopt")
    return ours["num_threads"]


def team(threads):
    """The threads that take part in a loop so slow that all of the team do."""
    seen, deadline = set(), time.monotonic() + 0.5

    def task(begin, end, thread):
        seen.add(thread)
        while len(seen) < threads and time.monotonic() < deadline:
            time.sleep(0.001)

    run(task, threads, threads)
    return len(seen)


def test_threadpoolctl_limits_the_pool_and_lifts_its_limit(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    assert listed() == 2
    with threadpool_limits(2):
        with threadpool_limits(1, user_api="polyopt"):
            assert (listed(), team(4)) == (1, 1)
        assert listed() == 2 >= team(4)
    assert listed() == 2
    assert any(team(4) == 4 for _ in range(100))


def test_a_bad_variable_of_ours_does_not_break_threadpoolctl(monkeypatch):
    monkeypatch.setenv("POLYOPT_NUM_THREADS", "many")
    assert listed() == cpus.usable_cores()


PRELUDE = """
import ctypes, os, time, numpy as np, polyopt as po
from threadpoolctl import threadpool_limits
n = po.sizes("n")
A = po.placeholder((n,), "float32", name="A")
doubling = po.Schedule(po.program([A], [po.compute((n,), lambda i: 2 * A[i], name="B")]))
def compiled(threads=None):
    return po.compile(doubling.parallel("i"), threads)
def call(function, size):
    assert (function(np.ones(size, np.float32)) == 2).all()
def workers():
    return [int(task) for task in os.listdir("/proc/self/task") if int(task) != os.getpid()]
"""


def in_a_new_process(script, cpus=None, **environment):
    launcher = ["taskset", "-c", str(cpus)] if cpus is not None else []
    command = [*launcher, sys.executable, "-c", PRELUDE + script]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.splitlines()


@on_linux
def test_a_call_starts_only_the_workers_that_it_pays_for_and_is_allowed():
    script = """
function = compiled(64)
with threadpool_limits(1):
    call(function, 10**7)
print(len(workers()))
for size in 1000, 12_000, 100_000, 2 * 10**7:
    call(function, size)
    print(len(workers()))
"""
    limited, tiny, small, medium, large = map(int, in_a_new_process(script))
    assert (limited, tiny, small, large) == (0, 0, 1, 63)
    assert 2 <= medium <= 8


@on_linux
def test_a_run_of_small_calls_pays_for_more_workers():
    script = """
function, x, out = compiled(64), np.ones(100_000, np.float32), np.empty(100_000, np.float32)
for _ in range(20_000):
    function(x, out=out)
    if len(workers()) > 10:
        break
print(len(workers()))
"""
    assert 10 < int(*in_a_new_process(script)) < 20


LOAD_OPENMP = 'ctypes.CDLL("libgomp.so.1")\nassert len(os.sched_getaffinity(0)) == 1\n'
REPORT = """
call(function, 10**6)
print(function.threads, sorted(set().union(*map(os.sched_getaffinity, workers()))))
assert len(os.sched_getaffinity(0)) == 1
"""
COMPILE = "function = compiled()\n"


@needs_cores
@pytest.mark.skipif(not ctypes.util.find_library("gomp"), reason="libgomp is not installed")
@pytest.mark.parametrize("case", ["openmp first", "openmp later", "taskset", "narrowed later"])
def test_openmps_pin_is_not_the_processs_affinity(case):
    last = CPUS[-1]
    script, start, expected = {
        "openmp first": (LOAD_OPENMP + COMPILE, None, f"{len(CPUS)} {CPUS}"),
        "openmp later": (COMPILE + LOAD_OPENMP, None, f"{len(CPUS)} {CPUS}"),
        "taskset": (LOAD_OPENMP + COMPILE, last, "1 []"),
        "narrowed later": (
            f"{LOAD_OPENMP}{COMPILE}os.sched_setaffinity(0, [{last}])\nassert compiled().threads == 1",
            None,
            f"{len(CPUS)} {[last]}",
        ),
    }[case]
    assert in_a_new_process(script + REPORT, start, OMP_PROC_BIND="true") == [expected]


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"{text}\n")


def version_1(group, quota):
    return {f"{group}/cpu.cfs_quota_us": quota, f"{group}/cpu.cfs_period_us": 100_000}


UNIFIED, CPU = "cgroup2 cgroup2 rw", "cgroup cgroup rw,cpu,cpuacct"


@pytest.mark.parametrize(
    ("membership", "root", "kind", "files", "quota"),
    [
        ("0::/", "/", UNIFIED, {"cpu.max": "150000 100000"}, 2),
        ("0::/", "/", UNIFIED, {"cpu.max": "max 100000"}, None),
        ("0::/", "/", UNIFIED, {"cpu.max": "5 0"}, None),
        ("0::/", "/", UNIFIED, {}, None),
        ("0::/a/b", "/", UNIFIED, {"a/cpu.max": "300000 100000", "a/b/cpu.max": "max 100000"}, 3),
        ("0::/a/b", "/", UNIFIED, {"a/cpu.max": "8 1", "a/b/cpu.max": "1000 100000"}, 1),
        ("0::/a", "/", UNIFIED, {"a/cpu.max": "4 1", "a/b/cpu.max": "1 1", "c/cpu.max": "1 1"}, 4),
        ("0::/../elsewhere", "/", UNIFIED, {"cpu.max": "1 1"}, None),
        ("3:cpu,cpuacct:/a/b\n2:cpuset:/c", "/", CPU, version_1("a", 200_000) | version_1("a/b", -1), 2),
        ("3:cpu,cpuacct:/docker/x/y\n0::/", "/docker/x", CPU, version_1("y", 250_000), 3),
        ("3:cpu,cpuacct:/docker/x", "/docker/x", CPU, version_1(".", 400_000), 4),
        ("3:cpu,cpuacct:/", "/", CPU, version_1(".", -1), None),
    ],
)
def test_cpu_quotas(membership, root, kind, files, quota, tmp_path):
    write(tmp_path / "control groups", files)
    mounts = [
        "22 1 8:1 / / rw,relatime shared:1 - ext4 /dev/sda1 rw",
        rf"37 36 0:33 {root} {tmp_path}/control\040groups rw,relatime shared:9 - {kind}",
    ]
    write(tmp_path, {"cgroup": membership, "mountinfo": "\n".join(mounts)})
    assert cpus.cpu_quota(tmp_path) == quota


@on_linux
def test_the_tighter_of_the_quota_and_the_mask_counts(monkeypatch, tmp_path):
    assert cpus.cpu_quota(tmp_path) is None
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)))
    for quota, threads in (3, 3), (20, 8), (None, 8):
        monkeypatch.setattr(cpus, "cpu_quota", lambda quota=quota: quota)
        assert default_threads() == threads


STANDALONE = r"""
#define _GNU_SOURCE
#include <omp.h>
#include <sched.h>
#include <stdio.h>
long polyopt_thread_count(void);
void polyopt_parallel(void (*)(void *, long, long, long), void *, long, long);
static _Atomic int worker_cpus;

static void task(void *context, long begin, long end, long thread) {
    cpu_set_t set;
    sched_getaffinity(0, sizeof set, &set);
    if (thread) worker_cpus = CPU_COUNT(&set);
    while (!worker_cpus) sched_yield();
}

int main(void) {
    polyopt_parallel(task, 0, 2, 2);
    printf("%ld %d", polyopt_thread_count(), worker_cpus);
    return omp_get_thread_num();
}
"""


@needs_gcc
@needs_cores
def test_an_object_file_follows_the_same_rules(tmp_path, monkeypatch):
    monkeypatch.setattr("polyopt.runtime.pool.standalone.CGROUPS", "groups")
    text = pool_text(Target().triple, standalone=True)
    (tmp_path / "pool.o").write_bytes(compile_object(text, Target(), standalone=True))
    (tmp_path / "main.c").write_text(STANDALONE)
    subprocess.run(["gcc", "-fopenmp", "main.c", "pool.o", "-lm", "-lpthread"], cwd=tmp_path, check=True)

    def threads(**environment):
        command = [Path(tmp_path, "a.out")]
        output = subprocess.check_output(command, cwd=tmp_path, env=environment, timeout=120)
        count, worker_cpus = map(int, output.split())
        assert worker_cpus == len(CPUS)
        return count

    assert threads() == threads(OMP_PROC_BIND="true") == threads(OMP_NUM_THREADS="many") == len(CPUS)
    assert (threads(OMP_NUM_THREADS="5,2"), threads(OMP_NUM_THREADS="5", POLYOPT_NUM_THREADS="3")) == (5, 3)
    for files, expected in [
        (version_1("cpu", -1), len(CPUS)),
        (version_1("cpu", 150_000), 2),
        (version_1("cpu", 100_000), 1),
        (version_1("cpu", -1) | {"cpu.max": "max 100000"}, len(CPUS)),
        ({"cpu.max": "50000 100000"}, 1),
    ]:
        write(tmp_path / "groups", files)
        assert threads() == expected
