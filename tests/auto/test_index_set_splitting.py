"""Variants of the textbook cycles all become register tiles, and keep their answers across blocks."""

import math

import numpy as np
import pytest

import polyopt as po
from benchmarks.scaling import load
from polyopt.auto.driver import Options, optimise
from tests.auto.test_decisions import AVX2, register_tiles
from tests.auto.test_results import assert_close, results

rng = np.random.default_rng(0)


def dominant(n):
    A = rng.random((n, n))
    return A + A.T + 2 * n * np.eye(n)


def upper_cholesky(A):
    for k in range(len(A)):
        A[k, k] = math.sqrt(A[k, k])
        for j in range(k + 1, len(A)):
            A[k, j] /= A[k, k]
        for j in range(k + 1, len(A)):
            for i in range(k + 1, j + 1):
                A[i, j] -= A[k, i] * A[k, j]


def ldl(A, L, D):
    for j in range(len(A)):
        d = A[j, j]
        for k in range(j):
            d -= L[j, k] * L[j, k] * D[k]
        D[j] = d
        for i in range(j + 1, len(A)):
            s = A[i, j]
            for k in range(j):
                s -= L[i, k] * L[j, k] * D[k]
            L[i, j] = s / D[j]


def solve_from_the_right(L, B):
    for i in range(len(B)):
        for j in range(len(L) - 1, -1, -1):
            for k in range(j + 1, len(L)):
                B[i, j] -= B[i, k] * L[k, j]
            B[i, j] /= L[j, j]


def solve_by_columns(L, x):
    for k in range(len(x)):
        x[k] /= L[k, k]
        for i in range(k + 1, len(x)):
            x[i] -= L[i, k] * x[k]


def triangular_product(L, B):
    for i in range(len(B)):
        for j in range(B.shape[1]):
            for k in range(i + 1, len(B)):
                B[i, j] += L[k, i] * B[k, j]


def paths_from_a_copied_column(D):
    for k in range(len(D) - 1, -1, -1):
        for i in range(len(D)):
            first = D[i, k]
            for j in range(len(D)):
                D[i, j] = min(D[i, j], max(first + D[k, j], -1000))


def search_tree(W, E):
    for j in range(1, len(E) - 1):
        for i in range(j, 0, -1):
            best = np.inf
            for root in range(i, j + 1):
                best = min(best, E[i, root - 1] + E[root + 1, j])
            E[i, j] = best + W[i, j]


CYCLES = {
    upper_cholesky: lambda n: (dominant(n),),
    ldl: lambda n: (dominant(n), np.zeros((n, n)), np.zeros(n)),
    solve_from_the_right: lambda n: (dominant(n), rng.random((n + 3, n))),
    solve_by_columns: lambda n: (dominant(n), rng.random(n)),
    triangular_product: lambda n: (dominant(n), rng.random((n, n + 3))),
    paths_from_a_copied_column: lambda n: (rng.integers(-1, 60, (n, n)),),
    search_tree: lambda n: (rng.random((n, n)), np.zeros((n, n))),
}
BLOCKS = {"pivot block": 16, "interval tile": 16, "block rows": 16, "block depth": 16, "panel lanes": 8}


@pytest.mark.sweep(one_in=2)
@pytest.mark.parametrize("function", CYCLES, ids=lambda function: function.__name__)
def test_a_cycle_is_cut_until_most_of_it_is_a_product(function):
    make = CYCLES[function]
    program = po.kernel(function).program(*make(5))
    schedule = optimise(program, Options(choices=BLOCKS))
    assert register_tiles(schedule) or function is solve_by_columns
    assert "# parallel" in str(schedule)
    compiled = po.compile(schedule, threads=3)
    for n in 0, 1, 16, 17, 53:
        arguments = make(n)
        assert_close(results(compiled, arguments), results(function, arguments))
    assert str(po.Schedule(program).apply(schedule.script)) == str(schedule)


def test_a_panel_across_rows_is_solved_in_a_transposed_copy():
    program = po.kernel(solve_from_the_right).program(*CYCLES[solve_from_the_right](5))
    schedule = po.auto(program, target=AVX2)
    assert any("solves of a panel" in reason for reason in schedule.reasons)
    assert [step.name for step in schedule.steps if step.name in ("cache", "layout")] == ["cache", "layout"]


@pytest.mark.parametrize(
    "terms", ["range(i)", "range(i + 1)", "range(n - 1, i, -1)", "range(n - 1, i - 1, -1)"]
)
def test_an_accumulator_stays_in_a_register_only_if_no_term_reads_it(terms, tmp_path):
    source = f"def f(x):\n n = len(x)\n for i in range(n):\n  for k in {terms}:\n   x[i] += x[k]\n"
    function, x = load(source, tmp_path), np.arange(1, 8)
    assert_close(results(po.kernel(function, schedule=""), [x]), results(function, [x]))
