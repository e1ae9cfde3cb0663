"""Programs that are nearly plain attention. The online form gives their result, or is refused."""

import math

import numpy as np
import pytest

import polyopt as po
from tests.beside import numbers, printed, schedule_of
from tests.fuzz.programs import Case

HEAD = """import math
def case(Q, K, V, X, B, ok, at):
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
    "a residual that is read again": "X += np.exp(s - top) @ V\nreturn np.maximum(X, 0)",
    "a NaN times a masked weight, over a start that reads itself": "for i in range(1, n):\n"
    "    X[i, 0] = X[i - 1, 0] + 1\n"
    "y = (np.where(ok[:, None], np.exp(s - top), 0) * B).sum(axis=1)\n"
    "for i in range(min(n, 3)):\n"
    "    X[i, 0] = y[i]",
    "a column that data picks": "o = np.exp(s - top) @ V\nreturn o[np.arange(n), at]",
}
REFUSED = {
    "two rows in one element": (loops("X[i // 2, c] += p[i, j] * V[j, c]"), "needs the elements of"),
    "values for some keys": (loops("X[i, c] += p[i, j] * V[j, c] if j < len(V) else 0"), "beyond its end"),
    "columns that change places": (
        WEIGHTS + "X += p @ V / t[:, None]\ny = X[:, ::-1] * 2\nX[:] = y",
        "would change before|changes after",
    ),
    "a factor that may overflow": (
        loops("if ok[j]: X[i, c] += p[i, j] * math.exp(V[j, c])"),
        "may raise an error",
    ),
    "a whole exponent": ("return np.exp((s - top).astype(np.int64)) @ V", "no multiple of an item"),
}

SCORES = """def case(Q, K, V, X, B, ok, at):
    s = np.zeros((len(Q), len(K)))
    for i in range(len(Q)):
        for j in range(len(K)):
            for k in range(2):
                {}
    z = s[:, {}]
    top = z.max(axis=1, keepdims=True)
    return np.exp(z - top).sum(axis=1)
"""


@pytest.mark.parametrize(
    ("term", "items", "message"),
    [
        ("if at[0] < len(B): s[i, j] += Q[i, k] * K[j, k] * B[at[0], 0]", ":", "that is masked"),
        ("s[i, j] += Q[i, k] * B[at[j], k]", ":-1", "that is unused"),
        ("s[i, j] += int(at[j]) // int(at[i])", ":", "otherwise than by operands"),
    ],
)
def test_errors_are_neither_lost_nor_made(term, items, message):
    schedule = schedule_of(Case(SCORES.format(term, items), None).function(), *operands())
    with pytest.raises(po.ScheduleError, match=message):
        schedule.online("top", {"i": 2, "j": 3})


def wide_maximum(s, ok, top):
    total = np.zeros(len(s))
    for i in range(len(s)):
        for j in range(len(ok)):
            top[i] = max(float(top[i]), float(s[i, j])) if ok[j] else float(top[i])
        for j in range(len(ok)):
            if ok[j]:
                total[i] += np.exp(s[i, j] - top[i])
    return total


def test_a_condition_inside_a_conversion():
    s, ok = np.arange(12, dtype=np.float32).reshape(3, 4), np.array([True, True, False, False])
    top = np.zeros(3, np.float32)
    printed(schedule_of(wide_maximum, s, ok, top).online("top", {"j": 3}))(s, ok, top)
    np.testing.assert_equal(top, s[:, 1])


def wide_weights(s, ok):
    out = np.empty(len(s))
    for i in range(len(s)):
        top, total = s[i].max(), 0.0
        for j in range(len(ok)):
            if ok[j]:
                total += math.exp(s[i, j] - top)
        out[i] = top + np.log(total)
    return out


def test_weights_that_underflow_only_in_the_type_of_the_scores():
    s, ok = np.array([[120, 1, 2], [0, 1, 2]], np.float32), np.array([False, True, True])
    schedule = schedule_of(wide_weights, s, ok)
    seed = next(each for each in schedule.nest.program.statements if each.reduction)
    run = printed(schedule.online(seed.name, {seed.iterators[-1]: 2}))
    np.testing.assert_allclose(run(s, ok), wide_weights(s, ok), rtol=1e-6)


def no_maximum(s, V):
    p = np.exp(s)
    total, out = p.sum(axis=1), np.zeros((len(s), V.shape[1]), np.float32)
    for i in range(len(s)):
        for j in range(len(V)):
            out[i] += p[i, j] / total[i] * V[j]
    return out


def test_a_sum_that_leaves_the_range_of_its_type_before_it_is_divided():
    s, V = np.array([[88.0], [-100.0], [-80.0], [0.0]]) + np.zeros(5), np.full((5, 2), 1.1, np.float32)
    run = printed(schedule_of(no_maximum, s, V).online("S1_update", {"i": 2, "j": 3}))
    for scale in 2.0**-10, 2.0**-40:
        with np.errstate(all="ignore"):
            np.testing.assert_allclose(run(s, V * scale), no_maximum(s, V * scale), rtol=1e-5)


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


def sliced_heads(Q, K, V):
    size, out = Q.shape[1] // 2, np.empty_like(Q)
    for h in range(2):
        a, b = h * size, (h + 1) * size
        s = Q[:, a:b] @ K[:, a:b].T
        out[:, a:b] = np.exp(s - s.max(axis=1, keepdims=True)) @ V[:, a:b]
    return out


def test_heads_that_are_slices():
    args = numbers(5, 6), numbers(4, 6)[::-1].copy(), numbers(4, 6)
    run = printed(schedule_of(sliced_heads, *args).online("largest", {"i": 2, "j": 3}))
    np.testing.assert_allclose(run(*args), sliced_heads(*args))
