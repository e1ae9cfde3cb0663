"""Runs a C function as gcc compiles it, and compares that with what polyopt makes of it."""

import ctypes
import re

import numpy as np

from tests.c_runner import load_c

EXACT = ("-O0", "-w", "-fwrapv", "-ffp-contract=off")


def call_c(function, arguments, returns=None):
    """Arrays are passed as pointers, Python's ints as int, and NumPy's scalars in their own types."""

    def passed(value):
        if isinstance(value, np.ndarray):
            return ctypes.c_void_p(value.ctypes.data)
        value = np.int32(value) if isinstance(value, int) else np.asarray(value)[()]
        return np.ctypeslib.as_ctypes_type(value.dtype)(value.item())

    function.restype = returns and np.ctypeslib.as_ctypes_type(np.dtype(returns))
    return function(*map(passed, arguments))


def copies(arguments):
    return [each.copy() if isinstance(each, np.ndarray) else each for each in arguments]


def assert_same_effect(run, reference, arguments, returns=None, note=""):
    """`run` is any callable, and `reference` a C function."""
    ours, theirs = copies(arguments), copies(arguments)
    result, expected = run(*ours), call_c(reference, theirs, returns)
    np.testing.assert_equal(result, expected, err_msg=note)
    for mine, right in zip(ours, theirs, strict=True):
        np.testing.assert_array_equal(mine, right, err_msg=note)


def as_reference(text):
    return load_c(re.sub(r"#pragma (end)?scop", "", text), EXACT)
