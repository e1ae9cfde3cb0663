"""`@kernel` and compute definitions, both against NumPy: values, types, and what is refused."""

import itertools

import numpy as np
import pytest

import polyopt as po
from polyopt.model.dtypes import DType
from polyopt.model.operators import BY_UFUNC
from tests.frontends.compute.running import assert_same
from tests.frontends.python.agreement import data, defined

DTYPES = [str(dtype) for dtype in DType if not dtype.is_complex]
NAMES = [*BY_UFUNC, "logical_and", "logical_or", "logical_xor", "logical_not"]
UFUNCS = [ufunc for name in NAMES if isinstance(ufunc := getattr(np, name, None), np.ufunc)]
UNARY = [f"np.{ufunc.__name__}(x)" for ufunc in UFUNCS if ufunc.nin == 1]
UNARY += ["x ** 0.5", "np.power(x, 0.5)", "np.float_power(x, 0.5)", "np.power(x, 2)"]
BINARY = [f"np.{ufunc.__name__}(x, y)" for ufunc in UFUNCS if ufunc.nin == 2]
PAIRS = [
    *[("bool", "bool"), ("int8", "uint8"), ("int32", "uint32"), ("int64", "uint64")],
    *[("uint16", "float32"), ("float32", "int32")],
]


def edges(dtype):
    if dtype == "bool":
        return np.array([False, True])
    if np.dtype(dtype).kind == "f":
        return np.array([-np.inf, -2.5, -0.0, 0.0, 0.25, 3, np.inf, np.nan], dtype)
    info = np.iinfo(dtype)
    return np.array([info.min, max(info.min, -3), 0, 1, 5, info.max], dtype)


def evaluated(text, **names):
    with np.errstate(all="ignore"):
        return eval(text, {"np": np, **names})


def placeholders(arrays):
    return {name: po.placeholder(array.shape, array.dtype, name=name) for name, array in arrays.items()}


def as_kernel(texts, arrays):
    function = defined(f"def f({', '.join(arrays)}):\n return {', '.join(texts)},")
    return po.kernel(function).program(*arrays.values())


def as_definitions(texts, arrays):
    inputs = placeholders(arrays)

    def elements(i):
        return tuple(evaluated(text, **{name: X[i] for name, X in inputs.items()}) for text in texts)

    return po.program(list(inputs.values()), po.compute(arrays["x"].shape, elements))


def run(program, arrays):
    results = po.compile(po.Schedule(program), strict_fp=True)(*arrays.values())
    return results if isinstance(results, tuple) else (results,)


def check(texts, **arrays):
    """Both give NumPy's result. Both refuse if NumPy does, or if it gives a type that polyopt lacks."""
    expected, refused = {}, []
    for text in texts:
        try:
            result = evaluated(text, **arrays)
        except (TypeError, OverflowError):
            result = None
        if result is not None and result.dtype.name in DTYPES:
            expected[text] = result
        else:
            refused.append(text)
    for front_end in as_kernel, as_definitions:
        for text in refused:
            with pytest.raises(po.SourceError):
                front_end([text], arrays)
        for text, actual in zip(expected, run(front_end(expected, arrays), arrays), strict=True):
            try:
                assert_same(actual, expected[text])
            except AssertionError as error:
                raise AssertionError(f"{text} {front_end.__name__}") from error


@pytest.mark.parametrize("dtype", ["bool", "int8", "int16", "uint64", "float32"])
def test_unary_ufuncs(dtype):
    # NumPy's integer division by zero warns, and ours raises.
    check([text for text in UNARY if "float" in dtype or "reciprocal" not in text], x=edges(dtype))


@pytest.mark.parametrize(("left", "right"), PAIRS)
def test_binary_ufuncs(left, right):
    # An integer division by zero or negative power raises, where NumPy warns or raises.
    seconds = edges(right) if np.dtype(right).kind == "f" else edges(right)[edges(right) > 0]
    x, y = zip(*itertools.product(edges(left), seconds), strict=True)
    check(BINARY, x=np.array(x), y=np.array(y))


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "uint64", "float32"])
def test_python_numbers_adapt_and_numpy_scalars_do_not(dtype):
    numbers = ["True", "3", "-1", "300", str(2**63), "2.5", "np.int16(3)", "np.float32(2)"]
    forms = ["x + {}", "{} / (x + 2)", "x & {}", "x < {}"]
    if dtype == "bool":
        numbers.remove(str(2**63))  # NumPy cannot compare it with a bool, and we can
    check([form.format(number) for form in forms for number in numbers], x=edges(dtype))


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "float32"])
def test_reductions(dtype):
    names = ["sum", "prod", "max", "min", "argmax", "argmin"]
    arrays = {"x": np.array(list(itertools.product(edges(dtype), repeat=3)))}
    texts = [f"np.{name}(x, axis=1)" for name in names]
    expected = tuple(evaluated(text, **arrays) for text in texts)
    assert_same(run(as_kernel(texts, arrays), arrays), expected)
    X, k = placeholders(arrays)["x"], po.reduce_axis(3)
    rows = po.compute(X.shape[:1], lambda i: tuple(getattr(po, name)(X[i, k], k) for name in names))
    assert_same(run(po.program([X], rows), arrays), expected)


def einsum_programs(spec, arrays):
    inputs = list(placeholders(arrays).values())
    yield lambda: as_kernel([f"np.einsum({spec!r}, {', '.join(arrays)})"], arrays)
    yield lambda: po.program(inputs, po.ops.einsum(spec, *inputs))


@pytest.mark.parametrize(
    ("spec", "shapes"),
    [
        ("...ik,...k->...i", [(2, 3, 4, 5), (3, 5)]),
        ("i...k, k...", [(2, 3, 4), (4, 1)]),
        ("...,...->...", [(2, 1), (3,)]),
        ("ij,j->i", [(2, 1), (3,)]),
        ("bA,cb", [(2, 3), (4, 2)]),
        ("...ii->...i", [(2, 3, 3)]),
        ("ij->ji", [(2, 3)]),
        ("ii", [(3, 3)]),
    ],
)
def test_einsum(spec, shapes):
    arrays = {name: data(*shape, dtype=t) for name, shape, t in zip("xy", shapes, ("i1", "u1"), strict=False)}
    for program in einsum_programs(spec, arrays):
        assert_same(run(program(), arrays), (np.einsum(spec, *arrays.values()),))


@pytest.mark.parametrize(
    "spec", ["i", "ij,j", "ij->k", "ij->ii", "...i->i", "i..j", "...i...", "ié", "ij->i->"]
)
def test_a_bad_einsum_is_refused(spec):
    arrays = {"x": data(2, 2)}
    with pytest.raises(ValueError):
        np.einsum(spec, arrays["x"])
    for program in einsum_programs(spec, arrays):
        with pytest.raises(po.SourceError):
            program()
