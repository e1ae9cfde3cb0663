"""Types and values of scalar arithmetic, against NumPy's scalars."""

import math

import numpy as np
import pytest

from tests.frontends.python.agreement import agrees, data, defined, program, refusal

INTEGERS = ("int8", "uint8", "int32", "uint32", "int64", "uint64")
PAIRS = [
    *[("int8", "uint8"), ("uint8", "uint8"), ("int32", "uint32"), ("int64", "uint64"), ("uint64", "int8")],
    *[
        ("int16", "float32"),
        ("float32", "int32"),
        ("float32", "float32"),
        ("float64", "uint8"),
        ("bool", "int8"),
    ],
]


def edges(dtype):
    if dtype == "bool":
        return [True, False]
    if np.dtype(dtype).kind == "f":
        return [-2.5, 0.1, 3.0, -0.0, np.inf, np.nan]
    info = np.iinfo(dtype)
    return [info.min + 1, info.max, 7, 100, info.max // 2 + 1]


def operands(*dtypes):
    return [
        (np.array([x], dtypes[0]), np.array([y], dtypes[1]))
        for x in edges(dtypes[0])
        for y in edges(dtypes[1])
        if y or dtypes[1] == "float32"
    ]


def of_elements(expressions):
    return defined(f"def f(A, B):\n a, b = A[0], B[0]\n return {expressions},")


@pytest.mark.parametrize("dtypes", PAIRS, ids="-".join)
def test_operators_promote_and_wrap(dtypes):
    f = of_elements(
        "a + b, a - b, a * b, a / b, a // b, a % b, a < b, a >= b, a == b, a != b, b <= a, a > -1, b < 300, "
        "a + 1, a * 0.1, a / 300, a ** 2, abs(a), -b, np.maximum(a, b), np.fmin(a, b), np.sign(b), "
        "np.where(a > b, a, b) + 0, np.logical_xor(a, b), np.isnan(a), np.clip(b, 0, 9), np.float32(a)"
    )
    if dtypes[0] == "bool":
        f = of_elements("a + a, a * a, a + b, a & a, ~a, a + 1, a / 2, a < a, a ^ True, abs(a), a * 0.5")
    agrees(f, *operands(*dtypes))


@pytest.mark.parametrize("dtype", INTEGERS)
def test_bitwise_operators(dtype):
    f = of_elements("a & b, a | 5, a ^ b, ~a, a << 3, a >> 2, a << (b & 63), a >> (b & 127), a ** 3")
    agrees(f, *operands(dtype, dtype))


def test_python_numbers_stay_python_numbers():
    def f(A, x, n, flag):
        narrow = A[0]
        return (
            *(
                narrow * (x + 1),
                narrow * (n / 2),
                narrow + (flag + flag),
                narrow * math.sqrt(n),
                narrow * np.sqrt(n),
            ),
            *(n // -2, n % -3, -n % 4, x // 2, n**-1, 2**n, flag & True, int(-x), round(x), math.floor(-x)),
            *(x and n, 0 or x, not x, divmod(n, 2)[1], float(narrow) * narrow, n in (1, 5), min(n, x, 4)),
        )

    agrees(f, (data(1, dtype="float32"), 2.5, 5, True), (data(1, dtype="float32"), 3.5, 8, False))


def test_math_and_ufuncs():
    f = of_elements(
        "math.exp(a), math.log(b, 3), math.atan2(a, b), math.erf(a), math.hypot(a, b), math.pow(b, a), "
        "math.isnan(a), math.fmod(a, b), math.copysign(b, a), math.radians(a), b ** 0.5, np.tanh(a), "
        "np.arcsinh(a), np.log1p(b), np.floor(a), np.rint(a), np.round(a / 3, 2), np.square(a), np.deg2rad(a)"
    )
    agrees(f, (np.array([-1.5]), np.array([2.25])), rtol=1e-14)
    agrees(f, (np.array([-1.5], "f4"), np.array([2.25], "f4")), rtol=1e-6)


def test_scipy_ufuncs():
    special = pytest.importorskip("scipy.special")

    def f(A):
        return special.erf(A), special.erfc(A), special.expit(A), special.gamma(A), special.gammaln(A)

    agrees(f, (np.array([0.5, 3.25]),), (np.array([0.5, 3.25], np.float32),), rtol=1e-6)


@pytest.mark.parametrize("dtype", ["float32", "uint8", "int32", "bool"])
def test_an_accumulator_takes_the_type_of_its_items(dtype):
    def f(A):
        s = 0
        for i in range(len(A)):
            s += A[i]
        return s, s // 2 + 1

    agrees(f, (np.abs(data(50, dtype=dtype)),))


def test_a_name_that_changes_type_is_another_variable():
    def f(A, B):
        for i in range(len(A)):
            t = A[i]
            t = t * 100
            t = t / 3
            B[i] = t

    p = program(f, data(3, dtype="int8"), data(3))
    assert [str(s.targets[0].dtype) for s in p.statements] == ["int8", "int8", "float64", "float64"]
    agrees(f, (data(9, dtype="int8"), data(9)))


def test_types_spread_round_a_loop():
    def f(A):
        a = b = c = 1
        for i in range(len(A)):
            a = b
            b = c
            c = c / 2 + A[i]
        return a

    agrees(f, *((data(n, dtype="int64"),) for n in (0, 2, 3, 9)))


def test_a_start_value_that_does_not_fit_is_kept():
    def f(A, out):
        best, least = -1, 10**18
        for i in range(len(A)):
            best, least = max(best, A[i]), min(least, A[i])
        out[0], out[1] = best, least

    agrees(f, *((data(n, dtype="uint8"), np.zeros(2, np.int64)) for n in (0, 9)))


def test_an_array_whose_wrapping_depends_on_the_path_is_refused():
    def f(A):
        x = A[0] if A[0] > 5 else np.int64(0)
        return A * x - 1

    assert (
        "whether this wraps round as uint8 depends on the path" in refusal(f, data(1, dtype="uint8")).reason
    )


def test_stores_convert():
    def f(A, I, F, B):
        for i in range(len(A)):
            I[i] = A[i]
            I[i] += 0.75
            F[i] = A[i] / 3
            B[i] = A[i]

    agrees(f, (data(19), data(19, dtype="int16"), data(19, dtype="float32"), data(19, dtype="bool")))


def test_wide_constants():
    def f(A):
        for i in range(len(A)):
            A[i] = (A[i] * 0xD1342543DE82EF95 + 1) ^ np.iinfo(A.dtype).max
        return A[0] * 1.0 / 10**25, A.dtype.type(3)

    agrees(f, (data(5, dtype="uint64"),))
