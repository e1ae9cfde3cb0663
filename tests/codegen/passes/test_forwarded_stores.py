"""An element that a vector loop stores under a mask, and then reads, stays in a register."""

import numpy as np
import pytest

import polyopt as po
from polyopt.codegen.lower import machine_ir


def stored_again(v, w):
    for i in range(len(v)):
        if v[i] >= 0:
            v[i] = v[i] * w[i]
        v[i] += 1


def only_read_again(v, w):
    for i in range(len(v)):
        if v[i] > w[i]:
            v[i] -= 3
            if v[i] < 0:
                v[i] = 7
        w[i] = v[i] * 2


def beside_a_neighbour(v, w):
    for i in range(len(v) - 1):
        if w[i] > 0:
            v[i + 1] = w[i]
        w[i] = v[i + 1] + v[i]


@pytest.mark.parametrize(
    ("function", "is_held"), [(stored_again, True), (only_read_again, True), (beside_a_neighbour, False)]
)
def test_it_matches_python(function, is_held):
    v, w = np.random.default_rng(0).integers(-5, 6, (2, 67)).astype(np.float32)
    schedule = po.Schedule(po.kernel(function).program(v, w)).vectorize("i", 8)
    body = machine_ir(schedule.lowered()[1], schedule.target).body
    assert ("$held" in repr(body)) == is_held
    run = po.compile(schedule)
    for n in 0, 1, 8, 67:
        ours, theirs = ([v[:n].copy(), w[:n].copy()] for _ in range(2))
        run(*ours), function(*theirs)
        np.testing.assert_array_equal(ours, theirs)
