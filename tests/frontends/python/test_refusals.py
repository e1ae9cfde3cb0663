import numpy as np
import pytest

from polyopt import limits
from tests.frontends.python.agreement import data, defined, refusal

LOOP = "for i in range(n):\n  "


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (LOOP + "return A\n return 1.0", "the result differs with the path taken"),
        ("for i in range(0, 9, 0): pass", "the step of a range cannot be zero"),
        ("for i in range(n / 2): pass", "a bound of a range must be an integer, not a value of type float64"),
        ("for x in n: pass", "cannot loop over a value of type int64"),
        ("pairs = zip(A, I)", "an iterator cannot be kept in a variable"),
        ("A[0, 0] = 1", "too many subscripts: 2 for an array of 1 dimension"),
        ("A[A[0]] = 1", "a subscript must be an integer"),
        ("A[True] = 1", "a subscript must be an integer"),
        ("n[0] = 1", "cannot assign to an item of a value of type int64"),
        ("A.size = 1", "only names, elements, slices and the fields of records"),
        ("A[0] = missing", "the name missing is not defined"),
        ("total = (A + 1).sum", "a method cannot be kept in a variable"),
        ("pairs = zip((1, 2), (3, 4))", "an iterator cannot be kept in a variable"),
        ("(lambda e: sum(x for i, x in e) + sum(i for i, x in e))(enumerate(A))", "its items only once"),
        ("x = x + 1", "x is read before it is assigned"),
        (LOOP + "x += 1", "x is read before it is assigned"),
        ("print(A)", "cannot be printed in a kernel"),
        ("np.fft.fft(A)", "calling np.fft.fft is not supported"),
        ("A.tobytes()", "the attribute tobytes of an array is not supported"),
        ("A.prod(initial=1)", "this call of A.prod is not supported"),
        ("A.sum(axis=1)", "axis 1 is out of bounds for an array of 1 dimensions"),
        ("A.sum(axis=n)", "an axis must be a constant integer"),
        ("np.nothing(A)", "numpy has no attribute nothing"),
        ("math.sqrt(A)", "this function takes scalars"),
        ("np.zeros(3, object)", "object is not a supported type"),
        ("np.zeros(3) + np.zeros(4)", "could not be broadcast together: extents 3 and 4"),
        ("A[0] = 1j", "a complex number does not convert"),
        ("A[0] = 'one'", "expected a number or an array, not a value of type str"),
        ("I[0] = I[1] + 300", "the Python integer 300 is out of bounds for uint8"),
        ("I[0] = -1", "the Python integer -1 is out of bounds for uint8"),
        ("I += 0.5", "NumPy does not cast the float64 result to uint8 in place"),
        ("A[0] = A[1] & 1", "NumPy does not define bitwise_and for float64 and int"),
        ("A[0] = 1 / 0", "this constant cannot be computed: division by zero"),
        ("A[0] = 9 ** 9 ** 9", "this constant is too large"),
        ("if A > 0: pass", "the truth value of an array is ambiguous"),
        ("a, b = A.shape", "cannot unpack 1 value into 2"),
        ("TABLE[0] = 1", "this array cannot be assigned to"),
        ("LARGE[0] = A[0]", "LARGE is from outside the kernel, and cannot be assigned to"),
        ("f(A, I, n); A[0] = 1", "this recursion never ends"),
        ("if A[0] > 0: return A\n return 1.0", "the result differs with the path taken"),
        ("return range(3)", "a kernel returns numbers, arrays and tuples of them"),
        ("yield 1", "a kernel cannot be a generator"),
        ("x = I\n " + LOOP + "x = x * 0.5", "x must keep one type and rank on all paths"),
        ("x = A\n " + LOOP + "x[0] = 1; x = x + 1", "x names different arrays on different paths"),
        ("x = A * 2\n y = A * 3\n if A[0] > 0: y = x\n y[0] = 1\n return x", "y names different arrays"),
    ],
)
def test_the_reason_is_given(body, reason):
    f = defined(f"def f(A, I, n):\n {body}\n", TABLE=np.ones(3), LARGE=np.ones(300))
    error = refusal(f, data(3), data(3, dtype="uint8"), 3)
    assert reason in error.reason
    assert error.line > 1


def test_the_caret_is_under_the_culprit():
    f = defined("def f(A):\n    for é in range(3):\n        A[é] = 1 + hex(é)\n")
    assert str(refusal(f, data(3))).splitlines()[1:] == ["    A[é] = 1 + hex(é)", "               ^"]


def test_an_error_in_a_helper_is_placed_there():
    helper = defined("def f(x):\n\n\n    with x: pass\n")
    error = refusal(defined("def f(A):\n helper(A[0])\n", helper=helper), data(3))
    assert (error.file, error.line) == (helper.__code__.co_filename, 4)


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (" A[0] = " + " + ".join(["A[1]"] * 200), "nested more than 150 deep"),
        (" A[0] = " + " + ".join(["A[1]"] * 700), "nested"),
        (" A[0] = 1\n" * (limits.MAX_STATEMENTS + 1), "more than 1000 statements"),
        (
            "".join(" " * n + f"for i{n} in range(9):\n" for n in range(1, 19))
            + " " * 19
            + f"A[0] = np.ones({(2,) * 9}).sum()",
            "more than 24 deep",
        ),
    ],
    ids=["depth", "recursion", "statements", "loops"],
)
def test_limits(body, reason):
    assert reason in refusal(defined(f"def f(A):\n{body}\n"), data(3)).reason
