"""Everyday one-liners of NumPy, and a recurrence with no parallel loop at all."""

import numpy as np

from benchmarks.registry import benchmark


@benchmark(
    lambda d, m, n: (d.bytes(m, n, 3), d.zeros(m, n, 3)),
    m=(2160, 7),
    n=(3840, 19),
    dtype="uint8",
    library=lambda photo, out: np.subtract(255, photo, out=out),
)
def invert(photo, out):
    out[:] = 255 - photo  # parallel


@benchmark(
    lambda d, n: (d.signed(n), d.positive(n), d.zeros(n)),
    n=(1_000_000, 71),
    dtype="float32",
    library=lambda y, x, out: np.add(np.arctan2(y, x) * np.log1p(x), np.power(x, y), out=out),
)
def elementary(y, x, out):
    out[:] = np.arctan2(y, x) * np.log1p(x) + np.power(x, y)  # parallel


@benchmark(
    lambda d, n: (d.positive(n, n), d.positive(n, n), d.positive(n), d.zeros(n)),
    "three-factors",
    n=(1000, 19),
    library=lambda P, Q, x, y: np.matmul(P, Q @ x, out=y),
)
def three_factors(P, Q, x, y):
    """Cheap only if Q x comes first."""
    y[:] = np.einsum("ab,bc,c->a", P, Q, x)


@benchmark(lambda d, n: (d.bytes(n), d.zeros(n)), n=(1_000_000, 37), dtype="uint8")
def scrambler(data, out):
    """Each bit is added to the feedback of a shift register, 1 + x^14 + x^15, that the output feeds."""
    state = 0x4A80
    for i in range(len(data)):
        for k in range(8):
            bit = ((np.int64(data[i]) >> k) ^ (state >> 13) ^ (state >> 14)) & 1
            state = ((state << 1) | bit) & 0x7FFF
        out[i] = state & 0xFF
