"""Python's own numbers: a kernel gives Python's value or raises Python's exception."""

import copy
import math
import warnings

import numpy as np
import pytest

import polyopt as po
from polyopt.codegen.c.faults import Status
from polyopt.model.expr import Raising, walk
from tests.c_runner import Stopped, compile_c
from tests.frontends.python.agreement import assert_same, defined

BIG, INF, NAN = 2**62, math.inf, math.nan
LONG = 67  # several vectors and a remainder


def ending(value, dtype="float64", rest=1):
    return np.array([rest] * LONG + [value], dtype)


def kernel_of(body, parameters):
    lines = "".join(f"    {line}\n" for line in body.split("\n"))
    return defined(f"def f({parameters}):\n{lines}")


def elementwise(value):
    return kernel_of(f"for i in range(len(a)):\n    out[i] = {value}", "a, out")


def outcome(function, args):
    args = copy.deepcopy(args)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        try:
            return function(*args), args
        except (ArithmeticError, ValueError, AssertionError, po.Error) as error:
            return error


def alike(function, *calls, rtol=0, **options):
    """The kernel and its printed form give what Python gives, or raise what it raises."""
    kernel = po.kernel(function, **options)
    printed = defined(str(po.Schedule(kernel.program(*calls[0]))), f=None)
    for args in calls:
        expected, actual = outcome(function, args), outcome(kernel, args)
        if isinstance(expected, Exception):
            assert isinstance(actual, po.ArgumentError) and isinstance(actual, type(expected)), (args, actual)
            assert isinstance(outcome(printed, args), ArithmeticError | ValueError | AssertionError)
        else:
            assert not isinstance(actual, Exception), (args, actual)
            assert_same(actual, expected, rtol)
            assert_same(outcome(printed, args), expected, rtol)


def checks_in(function, *args):
    statements = po.kernel(function).program(*args).statements
    return {n.name for s in statements for n in walk(*s.expressions) if isinstance(n, Raising)}


@pytest.mark.parametrize(
    ("value", "fine", "too_large"),
    [
        ("x + y", (BIG, BIG - 1), (BIG, BIG)),
        ("x - y", (-BIG, BIG), (-BIG, BIG + 1)),
        ("x * y", (-(2**31), 2**32), (2**31, 2**32)),
        ("x * y", (3037000499, 3037000499), (2**32, 2**32)),
        ("x ** y", (-2, 63), (2, 63)),
        ("x ** y", (3, 39), (2, 64)),
        ("x << y", (-1, 63), (1, 63)),
        ("x << y", (0, 200), (1, 64)),
        ("x // y", (-(2**63), 1), (-(2**63), -1)),
        ("-x + y", (1 - 2**63, 0), (-(2**63), 0)),
        ("abs(x) + y", (1 - 2**63, 0), (-(2**63), 0)),
        ("(x * y) % 1000003", (2**31, 2**31), (2**40, 2**40)),
        ("(x * y) >> 32", (2**31, 2**31), (2**40, 2**40)),
    ],
)
def test_an_integer_past_64_bits_raises(value, fine, too_large):
    function = kernel_of(
        f"for i in range(len(a)):\n    x, y = int(a[i]), int(b[i])\n    a[i] = {value}", "a, b"
    )
    alike(function, tuple(ending(each, "int64") for each in fine))
    with pytest.raises(OverflowError, match="64 bits") as caught:
        po.kernel(function)(*(ending(each, "int64") for each in too_large))
    assert isinstance(caught.value, po.ArgumentError)


@pytest.mark.parametrize(
    ("body", "fine", "too_large"),
    [
        ("p = 1\nfor k in range(1, n + 1):\n    p *= k\nreturn p", 20, 21),
        ("a, b = 0, 1\nfor _ in range(n):\n    a, b = b, a + b\nreturn a", 91, 93),
        ("m = n + 1\nreturn m", 2**63 - 2, 2**63 - 1),
        ("return 1 if n + n > 5 else 0", BIG - 1, BIG),
        ("c = 0\nfor i in range(n):\n    if i * 2**62 > 0:\n        c += 1\nreturn c", 2, 3),
        ("s = 0\nfor i in range(n):\n    s += i**3\nreturn s", 70_000, 80_000),
        ("s = 0\nfor i in range(4):\n    s += n\nreturn s", 2**61 - 1, 2**61),
    ],
)
def test_growth_from_sizes_and_parameters(body, fine, too_large):
    function = kernel_of(body, "n")
    kernel = po.kernel(function)
    assert kernel(fine) == function(fine)
    with pytest.raises(OverflowError):
        kernel(too_large)


def test_a_large_product_that_is_wanted_as_a_float():
    alike(
        kernel_of("s = 0.0\nfor k in range(1, n):\n    s += 1 / k**4\nreturn s", "n"), (100_000,), rtol=1e-12
    )
    function = elementwise("float(int(a[i]) * int(a[i]) * 3)")
    alike(function, (ending(2**30 + 1, "int64"), ending(0)))
    alike(function, (ending(BIG + 1, "int64"), ending(0)), rtol=1e-15)


@pytest.mark.parametrize(
    "step",
    [
        "h = (h * 6364136223846793005 + int(x)) & 0x7FFFFFFFFFFFFFFF",
        "h = (h * 6364136223846793005 + 1) % 2**48",
        "h ^= int(x)\n    h *= 1099511628211\n    h &= 0xFFFFFFFFFFF",
        "h = ((h << 40) - h * h + int(x)) & mask",
        "h = (h * 6364136223846793005 + int(x)) % (mask + 1)",
        "h = ((h * 6364136223846793005 + int(x)) >> 20) & 0xFFFFFFFFFF",
        "h = h * 1099511628211 + int(x)",
    ],
)
def test_a_masked_hash_still_runs(step):
    function = kernel_of(f"h = 5381\nfor x in a:\n    {step}\nreturn h & 0xFFFFFFFFFFFF", "a, mask")
    alike(function, (np.arange(50, dtype=np.uint8), 2**50 - 1))


def test_a_mask_that_turns_out_not_to_be_one():
    for value, mask in ("h * h & mask", -2), ("h * h % mask", 1000):
        with pytest.raises(OverflowError):
            po.kernel(kernel_of(f"return {value}", "h, mask"))(2**40 + 1, mask)


def test_numpys_integers_still_wrap():
    alike(elementwise("a[i] * a[i] + i"), (ending(BIG + 3, "int64"), ending(0, "int64")))
    alike(kernel_of("return np.arange(n) * 2**62 // 4", "n"), (9,))


def test_an_operation_that_is_not_reached_does_not_raise():
    a, out = ending(-BIG, "int64"), ending(0)
    alike(elementwise("1 if a[i] > 0 and int(a[i]) * 8 > 3 else 0"), (a, out))
    alike(elementwise("a[i] < 0 or math.sqrt(a[i]) > 3"), (a, out))
    alike(elementwise("math.log(a[i]) if a[i] > 0 else 0.0"), (a, out))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("function", ["int", "round", "math.floor", "math.ceil"])
def test_floats_made_integers(function, dtype):
    values = NAN, INF, -INF, 1e19, 2.0**63, -(2.0**63), -2.5, 1e18
    alike(elementwise(f"{function}(a[i])"), *((ending(x, dtype), ending(0, "int64")) for x in values))


@pytest.mark.parametrize("target", ["int8", "uint8", "int32", "uint32", "uint64"])
@pytest.mark.parametrize(
    ("value", "source"),
    [("int(a[i])", "int64"), ("a[i]", "int64"), ("float(a[i])", "float64"), ("a[i]", "float32")],
)
def test_stores(value, source, target):
    values = [-129, -128, -1, 127, 128, 255, 300, 2**31 - 128] + [-0.5, -128.5, 255.5] * (source[0] == "f")
    alike(elementwise(value), *((ending(x, source), ending(0, target)) for x in values))


@pytest.mark.parametrize(
    "body",
    [
        "return a + k",
        "a += k",
        "a[:] = k",
        "a[a > 3] = k",
        "a[a == 3] = k",
        "a[:2] = (1, k)",
        "a.fill(k)",
        "return a[1] * k",
        "return a < k",
        "return a / k",
        "return np.maximum(a, k)",
        "return np.uint8(k)",
        "return np.full(3, k, np.uint8)",
        "return np.array([1, k], np.uint8)",
        "return np.where(a > 3, a, k)",
    ],
)
def test_a_python_integer_meets_a_narrow_type(body):
    alike(kernel_of(body, "a, k"), *((np.uint8([0, 7, 200, 255]), k) for k in (255, 256, -1, 2**40)))


@pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.1.0", reason="older releases raise")
def test_clip_drops_a_bound_beyond_the_type():
    a = np.uint8([0, 7, 200, 255])
    bounds = (0, 256), (-1, 300), (5, 100), (300, 400), (-5, -1)
    alike(kernel_of("return np.clip(a, low, high)", "a, low, high"), *((a, *pair) for pair in bounds))
    alike(kernel_of("return np.clip(a, low, high)", "a, low, high"), (a, 300.0, 256), (a, 2.5, 100))
    alike(kernel_of("return np.clip(a, -1, 256)", "a"), (a,))


def test_a_constant_that_does_not_fit():
    with pytest.raises(OverflowError, match="300 is out of bounds for uint8") as caught:
        po.kernel(kernel_of("return a + 300", "a"))(np.uint8([1]))
    assert isinstance(caught.value, po.ArgumentError) and caught.value.line == 2


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16"])
def test_astype_wraps_as_numpys_does(dtype):
    a = np.tile([0.5, 127.9, 200.0, 300.0, 70000.0, 2e9], 11)
    alike(kernel_of(f"return a.astype(np.{dtype})", "a"), (a,))


@pytest.mark.parametrize(
    "value",
    [
        *(f"math.{name}(x)" for name in ("sqrt", "log", "log1p", "asin", "acosh", "atanh", "sin", "exp")),
        *("math.cosh(x)", "math.gamma(x)", "math.lgamma(x)", "math.fmod(x, x)", "math.log(2, x)"),
        *("1 / x", "1.0 // x", "2 % x", "x ** 2", "x ** -1", "math.pow(x, 0.5)"),
    ],
)
def test_math_raises_where_python_does(value):
    function = kernel_of(f"for i in range(len(a)):\n    x = float(a[i])\n    a[i] = {value}", "a")
    values = 0.0, 1.0, -1.0, -2.0, 0.25, 800.0, 1e200, INF, -INF, NAN
    rest = 1.5 if "acosh" in value else 0.5
    alike(function, *((ending(x, rest=rest),) for x in values), rtol=1e-12)


def test_math_floor_of_a_numpy_integer_goes_by_way_of_a_float():
    alike(elementwise("math.floor(a[i])"), (ending(BIG + 1, "int64"), ending(0, "int64")))
    kernel = po.kernel(kernel_of("return math.floor(n)", "n"))
    assert kernel(np.int64(2**53)) == 2**53
    with pytest.raises(OverflowError):
        kernel(np.int64(BIG + 1))


def test_zero_to_a_negative_power():
    alike(kernel_of("return n ** (n - 1)", "n"), (3,), (0,))


def test_a_size_that_would_take_gigabytes_to_write_down():
    for bound in "1 << n", "3**n":
        with pytest.raises(OverflowError):
            po.kernel(kernel_of(f"for i in range({bound}):\n    a[i] = 0", "a, n"))(np.ones(2), 10**11)


def test_a_float_that_numpy_has_no_one_uint32_for():
    kernel = po.kernel(kernel_of("return a.astype(np.uint32)", "a"))
    assert kernel(np.array([-1.5, 4e9])).tolist() == [2**32 - 1, 4_000_000_000]
    with pytest.raises(OverflowError):
        kernel(ending(INF))


def test_a_negative_shift_count():
    alike(elementwise("5 >> int(a[i])"), *((ending(x, "int64"), ending(0, "int64")) for x in (-1, 70)))


@pytest.mark.parametrize(
    ("body", "dtype"),
    [
        ("c = 0\nfor x in a:\n    if x > 0:\n        c += 1\nreturn c", "int64"),
        ("s = 0\nfor x in a:\n    s += int(x)\nreturn s", "int32"),
        ("s = 0\nfor x in a:\n    s += (int(x) - 3) ** 2\nreturn s", "uint8"),
        ("for i in range(len(a)):\n    a[i] = min(int(a[i]) + 100, 255)", "uint8"),
        ("for i in range(len(a)):\n    a[i] = i", "int32"),
        ("for i in range(len(a)):\n    a[i] = i * i + 2 * i", "int64"),
        ("for i in range(len(a)):\n    a[i] = math.sin(i / len(a)) + 1 / (i + 1)", "float64"),
        ("for i in range(len(a)):\n    a[i] = math.sqrt(a[i] * a[i] + 1) + math.exp(-abs(a[i]))", "float64"),
        (
            "for i in range(len(a) - 4):\n    s = 0.0\n    for k in range(4):\n        s += float(a[i + k])\n"
            "    a[i] = s / 4",
            "uint8",
        ),
    ],
)
def test_ranges_prove_tests_away(body, dtype):
    function, a = kernel_of(body, "a"), (np.arange(LONG) * 3).astype(dtype)
    assert not checks_in(function, a)
    alike(function, (a,), rtol=1e-12)


def test_a_tested_sum_is_still_a_reduction():
    function = kernel_of("s = 0\nfor i in range(len(a)):\n    s += int(a[i])\nreturn s", "a")
    assert checks_in(function, ending(1, "int64")) == {"add"}
    for schedule in 'vectorize("i")', 'parallel("i")':
        kernel = po.kernel(function, schedule=schedule)
        assert kernel(ending(BIG, "int64")) == BIG + LONG
        with pytest.raises(OverflowError):
            kernel(np.full(16, 2**59))


def test_c_returns_a_status():
    out = ending(0, "int16")
    compiled = compile_c(po.auto(po.kernel(elementwise("int(a[i]) * 3")).program(ending(1), out)))
    compiled(ending(-7.5), out)
    assert out.tolist() == [3] * LONG + [-21]
    for value, status in (NAN, Status.BAD_VALUE), (2e4, Status.OVERFLOW), (4e18, Status.OVERFLOW):
        with pytest.raises(Stopped) as stopped:
            compiled(ending(value), out)
        assert stopped.value.status is status


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "int64", "uint64"])
def test_c_and_llvm_wrap_floats_alike(dtype):
    a = np.tile([NAN, INF, -INF, -1.5, 300.7, 5e9, -5e9, 1e19, 2e19, -(2.0**31)], 7)
    program = po.kernel(kernel_of("out[:] = a", "a, out")).program(a, np.zeros(70, dtype))
    ours, in_c = np.zeros((2, 70), dtype)
    po.compile(program)(a, ours)
    compile_c(po.auto(program))(a, in_c)
    assert ours.tolist() == in_c.tolist()
    assert ours[4] == np.int64(300).astype(dtype)


@pytest.mark.parametrize(
    "body",
    [
        "return np.where(a == a, a, a + n)",
        "return np.where(a < 9, a, np.minimum(a, n))",
        "return n << a[:0]",
        "return a[:0] | (n + n)",
        "return np.clip(a[:0], -1, n)",
        "return np.full(0, n, a.dtype)",
        "return (a + n).sum() if a[0] > 0 else 0",
        "for i in range(len(a)):\n    if a[i] > 9:\n        a[:] = a + n",
    ],
)
def test_an_integer_must_fit_an_array_even_if_no_element_uses_it(body):
    alike(kernel_of(body, "a, n"), *((np.arange(3, dtype="uint8"), n) for n in (2, 300, -4)))


@pytest.mark.parametrize(
    "body",
    [
        "return 2 < 100 + n",
        "for i in range(n + 1):\n    a[i % 9] = 1",
        "for i in range(len(a)):\n    if i + n > 3:\n        a[i] = 1",
        "return a[n + n + 2]",
        "return a[: n * 2].sum()",
    ],
)
def test_an_int32_that_steers_does_not_go_on_in_64_bits(body):
    function, a = kernel_of(body, "a, n"), np.arange(9.0)
    alike(function, (a, np.int32(3)), (a, np.int32(0)))
    with pytest.raises(OverflowError, match="int32 overflows"):
        po.kernel(function)(a, np.int32(2**31 - 1))


def test_an_array_of_positions_wraps_round_as_int32():
    alike(kernel_of("return (np.arange(n) * 2**20).astype(np.int32) > 0", "n"), (3000,), (0,))
