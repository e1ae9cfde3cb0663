"""A library kernel is inlined as if the user's line did the work."""

import numpy as np

from polyopt.frontends.python.kernels.registry import KERNELS
from polyopt.frontends.python.source.function import source_of
from tests.frontends.python.agreement import agrees, data, program, refusal


def test_every_kernel_can_be_read():
    assert all(source_of(kernel).definition for kernel in KERNELS.values())


def test_errors_and_statements_are_placed_at_the_call():
    def f(x, n):
        y = x + 1
        return np.diff(y, n)

    error = refusal(f, data(5), 2)
    assert (error.file, error.location.text.strip()) == (__file__, "return np.diff(y, n)")
    assert "order of np.diff must be a constant" in error.reason
    statements = program(lambda x: np.diff(np.exp(x), 2), data(5)).statements
    assert {statement.location.file for statement in statements} == {__file__}


def test_the_users_names_are_kept():
    def f(x):
        y = np.diff(np.exp(x), 3)
        steps = np.zeros(2, np.int8)
        steps[0] = 1
        return y, steps

    assert program(f, data(5)).arrays["steps"].dtype.numpy == np.int8
    agrees(f, (data(7),), (data(2),), (data(0),), rtol=1e-12)
