"""Dynamic programs."""

import numpy as np

from benchmarks.registry import benchmark


@benchmark(
    lambda d, n: (d.rng.integers(1, 10_000, (n, n), d.dtype),), "floyd-warshall", n=(2800, 21), dtype="int32"
)
def floyd_warshall(distance):
    """Shortest paths between all pairs."""
    n = distance.shape[0]
    for via in range(n):
        for i in range(n):  # parallel
            for j in range(n):
                distance[i, j] = min(distance[i, j], distance[i, via] + distance[via, j])


@benchmark(lambda d, n: (d.rng.integers(0, 4, n, np.int8), d.zeros(n, n)), n=(2500, 37), dtype="int32")
def nussinov(bases, pairs):
    """The most nested pairs in each stretch of an RNA. Bases pair if they sum to 3 and are not adjacent."""
    n = bases.shape[0]
    for i in range(n - 2, -1, -1):
        for j in range(i + 1, n):
            pairs[i, j] = max(pairs[i + 1, j], pairs[i, j - 1])
            if j > i + 1 and bases[i] + bases[j] == 3:
                pairs[i, j] = max(pairs[i, j], pairs[i + 1, j - 1] + np.int32(1))
            for k in range(i + 1, j):
                pairs[i, j] = max(pairs[i, j], pairs[i, k] + pairs[k + 1, j])
