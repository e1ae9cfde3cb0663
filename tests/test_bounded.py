"""No input hangs the compiler. The budgets here are small, so that nothing depends on a clock."""

import _thread
import sys

import islpy as isl
import numpy as np
import pytest

import polyopt as po
from benchmarks.scaling import load
from polyopt import limits
from polyopt.auto.driver import Options, optimise
from polyopt.auto.plan import Plan
from polyopt.model.budgets.work import OverBudget, budget
from tests.beside import assert_same, numbers, schedule_of


def spend(operations):
    for _ in range(operations):
        isl.Val.zero(isl.DEFAULT_CONTEXT)


def allow_each_step(monkeypatch, operations):
    monkeypatch.setattr(limits, "OPERATIONS_PER_STEP", operations)
    monkeypatch.setattr(limits, "OPERATIONS_PER_STATEMENT", 0)


def heat(steps, A, B):
    n = len(A)
    for _t in range(steps):
        for i in range(1, n - 1):
            for j in range(1, n - 1):
                B[i, j] = A[i - 1, j] + A[i + 1, j] - A[i, j - 1] - A[i, j + 1]
        for i in range(1, n - 1):
            for j in range(1, n - 1):
                A[i, j] = B[i - 1, j] + B[i + 1, j] - B[i, j - 1] - B[i, j + 1]


def sieve(A):
    for i in range(len(A)):
        for j in range(len(A)):
            if (i + j) % 3 == 0 and i != j:
                A[i, j] += 1
            elif (i + 2 * j) % 5 == 1 or j > i + 4:
                A[i, j] += 2
            else:
                A[i, j] += 4


HEAT = (3, numbers(9, 9), numbers(9, 9))


@pytest.fixture(autouse=True)
def without_cache(monkeypatch):
    monkeypatch.setenv("POLYOPT_CACHE_BYTES", "0")


def test_inner_budgets_count_against_the_outer_one():
    with pytest.raises(OverBudget), budget(1000):
        for _ in range(20):
            with budget(500):
                spend(100)


def test_the_outer_budget_goes_on_after_an_inner_one_runs_out():
    with budget(1000):
        with pytest.raises(OverBudget), budget(100):
            spend(200)
        spend(200)
    spend(2000)


def test_an_inner_budget_starts_from_what_is_spent():
    with budget(2000):
        spend(1000)
        with budget(500):
            spend(400)


def test_another_error_of_isl_is_not_taken_for_running_out():
    with pytest.raises(isl.Error), budget(100_000):
        isl.Set("{ [i] }").intersect(isl.Set("{ [i, j] }"))


def test_ctrl_c_stops_the_optimiser_and_leaves_it_usable(monkeypatch):
    program = po.kernel(heat).program(*HEAT)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Plan, "check_time", lambda _: _thread.interrupt_main())
        po.auto(program)
    assert isl.DEFAULT_CONTEXT.get_max_operations() == 0
    assert_same(heat, po.Schedule(program), HEAT)


def test_auto_stops_inside_a_call_of_isl(monkeypatch):
    monkeypatch.setattr(sys.modules["polyopt.auto.driver"], "OPERATIONS_PER_SECOND", 10)
    with pytest.warns(po.FallbackWarning, match="so part of it runs as written"):
        schedule = optimise(po.kernel(heat).program(*HEAT), Options(seconds=100))
    assert_same(heat, schedule, HEAT)


def test_an_intricate_automatic_schedule_gives_way_to_a_simpler_one(monkeypatch):
    schedule = po.auto(po.kernel(heat).program(*HEAT))
    assert "affine" in schedule.script
    allow_each_step(monkeypatch, 60_000)
    with pytest.warns(po.FallbackWarning, match="too intricate to turn into loops, so a simpler one is used"):
        compiled = po.compile(schedule)
    assert "affine" not in compiled.schedule.script
    actual, expected = ([3, numbers(9, 9), numbers(9, 9)] for _ in range(2))
    compiled(*actual)
    heat(*expected)
    np.testing.assert_equal(actual, expected)


def test_a_schedule_made_by_hand_is_refused(monkeypatch):
    schedule = schedule_of(heat, *HEAT).split("S0.i", 4)
    allow_each_step(monkeypatch, 100)
    with pytest.raises(po.ScheduleError, match="the schedule of heat is too intricate to turn into loops"):
        str(schedule)
    with pytest.raises(po.ScheduleError, match=r"reorder: .* too intricate for this step"):
        schedule.reorder("S1.j", "S1.i")
    assert not schedule.is_legal('reorder("S1.j", "S1.i")')


@pytest.mark.parametrize("limit", ["OPERATIONS_TO_READ", "OPERATIONS_PER_STEP"])
def test_a_program_that_is_too_intricate_as_written_is_refused(monkeypatch, limit):
    monkeypatch.setattr(limits, "OPERATIONS_PER_STATEMENT", 0)
    monkeypatch.setattr(limits, limit, 10)
    with pytest.raises(po.SourceError, match=r"test_bounded.py:\d+: .* of heat are too intricate to compile"):
        po.kernel(heat, schedule="")(*HEAT)


def test_the_other_front_ends_have_a_budget(monkeypatch, tmp_path):
    path = tmp_path / "clear.c"
    path.write_text("void clear(int n, double A[n]) { for (int i = 0; i < n; i++) A[i] = 0; }")
    monkeypatch.setattr(limits, "OPERATIONS_TO_READ", 10)
    with pytest.raises(po.SourceError, match="too intricate to compile"):
        po.from_c(path)
    with pytest.raises(po.SourceError, match="too intricate to compile"):
        po.from_isl("[n] -> { S[i] : 0 <= i < n }")


@pytest.mark.parametrize(
    "script", ["", 'vectorize("j", 4).parallel("i")', 'tile({"i": 3, "j": 4}).unroll("j_inner")']
)
def test_intricate_conditions_are_tested_inside_plain_loops(monkeypatch, script):
    exact = str(schedule_of(sieve, numbers(3, 3)).apply(script))
    monkeypatch.setattr("polyopt.codegen.loops.build.OPERATIONS_FOR_EXACT_LOOPS", 1)
    schedule = schedule_of(sieve, numbers(3, 3)).apply(script)
    assert str(schedule) != exact
    assert_same(sieve, schedule, *[(numbers(n, n),) for n in (0, 1, 2, 13)])


def test_hundreds_of_variables_may_be_live_at_once(tmp_path):
    count = 260
    lines = [f"x{k} = A[i] + {k}" for k in range(count)] + [f"B[i] = x{k} - B[i]" for k in range(count)]
    source = "def f(A, B):\n    for i in range(len(A)):\n" + "".join(f"        {line}\n" for line in lines)
    function, A, actual, expected = load(source, tmp_path), numbers(5), numbers(5), numbers(5)
    limit = sys.getrecursionlimit()
    po.kernel(function, schedule="")(A, actual)
    function(A, expected)
    np.testing.assert_equal(actual, expected)
    assert sys.getrecursionlimit() == limit


def test_a_wavefront_of_tiles_is_cheap_to_turn_into_loops(monkeypatch):
    def sweep(A):
        for i in range(1, A.shape[0] - 1):
            for j in range(1, A.shape[1] - 1):
                A[i, j] = A[i - 1, j + 1] - A[i, j - 1]

    tiled = schedule_of(sweep, numbers(3, 3)).skew("j", "i", 2).tile({"i": 32, "j": 256})
    schedule = tiled.wavefront("i_outer", "j_outer").unroll_and_jam("i_inner", 4)
    with monkeypatch.context() as patch:
        allow_each_step(patch, 150_000)
        assert "for j_outer" in str(schedule)
    assert_same(sweep, schedule, (numbers(35, 270),), (numbers(1, 1),))
