"""A value that is computed twice has the same bits both times, and matrix products are still fused."""

import ctypes

import numpy as np
import pytest

import polyopt as po
from polyopt.tools.cc.rewrite import rewrite_c
from tests.c_runner import compile_many, load_c, needs_gcc

rng = np.random.default_rng(0)


def named(x, g):
    z = x * g
    return z - z.min()


def written_twice(x, g):
    return x * g - (g * x).max()


def cancelled(x, g):
    return x * g - g * x


def squared(x, g):
    return x * x - (x**2).min()


def scaled_extremum(x, g):
    lowest = x.min() * g
    return x * g - lowest


def through_a_copy(x, g):
    lowest = x[0] * g
    for i in range(len(x)):
        item = x[i]
        lowest = min(lowest, item * g)
    out = np.empty_like(x)
    for i in range(len(x)):
        out[i] = x[i] * g - lowest
    return out


def added_and_taken_away(x, g):
    y = np.zeros_like(x)
    y += x * g
    y -= x * g
    return y


def sum_in_two_spellings(x, g):
    kept = np.empty_like(x)
    out = np.empty_like(x)
    for i in range(len(x)):
        kept[i] = x[i] * g
    for i in range(len(x)):
        out[i] = (x[i] * g + x[0]) - (kept[i] + x[0])
    return out


def compared(x, g):
    return np.where(x * g > g / 2, x * g - g / 2, 0 * x)


def cross(x, g):
    return x[1:] * x[:-1] - x[:-1] * x[1:]


TWICE = [
    *(named, written_twice, cancelled, squared, scaled_extremum, through_a_copy),
    *(added_and_taken_away, sum_in_two_spellings, compared, cross),
]


@pytest.mark.parametrize("function", TWICE)
def test_a_product_that_is_seen_twice_is_rounded(function):
    x, g = rng.random(211, np.float32), np.float32(0.3)
    assert po.kernel(function)(x, g).tolist() == function(x, g).tolist()


def test_a_producer_that_is_inlined():
    (n,) = po.sizes("n")
    X, k = po.placeholder((n,), "float64", name="X"), po.reduce_axis(n, name="k")
    Z = po.compute((n,), lambda i: X[i] * 0.3, name="Z")
    Y = po.compute((n,), lambda i: Z[i] - po.min(Z[k], axis=k), name="Y")
    x = rng.random(101)
    got = po.compile(po.Schedule(po.program([X], [Y])).inline("Z"))(x)
    assert got.tolist() == (x * 0.3 - (x * 0.3).min()).tolist()


def test_every_lane_and_the_remainder_agree():
    @po.kernel
    def curve(x, out):
        for i in range(len(x)):
            out[i] += np.exp(x[i] * 0.3 + 0.1) * np.log(x[i]) + np.tanh(x[i]) * np.sin(x[i]) + 0.7 * x[i]

    for value in rng.random(20):
        out = np.zeros(127)
        curve(np.full(127, value), out)
        assert len(set(out.tolist())) == 1


def matmul(A, B, C):
    C += A @ B
    return A * B


def rank_two(A, B, C):
    for i in range(len(C)):
        for j in range(len(C)):
            for k in range(len(C)):
                C[i, j] -= A[i, k] * B[j, k] + B[i, k] * A[j, k]


def smooth(A, B, C):
    C[1:-1] = A[1:-1] + 0.1 * (A[:-2] - 2.0 * A[1:-1] + A[2:])


def taps(A, B, C):
    C[1:-1] = A[1:-1] + B[0, 0] * A[:-2] + B[0, 1] * A[2:]


@pytest.mark.parametrize(("function", "count"), [(matmul, 1), (rank_two, 2), (smooth, 2), (taps, 2)])
def test_products_and_stencils_are_fused(function, count):
    program = po.kernel(function).program(*(np.ones((4, 4)) for _ in range(3)))

    def fused(strict_fp=False, target="avx2"):
        text = po.Schedule(program, strict_fp, po.Target.named(target)).emit("llvm")
        assert " contract " not in text
        return text.count("call double @llvm.fma.")

    assert (fused(), fused(target="neon"), fused(strict_fp=True), fused(target="sse2")) == (
        count,
        count,
        0,
        0,
    )


FUSING = ("-O3", "-mfma", "-mavx2", "-ffp-contract=fast")
needs_fma = pytest.mark.skipif(not po.Target().has("fma"), reason="this machine has no FMA")


@needs_gcc
@needs_fma
def test_emitted_c_rounds_them_too():
    x, g = rng.random(211, np.float32), np.float32(0.3)
    schedules = [po.auto(po.kernel(function).program(x, g)) for function in TWICE]
    for function, compiled in zip(TWICE, compile_many(schedules, flags=FUSING), strict=True):
        assert compiled(x, g).tolist() == function(x, g).tolist(), function.__name__


SOURCE = """
void spread(int n, double g, double *x, double *y, double *z) {
    for (int i = 0; i < n; i++) y[i] = x[i] * g;
    for (int i = 0; i < n; i++) { double t = x[n - 1 - i] * g; z[i] = t - y[n - 1 - i]; }
}
"""


@needs_gcc
@needs_fma
def test_rewritten_c_rounds_them_too(tmp_path):
    (tmp_path / "spread.c").write_text(SOURCE)
    text = rewrite_c(tmp_path / "spread.c", lambda lowered: [po.auto(lowered.program)]).text.decode()
    x, y, z = rng.random(101), np.ones(101), np.ones(101)
    pointers = (ctypes.c_void_p(array.ctypes.data) for array in (x, y, z))
    load_c(text, FUSING).spread(101, ctypes.c_double(0.3), *pointers)
    assert not z.any()
