"""Kernels whose shapes data decides. Each takes floats `x` and small integers `k`, of one length."""

import numpy as np

KERNELS = {}


def case(function):
    KERNELS[function.__name__] = function
    return function


def arguments(size, seed=0):
    rng = np.random.default_rng([size, seed])
    return rng.integers(-40, 40, size) / 8, rng.integers(0, 9, size)


@case
def counts(x, k):
    if len(k) == 0:
        return np.zeros(0, np.int64)
    found = np.zeros(k.max() + 1, np.int64)
    for key in k:
        found[key] += 1
    return found


@case
def table(x, k):
    sums = np.zeros((k.sum() % 5 + 9, 2 + (x > 0).sum()))
    for i in range(len(k)):
        sums[k[i], i % 2] += x[i]
    return sums, sums[1:, :2] * 2


@case
def found_so_far(x, k):
    found, count = np.empty(len(x), np.int64), 0
    for i in range(len(x)):
        if x[i] > 1:
            found[count] = i
            count += 1
    return found[:count]


@case
def selected(x, k):
    A = np.outer(x, np.arange(3.0))
    kept = x[k > 2]
    kept[::2] += 1
    return kept * k[k > 2], A[x < 0], A[A > 1], A.T[:, k == 1]


@case
def positions(x, k):
    A = np.outer(x, np.arange(3.0)) > 1
    rows, columns = np.nonzero(A)
    return rows + columns, np.flatnonzero(A), np.argwhere(A), x[np.where(k < 4)], np.where(x)[0]


@case
def per_group(x, k):
    spread = np.zeros(9)
    for group in range(9):
        members = x[k == group]
        for i in range(1, len(members)):
            spread[group] += abs(members[i] - members[i - 1])
    return spread


@case
def survivors(x, k):
    ages = np.zeros(len(x), np.int64)
    where = np.arange(len(x))
    for step in range(6):
        if not len(x):
            break
        x = x * 1.5 + k
        ages[where[x > 9]] = step + 1
        alive = x <= 9
        x, k = x[alive], k[alive]
        where = where[alive]
    return ages, x, where


@case
def appended(x, k):
    grown, rows = np.array([]), np.ones((1, 2))
    for i in range(len(k)):
        if k[i] > 3:
            grown = np.append(grown, x[i])
            rows = np.concatenate((rows, rows[-1:] + x[i]))
        elif k[i] == 0:
            grown = grown[1:]
    return grown, rows


@case
def by_path(x, k):
    if k.sum() % 2:
        y = x[x > 0]
    elif k.sum() % 3:
        y = np.ones(k.sum())
    else:
        y = x[::2] + 1
    return y, y.sum()


@case
def complex_rows(x, k):
    Z = np.outer(x, np.arange(2)) + 1j
    z = (x * 1j)[k > 1]
    for _ in range(2):
        z = z[z.imag > -1] - 1j
    return Z[k > 4], z


@case
def fewer_columns(x, k):
    """The rows move when the array is resized, so no store may cross that."""
    A = np.outer(x, np.arange(1.0, 6.0))
    if k.sum() % 4:
        A = A[:, np.arange(5) != k.sum() % 3]
    return A


@case
def renamed_under_a_loop(x, k):
    rest, total = x[x > -2], 0.0
    for value in rest:
        rest = rest[1:] * 0.5
        total += value
    kept = k[k > 1]
    tail = kept[1:]
    tail += 1
    return total, kept, tail


@case
def kept_or_replaced(x, k):
    total = np.zeros(len(k) % 3)
    for value in x:
        total = total[:1] + total + value if len(total) else total
    return total
