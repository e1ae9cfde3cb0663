"""Kernels whose scripts and tuning logs a release stored. Their text is part of the logs: never edit it."""

import math

import numpy as np

import polyopt as po


def gemm(alpha, beta, A, B, C):
    for i in range(A.shape[0]):
        for j in range(B.shape[1]):
            C[i, j] *= beta
        for k in range(A.shape[1]):
            for j in range(B.shape[1]):
                C[i, j] += alpha * A[i, k] * B[k, j]


def jacobi(steps, A, B):
    for t in range(steps):
        B[1:-1, 1:-1] = (A[:-2, 1:-1] + A[2:, 1:-1] + A[1:-1, :-2] + A[1:-1, 2:]) / 4
        A[1:-1, 1:-1] = (B[:-2, 1:-1] + B[2:, 1:-1] + B[1:-1, :-2] + B[1:-1, 2:]) / 4


def cholesky(A):
    for i in range(len(A)):
        for j in range(i):
            for k in range(j):
                A[i, j] -= A[i, k] * A[j, k]
            A[i, j] /= A[j, j]
        for k in range(i):
            A[i, i] -= A[i, k] * A[i, k]
        A[i, i] = math.sqrt(A[i, i])


def softmax(X):
    E = np.exp(X - X.max(axis=1, keepdims=True))
    return E / E.sum(axis=1, keepdims=True)


def standardise(X):
    return (X - X.mean(axis=0)) / X.std(axis=0)


def layer(X, W):
    return np.maximum(X @ W + 1.0, 0.0)


def nearest(P, Q, index):
    for i in range(len(P)):
        best = math.inf
        for j in range(len(Q)):
            d = 0.0
            for k in range(P.shape[1]):
                d += (P[i, k] - Q[j, k]) ** 2
            if d < best:
                best = d
                index[i] = j


def histogram(x, counts):
    for i in range(len(x)):
        b = int(x[i] * len(counts))
        counts[min(b, len(counts) - 1)] += 1


def norms(X, out):
    for i in range(len(X)):
        s = 0
        for j in range(X.shape[1]):
            s += X[i, j] * X[i, j]
        out[i] = math.sqrt(s / X.shape[1])


def count_above(X, level):
    n = 0
    for i in range(X.shape[0]):
        for j in range(X.shape[1]):
            if X[i, j] > level:
                n += 1
    return n


def brighten(picture, out):
    for y in range(picture.shape[0]):
        row = picture[y]
        for x in range(picture.shape[1]):
            out[y, x] = min(round(row[x] * 1.5), 255)


def edit_distance(a, b, D):
    for i in range(1, len(a) + 1):
        for j in range(1, len(b) + 1):
            cost = 0 if a[i - 1] == b[j - 1] else 1
            D[i, j] = min(D[i - 1, j] + 1, D[i, j - 1] + 1, D[i - 1, j - 1] + cost)
    return D[len(a), len(b)]


def dense(A, B):
    return np.tanh(A @ B)


def _dense():
    m, n, p = po.sizes("m n p")
    A, B = po.placeholder((m, p), "float64", name="A"), po.placeholder((p, n), "float64", name="B")
    k = po.reduce_axis(p, name="k")
    C = po.compute((m, n), lambda i, j: po.sum(A[i, k] * B[k, j], axis=k), name="C")
    return po.program([A, B], [po.compute((m, n), lambda i, j: po.tanh(C[i, j]), name="D")])


def arguments(function):
    rng = np.random.default_rng(0)
    A, B, C = rng.random((37, 19)), rng.random((19, 41)), rng.random((37, 41))
    letters = rng.integers(0, 4, 60)
    return {
        gemm: (1.5, 0.5, A, B, C),
        jacobi: (5, C, C.copy()),
        cholesky: (A @ A.T + np.eye(37),),
        softmax: (C,),
        standardise: (C,),
        layer: (A, B),
        nearest: (A, B.T.copy(), np.zeros(37, np.int64)),
        histogram: (C.ravel(), np.zeros(7, np.int64)),
        norms: (C, np.zeros(37)),
        count_above: (C, 0.5),
        brighten: ((C * 255).astype(np.uint8), np.zeros(C.shape, np.uint8)),
        edit_distance: (letters[:23], letters[23:], np.add.outer(np.arange(24), np.arange(38))),
        dense: (A / 9, B),
    }[function]


def program(function):
    return _dense() if function is dense else po.kernel(function).program(*arguments(function))


FUNCTIONS = [gemm, jacobi, cholesky, softmax, standardise, layer, nearest, histogram, norms, count_above]
FUNCTIONS += [brighten, edit_distance, dense]
