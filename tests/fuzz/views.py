"""Random reshapes, slices with bounds that are not affine, loops over chunks and scatters, beside NumPy."""

import random

import numpy as np

import polyopt as po
from tests.frontends.python.agreement import assert_same, defined

# Each keeps the rank of a matrix `V`.
MATRICES = [
    "V.T",
    "V[1:]",
    "V[:, ::2]",
    "V[::-1]",
    "V[:, :k]",
    "V[::k]",
    "V[:, I[0] : I[1]]",
    "V.reshape(-1, 2)",
    "V.reshape(k, -1)",
    "V.reshape(V.shape[1], V.shape[0])",
    "V.reshape((-1, V.shape[0]), order='F')",
    "V.reshape(len(V), -1, 2)[:, :, 1]",
    "V.ravel().reshape(V.shape)",
    "np.ascontiguousarray(V)",
    "V.copy()",
    "np.repeat(V, k, 1).copy()",
    "np.tile(V, (2, 1)).copy()",
]
VECTORS = ["V.ravel()", "V.reshape(-1)", "V.flatten()", "V.ravel('F')", "V.reshape(-1)[1::k]", "x"]
BOUNDS = [
    "",
    "k",
    "-k",
    "I[0]",
    "I[1]",
    "c * k",
    "(c + 1) * k",
    "c * k + 1",
    "c * c",
    "min(c * k + k, len(v))",
]
STEPS = ["", "", "2", "-1", "k", "-k", "I[2]", "c + 1"]
USES = [
    "for i in range(len(v)):\n  v[i] += i",
    "for i in range(1, len(v)):\n  v[i] -= v[i - 1] // 2",
    "for i, item in enumerate(v):\n  s += item * i",
    "for i, j in np.ndindex(V.shape):\n  V[i, j] += i - j",
    "s += (V @ V.T).sum() + v @ v",
    "A[0] += 1\n s += v.sum()",
    "v[I] += I",
    "np.add.at(v, I, 3)",
    "v[v > 0] = v[v > 0] // 2 - 1",
    "V[V < 0] *= 2",
    "v[I[I > 0]] = v[I[I > 0]] + I[I > 0]",
    "v[:] = v[::-1] + 1",
    "for c in range(len(v) // k):\n  v[c * k : (c + 1) * k] += v[c * k : (c + 1) * k].max()",
    "for c in range(len(v) // k):\n  v[c * k : c * k + k + 1] += c",
    "for c in range(1, len(v) // k):\n  v[c * k : (c + 1) * k] += v[(c - 1) * k : c * k]",
    "for c in range(0, len(v), k):\n  v[c : c + k] -= v[c : c + k].sum()",
    "for c in range(0, len(v), k):\n  for j in range(c, min(c + k + {extra}, len(v))):\n   v[j] += v[j] + c",
    "w = len(v) // k\n for c in range(k):\n  for j in range(c * w - {extra}, (c + 1) * w):\n   v[j] *= c",
    "for c in range(len(v) // k):\n  for j in range(k + {extra}):\n   v[c * k + j - {extra}] += j * c",
    "w = len(v) // 4\n for c in range(4 + {extra}):\n  v[c * w : (c + 1) * w] += x[c * w : c * w + w].sum()",
    "w = len(v) // 3\n for c in range(3):\n  v[c * w : (c + 1) * w + {extra}] += c",
    "for c in range(4):\n  v[{slice}] += c\n  s += (v[{slice}] * 3).sum()",
]


def program(rng):
    lines = ["def f(A, x, I, k):", "s = 0", "V = " + rng.choice(["A", "A", "x.reshape(2, -1)", "A.copy()"])]
    lines += [f"V = {rng.choice(MATRICES)}" for _ in range(rng.randrange(3))]
    lines.append(f"v = {rng.choice(VECTORS)}")
    for use in rng.sample(USES, rng.randint(1, 2)):
        while "{slice}" in use:
            use = use.replace("{slice}", ":".join(map(rng.choice, (BOUNDS, BOUNDS, STEPS))), 1)
        lines.append(use.format(extra=rng.randrange(2)))
    return "\n ".join([*lines, "return s, v + 0, V + 0"])


def arguments(seed):
    rng, values = random.Random(seed), np.random.default_rng(seed)
    m, n = rng.choice([(4, 6), (6, 12), (1, 6), (6, 1), (3, 2), (0, 2), (48, 132)])
    memory = values.integers(-9, 9, (2 * m, 2 * n))
    dense = memory[:m, :n].copy()
    A = rng.choice([dense, dense, dense, memory[:m, :n], memory[::2, ::2], np.asfortranarray(dense)])
    return A, values.integers(-9, 9, 2 * m * n), values.integers(-3, 6, 5), rng.choice([1, 2, 3, 3, 6, 22])


def trial(rng: random.Random) -> None:
    text = program(rng)
    function = defined(text)
    kernel = po.kernel(function)
    for seed in (rng.randrange(10**6) for _ in range(3)):
        ours, theirs = arguments(seed), arguments(seed)
        try:
            expected = function(*theirs)
        except (ValueError, IndexError):
            expected = None
        try:
            actual = kernel(*ours)
        except po.ArgumentError:
            actual = None
        try:
            assert (actual is None) == (expected is None), "only one raises"
            if expected is not None:
                assert_same((actual, ours), (expected, theirs))
        except AssertionError as error:
            raise AssertionError(f"{text}\nwith arguments({seed}): {error}") from None
