"""Kernels whose counters had no closed forms when their scripts were stored. Never edit their text."""

import numpy as np


def blocks(x, y):
    start = 0
    for b in range(len(y) // 16):
        s = 0.0
        for j in range(start, start + 16):
            s += x[0, j]
        y[b] = s
        start += 16


def frames(x, y):
    pos = 0
    for b in range(len(y) // 16):
        y[pos : pos + 16] = x[0, pos : pos + 16] * 2 - x[0, pos : pos + 16].max()
        pos += 16


def early_step(x, y):
    i = 0
    while i < len(x):
        r = i
        i += 1
        for j in range(64):
            x[r, j] *= y[j]


def alternate(x, y):
    c = 0
    for i in range(len(x)):
        if c % 2 == 0:
            for j in range(64):
                y[i] += x[i, j]
        else:
            y[i] = 1
        c += 1


def arguments():
    rng = np.random.default_rng(0)
    return rng.random((37, 70)), rng.random(67)
