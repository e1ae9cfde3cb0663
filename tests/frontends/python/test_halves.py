"""Where float16 and bfloat16 are rounded, and that they go wherever another element type does."""

import subprocess
import sys

import numpy as np
import pytest
from ml_dtypes import bfloat16

import polyopt as po
from tests.beside import printed
from tests.frontends.python.agreement import defined

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
both = pytest.mark.parametrize("half", [np.float16, bfloat16], ids=["float16", "bfloat16"])


def normal(half, *shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(half)


def assert_identical(actual, expected):
    if isinstance(expected, tuple):
        for pair in zip(actual, expected, strict=True):
            assert_identical(*pair)
    else:
        assert (type(actual), actual.dtype) == (type(expected), expected.dtype)
        np.testing.assert_array_equal(np.asarray(actual, float), np.asarray(expected, float), strict=True)


@both
def test_each_operation_rounds(half):
    def f(x, y, c):
        fused = x * y + x * 0.1 - c
        return fused, x // y, np.deg2rad(x), np.clip(x, 0, 0.3), x + np.float32(1), x * np.int8(3), -c / 3

    args = normal(half, 101), normal(half, 2, 101)[0], half(0.7)
    kernel = po.kernel(f)
    for function in kernel, kernel, printed(kernel.schedule_for(*args)):  # the second call is native
        assert_identical(function(*args), f(*args))


@both
def test_the_sign_of_zero(half):
    x = np.array([-0.0, 0.0, -3, 2], half)
    assert po.kernel(lambda x: np.sign(x))(x).tobytes() == np.sign(x).tobytes()


def test_functions_of_bytes_give_float16():
    x = np.arange(-128, 128).astype(np.int8)
    assert_identical(po.kernel(lambda x: np.sqrt(x))(x), np.sqrt(x))


@both
def test_a_loop_rounds_at_each_step_and_keeps_its_order(half):
    def f(A, B, a):
        C, s, best = np.zeros((len(A), B.shape[1]), A.dtype), 0.0, -np.inf
        for i, k, j in np.ndindex(len(A), len(B), B.shape[1]):
            C[i, j] += A[i, k] * B[k, j]
        for i in range(len(a)):
            s += a[i]
            best = max(best, a[i])
        return C, s, best, sum(a), np.cumsum(a)

    args = normal(half, 19, 37), normal(half, 37, 35), abs(normal(half, 5003))
    assert_identical(po.kernel(f)(*args), f(*args))
    with pytest.raises(po.IllegalTransform):
        po.Schedule(po.kernel(lambda a: sum(a)).program(args[2])).vectorize("i")


@pytest.mark.parametrize(("half", "strict_fp"), [(np.float16, False), (bfloat16, True)])
def test_sums_are_kept_in_float32(half, strict_fp):
    def f(A, x):
        sums = A.sum(0), np.dot(x, A), np.einsum("kj,k->j", A, x), np.correlate(x, x, "valid"), x @ A
        return *sums, A.mean(0), np.std(x * 200)

    # NumPy's own sums would stop at 2048, or at 256.
    A, x = np.ones((3072, 3), half), np.resize([1, 1, 1, -1], 3072).astype(half)
    results = po.kernel(f, strict_fp=strict_fp)(A, x)
    assert [each.dtype for each in results] == [half] * 4 + [(x @ A).dtype] + [half] * 2
    expected = [3072, 1536, 1536, 3072, 1536, 1, float(half(100 * 3**0.5))]
    assert [float(each.flat[0]) for each in results] == expected


@pytest.mark.parametrize(("half", "scheduled"), [(np.float16, po.auto), (bfloat16, po.Schedule)])
def test_definitions_sum_unrounded_products(half, scheduled):
    m, n, p = po.sizes("m n p")
    A, B, k = po.placeholder((m, p), half, "A"), po.placeholder((p, n), half, "B"), po.reduce_axis(p)
    C = po.compute((m, n), lambda i, j: po.sum(A[i, k] * B[k, j], axis=k), name="C")
    outputs = [C, po.ops.einsum("ik,kj->ij", A, B), po.ops.softmax(A)]
    # Their products need more digits than a half has, and their sums fewer than float32 has.
    a, b = (
        np.random.default_rng(0).integers(-255, 256, shape).astype(half) for shape in [(23, 41), (41, 37)]
    )
    a, b = a / half(64), b / half(64)
    product, same, shares = po.compile(scheduled(po.program([A, B], outputs)))(a, b)
    assert_identical((product, same), ((a.astype(float) @ b.astype(float)).astype(half),) * 2)
    powers = np.exp(a.astype(float))
    assert shares.dtype == half
    np.testing.assert_allclose(shares.astype(float), powers / powers.sum(1, keepdims=True), 2**-8, 1e-7)


@both
def test_a_python_number_on_one_path_keeps_its_digits(half):
    def f(x, out):
        for i in range(len(x)):
            out[i] = (x[i] if x[i] > 0 else 0.1) * 3.3

    x, ours, theirs = normal(half, 37), np.zeros(37), np.zeros(37)
    po.kernel(f)(x, ours), f(x, theirs)
    assert_identical(ours, theirs)


def test_strided_gathered_and_masked_accesses():
    half = bfloat16

    def f(x, places, out):
        for i in range(len(places)):
            if x[3 * i] > x[places[i]]:
                out[2 * i + 1] = x[3 * i + 1] - x[len(x) - 1 - i]
        return x[x > 0], x.reshape(-1, 3).T.copy(), np.argmin(x), x.reshape(-1, 3).max(0), [x[0], x[1]][1]

    x, places = normal(half, 3 * 4001), np.random.default_rng(0).integers(0, 99, 4001)
    ours, theirs = np.zeros((2, 8002), half)
    assert_identical((*po.kernel(f)(x, places, ours), ours), (*f(x, places, theirs), theirs))


def test_check():
    half = bfloat16

    def layer(W, x):
        return np.tanh(W @ x) * x.max()

    assert "matches the source in plain Python" in repr(po.check(po.kernel(layer), *normal(half, 2, 9, 9)))
    assert "matches" in repr(po.check(po.kernel(layer).program(normal(half, 2, 2), normal(half, 2))))
    report = po.check(po.kernel(lambda A: A.sum(0)), np.ones((5000, 2), half))
    assert "NumPy rounds some sums" in repr(report)
    doubled = defined("def f(x):\n return x * 2")
    wrong = po.kernel(lambda x: x * 2.25).program(normal(half, 9))
    object.__setattr__(wrong, "reference", doubled)
    with pytest.raises(po.CheckFailed, match="does not match"):
        po.check(wrong)


def test_cached_code_does_not_hold_the_number_of_bfloat16(tmp_path):
    """NumPy numbers the types of other libraries in the order in which they are imported."""
    (tmp_path / "use.py").write_text("""
import sys
if sys.argv[1:]:
    import numpy._core._rational_tests
import ml_dtypes, numpy as np, polyopt as po
@po.kernel
def double(x):
    return x + x
x = np.ones(3, ml_dtypes.bfloat16)
double(x)
print(x.dtype.num, double(x).dtype, double(x))
""")
    runs = [
        subprocess.check_output([sys.executable, tmp_path / "use.py", *more], text=True) for more in ("", "r")
    ]
    assert runs == ["256 bfloat16 [2 2 2]\n", "257 bfloat16 [2 2 2]\n"]


def test_ml_dtypes_is_optional():
    script = """
import sys
sys.modules["ml_dtypes"] = None
import numpy as np, polyopt as po
A = po.placeholder((3,), "float16", "A")
print(po.compile(po.program([A], [po.compute((3,), lambda i: A[i] + 1)]))(np.ones(3, np.float16)))
try:
    po.placeholder((3,), "bfloat16")[0] + 1
except po.Error as error:
    print(error)
"""
    lines = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert lines.startswith("[2. 2. 2.]\nbfloat16 needs the package ml_dtypes")
