"""Where the vectors go when the short extents are compiled in. The fuzzer compares the results."""

import numpy as np
import pytest

import polyopt as po
from polyopt.codegen import ir
from polyopt.codegen.lower import machine_ir
from polyopt.model.expr import Op
from polyopt.model.tree import LoopKind, loops

AVX512 = po.Target.named("avx512")


def gains(picture, factors, out):
    for x in range(len(picture)):
        for c in range(picture.shape[1]):
            out[x, c] = picture[x, c] * factors[c]


def products(A, B, C):
    for b in range(len(C)):
        for i in range(C.shape[1]):
            for j in range(C.shape[2]):
                for k in range(A.shape[2]):
                    C[b, i, j] += A[b, i, k] * B[b, k, j]


def states(A, b, u, x):
    for t in range(len(u)):
        for i in range(len(b)):
            x[t + 1, i] = b[i] * u[t]
            for j in range(len(b)):
                x[t + 1, i] += A[i, j] * x[t, j]


def planes(picture, factors, out):
    for c in range(len(factors)):
        out[:, c] = picture[:, c] * factors[c]


def scheduled(function, *shapes, strict_fp=False):
    program = po.kernel(function).schedule_for(*map(np.zeros, shapes)).program
    schedule = po.auto(program, strict_fp, AVX512)
    assert str(po.Schedule(program, strict_fp, AVX512).apply(schedule.script)) == str(schedule)
    return schedule


def names(schedule, kind):
    return [loop.name[0] for loop, _ in loops(schedule.nest.order) if loop.kind is kind]


@pytest.mark.parametrize("function", [gains, planes])
def test_channels_run_in_whole_vectors(function):
    schedule = scheduled(function, (50_000, 3), 3, (50_000, 3))
    assert schedule.reasons[-1].endswith("and c are one run through memory")


def test_a_few_long_rows_are_shared_out_in_chunks():
    def scaled(rows, factors):
        rows *= factors[:, None]

    assert len(names(scheduled(scaled, (3, 50_000), 3), LoopKind.PARALLEL)) == 2


@pytest.mark.parametrize("channels", [2, 5, 8, 12])
def test_a_few_recurrences_run_side_by_side(channels):
    def smoothed(x, y):
        for c in range(len(x)):
            last = 0.0
            for t in range(x.shape[1]):
                last = x[c, t] - last
                y[c, t] = last

    x = np.arange(channels * 1501.0).reshape(channels, -1) % 17
    y, expected = np.zeros((2, *x.shape))
    kernel = po.kernel(smoothed, threads=2)
    smoothed(x, expected)
    kernel(x, y)
    np.testing.assert_array_equal(y, expected)
    assert kernel.schedule_for(x, y).script


@pytest.mark.parametrize("taps", [2, 3, 5, 9])
@pytest.mark.parametrize("is_backwards", [False, True])
def test_a_recursive_filter_is_right(taps, is_backwards):
    def filtered(a, y):
        for t in range(len(a), len(y)):
            for j in range(len(a)):
                y[t] -= a[j] * y[t - 1 - j if is_backwards else t - len(a) + j]

    a, y = np.linspace(0.1, -0.05, taps), np.sin(np.arange(20_000))
    expected = y.copy()
    filtered(a, expected)
    po.kernel(filtered)(a, y)
    np.testing.assert_allclose(y, expected, atol=1e-13)


@pytest.mark.parametrize(("n", "vector"), [(2, "b"), (8, "j")])
def test_tiny_products_are_vectorised_across_the_batch_and_larger_ones_along_their_rows(n, vector):
    schedule = scheduled(products, *[(9000, n, n)] * 3)
    assert names(schedule, LoopKind.VECTOR) == [vector]
    assert names(schedule, LoopKind.PARALLEL) == ["b"]


@pytest.mark.parametrize(("strict_fp", "longest"), [(False, 4), (True, 8)])
def test_a_small_state_is_one_step_of_straight_code_with_short_chains(strict_fp, longest):
    def chain(expr):
        is_sum = isinstance(expr, Op) and expr.name in ("add", "muladd") and expr.dtype.is_float
        return 1 + max(map(chain, expr.args)) if is_sum else 0

    schedule = scheduled(states, (8, 8), 8, 9000, (9001, 8), strict_fp=strict_fp)
    assert names(schedule, LoopKind.SERIAL) == ["t"]
    nodes = ir.nodes(machine_ir(schedule.lowered()[1], AVX512).body)
    assert sum(chain(node.values[0]) for node in nodes if isinstance(node, ir.Assign)) == longest
