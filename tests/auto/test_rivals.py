"""The general strategies: right wherever they apply, and chosen where the cost model sees a gain."""

import numpy as np
import pytest

import polyopt as po
from polyopt.auto.cost import choice
from polyopt.auto.cost.estimate import Limit, estimate
from polyopt.auto.driver import Options, optimise
from polyopt.auto.plan import Plan
from polyopt.auto.strategies import permutable_bands
from tests.auto.kernels import positive
from tests.auto.small_tiles import SMALL_TILES
from tests.auto.test_results import assert_close, results

AVX2 = po.Target.named("avx2")


def decaying_product(A, B, C):
    for i in range(len(A)):
        for j in range(len(B)):
            for k in range(A.shape[1]):
                C[i, j] = 0.5 * C[i, j] + A[i, k] * B[j, k]


def autocorrelation(x, r):
    for lag in range(len(r)):
        total = 0.0
        for t in range(len(x) - lag):
            total += x[t] * x[t + lag]
        r[lag] = total


def nearest_place(points, sites, labels):
    for p in range(len(points)):
        best = np.inf
        for s in range(len(sites)):
            distance = abs(points[p, 0] - sites[s, 0]) + abs(points[p, 1] - sites[s, 1])
            if distance < best:
                best = distance
                labels[p] = s


def sweep_3d(U):
    for i in range(1, U.shape[0]):
        for j in range(1, U.shape[1] - 1):
            for k in range(1, U.shape[2]):
                U[i, j, k] = (U[i - 1, j + 1, k] + U[i, j - 1, k] + U[i, j, k - 1]) / 3


def seam(energy, total):
    for i in range(1, len(total)):
        for j in range(1, total.shape[1] - 1):
            total[i, j] = energy[i, j] + min(total[i - 1, j - 1], total[i - 1, j], total[i - 1, j + 1])


def row_sums(A, s):
    for i in range(len(A)):
        for j in range(A.shape[1]):
            s[i] += A[i, j]


IN_REGISTERS, IN_TILES = "stay in registers", "a permutable band"
CASES = {
    decaying_product: (IN_REGISTERS, lambda n: (positive(n, 7), positive(n + 2, 7), positive(n, n + 2))),
    autocorrelation: (IN_REGISTERS, lambda n: (positive(n + 9), positive(n))),
    nearest_place: (IN_REGISTERS, lambda n: (positive(n, 2), positive(n // 2, 2), np.zeros(n, np.int64))),
    sweep_3d: (IN_TILES, lambda n: (positive(n // 3, n, n + 3),)),
    seam: (IN_TILES, lambda n: (positive(n, 2 * n), positive(n, 2 * n))),
}


def program_of(function):
    return po.kernel(function).program(*CASES[function][1](9))


@pytest.mark.parametrize("function", CASES)
def test_a_rival_gives_plain_pythons_answer(function, monkeypatch):
    monkeypatch.setattr(choice, "CLEAR_GAIN", 0)
    (reason, make), program = CASES[function], program_of(function)
    choices = SMALL_TILES | {"band tile 0": 4, "band tile 1": 8, "band tile 2": 16}
    schedule = optimise(program, Options(choices=choices, cores=8))
    assert any(reason in each for each in schedule.reasons)
    compiled = po.compile(schedule)
    for size in 0, 1, 3, 33, 41:
        arguments = make(size)
        assert_close(results(compiled, arguments), results(function, arguments))
    assert str(po.Schedule(program).apply(schedule.script)) == str(schedule)


@pytest.mark.parametrize(
    ("function", "why"), [(autocorrelation, "needs fewer"), (sweep_3d, "keeps more cores busy")]
)
def test_the_cost_model_says_why_a_rival_won(function, why):
    program = program_of(function)
    reasons = optimise(
        program, Options(target=AVX2, typical=dict(zip(program.sizes, (900, 200, 200), strict=False)))
    ).reasons
    assert any(CASES[function][0] in each for each in reasons) and any(why in each for each in reasons)


def test_the_first_candidate_stands_if_isl_runs_out_of_work(monkeypatch):
    monkeypatch.setattr(choice, "CLEAR_GAIN", 0)
    monkeypatch.setattr(permutable_bands, "OPERATIONS", 10)
    schedule = po.auto(program_of(seam))
    assert "vectorize" in schedule.script and not any(IN_TILES in each for each in schedule.reasons)


def cost_of(script, size=2000, cores=1):
    program = po.kernel(row_sums).program(np.ones((3, 3)), np.ones(3))
    schedule = po.Schedule(program, target=AVX2).apply(script)
    return estimate(Plan(schedule, Options(typical=dict.fromkeys(program.sizes, size))), ["S0"], 0, cores)


def test_a_scalar_sum_waits_for_itself_and_a_vector_one_does_not():
    scalar, vector = cost_of(""), cost_of('vectorize("j", 32)')
    assert scalar.due[Limit.LATENCY] > scalar.cycles / 2 and vector.due[Limit.LATENCY] == 0
    assert vector.least <= vector.cycles < scalar.cycles / 1.5


def test_a_walk_down_columns_waits_for_memory_unless_they_fit_the_cache():
    assert cost_of('reorder("j", "i")').due[Limit.MEMORY] > 2 * cost_of("").due[Limit.MEMORY]
    assert cost_of('reorder("j", "i")', size=30).due[Limit.MEMORY] == 0


def test_few_tasks_leave_cores_idle():
    coarse, fine = 'split("i", 500).parallel("i_outer")', 'parallel("i")'
    assert cost_of(coarse, cores=4).cycles == pytest.approx(cost_of(fine, cores=4).cycles)
    assert cost_of(coarse, cores=32).cycles > 6 * cost_of(fine, cores=32).cycles
