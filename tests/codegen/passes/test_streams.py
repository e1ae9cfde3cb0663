"""Stores past the caches, and requests for the next row."""

import numpy as np
import pytest

import polyopt as po
from tests.guard_pages import SIDES, guarded

SMALL_CACHE = po.Target(l3_bytes=4096)


def outputs(x, same, narrow):
    for i in range(x.shape[0]):
        for j in range(1, x.shape[1]):
            same[i, j] = x[i, j] + x[i, 0]
            narrow[i, j] = x[i, j] > 5


def updated(x, y):
    for i in range(len(x)):
        y[i] += x[i]


@pytest.mark.parametrize(
    ("dtype", "lanes"), [("uint8", 32), ("uint8", 128), ("float32", 16), ("float64", 32)]
)
def test_rows_at_every_alignment(dtype, lanes):
    example = [np.zeros((2, 2), each) for each in (dtype, dtype, "uint8")]
    schedule = po.Schedule(po.kernel(outputs).program(*example), target=SMALL_CACHE)
    schedule = schedule.parallel("i").vectorize("j", lanes)
    assert ("movnt" in schedule.emit("asm")) == SMALL_CACHE.has("avx512bw")
    kernel = po.compile(schedule, threads=2)
    for side in SIDES:
        for shape in (3, 2), (70, 129), (70, 1025), (70, 1091):
            x = guarded(np.random.default_rng(0).integers(0, 9, shape).astype(dtype), side)
            same, narrow = guarded(np.zeros(shape, dtype), side), guarded(np.zeros(shape, np.uint8), side)
            kernel(x, same, narrow)
            inside = np.arange(shape[1]) > 0
            np.testing.assert_array_equal(same, (x + x[:, :1]) * inside)
            np.testing.assert_array_equal(narrow, (x > 5) * inside)


def test_an_array_that_is_read_stays_in_the_caches():
    program = po.kernel(updated).program(np.zeros(2), np.zeros(2))
    assert "nontemporal" not in po.Schedule(program, target=SMALL_CACHE).vectorize("i", 8).emit("llvm")


def centred(x, y):
    for i in range(x.shape[0]):
        total = 0.0
        for j in range(x.shape[1]):
            total += x[i, j]
        for j in range(x.shape[1]):
            y[i, j] = x[i, j] - total


def test_the_second_sweep_asks_for_the_next_row():
    x = guarded(np.arange(5 * 301.0).reshape(5, 301), SIDES[-1])
    y = np.zeros_like(x)
    schedule = po.auto(po.kernel(centred).program(x, y), target=SMALL_CACHE)
    assert "llvm.prefetch" in schedule.emit("llvm")
    po.compile(schedule)(x, y)
    np.testing.assert_array_equal(y, x - x.sum(axis=1, keepdims=True))


def sampled_rows(x, y, step):
    for i in range(y.shape[0]):
        total = 0.0
        for j in range(x.shape[1]):
            total += x[i * step, j]
        for k in range(x.shape[1]):
            y[i, k] = x[i * step, k] - total


def test_asking_for_a_row_that_does_not_exist_is_no_error():
    x, y = np.arange(700.0).reshape(7, 100), np.zeros((4, 100))
    po.compile(po.Schedule(po.kernel(sampled_rows).program(x, y, 2)).vectorize("j", 8).vectorize("k", 8))(
        x, y, 2
    )
    np.testing.assert_array_equal(y, x[::2] - x[::2].sum(axis=1, keepdims=True))
