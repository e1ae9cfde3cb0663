"""Tables in which each cell needs those above it and to its left."""

import math

import numpy as np

from benchmarks.registry import benchmark


def _strings(d, m, n):
    return d.letters(m), d.letters(n), d.zeros(m + 1, n + 1)


@benchmark(_strings, "edit-distance", m=(3000, 19), n=(3000, 37), dtype="int32")
def edit_distance(a, b, D):
    for i in range(len(a) + 1):
        D[i, 0] = i
    for j in range(len(b) + 1):
        D[0, j] = j
    for i in range(1, len(a) + 1):
        for j in range(1, len(b) + 1):
            cost = 0 if a[i - 1] == b[j - 1] else 1
            D[i, j] = min(D[i - 1, j] + 1, D[i, j - 1] + 1, D[i - 1, j - 1] + cost)


@benchmark(_strings, m=(3000, 19), n=(3000, 37), dtype="int32")
def lcs(a, b, L):
    """The lengths of longest common subsequences."""
    for i in range(1, len(a) + 1):
        for j in range(1, len(b) + 1):
            if a[i - 1] == b[j - 1]:
                L[i, j] = L[i - 1, j - 1] + 1
            else:
                L[i, j] = max(L[i - 1, j], L[i, j - 1])


@benchmark(lambda d, m, n: (d.signed(m), d.signed(n), d.zeros(1)), m=(2000, 19), n=(2000, 37))
def dtw(x, y, distance):
    """Dynamic time warping."""
    m, n = len(x), len(y)
    D = np.empty((m + 1, n + 1), x.dtype)
    for i in range(m + 1):
        D[i, 0] = math.inf
    for j in range(n + 1):
        D[0, j] = math.inf
    D[0, 0] = 0.0
    for i in range(1, m + 1):
        for j in range(1, n + 1):
            D[i, j] = abs(x[i - 1] - y[j - 1]) + min(D[i - 1, j], D[i, j - 1], D[i - 1, j - 1])
    distance[0] = D[m, n]
