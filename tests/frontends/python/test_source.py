"""A function's fingerprint, and the types that are guessed for it."""

import pickle
import types

import numpy as np
import numpy.typing as npt
import pytest

from polyopt.frontends.python import fingerprint, guess_types, parse
from polyopt.model.dtypes import DType
from polyopt.model.signature import ArrayType
from tests.frontends.python.agreement import agrees, data, defined
from tests.hard_cases import CASES


def test_lambdas_and_cells():
    agrees(lambda A: A.sum() + 1, (data(4),))
    agrees(
        defined("import math\nx = 2\ndef f(A):\n  import numpy as xp\n  return xp.abs(A) * math.sqrt(x)\nf"),
        (data(4),),
    )


def scale(A, B):
    B[:] = A * 2


def test_the_fallback_pickles():
    vector = ArrayType(DType.FLOAT64, 1)
    general = pickle.loads(pickle.dumps(parse(scale, {"A": vector, "B": vector}).fallback))()
    assert (general.conditions, general.fallback, len(general.requirements)) == ((), None, 1)


def test_the_fingerprint_follows_what_is_captured():
    config, table = types.SimpleNamespace(gain=1, unused=0), np.ones(3)
    helper = defined("def f(x):\n return x + OFFSET", OFFSET=0.0)
    f = defined(
        "def f(A):\n A[0] = helper(config.gain) + table[0]", config=config, table=table, helper=helper
    )
    seen = [fingerprint(f)]
    config.unused = 1
    assert fingerprint(f) == seen[0]
    for change in (
        lambda: setattr(config, "gain", 1.0),
        lambda: table.fill(2),
        lambda: helper.__globals__.update(OFFSET=-0.0),
        lambda: f.__globals__.update(helper=np.sqrt),
        lambda: f.__globals__.update(helper=np.exp),
    ):
        change()
        seen.append(fingerprint(f))
    assert len(set(seen)) == len(seen)


def guessed(function):
    return " ".join(
        f"{t.dtype}[{t.ndim}]" if isinstance(t, ArrayType) else str(t.dtype)
        for t in guess_types(function, DType.FLOAT32).values()
    )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("A, s, n):\n for i in range(n // 2): A[i][0] = s", "float32[2] float64 int64"),
        ("A, B):\n a, b, c = A.shape\n x = B.shape[1]", "float32[3] float32[2]"),
        ("H, I, k):\n for v in I:\n  j = v + k\n  H[j] += 1", "float32[1] int64[1] int64"),
        ("A, x):\n for i, row in enumerate(A): x[i] = row[0]", "float32[2] float32[1]"),
        ("alpha, A, x):\n return alpha * A @ x", "float64 float32[2] float32[1]"),
        (
            "X, g, eps=1e-5):\n return X.sum(axis=-1)[:, None] * g[None, :] + eps",
            "float32[2] float32[1] float64",
        ),
        ("A, B, flip):\n if flip: B[1:] = A", "float32[1] float32[1] bool"),
        ("A):\n return helper(A[0], 1)", "float32[3]"),
    ],
)
def test_types_are_guessed_from_use(text, expected):
    helper = defined("def f(M, k):\n return M[k, k]")
    assert guessed(defined(f"def f({text}", helper=helper)) == expected


def test_annotations_decide():
    def f(A: "uint8[:, :]", B: npt.NDArray[np.int16], C: np.ndarray, n: int, x: np.float32, y: float):  # noqa: F821
        B[0, 0, 0] = A[0].sum() + C.sum() + n + x + y

    assert guessed(f) == "uint8[2] int16[3] float32[1] int64 float32 float64"


@pytest.mark.parametrize("function", dict(CASES), ids=lambda function: function.__name__)
def test_guessed_types_are_accepted(function):
    assert parse(function, guess_types(function, DType.FLOAT64)).statements
