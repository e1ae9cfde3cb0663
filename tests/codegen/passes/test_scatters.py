"""Threads scatter into copies of their own, where the work pays for the copies."""

import numpy as np
import pytest

import polyopt as po
from polyopt.codegen import ir
from polyopt.codegen.backend import C
from polyopt.codegen.passes.threads import prepare_threads
from polyopt.model.expr import loads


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


@po.kernel(threads=3)
def transposed_product(starts, columns, x, y):
    for row in range(len(x)):
        for at in range(starts[row], starts[row + 1]):
            y[columns[at]] += x[row]


@pytest.mark.parametrize(("rows", "longest"), [(0, 1), (1, 2), (7, 30_000), (5003, 40)])
def test_compressed_rows_scatter_into_copies(rows, longest):
    rng = np.random.default_rng(rows)
    lengths, x, y = rng.integers(0, longest, rows), rng.integers(-9, 9, rows), np.ones(101, int)
    starts, columns = np.cumsum([0, *lengths]), rng.integers(0, 101, lengths.sum())
    transposed_product(starts, columns, x, y)
    np.testing.assert_array_equal(y, 1 + np.bincount(columns, np.repeat(x, lengths), 101))


def test_the_copies_are_weighed_against_the_rows_as_they_are():
    program = transposed_product.program(*[np.zeros(2, int)] * 4)
    body = prepare_threads(po.auto(program).lowered()[1], C)
    first = next(node for node in ir.nodes(body) if isinstance(node, ir.Let))
    (copies,) = (node for node in ir.nodes(body) if isinstance(node, ir.Allocate))
    assert {load.array for load in loads(first.value)} == {"starts"}
    assert first.variable in copies.array.shape[0].variables


@pytest.mark.parametrize("count", [0, 1, 5, 1009])
def test_sums_and_counts_inside_a_while(count):
    ours, theirs = np.zeros(16, int), np.zeros(16, int)
    assert visits(count, ours) == visits.py_func(count, theirs)
    np.testing.assert_array_equal(ours, theirs)
    assert "parallel" in visits.schedule_for(10**4, ours).script


@po.kernel(threads=3)
def visits(count, seen):
    total = 0
    for start in range(1, count + 1):
        n = start
        while n != 1:
            n = 3 * n + 1 if n % 2 else n // 2
            seen[n % 16] += 1
            total += 1
    return total
