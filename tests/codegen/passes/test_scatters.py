"""Threads scatter into copies of their own, where the work pays for the copies."""

import numpy as np
import pytest

import polyopt as po


@po.kernel(threads=2)
def weighted_counts(keys, weights, bins):
    for i in range(len(keys)):
        bins[keys[i]] += weights[i]


def arguments(items, bins):
    rng = np.random.default_rng(items)
    return rng.integers(-bins, bins, items), rng.integers(0, 9, items).astype(float), np.ones(bins)


@pytest.mark.parametrize(("items", "bins"), [(0, 1), (1, 1), (100_003, 1), (100_003, 67), (100_003, 99_991)])
def test_agrees_with_numpy(items, bins):
    keys, weights, ours = arguments(items, bins)
    expected = ours.copy()
    np.add.at(expected, keys, weights)
    weighted_counts(keys, weights, ours)
    np.testing.assert_array_equal(ours, expected)


def test_only_a_small_array_is_copied():
    assert 2 * 8 * 1000 <= weighted_counts.workspace_bytes(*arguments(200_000, 1000)) < 40_000
    assert weighted_counts.workspace_bytes(*arguments(200_000, 1_000_000)) < 1000


def test_the_first_bad_key_is_reported():
    keys, weights, bins = arguments(200_000, 50)
    keys[[70_000, 150_000]] = 51, 52
    with pytest.raises(IndexError, match="51"):
        weighted_counts(keys, weights, bins)
