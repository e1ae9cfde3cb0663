"""Stencils get time tiles however time and the boundary are spelled, and enough of them for the cores."""

import copy

import numpy as np
import pytest

import polyopt as po
from benchmarks import BENCHMARKS
from polyopt.auto.driver import Options, optimise
from polyopt.codegen import ir
from polyopt.codegen.lower import portable_ir
from polyopt.model.linear import evaluate
from tests.auto.small_tiles import SMALL_TILES


def by_parity(steps, U, V):
    W = np.empty((2, *U.shape), U.dtype)
    W[:] = U
    for t in range(steps):
        for i in range(1, U.shape[0] - 1):
            for j in range(1, U.shape[1] - 1):
                W[t & 1 ^ 1, i, j] = W[t & 1, i - 1, j] + W[t & 1, i + 1, j + 1] - W[t & 1, i, j - 1]
    V[:] = W[0] + W[1]


def on_a_torus(steps, U, V):
    m, n = U.shape
    for _ in range(steps):
        for i in range(m):
            for j in range(n):
                V[i, j] = U[i - 1, j] + U[(i + 1) % m, j] - U[i, j - 1]
        U, V = V, U


def on_a_ring(steps, U, V):
    u = U[0]
    for _ in range(steps):
        u[:] = np.roll(u, 1) - np.roll(u, -1) + u


def clamped(steps, U, V):
    m, n = U.shape
    for _ in range(steps):
        for i in range(m):
            for j in range(n):
                V[i, j] = U[max(i - 1, 0), j] - U[min(i + 1, m - 1), min(j + 1, n - 1)]
        U, V = V, U


def copied_back(steps, U, V):
    for _ in range(steps):
        V[1:-1, 1:-1] = U[:-2, 1:-1] + U[2:, 2:] - U[1:-1, :-2]
        U[:] = V


def in_place(steps, U, V):
    for _ in range(steps, 0, -1):
        U[1:-1, 1:-1] = U[:-2, 1:-1] + U[2:, 2:] - U[1:-1, :-2]


def grids(steps, m, n):
    return steps, *np.random.default_rng(m).integers(0, 9, (2, m, n))


@pytest.mark.sweep(one_in=2)
@pytest.mark.parametrize(
    ("function", "pipelined"),
    [
        (by_parity, 0),
        (by_parity, 1),
        (on_a_torus, 0),
        (on_a_ring, 0),
        (clamped, 0),
        (copied_back, 0),
        (in_place, 0),
    ],
)
def test_results(function, pipelined, monkeypatch):
    monkeypatch.setattr("polyopt.codegen.passes.threads.LEAST_WORK_FOR_THREADS", 0)
    program = po.kernel(function).program(*grids(2, 5, 5))
    schedule = optimise(program, Options(choices={**SMALL_TILES, "pipelined tiles": pipelined}))
    assert "diamond" in schedule.script
    assert ("double_buffer" in schedule.script) == (function in (copied_back, in_place))
    compiled = po.compile(schedule, threads=3)
    for sizes in (0, 3, 3), (3, 1, 1), (1, 2, 3), (6, 4, 2), (13, 19, 37), (8, 16, 9):
        ours = grids(*sizes)
        theirs = copy.deepcopy(ours)
        compiled(*ours)
        function(*theirs)
        np.testing.assert_array_equal(ours[1:], theirs[1:])


def test_a_grid_by_columns_gets_a_buffer_by_columns():
    steps, U, V = grids(9, 7, 12)
    ours = np.asfortranarray(U)
    schedule = po.auto(po.kernel(in_place).program(steps, ours, V))
    assert "U_odd[j + 1, i + 1]" in str(schedule)
    po.compile(schedule)(steps, ours, V)
    in_place(steps, U, V)
    np.testing.assert_array_equal(ours, U)


def tiles_in_the_middle_wave(block, values):
    """How many iterations of the parallel loop have a time step to run."""
    count = 0
    for node in block:
        if isinstance(node, ir.If):
            count += tiles_in_the_middle_wave(node.then if evaluate(node.condition, values) else (), values)
        elif isinstance(node, ir.For):
            run = range(evaluate(node.start, values), evaluate(node.stop, values), node.step)
            if node.variable == "t":
                return bool(run)
            run = [run[len(run) // 2]] if node.variable == "wave" else run
            inside = [tiles_in_the_middle_wave(node.body, {**values, node.variable: value}) for value in run]
            count += sum(inside) if ir.is_parallel(node) else max(inside, default=0)
    return count


@pytest.mark.sweep(one_in=2)
@pytest.mark.parametrize("cores", [2, 8, 32, 128])
@pytest.mark.parametrize(("name", "n"), [("jacobi-2d", 1300), ("heat-3d", 120)])
def test_the_usual_wave_has_a_tile_for_each_core(name, n, cores):
    program = BENCHMARKS[name].program()
    sizes = dict.fromkeys(program.sizes, n) | {"steps": 200}
    schedule = optimise(program, Options(cores=cores, typical=sizes))
    assert tiles_in_the_middle_wave(portable_ir(schedule.lowered()[1]).body, sizes) >= cores
