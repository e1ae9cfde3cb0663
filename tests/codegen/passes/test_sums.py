"""NumPy's sums and `po.sum` are as accurate as a pairwise sum, at any length and on any schedule."""

import math

import numpy as np
import pytest

import polyopt as po
from tests.c_runner import compile_c, needs_gcc

LONG = 300_007
FLOATS = ["float32", "float64"]


def assert_accurate(got, want, dtype, ulps=8):
    assert np.asarray(got).dtype == dtype
    np.testing.assert_allclose(got, want, rtol=ulps * np.finfo(dtype).eps)


def constant(shape, dtype):
    """Equal items are the worst case: every rounding goes the same way."""
    return np.full(shape, 0.7, dtype), np.dtype(dtype).type(0.7).item()


def total(x):
    return x.sum()


def columns(x):
    return x.sum(axis=0)


def rows(x):
    return x.sum(axis=1)


def product(a, b):
    return a @ b


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("options", [{}, {"schedule": ""}, {"strict_fp": True}], ids=str)
def test_a_sum_of_any_length(dtype, options):
    kernel = po.kernel(total, **options)
    for n in 0, 1, 31, 33, 2047, 2049, 8193, LONG:
        x, item = constant(n, dtype)
        assert_accurate(kernel(x), n * item, dtype)
    x = np.random.default_rng(0).random(LONG).astype(dtype)
    assert_accurate(kernel(x), math.fsum(x.tolist()), dtype, ulps=2)


@pytest.mark.parametrize("strict_fp", [False, True])
def test_sums_along_axes(strict_fp):
    def sums(x):
        return x.mean(), x.sum(axis=(0, 1)), x.sum(axis=1), np.linalg.norm(x, axis=(1, 2))

    kernel = po.kernel(sums, strict_fp=strict_fp)
    for shape in (300, 401, 3), (2, 20_011, 17), (1, 1, LONG):
        x, _ = constant(shape, "float32")
        for got, want in zip(kernel(x), sums(x.astype(float)), strict=True):
            assert_accurate(got, want, "float32")


@pytest.mark.parametrize("strict_fp", [False, True])
def test_variance_far_from_zero(strict_fp):
    def spread(x):
        return x.var(), x.std(ddof=1)

    x = (1000 + np.random.default_rng(1).random(LONG)).astype("float32")
    for got, want in zip(po.kernel(spread, strict_fp=strict_fp)(x), spread(x.astype(float)), strict=True):
        assert_accurate(got, want, "float32")


SCRIPTS = [
    'reorder("j", "S0_update.i")',
    'reorder("j", "S0_update.i").vectorize("j", 8)',
    'reorder("j", "S0_update.i").parallel("j")',
    'reorder("j", "S0_update.i").vectorize("S0_update.i", 8)',
    'split("j", 8).vectorize("j_inner", 8)',
    'split("j", 64).unroll("j_inner")',
    'reverse("j").vectorize("j", 4)',
    'tile({"S0_update.i": 4, "j": 16}).vectorize("i_inner", 4)',
    'split("j", 4).cache("result", at="S0_update.j_outer")',
    'split("j", 4).rfactor("j_outer")',
    'split("j", 4).rfactor("j_inner")',
    'split("j", 4).parallel("j_inner")',
    'skew("S0_update.i", "j", 1)',
]


def scheduled(x, script, strict_fp=False):
    start = po.Schedule(po.kernel(rows).program(x), strict_fp)
    return start.distribute("i", [["S0_init"], ["S0_update"]]).apply(script)


@pytest.mark.parametrize("script", SCRIPTS)
def test_any_schedule(script):
    x, item = constant((5, 50_021), "float32")
    compiled = po.compile(scheduled(x, script), threads=3)
    assert_accurate(compiled(x), np.full(5, 50_021 * item), "float32")
    for shape in (0, 3), (3, 0), (9, 1), (1, 67):
        x = np.arange(math.prod(shape), dtype="float32").reshape(shape)
        assert compiled(x).tolist() == rows(x).tolist()


def test_lanes_round_an_inner_sum():
    x, item = constant((11, 30_011), "float32")
    assert_accurate(po.kernel(total, schedule='vectorize("i", 4)')(x), x.size * item, "float32")


@pytest.mark.parametrize("script", [SCRIPTS[n] for n in (0, 3, 5, 7, 8)])
def test_strict_fp_gives_the_same_bits_on_any_schedule(script):
    x = np.random.default_rng(2).standard_normal((7, 1003)).astype("float32")
    written = po.kernel(rows, schedule="", strict_fp=True)(x)
    assert po.compile(scheduled(x, script, strict_fp=True))(x).tolist() == written.tolist()


@pytest.mark.parametrize("strict_fp", [False, True])
def test_infinities_and_nan(strict_fp):
    x = np.ones((5, 5000), "float32")
    x[0, 3], x[1, 3], x[2, 3], x[2, 4000], x[3, 77], x[4] = np.inf, -np.inf, np.inf, -np.inf, np.nan, 3e38
    got = po.kernel(rows, strict_fp=strict_fp)(x)
    np.testing.assert_array_equal(got, [np.inf, -np.inf, np.nan, np.nan, np.inf])


def test_arguments_that_overlap():
    @po.kernel
    def level(x, out):
        out[0] = x.mean()

    x, item = constant(LONG, "float32")
    level(x, x[:1])
    assert_accurate(x[0], item, "float32")


@pytest.mark.parametrize("strict_fp", [False, True])
def test_a_compute_definition(strict_fp):
    m, n = po.sizes("m n")
    A, v = po.placeholder((m, n), "float32", name="A"), po.placeholder((n,), "float32", name="v")
    k = po.reduce_axis(n, name="k")
    program = po.program([A, v], [po.compute((m,), lambda i: po.sum(A[i, k] * v[k], axis=k), name="y")])
    x, item = constant((6, LONG), "float32")
    got = po.compile(program, strict_fp=strict_fp)(x, np.ones(LONG, "float32"))
    assert_accurate(got, np.full(6, LONG * item), "float32")


@pytest.mark.parametrize("options", [{}, {"schedule": ""}, {"strict_fp": True}], ids=str)
def test_a_long_matrix_product(options):
    a, item = constant((7, 100_003), "float32")
    got = po.kernel(product, **options)(a, np.ones((100_003, 70), "float32"))
    assert_accurate(got, np.full((7, 70), 100_003 * item), "float32", ulps=128)


def test_loops_and_pythons_sum_keep_their_order_under_strict_fp():
    def by_hand(x):
        s = np.float32(0)
        for i in range(len(x)):
            s += x[i]
        return s, sum(x)

    x, _ = constant(5000, "float32")
    assert po.kernel(by_hand, strict_fp=True)(x) == by_hand(x)


@needs_gcc
@pytest.mark.parametrize("function", [total, rows, columns])
@pytest.mark.parametrize("strict_fp", [False, True])
def test_emitted_c(function, strict_fp):
    x, _ = constant((20_011, 3) if function is columns else (3, 20_011), "float32")
    schedule = po.auto(po.kernel(function).program(x), strict_fp)
    assert_accurate(compile_c(schedule)(x), function(x.astype(float)), "float32", ulps=24)


def running_total(x):
    s = 0.0
    for i in range(len(x)):
        s += x[i]
    return s


def beside_other_work(x):
    s, top, halves = 0.0, 0.0, np.empty_like(x)
    for i in range(len(x)):
        half = x[i] / 2
        halves[i] = half
        top = max(top, half)
        if x[i] != 5:
            s -= x[i]
    return s + top + halves[1]


@pytest.mark.parametrize(
    ("function", "script"),
    [
        (running_total, None),
        (beside_other_work, None),
        (running_total, 'split("i", 8).vectorize("i_inner", 8)'),
    ],
)
def test_lanes_do_not_overflow_where_the_source_does_not(function, script):
    kernel = po.kernel(function, schedule=script)
    for pairs in 1, 4, 9, 50, 20_001:
        x = np.tile([1e308, -1e308], pairs)
        assert kernel(x) == function(x) == 0
    assert math.isinf(kernel(np.full(100, 1e308)))
