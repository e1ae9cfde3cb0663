"""Choices that run without a branch, and values that leave a `while`, beside plain Python."""

import math

import numpy as np
import pytest

import polyopt as po
from polyopt.codegen import ir
from polyopt.model.expr import Op, walk
from tests.codegen.passes.test_searches import lowered, outcome
from tests.guard_pages import SIDES, guarded


def merge(a, b, out):
    i = j = k = 0
    while i < len(a) and j < len(b):
        if a[i] <= b[j]:
            out[k] = a[i]
            i += 1
        else:
            out[k] = b[j]
            j += 1
        k += 1
    return i, j


def both_ends(a, b, out):
    """`high` is negative, and either cursor may be outside `out` while the other side is taken."""
    i, low, high = 0, 0, -1
    while i < len(a):
        if a[i] < 3:
            out[low] = a[i]
            low += 2
        else:
            b[high] = a[i]
            high -= 1
        i += 1
    return low, high


def partition(a, b, out):
    i, pivot = len(out) % 3, len(b) % 6
    for j in range(len(a)):
        if a[j] < pivot:
            a[i], a[j] = a[j], a[i]
            i += 1
    return i


def larger_child(a, b, out):
    node = 0
    while 2 * node + 1 < len(a):
        node = 2 * node + 1
        if node + 1 < len(a) and a[node] < a[node + 1]:
            node += 1
    return node


def descent(a, b, out):
    node = depth = 0
    while depth < len(b):
        node = int(a[node] > 2) + node if out[node] < 1 else int(b[node] > 3) * 3 - 1
        depth += 1
    return node


def common(a, b, out):
    i = j = count = 0
    while i < len(a) and j < len(b):
        if a[i] == b[j]:
            out[count] = i
            count, i, j = count + 1, i + 1, j + 1
        elif a[i] < b[j]:
            i += 1
        else:
            j += 1
    return count


def first_visits(a, b, out):
    count = 0
    while count < len(out):
        for x in a:
            place = int(x > 1) * 3 + int(x > 3) - 1
            if b[place] < 4:
                b[place] += 1
                out[count] = place
                count += 1
        count += 1
    return count


@pytest.mark.parametrize("source", [first_visits, merge, both_ends, partition, larger_child, descent, common])
def test_a_choice_without_a_branch_does_what_python_does(source):
    kernel, random = po.kernel(source), np.random.default_rng(0)
    nodes = ir.nodes(lowered(kernel, *np.ones((3, 500))))
    assert any(isinstance(node, ir.If) and node.hint is ir.Hint.USUAL for node in nodes)
    for trial in range(200):
        lengths = random.choice([0, 1, 2, 7, 19, 40], 3)
        theirs = [random.choice([-0.0, 0, 1, 2, 3, 4, 5, math.nan], n) for n in lengths]
        ours = [guarded(each, SIDES[trial % 2]) for each in theirs]
        expected = outcome(source, *theirs)
        assert outcome(kernel, *ours) == expected
        if expected is not IndexError:
            np.testing.assert_array_equal(np.concatenate(ours), np.concatenate(theirs))


def test_only_the_side_that_is_taken_overflows():
    @po.kernel
    def walk_up(a, x, y):
        i = 0
        while i < len(a):
            if a[i] < 0:
                x += 1
            else:
                y *= 2
            i += 1
        return x, y

    assert walk_up(-np.ones(3), 0, 2**62) == (3, 2**62)
    assert walk_up(np.ones(3), 2**63 - 1, 1) == (2**63 - 1, 8)
    with pytest.raises(OverflowError):
        walk_up(np.ones(3), 0, 2**62)


def test_a_slow_value_is_computed_before_its_while():
    def decay(rates, steps):
        for i in range(len(rates)):
            rate, left = rates[i], 1.0
            while left > 0.01:
                left *= np.exp(-rate)
                steps[i] += 1

    kernel, rates = po.kernel(decay), np.linspace(0.11, 3, 41)
    loops = [n for n in ir.nodes(lowered(kernel, rates, np.zeros(41))) if isinstance(n, ir.While)]
    assert loops and not any(isinstance(e, Op) and e.name == "exp" for e in walk(*ir.expressions(loops)))
    kernel(rates, ours := np.zeros(41))
    decay(rates, theirs := np.zeros(41))
    assert np.array_equal(ours, theirs)
