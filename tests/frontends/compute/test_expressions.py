import itertools
import math
import operator
import pickle

import numpy as np
import pytest

import polyopt as po
from tests.frontends.compute.running import assert_same, checker, data

n = po.sizes("n")
DTYPES = ["bool", "int8", "uint8", "int32", "uint32", "int64", "uint64", "float32", "float64"]
BINARY = [
    *(getattr(operator, name) for name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "and_", "xor")),
    *(getattr(operator, name) for name in ("lt", "ge", "eq", "rshift")),
    *(np.maximum, np.fmin, np.logical_or),
]


def elementwise(function, *arrays):
    inputs = [po.placeholder((n,), array.dtype, name=f"X{k}") for k, array in enumerate(arrays)]
    return po.program(inputs, po.compute((n,), lambda i: function(*(X[i] for X in inputs))))


def accepted_by_numpy(functions, *operands):
    results = {}
    for function in functions:
        try:
            with np.errstate(all="ignore"):
                results[function] = function(*operands)
        except (TypeError, OverflowError):
            continue
    return results


@pytest.mark.parametrize(("left", "right"), list(itertools.combinations_with_replacement(DTYPES, 2)))
def test_operators_promote_as_numpy_does(left, right):
    a, b = data(9, left), data(9, right, seed=1)
    b[b == 0] = 1
    expected = accepted_by_numpy(BINARY, a, b)
    program = elementwise(lambda x, y: tuple(function(x, y) for function in expected), a, b)
    assert_same(program.reference(a, b), tuple(expected.values()))
    if (left, right) in (("int8", "uint8"), ("int64", "uint64"), ("int32", "float32"), ("bool", "bool")):
        assert_same(po.compile(po.Schedule(program))(a, b), tuple(expected.values()))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("literal", [3, 300, -1, 2.5, True, np.float32(2), np.int16(3)], ids=repr)
def test_python_numbers_adapt_and_numpy_scalars_do_not(dtype, literal):
    a = data(9, dtype)
    X = po.placeholder((n,), dtype)
    expected = accepted_by_numpy(BINARY, a, literal)
    program = elementwise(lambda x: tuple(function(x, literal) for function in expected), a)
    assert_same(program.reference(a), tuple(expected.values()))
    for function in set(BINARY) - set(expected):
        with pytest.raises(po.SourceError, match=r"is out of bounds|does not define"):
            function(X[0], literal)


def test_axes_and_sizes_keep_float32_and_never_wrap():
    a, b = data(300), data(300, "uint8")
    index = np.arange(300)
    check = checker(elementwise(lambda x, y: (x / po.sqrt(n), y + n), a, b))
    check((a / math.sqrt(300), b + np.int64(300)), a, b)
    B = po.placeholder((n,), "uint8")
    checker(po.program([B], po.compute((n,), lambda i: (B[i] + i, B[i] < i))))((b + index, b < index), b)


def test_functions():
    a = np.array([-2.5, -0.0, 0.5, 1.5, 7.25, np.nan, np.inf], np.float32)
    names = [
        "abs",
        "exp",
        "log",
        "sqrt",
        "tanh",
        "sin",
        "cos",
        "floor",
        "ceil",
        "trunc",
        "round",
        "sign",
        "isnan",
    ]
    program = elementwise(lambda x: (*(getattr(po, name)(x) for name in names), np.log1p(x), x**2, x**3), a)
    with np.errstate(all="ignore"):
        checker(program)((*(getattr(np, name)(a) for name in names), np.log1p(a), a**2, a**3), a)
    checker(elementwise(po.erf, a))(np.array([math.erf(x) for x in a], np.float32), a)


def test_clip_and_extrema_keep_nan():
    a, b = np.array([-3, 0.5, 9, np.nan]), np.array([0, 200, 255, 7], np.uint8)
    program = elementwise(lambda x, y: (po.clip(x, 0, 1), po.minimum(2, x), po.clip(y, -5, 100)), a, b)
    checker(program)((np.clip(a, 0, 1), np.minimum(2, a), np.clip(b, -5, 100)), a, b)


def test_floats_saturate_when_made_integers():
    a = np.array([-1.5, 3.9, 300, np.nan, np.inf])
    checker(elementwise(lambda x: x.astype("uint8"), a))(np.array([0, 3, 255, 0, 255], np.uint8), a)


def test_where_reads_only_the_chosen_side():
    A, at = po.placeholder((n,), name="A"), po.placeholder((n,), "int64", name="at")
    outputs = po.compute(
        (n,),
        lambda i: (
            po.where(i > 0, A[i - 1], 0),
            po.where(at[i] < n, A[at[i]], -1),
            po.where((i < n - 1) & (at[i] > 0), A[i + 1], 0),
            po.where(at[i] != 0, 10 // at[i], 0),
        ),
    )
    a = np.array([1, 2, 3], np.float32)
    expected = np.float32([0, 1, 2]), np.float32([1, -1, 3]), np.float32([0, 3, 0]), np.array([0, 1, 5])
    checker(po.program([A, at], outputs))(expected, a, np.array([0, 9, 2]))


def test_subscripts_that_are_not_affine_are_checked():
    m = po.sizes("m")
    A, at = po.placeholder((m,), name="A"), po.placeholder((n,), "int32", name="at")
    program = po.program([A, at], po.compute((n,), lambda i: A[at[i]] + A[i * i % m]))
    a = data(5)
    checker(program)(a[[4, 0, 1, 1]] + a[[0, 1, 4, 4]], a, np.int32([4, 0, 1, 1]))
    for wild in 5, -1:
        with pytest.raises(po.ArgumentError, match="A"):
            po.compile(po.Schedule(program))(a, np.int32([0, wild]))


def test_shapes_scalars_and_keyword_sizes():
    m, count = po.sizes("m count")
    A = po.placeholder((n + 2, 2 * m), "float64", name="A")
    r = po.scalar("float64", name="r")
    flat = po.compute((n * m,), lambda x: r * A[x // m + 1, x % m * 2], name="flat")
    ramp = po.compute(count, lambda i: i / 2, name="ramp")
    program = po.program([A, r], [flat, ramp])
    assert [(p.name, p.keyword_only) for p in program.parameters] == [
        ("A", False),
        ("r", False),
        ("count", True),
    ]
    a = data((5, 4), "float64")
    checker(program)((1.5 * a[1:-1, ::2].ravel(), np.arange(3) / 2), a, 1.5, count=3)


def test_a_size_may_be_listed_as_an_input():
    (length,) = po.sizes("length")
    checker(po.program([length], po.compute(length, lambda i: i * i)))(np.arange(4) ** 2, 4)


def test_names_that_collide_are_told_apart():
    A = po.placeholder((n, n), name="A")
    first = po.compute((n, n), lambda n, A_: A[A_, n])
    second = po.compute((n, n), lambda *axes: first[axes] + 1)
    program = po.program([A], [second])
    assert list(program.arrays) == ["A", "T", "T_2"]
    assert po.Schedule(program).loops == ("n_2", "A_", "i0", "i1")
    a = data((3, 3))
    checker(program)(a.T + 1, a)


def test_a_long_chain_builds_and_its_reference_pickles():
    T = A = po.placeholder((n,), "int64")
    for _ in range(300):
        T = po.compute((n,), lambda i, T=T: T[i] + 1)
    reference = pickle.loads(pickle.dumps(po.program([A], [T]).reference))
    assert_same(reference(np.arange(3)), np.arange(3) + 300)
