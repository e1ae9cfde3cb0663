"""Runs a program in every way that it can run."""

import numpy as np

import polyopt as po


def printed(schedule):
    namespace = {}
    exec(str(schedule), namespace)
    return namespace[schedule.program.name]


def assert_same(actual, expected, rtol=1e-5):
    if isinstance(expected, tuple):
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair, rtol)
        return
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if expected.dtype.kind == "f":
        np.testing.assert_allclose(actual, expected, rtol=rtol, atol=rtol)
    else:
        np.testing.assert_array_equal(actual, expected)


def checker(schedule):
    """check(expected, *args) compares the JIT, the printed Python and the reference with `expected`."""
    if isinstance(schedule, po.Program):
        schedule = po.Schedule(schedule)
    functions = po.compile(schedule), printed(schedule), schedule.program.reference

    def check(expected, *args, **sizes):
        for function in functions:
            with np.errstate(all="ignore"):
                assert_same(function(*args, **sizes), expected)

    return check


def data(shape, dtype="float32", seed=0):
    random = np.random.default_rng(seed)
    if np.dtype(dtype).kind == "f":
        return random.normal(size=shape).astype(dtype)
    if np.dtype(dtype).kind == "b":
        return random.random(shape) < 0.5
    return random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
