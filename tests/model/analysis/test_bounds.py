"""The in-bounds conditions are exact: they are compared with running the loops in Python."""

import itertools

import numpy as np
import pytest

import polyopt as po
from polyopt.model.analysis.bounds import in_bounds, overruns, steering_sizes, with_bounds_checks
from polyopt.model.expr import Checked, loads
from polyopt.model.linear import evaluate


def strided(A, n):
    for i in range(0, n, 3):
        A[i + 1] = 1


def triangle(A, n):
    for i in range(n):
        for j in range(i):
            A[2 * i - j] = 1


def halves(A, n):
    for i in range(2, n):
        A[i // 2 + i % 3] = 1


def chosen(A, n):
    for i in range(n):
        A[0] = A[i + 1] if i < n - 2 else 0


def raises_index_error(function, *args):
    try:
        function(*args)
    except IndexError:
        return True
    return False


@pytest.mark.parametrize("function", [strided, triangle, halves, chosen])
def test_the_conditions_hold_just_when_python_stays_inside(function):
    program = po.kernel(function).program(np.zeros(1), 1)
    conditions, errors = in_bounds(program), overruns(program)
    (length,) = program.arrays["A"].shape[0].variables
    for extent, n in itertools.product(range(9), range(-1, 9)):
        sizes, fails = {length: extent, "n": n}, raises_index_error(function, np.zeros(extent), n)
        assert all(evaluate(condition, sizes) for condition in conditions) != fails
        assert any(evaluate(error.happens, sizes) for error in errors) == fails


def sometimes(A, n, seed):
    for i in range(n):
        if A[0] > seed * seed:
            A[i] = 1


def test_an_access_that_depends_on_data_is_a_condition_but_no_error():
    program = po.kernel(sometimes).program(np.zeros(1), 1, 1)
    (length,) = program.arrays["A"].shape[0].variables
    sizes = {length: 2, "n": 3}
    assert not all(evaluate(condition, sizes) for condition in in_bounds(program))
    assert not any(evaluate(error.happens, sizes) for error in overruns(program))
    assert steering_sizes(program) == {length, "n"}


def test_a_careful_program_checks_every_subscript():
    program = with_bounds_checks(po.kernel(sometimes).program(np.zeros(1), 1, 1))
    indices = [i for each in program.statements for load in loads(*each.expressions) for i in load.indices]
    assert len(indices) == 2 and all(isinstance(index, Checked) and index.wraps for index in indices)
