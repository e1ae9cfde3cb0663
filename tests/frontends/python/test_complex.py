import cmath
import copy
import ctypes
import itertools
import math
import pickle

import numpy as np
import pytest

import polyopt as po
from polyopt.tools.export import export
from tests.beside import printed
from tests.c_runner import compile_many, load_c, needs_gcc
from tests.frontends.python.agreement import agrees, assert_same, defined, refusal

ROOT = 0.5 + 0.25j
TABLE = np.array([1, 1j, -1, -1j])


def points(*shape, dtype=np.complex128, seed=0):
    rng = np.random.default_rng([seed, *shape])
    return (rng.normal(size=shape) + 1j * rng.normal(size=shape)).astype(dtype)


def of(expression, parameters="x, y"):
    return defined(f"def f({parameters}):\n    return {expression}\n", cmath=cmath)


def matches(function, *args, run=None):
    """As optimised, or by `run`. Errors are relative to the magnitude of each number, or to 1."""
    ours, theirs = copy.deepcopy(args), copy.deepcopy(args)
    is_single = any(getattr(arg, "dtype", None) in (np.complex64, np.float32) for arg in args)
    rtol = 2e-4 if is_single else 1e-12
    assert_same((run or po.kernel(function))(*ours), function(*theirs), rtol)
    assert_same(ours, theirs, rtol)


def arithmetic(x, y, scale):
    return (x * y + scale) / (y - 2j) - x.conj() ** 3, abs(x) * y, x == y, np.where(x.real > 0, x, 1)


def recurrence(c, steps):
    out = np.empty_like(c)
    for i in range(len(c)):
        z = 0
        for _ in range(steps):
            if abs(z) <= 2:
                z = z * z + c[i]
        out[i] = z
    return out


def pythons(z, w, k):
    q = complex(k, z.imag) / w + ROOT.conjugate() * TABLE[k % 4].real
    return q, z**k, z**-2, w**z, abs(z), z.conjugate(), z != w, bool(z), complex(z, w), (k + 0.5).real


def of_cmath(z):
    r, phi = cmath.polar(z)
    turned = cmath.rect(r, phi + cmath.pi / 2)
    return (
        turned,
        cmath.exp(z),
        cmath.log(z, 2),
        cmath.sqrt(-r),
        cmath.sin(z) * cmath.cos(1j),
        cmath.isclose(z, -0.5 + 2j),
    )


def parts(x, y):
    x.real = y.imag
    x.imag[1:] += x.real[:-1]
    real = y.real
    real *= 2
    y.real[0], y.imag[0] = y.imag[0], y.real[0]
    z = x * y
    z.imag = 1
    return z, np.real(x) + np.imag(y), y.imag.imag, np.angle(x), np.angle(y, deg=True)


def reductions(x, y):
    return x.sum(), x.sum(0), x.mean(1), x.var(), np.linalg.norm(x), y.prod(), np.vdot(x.T, x), y.cumsum()


def loudest(x):
    best, at, value, total = -1.0, 0, x[0], 0.0
    for i in range(len(x)):
        if abs(x[i]) > best:
            best, at, value = abs(x[i]), i, x[i]
    for i in range(len(x)):
        total += x[i] * x[i].conjugate()
    return at, value, total


def conversions(x, r):
    made = np.zeros(len(x), complex)
    made[1:] = r[1:]
    return made, x.astype(np.complex64), r.astype(complex), x.astype(bool), r * 1j, np.complex64(r[0]) * 2


def horner(x):
    p = x
    for c in (1, 2j, 3, 4j, 5, 6j, 7, 8j, 9, 1j, 2, 3j, 4, 5j, 6, 7j, 8, 9j, 1, 2j, 3, 4j):
        p = p * x / 4 + c
    return np.where(x.imag > 0, p, 0)


def gathered(x, at, sums):
    for i in range(len(at)):
        sums[at[i]] += x[at[i]] * x[i]


def products(A, B, alpha):
    return np.einsum("ij,kj", A.conj(), B.T), alpha * (A.real @ B[:, 0])


def in_loops(A, B, C, alpha):
    for i in range(A.shape[0]):
        for j in range(B.shape[1]):
            for k in range(A.shape[1]):
                C[i, j] -= A[i, k] * B[k, j] * alpha


def cases(dtype):
    x, y, r = points(37, dtype=dtype), points(37, dtype=dtype, seed=1), points(37, dtype=dtype).real.copy()
    A, B, C = points(29, 43, dtype=dtype), points(43, 37, dtype=dtype), points(29, 37, dtype=dtype)
    return [
        (arithmetic, x, y, 1 - 2j),
        (recurrence, x / 2, 5),
        (pythons, 1.5 - 2j, 49 + 0j, 3),
        (of_cmath, -0.5 + 2j),
        (parts, x, y),
        (reductions, A, y),
        (loudest, x),
        (conversions, x, r),
        (horner, x),
        (gathered, x, np.arange(37) * 7 % 5, y),
        (products, A, B, dtype(2j)),
        (in_loops, A, B, C, 0.5 + 1j),
    ]


def named(case):
    return case[0].__name__


@pytest.mark.sweep(one_in=2)
@pytest.mark.parametrize("case", cases(np.complex128), ids=named)
def test_optimised_and_printed_code_agree_with_python(case):
    function, *args = case
    matches(function, *args)
    if function not in (products, in_loops):
        matches(function, *args, run=printed(po.Schedule(po.kernel(function).program(*args))))


@pytest.mark.parametrize("case", [cases(np.complex64)[n] for n in (0, 1, 6, 11)], ids=named)
def test_single_precision_stays_single(case):
    matches(*case)


@needs_gcc
def test_c_agrees_with_python():
    chosen = [cases(np.complex128)[n] for n in (0, 2, 4, 6, 8)]
    schedules = [po.auto(po.kernel(function).program(*args)) for function, *args in chosen]
    for (function, *args), run in zip(chosen, compile_many(schedules), strict=True):
        matches(function, *args, run=run)


def test_layouts_and_overlap():
    def update(A, B, total):
        A += B * 1j
        total[()] = A.sum()

    kernel = po.kernel(update)
    for make in (
        lambda M: (M.T, M.T.copy(order="F")),
        lambda M: (M[::2, ::-3], M[1::2, ::3].copy()),
        lambda M: (M[1:], M[:-1]),
        lambda M: (M[:0], M[:0].copy()),
    ):
        ours, theirs = ((points(18, 21), np.zeros((), complex)) for _ in range(2))
        kernel(*make(ours[0]), ours[1])
        update(*make(theirs[0]), theirs[1])
        assert_same(ours, theirs, 1e-12)


def test_strict_arithmetic_has_the_bits_of_numpys_scalars():
    def f(x, y, z):
        for i in range(len(x)):
            x[i] = (x[i] * y[i] - 0.3 * y[i]) / y[i] + x[i] ** 5 / 7
        return z / 49, z / (3 - 7j)

    agrees(f, (points(50), points(50, seed=1), 49 + 1j))


FUNCTIONS = "exp exp2 expm1 log log2 log10 sqrt sin cos tan sinh cosh tanh"
INVERSES = "arcsin arccos arctan arcsinh arccosh arctanh sign rint reciprocal"


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
@pytest.mark.parametrize("names", [FUNCTIONS, INVERSES])
def test_functions_are_accurate_and_keep_to_their_side_of_a_cut(names, dtype):
    ends = [sign * size for size in (0.0, 1e-12, 0.3, 1 + 2**-20, 2.0, 30.0) for sign in (1, -1)]
    x = np.array([*itertools.starmap(complex, itertools.product(ends, ends)), *points(100)], dtype)
    function = of(", ".join(f"np.{name}(x)" for name in names.split()), "x")
    with np.errstate(all="ignore"):
        expected = function(x.astype(np.complex128))
    for name, got, want in zip(names.split(), po.kernel(function, schedule="")(x), expected, strict=True):
        is_finite = np.isfinite(want)
        assert got.dtype == dtype and (np.isfinite(got) == is_finite).all(), name
        rtol = (40 if name == "exp2" else 8) * np.finfo(dtype).eps
        np.testing.assert_allclose(got[is_finite], want[is_finite], rtol=rtol, err_msg=name)


def test_powers():
    function = of("x**y, x**0.5, x**0, x**-3, 2**x, np.power(x, y.real)")
    x, y = points(40), np.array([*points(20), *range(-10, 10)])
    x[[0, 1, 30, 35]], y[:2] = 0, (0.5, 3)
    with np.errstate(all="ignore"):
        expected = function(x, y)
    for got, want in zip(po.kernel(function, schedule="")(x, y), expected, strict=True):
        assert (np.isfinite(got) == np.isfinite(want)).all()
        np.testing.assert_allclose(got[np.isfinite(want)], want[np.isfinite(want)], rtol=1e-13)
    assert po.kernel(of("x**y"))(1j, 2.0) == -1


def test_extreme_magnitudes_neither_overflow_nor_underflow():
    sizes = [0.0, 5e-324, 1e-200, 2.0, math.nextafter(2, 3), 1e200, 1e308, math.inf, math.nan]
    x = np.array([*itertools.starmap(complex, itertools.product(sizes, sizes))])
    kernel = po.kernel(of("abs(x), abs(x) > y, y >= abs(x), np.isfinite(x), np.isnan(x), np.isinf(x)"))
    for bound in (2.0, 0.0, -1.0, 1e-200, 1e250, math.inf, math.nan):
        assert_same(kernel(x, bound), kernel.py_func(x, bound), 1e-15)
    x = x[np.isfinite(x) & (abs(x) > 1e-300) & (abs(x) < 1e300)]
    kernel = po.kernel(of("np.sqrt(-x), np.log(x), x / y"))
    for got, want in zip(kernel(x, 1j * x), kernel.py_func(x, 1j * x), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-15)


def test_a_variable_that_is_real_on_one_path_has_that_paths_value():
    def f(x, n):
        z = -4.0
        for i in range(n):
            z += x[i]
        return np.sqrt(z), z.imag, abs(z)

    kernel = po.kernel(f)
    assert np.isnan(kernel(points(3), 0)[0])
    assert_same(kernel(points(3), 3), f(points(3), 3), 1e-14)


@pytest.mark.parametrize(
    ("expression", "error"),
    [
        ("y / x", ZeroDivisionError),
        ("x**y", ZeroDivisionError),
        ("cmath.log(x)", ValueError),
        ("cmath.exp(x - 999 * y)", OverflowError),
    ],
)
def test_pythons_numbers_raise(expression, error):
    with pytest.raises(error):
        po.kernel(of(expression))(0j, -1.0)


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("x < y", "no order"),
        ("x.max()", "no order"),
        ("x.argmin()", "no order"),
        ("y // y", "have no floor_divide"),
        ("x % 2", "does not define remainder"),
        ("math.exp(y)", "cmath"),
        ("int(y)", "z.real"),
        ("complex(x, 1)", "takes scalars"),
    ],
)
def test_refusals(expression, message):
    assert message in str(refusal(of(expression), points(3), 1j))


def test_a_product_stays_in_a_register_tile():
    A = points(2, 2)
    schedule = po.auto(po.kernel(of("x @ y")).program(A, A))
    assert "y_pre" in str(schedule) and "unrolled" in str(schedule)


def test_pickling_and_a_change_of_a_captured_number():
    function = of("x * y * ROOT")
    function.__globals__["ROOT"] = 1j
    kernel, x = po.kernel(function), points(5)
    assert_same(kernel(x, 2j), -2 * x)
    function.__globals__["ROOT"] = 2j
    assert_same(kernel(x, 2j), -4 * x)
    assert_same(pickle.loads(pickle.dumps(po.compile(kernel.program(x, 2j))))(x, 1), 2j * x)


def test_compute_definitions():
    (n,) = po.sizes("n")
    X, k = po.placeholder((n,), "complex128", "X"), po.reduce_axis(n, "k")
    Y = po.compute((n,), lambda i: po.sum(X[k] * po.exp(-2j * math.pi * i * k / n), axis=k) / abs(X[i]), "Y")
    program, x = po.program([X], [Y]), points(19)
    np.testing.assert_allclose(po.compile(program)(x), np.fft.fft(x) / abs(x), rtol=1e-11)
    assert po.check(po.auto(program))


def test_a_printed_solve_raises_numpys_error():
    run = printed(po.Schedule(po.kernel(of("np.linalg.solve(x, y)")).program(points(3, 3), points(3))))
    assert_same(run(points(3, 3), points(3)), np.linalg.solve(points(3, 3), points(3)), 1e-12)
    with pytest.raises(np.linalg.LinAlgError):
        run(0 * points(3, 3), points(3))


def test_long_sums_on_threads_and_arrays_that_data_sizes():
    def f(x, bins):
        sums = np.zeros(4, x.dtype)
        for i in range(len(x)):
            sums[bins[i]] += x[i]
        near = x[abs(x) < 0.1]
        return x.sum(), sums, near, near[1:] * len(near)

    matches(f, points(200_003), np.arange(200_003) % 7 % 4)


@needs_gcc
def test_an_exported_function_takes_interleaved_arrays_and_the_parts_of_a_number(tmp_path):
    x, dtype = points(3, 21, dtype=np.complex64), np.complex64
    exported = export(po.auto(po.kernel(of("(x * y).sum()")).program(x, dtype(1))), "scaled_sum", threads=1)
    assert "const float *x, float y_real, float y_imag, float *" in " ".join(exported.header.split())
    (tmp_path / "f.o").write_bytes(exported.object_code)
    function = load_c("int unused;", [tmp_path / "f.o"]).scaled_sum
    total, floats, sizes = np.zeros((), dtype), map(ctypes.c_float, (2, -3)), map(ctypes.c_int64, x.shape)
    assert function(ctypes.c_void_p(x.ctypes.data), *floats, ctypes.c_void_p(total.ctypes.data), *sizes) == 0
    assert total == pytest.approx(x.sum() * (2 - 3j), rel=1e-5)
