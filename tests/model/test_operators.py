"""Every spelling in the table of operators, through every front end and back end, against what it names."""

import ctypes
import ctypes.util
import math
import runpy
import shutil

import ml_dtypes
import numpy as np
import pytest
import scipy.special

import polyopt as po
from polyopt.model.dtypes import DType
from polyopt.model.operators import BY_C, BY_MATH, BY_UFUNC, Group
from tests.beside import printed
from tests.c_runner import compile_c

LIBM = ctypes.CDLL(ctypes.util.find_library("m"))
SIZES = [0.0, 1e-20, 0.4, 0.5, 1, 1.5, 2.5, 30, 800, math.inf]
FLOATS = [*SIZES, *(-float(size) for size in SIZES), math.nan]
# SciPy's values at the poles, at minus infinity and far below zero differ from libm's, and between releases.
ONLY_POSITIVE = ("gamma", "gammaln")


def operands(dtype):
    """All pairs. The second integer suits a division, a power and a shift."""
    x, y = (
        np.meshgrid(FLOATS, FLOATS) if dtype.is_float else np.meshgrid([-9, -1, 1, 4, 2**31 - 1], [1, 2, 7])
    )
    return x.ravel().astype(dtype.numpy), y.ravel().astype(dtype.numpy)


def back_ends(program):
    schedule = po.Schedule(program)
    yield "Python", printed(schedule)
    yield "scalar LLVM", po.compile(schedule)
    yield "vector LLVM", po.compile(schedule.vectorize("i", 4))
    if shutil.which("gcc"):
        yield "C", compile_c(schedule, openmp=False)


def assert_agrees(row, got, expected, message):
    """Within 8 ulp unless the row is exact, with NaN, infinity and the sign of zero in the same places."""
    expected = np.asarray(expected).astype(got.dtype)
    if row.is_exact or got.dtype.kind != "f":
        np.testing.assert_array_equal(got, expected, err_msg=message)
    else:
        limits = np.finfo(got.dtype)
        floor = 8 * limits.eps if row.name == "lgamma" else limits.tiny  # Python's own cancels near its zeros
        np.testing.assert_allclose(got, expected, 8 * limits.eps, floor, err_msg=message)
    # NumPy and C leave open which zero is the greater. Printed Python does fma in fractions, which have one.
    if row.group is not Group.EXTREMUM and not (row.name == "fma" and message.endswith("Python")):
        assert (np.signbit(got) == np.signbit(expected))[expected == 0].all(), message


def ufuncs(dtype):
    """Those that take the type without converting it."""
    for name, row in BY_UFUNC.items():
        ufunc = getattr(np if name in row.numpy else scipy.special, name)
        if any(loop.startswith(dtype.numpy.char * row.arity + "->") for loop in ufunc.types):
            yield name, row, ufunc


def kernel_of(tmp_path, parameters, lines):
    body = "".join(f"    {line}\n" for line in lines)
    imports = "import math\nimport numpy as np\nfrom scipy import special\n"
    (tmp_path / "rows.py").write_text(f"{imports}def rows({parameters}):\n{body}")
    return po.kernel(runpy.run_path(str(tmp_path / "rows.py"))["rows"])


def call_text(name, row):
    return f"{name}({', '.join(['x[i]', 'y[i]', 'x[i]'][: row.arity])})"


def through_kernel(tmp_path, cases, x, y):
    calls = [call_text(f"{'np' if name in row.numpy else 'special'}.{name}", row) for name, row, _ in cases]
    results = [f"r{k}" for k in range(len(calls))]
    lines = [*(f"{r} = np.empty_like(x)" for r in results), "for i in range(len(x)):"]
    lines += [f"    {r}[i] = {call}" for r, call in zip(results, calls, strict=True)]
    return kernel_of(tmp_path, "x, y", [*lines, f"return {', '.join(results)}"]).program(x, y)


def through_compute(tmp_path, cases, x, y):
    n = po.sizes("n")
    X, Y = (po.placeholder((n,), x.dtype, name=name) for name in "XY")
    results = po.compute((n,), lambda i: tuple(f(*(X[i], Y[i])[: row.arity]) for _, row, f in cases))
    return po.program([X, Y], results)


@pytest.mark.parametrize("dtype", [DType.FLOAT32, DType.FLOAT64, DType.INT32], ids=str)
@pytest.mark.parametrize("front_end", [through_kernel, through_compute])
@np.errstate(all="ignore")
def test_ufuncs(tmp_path, front_end, dtype):
    cases, (x, y) = list(ufuncs(dtype)), operands(dtype)
    program = front_end(tmp_path, cases, x, y)
    for way, run in back_ends(program):
        for (name, row, ufunc), got in zip(cases, run(x, y), strict=True):
            kept = x > 0 if name in ONLY_POSITIVE else ...
            assert_agrees(row, got[kept], ufunc(*(x, y)[: row.arity])[kept], f"{name} in {way}")


@np.errstate(all="ignore")
def test_the_reference_of_a_definition(tmp_path):
    cases = [case for case in ufuncs(DType.FLOAT64) if case[0] not in ONLY_POSITIVE]
    x, y = operands(DType.FLOAT64)
    results = through_compute(tmp_path, cases, x, y).reference(x, y)
    for (name, row, ufunc), got in zip(cases, results, strict=True):
        assert_agrees(row, got, ufunc(*(x, y)[: row.arity]), name)


@pytest.mark.parametrize("dtype", [DType.FLOAT32, DType.FLOAT64], ids=str)
@np.errstate(all="ignore")
def test_functions_of_c(tmp_path, dtype):
    rows = {name + dtype.libm_suffix: row for name, row in BY_C.items() if not row.is_predicate}
    arrays = ", ".join(f"{dtype.c_name} {name}[n]" for name in ("x", "y", *(f"r_{name}" for name in rows)))
    body = "".join(f"r_{name}[i] = {call_text(name, row)};" for name, row in rows.items())
    (tmp_path / "rows.c").write_text(
        f"void rows(int n, {arrays}) {{ for (int i = 0; i < n; i++) {{{body}}} }}"
    )
    (x, y), number, expected = operands(dtype), np.ctypeslib.as_ctypes_type(dtype.numpy), []
    for name, row in rows.items():
        function = ctypes.CFUNCTYPE(number, *[number] * row.arity)((name, LIBM))
        expected.append(list(map(function, *(x, y, x)[: row.arity])))
    for way, run in back_ends(po.from_c(tmp_path / "rows.c")):
        results = [np.empty_like(x) for _ in rows]
        run(len(x), x, y, *results)
        for (name, row), got, answer in zip(rows.items(), results, expected, strict=True):
            assert_agrees(row, got, answer, f"{name} in {way}")


def outcome(function, *args):
    try:
        return function(*args)
    except (ValueError, OverflowError) as error:
        return OverflowError if isinstance(error, OverflowError) else ValueError


def test_functions_of_math_raise_where_python_does(tmp_path):
    lines = ["r = 0.0", "for i in range(len(x)):"]
    for k, (name, row) in enumerate(BY_MATH.items()):
        lines += [f"    if which[i] == {k}:", f"        r = float({call_text(f'math.{name}', row)})"]
    x, y = operands(DType.FLOAT64)
    kernel = kernel_of(tmp_path, "which, x, y", [*lines, "return r"])
    schedule = po.Schedule(kernel.program(np.array([0]), x[:1], y[:1]))
    for way, run in ("LLVM", po.compile(schedule)), ("Python", printed(schedule)):
        for k, (name, row) in enumerate(BY_MATH.items()):
            for i in range(len(FLOATS) if row.arity == 1 else len(x)):
                expected = outcome(getattr(math, name), *(x[i], y[i], x[i])[: row.arity])
                got, message = outcome(run, np.array([k]), x[i, None], y[i, None]), f"{name} in {way}, at {i}"
                if isinstance(expected, type) or isinstance(got, type):
                    assert got is expected, message
                else:
                    assert_agrees(row, np.array([got]), [expected], message)


def test_logaddexp_sums_weights_that_exp_cannot_hold():
    @po.kernel
    def log_sum(x):
        total = -np.inf
        for i in range(len(x)):
            total = np.logaddexp(total, x[i])
        return total

    x = np.array([-np.inf, -np.inf, 999.0, 1000.0, 1000.0, -5.0])
    assert log_sum(x) == pytest.approx(scipy.special.logsumexp(x), rel=1e-15)


@pytest.mark.parametrize("dtype", [dtype for dtype in DType if dtype is not DType.BOOL], ids=str)
def test_the_record_of_a_type_agrees_with_numpy(dtype):
    assert DType.find(dtype.numpy) is dtype and dtype.itemsize == dtype.numpy.itemsize
    if dtype.is_float:
        info = ml_dtypes.finfo(dtype.numpy)
        assert (dtype.significand_bits - 1, dtype.exponent_bits) == (info.nmant, info.nexp)
        assert (dtype.largest, dtype.smallest_normal, dtype.epsilon) == (info.max, info.tiny, info.eps)
    elif dtype.is_complex:
        assert dtype.real.numpy == np.finfo(dtype.numpy).dtype and dtype.real.complex is dtype
    else:
        assert (dtype.lowest, dtype.highest) == (np.iinfo(dtype.numpy).min, np.iinfo(dtype.numpy).max)
