"""Limits at the ends of int64 stay out of loop bounds."""

import sys

import pytest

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
