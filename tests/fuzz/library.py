"""Calls of the library's functions beside NumPy's, on awkward data.

Each case is an expression. Its one-letter names are parameters, which `_arguments` draws.
"""

import copy
import random
import re
import warnings

import numpy as np

import polyopt as po
from tests.frontends.python.agreement import defined

FLOATS = ("float64", "float32")
REALS = (*FLOATS, "int64", "int16", "uint8")
INTEGERS = ("int64", "int8", "uint32")
NUMBERS = (*REALS, "complex128")
MATRICES = (*FLOATS, "int64", "complex128")

# To the last bit.
EXACT = {
    "np.linspace(a, b, n), np.linspace(a, b, n, endpoint=False, retstep=True)": FLOATS,
    "np.linspace(0, 50, n, dtype=np.int32), np.linspace(x, y, 4, axis=1), np.linspace(0, 5e-324, 9)": FLOATS,
    "np.diff(x), np.diff(A, 2, axis=0), np.diff(x > 0), np.diff(A, prepend=1, append=B)": REALS,
    "np.ptp(A), np.ptp(A, 1, keepdims=True)": REALS,
    "np.cumsum(A), A.cumprod(0)": INTEGERS,
    "np.kron(A, S), np.kron(x, A), np.kron(x, v)": REALS,
    "np.isclose(x, y, 0.5), np.allclose(x, x), np.allclose(x, x, 0, 0, True), math.isclose(a, b)": NUMBERS,
    "np.array_equal(x, v), np.array_equal(x, x), np.array_equal(A, A, True), np.array_equal(x, A)": REALS,
    "np.nan_to_num(x), np.nan_to_num(A, False, 2, posinf=3, neginf=-4)": NUMBERS,
    "np.nanmax(A, 0), np.nanmin(x)": REALS,
    "np.nanargmax(x), np.nanargmin(A, 1)": REALS,
    "np.searchsorted(s, A), s.searchsorted(x, 'right'), np.searchsorted(s, a)": REALS,
    "np.searchsorted(np.sort(x), y), np.searchsorted(x, y, 'right', np.argsort(x))": FLOATS,
    "np.digitize(x, s), np.digitize(x, s[::-1], right=True), np.digitize(a, (0, 1, 2))": REALS,
    "np.bincount(k), np.bincount(k, minlength=n)": INTEGERS,
    "np.histogram(u, n)": REALS,
    "np.histogram(x, 7)": REALS,
    "np.histogram(A, n, (a, b))": REALS,
    "np.histogram(u, 30, range=(-1.5, 1.5)), np.histogram_bin_edges(u)": REALS,
    "np.histogram(x, np.concatenate((s, s[-1:] * 0 + 99, s[:0], np.full(1, 100))))": REALS,
    "np.histogram2d(u, u[::-1], (n, 4))": REALS,
    "np.histogram2d(x, y, (-2, 0, 1, 5)), np.histogram2d(x, y, 6, ((-3, 3), (0, 2)))": REALS,
    "np.sort(x), np.sort(x > 0)": REALS,
    "np.sort(A, 0), A.sort()": REALS,
    "np.sort(np.array([a, b, np.nan, 0.5, -np.inf, a * b, 1.0])), np.sort(A, None)": FLOATS,
    "np.argsort(x, kind='stable')": REALS,
    "A.argsort(0, kind='stable')": REALS,
    "sorted(u, reverse=True)[0], sorted((a, b, 0.5))[1]": REALS,
    "np.partition(x, n)[n], np.sort(np.partition(x, n)[:n])": REALS,
    "x[np.argpartition(x, -2)[-2]], np.partition(A, (0, -1), 0)[0]": REALS,
    "np.median(x), np.median(x > 0)": REALS,
    "np.median(A, 0), np.median(A, keepdims=True)": REALS,
    "np.nanmedian(x), np.nanmedian(A, 1)": REALS,
    "np.median(W[1:4, 2:5]), np.median(W[:2, :4]), np.median(W[:5, :5]), np.nanmedian(W[0, :6])": REALS,
    "np.quantile(x, q, method='lower'), np.percentile(A, 40, 1, method='nearest')": REALS,
    "np.gcd(x, y), np.lcm(A, 6), np.gcd(i, j), np.bitwise_count(x)": INTEGERS,
    "math.gcd(i, j), math.gcd(i, n, 12), math.lcm(n, 6), math.gcd(12, 18)": INTEGERS,
    "math.isqrt(abs(i)), math.isqrt(n), math.isqrt(abs((i >> 32) ** 2 - 1))": INTEGERS,
    "math.factorial(n), math.perm(15, n), math.factorial(25) / 2": INTEGERS,
    "math.comb(66, 3 * n), math.comb(n, 2)": INTEGERS,
    "pow(i, abs(j), l), pow(3, 4, 5)": INTEGERS,
    "pow(i, n - 4, l)": INTEGERS,
    "i.bit_length(), i.bit_count(), int(k.sum()).bit_length(), (5).bit_length()": INTEGERS,
}
# Sums, and products that may be fused.
CLOSE = {
    "np.logspace(a, b, n), np.logspace(0, 3, 4, base=2)": FLOATS,
    "np.gradient(A), np.gradient(x, 0.5, edge_order=2)": NUMBERS,
    "np.gradient(u, t), np.gradient(u, t, edge_order=2), np.gradient(A, 2.0, axis=1)": REALS,
    "np.trapezoid(x), np.trapezoid(u, t), np.trapezoid(A, dx=a, axis=0), np.trapezoid(A, B)": REALS,
    **{f"np.convolve(u, w, {mode!r})": NUMBERS for mode in ("full", "same", "valid")},
    **{f"np.correlate(u, w, {mode!r})": NUMBERS for mode in ("full", "same", "valid")},
    "np.convolve(x, [1, 2, 1], 'same')": REALS,
    "np.polyval(w[:4], u), np.polyval((1, 2.5, 3), a), np.polyval([2, 1], A)": NUMBERS,
    "np.cross(W[0, :3], W[1, :3]), np.cross(W[:, :3], W[0, 1:4]), np.cross(W[:3], W[2:5], axis=0)": NUMBERS,
    "np.nansum(A, 1), np.nanprod(x[:5]), np.nancumsum(x), np.nanmean(A), np.nanmean(A, 0)": REALS,
    "np.nanvar(x, ddof=1), np.nanstd(A, 1)": REALS,
    "np.average(x), np.average(u, weights=t, returned=True)": NUMBERS,
    "np.average(S, 0, S[0], True), np.average(A, 1, returned=True)": REALS,
    "np.cov(W), np.cov(u), np.cov(u, t, bias=True)": NUMBERS,
    "np.cov(W, rowvar=False, ddof=2, aweights=abs(W[:, 0]) + 1, fweights=np.arange(len(W)))": REALS,
    "np.corrcoef(W), np.corrcoef(u, t)": NUMBERS,
    "np.interp(A, t, u), np.interp(a, t, u, -1, 1)": REALS,
    "np.interp(t, t, x), np.interp(y, t, x)": FLOATS,
    "np.interp(u, t, u, period=1000.5)": REALS,
    "np.bincount(k, u)": INTEGERS,
    "np.histogram(u, n, weights=t), np.histogram(u, 5, density=True)": REALS,
    "np.histogram2d(u, t, n, density=True, weights=t)": REALS,
    "np.quantile(x, q), np.percentile(u, (25, 75))": REALS,
    "np.nanpercentile(x, 100 * q), np.percentile(W, [10, 50], 0, method='midpoint', keepdims=True)": REALS,
    "np.quantile(W[:3, :3], q), np.percentile(W[0, :5], 30)": REALS,
    "np.linalg.solve(S, R)": MATRICES,
    "np.linalg.solve(S, R[:, 0])": MATRICES,
    "np.linalg.solve(Q, Q[0])": MATRICES,
    "np.linalg.inv(S)": MATRICES,
    "np.linalg.inv(np.array([[a, 1.0], [2.0, b]]))": FLOATS,
    "np.linalg.det(S / 9)": MATRICES,
    "np.linalg.det(Q)": MATRICES,
    "np.linalg.slogdet(S)": MATRICES,
    "np.linalg.cholesky(P)": MATRICES,
    "np.linalg.cholesky(P, upper=True)": MATRICES,
    "np.linalg.matrix_power(Q, 5), np.linalg.matrix_power(Q[0], 0)": MATRICES,
    "np.linalg.matrix_power(Q[0] / 9, n - 3)": MATRICES,
}
CASES = EXACT | CLOSE
LENGTHS = (0, 1, 2, 3, 5, 8, 9, 16, 17, 32, 33, 47, 65, 100, 131)


def _arguments(rng, dtype, length):
    numbers, kind = np.random.default_rng(rng.getrandbits(32)), np.dtype(dtype).kind
    other, rows = rng.choice(LENGTHS), rng.choice((1, 2, 3, 7))

    def finite(*shape):
        """With many ties, and on the edges of bins."""
        values = numbers.integers(0 if kind == "u" else -30, 31, shape)
        if kind == "c":
            values = values + 1j * numbers.integers(-30, 31, shape)
        return (values / 10 if kind in "fc" else values).astype(dtype)

    def awkward(*shape):
        values = finite(*shape)
        if kind == "f":
            for special in rng.sample((np.nan, np.inf, -np.inf, -0.0), rng.choice((0, 0, 1, 4))):
                values[numbers.random(shape) < rng.choice((0.05, 0.3))] = special
        return values

    def regular(n):
        """Well conditioned, but only with pivoting. Now and then it has a column of zeros."""
        matrix = (finite(n, n) % 3 if kind == "i" else finite(n, n) / 9) + (n + 5) * np.eye(n, dtype=dtype)
        if n and rng.random() < 0.1:
            matrix[:, rng.randrange(n)] = 0
        return numbers.permutation(matrix)

    def definite(n):
        root = finite(n, n)
        return root @ root.conj().T + rng.choice((9, 9, 9, -99999)) * np.eye(n, dtype=dtype)

    def integer():
        return rng.choice((-1, 1)) * rng.getrandbits(rng.choice((1, 5, 31, 33, 62, 63)))

    return {
        **dict.fromkeys("xy", lambda: awkward(length)),
        **dict.fromkeys("AB", lambda: awkward(rows, length)),
        **dict.fromkeys("ab", lambda: rng.choice((0.0, 1.0, -2.5, 0.3, rng.uniform(-3, 3)))),
        **dict.fromkeys("ijl", integer),
        "v": lambda: awkward(other),
        "u": lambda: finite(length),
        "w": lambda: finite(other),
        "s": lambda: np.sort(finite(other)),
        "t": lambda: np.cumsum(numbers.integers(1, 4, length)) / 4 - 2.1,
        "k": lambda: abs(finite(length)) if rng.random() < 0.9 else finite(length),
        "n": lambda: rng.randrange(-1, 13),
        "q": lambda: rng.choice((0.0, 0.5, 1.0, 1.5, rng.random(), rng.random())),
        "W": lambda: finite(5 + rows, 6 + length),
        "S": lambda: regular(length),
        "R": lambda: finite(length, rows),
        "P": lambda: definite(length),
        "Q": lambda: np.array([regular(3) for _ in range(1 + length)]),
    }


def _outcome(function, arguments):
    arguments = copy.deepcopy(arguments)
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore", RuntimeWarning)
        try:
            return function(*arguments), *arguments
        except (ValueError, IndexError, ArithmeticError) as error:
            return error


def _leaves(value):
    if isinstance(value, tuple):
        return [leaf for item in value for leaf in _leaves(item)]
    return [] if value is None else [np.asarray(value)]


def compare(case, dtype, rng, lengths, **options):
    names = sorted(set(re.findall(r"(?<![\w.'])[a-zA-Z](?![\w'])", case)))
    plain = defined(f"def f({', '.join(names)}):\n    return {case}")
    kernel = None
    for length in lengths:
        draw = _arguments(rng, dtype, length)
        arguments = [draw[name]() for name in names]
        expected = _outcome(plain, arguments)
        if kernel is None and isinstance(expected, Exception):
            continue
        kernel = kernel or po.kernel(_flattened(case, names, expected[0]), **options)
        actual, place = _outcome(kernel, arguments), f"{case} on {dtype}, with {options} and {arguments}"
        if isinstance(expected, Exception) or isinstance(actual, Exception):
            # Of several errors, a kernel may raise any one.
            kinds = (ValueError, IndexError) if ", np." in case else type(expected)
            assert isinstance(actual, kinds) or type(expected) in type(actual).__mro__, (
                actual,
                expected,
                place,
            )
            assert isinstance(expected, Exception), (actual, place)
            continue
        for ours, theirs in zip(_leaves(actual), _leaves(expected), strict=True):
            assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), (ours, theirs, place)
            tolerance = 0 if case in EXACT else 1e-3 if dtype == "float32" else 1e-9
            np.testing.assert_allclose(ours, theirs, tolerance, tolerance, err_msg=place)
            assert tolerance or np.array_equal(ours, theirs, equal_nan=True), place
    assert kernel, f"NumPy refused every call of {case}"


def _flattened(case, names, result):
    """A kernel returns one flat tuple."""

    def paths(value, path):
        if isinstance(value, tuple):
            return [each for n, item in enumerate(value) for each in paths(item, f"{path}[{n}]")]
        return [] if value is None else [path]

    return defined(
        f"def f({', '.join(names)}):\n    all = {case}\n    return {', '.join(paths(result, 'all'))}"
    )


def trial(rng: random.Random) -> None:
    case = rng.choice(list(CASES))
    lengths = [*rng.choices(LENGTHS[6:], k=12), *rng.choices(LENGTHS, k=6)]
    compare(case, rng.choice(CASES[case]), rng, lengths, strict_fp=rng.random() < 0.2)
