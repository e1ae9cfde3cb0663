"""Embedding bags in several spellings. Their prefetches read subscripts ahead, but only those that exist."""

import numpy as np
import pytest

import polyopt as po
from tests.beside import numbers
from tests.guard_pages import guarded


def with_offsets(table, picks, starts, out):
    for bag in range(len(out)):
        for at in range(starts[bag], starts[bag + 1]):
            out[bag] += table[picks[at]]


def with_a_scalar(table, picks, starts, out):
    for bag in range(len(out)):
        for j in range(table.shape[1]):
            total = 0.0
            for at in range(starts[bag], starts[bag + 1]):
                total += table[picks[at], j]
            out[bag, j] = total


def with_slices(table, picks, starts, out):
    for bag in range(len(out)):
        out[bag] = table[picks[starts[bag] : starts[bag + 1]]].sum(0)


def of_one_size(table, picks, starts, out):
    for bag, k, j in np.ndindex(*picks.shape, table.shape[1]):
        out[bag, j] += table[picks[bag, k], j]


@pytest.mark.parametrize(
    ("source", "dtype"),
    [(with_offsets, "f4"), (with_a_scalar, "f4"), (with_slices, "f8"), (of_one_size, "f2")],
)
def test_bags(source, dtype):
    rng, kernel = np.random.default_rng(0), po.kernel(source)
    for bags, columns in (29, 67), (1, 67), (29, 1), (0, 67):
        starts = np.concatenate([[0], rng.integers(0, 40, bags).cumsum()])
        picks = rng.integers(-53, 53, (bags, 19) if source is of_one_size else starts[-1], np.int32)
        table, (ours, theirs) = numbers(53, columns, dtype=dtype), np.zeros((2, bags, columns), dtype)
        kernel(guarded(table, "after"), guarded(picks, "after"), starts, ours)
        source(table, picks, starts, theirs)
        assert np.array_equal(ours, theirs)
        if (bags, columns) == (29, 67):
            assert "@llvm.prefetch" in kernel.schedule_for(table, picks, starts, ours).emit("llvm")
            picks.flat[-1] = 2**31 - 1
            with pytest.raises(IndexError):
                kernel(table, picks, starts, ours)
