"""Every usual spelling of edit distance runs along anti-diagonals, in memory for a few rows."""

import numpy as np
import pytest

import polyopt as po


def in_a_table(a, b):
    m, n = len(a), len(b)
    D = np.zeros((m + 1, n + 1), np.int32)
    D[:, 0] = np.arange(m + 1)
    D[0, :] = np.arange(n + 1)
    for i in range(m):
        for j in range(n):
            D[i + 1, j + 1] = min(D[i, j + 1] + 1, D[i + 1, j] + 1, D[i, j] + (a[i] != b[j]))
    return D[m, n]


def in_rows_that_swap(a, b):
    above, row = np.arange(len(b) + 1), np.zeros(len(b) + 1, np.int64)
    for i in range(len(a)):
        row[0] = i + 1
        for j in range(len(b)):
            row[j + 1] = min(above[j + 1] + 1, row[j] + 1, above[j] + (a[i] != b[j]))
        above, row = row, above
    return above[len(b)]


def by_parity(a, b):
    D = np.zeros((2, len(b) + 1), np.int32)
    D[0, :] = np.arange(len(b) + 1)
    for i in range(1, len(a) + 1):
        new, old = i % 2, (i - 1) % 2
        D[new, 0] = i
        for j in range(len(b)):
            D[new, j + 1] = min(D[old, j + 1] + 1, D[new, j] + 1, D[old, j] + (a[i - 1] != b[j]))
    return D[len(a) % 2, len(b)]


def in_one_row(a, b):
    row = np.arange(len(b) + 1)
    for i in range(len(a)):
        corner = row[0]
        row[0] = i + 1
        for j in range(len(b)):
            above = row[j + 1]
            row[j + 1] = min(above + 1, row[j] + 1, corner + (a[i] != b[j]))
            corner = above
    return row[len(b)]


def letters(count):
    return np.random.default_rng(count).integers(0, 3, count, np.uint8)


@pytest.mark.parametrize("function", [in_a_table, in_rows_that_swap, by_parity, in_one_row])
def test_a_spelling_of_edit_distance(function):
    schedule = po.auto(po.kernel(function).program(letters(5), letters(7)))
    assert any("anti-diagonals" in reason for reason in schedule.reasons)
    compiled = po.compile(schedule, threads=2)
    for m, n in (0, 0), (0, 3), (1, 1), (3, 0), (17, 67), (33, 5), (131, 563):
        assert compiled(letters(m), letters(n)) == in_one_row(letters(m), letters(n))
    assert compiled.workspace_bytes(letters(5000), letters(5000)) < 100_000
