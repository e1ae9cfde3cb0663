"""The online form of a maximum and the sums that wait for it."""

import math
from functools import cache

import numpy as np
import pytest

import polyopt as po
from polyopt.model.polyhedra.affine import SET
from tests.beside import numbers, printed, schedule_of


def causal(Q, K, V):
    s = Q @ K.T / 4
    s = np.where(np.tril(np.ones(s.shape, bool)), s, -np.inf)
    p = np.exp(s - s.max(axis=1, keepdims=True))
    return p / p.sum(axis=1, keepdims=True) @ V


def added_mask(Q, K, V):
    s = Q @ K.T / 4 + np.triu(np.full((len(Q), len(K)), -1e9), 1)
    p = np.exp(s - s.max(axis=1, keepdims=True))
    return p @ V / p.sum(axis=1, keepdims=True)


def row_buffer(Q, K, V):
    out, row = np.zeros((len(Q), V.shape[1])), np.empty(len(K))
    for i in range(len(Q)):
        for j in range(len(K)):
            row[j] = Q[i] @ K[j] if j <= i else -1e4
        largest = row[0]
        for j in range(1, len(K)):
            largest = max(largest, row[j])
        total = np.float64(0)
        for j in range(len(K)):
            row[j] = np.exp(row[j] - largest)
            total += row[j]
        for j in range(len(K)):
            out[i] += row[j] / total * V[j]
    return out


def cross_entropy(X, W, labels):
    z = X @ W
    z = z - z.max(axis=1, keepdims=True)
    logs = z - np.log(np.exp(z).sum(axis=1, keepdims=True))
    return -logs[np.arange(len(X)), labels].sum()


def online(function, *args, blocks=None, **options):
    return schedule_of(function, *args, **options).online("largest", blocks or {"i": 4, "j": 3})


def operands(n, m):
    return [numbers(n, 3), numbers(m, 3)[::-1].copy(), numbers(m, 2)]


def spoiled(n, m):
    """Ordinary operands, and then each special value in a row that some queries skip, or none."""
    yield operands(n, m)
    for which in range(3):
        for row in 0, -1:
            for value in np.nan, np.inf, -np.inf, 1e12, -1e12:
                args = operands(n, m)
                args[which][row, 0] = value
                yield args


@cache
def in_small_blocks(function):
    return online(function, *operands(5, 5))


@pytest.mark.parametrize("function", [added_mask, row_buffer])
def test_masked_items_are_skipped_and_the_answer_stays(function):
    schedule = in_small_blocks(function)
    (scores,) = (s for s in schedule.nest.program.statements if s.name.endswith("tile_update"))
    first_block = scores.domain.fix_val(SET, 0, 0)
    assert first_block.dim_max_val(1).to_python() == 1  # rows 0 to 3 have items 0 to 3
    run = printed(schedule)
    for args in (*spoiled(6, 7), *(operands(*shape) for shape in [(0, 1), (1, 1), (9, 4), (4, 13)])):
        with np.errstate(all="ignore"):
            np.testing.assert_allclose(run(*args), function(*args), rtol=1e-9, atol=1e-9)


def test_ordinary_rows_do_not_run_again():
    text = str(in_small_blocks(added_mask)).replace(
        "as_written = is_odd", "assert not is_odd[i_in]; as_written = is_odd"
    )
    assert "assert not is_odd" in text
    exec(text, namespace := {})
    namespace["added_mask"](*operands(9, 9))
    with pytest.raises(AssertionError), np.errstate(all="ignore"):
        namespace["added_mask"](*operands(9, 9)[:2], np.full((9, 2), np.inf))


def test_a_score_that_data_picks():
    X, W, labels = numbers(7, 3), numbers(3, 11), np.array([0, 10, -1, -11, 4, 4, 5])
    run = po.compile(online(cross_entropy, X, W, labels, blocks={"j": 4}))
    assert run(X, W, labels) == pytest.approx(cross_entropy(X, W, labels))
    with pytest.raises(IndexError):
        run(X, W, labels + 1)


def returns_weights(Q, K, V):
    s = Q @ K.T
    p = np.exp(s - s.max(axis=1, keepdims=True))
    return p @ V, p


def entropy(Q, K, V):
    s = Q @ K.T
    z = s - s.max(axis=1, keepdims=True)
    return (np.exp(z) * z).sum(axis=1)


def another_maximum(Q, K, V):
    s = Q @ K.T
    return np.exp(s - abs(s).max(axis=1, keepdims=True)) @ V


def another_row(Q, K, V):
    s = Q @ K.T
    largest = s.max(axis=1, keepdims=True)
    return np.exp(s - largest[::-1]) @ V


def masked_error(Q, K, V):
    out, row = np.zeros(len(Q)), np.empty(len(K))
    for i in range(len(Q)):
        largest = -np.inf
        for j in range(len(K)):
            row[j] = math.log(K[j, 0]) * Q[i, 0]
            if j > i:
                row[j] = -np.inf
            largest = max(largest, row[j])
        for j in range(len(K)):
            out[i] += np.exp(row[j] - largest)
    return out


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (returns_weights, "needs the elements of"),
        (entropy, "otherwise than by exp"),
        (another_maximum, "no multiple of an item less its extremum"),
        (another_row, "needs the elements of"),
        (masked_error, "may raise an error for an item that is masked"),
    ],
)
def test_refusals(function, message):
    with pytest.raises(po.ScheduleError, match=message):
        online(function, *operands(5, 5))


def test_mistakes_and_strict_fp():
    with pytest.raises(po.IllegalTransform, match="strict_fp"):
        online(causal, *operands(5, 5), strict_fp=True)
    schedule = schedule_of(causal, *operands(5, 5))
    for blocks, message in ({"i": 4}, "must have a size for 'j'"), ({"j": 0}, "at least 1"), (4, "must have"):
        with pytest.raises(po.ScheduleError, match=message):
            schedule.online("largest", blocks)
    with pytest.raises(po.ScheduleError, match="is no sum, maximum or minimum"):
        schedule.online("p", {"j": 4})


def layers(Q, K, V):
    x = V.copy()
    for _ in range(3):
        keys = x @ x[:2] / 16
        s = keys @ keys.T / 16
        x += np.exp(s - s.max(axis=1, keepdims=True)) @ V
    return x


def test_each_iteration_of_the_place_starts_from_what_the_last_one_left():
    args = operands(5, 5)
    schedule = schedule_of(layers, *args)
    with pytest.raises(po.ScheduleError):
        schedule.online("largest", {"i": 2, "j": 3})
    np.testing.assert_allclose(printed(schedule.online("largest", {"j": 3}, "_"))(*args), layers(*args))


def linear_attention(Q, K, V):
    return np.tril(Q @ K.T) @ V


def test_a_sum_with_columns_and_no_maximum():
    schedule = schedule_of(linear_attention, *operands(5, 5)).online("result", {"i": 4, "k": 3})
    run = printed(schedule)
    for args in spoiled(6, 7):
        with np.errstate(all="ignore"):
            np.testing.assert_allclose(run(*args), linear_attention(*args))
