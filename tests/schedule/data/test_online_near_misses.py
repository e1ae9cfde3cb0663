"""Programs that are nearly plain attention. The online form gives their result, or is refused."""

import numpy as np
import pytest

import polyopt as po
from tests.beside import numbers, printed, schedule_of
from tests.fuzz.programs import Case

HEAD = """def case(Q, K, V, X, B, ok, at):
    n, m = len(Q), len(K)
    e = X.shape[1]
    s = Q @ K.T
    top = s.max(axis=1, keepdims=True)
"""
WEIGHTS = "p = np.exp(s - top)\nt = p.sum(axis=1)\n"


def loops(statement, guard="True"):
    nest = ["for i in range(n):", f"if {guard}:", "for j in range(m):", "for c in range(e):", statement]
    return WEIGHTS + "\n".join("    " * depth + line for depth, line in enumerate(nest))


def prepared(body):
    function = Case(HEAD + "".join(f"    {line}\n" for line in body.splitlines()), None).function()
    return function, schedule_of(function, *operands())


def operands():
    B = numbers(5, 4)
    B[1, 3] = np.nan
    arrays = numbers(5, 2), numbers(4, 2)[::-1].copy(), numbers(4, 3), numbers(5, 3), B
    return [*arrays, np.arange(5) % 2 == 0, np.array([2, 0, 1, 1, 2])]


RIGHT = {
    "a guard round a sum": loops("X[i, c] += p[i, j] / t[i] * V[j, c]", "ok[i] and t[i] > 0"),
    "a residual that is read": WEIGHTS + "X += p @ V / t[:, None]\nreturn np.maximum(X, 0)",
    "a NaN times a masked weight": WEIGHTS + "return (np.where(ok[:, None], p, 0) * B).sum(axis=1)",
    "a start that reads itself": WEIGHTS
    + "for i in range(1, n):\n    X[i] = X[i - 1] + 1\nfor i in range(min(n, 3)):\n    X[i] = t[i]",
    "a column that data picks": WEIGHTS + "o = p @ V\nreturn o[np.arange(n), at]",
}
REFUSED = {
    "two rows in one element": (loops("X[i // 2, c] += p[i, j] * V[j, c]"), "needs the elements of"),
    "values for some keys": (loops("X[i, c] += p[i, j] * V[j, c] if j < len(V) else 0"), "beyond its end"),
    "columns that change places": (
        WEIGHTS + "X += p @ V / t[:, None]\ny = X[:, ::-1] * 2\nX[:] = y",
        "would change before|changes after",
    ),
    "a whole exponent": ("return np.exp((s - top).astype(np.int64)) @ V", "no multiple of an item"),
}


@pytest.mark.parametrize("name", RIGHT)
def test_the_result_stays(name):
    function, schedule = prepared(RIGHT[name])
    run = printed(schedule.online("top", {"i": 2, "j": 3}))
    got, expected = operands(), operands()
    with np.errstate(all="ignore"):
        pairs = [(run(*got), function(*expected)), *zip(got, expected, strict=True)]
    for one, other in pairs[pairs[0][1] is None :]:
        np.testing.assert_allclose(one, other)


@pytest.mark.parametrize("name", REFUSED)
def test_refusals(name):
    body, message = REFUSED[name]
    with pytest.raises(po.ScheduleError, match=message):
        prepared(body)[1].online("top", {"i": 2, "j": 3})
