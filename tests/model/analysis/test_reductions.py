import importlib.util

import numpy as np
import pytest

import polyopt as po
from polyopt.model.analysis.reductions import operator_reduction, with_reductions
from polyopt.model.dtypes import DType
from tests.beside import assert_same, numbers, schedule_of

TEMPLATE = """\
import numpy as np

def fold(A, s, at):
    for k in {steps}:
        x = A[k]
        {body}
"""
STEPS = "range(len(A))"


@pytest.fixture
def loop(tmp_path):
    """Makes a function whose loop has the given body. `S` and `AT` stand for elements of arguments."""

    def make(body, steps=STEPS):
        path = tmp_path / "folds.py"
        body = body.replace("S", "s[0]").replace("AT", "at[0]").replace("\n", "\n        ")
        path.write_text(TEMPLATE.format(body=body, steps=steps))
        spec = importlib.util.spec_from_file_location("folds", path)
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return module.fold

    return make


def recognised(function, dtype, items=None):
    args = np.zeros(1, items or dtype), np.zeros(1, dtype), np.zeros(1, np.int64)
    return with_reductions(po.kernel(function).program(*args)).statements[-1].reduction


@pytest.mark.parametrize(
    ("body", "dtype", "operator"),
    [
        ("S += x", "float32", "add"),
        ("S -= x", "float64", "add"),
        ("S = x + S - 2 * x", "int16", "add"),
        ("if x > 0: S += x", "float64", "add"),
        ("S = S - x if x > 0 else S + 1", "float64", "add"),
        ("S += s[1] * x", "float64", "add"),
        ("S = x * S * 2", "float64", "mul"),
        ("S ^= x", "uint8", "xor"),
        ("S &= x", "int64", "and"),
        ("S = S and x", "bool", "and"),
        ("S = x or S", "bool", "or"),
        ("if x: S = True", "bool", "or"),
        ("S = max(S, x)", "float64", "max"),
        ("S = max(S, x, -x)", "float64", "max"),
        ("S = max(x, S)", "int32", "max"),
        ("S = np.maximum(x, S)", "float32", "maximum"),
        ("S = np.fmin(S, x)", "float64", "fmin"),
        ("if x > S: S = x", "float64", "max"),
        ("if S >= x: S = x", "float64", "min"),
        ("if x != 3 and x < S: S = x", "float64", "min"),
        ("S = S if S < x else x", "int64", "min"),
        ("S = x - S", "float64", None),
        ("S = 2 * S + x", "float64", None),
        ("S += S", "float64", None),
        ("S = max(S + x, 0)", "float64", None),
        ("S = max(x, S)", "float64", None),
        ("S = S if S < x else x", "float64", None),
        ("if S > 0: S += x", "float64", None),
        ("if x > S: S = x + 1", "float64", None),
        ("if x > S and 5 // x > 1: S = x", "int64", None),
        ("S = S + x if x > 0 else 0", "float64", None),
        ("S = False", "bool", None),
    ],
)
def test_spellings(loop, body, dtype, operator):
    assert recognised(loop(body), dtype) == (operator and operator_reduction(operator, DType(dtype)))


def test_wider_items(loop):
    assert recognised(loop("S += x"), "float32", "float64") == operator_reduction("add", DType.FLOAT32)
    assert recognised(loop("S += x"), "int64", "float64") is None


def test_only_rounding_makes_a_reduction_inexact():
    assert operator_reduction("add", DType.INT8).exact
    assert not operator_reduction("add", DType.FLOAT64).exact
    assert repr(operator_reduction("add", DType.FLOAT64).identity[0].value) == "-0.0"


def awkward_calls():
    nan, inf = np.nan, np.inf
    rows = [numbers(23), [], [-inf] * 9, [inf] * 9, [nan] * 9, [1, nan, 2, 2, nan, 1] * 3, [4] * 11]
    return [
        (np.array(row, float), np.array([s]), np.array([-7])) for row in rows for s in (-inf, inf, nan, 4.0)
    ]


@pytest.mark.parametrize("steps", [STEPS, "range(len(A) - 1, -1, -1)"])
@pytest.mark.parametrize(
    "body",
    [
        "S = max(S, x)",
        "S = np.minimum(S, x)",
        "S = np.fmax(x, S)",
        "if x > S: S, AT = x, k",
        "if S <= x:\n    AT = k\n    S = x",
        "if x < S: S, AT = x, 5 - 2 * k",
        "if x <= S and x != 1: S, AT = x, k",
        "S, AT = (x, k) if x > S else (S, AT)",
        "if x > S or (x != x and S == S): S, AT = x, k",
    ],
)
def test_partial_results_keep_ties_and_nan(loop, body, steps):
    function, calls = loop(body, steps), awkward_calls()
    s = schedule_of(function, *calls[0]).split("k", 8).rfactor("k_outer").vectorize("k_inner")
    assert_same(function, s, *calls)


def test_a_state_that_outlives_its_index_is_no_pair():
    def running(A, out):
        best = -9.0
        for i in range(len(A)):
            for k in range(A.shape[1]):
                if A[i, k] > best:
                    best, out[i] = A[i, k], k

    def per_row(A, out):
        for i in range(len(A)):
            best = -9.0
            for k in range(A.shape[1]):
                if A[i, k] > best:
                    best, out[i] = A[i, k], k

    call = numbers(4, 19), np.zeros(4, np.int32)
    assert not schedule_of(running, *call).is_legal('parallel("i")')
    assert_same(per_row, schedule_of(per_row, *call).parallel("i").vectorize("k"), call)
