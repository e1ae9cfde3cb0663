import numpy as np
import pytest

import polyopt as po
from polyopt.codegen.ir import Blend, expressions
from polyopt.codegen.lower import machine_ir
from polyopt.model.expr import walk
from tests.beside import numbers
from tests.guard_pages import SIDES, guarded


def by_data(x, y, z):
    for i in range(len(z)):
        z[i] = y[i] if x[i] > 0 else y[len(z) - 1 - i]


def by_position_too(x, y, z):
    for i in range(len(z)):
        z[i] = y[i - 1] if x[i] > 0 and i > 0 else 0


def by_either(x, y, z):
    for i in range(len(z)):
        z[i] = 0 if x[i] > 0 or i == len(z) - 1 else y[i + 1]


def may_divide_by_zero(x, y, z):
    for i in range(len(z)):
        z[i] = y[i] // x[i] if x[i] != 0 else 0


def looks_up(x, y, z):
    for i in range(len(z)):
        z[i] = y[x[i] * 1000] if x[i] == 0 else 0


@pytest.mark.parametrize("script", ["", 'vectorize("i", 4)'])
@pytest.mark.parametrize("function", [by_data, by_position_too, by_either, may_divide_by_zero, looks_up])
def test_both_sides_are_read_only_where_both_exist(function, script):
    schedule = po.Schedule(po.kernel(function).program(*[np.zeros(2, np.int64)] * 3)).apply(script)
    body = machine_ir(schedule.lowered()[1], schedule.target).body
    assert any(isinstance(node, Blend) for node in walk(*expressions(body))) == (function is by_data)
    compiled = po.compile(schedule)
    for n in 0, 1, 4, 13:
        x, y, expected = numbers(n, dtype=np.int64), np.arange(n), np.zeros(n, np.int64)
        function(x, y, expected)
        for side in SIDES:
            z = np.zeros(n, np.int64)
            compiled(guarded(x, side), guarded(y, side), z)
            np.testing.assert_array_equal(z, expected)


def test_a_side_that_is_out_of_bounds_but_never_chosen_is_not_read():
    x, z = np.array([1, 1, 0, 0]), np.zeros(4, np.int64)

    @po.kernel
    def choose(x, y, z):
        for i in range(len(z)):
            z[i] = y[i] if x[i] > 0 else 0

    for side in SIDES:
        choose(x, guarded(np.array([5, 6]), side), z)
        assert z.tolist() == [5, 6, 0, 0]


def test_a_test_that_keeps_a_read_in_bounds_cannot_become_data():
    schedule = po.Schedule(po.kernel(by_position_too).program(*[np.zeros(2, np.int64)] * 3))
    with pytest.raises(po.ScheduleError, match="keeps another read within bounds"):
        schedule.precompute("x[i] > 0 and i > 0")
    assert schedule.is_legal('precompute("x[i] > 0")')
