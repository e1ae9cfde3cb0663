"""Covariance and correlation of the columns of a table."""

import math

import numpy as np

from benchmarks.registry import benchmark


def _table(d, samples, features):
    return d.positive(samples, features), d.zeros(features, features)


def _covariance(X, C):
    X -= X.mean(axis=0)
    np.divide(X.T @ X, len(X) - 1, out=C)


@benchmark(_table, samples=(1400, 23), features=(1200, 19), library=_covariance)
def covariance(X, C):
    """X is centred in place."""
    samples, features = X.shape
    mean = np.zeros(features, X.dtype)
    for a in range(features):  # parallel
        for s in range(samples):
            mean[a] += X[s, a]
        mean[a] /= samples
    for s in range(samples):  # parallel
        for a in range(features):
            X[s, a] -= mean[a]
    for a in range(features):  # parallel
        for b in range(a, features):
            C[a, b] = 0.0
            for s in range(samples):
                C[a, b] += X[s, a] * X[s, b]
            C[a, b] /= samples - 1
            C[b, a] = C[a, b]


def _correlation(X, C):
    X -= X.mean(axis=0)
    X /= np.linalg.norm(X, axis=0)
    np.matmul(X.T, X, out=C)


@benchmark(_table, samples=(1400, 23), features=(1200, 19), library=_correlation)
def correlation(X, C):
    """The columns of X are centred and scaled to unit length in place. A constant column stays zero."""
    samples, features = X.shape
    mean = np.zeros(features, X.dtype)
    length = np.zeros(features, X.dtype)
    for a in range(features):  # parallel
        for s in range(samples):
            mean[a] += X[s, a]
        mean[a] /= samples
    for a in range(features):  # parallel
        for s in range(samples):
            length[a] += (X[s, a] - mean[a]) * (X[s, a] - mean[a])
        length[a] = math.sqrt(length[a]) if length[a] > 0.0 else 1.0
    for s in range(samples):  # parallel
        for a in range(features):
            X[s, a] = (X[s, a] - mean[a]) / length[a]
    for a in range(features):  # parallel
        C[a, a] = 1.0
        for b in range(a + 1, features):
            C[a, b] = 0.0
            for s in range(samples):
                C[a, b] += X[s, a] * X[s, b]
            C[b, a] = C[a, b]
