"""Loops whose scalars, or the order of whose statements, hide that they are parallel."""

import numpy as np
import pytest

import polyopt as po
from polyopt.auto.strategies import vectorisation
from tests.beside import assert_same, numbers, schedule_of
from tests.c_runner import compile_many, needs_gcc


def smooth_in_place(u, v, w):
    older = old = w[0]
    for i in range(len(u) - 1):
        here = u[i]
        u[i] = older + 2 * old + here - u[i + 1]
        older, old = old, here
    return older


def two_steps(u, v, w):
    for i in range(1, len(u) - 1):
        u[i] = v[i - 1] * w[i]
        v[i] = w[i] + v[i + 1]


def reads_ahead(u, v, w):
    for i in range(len(u) - 1, 0, -1):
        u[i] = v[i] + w[i]
        v[i] = u[i] * u[i - 1]


def mirrored(u, v, w):
    for i in range(len(u)):
        u[i] = u[len(u) - 1 - i] + v[i]


def ramp(u, v, w):
    t, sign = w[0], 1.0
    for i in range(len(u)):
        u[i] = sign * t * v[i]
        t += 0.25
        sign = -sign
    return t, sign


def held(u, v, w):
    last = w[0]
    for i in range(len(u)):
        if v[i] > 2:
            last = w[i]
        u[i] = last


def last_value(u, v, w):
    at, value = np.int32(-1), w[0]
    for i in range(len(u)):
        if u[i] > 4:
            at, value = np.int32(i), v[i]
    return at, value


def first_value(u, v, w):
    seen, value = False, w[0]
    for i in range(len(u)):
        if not seen and u[i] > 4:
            seen = True
            value = v[i]
    return value


def arguments(n):
    u, v, w = numbers(3, n)
    u[n // 3 : n // 2 : 50] = 9
    return u.copy(), v.copy(), w.copy()


@pytest.mark.parametrize(
    ("function", "steps"),
    [
        (smooth_in_place, "scan seed_chunks precompute parallel"),
        (two_steps, "carry scan seed_chunks parallel"),
        (reads_ahead, "split_read reorder_statements precompute parallel"),
        (mirrored, "partition parallel"),
        (ramp, "extrapolate parallel"),
        (held, "scan"),
        (last_value, "parallel"),
        (first_value, "note_index parallel"),
    ],
)
def test_vectors_and_threads(function, steps, monkeypatch):
    monkeypatch.setattr(vectorisation, "CHUNK", 128)
    schedule = po.auto(po.kernel(function).program(*arguments(9)))
    assert {step.name for step in schedule.steps} >= {*steps.split(), "vectorize"}
    assert_same(function, schedule, *map(arguments, (2, 129, 613)))


@needs_gcc
def test_in_c(monkeypatch):
    monkeypatch.setattr(vectorisation, "CHUNK", 128)
    functions = smooth_in_place, held, last_value
    schedules = [po.auto(po.kernel(function).program(*arguments(9))) for function in functions]
    for function, compiled in zip(functions, compile_many(schedules), strict=True):
        ours, theirs = arguments(613), arguments(613)
        np.testing.assert_equal((compiled(*ours), ours), (function(*theirs), theirs))


def test_the_last_of_many_bytes():
    def last(x):
        at = -1
        for i in range(len(x)):
            if x[i]:
                at = i
        return at

    assert po.kernel(last)(np.arange(700) % 300 == 3) == 603


def test_a_key_that_wraps_round_does_not_order_the_items():
    def last(x):
        at = np.int32(-1)
        for i in range(len(x)):
            if x[i]:
                at = np.int32(i) * np.int32(100_000)
        return at

    assert po.kernel(last)(np.isin(np.arange(22_000), [21_470, 21_481]).astype(np.float32)) == -2146867296


def test_a_search_may_keep_what_nothing_reads():
    def last(x):
        at, _value = -1, 0.0
        for i in range(len(x)):
            if x[i] > 0:
                at, _value = i, x[i]
        return at

    x = (np.arange(700) % 300 == 3).astype(float)
    assert po.compile(po.Schedule(po.kernel(last).program(x)).parallel("i"))(x) == 603


def test_a_filter_may_count_before_it_stores():
    def keep(u, v, w):
        k = int(w[0]) - 1
        for i in range(len(u)):
            if u[i] > 0:
                k += 1
                v[k] = i
                u[k] = u[i]
        return k

    calls = [(u, v, np.full(1, start)) for u, v, _ in map(arguments, (9, 16, 131)) for start in (0, -2)]
    schedule = po.auto(po.kernel(keep).program(*calls[0]))
    assert_same(keep, schedule, *calls)


def test_a_recurrence_is_refused():
    def decay(u, v, w):
        level = w[0]
        for i in range(len(u)):
            u[i] = level
            level = u[i] * v[i]

    with pytest.raises(po.IllegalTransform, match="next value of level has to wait for S1"):
        schedule_of(decay, *arguments(3)).scan("level", "i")


def test_chunks_are_not_seeded_from_what_the_loop_has_written():
    def echo(u, v, w):
        last = w[0]
        for i in range(9, len(u)):
            u[i], last = last, u[i - 9]

    with pytest.raises(po.IllegalTransform, match="wrote in an earlier iteration"):
        schedule_of(echo, *arguments(3)).seed_chunks("i", 4)


def test_a_float_that_picks_elements_keeps_its_roundings():
    def resample(u, v, w):
        position = 0.0
        for i in range(len(u)):
            u[i] = v[int(position)]
            position += 0.1

    assert "extrapolate" not in po.auto(po.kernel(resample).program(*arguments(3))).script
    with pytest.raises(po.IllegalTransform, match="strict_fp"):
        schedule_of(ramp, *arguments(3), strict_fp=True).extrapolate("t", "i")


def counts_rounds(u, v, w):
    t, rounds = 0.0, 0
    while t < 1.0:
        for i in range(len(u)):
            u[i] = 2 * t
            t += 0.1
        rounds += 1
    return rounds


def truncates_later(u, v, w):
    t = 0.0
    for i in range(len(u)):
        u[i] = t
        t += 0.1
    for i in range(len(u)):
        v[i] = int(u[len(u) - 1 - i])


def returns_an_integer(u, v, w):
    t = 0.0
    for i in range(len(u)):
        u[i] = t
        t += 0.1
    return int(t)


def takes_roots(u, v, w):
    t = 1.0
    for i in range(len(u)):
        t -= 0.1
        u[i] = np.sqrt(t)


@pytest.mark.parametrize("function", [counts_rounds, truncates_later, returns_an_integer, takes_roots])
def test_rounding_decides_no_integer_test_or_nan(function):
    schedule = po.auto(po.kernel(function).program(*arguments(9)))
    assert "extrapolate" not in schedule.script
    ours, theirs = arguments(10), arguments(10)
    np.testing.assert_equal((po.compile(schedule)(*ours), ours), (function(*theirs), theirs))


def test_a_smooth_function_of_a_clock_gets_vectors():
    def wave(u, v, w):
        t = 0.0
        for i in range(len(u)):
            u[i] = np.sin(t) / (1 + t * t)
            t += 0.1

    assert "extrapolate" in po.auto(po.kernel(wave).program(*arguments(9))).script


def test_a_float32_clock_drifts_as_in_the_source():
    def clock(times, dt):
        t = np.float32(0)
        for i in range(len(times)):
            times[i] = t
            t += dt

    times, dt = np.zeros(100_000, np.float32), np.float32(0.1)
    po.kernel(clock)(times, dt)
    np.testing.assert_array_equal(times[1:], np.full(len(times) - 1, dt).cumsum())
