"""Tuples, constants and captured tables as what a kernel is given, and nested tuples as what it returns."""

import copy
import enum
import math
import pickle
import sys
from collections import namedtuple
from typing import NamedTuple

import numpy as np
import pytest

import polyopt as po
from polyopt.compiled import Compiled
from polyopt.frontends.python import guess_types, parse
from polyopt.model.dtypes import DType
from tests.frontends.python.agreement import agrees, assert_same, data, defined, refusal

Grid = namedtuple("Grid", "values step")


class Summary(NamedTuple):
    low: float
    high: float = 7.5

    @property
    def width(self):
        return self.high - self.low


class Mode(enum.Enum):
    WRAP = 1
    EDGE = 2


class Level(enum.IntEnum):
    ONE = 1
    TWO = 2


TABLE = np.arange(1000.0) ** 2


def windowed(x, window=(1, 4), weights=None, *, mode="sum"):
    low, high = window
    part = x[low:high] if weights is None else (x * weights)[low:high]
    if mode.lower() in ("sum", "total"):
        return part.sum()
    return part.max()


def everything(grid, shape, pairs, index, mode="wrap"):
    out = np.zeros(shape)
    for scale, array in pairs:
        out[0] += scale * array[0]
    for i in range(len(index)):
        grid.values[i] += TABLE[index[i]] * grid.step
    summary = Summary(low=grid.values.min())
    return (out, (summary, None)), grid._replace(step=mode == "wrap"), mode


def everything_args(n=5):
    pairs = (2, data(3)), (0.5, data(2, dtype="f4"))
    return Grid(data(n), 0.5), (2, 3), pairs, np.arange(n) * 199 % 1000 - 3


@pytest.fixture
def slow_calls(monkeypatch):
    calls, prepare = [], Compiled.prepare
    monkeypatch.setattr(Compiled, "prepare", lambda self, values: calls.append(1) or prepare(self, values))
    return calls


def test_each_structure_and_constant_has_its_own_code_and_then_a_quick_path(slow_calls):
    kernel, x = po.kernel(windowed), data(9)
    calls = [
        ((x,), {}),
        ((x, (2, 7)), {"mode": "".join(["to", "tal"])}),
        ((x, (2, 7), x), {"mode": "MAX"}),
        ((x,), {"weights": 2.0, "window": Grid(np.int32(0), 3)}),
    ]
    for _ in range(2):
        slow_calls.clear()
        for args, keywords in calls:
            assert kernel(*args, **keywords) == windowed(*args, **keywords)
    assert not slow_calls
    assert kernel(x, (-4, 100)) == windowed(x, (-4, 100))
    with pytest.raises(po.SourceError, match="cannot unpack 3 values into 2"):
        kernel(x, (1, 2, 3))


def test_nested_arguments_and_results():
    kernel = po.kernel(everything)
    for n in 5, 6, 1:
        ours, theirs = everything_args(n), everything_args(n)
        result = kernel(*ours)
        assert_same(result, everything(*theirs))
        assert_same(ours, theirs)
        assert (type(result[0][1][0]), type(result[1])) == (Summary, Grid)
        assert result[1].values is ours[0].values


def test_every_tool_takes_the_sources_arguments():
    kernel, args = po.kernel(everything), everything_args()
    program, expected = kernel.program(*args), everything(*everything_args())
    namespace = {"TABLE": TABLE}
    exec(str(po.Schedule(program)), namespace)
    compiled = po.compile(program)
    for function in compiled, pickle.loads(pickle.dumps(compiled)), namespace["everything"]:
        assert_same(function(*everything_args()), expected)
    assert po.check(kernel, *args).comparisons and po.check(program, sizes=6).comparisons
    assert_same(args, everything_args())
    assert "TABLE" in po.Schedule(program).emit("c")
    with pytest.raises(po.ArgumentError, match="mode must be 'wrap', which is what everything was compiled"):
        compiled(*args, mode="edge")
    with pytest.raises(po.ArgumentError, match=r"pairs\[1\] must be a tuple of 2 items"):
        compiled(*args[:2], (args[2][0], 3), args[3])


def test_tuning_on_a_tuple():
    tuned = po.tune(po.kernel(windowed), data(50), (3, 40), max_trials=0, budget=0.1)
    assert po.compile(tuned.schedule)(data(9), (1, 5)) == windowed(data(9), (1, 5))


def test_the_disk_cache_keeps_no_object_of_the_users(tmp_path, monkeypatch):
    monkeypatch.setenv("POLYOPT_CACHE_DIR", str(tmp_path))
    text = "def f(p, i):\n    return Point(T[i] + p[0], p[1]), Mode.EDGE\n"
    for scale in 1, 2:
        point, table = namedtuple("Point", "x y"), TABLE * scale
        kernel = po.kernel(defined(text, Point=point, T=table, Mode=Mode))
        for _ in range(2):
            found, mode = kernel((1.0, 2), 30)
            assert (type(found), found, mode) == (point, (900 * scale + 1, 2), Mode.EDGE)
        monkeypatch.setattr(sys.modules["polyopt.kernel"], "parse", None)


def test_a_table_is_read_at_each_call_and_may_be_replaced():
    f = defined("def f(i):\n    return T[i] + MORE[0][i, 1]\n", T=TABLE.copy(), MORE=[data(200, 2)])
    kernel, names = po.kernel(f), f.__globals__
    assert kernel(3) == f(3)
    names["T"][3] = -1
    assert kernel(3) == f(3)
    names["MORE"][0] = names["MORE"][0] + 1
    assert kernel(3) == f(3)
    for table in -TABLE, TABLE[::3], TABLE.astype(">i4"):
        names["T"] = table
        assert kernel(-2) == f(-2)
    with pytest.raises(IndexError):
        kernel(200)


def test_items_that_overlap_or_broadcast():
    def shift(pair):
        source, target = pair
        target[:] = source + 1

    def overlapping():
        x = data(9)
        return ((x[:-1], x[1:]),)

    agrees(shift, overlapping, ((data(3, 1), data(3, 4)),))
    assert po.kernel(shift).program((data(3, 1), data(3, 4))).arrays["pair_0"].shape[1].value == 1


def test_functions_dtypes_and_enums(slow_calls):
    def apply(x, f, dtype, mode, level):
        out = np.zeros(len(x), dtype)
        for i in range(len(x)):
            out[i] = f(x[i]) * level + (mode.value if mode is Mode.WRAP else level is Level.TWO)
        return out

    def scaled(k):
        return lambda v: v * k

    agrees(
        apply,
        (data(5), math.fabs, np.float32, Mode.WRAP, Level.TWO),
        (data(5), np.square, np.dtype("i4"), Mode.EDGE, Level.TWO),
        *((data(5), scaled(k), float, Mode.EDGE, Level.ONE) for k in (2, 3, 2, 3)),
    )
    assert len(slow_calls) == 4
    f = defined("def f(v):\n    return v * K\n", K=1)
    kernel = po.kernel(lambda x, f: f(x))
    for f.__globals__["K"] in 2, 2, 5:
        assert kernel(1.5, f) == f(1.5)


def test_named_tuples_are_tuples():
    def f(A, p):
        best = Grid(A[0, 0], 0)
        for i in range(len(A)):
            if A[i, 0] > best.values:
                best = Grid(A[i, 0], i)
        A[p] = 9
        return best, A[p], p[:1] + p, p == (1, 2), len(p._fields)

    agrees(f, (data(4, 3), Grid(1, 2)))


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ([1, 2], r"not list; pass np.asarray\(p\), or tuple\(p\)"),
        ((1, {}), r"p\[1\] must be .* not dict; pass its contents as arrays"),
        (tuple(range(200)), "p has more than 128 items"),
    ],
)
def test_other_arguments_say_what_to_pass(argument, message):
    with pytest.raises(po.ArgumentError, match=message):
        po.kernel(lambda p: p[0])(copy.copy(argument))


def test_tuples_are_guessed_for_the_command_line():
    def f(arrays, window, scale: "tuple[float32[:, :], float]"):  # noqa: F821
        x, y = arrays
        low, high = window
        y[low:high] = x[0, low:high] * scale[0][0, 0] + scale[1]

    compiled = po.compile(parse(f, guess_types(f, DType.FLOAT64)))
    ours, theirs = (((data(2, 5), data(5)), (1, 4), (data(1, 1, dtype="f4"), 0.5)) for _ in range(2))
    assert_same((compiled(*ours), ours), (f(*theirs), theirs))


def test_refusals():
    assert "width is not a field of Summary" in str(refusal(lambda p: p.width, Summary(1.0)))
    assert "name it in the kernel itself" in str(refusal(lambda f: f(1), lambda i: TABLE[i]))


def test_another_generators_method_is_not_taken_for_numpys():
    def draw(method):
        return method()

    kernel = po.kernel(draw, schedule="")
    assert 0 <= kernel(np.random.rand) < 1
    with pytest.raises(po.SourceError, match="not supported"):
        kernel(np.random.RandomState(0).rand)


def test_a_store_to_an_argument_shows_in_a_small_captured_array():
    grid = np.zeros(3)

    def mark(a):
        a[0] = grid[1] + 1
        return grid[1]

    kernel = po.kernel(mark)
    assert kernel(np.zeros(2)) == 0
    assert [kernel(grid[1:]), kernel(grid[1:]), kernel(np.zeros(2))] == [1, 2, 2]


def test_the_length_of_a_constant_dictionary_or_set():
    outer = {"a": 1, "b": 2, "c": 3}

    def lengths(n):
        own = {1: 2}
        before = len(own)
        own[n] = 3
        return before, len(own), len(outer), len({1, 2})

    assert po.kernel(lengths, schedule="")(5) == lengths(5)
