"""Runs a function compiled beside the function itself."""

import copy
import linecache
import math
import zlib

import numpy as np
import pytest

import polyopt as po
from polyopt.model.program import Role


def data(*shape, dtype="float64", seed=0):
    """Small values of either sign, exact in every type."""
    values = np.random.default_rng([seed, *shape]).integers(-40, 40, shape)
    return (values / 8 if np.dtype(dtype).kind == "f" else values).astype(dtype)


def assert_same(actual, expected, rtol=0):
    if isinstance(expected, tuple | list):
        assert len(actual) == len(expected)
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair, rtol)
        return
    if isinstance(expected, np.ndarray | np.generic):
        assert (np.shape(actual), np.asarray(actual).dtype) == (expected.shape, expected.dtype)
    if rtol and np.asarray(expected).dtype.kind in "fc":
        np.testing.assert_allclose(actual, expected, rtol=rtol, atol=rtol)
    else:
        np.testing.assert_array_equal(actual, expected)


def agrees(function, *calls, rtol=0):
    """Each call is a tuple of arguments, or a function that makes one."""
    kernel = po.kernel(function, schedule="", strict_fp=True)
    for call in calls:
        ours, theirs = (call() if callable(call) else copy.deepcopy(call) for _ in range(2))
        with np.errstate(all="ignore"):
            expected = function(*theirs)
        assert_same(kernel(*ours), expected, rtol)
        assert_same(ours, theirs, rtol)


def program(function, *args):
    return po.kernel(function).program(*args)


def temporaries(function, *args):
    """The rank of each temporary."""
    return {a.name: a.rank for a in program(function, *args).arrays.values() if a.role is Role.TEMPORARY}


def refusal(function, *args):
    with pytest.raises(po.SourceError) as caught:
        program(function, *args)
    return caught.value


def raises_alike(function, *args, match):
    """Python raises, and so does the kernel, before it writes anything."""
    with pytest.raises((ValueError, IndexError, AssertionError, ZeroDivisionError, UnboundLocalError)):
        function(*copy.deepcopy(args))
    before = copy.deepcopy(args)
    with pytest.raises(po.ArgumentError, match=match):
        po.kernel(function, schedule="")(*args)
    assert_same(args, before)


def defined(text, **names):
    """The function `f` that a text defines, as a notebook cell would."""
    file = f"<cell {zlib.crc32(text.encode()):x}>"
    linecache.cache[file] = (len(text), None, text.splitlines(keepends=True), file)
    namespace = {"np": np, "math": math, **names}
    exec(compile(text, file, "exec"), namespace)
    return namespace["f"]
