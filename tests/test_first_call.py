"""A first call keeps to its time, by settling for simpler code that is still right."""

import gc
import math
import os
import threading
import time
import warnings
from contextlib import suppress

import islpy as isl
import numpy as np
import pytest

import polyopt as po
from benchmarks.scaling import load
from polyopt import limits
from polyopt.codegen import lower
from polyopt.model.budgets.alarm import ALARM
from polyopt.model.budgets.lock import COMPILING
from polyopt.model.budgets.work import OverBudget, budget, time_limit
from polyopt.runtime.jit import timed_llvm
from tests.beside import assert_same, numbers, schedule_of
from tests.test_bounded import HEAT, allow_each_step, heat, spend


@pytest.fixture(autouse=True)
def without_cache(monkeypatch):
    monkeypatch.setenv("POLYOPT_CACHE_BYTES", "0")


def endless_call_of_isl():
    names = [f"x{n}" for n in range(30)]
    cube = isl.Set(f"{{ [{', '.join(names)}] : {' and '.join(f'0 <= {x} <= 9' for x in names)} }}")
    cube.count_val()


def assert_agrees(compiled, function, *call):
    actual, expected = ([np.copy(x) if isinstance(x, np.ndarray) else x for x in call] for _ in range(2))
    np.testing.assert_allclose(compiled(*actual) or 0, function(*expected) or 0, rtol=1e-9)
    for one, other in zip(actual, expected, strict=True):
        np.testing.assert_allclose(one, other, rtol=1e-9, atol=1e-9)


def test_one_call_of_isl_is_stopped_by_the_clock():
    with pytest.raises(OverBudget), time_limit(0.05):
        endless_call_of_isl()
    spend(10)


def test_the_outer_time_goes_on_after_an_inner_one_runs_out():
    with time_limit(1000):
        with pytest.raises(OverBudget), time_limit(0.02):
            endless_call_of_isl()
        spend(10)


def test_an_inner_limit_cannot_outlast_the_outer_one():
    with pytest.raises(OverBudget), time_limit(0.02), pytest.raises(OverBudget), time_limit(1000):
        endless_call_of_isl()
    assert ALARM.deadline == math.inf


def test_waiting_is_not_counted():
    with time_limit(0.1):
        time.sleep(0.25)
        spend(10)


def test_the_clock_is_that_of_the_thread_that_compiles():
    stopped = []

    def work():
        with pytest.raises(OverBudget), time_limit(0.02):
            endless_call_of_isl()
        stopped.append(True)

    thread = threading.Thread(target=work)
    thread.start()
    thread.join()
    assert stopped


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_the_alarm_works_after_a_fork():
    with time_limit(1000):
        spend(1)
    if not (child := os.fork()):
        try:
            with time_limit(0.02):
                endless_call_of_isl()
        except OverBudget:
            os._exit(0)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0


def test_the_alarm_leaves_no_file_open():
    with time_limit(1000):
        spend(1)
    before = len(os.listdir("/dev/fd"))
    for _ in range(20):
        with time_limit(1000):
            spend(1)
    assert len(os.listdir("/dev/fd")) <= before


def test_with_no_time_a_kernel_runs_as_written_and_says_so_once(monkeypatch):
    monkeypatch.setenv("POLYOPT_COMPILE_SECONDS", "0")
    with pytest.warns(po.FallbackWarning, match="optimising heat took too long") as caught:
        assert_agrees(po.kernel(heat), heat, *HEAT)
    code = heat.__code__
    assert [(w.filename, w.lineno) for w in caught] == [(code.co_filename, code.co_firstlineno)]


@pytest.mark.parametrize("text", ["soon", "-1", "nan"])
def test_the_time_must_be_a_number(monkeypatch, text):
    monkeypatch.setenv("POLYOPT_COMPILE_SECONDS", text)
    with pytest.raises(po.Error, match="POLYOPT_COMPILE_SECONDS must be a number of seconds"):
        po.kernel(heat)(*HEAT)


def test_loops_that_take_too_long_give_way_to_simpler_ones(monkeypatch):
    schedule, plain_ir, calls = po.auto(po.kernel(heat).program(*HEAT)), lower.plain_ir, []

    def stuck_at_first(*args):
        calls.append(args)
        if len(calls) == 1:
            ALARM.set(0)
            endless_call_of_isl()
        return plain_ir(*args)

    monkeypatch.setattr(lower, "plain_ir", stuck_at_first)
    with pytest.warns(po.FallbackWarning, match="so a simpler one is used"):
        compiled = po.compile(schedule)
    assert "affine" not in compiled.schedule.script
    assert_agrees(compiled, heat, *HEAT)


def test_a_schedule_is_found_too_intricate_only_once(monkeypatch):
    automatic = po.auto(po.kernel(heat).program(*HEAT))
    by_hand = po.Schedule(automatic.program).apply(automatic.script)
    plain_ir, calls = lower.plain_ir, []
    monkeypatch.setattr(lower, "plain_ir", lambda *args: calls.append(args) or plain_ir(*args))
    allow_each_step(monkeypatch, 60_000)
    for use in str, lambda s: s.emit("c"), po.compile:
        with pytest.warns(po.FallbackWarning, match="a simpler one is used"):
            use(automatic)
        with pytest.raises(po.ScheduleError, match="too intricate"):
            use(by_hand)
        assert len(calls) == 3


def scale(A, B):
    for i in range(len(A)):
        for j in range(len(B)):
            A[i, j] += 2 * B[j]


def test_passes_that_take_too_long_are_stopped(monkeypatch):
    program = po.kernel(scale).program(numbers(3, 3), numbers(3))
    schedule = po.Schedule(program).vectorize("j", 256).unroll_and_jam("i", 1024)
    str(schedule)
    monkeypatch.setenv("POLYOPT_COMPILE_SECONDS", "0")
    monkeypatch.setattr(limits, "SECONDS_PER_STEP", 0.02)
    with pytest.raises(po.ScheduleError, match="makes too much code to compile in time; unroll less"):
        po.compile(schedule)


def test_a_large_module_is_optimised_in_another_process(monkeypatch):
    monkeypatch.setattr(timed_llvm, "LINES_IN_PROCESS", 0)
    monkeypatch.setattr(timed_llvm, "compile_object", None)
    assert_agrees(po.kernel(scale), scale, numbers(7, 37), numbers(37))


def test_llvm_is_stopped_and_the_code_left_unoptimised(monkeypatch):
    schedule = po.auto(po.kernel(heat).program(*HEAT))
    str(schedule)
    compile_apart = timed_llvm._compile_apart
    monkeypatch.setattr(timed_llvm, "LINES_IN_PROCESS", 0)
    monkeypatch.setattr(
        timed_llvm, "_compile_apart", lambda text, target, _: compile_apart(text, target, 1e-3)
    )
    with pytest.warns(po.FallbackWarning, match="left unoptimised"):
        compiled = po.compile(schedule)
    assert_agrees(compiled, heat, 5, numbers(37, 37), numbers(37, 37))


def test_many_variables_that_cannot_be_followed_give_one_warning(monkeypatch, tmp_path):
    monkeypatch.setattr("polyopt.model.analysis.expansion.OPERATIONS_PER_ARRAY", 1)
    monkeypatch.setattr("polyopt.model.analysis.expansion.OPERATIONS_PER_ACCESS", 1)
    branches = "".join(f"        elif A[i] == {k}: A[i] = {2 * k}; B[i] = {k}\n" for k in range(1, 6))
    function = load(
        f"def f(A, B):\n    for i in range(len(A)):\n        if i == 0: A[i] = 1\n{branches}", tmp_path
    )
    with pytest.warns(po.FallbackWarning) as caught:
        assert_agrees(po.kernel(function), function, np.arange(9.0), np.zeros(9))
    assert [(w.filename, w.lineno) for w in caught] == [(function.__code__.co_filename, 5)]
    assert "taken" not in str(caught[0].message)


def line(u, v, steps):
    for _ in range(steps):
        for i in range(1, len(u) - 1):
            v[i] = (u[i - 1] + u[i] + u[i + 1]) / 3
        u, v = v, u


def line_with_ends(u, v, steps):
    n = len(u)
    for _ in range(1, steps):
        v[0] = u[0]
        for i in range(1, n - 1):
            v[i] = (u[i - 1] + u[i] + u[i + 1]) / 3
        v[n - 1] = u[n - 1]
        u, v = v, u


def line_by_parity(u, v, steps):
    for t in range(steps):
        if t % 2:
            u[1:-1] = (v[:-2] + v[2:]) / 2
        else:
            v[1:-1] = (u[:-2] + u[2:]) / 2


def wave(u, v, steps):
    for _ in range(steps):
        for i in range(1, u.shape[0] - 1):
            for j in range(1, u.shape[1] - 1):
                v[i, j] = (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1]) / 2 - v[i, j]
        u, v = v, u


def plate_with_copies(a, b, steps):
    u, v = a.copy(), b.copy()
    for _ in range(steps):
        v[1:-1, 1:-1] = (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]) / 4
        u, v = v, u
    return u.sum()


def block(u, v, steps):
    for _ in range(steps):
        v[1:-1, 1:-1, 1:-1] = (
            u[:-2, 1:-1, 2:] + u[2:, 1:-1, :-2] + u[1:-1, 2:, 1:-1] + u[1:-1, :-2, 1:-1]
        ) / 4
        u, v = v, u


@pytest.mark.parametrize(
    ("function", "large", "steps"),
    [
        (line, (601,), 259),
        (line_with_ends, (601,), 260),
        (line_by_parity, (1031,), 515),
        (wave, (131, 7), 67),
        (plate_with_copies, (131, 37), 130),
        (block, (19, 35, 21), 19),
    ],
)
def test_buffers_that_swap_are_tiled_in_time_with_little_work(monkeypatch, function, large, steps):
    monkeypatch.setenv("POLYOPT_COMPILE_SECONDS", "1000")
    rng = np.random.default_rng(0)
    with warnings.catch_warnings(), budget(3_000_000):
        warnings.simplefilter("error", po.FallbackWarning)
        compiled = po.compile(po.kernel(function).program(rng.random(large), rng.random(large), 1))
    assert "diamond" in compiled.schedule.script
    for shape, count in (large, steps), (large, 0), (large, 1), ((3,) * len(large), 4):
        assert_agrees(compiled, function, rng.random(shape), rng.random(shape), count)


def test_a_test_of_the_time_step_stands_outside_the_inner_loops():
    script = po.auto(po.kernel(line).program(numbers(9), numbers(9), 3)).script
    schedule = schedule_of(line, numbers(9), numbers(9), 3).apply(script)
    lines = str(schedule).splitlines()
    assert all("# vector" in lines[n - 1] for n, text in enumerate(lines) if "# S" in text)
    assert_same(line, schedule, (numbers(9), numbers(9), 5))


@pytest.mark.parametrize("limit", [lambda: time_limit(0.05), lambda: budget(10**9, 0.05)])
def test_ctrl_c_in_a_call_that_the_clock_then_stops(limit):
    """Python raises it on entering the `__exit__` of the limit, whose generator lives on in the traceback."""
    abandoned = limit()
    with pytest.raises(KeyboardInterrupt), COMPILING, budget(10**9, 1000):
        abandoned.__enter__()
        with suppress(isl.Error):
            endless_call_of_isl()
        raise KeyboardInterrupt
    assert_idle()
    del abandoned
    gc.collect()
    assert_idle()


def assert_idle():
    assert (ALARM.deadline, isl.DEFAULT_CONTEXT.get_max_operations()) == (math.inf, 0)
    assert not COMPILING.is_held
    spend(10)


def reaction(u, v, steps):
    for _ in range(steps):
        for i in range(1, u.shape[0] - 1):
            for j in range(1, u.shape[1] - 1):
                c = u[i, j]
                laplacian = u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1] - 4 * c
                v[i, j] = c + 0.1 * laplacian - 0.01 * laplacian * c
        u, v = v, u


def test_buffers_that_swap_round_several_statements():
    rng = np.random.default_rng(0)
    with warnings.catch_warnings(), budget(3_000_000):
        warnings.simplefilter("error", po.FallbackWarning)
        assert_agrees(po.kernel(reaction), reaction, rng.random((131, 7)), rng.random((131, 7)), 67)


def test_buffers_of_two_shapes_may_swap():
    def spread(u, v, n, steps):
        for _ in range(steps):
            for i in range(1, n):
                v[i] = u[i - 1] + len(u)
            u, v = v, u

    assert_agrees(po.kernel(spread), spread, numbers(9), numbers(12), 9, 5)
