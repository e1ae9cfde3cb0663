"""Shapes that data decides, beside plain Python."""

import pytest

import polyopt as po
from tests.beside import printed
from tests.c_runner import compile_many, needs_gcc
from tests.frontends.python import data_shapes, growing_lists
from tests.frontends.python.agreement import assert_same
from tests.frontends.python.data_shapes import arguments

KERNELS = data_shapes.KERNELS | growing_lists.KERNELS
CALLS = [(40, 0), (0, 0), (1, 0), (1, 1), (2, 0), (17, 0), (17, 1), (17, 2), (67, 0)]


def agrees(function, candidate, calls=CALLS):
    for call in calls:
        ours, theirs = arguments(*call), arguments(*call)
        assert_same(candidate(*ours), function(*theirs))
        assert_same(ours, theirs)


@pytest.mark.parametrize("name", KERNELS)
def test_agrees_with_python(name):
    schedule = po.auto(po.kernel(KERNELS[name]).program(*arguments(40)))
    agrees(KERNELS[name], po.compile(schedule))
    agrees(KERNELS[name], printed(schedule), CALLS[-3:])


@needs_gcc
def test_c_gives_the_caller_its_results():
    functions = [KERNELS[name] for name in ("table", "found_so_far", "survivors")]
    compiled = compile_many([po.Schedule(po.kernel(each).program(*arguments(40))) for each in functions])
    for pair in zip(functions, compiled, strict=True):
        agrees(*pair)
