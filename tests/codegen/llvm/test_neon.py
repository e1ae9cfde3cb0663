"""NEON code, run under an emulator and compared with NumPy."""

import numpy as np
import pytest

import polyopt as po
from polyopt.codegen.c.faults import Status
from polyopt.model.dtypes import DType
from tests.c_runner import Stopped
from tests.codegen.llvm import test_elementary as functions
from tests.codegen.llvm import test_operators as operators
from tests.codegen.llvm.test_memory import strided_copies
from tests.emulator import NEON, EmulatedIR, emulated, needs_emulator

pytestmark = needs_emulator


def product(A, B):
    return A @ B


def stencil(u, v):
    for _ in range(5):
        v[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
        u[1:-1, 1:-1] = v[1:-1, 1:-1]


def reductions(x):
    return x.sum(), x.max(axis=1), x.min(axis=0), x.mean(axis=0)


def positions(x):
    return x.argmax(), x[::-1].argmin()


def elementary(x):
    return np.exp(x), np.log(np.abs(x) + 2), np.tanh(x), np.sin(x), np.sqrt(np.abs(x)), np.floor(x)


def blur(picture):
    wide = picture.astype(np.uint16)
    return ((wide[:, :-2] + 2 * wide[:, 1:-1] + wide[:, 2:] + 2) >> 2).astype(np.uint8)


def narrow_dot(a, b):
    return (a.astype(np.int32) * b).sum()


def masks(x, y):
    for i in range(len(x)):
        if x[i] > 0.5:
            y[i] = x[i] * y[i]
        elif x[i] < -1:
            y[i] = 0


def transposed(A, B):
    for i in range(A.shape[0]):
        for j in range(A.shape[1]):
            B[j, i] = A[i, j]


def channels(pixels, low, negative):
    for i in range(len(pixels)):
        for c in range(3):
            low[i, c] = np.uint8(pixels[i, c] & 255)
            negative[i, c] = np.signbit(pixels[i, c])


def sample(dtype, *shape):
    rng = np.random.default_rng(shape)
    if np.dtype(dtype).kind == "f":
        return rng.normal(size=shape).astype(dtype)
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


CASES = {
    product: lambda n: (sample("f4", n, 67), sample("f4", 67, n + 2)),
    stencil: lambda n: (sample("f8", n + 2, 133), sample("f8", n + 2, 133) + 1),
    reductions: lambda n: (sample("f8", n, 4 * n + 1),),
    positions: lambda n: (sample("f4", n**2).round(1),),
    elementary: lambda n: (5 * sample("f4", n**2),),
    blur: lambda n: (sample("u1", n, 4 * n + 1),),
    narrow_dot: lambda n: (sample("i1", n**2), sample("i1", n**2)[::-1].copy()),
    masks: lambda n: (sample("f4", n**2), sample("f4", n**2) + 1),
    transposed: lambda n: (sample("f4", n, n + 4), sample("f4", n + 4, n)),
    channels: lambda n: (sample("i8", n, 3), np.zeros((n, 3), "u1"), np.zeros((n, 3), bool)),
}


def assert_agrees(function, call):
    for size in 1, 7, 257:
        ours, theirs = CASES[function](size), CASES[function](size)
        results = call(*ours), function(*theirs)
        got, expected = (r if isinstance(r, tuple) else () if r is None else (r,) for r in results)
        for x, y in zip((*got, *ours), (*expected, *theirs), strict=True):
            assert x.dtype == y.dtype
            if x.dtype.kind == "f":
                tolerance = np.finfo(x.dtype).eps * (1000 if function in (product, reductions) else 8)
                np.testing.assert_allclose(x, y, rtol=tolerance, atol=tolerance)
            else:
                np.testing.assert_array_equal(x, y)


@pytest.mark.sweep(one_in=2)
@pytest.mark.parametrize("function", CASES, ids=lambda function: function.__name__)
def test_automatic_schedules(function):
    schedule = po.auto(po.kernel(function).program(*CASES[function](7)), target=NEON)
    assert "vectorize" in schedule.script
    assert_agrees(function, emulated(schedule))


@pytest.mark.parametrize("name", ["pow", "atan2", "log1p", "tan", -1.5])
def test_elementary_functions(name, monkeypatch):
    monkeypatch.setattr(functions, "compiled", functions.compiled.__wrapped__)
    monkeypatch.setattr(functions, "Compiled", EmulatedIR)
    args = [arg[::16] for arg in functions.samples(name, "float32")]
    assert functions.errors_in_ulp(name, args, "neon").max() <= functions.MOST_ULP[name]


def test_three_lanes():
    program = po.kernel(channels).program(*CASES[channels](7))
    assert_agrees(channels, emulated(po.Schedule(program, target=NEON).vectorize("c", 4)))


def test_faults_on_threads():
    @po.kernel
    def look_up(table, index, divisor):
        return table[index] // divisor

    table, index, divisor = sample("i4", 50), np.arange(40_001) % 100 - 50, sample("i4", 40_001) % 9 + 1
    call = emulated(po.auto(look_up.program(table, index, divisor), target=NEON))
    np.testing.assert_array_equal(call(table, index, divisor), table[index] // divisor)
    for array, wrong, status in (divisor, 0, Status.DIVISION_BY_ZERO), (index, 50, Status.BAD_SUBSCRIPT):
        array[30_001] = wrong
        with pytest.raises(Stopped) as caught:
            call(table, index, divisor)
        assert caught.value.status is status
        array[30_001] = 1


@pytest.mark.parametrize(
    ("dtype", "lanes"),
    [("bool", 7), ("int8", 16), ("uint16", 5), ("int64", 3), ("float32", 4), ("float64", 3)],
)
def test_operators_and_casts(dtype, lanes, monkeypatch):
    monkeypatch.setattr(operators, "Compiled", EmulatedIR)
    operators.test_operators_agree_with_numpy(DType.of(dtype), lanes, "neon")
    operators.test_casts(DType.of(dtype), lanes, "neon")


@pytest.mark.parametrize(("step", "dtype", "lanes"), [(1, "uint8", 3), (-1, "int16", 7), (3, "float32", 6)])
def test_odd_vectors_touch_only_their_lanes(step, dtype, lanes):
    kernel = EmulatedIR(strided_copies(step, dtype, lanes))
    for size in 2 * lanes, 3 * lanes - 1:
        wide = np.arange(1, abs(step) * (size - 1) + 2).astype(dtype)
        packed, spread, expected = np.zeros(size, dtype), np.zeros_like(wide), np.zeros_like(wide)
        expected[::step] = wide[::step]
        assert kernel(size, wide, packed, spread) is None
        np.testing.assert_array_equal(packed, wide[::step])
        np.testing.assert_array_equal(spread, expected)
