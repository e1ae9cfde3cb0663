"""However the ends of a row are spelled, and however wide they are, the interior runs in plain vectors."""

import numpy as np
import pytest

import polyopt as po
from polyopt.auto.analysis.strides import references
from polyopt.model.expr import Var
from polyopt.model.linear import linear
from polyopt.model.tree import LoopKind


def negative(h, a, b):
    for i in range(len(a)):
        for k in range(len(h)):
            b[i] += h[k] * a[i - k]


def remainder(h, a, b):
    for i in range(len(a)):
        for k in range(len(h)):
            b[i] += h[k] * a[(i + k) % len(a)]


def skipped(h, a, b):
    for i in range(len(a)):
        for k in range(len(h)):
            if 0 <= i + k - len(h) // 2 < len(a):
                b[i] += h[k] * a[i + k - len(h) // 2]


def clamped(h, a, b):
    for i in range(len(a) - 1, -1, -1):
        for k in range(len(h)):
            b[i] += h[k] * a[min(max(i + k - len(h) // 2, 0), len(a) - 1)]


def rolled(h, a, b):
    b[: len(a)] = a - np.roll(a, len(h))


def scattered(h, a, b):
    for i in range(len(a)):
        for k in range(len(h)):
            b[i + k] += h[k] * a[i]


def arguments(taps, n):
    return [np.random.default_rng(n).integers(1, 9, length) for length in (taps, n, n + taps)]


def is_interior(nest, statement):
    path = nest.paths[statement.name]
    along = [loop for loop in path if loop.kind is LoopKind.VECTOR]
    atoms = (atom for element in references(statement) for atom in linear(element.indices[0]).terms)
    return along and not any(atom.variables & {"i", "j"} and not isinstance(atom, Var) for atom in atoms)


@pytest.mark.parametrize("function", [negative, remainder, skipped, clamped, rolled, scattered])
def test_wide_borders(function):
    schedule = po.auto(po.kernel(function).program(*arguments(3, 9)))
    assert "it is cut at" in "".join(schedule.reasons)
    assert any(is_interior(schedule.nest, statement) for statement in schedule.nest.program.statements)
    compiled = po.compile(schedule)
    for sizes in (0, 0), (0, 3), (1, 1), (3, 2), (5, 5), (6, 7), (19, 101), (40, 67):
        ours, theirs = arguments(*sizes), arguments(*sizes)
        compiled(*ours)
        function(*theirs)
        np.testing.assert_array_equal(ours[2], theirs[2])
