"""Random steps over two grids with a copy between them: `double_buffer` refuses, or keeps every cell."""

import random
import runpy

import numpy as np
import pytest

import polyopt as po
from tests.beside import assert_same, numbers
from tests.fuzz.differential import printed_python

COPIES = ["{0}[1:-1] = {1}[1:-1]", *["{0}[:] = {1}"] * 4, "{0}[1:] = {1}[1:]"]
UPDATES = [
    "{0}[1:-1] = ({1}[:-2] + 3 * {1}[2:] + t) % 101",
    "{0}[1:-1] += {1}[:-2] % 7 - {1}[2:] % 5",
    "for i in range(1, n - 1): {0}[i] = {1}[i - 1] % 9; {0}[i] += {1}[i + 1] % 9",
    "for i in range(n): {0}[i] = ({1}[i - 1] + 2 * {1}[min(i + 1, n - 1)]) % 101",
]
EXTRAS = [
    *("U[0] = U[1]", "U[-1] = t", "V[0] = V[1] + 1", "V[-1] = 5", "W[:] += U", "W[1:-1] += V[1:-1]"),
    *("U[1:-1] %= 13", "for i in range(1, n): U[i] += U[i - 1] % 3", "if W[0] > 20: U[1] = 0"),
]


def source(rng):
    if rng.random() < 0.5:
        body = [rng.choice(UPDATES[:1] + UPDATES[2:]).format("V", "U"), rng.choice(COPIES).format("U", "V")]
    else:
        body = [rng.choice(COPIES).format("V", "U"), rng.choice(UPDATES).format("U", "V")]
    if rng.random() < 0.3:
        body = [rng.choice(COPIES).format("V", "U"), UPDATES[1].format("V", "U"), "U[:] = V"]
    for _ in range(rng.randint(0, 2)):
        body.insert(rng.randint(0, len(body)), rng.choice(EXTRAS))
    local = rng.choice(["pass", "V = U * 2"])
    lines = [local, "n = len(U)", f"for t in range({rng.randint(0, 1)}, steps):", *(f"    {s}" for s in body)]
    return "def kernel(steps, U, V, W):\n" + "".join(f"    {line}\n" for line in lines)


def arguments(steps, n):
    return steps, *np.random.default_rng(n).integers(0, 99, (3, n))


@pytest.mark.parametrize("shard", range(2))
def test_random_steps(tmp_path, shard):
    accepted = 0
    for seed in range(10 * shard, 10 * shard + 10):
        path = tmp_path / f"kernel_{seed}.py"
        path.write_text(text := source(random.Random(seed)))
        function = runpy.run_path(str(path))["kernel"]
        schedule = po.Schedule(po.kernel(function).program(*arguments(2, 5))).attempt("double_buffer", "t")
        if schedule is None:
            continue
        accepted += 1
        swapping = printed_python(schedule)
        for sizes in (0, 4), (1, 5), (2, 2), (3, 3), (4, 7), (5, 6), (6, 5):
            ours, theirs = arguments(*sizes), arguments(*sizes)
            swapping(*ours)
            function(*theirs)
            assert np.array_equal(ours[1:], theirs[1:]), (text, sizes)
    assert accepted


def recorded(U, H):
    for t in range(len(H)):
        H[t] = U
        U[1:-1] = H[t, :-2] + H[t, 2:]


def summed(U, H):
    history = np.zeros(H.shape, H.dtype)
    for t in range(len(H)):
        history[t, 1:-1] = U[:-2] + U[2:]
        U[1:-1] = history[t, 1:-1]
    return history.sum()


def with_boundaries(U, H):
    history = H.copy()
    for t in range(len(H)):
        history[t, 1:-1] = U[:-2] + U[2:]
        U[:] = history[t]


@pytest.mark.parametrize("function", [recorded, summed, with_boundaries])
def test_a_history_keeps_every_step(function):
    args = numbers(9, dtype=np.int64), numbers(12, 9, dtype=np.int64)
    assert_same(function, po.auto(po.kernel(function).program(*args)), args)
