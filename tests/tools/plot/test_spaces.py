"""What `polyopt plot` draws, and what a notebook shows."""

import numpy as np
import pytest

import polyopt as po
from polyopt.schedule.script import Step
from polyopt.tools.plot.spaces import Window


@po.kernel
def diagonal(A):
    m, n = A.shape
    for i in range(1, m):
        for j in range(n - 1):
            A[i, j] = A[i - 1, j + 1]


@pytest.fixture(scope="module")
def program():
    return diagonal.program(np.ones((1, 1)))


def places(space, pairs=None):
    at = [(point.row, point.column) for point in space.points]
    return at if pairs is None else {(at[source], at[sink]) for source, sink in pairs}


def test_order_tiles_and_arrows(program):
    window = Window(program, {"m": 3, "n": 5})
    space = window.scheduled_space(po.Schedule(program).reverse("j").split("j", 2))
    assert places(space) == [(i, j) for i in (1, 2) for j in (3, 2, 1, 0)]
    assert len({point.tile for point in space.points}) == 2
    assert places(space, space.arrows) == {((1, j + 1), (2, j)) for j in range(3)}
    assert not space.broken


def test_a_refused_step_has_arrows_that_point_back_in_time(program):
    space = Window(program, 4).refused_space(po.Schedule(program), Step("reorder", ("j", "i")))
    assert len(space.broken) == 4 and all(source > sink for source, sink in space.broken)


def test_a_large_space_is_cropped(program):
    window = Window(program, 10**6)
    assert window.is_cropped and len(window.source_space().points) == 24 * 24


def test_unknown_axes(program):
    with pytest.raises(po.ArgumentError, match="one or two loops round one statement: i,j"):
        Window(program, axes=["i", "k"])


def test_notebooks(program):
    assert "`` A[i, j] = A[i - 1, j + 1] ``" in program._repr_markdown_()
    assert "`` { S0[i, j] -> A[i, j] } `` |" in program._repr_markdown_()
    s = po.Schedule(program).split("j", 4).parallel("j_outer")
    assert s._repr_markdown_() == f'```python\n# split("j", 4)\n#   .parallel("j_outer")\n{s}```'
