"""Limits at the ends of int64 stay out of loop bounds."""

import sys

import numpy as np
import pytest

import polyopt as po
from tests.beside import assert_same, numbers, schedule_of


def in_an_endless_band(A):
    for i in range(len(A)):
        for j in range(len(A)):
            if abs(i - j) <= sys.maxsize:
                A[j] += i


def backwards(A):
    for j in range(len(A) - 1, -1, -1):
        if -sys.maxsize - 1 <= j - 5 <= sys.maxsize:
            A[j] += 1


def never(A):
    for j in range(len(A)):
        A[j] += 1
        if j + 5 >= sys.maxsize:
            A[j] = 0


@pytest.mark.parametrize("script", ["", 'vectorize("j", 4)'])
@pytest.mark.parametrize("function", [in_an_endless_band, backwards, never])
def test_a_limit_that_is_never_reached(function, script):
    assert_same(function, schedule_of(function, numbers(11)).apply(script), (numbers(11),), (numbers(0),))


def below_a_sum(x, n):
    for j in range(len(x)):
        if j + n <= sys.maxsize:
            x[j] += 1


def below_a_difference(x, n):
    for j in range(len(x)):
        if j <= sys.maxsize - n:
            x[j] += 1


@pytest.mark.parametrize("function", [below_a_sum, below_a_difference])
@pytest.mark.parametrize("n", [0, 1, 9])
def test_a_limit_that_an_argument_can_bring_within_reach(function, n):
    x = np.zeros(37)
    po.kernel(function)(x, n)
    assert x.tolist() == [1] * 37
