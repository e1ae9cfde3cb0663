"""Each random function beside SciPy's distribution. The seeds are fixed, so no test fails by chance."""

import itertools
import random

import numpy as np
import pytest
from scipy import stats

import polyopt as po

N = 100_000
UNLIKELY = 1e-4


def run(function, *args):
    np.random.seed(1)
    random.seed(1)
    return po.kernel(schedule="")(function)(*args)


def assert_follows(sample, law):
    sample = np.ravel(sample)
    if not hasattr(law, "pmf"):
        assert stats.kstest(sample, law.cdf).pvalue > UNLIKELY
        return
    assert law.support()[0] <= sample.min() and sample.max() <= law.support()[1]
    edges = np.unique(law.ppf(np.linspace(0.001, 0.999, 40)))
    chances = np.diff([0, *law.cdf(edges), 1])
    counts = np.bincount(np.searchsorted(edges, sample), minlength=len(chances))
    is_met = chances > 1e-12
    assert stats.chisquare(counts[is_met], chances[is_met] * len(sample)).pvalue > UNLIKELY


def test_numpys_closed_forms():
    def f(n, rng, scale):
        return (
            np.random.rand(n // 4, 4),
            rng.random(n, np.float32),
            rng.uniform(-1, scale, n),
            np.random.randn(4, n // 4),
            rng.standard_normal(n, np.float32),
            np.random.normal(3, scale, size=n),
            rng.lognormal(1, 0.5, n),
            np.random.exponential(scale, n),
            rng.standard_exponential(n, np.float32),
            rng.rayleigh(scale, n),
            rng.weibull(1.5, n),
            rng.pareto(3, n),
            rng.laplace(1, scale, n),
            rng.standard_cauchy(n),
            rng.geometric(0.3, n),
            np.random.randint(1, 7, n),
            np.random.randint(n, size=n, dtype=np.int32),
            rng.integers(-128, 127, n, np.int8, endpoint=True),
            np.random.choice(5, n),
        )

    laws = [
        *(
            stats.uniform(),
            stats.uniform(),
            stats.uniform(-1, 3),
            stats.norm(),
            stats.norm(),
            stats.norm(3, 2),
        ),
        *(stats.lognorm(0.5, scale=np.e), stats.expon(scale=2), stats.expon(), stats.rayleigh(scale=2)),
        *(stats.weibull_min(1.5), stats.lomax(3), stats.laplace(1, 2), stats.cauchy(), stats.geom(0.3)),
        *(stats.randint(1, 7), stats.randint(0, N), stats.randint(-128, 128), stats.randint(0, 5)),
    ]
    arguments = N, np.random.default_rng(1), 2.0
    for ours, theirs, law in zip(run(f, *arguments), f(*arguments), laws, strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        assert_follows(ours, law)


def test_pythons_functions():
    def f(n, step):
        reals, whole = np.empty((4, n)), np.empty((5, n), np.int64)
        for i in range(n):
            reals[:, i] = random.random(), random.uniform(5, 2), random.gauss(1, 2), random.expovariate(4)
            whole[0, i] = random.randint(-3, 3)
            whole[1, i] = random.randrange(n)
            whole[2, i] = (20 - random.randrange(20, 0, step)) // 3
            whole[3, i] = random.choice([0, 10, 20]) // 10
            whole[4, i] = random.getrandbits(5)
        return reals, whole

    laws = [stats.uniform(), stats.uniform(2, 3), stats.norm(1, 2), stats.expon(scale=0.25)]
    laws += [stats.randint(*ends) for ends in ((-3, 4), (0, N), (0, 7), (0, 3), (0, 32))]
    for sample, law in zip(itertools.chain(*run(f, N, -3)), laws, strict=True):
        assert_follows(sample, law)


def test_integers_of_every_width_have_all_their_bits():
    def f(n, high, rng):
        return (
            rng.integers(0, 2**64, n, np.uint64),
            rng.integers(high, size=n),
            rng.integers(-(2**63), 2**63, n),
        )

    for sample, bits in zip(run(f, N, 2**62, np.random.default_rng(1)), (64, 62, 64), strict=True):
        ones = np.unpackbits(sample.view(np.uint8), bitorder="little").reshape(N, 64).mean(axis=0)
        assert np.abs(ones[:bits] - 0.5).max() < 0.008 and not ones[bits:].any()


@pytest.mark.parametrize(
    ("function", "law", "cases"),
    [
        (lambda n, a: np.random.poisson(a, n), stats.poisson, [(0.3,), (9.9,), (10.0,), (1e3,), (1e9,)]),
        (
            lambda n, a, b: np.random.binomial(a, b, n),
            stats.binom,
            [(1, 0.5), (19, 0.5), (20, 0.5), (100, 0.97), (1000, 0.7), (10**9, 0.01)],
        ),
        (
            lambda n, a, b: np.random.gamma(a, b, n),
            lambda a, b: stats.gamma(a, scale=b),
            [(0.05, 1.0), (1.0, 2.0), (2.5, 0.5), (1e4, 1.0)],
        ),
        (lambda n, a, b: np.random.beta(a, b, n), stats.beta, [(0.5, 0.5), (0.2, 3.0), (40.0, 2.0)]),
    ],
    ids=["poisson", "binomial", "gamma", "beta"],
)
def test_rejection_methods(function, law, cases):
    kernel = po.kernel(function)
    np.random.seed(1)
    for case in cases:
        assert_follows(kernel(N, *case), law(*case))


def test_parameters_at_their_limits_and_in_arrays():
    def f(lam, n, p):
        return (
            np.random.poisson(lam),
            np.random.binomial(n, p),
            np.random.normal(lam, 0),
            np.random.gamma(lam[0]),
        )

    lam = np.array([[0.0, 1e6]])
    counts, heads, means, zero = run(f, lam, np.array([[0], [7]]), np.array([0.0, 1.0]))
    assert counts[0, 0] == 0 == zero[0] and abs(counts[0, 1] - 1e6) < 1e4
    assert heads.tolist() == [[0, 0], [0, 7]] and (means == lam).all()


def test_every_order_is_as_likely():
    def f(n, rng):
        orders = np.empty((3, n, 3), np.int64)
        for i in range(n):
            orders[0, i] = np.random.permutation(3)
            rows = np.arange(3)[:, None] + np.zeros((3, 2), np.int64)
            rng.shuffle(rows)
            orders[1, i] = rows[:, 1]
            orders[2, i] = rng.choice(4, 3, replace=False)
        return orders

    for orders, count in zip(run(f, N, np.random.default_rng(1)), (6, 6, 24), strict=True):
        codes, counts = np.unique(orders @ [16, 4, 1], return_counts=True)
        assert len(codes) == count and stats.chisquare(counts).pvalue > UNLIKELY


def test_choices_with_weights():
    def f(n, values, p):
        pairs = np.empty((n, 2), np.int64)
        for i in range(n):
            pairs[i] = np.random.choice(len(p), 2, False, p)
        return np.random.choice(values, n, p=p), pairs

    p = np.array([0.1, 0, 0.6, 0.3, 0])
    kernel = po.kernel(schedule="")(f)
    np.random.seed(1)
    chosen, pairs = kernel(N, np.arange(5.0), p)
    for sample in chosen, pairs[:, 0]:
        assert_follows(sample, stats.rv_discrete(values=(range(5), p)))
    assert_follows(pairs[pairs[:, 0] == 2, 1], stats.rv_discrete(values=([0, 3], [0.25, 0.75])))
    with pytest.raises(ValueError, match="sum to 1"):
        kernel(N, np.arange(5.0), 2 * p)


def test_bad_parameters_raise_as_in_numpy():
    def f(scale, low, high, bounds):
        return (
            np.random.normal(0, scale),
            np.random.randint(low, high),
            np.random.randint(bounds, dtype=np.uint8),
        )

    kernel, bounds = po.kernel(f), np.array([1, 256])
    assert kernel(0.0, 4, 5, bounds)[:2] == (0, 4)
    for arguments in (
        (-1.0, 0, 1, bounds),
        (1.0, 1, 1, bounds),
        (1.0, 0, 1, bounds - 1),
        (1.0, 0, 1, bounds + 1),
    ):
        for function in f, kernel:
            with pytest.raises(ValueError, match=r"scale < 0|low >= high|high <= 0|out of bounds"):
                function(*arguments)


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (
            lambda: np.random.zipf(2.0),
            "zipf is not supported in a kernel: draw those numbers before the call",
        ),
        (lambda: np.random.normal(0, -1), "scale < 0"),
        (lambda: np.random.seed(0.5), "a seed must be an integer"),
        (lambda: np.random.default_rng(0).randint(3), "randint is not supported"),
        (lambda: np.random.normal(np.zeros(3), size=2), "could not be broadcast"),
        (lambda: np.random.uniform(0, 1, 2, 3), "too many positional arguments"),
    ],
)
def test_refusals(function, reason):
    with pytest.raises(po.SourceError, match=reason):
        po.kernel(function)()
