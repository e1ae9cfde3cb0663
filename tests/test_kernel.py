"""`@po.kernel`: specialisation, Python's calling conventions, and captured values."""

import functools
import inspect
import sys
import types

import numpy as np
import pytest

import polyopt as po
from polyopt.runtime.call.binder import Call
from tests.hard_cases import CASES

SCALE = 2
settings = types.SimpleNamespace(offset=0)
WEIGHTS = [1, 1]
TABLE = np.zeros(2)


def helper(x):
    return x * SCALE


@po.kernel
def axpy(x, y, alpha=2.0, *, beta=1):
    """y = alpha x + beta y"""
    for i in range(len(y)):
        y[i] = alpha * x[i] + beta * y[i]
    return y


@pytest.fixture
def native_only(monkeypatch):
    """Once it is called, a call that reaches the binder fails the test."""
    return lambda: monkeypatch.setattr(Call, "__init__", lambda *args: pytest.fail("not the native entry"))


@pytest.mark.parametrize(("function", "arguments"), CASES, ids=[function.__name__ for function, _ in CASES])
def test_hard_cases_as_written(function, arguments):
    kernel = po.kernel(function, schedule="")
    for _ in range(2):
        ours, theirs = arguments(), arguments()
        np.testing.assert_equal(kernel(*ours), function(*theirs))
        for one, other in zip(ours, theirs, strict=True):
            corner = (..., slice(4000)) if np.ndim(one) else ()
            np.testing.assert_array_equal(np.asarray(one)[corner], np.asarray(other)[corner])


def test_it_looks_like_the_function():
    assert (axpy.__name__, axpy.__doc__) == ("axpy", "y = alpha x + beta y")
    assert inspect.signature(axpy) == inspect.signature(axpy.py_func)
    assert repr(axpy) == "<kernel axpy(x, y, alpha, beta)>"
    assert callable(po.auto) and callable(po.kernel)


def test_keywords_and_defaults_take_the_native_entry(native_only):
    x = np.ones(3)
    axpy(x, x.copy())
    native_only()
    assert axpy(x, np.ones(3))[0] == 3
    assert axpy(x, np.ones(3), 5.0)[0] == 6
    assert axpy(beta=10, y=np.ones(3), x=x)[0] == 12


@pytest.mark.parametrize(
    ("args", "keywords", "message"),
    [
        ((1,), {}, "missing a required argument: 'y'"),
        ((1, 2, 3, 4), {}, "too many positional arguments"),
        ((1, 2), {"x": 1}, "multiple values for argument 'x'"),
        ((1, 2), {"gamma": 1}, "unexpected keyword argument 'gamma'"),
        (({}, 2), {}, "x must be an array, a number or a tuple, not dict"),
        ((np.ones(1, object), 2), {}, "x has dtype object; the supported ones are bool, int8"),
        ((np.datetime64(1, "s"), 2), {}, "x has dtype datetime64"),
    ],
)
def test_wrong_calls(args, keywords, message):
    with pytest.raises(po.ArgumentError, match=message):
        axpy(*args, **keywords)


def test_each_scalar_type_gets_its_own_code(native_only):
    @po.kernel(schedule="")
    def scaled(A, factor):
        return A[0] * factor

    A = np.array([100], np.int8)
    factors = [
        True,
        -1,
        2.5,
        np.True_,
        np.int8(-1),
        np.uint8(200),
        np.int32(-3),
        np.uint64(3),
        np.float32(2.5),
    ]
    for _ in range(2):
        for factor in factors:
            result, expected = scaled(A, factor), A[0] * factor
            assert result == expected and type(result) is type(expected)
        native_only()


def test_results_take_the_native_entry_and_leak_no_references(native_only):
    @po.kernel(schedule="")
    def several(A, x):
        B = np.empty(len(A))
        for i in range(len(A)):
            B[i] = A[i] * x
        return B, A, A[0] + x, x

    A = np.arange(3.0)
    several(A, 2.0)
    native_only()
    lone, dtype = np.empty(0), A.dtype
    references = sys.getrefcount(A), sys.getrefcount(dtype)
    for _ in range(100):
        B, same, first, x = several(A, 2.0)
    assert (B.tolist(), same is A, first, x) == ([0, 2, 4], True, 2, 2)
    assert sys.getrefcount(B) == sys.getrefcount(lone)
    del B, same
    assert (sys.getrefcount(A), sys.getrefcount(dtype)) == references


def test_the_layout_is_part_of_the_type():
    @po.kernel
    def corner(A):
        return A[0, 1]

    A = np.arange(16.0).reshape(4, 4)
    axes = [corner.program(view).arrays["A"].contiguous_axis for view in (A, A.T, A[::2, ::2])]
    assert axes == [1, 0, None]
    assert [corner(view) for view in (A[::2, ::2], A.T, A)] == [2, 4, 1]
    assert len(corner._compiled) == 3


def test_a_changed_global_is_never_stale(monkeypatch):
    @po.kernel(schedule="")
    def formula(x):
        return helper(x) + settings.offset + WEIGHTS[1] + TABLE[0]

    changes = [
        lambda: None,
        lambda: monkeypatch.setitem(globals(), "SCALE", 3),
        lambda: monkeypatch.setattr(settings, "offset", 10),
        lambda: WEIGHTS.__setitem__(1, WEIGHTS[1] + 100),
        lambda: TABLE.fill(TABLE[0] + 0.5),
        lambda: monkeypatch.setitem(globals(), "helper", abs),
    ]
    results = set()
    for change in changes:
        change()
        assert formula(-1.0) == formula.py_func(-1.0)
        results.add(formula(-1.0))
    assert len(results) == len(changes)


def test_a_program_keeps_the_values_that_it_was_made_with(monkeypatch):
    @po.kernel
    def scaled_copy(A, B):
        A[:] = SCALE * B

    memory = np.arange(4.0)
    compiled = po.compile(scaled_copy.program(memory, memory))
    monkeypatch.setitem(globals(), "SCALE", 100)
    compiled(memory[1:], memory[:-1])  # the first call that needs the fallback
    assert memory.tolist() == [0, 0, 2, 4]


def test_closures_and_lambdas():
    def adder(amount):
        return po.kernel(lambda x: x + amount)

    assert [adder(1)(1), adder(2)(1), adder(2.5)(1)] == [2, 3, 3.5]
    amount = 1
    add = po.kernel(lambda x: x + amount)
    assert add(1) == 2
    amount = 5
    assert add(1) == 6


def test_methods():
    class Filter:
        @staticmethod
        @po.kernel
        def double(x):
            return 2 * x

        @po.kernel
        def method(self, x):
            return x

    assert Filter().double(4) == Filter.double(4) == 8
    with pytest.raises(po.SourceError, match=r"method is a method.*put @staticmethod above @kernel"):
        Filter().method(1)


def test_what_cannot_be_a_kernel():
    for value in len, functools.partial(helper), 3:
        with pytest.raises(po.Error, match="kernel takes a plain Python function, not"):
            po.kernel(value)
    with pytest.raises(po.SourceError, match=r"a kernel cannot take \*arrays"):
        po.kernel(lambda *arrays: 0)
    with pytest.raises(po.Error, match="schedule must be the text of a script, not int"):
        po.kernel(schedule=1)


def test_a_script_is_followed_and_checked():
    def prefix(A):
        for i in range(1, len(A)):
            A[i] = A[i - 1] + A[i]

    A = np.ones(5)
    po.kernel(prefix, schedule='split("i", 2)')(A)
    assert A.tolist() == [1, 2, 3, 4, 5]
    with pytest.raises(po.IllegalTransform):
        po.kernel(prefix, schedule='reverse("i")')(A)


def standardise(X, mean, scale):
    return (mean - X) * scale + mean.shape[1]


@pytest.mark.parametrize("shapes", [[(5, 7), (5, 1), (5, 1)], [(5, 7), (1, 7), (1,)], [(1, 7), (5, 1), (7,)]])
def test_an_extent_of_one_is_broadcast_by_optimised_code(shapes, native_only):
    arrays = [np.arange(np.prod(shape), dtype=float).reshape(shape) + 1 for shape in shapes]
    expected, f = standardise(*arrays), po.kernel(standardise)
    compiled = po.compile(f.program(*arrays))
    assert np.array_equal(f(*arrays), expected)
    native_only()
    assert np.array_equal(f(*arrays), expected)
    assert np.array_equal(compiled(*arrays), expected)


def test_a_script_that_does_not_fit_a_broadcast_still_gives_the_answer():
    def add(A, B):
        A[:] += B

    A = np.zeros(5)
    po.kernel(add, schedule='split("i", 2).specialize(B_dim0=1)')(A, np.ones(1))
    assert A.tolist() == [1] * 5
