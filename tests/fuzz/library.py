"""Calls of the library's functions beside NumPy's, on awkward data.

Each case is an expression. Its one-letter names are parameters, which `_arguments` draws. A trial takes
one call from a case, and makes it in one of the `SETTINGS`.
"""

import ast
import copy
import random
import re
import warnings

import numpy as np

import polyopt as po
from polyopt.model.dtypes import DType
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
    "np.select([x < 0, y > 1], [x, y], 7), np.isposinf(x), np.isneginf(A), np.fix(x)": REALS,
    "np.divmod(u, 4), np.modf(x), np.asanyarray(x), np.asarray_chkfinite(u)": FLOATS,
    "np.ediff1d(A), np.ediff1d(x, y, x[:1]), np.trim_zeros(u), np.trim_zeros(k, 'f')": REALS,
    "np.pad(A, n, 'reflect'), np.pad(x, (3, n), 'wrap'), np.pad(A, ((1, 2), (3, 0)), 'symmetric')": NUMBERS,
    "np.insert(x, n, 5), np.insert(A, -1, A[:, 0], 1), np.insert(x, np.argsort(t) // 2, y)": REALS,
    "np.hsplit(W, (2, 3))[1], np.dsplit(Q, 3)[2], np.broadcast_shapes(A.shape, (3, 1, 1))": REALS,
    "np.triu_indices_from(A, 1), np.tril_indices_from(A)": REALS,
    "np.lexsort((x, u))": REALS,
    "x.max(initial=1), np.min(A, 0, initial=9, where=B > 1), np.amax(A, 1, initial=0)": REALS,
    "np.amin(x, initial=2)": REALS,
    "np.maximum.reduceat(x, k), np.minimum.reduceat(A, k, 1)": INTEGERS,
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
    "np.geomspace(a, a * 70, n), np.sinc(x), np.unwrap(3 * u), np.unwrap(W, axis=0, period=1.77)": FLOATS,
    "np.hanning(n), np.hamming(n), np.blackman(n), np.bartlett(n), np.kaiser(n, a)": FLOATS,
    "np.vander(u, 4), np.polyder(u, 2), np.polynomial.polynomial.polyval(u, W[0, :3])": NUMBERS,
    "np.vdot(u, u), np.trace(W, 1), np.add.reduceat(W, (0, 3, 2))": NUMBERS,
    "np.sum(A, 1, where=B > 0, initial=2), x.mean(where=y > 0)": REALS,
    "np.nancumprod(x[:5]), np.nanquantile(x, q), np.linalg.norm(u, 1), np.linalg.norm(u, n)": REALS,
    "np.linalg.norm(W, np.inf), np.linalg.norm(W, 3, 0, True), np.linalg.norm(W, 'fro')": NUMBERS,
}
DECOMPOSITIONS = {
    "np.linalg.qr(S), np.linalg.qr(G, 'complete'), np.linalg.qr(G.T, 'r')": MATRICES,
    "spectral(np.linalg.eigh(S)), spectral(np.linalg.eigh(Q, 'U')), np.linalg.eigvalsh(P)": MATRICES,
    "singular(np.linalg.svd(W, False)), singular(np.linalg.svd(Q))": MATRICES,
    "singular(np.linalg.svd(R, False)), singular(np.linalg.svd(Z))": MATRICES,
    "np.linalg.svdvals(W), np.linalg.matrix_rank(S), np.linalg.cond(G), np.linalg.norm(W, 2)": MATRICES,
    "np.linalg.lstsq(G, G[:, 0] ** 2), np.linalg.lstsq(S, R, 1e-5), np.linalg.pinv(G.T)": MATRICES,
    "np.polyfit(np.linspace(-1, 2, W.shape[1]), W[0], 2)": FLOATS,
    "np.polyfit(np.arange(len(W)), W, 1, w=W[:, 0] * 0 + 2)": FLOATS,
}
CASES = EXACT | CLOSE | DECOMPOSITIONS
LENGTHS = (0, 1, 2, 3, 5, 8, 9, 16, 17, 32, 33, 47, 65, 100, 131)
TOLERANCES = {"float32": 1e-3, "float16": 1e-2, "bfloat16": 6e-2}
ROWS = (1, 2, 3, 7)
# How the arrays reach the call: as they are, as views, with a length that data decides, or as rows in a loop.
SETTINGS = ("plain", "strided", "view", "prefix", "mask", "loop")


def spectral(result):
    """Eigenvectors are defined only up to a phase, so what they multiply out to is compared."""
    v = result.eigenvectors
    return result.eigenvalues, (v * result.eigenvalues[..., None, :]) @ np.conj(v.mT), np.conj(v.mT) @ v


def singular(result):
    u, s, vh = result
    return s, (u * s[..., None, :]) @ vh, np.conj(u.mT) @ u, vh @ np.conj(vh.mT)


def _arguments(rng, dtype, length, other, rows):
    numbers, kind = np.random.default_rng(rng.getrandbits(32)), DType(dtype).kind
    dtype = DType(dtype).numpy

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

    def regular(n, singular=0.1):
        """Well conditioned, but only with pivoting. Now and then it has a column of zeros."""
        matrix = (finite(n, n) % 3 if kind == "i" else finite(n, n) / 9) + (n + 5) * np.eye(n, dtype=dtype)
        if n and rng.random() < singular:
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
        "G": lambda: regular(length + rows, 0)[:, : length + 1].copy(),
        "Z": lambda: np.triu(numbers.integers(-1, 2, (length, length)), rng.randrange(2)).astype(dtype),
        "R": lambda: finite(length, rows),
        "P": lambda: definite(length),
        "Q": lambda: np.array([regular(3) for _ in range(1 + length)]),
    }


def _outcome(function, arguments, is_strided=False):
    arguments = copy.deepcopy(arguments)
    if is_strided:
        arguments = [np.repeat(each.T, 2, 0)[::2].T if np.ndim(each) else each for each in arguments]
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


def _paths(value, path="all"):
    if isinstance(value, tuple):
        return [each for n, item in enumerate(value) for each in _paths(item, f"{path}[{n}]")]
    return [] if value is None else [path]


def _function(parameters, lines):
    text = f"def f({', '.join(parameters)}):\n" + "\n".join(f"    {line}" for line in lines)
    return defined(text, spectral=spectral, singular=singular)


def _in_setting(case, setting, arguments, result):
    """A function that makes the call, and gives the parts of its result in one flat tuple."""
    arrays, paths = [name for name, value in arguments.items() if np.ndim(value)], _paths(result)
    parameters = [f"{name}_" if name in arrays else name for name in arguments]
    taken = {
        "view": "X_[::-1].T",
        "prefix": "X_[: X_count[0]]",
        "mask": "X_[X_count > 0]",
        "loop": "X_[turn]",
    }
    lines = [f"{name} = {taken.get(setting, 'X_').replace('X', name)}" for name in arrays] + [f"all = {case}"]
    if setting in ("prefix", "mask"):
        parameters += [f"{name}_count" for name in arrays]
    if setting != "loop":
        return _function(parameters, [*lines, f"return {', '.join(paths) or 0}"])
    made = [f"out{n} = np.zeros((turns, room), '{leaf.dtype}')" for n, leaf in enumerate(_leaves(result))]
    lines += [f"out{n}[turn, : np.size({path})] = np.ravel({path})" for n, path in enumerate(paths)]
    loop = ["for turn in range(turns):", *(f"    {line}" for line in lines)]
    returned = ", ".join(f"out{n}" for n in range(len(paths)))
    return _function([*parameters, "turns", "room"], [*made, *loop, f"return {returned or 0}"])


def _passed(setting, draws, room):
    """The arguments from which `_in_setting` recovers these."""
    values, counts = [], []
    for name, value in draws[0].items():
        if np.ndim(value) and setting == "view":
            value = value.T[::-1].copy()
        elif np.ndim(value) and setting == "loop":
            value = np.array([draw[name] for draw in draws])
        elif np.ndim(value) and setting in ("prefix", "mask"):
            counts.append(np.array([len(value)]) if setting == "prefix" else np.arange(2 * len(value)) % 2)
            value = np.concatenate((value, value)) if setting == "prefix" else np.repeat(value, 2, 0)
        values.append(value)
    return values + counts + ([len(draws), room] if setting == "loop" else [])


def compare(case, dtype, rng, lengths, setting="plain", is_exact=None, others=None, **options):
    """Gives whether NumPy took any of the calls."""
    names = sorted(set(re.findall(r"(?<![\w.'])[a-zA-Z](?![\w'=])", case)))
    is_exact = case in EXACT if is_exact is None else is_exact
    tolerance = 0 if is_exact else TOLERANCES.get(dtype, 1e-9)
    bare, plain, kernel = _function(names, [f"return {case}"]), None, None
    for length in lengths:
        draw = _arguments(rng, dtype, length, *(others or (rng.choice(LENGTHS), rng.choice(ROWS))))
        draws = [{name: draw[name]() for name in names} for _ in range(3 if setting == "loop" else 1)]
        first = _outcome(bare, list(draws[0].values()))
        if not isinstance(first, Exception) and kernel is None:
            plain = _in_setting(case, setting, draws[0], first[0])
            kernel = po.kernel(plain, **options)
        if kernel is None:
            continue
        sizes = [] if isinstance(first, Exception) else [leaf.size for leaf in _leaves(first[0])]
        arguments = _passed(setting, draws, 40 + max(sizes, default=0))
        expected, actual = (_outcome(each, arguments, setting == "strided") for each in (plain, kernel))
        place = f"{case} on {dtype} ({setting}), with {options} and {arguments}"
        if isinstance(expected, Exception) or isinstance(actual, Exception):
            # Of several errors, a kernel may raise any one.
            kinds = (ValueError, IndexError) if len(calls_in(case)) > 1 or setting == "loop" else ()
            assert isinstance(actual, (*kinds, type(expected))), (actual, expected, place)
            assert isinstance(expected, Exception), (actual, place)
            continue
        for ours, theirs in zip(_leaves(actual), _leaves(expected), strict=True):
            assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), (ours, theirs, place)
            if ours.dtype.kind == "V":  # bfloat16
                ours, theirs = ours.astype(np.float32), theirs.astype(np.float32)
            np.testing.assert_allclose(ours, theirs, tolerance, tolerance, err_msg=place)
            assert tolerance or np.array_equal(ours, theirs, equal_nan=True), place
    return kernel is not None


def calls_in(case):
    tree = ast.parse(case, mode="eval").body
    return [ast.unparse(each) for each in (tree.elts if isinstance(tree, ast.Tuple) else [tree])]


def trial(rng: random.Random) -> None:
    """Each class of sizes is compiled anew, so a trial draws new data for one set of sizes."""
    case, call = rng.choice([(case, call) for case in CASES for call in calls_in(case)])
    dtype, setting, strict_fp = rng.choice(CASES[case]), rng.choice(SETTINGS), rng.random() < 0.2
    for _ in range(5):
        lengths, others = [rng.choice(LENGTHS)] * 8, (rng.choice(LENGTHS), rng.choice(ROWS))
        if compare(call, dtype, rng, lengths, setting, case in EXACT, others, strict_fp=strict_fp):
            break
